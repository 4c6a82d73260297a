"""The fields of the classes that a param takes as a mapping, for `actions` and `schema`.

Such a struct is a pydantic model, a dataclass, an attrs class or a TypedDict. A model is known by
its attributes, so pydantic is never imported here.
"""

import dataclasses
import typing
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Required, get_args, get_origin

import attrs

from loopkit._language.converters import typed_keys
from loopkit._language.errors import InputError
from loopkit._language.models import is_model
from loopkit._language.plain import is_instance, plain
from loopkit._language.signature import REQUIRED, Param
from loopkit._language.table import Table
from loopkit._language.template import Template


@attrs.frozen
class Field:
    """A param, or a key of a struct. Any of its `names` will do, and the first is the usual one.

    `default` is `REQUIRED`, or `None` where there is no value to show.
    """

    names: tuple[str, ...]
    annotation: Any
    default: Any
    description: str


@attrs.frozen
class Struct:
    fields: list[Field]
    takes_other_keys: bool = False
    #: Whether its own code reads the input first, so that the fields do not say all that fits.
    takes_raw_input: bool = False


def of_param(param: Param) -> Field:
    return _field([param.name], param.annotation, param.default)


def structs_in(fields: Iterable[Field]) -> dict[Any, Struct]:
    """Return each struct that these fields hold at any depth, once, by its class."""
    found: dict[Any, Struct] = {}

    def visit(annotation: Any, is_lenient: bool) -> None:
        kind = get_origin(annotation) or annotation
        if isinstance(kind, type) and kind not in found and (struct := _struct(kind)):
            # pydantic also reads the other classes within a model, and lets unknown keys pass.
            if is_lenient and not is_model(kind):
                struct = attrs.evolve(struct, takes_other_keys=True)
            found[kind] = struct
            for field in struct.fields:
                visit(field.annotation, struct.takes_other_keys)
        for argument in get_args(annotation)[: 1 if kind is Annotated else None]:
            visit(argument, is_lenient)

    for field in fields:
        visit(field.annotation, False)
    return found


def _struct(kind: Any) -> Struct | None:
    if is_model(kind):
        return None if kind.__pydantic_root_model__ else _model(kind)
    if kind in (Template, Table):
        return None
    if dataclasses.is_dataclass(kind):
        read = _of_dataclass
    elif attrs.has(kind):
        read = _of_attrs
    elif hasattr(kind, "__required_keys__"):  # is_typeddict misses that of typing_extensions.
        read = _of_typed_dict
    else:
        return None
    try:
        return Struct([*read(kind)])
    except NameError:  # A name is only for type checkers. That must not hide the other params.
        return None


def _of_dataclass(kind: Any) -> Iterator[Field]:
    hints = typing.get_type_hints(kind, include_extras=True)
    for it in dataclasses.fields(kind):
        default = it.default
        if default is dataclasses.MISSING:
            default = REQUIRED if it.default_factory is dataclasses.MISSING else None
        if it.init:
            yield _field([it.name], hints[it.name], default, it.metadata.get("description"))


def _of_attrs(kind: Any) -> Iterator[Field]:
    hints = typing.get_type_hints(kind, include_extras=True)
    for it in attrs.fields(kind):
        default = REQUIRED if it.default is attrs.NOTHING else it.default
        if is_instance(default, "attrs", "Factory"):
            default = None
        if it.init:
            annotation = hints.get(it.name, it.type or Any)
            yield _field([it.alias], annotation, default, it.metadata.get("description"))


def _of_typed_dict(kind: Any) -> Iterator[Field]:
    for name, it in typed_keys(kind).items():
        yield _field([name], get_args(it)[0], REQUIRED if get_origin(it) is Required else None)


def _model(kind: Any) -> Struct:
    kind.model_rebuild(raise_errors=False)  # It may name a class that was defined after it.
    marked = kind.__pydantic_decorators__
    validators = [*marked.model_validators.values(), *marked.field_validators.values()]
    takes_raw_input = any(it.info.mode != "after" for it in validators)
    fields = []
    for name, info in kind.model_fields.items():
        aliases = getattr(info.validation_alias, "choices", [info.validation_alias or name])
        names = [alias for alias in aliases if isinstance(alias, str)]
        takes_raw_input |= len(names) < len(aliases)  # The others are paths into the input.
        fields.append(_field([*names, name], info.rebuild_annotation(), info))
    return Struct(fields, kind.model_config.get("extra") != "forbid", takes_raw_input)


def _field(names: list[str], annotation: Any, default: Any, description: Any = None) -> Field:
    for info in (*getattr(annotation, "__metadata__", ()), default):
        if is_instance(info, "pydantic.fields", "FieldInfo"):
            description = info.description or description
    if is_instance(info := default, "pydantic.fields", "FieldInfo"):
        default = REQUIRED if info.is_required() else None if info.default_factory else info.default
    return Field(tuple(dict.fromkeys(names)), annotation, _shown(default), str(description or ""))


def _shown(default: Any) -> Any:
    """A default that is itself a struct becomes the mapping that a pipeline would write."""
    if default is REQUIRED or isinstance(default, Template):
        return default
    try:
        return plain(default)
    except InputError:
        return default
