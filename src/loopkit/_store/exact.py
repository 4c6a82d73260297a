"""Spells what a call is given, and the code that it runs, so that unlike things never look alike.

Unlike in a journal, a tuple is no list here, and an instance has its class.
"""

import dataclasses
import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import attrs

from loopkit._language.plain import frame_rows, is_instance
from loopkit._language.sandbox import MISSING
from loopkit._language.template import Template
from loopkit._store import bytecode
from loopkit._store.fingerprint import ADDRESS, SIMPLE, hash_of, spelling

_BY_REPR = (date, time, timedelta, Decimal, PurePath, bytes, bytearray, complex, range, slice)
_FIXED = (str, int, float, tuple, frozenset, *_BY_REPR)
_CODE = (FunctionType, MethodType, BuiltinMethodType, partial, type)
_STDLIB = str(Path(re.__file__).parent.parent)
_CONTAINERS = (list, dict, set)


class Incomparable(Exception):
    """It cannot be known whether a value equals another. The message is its type's name."""


class Speller:
    """Remembers the code that it has met, so it is for one run."""

    def __init__(self) -> None:
        self._code: dict[int, tuple[Any, str]] = {}

    def spell(self, value: Any) -> str:
        """Raises `Incomparable`."""
        try:
            return spelling(value, self._other)
        except (RecursionError, ValueError):  # It holds itself, or is a number too long to print.
            raise Incomparable(type(value).__name__) from None

    def code(self, code: Any) -> str:
        if id(code) not in self._code:
            self._code[id(code)] = code, code_fingerprint(code)
        return self._code[id(code)][1]

    def _other(self, value: Any) -> str:
        if type(value) is Template:
            parts = [it if type(it) is str else [it.value, it.identifier] for it in value.parts]  # type: ignore[union-attr]
            return f"template{spelling(parts, self._other)}"
        if isinstance(value, type):
            return f"class[{self.code(value)}]"
        # A function that is given as a value may have been made for this one call.
        if isinstance(value, _CODE):
            return f"code[{code_fingerprint(value)}]"
        if (content := _content(value)) is MISSING:
            raise Incomparable(type(value).__name__)
        return f"<{self.code(type(value))}{spelling(content, self._other)}>"


def _content(value: Any) -> Any:
    """Return what tells a piece of data from others of its type, or `MISSING` if it is no data."""
    if isinstance(value, Enum):
        return [value.name, value.value]
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        is_flat = not value.dtype.hasobject and not hasattr(value, "mask")
        cells = hashlib.sha256(value.tobytes()).hexdigest() if is_flat else value.tolist()
        return [repr(value.dtype), [*value.shape], cells]
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "Index"):
        labels = [*value.names] if hasattr(value, "names") else [value.name, value.index]
        return [labels, repr(value.dtype), value.to_numpy()]
    if is_instance(value, "pandas", "DataFrame"):
        return [value.index, [column for _, column in value.items()]]
    if (rows := frame_rows(value)) is not None:
        return [repr(value.schema), rows]
    if isinstance(value, _BY_REPR) or is_instance(value, "uuid", "UUID"):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    fields = getattr(value, "__dict__", {})
    for kind in (str, int, float):
        if isinstance(value, kind):
            return [kind.__repr__(value), fields]
    if isinstance(value, Mapping):  # Its order may count, as in a row whose cells have numbers.
        return [[key, it] for key, it in value.items()]
    if isinstance(value, list | tuple | Set):
        return [set(value) if isinstance(value, Set) else [*value], fields]
    if dataclasses.is_dataclass(value):
        return {it.name: getattr(value, it.name, None) for it in dataclasses.fields(value)} | fields
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False) | fields
    if is_instance(value, "pydantic", "BaseModel"):
        return [fields, value.__pydantic_extra__, value.__pydantic_private__]
    if isinstance(value, SimpleNamespace) or is_instance(value, "argparse", "Namespace"):
        return fields
    return repr(value) if type(value).__name__ in ("NAType", "ellipsis") else MISSING


def code_fingerprint(code: Any) -> str:
    """Covers a function's body and defaults, the values that it names, and the user's own code
    that it names, in turn. Comments make no difference, and installed code counts by its name.
    """
    try:
        return hash_of(_CodeSpeller().spell(code))
    except Exception:  # Such as a list that holds itself. What cannot be known equals nothing.
        return os.urandom(16).hex()


def outline_fingerprint(function: Any) -> str:
    """Covers what tells a function from others where its name cannot, and no state.

    That is a lambda's own code, a partial's plain arguments, and what a wrapper wraps.
    """
    parts: list[Any] = []
    if isinstance(function, partial):
        given = dict(enumerate(function.args)) | function.keywords
        fixed = {key: it for key, it in given.items() if isinstance(it, _FIXED)}
        parts = [outline_fingerprint(function.func), fixed]
    elif isinstance(function, FunctionType):
        cells = _closure(function).values()
        parts = [it.__qualname__ for it in cells if isinstance(it, FunctionType)]
        parts += bytecode.read(function.__code__).body if function.__name__ == "<lambda>" else []
    return code_fingerprint(parts)


def source_file(code: Any) -> Path | None:
    """Return the file of a function, class or module, if it is the user's own and not installed."""
    file = getattr(_module_of(code), "__file__", None)
    return Path(file) if file and _is_own(code) else None


def _is_own(code: Any) -> bool:
    """Say whether code is the user's own. That of a notebook is, though it has no file."""
    module = _module_of(code)
    return not _is_installed(getattr(module, "__name__", ""), getattr(module, "__file__", None))


def _is_installed(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names and (not file or file.startswith((_STDLIB, "<"))):
        return True
    return package == "loopkit" or re.search(r"/(site|dist)-packages/", file or "") is not None


def _module_of(code: Any) -> ModuleType | None:
    if isinstance(code, ModuleType):
        return code
    return sys.modules.get(getattr(code, "__module__", None) or "")


class _CodeSpeller:
    """Spells any object: one that is neither data nor code, as far as it can be seen into."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}
        #: The data that is being spelt, which one of its parts may lead back to.
        self._open: list[int] = []

    def spell(self, value: Any) -> str:
        return spelling(value, self._other)

    def _other(self, value: Any) -> str:
        if id(value) in self._open:
            return f"open[{self._open.index(id(value))}]"
        is_data = not isinstance(value, type) and value is not os.environ
        if is_data and (content := _content(value)) is not MISSING:
            self._open.append(id(value))
            text = f"<{self.spell(type(value))}{self.spell(content)}>"
            self._open.pop()
            return text
        if isinstance(value, type) and not _is_own(value):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) in self._seen:
            return f"seen[{self._seen[id(value)][0]}]"
        self._seen[id(value)] = len(self._seen), value
        return f"<{','.join(map(self.spell, self._parts(value)))}>"

    def _parts(self, code: Any) -> Iterator[Any]:
        if isinstance(code, partial):
            yield from (code.func, code.args, code.keywords)
        elif isinstance(code, MethodType):
            yield code.__func__
            yield from _parts_of_owner(code.__self__)
        elif isinstance(code, BuiltinMethodType):
            yield from (code.__qualname__, code.__self__)
        elif isinstance(code, staticmethod | classmethod):
            yield code.__func__
        elif isinstance(code, property | cached_property):
            yield code.fget if isinstance(code, property) else code.func
        elif isinstance(code, ModuleType):
            yield _members(code, None, set()) if _is_own(code) else code.__name__
        elif isinstance(code, FunctionType):
            yield from _parts_of_function(code)
        elif isinstance(code, type):
            yield from _parts_of_class(code)
        else:
            yield from (type(code), _fields(code))


def _parts_of_function(function: FunctionType) -> Iterator[Any]:
    cells = _closure(function)
    # A wrapper bears the name and the module of what it wraps, but has its own globals.
    if _is_installed(function.__globals__.get("__name__", ""), function.__code__.co_filename):
        yield from (function.__module__, function.__qualname__)
        values = getattr(function, "__wrapped__", None), *cells.values()
        yield from (it for it in values if callable(it) or type(it) in SIMPLE)
        return
    code = bytecode.read(function.__code__)
    yield from (code.body, function.__defaults__, function.__kwdefaults__, vars(function))
    attributes = None if "getattr" in code.reads else code.attributes
    named = dict(_members_named(function.__globals__, code.reads, "globals" in code.reads))
    named |= {name: it for name, it in cells.items() if name in code.reads}
    named |= {f"import {name}": _own_module(name, function) for name in code.imports}
    for name, value in sorted(named.items()):
        # A function that makes its client at its first call is the same before and after that.
        is_made_once = name in code.assigns and (value is None or type(value) not in SIMPLE)
        is_filled = name in code.fills and (type(value) in _CONTAINERS or not _is_own(type(value)))
        if isinstance(value, ModuleType) and _is_own(value):
            yield [name, _members(value, attributes, set())]
        elif not (is_made_once or is_filled):
            yield from (name, value)
    if "__doc__" in code.attributes:
        yield {name: it.__doc__ for name, it in named.items() if callable(it)}


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _members_named(
    members: Mapping[str, Any], names: Collection[str], are_all: bool
) -> Iterator[tuple[str, Any]]:
    """With `are_all`, the code looks names up by values, so any may count."""
    wanted = {*names, *(it for it in members if are_all and not it.startswith("__"))}
    return ((name, members[name]) for name in sorted(wanted & members.keys()))


def _members(module: ModuleType, names: Collection[str] | None, seen: set[str]) -> dict[str, Any]:
    """Return what some code may look up in one of the user's modules, and in those within it."""
    seen.add(module.__name__)
    found = {}
    for name, it in _members_named(vars(module), names or (), names is None):
        if not (isinstance(it, ModuleType) and _is_own(it)):
            found[name] = it
        elif it.__name__ not in seen:
            found[name] = _members(it, names, seen)
    return found


def _own_module(name: str, function: FunctionType) -> ModuleType | None:
    """Import what a function imports in its body, unless that is installed."""
    with suppress(Exception, SystemExit):  # The function meets the same, if it gets that far.
        name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
        spec = importlib.util.find_spec(top := name.partition(".")[0])
        folders = spec and spec.submodule_search_locations
        if spec and not _is_installed(top, spec.origin or next(iter(folders or ()), None)):
            return importlib.import_module(name)
    return None


def _parts_of_class(kind: type) -> Iterator[Any]:
    yield from (kind.__qualname__, kind.__bases__)
    # A model's schema is often sent to a service, and holds its texts and its fields' limits.
    with suppress(Exception):
        yield kind.model_json_schema()  # type: ignore[attr-defined]
    yield ADDRESS.sub("", repr(getattr(kind, "__annotations__", None)))
    for name, member in sorted(vars(kind).items()):
        # The `__hash__` that attrs writes holds a number that differs in each process.
        is_method = isinstance(member, FunctionType) and name != "__hash__"
        if is_method or not name.startswith(("__", "_abc_")):
            yield from (name, member)


def _parts_of_owner(owner: Any) -> list[Any]:
    """An attribute in which an object's methods only keep a tally has no say in their results."""
    if isinstance(owner, type) or not _is_own(type(owner)) or _content(owner) is not MISSING:
        return [owner]
    members = (it for kind in type(owner).__mro__ for it in vars(kind).values())
    codes = [bytecode.read(it.__code__) for it in members if isinstance(it, FunctionType)]
    tallies = {name for code in codes for name in code.attributes_filled}
    tallies -= {name for code in codes for name in code.attributes_read}
    return [type(owner), {name: it for name, it in _fields(owner).items() if name not in tallies}]


def _fields(instance: Any) -> Any:
    """Return all the attributes of the user's own object, and the public data of another."""
    fields = dict(getattr(instance, "__dict__", {}))
    if _is_own(type(instance)):
        slots = (name for kind in type(instance).__mro__ for name in getattr(kind, "__slots__", ()))
        return fields | {name: getattr(instance, name, None) for name in slots if name[:2] != "__"}
    if not fields:
        return None if " at 0x" in (text := repr(instance)) else text
    public = ((name, it) for name, it in fields.items() if name[0] != "_" or name == "__wrapped__")
    return {name: it for name, it in public if isinstance(it, FunctionType) or _is_data(it)}


def _is_data(value: Any) -> bool:
    def other(part: Any) -> str:
        if (content := _content(part)) is MISSING:
            raise Incomparable
        return spelling(content, other)

    with suppress(Exception):
        return bool(spelling(value, other))
    return False
