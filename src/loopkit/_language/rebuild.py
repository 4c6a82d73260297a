"""Gives plain data back the classes that an annotation names.

This undoes `plain`, and converts nothing. The converters of params would read text as a number,
and apply a class's own conversions to values that have had them.
"""

import dataclasses
import inspect
import sys
import typing
from collections import Counter, OrderedDict, abc
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, Required, TypeVar, get_args, get_origin

import attrs

from loopkit._language import models
from loopkit._language.converters import members
from loopkit._language.errors import InputError
from loopkit._language.plain import plain
from loopkit._language.signature import item_parameter, resolved, signature_of
from loopkit._language.table import Table
from loopkit._language.values import SCALARS

Build = Callable[[Any], Any]
"""Raises `ValueError` for data of another shape."""

_KEPT = (str, int, float, bytes, bytearray, date, time, timedelta, Decimal, PurePath, Table, range)
_STREAMS = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator, abc.Callable)
_LISTS = (abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)


class Unkeepable(Exception):
    """No value of a class could come back as that. The message is its name."""


class Shape:
    """What one annotation says of a value. Raises `Unkeepable`."""

    def __init__(self, annotation: Any, names: dict[str, Any]) -> None:
        self._names, self._records = names, dict[Any, Build]()
        #: Whether it names a pydantic model, and a union whose members the data may not tell apart.
        self._has_model = self._has_choice = False
        self._build = self._builder(self._resolved(annotation), {})

    @classmethod
    def of(cls, function: Any, of_item: bool = False) -> "Shape":
        """Return that of a function's result, or of the item that it takes."""
        try:
            signature = signature_of(function)
        except (TypeError, ValueError):  # Some built-in functions have no signature.
            return cls(Any, {})
        if of_item:
            item = item_parameter(function)
            return cls(item.annotation if item else Any, _names_in(function))
        is_class = isinstance(function, type) and _has_fields(function)
        return cls(function if is_class else signature.return_annotation, _names_in(function))

    @property
    def is_plain(self) -> bool:
        return self._build is None

    def rebuild(self, data: Any, is_entry: bool = False) -> Any:
        """With `is_entry`, the annotation is that of a list of such. Raises `ValueError`."""
        if self._build is None:
            return data
        return _entry(self._build, data) if is_entry else self._build(data)

    def keep(self, value: Any, is_entry: bool = False) -> Any:
        """Return plain data. Raises `InputError`, or `ValueError` if it would come back changed."""
        data = plain(_with_models_dumped(value) if self._has_model else value)
        if self._build:
            _compare(value, self.rebuild(data, is_entry), self._has_choice)
        return data

    def _resolved(self, annotation: Any, names: dict[str, Any] | None = None) -> Any:
        try:
            return resolved(annotation, self._names | (names or {}))
        except Exception:  # It may have been imported only for type checkers.
            return Any

    def _builder(self, kind: Any, variables: dict[Any, Any]) -> Build | None:
        """Returns None where the data is right as it is. A None always is, annotated or not."""
        build = self._builder_of_value(kind, variables)
        return build and (lambda data: None if data is None else build(data))

    def _builder_of_value(self, kind: Any, variables: dict[Any, Any]) -> Build | None:
        if isinstance(kind, TypeVar):
            return self._builder(variables.get(kind, Any), {})
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin in (Annotated, Required, NotRequired, abc.Awaitable, abc.Coroutine) and arguments:
            return self._builder(arguments[-1 if origin is abc.Coroutine else 0], variables)
        if origin is Literal:
            options = {plain(it): it for it in arguments if isinstance(it, Enum)}
            return (lambda data: options.get(data, data)) if options else None
        if len(kinds := members(kind)) > 1:
            build = _union([(it, self._builder(it, variables)) for it in kinds])
            self._has_choice |= bool(build) and len(kinds) - (NoneType in kinds) > 1
            return build
        if not isinstance(origin, type):  # A `NewType`, or an alias.
            inner = getattr(origin, "__supertype__", None) or getattr(origin, "__value__", Any)
            return self._once(kind, lambda: self._builder(inner, variables))
        if origin in _STREAMS:
            raise Unkeepable(origin.__name__)
        if models.is_model(origin):
            self._has_model = True
            return models.builder(origin)
        if issubclass(origin, Enum):
            return partial(_member, origin)
        if _has_fields(origin):
            own = _variables_of(kind, variables)
            return self._once(kind, lambda: self._record(origin, own))
        inner = [self._builder(it, variables) for it in arguments if it is not ...]
        return _container(origin, inner, is_fixed=origin is tuple and ... not in arguments)

    def _once(self, kind: Any, make: Callable[[], Build | None]) -> Build | None:
        """A class may hold itself."""
        if (key := repr(kind)) in self._records:
            return lambda data: self._records[key](data)
        self._records[key] = _as_it_is
        self._records[key] = (build := make()) or _as_it_is
        return build

    def _record(self, kind: type, variables: dict[Any, Any]) -> Build:
        builds, wanted = {}, _field_names(kind)
        for base in reversed(kind.__mro__):
            names = vars(sys.modules.get(base.__module__, abc)) | {base.__name__: base}
            for name, it in _annotations(base).items():
                if name in wanted:
                    builds[name] = self._builder(self._resolved(it, names), variables)
        return partial(_instance, kind, {name: builds.get(name) for name in wanted})


def _variables_of(kind: Any, around: dict[Any, Any]) -> dict[Any, Any]:
    """Return what each type variable of a generic class, and of its bases, stands for."""
    origin = get_origin(kind) or kind
    given = [around.get(it, Any) if isinstance(it, TypeVar) else it for it in get_args(kind)]
    own = dict(zip(getattr(origin, "__parameters__", ()), given, strict=False))
    for base in getattr(origin, "__dict__", {}).get("__orig_bases__", ()):
        own = _variables_of(base, own) | own
    return own


def _annotations(kind: type) -> Mapping[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(kind, format=Format.FORWARDREF)
    return inspect.get_annotations(kind)


def _names_in(function: Any) -> dict[str, Any]:
    """A class that is defined within a function is in the closure of the code that makes one."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    names = dict(getattr(function, "__globals__", {}))
    for number, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # It has no value yet.
            names[function.__code__.co_freevars[number]] = cell.cell_contents
    return names


def _as_it_is(data: Any) -> Any:
    return data


def _entry(build: Build, data: Any) -> Any:
    """A batch's output may also be one value for all of its items."""
    with suppress(ValueError):
        if isinstance(entries := build([data]), list | tuple) and len(entries) == 1:
            return entries[0]
    return build(data)


def _has_fields(kind: type) -> bool:
    is_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_tuple or dataclasses.is_dataclass(kind) or attrs.has(kind) or _is_typed_dict(kind)


def _is_typed_dict(kind: type) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__total__")


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [it.name for it in dataclasses.fields(kind)]
    if attrs.has(kind):
        return [*attrs.fields_dict(kind)]
    return [*(_annotations(kind) if _is_typed_dict(kind) else kind._fields)]


def _container(kind: type, inner: list[Build | None], is_fixed: bool) -> Build | None:
    if issubclass(kind, _KEPT) or kind in (Any, object, NoneType) or kind.__name__ == "UUID":
        return None
    builds = [it or _as_it_is for it in inner]
    if issubclass(kind, Mapping):
        if kind not in (dict, Counter, OrderedDict) and not inspect.isabstract(kind):
            raise Unkeepable(kind.__name__)
        make = kind if kind in (Counter, OrderedDict) else dict
        build_key, build, *_ = *builds, _as_it_is, _as_it_is
        return partial(_mapping, make, build_key, build) if any(inner) or make is not dict else None
    if is_fixed and inner:
        return partial(_fixed_tuple, builds)
    if issubclass(kind, list) or kind in _LISTS:
        return partial(_entries, list, builds[0]) if any(inner) else None
    for container in (tuple, frozenset, abc.Set):
        if issubclass(kind, container):
            concrete = set if container is abc.Set else container
            return partial(_entries, concrete, builds[0] if builds else _as_it_is)
    is_interface = inspect.isabstract(kind) or getattr(kind, "_is_protocol", False)
    is_scalar = any(it.__name__ == "generic" and it.__module__ == "numpy" for it in kind.__mro__)
    if is_interface or is_scalar or kind.__module__ == "numbers":
        return None
    raise Unkeepable(kind.__name__)


def _expect(data: Any, kinds: Any, name: str) -> None:
    if not isinstance(data, kinds):
        raise ValueError(f"{type(data).__name__} is not {name}")


def _entries(make: Any, build: Build, data: Any) -> Any:
    _expect(data, list | set | frozenset | Table, "a list")
    return make(map(build, data))


def _fixed_tuple(builds: list[Build], data: Any) -> Any:
    if not isinstance(data, list) or len(data) != len(builds):
        raise ValueError(f"it is not a tuple of {len(builds)}")
    return tuple(build(it) for build, it in zip(builds, data, strict=True))


def _mapping(make: Any, build_key: Build, build: Build, data: Any) -> Any:
    _expect(data, dict, "a mapping")
    return make({build_key(key): build(it) for key, it in data.items()})


def _member(kind: type[Enum], data: Any) -> Enum:
    with suppress(ValueError):
        return kind(tuple(data) if isinstance(data, list) else data)
    with suppress(StopIteration):
        return next(it for it in kind if plain(it) == data)
    raise ValueError(f"it is not a member of {kind.__name__}")


def _instance(kind: Any, builds: dict[str, Build | None], data: Any) -> Any:
    is_tuple = issubclass(kind, tuple)
    _expect(data, list if is_tuple else dict, kind.__name__)
    data = dict(zip(builds, data, strict=True)) if is_tuple else data
    fields = {name: (builds.get(name) or _as_it_is)(it) for name, it in data.items()}
    if is_tuple or _is_typed_dict(kind):
        return kind(**fields)
    try:
        instance = kind(**{key: it for name, it in fields.items() if (key := _keyword(kind, name))})
    except Exception:  # It may want more than its fields, or other values than they hold.
        if fields.keys() != builds.keys():
            raise ValueError(f"{kind.__name__} has the fields {', '.join(builds)}") from None
        instance = object.__new__(kind)
    for name, value in fields.items():  # Its constructor may have converted them once more.
        object.__setattr__(instance, name, value)
    return instance


def _keyword(kind: Any, name: str) -> str | None:
    """Return what the constructor calls a field, if it takes it. Raises `KeyError`."""
    fields = (
        kind.__dataclass_fields__ if dataclasses.is_dataclass(kind) else attrs.fields_dict(kind)
    )
    return getattr(fields[name], "alias", name) if fields[name].init else None


def _union(options: list[tuple[Any, Build | None]]) -> Build | None:
    """The first member that has room for all of the data has it. Else it stays as it is."""
    builds = [(kind, build) for kind, build in options if build]
    kept = {get_origin(kind) or kind for kind, build in options if not build}

    def build_one(data: Any) -> Any:
        causes, built = [], []
        for kind, build in builds:
            try:
                built += [build(data)] if _has_tags(kind, data) else []
            except ValueError as error:
                causes.append(str(error))
        if len(options) - (NoneType in kept) == 1 and built:
            return built[0]
        is_list = isinstance(data, list) and list in kept
        for it in () if is_list else built:
            if repr(plain(_with_models_dumped(it))) == repr(data):
                return it
        if kept - {NoneType}:
            return data
        if built:
            return built[0]
        raise ValueError(", and ".join(causes) or "it fits no member of the union")

    return build_one if builds else None


def _has_tags(kind: Any, data: Any) -> bool:
    """Say whether data has the values that a class fixes for some fields by `Literal`."""
    hints = {}
    with suppress(Exception):
        hints = typing.get_type_hints(kind) if isinstance(data, dict) else {}
    tags = ((name, it) for name, it in hints.items() if get_origin(it) is Literal and name in data)
    return all(data[name] in plain(get_args(it)) for name, it in tags)


def _with_models_dumped(value: Any) -> Any:
    if type(value) in SCALARS or isinstance(value, Enum):
        return value
    if models.is_model(type(value)):
        return models.dump(value)
    if isinstance(value, Mapping):
        return {key: _with_models_dumped(it) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_with_models_dumped, value)]
    if _has_fields(type(value)):
        return {it: _with_models_dumped(getattr(value, it)) for it in _field_names(type(value))}
    return value


def _compare(value: Any, built: Any, has_choice: bool) -> None:
    """A part for which the annotation names no class may come back as plain data.

    But where it `has_choice`, that or any other change may be the wrong member of a union.
    """
    if type(value) is not type(built):
        are_instances = _is_instance(value), _is_instance(built)
        is_choice = any(are_instances) or isinstance(built, tuple | abc.Set | list)
        if all(are_instances) or (has_choice and is_choice):
            was, now = type(value).__name__, type(built).__name__
            raise ValueError(f"a {was} would come back as a {now}")
    elif _has_fields(type(value)):
        for name in _loose_attributes(value):
            if name not in vars(built) or _differs(vars(value)[name], vars(built)[name]):
                raise ValueError(
                    f"'{name}' is no field of {type(value).__name__}, and would be lost"
                )
    if type(value) not in SCALARS:
        for part, built_part in zip(_parts(value), _parts(built), strict=False):
            _compare(part, built_part, has_choice)


def _loose_attributes(value: Any) -> Iterator[str]:
    """Yield those that are no fields, and that Python or a cached property does not make."""
    kind, fields = type(value), _field_names(type(value))
    for name in getattr(value, "__dict__", ()):
        is_own = name not in fields and not name.startswith("__")
        if is_own and not isinstance(getattr(kind, name, None), cached_property):
            yield name


def _differs(was: Any, now: Any) -> bool:
    """What is no data, such as a lock, may be made anew. NaN equals nothing."""
    if type(was) in SCALARS:  # 1 equals 1.0 and True.
        return repr(was) != repr(now)
    try:
        was, now = plain(was), plain(now)
    except (InputError, RecursionError):
        return type(was) is not type(now)
    return not isinstance(was, Table) and was != now and repr(was) != repr(now)


def _is_instance(value: Any) -> bool:
    return isinstance(value, Enum) or hasattr(value, "model_dump") or _has_fields(type(value))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.values()
    elif _has_fields(type(value)):
        yield from (getattr(value, it) for it in _field_names(type(value)))
