"""An action's signature as its schema: which params it takes, and how each is converted."""

import inspect
import re
import sys
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin

import attrs
import cattrs

from loopkit._language.converters import converter_of, members
from loopkit._language.plain import is_instance
from loopkit._language.template import Template

REQUIRED = inspect.Parameter.empty

# By its spelling, since it may have been imported only for type checkers.
_CONTEXT = re.compile(r"""['"]*(Optional\[)?(loopkit\.[\w.]*)?Context( \| None|\])?['"]*""")


@attrs.frozen(eq=False, repr=False)
class Param:
    """`name` is as pipelines write it, and `keyword` as the function takes it.

    `make_default` is for a default that the function would not use by itself.
    """

    name: str
    keyword: str
    annotation: Any
    default: Any
    convert: Callable[[Any], Any]
    make_default: Callable[[], Any] | None = None

    def accepts(self, kind: Any) -> bool:
        return kind in [get_origin(member) or member for member in members(self.annotation)]

    @property
    def allows_javascript(self) -> bool:
        marks = [
            getattr(m, "__metadata__", ()) for m in (self.annotation, *get_args(self.annotation))
        ]
        return not any(Template.JINJA_ONLY in mark for mark in marks)


@attrs.frozen(eq=False, repr=False)
class Signature:
    """`context` is the keyword that takes the `Context`, and `others` stands for `**kwargs`."""

    params: dict[str, Param]
    context: str | None
    others: Param | None
    is_async: bool
    is_generator: bool
    #: By keyword.
    defaults: dict[str, Any] = attrs.field(init=False)

    @defaults.default
    def _defaults(self) -> dict[str, Any]:
        return {it.keyword: it.default for it in self.params.values() if it.default is not REQUIRED}


def read_signature(function: Callable[..., Any], converter: cattrs.Converter) -> Signature:
    """Raises `ValueError` if an annotation cannot be used."""
    params, context, others = {}, None, None
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    for keyword, parameter in signature_of(function).parameters.items():
        spelt = getattr(parameter.annotation, "__forward_arg__", parameter.annotation)
        if keyword == "ctx" or _CONTEXT.fullmatch(inspect.formatannotation(spelt)):
            context = keyword
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            raise ValueError(f"params are given by name, and '{keyword}' cannot be. Remove the /.")
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            try:
                param = _param(parameter, namespace, converter)
            except Exception as error:
                raise ValueError(f"the annotation of '{keyword}' is unusable: {error}") from None
            if parameter.kind is parameter.VAR_KEYWORD:
                others = param
            else:
                params[param.name] = param
    is_generator = inspect.isasyncgenfunction(function)
    is_async = is_generator or inspect.iscoroutinefunction(function)
    return Signature(params, context, others, is_async, is_generator)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """This also works where an annotation is only for type checkers."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def item_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    """Return the one that takes a `map`'s item: the first, or the one after a leading `ctx`."""
    try:
        first, *rest = signature_of(function).parameters.values()
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return None
    # If the call needs nothing more, `ctx` is just the item's name.
    if first.name == "ctx" and rest and rest[0].default is first.empty:
        return rest[0] if rest[0].kind <= first.POSITIONAL_OR_KEYWORD else first
    return first


def _param(
    parameter: inspect.Parameter, namespace: dict[str, Any], converter: cattrs.Converter
) -> Param:
    annotation: Any = resolved(parameter.annotation, namespace)
    default, make_default = parameter.default, None
    if is_instance(field := default, "pydantic.fields", "FieldInfo"):
        annotation, default = Annotated[annotation, field], REQUIRED
        if not field.is_required():
            make_default = partial(field.get_default, call_default_factory=True)
            default = make_default()
    convert = converter_of(converter, annotation)
    if default is None:
        convert = _or_null(convert)
    keyword = parameter.name
    return Param(keyword.removesuffix("_"), keyword, annotation, default, convert, make_default)


def resolved(annotation: Any, namespace: dict[str, Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    # One at a time, so that a return type imported only for type checkers does no harm.
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    return typing.get_type_hints(holder, namespace, namespace, include_extras=True)["it"]


def _or_null(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else convert(value)
