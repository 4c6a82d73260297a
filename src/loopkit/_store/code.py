"""The fingerprint of a function: its body and defaults, and all of the user's that it leads to.

Where it is in doubt whether something has a say in a result, it counts.
"""

import inspect
import math
import os
import re
import sys
import typing
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from loopkit._language.plain import is_instance
from loopkit._language.sandbox import MISSING
from loopkit._language.table import Table
from loopkit._store import bytecode
from loopkit._store.clients import target_of
from loopkit._store.content import BY_REPR, content_of, fields_of
from loopkit._store.fingerprint import ADDRESS, SIMPLE, hash_of
from loopkit._store.own_code import import_own, is_installed, is_own

MOST_PARTS = 100_000
"""What every run spends on its code, cached or not, must not follow the size of its data."""

ALSO_COUNTS = "__loopkit_counts__"
"""Under this name, a wrapper of loopkit's lists what else has a say in its results."""
_CODE = (FunctionType, MethodType, partial, type, ModuleType)
_CONTAINERS = (list, tuple, dict, set, frozenset, MappingProxyType)
FIXED = (str, int, float, tuple, frozenset, *BY_REPR)
_DOCS = frozenset({"__doc__", "getdoc"})
# Further in, a library's objects hold pools, counters and the like.
_LIBRARY_DEPTH = 2
# attrs puts a number that differs in each process in the first. The others lead to all members.
_CHANCE_METHODS = ("__hash__", "__annotate__", "__annotate_func__")
_CHANCE_FIELDS = ("core_schema",)  # pydantic puts addresses in it.


def code_fingerprint(code: Any, is_whole: bool = False) -> str | None:
    """Return None if it cannot be known. Unless it `is_whole`, that is also so for much data."""
    most = math.inf if is_whole else MOST_PARTS
    try:
        text = (walk := _Walk(frozenset(), most)).spell_all(code)
        if walk.left_out & walk.attributes:
            text = _Walk(frozenset(walk.attributes), most).spell_all(code)
    except Exception:  # Also a property that raises, or objects that are nested too deep.
        return None
    return hash_of(text)


def outline_fingerprint(function: Any) -> str | None:
    """Covers what tells a function from others where its name cannot, and no state.

    That is a lambda's own code, a partial's plain arguments, and what a wrapper wraps.
    """
    parts: list[Any] = []
    if isinstance(function, partial):
        given = [*enumerate(function.args), *sorted(function.keywords.items())]
        parts = [
            outline_fingerprint(function.func),
            *(it for it in given if isinstance(it[1], FIXED)),
        ]
    elif isinstance(function, FunctionType):
        parts = [
            it.__qualname__ for it in closure_of(function).values() if type(it) is FunctionType
        ]
        parts += bytecode.read(function.__code__).body if function.__name__ == "<lambda>" else []
    return code_fingerprint(parts)


class _Walk:
    """Some attributes, such as docstrings and tallies, count only if they are `wanted`.

    It notes those that it has `left_out`, and the `attributes` that the code on its way reads.
    """

    def __init__(self, wanted: frozenset[str], most: float) -> None:
        self._room = most
        self.left_out, self.attributes, self._wanted = set[str](), set[str](), wanted
        self._seen: dict[int, tuple[int, Any]] = {}
        #: The data that is being spelt, which one of its parts may lead back to.
        self._open: list[int] = []
        self._classes: dict[type, None] = {}
        self._depth = 0

    def spell_all(self, code: Any) -> str:
        """Classes come last, as a set may lead to them in another order in each process."""
        texts, done = [self._spell(code)], set[type]()
        while waiting := [it for it in self._classes if it not in done]:
            done.update(waiting)
            for kind in sorted(waiting, key=lambda it: it.__qualname__):
                texts.append(self._spell([*self._parts_of_class(kind)]))
        return "\n".join(texts)

    def _spell(self, value: Any) -> str:
        if (kind := type(value)) in SIMPLE:
            return ascii(value)
        if isinstance(value, type):
            if not is_own(value):
                return f"{value.__module__}.{value.__qualname__}"
            self._classes[value] = None
            return value.__qualname__
        if id(value) in self._open:
            return f"open[{self._open.index(id(value))}]"
        self._room -= len(value) if isinstance(value, _CONTAINERS) else 1
        if self._room < 0:
            raise OverflowError
        self._open.append(id(value))
        if kind is list:
            text = f"[{','.join(map(self._spell, value))}]"
        elif kind is dict:  # Code may go through it in order.
            text = ",".join(f"{self._spell(k)}:{self._spell(it)}" for k, it in value.items())
        elif kind is set or kind is frozenset:
            text = f"set[{','.join(sorted(map(self._spell, value)))}]"
        else:
            text = self._spell_object(value)
        self._open.pop()
        return f"<{text}>"

    def _spell_object(self, value: Any) -> str:
        if (origin := typing.get_origin(value)) is not None:
            return self._spell([origin, *typing.get_args(value)])
        if (content := _data_of(value)) is not MISSING:
            return self._spell([type(value), content])
        if id(value) in self._seen:
            return f"seen[{self._seen[id(value)][0]}]"
        self._seen[id(value)] = len(self._seen), value
        is_library = not isinstance(value, _CODE) and not is_own(type(value))
        outer, self._depth = self._depth, self._depth + 1 if is_library else 0
        text = self._spell([*self._parts(value)])
        self._depth = outer
        return text

    def _wants(self, names: Collection[str]) -> bool:
        self.left_out.update(names)
        return not self._wanted.isdisjoint(names)

    def _parts(self, code: Any) -> Iterator[Any]:
        if isinstance(code, partial):
            yield from (code.func, code.args, sorted(code.keywords.items()))
        elif isinstance(code, MethodType):
            yield from (code.__func__, code.__self__)
        elif isinstance(code, BuiltinMethodType):
            yield from (code.__qualname__, code.__self__)
        elif isinstance(code, staticmethod | classmethod):
            yield code.__func__
        elif isinstance(code, property):
            yield from (code.fget, code.fset)
        elif isinstance(code, ModuleType):
            yield _members(code, None, set()) if is_own(code) else code.__name__
        elif isinstance(code, FunctionType):
            yield from self._parts_of_function(code)
        elif is_own(type(code)):
            tallies = _tallies(type(code))
            fields = fields_of(code).items()
            yield type(code)
            yield {name: it for name, it in fields if name not in tallies or self._wants([name])}
        else:
            yield from (type(code), *self._parts_of_library_object(code))

    def _parts_of_function(self, function: FunctionType) -> Iterator[Any]:
        cells, names = closure_of(function), function.__globals__
        # A wrapper bears the name and the module of what it wraps, but has its own globals.
        if is_installed(names.get("__name__", ""), function.__code__.co_filename):
            yield from (function.__module__, function.__qualname__)
            yield [it for it in cells.values() if callable(it) or type(it) in SIMPLE]
            yield from (getattr(function, "registry", None), *_wrapped(function))
            yield from vars(function).get(ALSO_COUNTS, ())
            return
        code = bytecode.read(function.__code__)
        self.attributes |= code.attributes_read | (code.reads & _DOCS)
        yield from (code.body, function.__defaults__, function.__kwdefaults__, vars(function))
        yield function.__doc__ if self._wants(_DOCS) else None
        named = dict(_named(names, code.reads, are_all="globals" in code.reads))
        named |= {name: it for name, it in cells.items() if name in code.reads}
        imported = [(alias, import_own(it, names.get("__package__"))) for it, alias in code.imports]
        for name, value in [*sorted(named.items()), *imported]:
            if isinstance(value, ModuleType) and is_own(value):
                looked_up = None if name in code.passes_on else code.attributes
                yield [name, _members(value, looked_up, set())]
            elif not _is_state(name, value, code):
                yield [name, value]

    def _parts_of_class(self, kind: type) -> Iterator[Any]:
        yield from (kind.__qualname__, kind.__bases__, ADDRESS.sub("", kind.__doc__ or ""))
        yield _annotations(kind, vars(sys.modules.get(kind.__module__, os)))
        yield vars(kind).get("__pydantic_fields__")
        yield type.__subclasses__(kind) if self._wants(["__subclasses__"]) else None
        for name, member in vars(kind).items():
            is_method = isinstance(member, FunctionType) and name not in _CHANCE_METHODS
            if is_method or not name.startswith(("__", "_abc_")):
                yield [name, member]

    def _parts_of_library_object(self, value: Any) -> Iterator[Any]:
        """Yield what it shows of itself, where it is pointed, and any code that it holds."""
        is_shared = value is os.environ or is_instance(value, "logging", "Logger")
        if is_shared or self._depth > _LIBRARY_DEPTH:
            return
        fields = fields_of(value)
        if self._depth == 1:
            yield target_of(value)
        if all(name[0] == "_" for name in fields) and not isinstance(value, Table):
            yield None if "0x" in (text := repr(value)) else text
        yield from (getattr(value, "__value__", None), *_wrapped(value))
        for name, it in fields.items():
            is_code = isinstance(it, _CODE) or typing.get_origin(it) is not None
            is_code |= isinstance(it, BuiltinMethodType)
            if (is_code or name[0] != "_") and name not in _CHANCE_FIELDS:
                yield [name, it]


def _data_of(value: Any) -> Any:
    """Going through just any mapping or table might ask a server, or never end."""
    is_lazy = isinstance(value, Mapping | Set | Table) and not isinstance(value, _CONTAINERS)
    is_in_memory = type(value).__module__ in ("collections", "configparser")
    return MISSING if is_lazy and not is_in_memory else content_of(value)


def _is_state(name: str, value: Any, code: bytecode.Code) -> bool:
    """Say whether a function only adds to a value, or makes it at its first call, as a client."""
    is_container = isinstance(value, list | dict | set | deque)
    is_object = not is_container and type(value) not in SIMPLE and _data_of(value) is MISSING
    if name in code.assigns and (value is None or is_object):
        return True
    return name in code.fills and (is_container or is_object) and not is_own(type(value))


def _tallies(kind: type) -> set[str]:
    """Return the attributes that a class's methods add to."""
    members = (it for base in kind.__mro__ for it in vars(base).values())
    methods = (inspect.unwrap(it) for it in members if isinstance(it, FunctionType))
    codes = (bytecode.read(it.__code__) for it in methods if isinstance(it, FunctionType))
    return {name for code in codes for name in code.attributes_filled}


def _wrapped(wrapper: Any) -> Iterator[Any]:
    """A library may make a schema or a prompt of a function's annotations and its docstring."""
    if isinstance(function := getattr(wrapper, "__wrapped__", None), FunctionType):
        yield from (function.__doc__, _annotations(function, function.__globals__))
    yield function


def _annotations(code: Any, names: Mapping[str, Any]) -> list[Any]:
    """One that is text stands for the things that it names."""
    found = []
    with suppress(NameError):
        for name, it in getattr(code, "__annotations__", {}).items():
            words = re.findall(r"\w+", it) if isinstance(it, str) else ()
            found.append([name, it, *map(names.get, words)])
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _named(
    members: Mapping[str, Any], names: Collection[str], are_all: bool
) -> Iterator[tuple[str, Any]]:
    wanted = {*names, *(it for it in members if are_all and not it.startswith("__"))}
    return ((name, members[name]) for name in sorted(wanted & members.keys()))


def _members(module: ModuleType, names: Collection[str] | None, seen: set[str]) -> dict[str, Any]:
    """Return what some code may look up in one of the user's modules, and in those within it."""
    seen.add(module.__name__)
    found = {}
    for name, it in _named(vars(module), names or (), are_all=names is None):
        if not (isinstance(it, ModuleType) and is_own(it)):
            found[name] = it
        elif it.__name__ not in seen:
            found[name] = _members(it, names, seen)
    return found
