"""The command that describes the installed actions."""

import ast
import importlib.util
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import click

from loopkit._cli.fields import Field, Struct, of_param, structs_in
from loopkit._cli.options import installed
from loopkit._display import text
from loopkit._language.actions import Action
from loopkit._language.catalog import Catalog
from loopkit._language.converters import members
from loopkit._language.errors import PipelineError
from loopkit._language.params import CHILD_PARAMS
from loopkit._language.signature import REQUIRED, Signature
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text

_TYPE_NAMES: dict[Any, str] = {
    Any: "any value", str: "text", Template: "text", int: "integer", float: "number",
    bool: "boolean", Table: "table", Iterable: "list or table", dict: "mapping", Mapping: "mapping",
}  # fmt: skip


def _complete(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    try:
        return sorted(name for name in installed(lambda _: None).actions if name.startswith(start))
    except PipelineError:
        return []


@click.command()
@click.argument("name", required=False, shell_complete=_complete)
@click.option("--source", is_flag=True, help="Print its module, to change and use as a plugin.")
def actions(name: str | None, source: bool) -> None:
    """List the installed actions, or describe one.

    \b
    Examples:
      loopkit actions shell.run
      loopkit actions loop.rows --source > my_rows.py
    """
    if source and name is None:
        raise click.UsageError("--source needs the NAME of an action.")
    catalog = installed(text.warn)
    try:
        if name is None:
            print(*_listing(catalog), sep="\n")
        elif source:
            print(_source(catalog.action(name)), end="")
        else:
            action = catalog.action(name)
            print(*_description(action, catalog.signature(action)), sep="\n")
    except ValueError as error:
        raise PipelineError(str(error)) from None


def _listing(catalog: Catalog) -> Iterator[str]:
    for name, action in sorted(catalog.actions.items()):
        try:
            signature = catalog.signature(catalog.action(name))
        except ValueError as error:
            text.warn(f"{name} cannot be used: {error}")
            continue
        params = [it.name + "?" * (it.default is not REQUIRED) for it in signature.params.values()]
        params += ["..."] * bool(signature.others) + ["pipeline"] * action.runs_child
        params += ["pipeline?"] * action.is_loop
        yield f"{name}({', '.join(dict.fromkeys(params))})"
        summary = (inspect.getdoc(action.function) or "").partition("\n\n")[0]
        yield from textwrap.wrap(summary, 100, initial_indent="    ", subsequent_indent="    ")


def _description(action: Action, signature: Signature) -> Iterator[str]:
    yield action.name
    if manual := inspect.getdoc(action.function):
        yield f"\n{manual}"
    params = [*map(of_param, signature.params.values())]
    if signature.others:
        params.append(attrs.evolve(of_param(signature.others), names=("any name",), default=None))
    structs = structs_in(params)
    if params:
        yield "\nParams:"
        yield from _table(params, structs)
    for kind, struct in structs.items():
        yield f"\n{kind.__name__} is a mapping" + (" of:" if struct.fields else ".")
        yield from _table(struct.fields, structs)
    defaults = ", ".join(f"{key}: {as_text(it) or 'null'}" for key, it in action.defaults.items())
    child = ", ".join(CHILD_PARAMS)
    traits = {
        f"It is a loop. Its body is steps, or a child by the params {child}.": action.is_loop,
        f"It runs a child, by the params {child}.": action.runs_child,
        f"Its step has the defaults {defaults}.": defaults,
        "It also runs in a dry run.": action.read_only,
        "A resume runs it again, if its data is still needed.": action.reread,
    }
    if notes := [note for note, holds in traits.items() if holds]:
        yield "\n" + "\n".join(notes)


def _table(fields: list[Field], structs: dict[Any, Struct]) -> Iterator[str]:
    rows = [
        (
            " or ".join(it.names),
            _default(it.default),
            _type_name(it.annotation, structs),
            " ".join(it.description.split()),
        )
        for it in fields
    ]
    return (f"  {line}" for line in text.aligned(rows))


def _type_name(annotation: Any, structs: dict[Any, Struct]) -> str:
    names = []
    for member in members(Any if isinstance(annotation, TypeVar) else annotation):
        kind, arguments = get_origin(member) or member, get_args(member)
        if words := choices(member):
            names.append(" | ".join(map(as_text, words)))
        elif kind in structs:
            names.append(kind.__name__)
        elif kind is not NoneType:
            name = _TYPE_NAMES.get(kind) or getattr(kind, "__name__", str(kind)).lower()
            held = arguments[1:] if kind in (dict, Mapping) else arguments
            held = tuple(it for it in held if it not in (Any, ...))
            if held and (kind is list or _holds_struct(member, structs)):
                name += f" of {', '.join(_type_name(it, structs) for it in held)}"
            names.append(name)
    return " or ".join(dict.fromkeys(names))


def _holds_struct(annotation: Any, structs: dict[Any, Struct]) -> bool:
    kind = get_origin(annotation) or annotation
    is_struct = isinstance(kind, type) and kind in structs
    return is_struct or any(_holds_struct(it, structs) for it in get_args(annotation))


def choices(kind: Any) -> list[Any]:
    """Return the values of a `Literal` or an enum, and none for another type."""
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    options = get_args(kind) if get_origin(kind) is Literal else kind if is_enum else ()
    return [option.value if isinstance(option, Enum) else option for option in options]


def _default(default: Any) -> str:
    if default is REQUIRED:
        return "required"
    return "optional" if default is None else f"default: {text.json_line(default)}"


def _source(action: Action) -> str:
    """Return the action's module. A project's file is in no package, so imports become absolute."""
    module = inspect.getmodule(inspect.unwrap(action.function))
    try:
        lines = inspect.getsourcelines(module)[0]  # type: ignore[arg-type]
    except (OSError, TypeError):
        raise PipelineError(f"the plugin that has {action.name} came without its source.") from None
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.ImportFrom) and node.level and module:
            relative = "." * node.level + (node.module or "")
            name = importlib.util.resolve_name(relative, module.__package__)
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = re.sub(
                rf"\bfrom\s*{re.escape(relative)}", f"from {name}", line
            )
    return "".join(lines)
