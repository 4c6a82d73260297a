"""The executor's keys: what each accepts, and what they come to for one loop or step."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from operator import attrgetter
from typing import Any, NamedTuple

import attrs

from loopkit._language.coerce import to_bool, to_decimal, to_float, to_int, to_text
from loopkit._language.errors import InputError, RetryOn, suggest
from loopkit._language.reader import Expr, choice, invalid_value
from loopkit._language.sandbox import Names

_RATE = re.compile(r"(.+?)\s*/\s*(s|sec|second|m|min|minute|h|hour|d|day)")
_AGE = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdSHD])")  # M may mean months.
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def to_count(value: Any) -> int:
    if (number := to_int(value)) < 0:
        raise ValueError("is less than 0")
    return number


def to_seconds(value: Any) -> float:
    has_unit = isinstance(value, str) and _AGE.fullmatch(value.strip())
    with suppress(ValueError):
        if 0 <= (seconds := to_age(value) if has_unit else to_float(value)) < math.inf:
            return seconds
    raise ValueError("is not a number of seconds, 0 or more, or a time such as 5m")


def _timeout(value: Any) -> float:
    if not (seconds := to_seconds(value)):
        raise ValueError("leaves no time. For no timeout, write null")
    return seconds


class Rate(NamedTuple):
    amount: float
    #: `s`, `m`, `h` or `d`.
    unit: str

    @property
    def seconds(self) -> int:
        return _SECONDS_IN[self.unit]

    @property
    def gap(self) -> float:
        """The seconds for one."""
        return self.seconds / self.amount

    def __str__(self) -> str:
        return f"{self.amount:,.12g}/{self.unit}"


def to_rate(value: Any) -> Rate:
    rate = _RATE.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if rate is None or not 0 < (amount := to_float(rate[1])) < math.inf:
        raise ValueError("is not a rate, such as 5/s, 100/m, 1000/h or 10000/d")
    return Rate(amount, rate[2][0])


def to_amount(value: Any) -> float:
    if not 0 <= (cost := to_float(value)) < math.inf:
        raise ValueError("is not a number, 0 or more")
    return int(cost) if cost.is_integer() else cost


def _tolerance(value: Any) -> int | Fraction:
    if not isinstance(value, str) or not value.strip().endswith("%"):
        try:
            return to_count(value)
        except ValueError:
            raise ValueError("is not a count, such as 3, or a share, such as 2%") from None
    if not 0 <= (share := Fraction(to_decimal(value.strip()[:-1])) / 100) <= 1:
        raise ValueError("is not between 0% and 100%")
    return share


def to_age(value: Any) -> float:
    """Return the seconds in a time such as `12h`."""
    age = _AGE.fullmatch(value.strip()) if isinstance(value, str) else None
    if age is None:
        raise ValueError("is not a number with the unit s, m, h or d, such as 12h")
    return float(age[1]) * _SECONDS_IN[age[2].lower()]


def _batch_size(value: Any) -> int:
    if (size := to_int(value)) < 1:
        raise ValueError("is less than 1")
    return size


def _parallel(value: Any) -> int:
    if value == "auto":
        return 2 * (os.cpu_count() or 1)
    try:
        if (workers := to_int(value)) >= 1:
            return workers
    except ValueError:
        pass
    raise ValueError("is not auto or a whole number, 1 or more")


CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "retries": to_count,
    "retry_delay": to_seconds,
    "timeout": _timeout,
    "rate": to_rate,
    "limit": to_text,
    "cost": to_amount,
    "on_error": choice("stop", "finish", "ignore"),
    "tolerate": _tolerance,
    "parallel": _parallel,
    "batch": _batch_size,
    "pause": to_seconds,
    "max_iterations": to_count,
    "record_values": to_bool,
    "verbosity": choice("silent", "normal", "children"),
    "silent": to_bool,
    "backend": to_text,
}
PLAIN_STEP_KEYS = ("retries", "retry_delay", "timeout", "rate", "limit", "cost", "on_error")
PER_ITEM_KEYS = frozenset({"retries", "retry_delay", "timeout", "limit", "cost", "pause", "silent"})
#: These say how work is done, and have no say in what comes of it.
STEERING_KEYS = frozenset(CONVERTERS) - {"batch", "record_values"} | {"suspend_when"}
ITEM_CONDITIONS = ("where", "stop_when", "until", "suspend_when")
LOOP_KEYS = (*CONVERTERS, *ITEM_CONDITIONS, "as", "key")


@attrs.define(eq=False, repr=False)
class Policy:
    """A `tolerate` that is a `Fraction` is a share."""

    retries: int = 0
    retry_delay: float = 1
    timeout: float | None = None
    rate: Rate | None = None
    #: The name of a limit.
    limit: str | None = None
    cost: float = 1
    on_error: str = "stop"
    tolerate: int | Fraction = 0
    parallel: int = 1
    batch: int | None = None
    pause: float = 0
    max_iterations: int | None = None
    record_values: bool = True
    verbosity: str | None = None
    silent: bool = False
    backend: str | None = None
    #: Only Python can give this.
    retry_on: RetryOn | None = None

    def overlaid(self, keys: Mapping[str, Expr], names: Names) -> Policy:
        """Evaluate some keys over this policy. Null leaves a key as it is, but lifts the guard."""
        policy = Policy(*_fields(self))
        for key, expr in keys.items():
            value = expr.evaluate(names)
            if value is not None or key == "max_iterations":
                setattr(policy, key, value)
        return policy


_fields = attrgetter(*attrs.fields_dict(Policy))


def converter_for(key: str) -> Callable[[Any], Any]:
    return lambda value: None if value is None else CONVERTERS[key](value)


def default_policy(defaults: Mapping[str, Any]) -> Policy:
    """Make a policy from a loop action's defaults, which are spelt as in a pipeline."""
    policy = Policy()
    for key, value in defaults.items():
        if key not in CONVERTERS and key != "as":
            raise InputError(f"a loop cannot have a default for '{key}'.{suggest(key, CONVERTERS)}")
        try:
            if key != "as" and value is not None:
                setattr(policy, key, CONVERTERS[key](value))
        except ValueError as error:
            raise invalid_value(f"the loop's default for {key}", value, error) from None
    return policy
