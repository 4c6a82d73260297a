"""Numbers, booleans and dates as people spell them.

Each function accepts a spelling that has one reading. It refuses the rest with a `ValueError`,
whose message goes on from the value, as in "'1,234' could be…".
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import PurePath
from typing import Any, TypeVar

from loopkit._language.plain import is_instance
from loopkit._language.table import Table
from loopkit._language.values import FALSE_WORDS, as_text, brief, is_true

_Scalar = TypeVar("_Scalar", int, float, Decimal, bool, datetime, date)

_MOST_DIGITS = 4000
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
# Most cells are spelt in one of these two ways, which Python reads as they are meant.
_USUAL_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")
_USUAL_DATE = re.compile(r"[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])")
_GROUPED_NUMBER = re.compile(
    r"(?P<whole>[+-]?[1-9]\d{0,2}(?P<group>[,.'’ \u00a0\u202f])\d{3}((?P=group)\d{3})*)"
    r"((?!(?P=group))[.,](?P<fraction>\d+))?",
    re.ASCII,
)
_COMMA_NUMBER = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d{1,3})?", re.ASCII)
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUE_WORDS = frozenset({"true", "t", "yes", "y", "on", "x", "1"})

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", re.IGNORECASE)
_CLOCK = re.compile(
    r"[ T](\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
# Python would take any character for the T before a time, such as the sign of an offset.
_ISO_DATE = re.compile(r"\d{4}-?(\d\d-?\d\d|W\d\d(-?\d)?)([Tt _]|\Z|-\d\d:\d\d:)")
_DATE_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(r"[-/., ]+".join([_DATE_PART] * 3) + r"[.,]?", re.ASCII)
_NOT_A_DATE = "is not a date. Write it as 2025-03-04, or give a format"


def quoting(read: Callable[..., Any], value: Any, *options: Any) -> Any:
    """Call a function of this module, and put the value in front of its refusal."""
    try:
        return read(value, *options)
    except ValueError as error:
        raise ValueError(f"{brief(value)} {error}.") from None


def to_text(value: Any) -> str:
    if type(value) is str:
        return value
    is_scalar = isinstance(value, str | int | float | Decimal | date | time | PurePath)
    if is_scalar or is_instance(value, "uuid", "UUID"):
        return as_text(value)
    raise ValueError("is not text")


def to_decimal(value: Any) -> Decimal:
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Decimal(str(value))
    text = value.strip().replace("−", "-") if isinstance(value, str) else ""
    if _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    if _ONE_GROUP.fullmatch(text):
        raise _two_readings(text)
    if _COMMA_NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        whole = grouped["whole"].replace(grouped["group"], "")
        return Decimal(f"{whole}.{grouped['fraction']}" if grouped["fraction"] else whole)
    raise ValueError("is not a number")


def _two_readings(text: str) -> ValueError:
    large, small = re.sub("[.,]", "", text), float(text.replace(",", "."))
    return ValueError(f"could be {large} or {small:g}. Write the one that you mean")


def to_number(value: Any) -> int | float:
    """Return an integer where no fraction was written, else a float."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if type(value) is str and (usual := _USUAL_NUMBER.fullmatch(value)):
        return float(value) if usual[1] else int(value)
    number = to_decimal(value)
    return int(number) if number.as_tuple().exponent == 0 else to_float(number)


def exact_number(text: str) -> float | Decimal:
    """Read a JSON number as a float, or as a decimal if a float would lose some of its digits.

    Pass it to `json.loads` as `parse_float`.
    """
    if repr(number := float(text)) == text:
        return number
    with suppress(ArithmeticError):
        if abs((exact := Decimal(text)).adjusted()) <= _MOST_DIGITS:
            # C, and the tools built on it, write a float with 17 digits, as in 0.10000000000000001.
            # With few decimal places, so many digits are an amount's own.
            is_a_floats = abs(number) < 1e8 and Decimal(f"{number:.17g}") == exact
            return number if is_a_floats or Decimal(repr(number)) == exact else exact
    raise ValueError(f"a number passes the limit of {_MOST_DIGITS:,} digits")


def to_float(value: Any) -> float:
    if type(value) is float:
        return value
    if type(value) is str and _USUAL_NUMBER.fullmatch(value):
        return float(value)
    if math.isinf(number := float(to_decimal(value))):
        raise ValueError("is too large")
    return number


def to_int(value: Any) -> int:
    if type(value) is int:
        return value
    if type(value) is str and len(value) < 19 and value.isascii() and value.isdigit():
        return int(value)
    if isinstance(value, str) and _ONE_GROUP.fullmatch(value.strip()):
        raise _two_readings(value.strip())
    number = to_decimal(value)
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError("is not a whole number")
    return int(number)


def to_bool(value: Any) -> bool:
    if isinstance(value, (str, int, float)):
        word = as_text(value).strip().lower()
        if word in _TRUE_WORDS or word in FALSE_WORDS or not is_true(word):
            return word in _TRUE_WORDS
    raise ValueError("is not a boolean. Write true or false")


def to_datetime(value: Any, format: str | None = None) -> datetime:
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    text = str(value).strip() if type(value) in (str, int) else ""
    if format:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, format)
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if format:
        raise ValueError(f"does not fit the format {format}")
    text = _WEEKDAY.sub("", " ".join(text[:100].split()))
    clock = _CLOCK.search(text)
    day = _spelt_date(text[: clock.start()] if clock else text)
    return datetime.combine(day, _spelt_time(*clock.groups()) if clock else time())


def _spelt_time(hour: str, rest: str, half: str | None, zone: str | None) -> time:
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half and int(hour) <= 12 else int(hour)
    offset = "Z" if zone and zone.isalpha() else zone or ""
    try:
        return time.fromisoformat(f"{hours:02}{rest}{offset}")
    except ValueError:
        raise ValueError("has no such time of day") from None


def _spelt_date(text: str) -> date:
    spelt = _DATE.fullmatch(text.lower())
    parts = list(spelt.groups()) if spelt else ["", "", ""]
    if year_first := len(parts[0]) == 4 and parts[0].isdigit():
        year, *others = parts
    else:
        *others, year = parts
    if len(year) != 4 or not year.isdigit():
        raise ValueError(_NOT_A_DATE)
    either_way = not year_first or not "".join(others).isdigit()
    readings = set()
    for month, day in [others, others[::-1]] if either_way else [others]:
        named = [n for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(month)]
        with suppress(ValueError):
            readings.add(date(int(year), named[0] if named else int(month), int(day)))
    if len(readings) > 1:
        raise ValueError(
            "could be {} or {}. Give a format, such as %d/%m/%Y".format(*sorted(readings))
        )
    if not readings:
        raise ValueError(_NOT_A_DATE)
    return readings.pop()


def to_date(value: Any, format: str | None = None) -> date:
    if type(value) is str and not format and _USUAL_DATE.fullmatch(value):
        return date.fromisoformat(value)
    moment = to_datetime(value, format)
    if moment.time() != time() and not format:
        raise ValueError("has a time of day, which a date would lose. Use the type datetime")
    return moment.date()


SCALAR_READERS: dict[type, Callable[[Any], Any]] = {
    int: to_int,
    float: to_float,
    Decimal: to_decimal,
    bool: to_bool,
    date: to_date,
    datetime: to_datetime,
}


def convert(value: Any, kind: type[_Scalar]) -> _Scalar:
    """Read a value as a number, boolean, date or datetime, as a typed variable or param does.

    Raises `ValueError` unless it has exactly one reading. The message goes on from the value, as
    in "could be 1234 or 1.234".
    """
    return SCALAR_READERS[kind](value)  # type: ignore[no-any-return]


def _from_json(kind: Any, example: str) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if isinstance(value, str):
            with suppress(ValueError, RecursionError):
                value = json.loads(value, parse_float=exact_number)
        if not isinstance(value, kind):
            raise ValueError(f"is not {example}")
        return value

    return parse


TYPES: dict[str, Callable[..., Any]] = {
    "str": to_text,
    "int": to_int,
    "float": to_float,
    "bool": to_bool,
    "date": to_date,
    "datetime": to_datetime,
    "list": _from_json(list | tuple | Table, 'a list. Write it as JSON: ["a", "b"]'),
    "dict": _from_json(Mapping, 'a mapping. Write it as JSON: {"a": 1}'),
}
