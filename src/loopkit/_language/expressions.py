"""Strings with Jinja or JavaScript in them, compiled once to functions of a scope."""

import re
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import attrs
import jinja2
from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from loopkit._language import javascript, origins
from loopkit._language.errors import ActionError, InputError, Place, suggest
from loopkit._language.filters import Marked
from loopkit._language.operators import Literal
from loopkit._language.origins import KeyPath
from loopkit._language.sandbox import (
    Names,
    Sandbox,
    Unknowable,
    UnknownName,
    fail_undefined,
)
from loopkit._language.splitting import Piece, split
from loopkit._language.template import Template
from loopkit._language.values import SCALARS, as_text

Evaluate = Callable[[Names], Any]
Filters = Mapping[str, Callable[..., Any]]

ANY_STEP = "*"
"""Among the steps that an expression reads, this stands for a name that only a run can tell."""

IDEMPOTENCY_KEY = "idempotency_key"

_VOLATILE_FILTERS = {"exists", "random"}
_VOLATILE_SCRIPT = re.compile(r"\b(Date|random)\b")
_NOT_DATA = ("status", "error", "counts")
_LENGTH = "data | length"

_NEEDS_FILES = (nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport, nodes.Block)

_TYPE_HINTS = {
    "'NoneType'": ". One value is null, as the output of a body without an output key is.",
    "datetime.date": ". For dates, use | date and | add_days(n).",
    "'str'": ". One value is text, as each cell of a CSV file is: use | int or | float.",
}

# These filters take the name of another filter or of a test, as the argument at this index.
_NAMES_ANOTHER = {
    "map": ("filter", 0), "select": ("test", 0), "reject": ("test", 0),
    "selectattr": ("test", 1), "rejectattr": ("test", 1),
}  # fmt: skip


@attrs.frozen(eq=False, repr=False)
class Text:
    """One compiled string, and what can be known of it without a run.

    `keys` are those that it looks up in any mapping. `paths` lead to the values that go into its
    result, and `passwords` to those that are the password of a database's URL. Of the `steps` that
    it names, it may read the data of `data_steps`, and more than the length of `row_steps`.
    """

    source: str
    tree: nodes.Template
    #: The plugins' filters that it uses.
    filters: tuple[Callable[..., Any], ...]
    #: Whether it may come out otherwise after a resume, with the same variables and results.
    is_volatile: bool
    render: Callable[[Names], Iterable[Any]]
    sole: nodes.Node | None
    skeleton: Template
    names: frozenset[str]
    keys: frozenset[str]
    paths: tuple[KeyPath, ...]
    passwords: frozenset[KeyPath]
    steps: frozenset[str]
    data_steps: frozenset[str]
    row_steps: frozenset[str]
    secrets: frozenset[str]

    def as_value(self, place: Place, lazy: bool = False) -> Evaluate:
        """One expression keeps its value's type, and anything longer is text.

        With `lazy`, what a lazy filter gives is left to stream.
        """
        render, sole = self.render, self.sole
        is_path = sole is not None and _is_path(sole)

        def evaluate(names: Names) -> Any:
            try:
                if sole is None:
                    return "".join(map(as_text, render(names)))
                [value] = render(names)
                # What a path leads to is already settled, and may be large.
                if type(value) in SCALARS or (is_path and not isinstance(value, jinja2.Undefined)):
                    return value
                if lazy and isinstance(value, Iterator):
                    return _stream(value, place)
                return _settled(value)
            except Exception as error:
                raise _explained(error, place) from None

        if self.is_volatile:
            return lambda names: names.evaluate_volatile(self, evaluate)
        return evaluate

    def as_template(self, place: Place) -> Evaluate:
        """Keep literal text and values apart."""

        def evaluate(names: Names) -> Any:
            try:
                parts = list(self.render(names))
                # A trusted list is an argument list, where the param takes one.
                if self.sole and isinstance(parts[0], Marked) and type(parts[0].value) is list:
                    return _settled(parts[0])
                return _template(parts)
            except Exception as error:
                raise _explained(error, place) from None

        return evaluate


def _is_path(node: nodes.Node) -> bool:
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        node = node.node
    return isinstance(node, nodes.Name)


def _settled(value: Any) -> Any:
    """Leave nothing of Jinja in a value: no unknown name, lazy filter or mark."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, jinja2.Undefined):
        fail_undefined(value)
    if isinstance(value, Marked):
        return str(value) if value.is_identifier else _settled(value.value)
    if type(value) is dict:
        return {_settled(key): _settled(entry) for key, entry in value.items()}
    if type(value) is list and SCALARS.issuperset(map(type, value)):
        return value.copy()
    if isinstance(value, list | tuple | Iterator | ItemsView):
        return [_settled(entry) for entry in value]
    return str(value) if isinstance(value, str) else value


def _stream(values: Iterator[Any], place: Place) -> Iterator[Any]:
    try:
        for value in values:
            yield _settled(value)
    except Exception as error:
        raise _explained(error, place) from None


def _template(yielded: list[Any]) -> Template:
    parts: list[str | Template.Value] = []
    for part in yielded:
        if isinstance(part, Marked) and part.is_identifier:
            parts.append(Template.Value(_settled(part.value), identifier=True))
        elif not isinstance(part, Literal | Marked):
            parts.append(Template.Value(_settled(part)))
        elif parts and isinstance(parts[-1], str):
            parts[-1] += str(part)
        elif text := str(part):
            parts.append(text)
    return Template(tuple(parts))


def _explained(error: Exception, place: Place) -> Exception:
    if isinstance(error, Unknowable):
        return error
    speaks_plainly = isinstance(error, jinja2.TemplateError | ActionError | ValueError)
    cause = str(error) if speaks_plainly else f"{type(error).__name__}: {error}"
    hints = (hint for word, hint in _TYPE_HINTS.items() if word in cause)
    hint = next(hints, "") if isinstance(error, TypeError) else ""
    return InputError(f"{place}: {cause}{hint}", retry=_is_due_to_data(error))


def _is_due_to_data(error: Exception) -> bool:
    """Say whether an expression that failed might not fail on other values."""
    if isinstance(error, ActionError):
        return error.retry
    is_mistake = isinstance(error, UnknownName | jinja2.exceptions.SecurityError)
    return not is_mistake and not str(error).startswith("JavaScript failed: ReferenceError")


class Compiler:
    """Compiles strings with one set of filters."""

    def __init__(self, standard: Filters, of_plugins: Filters) -> None:
        self._sandbox = Sandbox({**standard, **of_plugins, "_javascript": _run_script})
        self._of_plugins = of_plugins
        self.compile = lru_cache(maxsize=4096)(self._compile)

    def _compile(self, text: str, allow_javascript: bool) -> Text:
        """Parse a string and evaluate none of it. Raises `ValueError` for one that is wrong."""
        source, pieces = split(text, allow_javascript)
        try:
            tree = self._sandbox.parse(source)
            self._check(tree)
            uses = list(_step_uses(tree))
            tree = _PieceFiller(pieces).visit(tree)
            scripts = [code for code, is_script in pieces.values() if is_script]
            uses += [(name or ANY_STEP, None) for it in scripts for name in javascript.steps_in(it)]
            names = frozenset(_variables_read(tree, pieces))
            used = {name for kind, name in _filters_and_tests(tree) if kind == "filter"}
            filters = tuple(self._of_plugins[name] for name in used & self._of_plugins.keys())
            is_volatile = filters or used & _VOLATILE_FILTERS or "iteration" in names
            return Text(
                source=text,
                tree=tree,
                filters=filters,
                is_volatile=bool(is_volatile) or any(map(_VOLATILE_SCRIPT.search, scripts)),
                sole=_sole_expression(tree),
                skeleton=_template(list(_skeleton(tree))),
                names=names,
                keys=frozenset(
                    [*origins.keys_in(tree), *[IDEMPOTENCY_KEY] * (IDEMPOTENCY_KEY in text)]
                ),
                paths=tuple(origins.paths_in(tree)),
                passwords=frozenset(origins.passwords_in(tree)),
                steps=frozenset(name for name, _ in uses),
                data_steps=frozenset(name for name, key in uses if key not in _NOT_DATA),
                row_steps=frozenset(name for name, key in uses if key not in (*_NOT_DATA, _LENGTH)),
                secrets=frozenset(_secrets_read(tree)),
                render=self._sandbox.renderer(tree),
            )
        except jinja2.TemplateSyntaxError as error:
            cause = str(error.message).replace("end of print statement", "}}").removesuffix(".")
            raise ValueError(f"syntax error in an expression: {cause}.") from None
        except (RecursionError, SyntaxError, MemoryError):
            raise ValueError("this expression is too deep or too long. Split it up.") from None

    def with_tree(self, text: Text, tree: nodes.Template) -> Text:
        """Return a text that is evaluated by another tree, which reads no more than its own."""
        render = self._sandbox.renderer(tree)
        return attrs.evolve(text, tree=tree, sole=_sole_expression(tree), render=render)

    def _check(self, tree: nodes.Template) -> None:
        if any(tree.find_all(_NEEDS_FILES)):
            raise ValueError("an expression cannot include, import or extend. Use file.read.")
        if any(name.name == "self" for name in tree.find_all(nodes.Name)):
            raise ValueError("Jinja reserves the name self. For a variable, write vars['self'].")
        for kind, name in _filters_and_tests(tree):
            known = self._sandbox.filters if kind == "filter" else self._sandbox.tests
            if name not in known or name.startswith("_"):
                raise ValueError(f"unknown {kind} '{name}'.{suggest(name, known)}")


class _PieceFiller(NodeTransformer):
    """Puts each piece in the place of the name that stood for it."""

    def __init__(self, pieces: dict[str, Piece]) -> None:
        self._pieces = pieces

    def visit_Name(self, node: nodes.Name) -> nodes.Node:  # noqa: N802
        if node.name not in self._pieces:
            return node
        code, is_script = self._pieces[node.name]
        if not is_script:
            return nodes.TemplateData(code, lineno=1)
        if javascript.is_bare_name(code):
            return nodes.Name(code, "load", lineno=1)
        javascript.check(code)
        # Jinja looks the names up, so a script also sees those that `for` and `set` bind.
        names = sorted(javascript.names_in(code) - {"self", "loop", "caller"})
        values = nodes.Dict([nodes.Pair(nodes.Const(n), nodes.Name(n, "load")) for n in names])
        return nodes.Filter(values, "_javascript", [nodes.Const(code)], [], None, None).set_lineno(
            1
        )


def _run_script(values: dict[str, Any], code: str) -> Any:
    # Jinja's unknown names and its functions are both callable, and neither is data.
    given = {name: value for name, value in values.items() if not callable(value)}
    return javascript.evaluate(given, code)


def _sole_expression(tree: nodes.Template) -> nodes.Node | None:
    match tree.body:
        case [nodes.Output(nodes=[only])] if not isinstance(only, nodes.TemplateData):
            return only
    return None


def _skeleton(node: nodes.Node) -> Iterator[Any]:
    """Yield what a render would, with all branches end to end and `...` for each value."""
    if isinstance(node, nodes.Output):
        for child in node.nodes:
            mark = child.name if isinstance(child, nodes.Filter) else None
            if isinstance(child, nodes.TemplateData):
                yield Literal(child.data)
            elif mark == "trusted":
                yield Literal("trusted")
            else:
                yield Marked(..., is_identifier=True) if mark == "identifier" else ...
    elif not isinstance(node, nodes.AssignBlock | nodes.Macro):
        for inner in node.iter_child_nodes():
            yield from _skeleton(inner)


def _filters_and_tests(tree: nodes.Template) -> Iterator[tuple[str, str]]:
    yield from (("test", use.name) for use in tree.find_all(nodes.Test))
    for use in tree.find_all(nodes.Filter):
        yield "filter", use.name
        kind, index = _NAMES_ANOTHER.get(use.name, ("", len(use.args)))
        if index < len(use.args) and isinstance(given := use.args[index], nodes.Const):
            yield kind, str(given.value)


def _variables_read(tree: nodes.Template, pieces: dict[str, Piece]) -> set[str]:
    """Leave out functions, so that a column `Range` or `date` does not take their place."""
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    names = {name.name for name in tree.find_all(nodes.Name) if id(name) not in called}
    scripts = [code for code, is_script in pieces.values() if is_script and not code.isidentifier()]
    return names - javascript.GLOBALS if scripts else names


def _secrets_read(tree: nodes.Template) -> Iterator[str]:
    for call in tree.find_all(nodes.Call):
        match call:
            case nodes.Call(node=nodes.Name(name="secret"), args=[nodes.Const(value=str(name))]):
                yield name


def _step_uses(node: nodes.Node, key: str | None = None) -> Iterator[tuple[str, str | None]]:
    """Yield each step that is named, and the key that is looked up in its result."""
    match node:
        case nodes.Filter(name="length" | "count", node=nodes.Getattr(node=step, attr="data")):
            yield from _step_uses(step, _LENGTH)
        case nodes.Getattr(node=nodes.Name(name="steps"), attr=name):
            yield name, key
        case nodes.Getitem(node=nodes.Name(name="steps"), arg=nodes.Const(value=name)):
            yield str(name), key
        case (
            nodes.Call(node=nodes.Getattr(node=nodes.Name(name="steps"))) | nodes.Name(name="steps")
        ):
            yield ANY_STEP, None
        case _:
            for inner in node.iter_child_nodes():
                yield from _step_uses(inner, getattr(node, "attr", None))
