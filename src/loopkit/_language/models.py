"""pydantic models as plain data that gives an equal model back.

A plain dump would lose which fields were set, and validators and serializers may change values.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import Any

from loopkit._language import constraints
from loopkit._language.errors import InputError
from loopkit._language.plain import plain


def is_model(kind: Any) -> bool:
    return constraints.is_pydantic_type(kind) and hasattr(kind, "model_dump")


@lru_cache(maxsize=256)
def builder(kind: type) -> Callable[[Any], Any]:
    """Its `ValueError` quotes no value. A strict model would refuse a list for its tuple."""
    validate = constraints.validator(kind, strict=False)

    def build(data: Any) -> Any:
        try:
            return validate(data)
        except ValueError as error:
            raise ValueError(f"as a {kind.__name__}, it {error}") from None

    return build


def dump(model: Any) -> Any:
    """Raises `ValueError` if no form of it comes back the same."""
    for only_set, mode in product((True, False), ("python", "json")):
        with suppress(InputError, ValueError):
            data = plain(model.model_dump(mode=mode, exclude_unset=only_set, round_trip=True))
            if _is_same(model, builder(model.__class__)(data)):
                return data
    raise ValueError(
        f"a {type(model).__name__} would come back with other values. Look for a private or "
        "excluded field, a secret, or a validator or serializer that changes a value"
    )


def _is_same(model: Any, built: Any) -> bool:
    """NaN equals nothing, and a default that is made anew each time can be kept only as set."""
    was, now = (
        [
            [getattr(it, name) for name in type(it).model_fields],
            it.model_extra,
            it.__pydantic_private__,
        ]
        for it in (model, built)
    )
    return was == now or (repr(was) == repr(now) and "**********" not in repr(was))
