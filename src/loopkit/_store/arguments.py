"""Spells the arguments of a function that is marked as a step, as a journal knows them.

Unlike in the cache, an instance counts by its class's name, so that an edit loses no work.
"""

from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any

from loopkit._language.sandbox import MISSING
from loopkit._store import bytecode
from loopkit._store.code import FIXED, closure_of, fields_of
from loopkit._store.content import content_of
from loopkit._store.exact import Incomparable
from loopkit._store.fingerprint import spelling


def spell(value: Any) -> str:
    """Raises `Incomparable`."""
    try:
        return spelling(value, _other)
    except (RecursionError, ValueError):  # It holds itself, or is a number too long to print.
        raise Incomparable(type(value).__name__) from None


def _other(value: Any) -> str:
    if isinstance(value, type):
        return f"class[{value.__qualname__}]"
    if (content := content_of(value)) is MISSING:
        raise Incomparable(type(value).__name__)
    return f"<{type(value).__qualname__}{spelling(content, _other)}>"


def spell_owner(owner: Any) -> str:
    """Spell the `self` of a method by its settings, and not by its clients and its state."""
    if isinstance(owner, type):
        return spell(owner)
    state = _written_by_methods(owner.__class__)
    fields = {name: it for name, it in fields_of(owner).items() if name not in state}
    return f"{type(owner).__qualname__}{sorted(_settings(fields))}"


def spell_closure(function: Any) -> str:
    """Spell what tells a function from others that the same `def` has made."""
    if not isinstance(function, FunctionType) or "<" not in function.__qualname__:
        return ""
    code = bytecode.read(function.__code__)
    values = {name: it for name, it in closure_of(function).items() if name not in code.assigns}
    body = ascii(code.body) if function.__name__ == "<lambda>" else ""
    return f"{body}{sorted(_settings(values))}"


def _settings(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, FIXED):
            try:
                yield f"{name}={spell(value)}"
            except Incomparable:
                continue


@lru_cache(maxsize=256)
def _written_by_methods(kind: type) -> frozenset[str]:
    members = ((name, it) for base in kind.__mro__ for name, it in vars(base).items())
    methods = (
        it.fget if isinstance(it, property) else it
        for name, it in members
        if name not in ("__init__", "__post_init__", "__attrs_post_init__", "__setstate__")
    )
    codes = [getattr(_unwrapped(it), "__code__", None) for it in methods]
    return frozenset(name for it in codes if it for name in bytecode.read(it).attributes_stored)


def _unwrapped(member: Any) -> Any:
    while isinstance(member, FunctionType) and hasattr(member, "__wrapped__"):
        member = member.__wrapped__
    return member if isinstance(member, FunctionType) else None
