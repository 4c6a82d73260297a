"""SQLite's types: what is sent for a value, and for a column by its declared type.

SQLite stores anything in any column, but first converts what it can to the column's affinity.
"""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from loopkit import as_text, convert
from loopkit._builtin.sql import numeric, values
from loopkit._builtin.sql.numeric import INTEGERS
from loopkit._builtin.sql.values import Adapter, Column

_NAN = "is not a number that SQLite has. Give null or text for it"
_READ_AS_NUMBER = re.compile(r"\s*[+-]?(\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_ISO_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d(?:[ T]\d\d:.*)?)?", re.ASCII)


def adapt(value: Any) -> Any:
    """Return what to send for a value whose column is not known, or takes it as it is."""
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, float):
        if value != value:
            raise ValueError(_NAN)
        return value
    if isinstance(value, int) and int(value) in INTEGERS:
        return value
    if isinstance(value, timedelta):
        microseconds = values.within_precision(value, 6) // timedelta(microseconds=1)
        return adapt(Decimal(microseconds) / 1_000_000)
    if isinstance(value, Decimal) and value.is_finite():
        if value.as_tuple().exponent == 0:
            return adapt(int(value))
        if Decimal(repr(float(value))) == value:
            return float(value)
    # With a space, as SQLite's own functions write it, so that the two compare.
    return value.isoformat(" ") if isinstance(value, datetime) else values.to_text(value)


def column(name: str, declared: str, is_strict: bool) -> Column:
    return Column(name, _adapter(declared.lower(), is_strict))


def _adapter(declared: str, is_strict: bool) -> Adapter:
    # In the order of SQLite's own rules for affinity, by which `interval` and `point` are integers.
    if re.search(r"int(eger)?\d*\b", declared) and "point" not in declared:
        return numeric.integer_adapter(_read_number)
    if "int" not in declared:
        if re.search("char|clob|text", declared):
            return _text
        if "blob" in declared or not declared or (declared == "any" and is_strict):
            return adapt
        if re.search("real|floa|doub", declared):
            return numeric.float_adapter(_read_number)
    if re.search(r"\b(num|dec|numeric|decimal|number|money|currency|(big)?serial)\b", declared):
        return numeric.float_adapter(_read_number, keeps_integers=True)
    if declared in ("any", "string"):
        return _other
    if declared.startswith("bool"):
        return values.or_null(_boolean)
    return _datetime if declared.startswith(("date", "timestamp")) else values.or_null(_other)


def _read_number(cell: Any) -> Decimal:
    if isinstance(cell, bool):
        return Decimal(cell)
    number = convert(adapt(cell) if isinstance(cell, timedelta) else cell, Decimal)
    if number.is_nan():
        raise ValueError(_NAN)
    return number


def _text(cell: Any) -> Any:
    if type(cell) is str:
        return cell
    # SQLite would write a float with 15 digits.
    value = cell if isinstance(cell, float | Decimal) else adapt(cell)
    return as_text(value) if isinstance(value, float | Decimal) else value


def _boolean(cell: Any) -> Any:
    if not isinstance(cell, str):
        return _other(cell)
    if cell.strip().lower() in ("", "null", "none"):
        raise ValueError("is not a boolean. Write true or false, or leave the cell empty")
    return convert(cell, bool)


def _datetime(cell: Any) -> Any:
    if not isinstance(cell, str):
        return _other(cell)
    if not cell or _ISO_DATE.fullmatch(cell):
        return cell or None
    if _READ_AS_NUMBER.fullmatch(cell):
        return _other(cell)
    moment = values.to_datetime(cell)
    is_day = ":" not in cell and moment == datetime.combine(moment, datetime.min.time())
    return adapt(moment.date() if is_day else moment)


def _other(cell: Any) -> Any:
    """A type that SQLite does not know makes a number of any text that looks like one."""
    value = adapt(cell)
    if not isinstance(value, str) or not _READ_AS_NUMBER.fullmatch(value):
        return value
    if _PLAIN_INTEGER.fullmatch(value) and int(value) in INTEGERS:
        return int(value)
    if repr(number := float(value)) == value and not number.is_integer():
        return number
    raise ValueError(
        "would not be stored as it is written, since SQLite takes the column's type for a number. "
        "Declare the column as text"
    )
