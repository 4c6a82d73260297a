"""Converts a value to the type that an annotation names, or refuses it."""

import dataclasses
import re
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from datetime import timedelta
from enum import Enum
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn, typeddicts

from loopkit._language import coerce, constraints
from loopkit._language.errors import suggest
from loopkit._language.plain import frame_rows
from loopkit._language.reader import choice
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text, brief


def members(annotation: Any) -> list[Any]:
    """Return the types in a union, or the one type of anything else."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if _is_union(annotation):
        return [inner for member in get_args(annotation) for inner in members(member)]
    return [annotation]


def _is_union(kind: Any) -> bool:
    return get_origin(kind) in (Union, UnionType)


def converter_of(converter: cattrs.Converter, annotation: Any) -> Callable[[Any], Any]:
    structure = converter.get_structure_hook(annotation)

    def convert(value: Any) -> Any:
        try:
            return structure(value, annotation)
        except cattrs.ForbiddenExtraKeysError as error:
            key = min(error.extra_fields)
            fields = [name.lstrip("_") for name in typing.get_type_hints(error.cl)]
            raise ValueError(f"has the unknown key '{key}'.{suggest(key, fields)}") from None
        except KeyError as error:
            raise ValueError(f"needs the key {error}") from None
        except (TypeError, AttributeError, OverflowError, re.error) as error:
            raise ValueError(f"does not fit: {error}") from None

    return convert


def strict_converter(project: Path) -> cattrs.Converter:
    """Make a converter that reads what a value spells, and coerces nothing else."""
    converter = cattrs.Converter(
        detailed_validation=False,
        forbid_extra_keys=True,
        structure_fallback_factory=lambda kind: _instance_hook,
    )
    scalars: dict[Any, Callable[[Any], Any]] = {
        str: coerce.to_text,
        **coerce.SCALAR_READERS,
        timedelta: _to_timedelta,
        bytes: lambda value: value if isinstance(value, bytes) else coerce.to_text(value).encode(),
        Path: lambda value: project / (value if isinstance(value, PurePath) else _path(value)),
        Table: _to_table,
        Template: _to_template,
        NoneType: lambda value: _instance_hook(value, NoneType),
    }
    for kind, convert in scalars.items():
        converter.register_structure_hook(kind, _as_hook(convert))
    factories: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (_is_record, _record_hook),
        (lambda kind: (get_origin(kind) or kind) is re.Pattern, lambda _: _as_hook(re.compile)),
        (lambda kind: (get_origin(kind) or kind) in _COLLECTIONS, _collection_hook),
        (lambda kind: (get_origin(kind) or kind) in (dict, Mapping), _mapping_hook),
        (lambda kind: get_origin(kind) is Literal or _is_a(kind, Enum), _choice_hook),
        (_is_union, _union_hook),
        (constraints.is_pydantic_type, lambda kind: _as_hook(constraints.validator(kind))),
        (constraints.is_constrained, _constrained_hook),
    ]
    for applies, factory in factories:
        converter.register_structure_hook_factory(applies, factory)
    return converter


_Hook = Callable[[Any, Any], Any]
_COLLECTIONS: dict[Any, Any] = {
    list: list, Sequence: list, Collection: list, tuple: tuple,
    set: set, Set: set, frozenset: frozenset, Iterable: None, Iterator: iter,
}  # fmt: skip


def _as_hook(convert: Callable[[Any], Any]) -> _Hook:
    return lambda value, _: convert(value)


def _is_a(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _is_record(kind: Any) -> bool:
    is_class = dataclasses.is_dataclass(kind) or attrs.has(kind) or typing.is_typeddict(kind)
    return is_class and kind is not Template


def _to_timedelta(value: Any) -> timedelta:
    return value if isinstance(value, timedelta) else timedelta(seconds=coerce.to_float(value))


def _path(value: Any) -> str:
    if not (text := coerce.to_text(value)):
        raise ValueError("is not a path")
    return text


def _listed(value: Any) -> Iterable[Any]:
    if isinstance(value, str) and value.startswith("steps."):
        raise ValueError("is text, not a list or a table. For an expression, add __ref to the key")
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise ValueError("is not a list or a table")
    return value if (rows := frame_rows(value)) is None else rows


def _to_table(value: Any) -> Table:
    if isinstance(value, Table):
        return value
    rows = list(_listed(value))
    return Table(lambda: rows, length=len(rows))


def _to_template(value: Any) -> Template:
    if isinstance(value, Template):
        return value
    return Template((str(value) if isinstance(value, PurePath) else coerce.to_text(value),))


def _instance_hook(value: Any, kind: Any) -> Any:
    """Any other class takes an instance, or what it makes of text itself."""
    if not isinstance(kind, type) or isinstance(value, kind):
        return value
    if isinstance(value, str) and kind is not NoneType:
        try:
            return getattr(kind, "fromisoformat", kind)(value)
        except ValueError as error:
            raise ValueError(f"is not a {kind.__name__}: {error}") from None
    raise ValueError("is not null" if kind is NoneType else f"is not a {kind.__name__}")


class _BadPart(ValueError):
    """A part of a value does not fit."""


def _within(convert: Callable[[Any], Any], value: Any, key: Any = None) -> Any:
    try:
        return convert(value)
    except ValueError as error:
        role = "" if key is None else f" as {brief(key)}"
        raise _BadPart(f"holds {brief(value)}{role}, which {error}") from None


def typed_keys(kind: Any) -> dict[str, Any]:
    """Return the annotations of a TypedDict, each within `Required` or `NotRequired`.

    The class itself overlooks these marks where its annotations are text.
    """
    hints = typing.get_type_hints(kind, include_extras=True)
    for name, it in hints.items():
        if get_origin(it) not in (Required, NotRequired):
            mark: Any = Required if name in kind.__required_keys__ else NotRequired
            hints[name] = mark[it]
    return hints


def _record_hook(kind: Any, converter: cattrs.Converter) -> _Hook:
    is_dict = typing.is_typeddict(kind)

    def field(name: str, annotation: Any) -> Any:
        if get_origin(annotation) in (Required, NotRequired):
            annotation = get_args(annotation)[0]
        # The hook is looked up late, since a class may hold itself.
        return cattrs.override(
            struct_hook=lambda value, _: _within(converter_of(converter, annotation), value, name)
        )

    fields = {
        name: field(name, it)
        for name, it in typing.get_type_hints(kind, include_extras=True).items()
    }
    if is_dict:
        make: Any = typing.TypedDict
        marked = make(kind.__name__, typed_keys(kind))
        structure = typeddicts.make_dict_structure_fn(marked, converter, **fields)
    else:
        structure = make_dict_structure_fn(kind, converter, _cattrs_use_alias=True, **fields)

    def hook(value: Any, _: Any) -> Any:
        if not is_dict and isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise ValueError("is not a mapping")
        try:
            return structure(dict(value), kind)
        except _BadPart:
            raise
        except ValueError as error:
            raise ValueError(f"is refused: {error}") from None

    return hook


def _collection_hook(kind: Any, converter: cattrs.Converter) -> _Hook:
    build, arguments = _COLLECTIONS[get_origin(kind) or kind], get_args(kind) or (Any, ...)
    converts = [converter_of(converter, argument) for argument in arguments if argument is not ...]
    is_fixed = build is tuple and ... not in arguments

    def hook(value: Any, _: Any) -> Any:
        entries = _listed(value)
        if is_fixed:
            if len(entries := list(entries)) != len(converts):
                raise ValueError(f"is not a list of {len(converts)}")
            return tuple(map(_within, converts, entries))
        if arguments[0] is Any:
            return build(entries) if build else entries
        return (build or list)([_within(converts[0], entry) for entry in entries])

    return hook


def _mapping_hook(kind: Any, converter: cattrs.Converter) -> _Hook:
    to_key, to_entry = (
        converter_of(converter, argument) for argument in get_args(kind) or (Any, Any)
    )

    def hook(value: Any, _: Any) -> Any:
        if not isinstance(value, Mapping):
            raise ValueError("is not a mapping")
        return {_within(to_key, key): _within(to_entry, it, key) for key, it in value.items()}

    return hook


def _choice_hook(kind: Any) -> _Hook:
    options = {
        as_text(option.value if isinstance(option, Enum) else option): option
        for option in get_args(kind) or kind
    }
    names = {option.name: option for option in options.values() if isinstance(option, Enum)}
    choose = choice(*options)

    def hook(value: Any, _: Any) -> Any:
        word = as_text(value.value if isinstance(value, Enum) else value)
        return names[word] if word in names and word not in options else options[choose(word)]

    return hook


def _constrained_hook(kind: Any, converter: cattrs.Converter) -> _Hook:
    validate, convert = constraints.validator(kind), converter_of(converter, get_args(kind)[0])
    if constraints.takes_raw_input(kind):
        return _as_hook(validate)
    return lambda value, _: validate(convert(value))


def _union_hook(kind: Any, converter: cattrs.Converter) -> _Hook:
    converts = [(members(it), converter_of(converter, it)) for it in get_args(kind)]

    def hook(value: Any, _: Any) -> Any:
        causes = []
        for kinds, convert in [it for it in converts if type(value) in it[0]] or converts:
            try:
                return convert(value)
            except ValueError as error:
                causes += [] if kinds == [NoneType] else [str(error)]
        raise ValueError(", and ".join(dict.fromkeys(causes)))

    return hook
