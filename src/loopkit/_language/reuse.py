"""Checks and compiles the keys by which a step reuses earlier work: `cache` and `creates`."""

import inspect
from collections.abc import Iterator
from os import PathLike
from typing import Any

import attrs

from loopkit._language.coerce import to_bool
from loopkit._language.document import Node
from loopkit._language.errors import suggest
from loopkit._language.expressions import Evaluate
from loopkit._language.naming import digest_of
from loopkit._language.plan import Body, Caching, Call, Child, Written
from loopkit._language.policy import to_age
from loopkit._language.reader import Expr, Reader
from loopkit._language.template import Template

TARGET = "target"
"""The variable that holds where a step with `creates` is to write."""

CACHE_KEYS = ("for", "files", "version", "ignore")

HIDDEN_ITEMS = (
    "record_values: false keeps this loop's items from being stored, and a cached result could "
    "give them away. Remove one of the two."
)
_BY_CONTEXT = {
    "vars": "reads variables through ctx.vars. Pass them as params",
    "set_vars": "sets variables. Return the values, and set them in a later step",
    "records": "uses the run's records. Write with filename",
    "iterations": "reads an earlier loop through ctx. Pass its data as a param",
    "started": "uses the time at which the run started. Pass a time as a param",
    "run_folder": "uses files that last for one run, such as the default database. Name a file",
}


def not_cacheable(use: str) -> str:
    """Say why a step cannot be cached whose action uses this member of its context."""
    return f"cache cannot give this step's result again, as it {_BY_CONTEXT[use]}, or remove cache."


def read_reuse(
    reader: Reader, keys: dict[str, Node], work: Call | Body | Child, rereads: bool, hides: bool
) -> tuple[Caching | None, Evaluate | None]:
    """`hides` says that the step is in a loop whose items are not stored."""
    cache, creates, add = keys.get("cache"), keys.get("creates"), reader.problems.add
    if cache and type(cache.value) is not dict and not reader.constant(cache, _is_on, "cache"):
        cache = None
    if not isinstance(work, Call) or work.child:
        inner = "steps" if isinstance(work, Body) else "child pipeline"
        for key in ["cache"] * bool(cache) + ["creates"] * bool(creates):
            remedy = f"Move it to the step inside that does the work, in its {inner}."
            add(keys[key].key_place, f"{key} is for a step that calls one action. {remedy}")
        return None, None
    for cause in _problems(work, rereads, hides) if cache else ():
        add(keys["cache"].key_place, cause)
    caching = _caching(reader, cache, work) if cache else None
    return caching, _path(reader, creates, "creates") if creates else None


def _is_on(value: Any) -> bool:
    try:
        return to_bool(value)
    except ValueError:
        raise ValueError("is not true, false or a mapping such as {for: 12h}") from None


def _problems(call: Call, rereads: bool, hides: bool) -> Iterator[str]:
    if hides:
        yield HIDDEN_ITEMS
    if rereads:
        yield "this step is read again on a resume, so its data is never stored. Remove cache."
    if call.sets_variables:
        yield not_cacheable("set_vars")
    elif "record" in call.signature.params and (
        "record" in call.varying or call.fixed.get("record")
    ):
        yield not_cacheable("records")
    elif (name := call.signature.context) and not call.action.is_builtin:
        try:
            source = inspect.getsource(call.action.function)
        except (OSError, TypeError):  # A run finds it out.
            return
        code = "\n".join(line.partition("#")[0] for line in source.splitlines())
        yield from (not_cacheable(it) for it in ("vars", "set_vars") if f"{name}.{it}" in code)


def _caching(reader: Reader, node: Node, call: Call) -> Caching:
    if type(node.value) is not dict:
        return Caching()
    keys = reader.without_refs(node.value)
    keys = reader.problems.mapping(attrs.evolve(node, value=keys), "cache", CACHE_KEYS)
    age, version = keys.get("for"), keys.get("version")
    return Caching(
        max_age=reader.converted(reader.value(age), to_age, "for", age.place).evaluate
        if age
        else None,
        files=tuple(_path(reader, it, "files", True) for it in _entries(keys.get("files"))),
        version=reader.value(version).evaluate if version else None,
        ignored=tuple(_ignored(reader, it, call) for it in _entries(keys.get("ignore"))),
    )


def _entries(node: Node | None) -> list[Node]:
    if node is None or node.value is None:
        return []
    return node.value if type(node.value) is list else [node]


def _path(reader: Reader, node: Node, key: str, takes_list: bool = False) -> Evaluate:
    """With `takes_list`, it gives a list of templates, as one expression may name several files."""

    def to_template(value: Any) -> Template:
        if isinstance(value, Template) and value.parts:
            return value
        if not isinstance(value, str | PathLike) or not str(value):
            raise ValueError("is not a path")
        return Template((Template.Value(value),))

    def to_templates(value: Any) -> list[Template]:
        match value:
            case Template(parts=[Template.Value(value=list(many))]) | [*many]:
                return [*map(to_template, many)]
        return [to_template(value)]

    expr = reader.template(node) if isinstance(node.value, str) else reader.value(node)
    convert = to_templates if takes_list else to_template
    return reader.converted(expr, convert, key, node.place).evaluate


def _ignored(reader: Reader, node: Node, call: Call) -> tuple[str, ...]:
    name, *inner = str(node.data()).split(".")
    keywords = {it: it for it in (*call.fixed, *call.varying) if call.signature.others}
    keywords |= {param.name: param.keyword for param in call.signature.params.values()}
    if name not in keywords:
        hint = suggest(name, keywords) or f" It has: {', '.join(keywords) or 'none'}."
        reader.problems.add(node.place, f"ignore: {call.action.name} has no param '{name}'.{hint}")
    return keywords.get(name, name), *inner


def written_for_batches(keys: dict[str, Node], names: frozenset[str]) -> Written | None:
    """Return the keys beside its params that have a say in a call, as far as they are text."""
    cache = keys["cache"].value if "cache" in keys else None
    nodes = keys.get("creates"), keys.get("fail_when"), type(cache) is dict and cache.get("version")
    texts = [it.data() for it in nodes if it and not isinstance(it.value, Expr)]
    return Written(digest_of(texts), names) if texts and "batch" in keys else None
