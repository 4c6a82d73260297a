"""Fits a value to a column without changing it, for either database.

An adapter returns what the driver should send. It refuses a value with a `ValueError`, whose
message goes on from the value, as in "'2.5' is not a whole number".
"""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from loopkit import ActionError, as_text, convert

Adapter = Callable[[Any], Any]
_Value = TypeVar("_Value")

INTEGERS = range(-(2**63), 2**63)
_LONGEST_SHOWN = 80
_DECIMAL_COMMA = re.compile(r"[^,]*,\d+\s*|[^.]*(\.\d{3}){2,}\s*")
_POINT_OR_GROUP = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
_FRACTION_OF_SECOND = re.compile(r":\d\d[.,](\d+)|T\d{6}[.,](\d+)")
# Python would take the sign of an offset, or a digit of a Unix time, for the T before a time.
_NO_TIME_OF_DAY = re.compile(r"\s*(\d{4}-\d\d-\d\d\+|\d{4}-\d\d-\d\d-\d\d(:?\d\d)?\s*\Z|\d{9})")


class Column(NamedTuple):
    """A column of a table, and the adapter for its cells."""

    name: str
    adapt: Adapter


def refusal(value: Any, cause: ValueError, column: Column | None = None) -> ActionError:
    """Make the error for a value that an adapter refused."""
    place = f"for the column '{column.name}'," if column else "the value"
    return ActionError(f"{place} {shown(value)} {str(cause).rstrip('.')}.", retry=False)


def shown(value: Any) -> str:
    # A cut could leave half of a secret, which masking would not know.
    text = as_text(value)
    if len(text) > _LONGEST_SHOWN:
        return f"of {len(text):,} characters"
    return f"'{text}'" if isinstance(value, str) else text


def or_null(adapt: Adapter) -> Adapter:
    """In a column that is not for text, empty text is null."""
    return lambda cell: None if cell is None or cell == "" else adapt(cell)


class _NumberReader:
    """Reads the numbers of one column, where `1.000` is not 1 if another cell is `12,50`."""

    def __init__(self) -> None:
        self._with_comma = self._with_point = ""

    def __call__(self, cell: Any) -> Decimal:
        number = convert(cell, Decimal)
        if isinstance(cell, str):
            if _DECIMAL_COMMA.fullmatch(cell):
                self._with_comma = cell
            elif _POINT_OR_GROUP.fullmatch(cell):
                self._with_point = cell
            if self._with_comma and self._with_point:
                raise ValueError(
                    f"leaves it open whether the point in {shown(self._with_point)} marks "
                    f"thousands, since the column also has {shown(self._with_comma)}. "
                    "Write its numbers in one way"
                )
        return number


def _plain_number(whole: int, fraction: int) -> Callable[[str], object]:
    """Return a quick test for text with at most so many digits, which needs no `_NumberReader`."""
    point = rf"(?:\.\d{{1,{fraction}}})?" if fraction else ""
    return re.compile(rf"(?!-?[1-9]\d?\d?\.\d{{3}}\Z)-?\d{{1,{whole}}}{point}", re.ASCII).fullmatch


def integer_adapter() -> Adapter:
    is_plain = _plain_number(18, 0)

    def adapt(cell: Any) -> int:
        if type(cell) is int and cell in INTEGERS:
            return cell
        if type(cell) is str and is_plain(cell):
            return int(cell)
        number = convert(cell, Decimal)
        if number.is_finite() and not INTEGERS.start <= number < INTEGERS.stop:
            raise ValueError("is too large for an integer column. Use a column for text")
        return convert(cell, int)

    return adapt


def float_adapter(is_single: bool = False) -> Adapter:
    """`is_single` is for a float of 4 bytes, which is sure of 6 digits where the other is of 15."""
    read, is_plain = _NumberReader(), _plain_number(*((4, 2) if is_single else (9, 6)))

    def adapt(cell: Any) -> float:
        if type(cell) is float and not is_single:
            return cell
        if type(cell) is str and is_plain(cell):
            return float(cell)
        return to_float(read(cell), is_single)

    return adapt


def to_float(number: Decimal, is_single: bool = False) -> float:
    """Return the float from which all the digits of a number can be read back."""
    stored = nearest = float(number)
    if not number.is_finite():
        return nearest
    if is_single:
        [stored] = array("f", [nearest])
    digits = len(f"{number:e}".partition("e")[0].replace(".", "").strip("-0"))
    if number != Decimal(repr(stored)) and number != Decimal(f"{stored:.{digits - 1}e}"):
        raise ValueError(
            "has more digits than the column's floating-point numbers keep. Round it first, or "
            "use a column that keeps them"
        )
    return nearest


def decimal_adapter(scale: int | None) -> Adapter:
    """`scale` is the number of digits that the column keeps after the point, if it has a limit."""
    read, is_plain = _NumberReader(), _plain_number(99, 99 if scale is None else max(scale, 0))
    keeps_integers = scale is None or scale >= 0

    def adapt(cell: Any) -> Any:
        if keeps_integers and (type(cell) is int or (type(cell) is str and is_plain(cell))):
            return cell
        number = cell if type(cell) is Decimal else read(cell)
        if scale is not None and number.is_finite():
            _, digits, exponent = number.as_tuple()
            if (excess := -int(exponent) - scale) > 0 and any(digits[-excess:]):
                raise ValueError(f"would be rounded to the column's scale, {scale}. Round it first")
        return number

    return adapt


def number_adapter() -> Adapter:
    """For a column that keeps an integer as one, and any other number as a float."""
    read, is_plain = _NumberReader(), _plain_number(9, 6)

    def adapt(cell: Any) -> int | float:
        if type(cell) is float or (type(cell) is int and cell in INTEGERS):
            return cell
        if type(cell) is str and is_plain(cell):
            return float(cell)
        number = read(cell)
        fits = number.is_finite() and INTEGERS.start <= number < INTEGERS.stop
        return int(number) if fits and number == int(number) else to_float(number)

    return adapt


def to_datetime(cell: Any) -> datetime:
    if isinstance(cell, str | int) and _NO_TIME_OF_DAY.match(str(cell)):
        raise ValueError("is not a date. Write it as 2025-03-04, or 2025-03-04 08:30:00")
    # Python drops the digits after the sixth without a word.
    return convert(within_precision(cell, 6), datetime)


def within_precision(value: _Value, precision: int) -> _Value:
    """Refuse a moment or a duration with more digits after its seconds than `precision`."""
    fraction = ""
    if isinstance(value, str):
        fraction = "".join(found.groups("")) if (found := _FRACTION_OF_SECOND.search(value)) else ""
    elif isinstance(value, datetime):
        # Only pandas' types have nanoseconds.
        fraction = f"{value.microsecond:06}{getattr(value, 'nanosecond', 0):03}"
    elif isinstance(value, timedelta):
        fraction = f"{value.microseconds:06}{getattr(value, 'nanoseconds', 0):03}"
    if fraction[precision:].strip("0"):
        raise ValueError(
            f"has more than the {precision} digits after its seconds that would be kept. "
            "Round it first, or store it as text"
        )
    return value


def to_text(value: Any) -> str:
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError("is bytes that are not UTF-8 text. Use a column for bytes") from None
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return to_json(value) if is_collection else as_text(value)


def to_json(value: Any) -> str:
    return as_text([_for_json(value)])[1:-1]


def _for_json(value: Any) -> Any:
    """Refuse what `as_text` would write as something else."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"cannot be JSON, which has no {value}. Give null or text for that")
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, Mapping):
        return {key: _for_json(cell) for key, cell in value.items()}
    return list(map(_for_json, ordered(value))) if isinstance(value, Iterable) else value


def ordered(cells: Iterable[Any]) -> list[Any]:
    """Sort a set, so that each run stores the same."""
    if not isinstance(cells, Set):
        return list(cells)
    try:
        return sorted(cells)
    except TypeError:
        return sorted(cells, key=as_text)
