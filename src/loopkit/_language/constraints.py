"""Lets pydantic judge the params whose annotations speak its language.

pydantic is imported only for such an annotation, which cannot be written without it.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

_LIBRARIES = ("pydantic", "annotated_types")
_TAKE_RAW_INPUT = ("BeforeValidator", "WrapValidator", "PlainValidator")


def is_pydantic_type(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__get_pydantic_core_schema__")


def is_constrained(kind: Any) -> bool:
    """Say whether an annotation is `Annotated` with something that pydantic enforces."""
    return get_origin(kind) is Annotated and any(
        type(mark).__module__.startswith(_LIBRARIES)
        or hasattr(mark, "__get_pydantic_core_schema__")
        for mark in get_args(kind)[1:]
    )


def takes_raw_input(kind: Any) -> bool:
    """Say whether a constrained annotation has a validator that reads the value by itself."""
    return any(type(mark).__name__ in _TAKE_RAW_INPUT for mark in get_args(kind)[1:])


def validator(kind: Any, strict: bool | None = None) -> Callable[[Any], Any]:
    """Make a converter of an annotation. Its `ValueError` quotes no value, which may be secret."""
    import pydantic

    adapter = pydantic.TypeAdapter(kind)
    # A model that an action returned is kept by its fields' names, and not by their aliases.
    can_use_names = "by_name" in inspect.signature(adapter.validate_python).parameters
    options: dict[str, Any] = {"by_name": True} if can_use_names else {}

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_python(value, strict=strict, **options)
        except pydantic.ValidationError as error:
            causes = (
                f"{'.'.join(map(str, it['loc']))}: {it['msg']}".removeprefix(": ")
                for it in error.errors()
            )
            raise ValueError(f"is refused: {'; '.join(causes)}") from None

    return validate
