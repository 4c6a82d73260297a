"""Spells what a method or a nested function is bound to, which tells it from others of its name.

Its settings count, and where its clients are pointed. Large data and what it changes as it works do
not, since they would make each call a new one.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from loopkit._language.plain import is_instance
from loopkit._store import bytecode
from loopkit._store.arguments import spell
from loopkit._store.clients import target_of
from loopkit._store.code import FIXED, closure_of
from loopkit._store.content import fields_of
from loopkit._store.exact import Incomparable
from loopkit._store.own_code import is_installed, is_own

_DEEPEST, _MOST_ENTRIES = 4, 100
_CONSTRUCTORS = ("__init__", "__post_init__", "__attrs_post_init__", "model_post_init")


def spell_settings(value: Any, left_out: Any = (), with_clients: bool = True) -> str:
    """`value` is a function, or the `self` of a method. The types in `left_out` do not count."""
    return _Walk(_home_of(value), left_out, with_clients).spell(value, 0)


def _home_of(value: Any) -> str:
    """Return the package that has the code. An application may be installed as a library is."""
    if isinstance(value, partial):
        return _home_of(value.func)
    module = value.__module__ if inspect.isfunction(value) or inspect.ismethod(value) else None
    package = (module or type(value).__module__).partition(".")[0]
    return "" if package in sys.stdlib_module_names else package


class _Walk(NamedTuple):
    home: str
    left_out: Any
    with_clients: bool

    def spell(self, value: Any, depth: int) -> str:
        if depth > _DEEPEST or isinstance(value, self.left_out):
            return ""
        if isinstance(value, Enum | type) or _is_scalar(value):
            with suppress(Incomparable):
                return spell(value)
            return ""
        inner = depth + (not isinstance(value, partial | MethodType))
        parts = ((name, self.spell(it, inner)) for name, it in self._parts(value))
        text = ",".join(sorted(f"{name}={it}" for name, it in parts if it))
        is_named = isinstance(value, FunctionType) or self._is_read(type(value))
        name = getattr(value, "__qualname__", type(value).__qualname__) if is_named else ""
        return f"{name}({text})" if text or name else ""

    def _is_read(self, kind: type) -> bool:
        return kind.__module__.partition(".")[0] == self.home or is_own(kind)

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, partial):
            yield from (("", value.func), ("*", value.args), *value.keywords.items())
        elif isinstance(value, MethodType):
            yield from (("", value.__func__), ("self", value.__self__))
        elif isinstance(value, FunctionType):
            yield from _closed_over(value, self.home)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            yield from _entries(value) if len(value) <= _MOST_ENTRIES else ()
        elif self._is_read(kind := value.__class__):
            # What an installed class keeps private is as likely to be its state.
            state, private = _state_of(kind), () if is_own(kind) else "_"
            fields = fields_of(value).items()
            yield from (it for it in fields if not (it[0] in state or it[0].startswith(private)))
        elif self.with_clients and (target := target_of(value)):
            yield "", target


def _is_scalar(value: Any) -> bool:
    is_fixed = isinstance(value, FIXED) or is_instance(value, "uuid", "UUID")
    return is_fixed and not isinstance(value, tuple | frozenset)


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return ((spell_settings(key), it) for key, it in value.items())
    is_ordered = isinstance(value, list | tuple)
    return ((str(number) * is_ordered, it) for number, it in enumerate(value))


def _closed_over(function: FunctionType, home: str) -> Iterator[tuple[str, Any]]:
    module = function.__globals__.get("__name__", "")  # A wrapper bears that of what it wraps.
    if module.partition(".")[0] != home and is_installed(module, function.__code__.co_filename):
        yield "", getattr(function, "__wrapped__", None)
        return
    code = bytecode.read(function.__code__)
    if function.__name__ == "<lambda>":
        yield "<code>", ascii([[step for step in it if not _has_set(step)] for it in code.body])
    yield from (it for it in closure_of(function).items() if it[0] not in code.changes)


def _has_set(instruction: list[Any]) -> bool:
    """Its members come in another order in each process."""
    return isinstance(instruction[-1], frozenset)


@lru_cache(maxsize=256)
def _state_of(kind: type) -> frozenset[str]:
    """Return the attributes that methods add to, and those that any but a setter assigns."""
    names = set()
    for name, member in (it for base in kind.__mro__ for it in vars(base).items()):
        names |= {name} if isinstance(member, cached_property) else set()
        method = member.fget if isinstance(member, property) else member
        if isinstance(method, FunctionType) and name not in _CONSTRUCTORS:
            own = getattr(inspect.unwrap(method), "__code__", method.__code__)
            is_setter = own.co_argcount + own.co_kwonlyargcount > 1 and own is method.__code__
            code = bytecode.read(own)
            names |= code.attributes_filled | (set() if is_setter else code.attributes_stored)
    return frozenset(names)
