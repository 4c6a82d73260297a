"""Adapters for columns of numbers.

Each starts with a quick way for clean cells. The rest go through `read`, the database's own way to
make a decimal of a cell.
"""

import re
from array import array
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from loopkit import convert
from loopkit._builtin.sql.values import Adapter, shown

Read = Callable[[Any], Decimal]

INTEGERS = range(-(2**63), 2**63)
_DECIMAL_COMMA = re.compile(r"[^,]*,\d+\s*|[^.]*(\.\d{3}){2,}\s*")
_POINT_OR_GROUP = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")


class _NumberParser:
    """Reads the numbers of one column, where `1.000` is not 1 if another cell is `12,50`."""

    def __init__(self, read: Read, plain: str) -> None:
        self._read, self._plain = read, plain
        self._with_comma = self._with_point = ""
        #: Matches text that is sure to fit, and from which the reader has nothing to learn.
        self.is_plain = re.compile(rf"(?!-?[1-9]\d?\d?\.\d\d\d\Z){plain}", re.ASCII).fullmatch

    def read(self, cell: Any) -> Decimal | None:
        if cell is None or cell == "":
            return None
        number = self._read(cell)
        if isinstance(cell, str):
            if _DECIMAL_COMMA.fullmatch(cell):
                self._with_comma = cell
            elif _POINT_OR_GROUP.fullmatch(cell):
                self._with_point = cell
                self.is_plain = re.compile(self._plain, re.ASCII).fullmatch
            if self._with_comma and self._with_point:
                raise ValueError(
                    f"leaves it open whether the point in {shown(self._with_point)} marks "
                    f"thousands, since the column also has {shown(self._with_comma)}. "
                    "Write its numbers in one way"
                )
        return number


def integer_adapter(read: Read) -> Adapter:
    def adapt(cell: Any) -> int | None:
        if type(cell) is str and len(cell) < 19 and cell.isdecimal():
            return int(cell)
        if type(cell) is int and cell in INTEGERS:
            return cell
        if cell is None or cell == "":
            return None
        number = read(cell)
        if number.is_finite() and not INTEGERS.start <= number < INTEGERS.stop:
            raise ValueError("is too large for an integer column. Use a column for text")
        # Text is read again, since for an integer `1.000` has two readings.
        return convert(cell if isinstance(cell, str) else number, int)

    return adapt


def float_adapter(read: Read, *, is_single: bool = False, keeps_integers: bool = False) -> Adapter:
    """`is_single` is for floats of 4 bytes. `keeps_integers` says that those need not be floats."""
    # So few digits always survive.
    longest = 6 if is_single else 15
    reader = _NumberParser(read, r"-?\d+(?:\.\d+)?")

    def adapt(cell: Any) -> int | float | None:
        is_plain = type(cell) is str and reader.is_plain(cell)
        if is_plain and (len(cell) <= longest or (not is_single and repr(float(cell)) == cell)):
            return float(cell)
        if type(cell) is float and not is_single and cell == cell:
            return cell
        if type(cell) is int and abs(cell) < 10**longest:
            return cell
        if (number := reader.read(cell)) is None:
            return None
        if keeps_integers and _is_integer(number):
            return int(number)
        return _to_float(number, is_single)

    return adapt


def _is_integer(number: Decimal) -> bool:
    return number.is_finite() and INTEGERS.start <= number < INTEGERS.stop and number == int(number)


def _to_float(number: Decimal, is_single: bool) -> float:
    """Return the float from which all the digits of a number can be read back."""
    nearest = float(number)
    stored = array("f", [nearest])[0] if is_single else nearest
    if not number.is_finite() or number == Decimal(repr(stored)):
        return nearest
    digits = len(f"{number:e}".partition("e")[0].replace(".", "").strip("-0"))
    if number != Decimal(f"{stored:.{digits - 1}e}"):
        raise ValueError(
            "has more digits than the column's floating-point numbers keep. Round it first, or "
            "use a column that keeps them"
        )
    return nearest


def decimal_adapter(read: Read, scale: int | None) -> Adapter:
    """`scale` is the number of digits that the column keeps after the point, if it has a limit."""
    reader = _NumberParser(read, rf"-?\d+(?:\.\d{{0,{'' if scale is None else max(scale, 0)}}})?")
    keeps_integers = scale is None or scale >= 0

    def adapt(cell: Any) -> Any:
        if keeps_integers and (type(cell) is int or (type(cell) is str and reader.is_plain(cell))):
            return cell
        number = cell if type(cell) is Decimal else reader.read(cell)
        if number and scale is not None and number.is_finite():
            _, digits, exponent = number.as_tuple()
            if (excess := -int(exponent) - scale) > 0 and any(digits[-excess:]):
                raise ValueError(f"would be rounded to the column's scale, {scale}. Round it first")
        return number

    return adapt
