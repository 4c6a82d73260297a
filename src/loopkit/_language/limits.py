"""Named limits: what `[limits.NAME]` and `Runtime(limits=)` accept."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from loopkit._language.coerce import to_float, to_int
from loopkit._language.errors import suggest
from loopkit._language.policy import Rate, to_rate
from loopkit._language.values import brief


class Limit(NamedTuple):
    name: str
    parallel: int | None = None
    rate: Rate | None = None
    cost: Rate | None = None

    def check_cost(self, cost: float) -> None:
        """Raises `ValueError`, as a converter does, for a cost that could never be granted."""
        if self.cost and cost > self.cost.amount:
            raise ValueError(
                f"is more than all that the limit '{self.name}' allows, {self.cost}. Make the call "
                "smaller, or state the limit for a longer time"
            )


def _slots(value: Any) -> int:
    if isinstance(value, bool) or not 1 <= to_float(value) < math.inf:
        raise ValueError("is not a whole number, 1 or more")
    return to_int(value)


_KEYS: dict[str, Callable[[Any], Any]] = {"parallel": _slots, "rate": to_rate, "cost": to_rate}


def read_limit(name: Any, given: Any) -> Limit:
    """Raises `ValueError`, with a whole message."""
    if not isinstance(name, str) or not isinstance(given, Mapping):
        raise ValueError(
            f"the limit {name!r} needs text as its name, and a mapping of: {', '.join(_KEYS)}."
        )
    values = {}
    for key, value in given.items():
        if key not in _KEYS:
            raise ValueError(
                f"the limit '{name}' has the unknown key '{key}'.{suggest(key, _KEYS)}"
            )
        try:
            values[key] = None if value is None else _KEYS[key](value)
        except ValueError as error:
            raise ValueError(f"the limit '{name}': {key}: {brief(value)} {error}.") from None
    return Limit(name, **values)
