"""PostgreSQL's types: what is sent for each, and what comes back.

The server rounds, cuts and guesses to make a value fit a column, so each is judged here first.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.numeric import Int4
from psycopg.types.range import RangeInfo
from psycopg.types.string import TextLoader

from loopkit import as_text, convert, exact_number
from loopkit._builtin.sql import numeric, values
from loopkit._builtin.sql.values import Adapter, within_precision

_READ_AS_TEXT = ("uuid", "time", "timetz", "interval", "inet", "cidr", "record")
_READ_FROM_TEXT = (
    "int2", "int4", "int8", "float4", "float8", "numeric", "bool", "date", "timestamp",
    "timestamptz", "text", "varchar", "bpchar", "json", "jsonb",
)  # fmt: skip
_NAMES = {
    "bool": "bool", "int2": "int", "int4": "int", "int8": "int", "oid": "int", "float4": "float",
    "float8": "float", "numeric": "decimal", "bytea": "bytes", "date": "date",
    "timestamp": "datetime", "timestamptz": "datetime_utc", "json": "json", "jsonb": "json",
}  # fmt: skip
_INT4 = range(-(2**31), 2**31)
_LONGEST_NAME = 63
# The server adds this to the length or the scale in a type's modifier.
_HEADER = 4
_NOT_FINITE = re.compile(r"(?i)\s*[+-]?(nan|inf|infinity)\s*")
_DOLLARS = re.compile(r"-?\$\d{1,3}(,?\d{3})*(\.\d\d)?")
_DAY = r"\d{4,7}-\d\d-\d\d"
_NAMED_DAY = r"[+-]?infinity|epoch|now|today|tomorrow|yesterday"
_ZONE = r" ?(?:z|utc|gmt|[+-]\d\d?(?::?\d\d){0,2})| [a-z]+/[a-z_/-]+"
_CLOCK = re.compile(rf"(?i)\d\d?(?::\d\d(?::\d\d(?:\.\d+)?)?|(?= ?[ap]m))(?: ?[ap]m)?({_ZONE})?")
_ELEMENT = re.compile(r'\s*"([^"]*)"\s*|([^,{}()\[\]"]+)')


def adapt(value: Any) -> Any:
    """Return what to send for a value whose place is not known."""
    if type(value) is int and value in _INT4:
        return Int4(value)  # As a literal is. psycopg's smallint would overflow in 200 * 200.
    if value is None or isinstance(value, str | bytes | int | float | Decimal):
        return value
    if isinstance(value, date | timedelta):
        return within_precision(value, 6)
    if _is_list(value) and not _holds_mapping(value):
        return _array(value, adapt)
    return (
        values.to_json(value) if _is_list(value) or isinstance(value, Mapping) else as_text(value)
    )


def as_literal(value: Any) -> Any:
    """A sum with a float in it is a float, of which a `numeric` column keeps only 15 digits."""
    return Decimal(repr(value)) if type(value) is float and math.isfinite(value) else value


def day_of(text: str) -> str:
    """Return what to send for text that the query itself cuts to a date."""
    return text if re.match(_DAY, text) else values.to_datetime(text).date().isoformat()


def adapter(oid: int, modifier: int, look_up: Callable[[int], Sequence[Any]]) -> Adapter:
    """Return the adapter for a type. `modifier` holds its length, scale or precision.

    `look_up` is asked about a type that is not built in. It returns a domain's base and modifier,
    the type's category, and the type of an array's or a range's elements.
    """
    known = psycopg.adapters.types.get(oid)
    if known is None:
        base, base_modifier, category, element = look_up(oid)
        if base:
            return adapter(base, base_modifier, look_up)
    elif oid == known.array_oid:
        category, element = "A", known.oid
    elif isinstance(known, RangeInfo | MultirangeInfo):
        category, element = "R", known.subtype_oid
    elif known.name in ("text", "varchar", "bpchar", "name", '"char"'):
        return _text_adapter(known.name, modifier)
    else:
        return _scalar_adapter(known.name, modifier)
    if category in "AR" and element:
        known = psycopg.adapters.types.get(element)
        is_misread = bool(known and re.match("date|time|float|numeric$|money", known.name))
        return _container_adapter(adapter(element, modifier, look_up), category == "A", is_misread)
    return _text_adapter("text", -1) if category == "S" else _scalar_adapter("", -1)


def reads_text(oid: int) -> bool:
    """Say whether all that a type's adapter returns is read as the same value from its text."""
    known = psycopg.adapters.types.get(oid)
    return known is not None and known.oid == oid and known.name in _READ_FROM_TEXT


def name_of(oid: int, modifier: int) -> str:
    """Return what `Table.types` calls the values that come back for a type."""
    if (known := psycopg.adapters.types.get(oid)) is None:
        return "str"
    name = _NAMES.get(known.name, "str")
    if name == "decimal" and modifier >= 0 and _scale(modifier) >= 0:
        name = f"decimal({(modifier - _HEADER) >> 16},{_scale(modifier)})"
    return f"list[{name}]" if oid == known.array_oid else name


def _scale(modifier: int) -> int:
    """It is in the low 11 bits, and may be negative."""
    return (((modifier - _HEADER) & 0x7FF) ^ 0x400) - 0x400


def _scalar_adapter(name: str, modifier: int) -> Adapter:
    match name:
        case "int2" | "int4" | "int8":
            return numeric.integer_adapter(_read_number)
        case "float4" | "float8":
            return numeric.float_adapter(_read_number, is_single=name == "float4")
        case "numeric":
            return numeric.decimal_adapter(
                _read_number, _scale(modifier) if modifier >= 0 else None
            )
        case "date" | "timestamp" | "timestamptz":
            return _datetime_adapter(name, modifier if modifier >= 0 else 6)
        case "money":
            fit = _money_adapter()
        case "time" | "timetz":
            fit = _time_adapter(name, modifier if modifier >= 0 else 6)
        case "interval":
            fit = _interval_adapter(modifier)
        case "json" | "jsonb":
            fit = _json
        case "bool":
            fit = _boolean
        case _:
            fit = _other
    return values.or_null(fit)


def _json(cell: Any) -> str:
    return cell if isinstance(cell, str) else values.to_json(cell)


def _boolean(cell: Any) -> bool | str:
    # SQLite and spreadsheets give 1 and 0, which the server reads only as text.
    return cell if type(cell) in (bool, str) else as_text(cell)


def _other(cell: Any) -> Any:
    return values.to_json(cell) if _is_list(cell) else adapt(cell)


def _read_number(cell: Any) -> Decimal:
    is_word = isinstance(cell, str) and _NOT_FINITE.fullmatch(cell)
    return Decimal(cell) if is_word else convert(cell, Decimal)


def _money_adapter() -> Adapter:
    fit = numeric.decimal_adapter(_read_number, 2)
    # As text, an amount would be read in the server's locale, where 12,50 may be 1250.
    return lambda cell: cell if _DOLLARS.fullmatch(str(cell)) else Decimal(fit(cell))


def _text_adapter(name: str, modifier: int) -> Adapter:
    most_bytes = {"name": _LONGEST_NAME, '"char"': 1}.get(name)
    # The server refuses text that is too long itself, unless the excess is spaces.
    longest = modifier - _HEADER if name == "varchar" and modifier >= 0 else None

    def fit(cell: Any) -> str | None:
        if cell is None:
            return None
        text = cell if type(cell) is str else values.to_text(cell)
        if (longest and len(text) > longest) or (most_bytes and len(text.encode()) > most_bytes):
            raise ValueError(f"is longer than the {longest or most_bytes} that the column holds")
        return text

    return fit


def _datetime_adapter(name: str, precision: int) -> Adapter:
    fraction = rf"(?:\.\d{{0,{precision}}}0*)?"
    clock = rf"[ T]\d\d:\d\d(?::\d\d{fraction})?"
    rest = {"date": "", "timestamp": clock, "timestamptz": f"{clock}(?:{_ZONE})?"}[name]
    is_clear = re.compile(rf"(?ai){_DAY}(?:{rest})?(?: BC)?|{_NAMED_DAY}").fullmatch

    def fit(cell: Any) -> Any:
        if type(cell) is date or (isinstance(cell, str) and is_clear(cell)):
            return cell
        if cell is None or cell == "":
            return None
        moment = within_precision(values.to_datetime(cell), precision)
        if name == "date" and moment.time() != time():
            raise ValueError("has a time of day, which a date would lose. Use a timestamp")
        if name != "timestamptz" and moment.tzinfo:
            raise ValueError(f"has an offset, which a {name} would lose. Use a timestamptz")
        return moment.date() if name == "date" else moment

    return fit


def _time_adapter(name: str, precision: int) -> Adapter:
    def fit(cell: Any) -> str:
        text = as_text(cell).strip() if isinstance(cell, str | time) else ""
        if not (clock := _CLOCK.fullmatch(text)):
            raise ValueError("is not a time of day. Write it as 08:30:00")
        if isinstance(cell, time) and cell.tzinfo and not clock[1]:
            raise ValueError("has a time zone, which has no offset without a date")
        if clock[1] and name == "time":
            raise ValueError("has an offset, which a time would lose. Use a timetz")
        return within_precision(text, precision)

    return fit


def _interval_adapter(modifier: int) -> Adapter:
    precision = min(modifier & 0xFFFF, 6)
    # The high bits name the fields that are kept, as in `interval day to minute`.
    units = {12: None, 11: timedelta(minutes=1), 10: timedelta(hours=1), 3: timedelta(days=1)}
    unit = next((it for bit, it in units.items() if modifier & 1 << (16 + bit)), timedelta.max)

    def fit(cell: Any) -> Any:
        if isinstance(cell, timedelta) and unit and cell % unit:
            raise ValueError("has a part that is smaller than the column's fields. Round it first")
        return adapt(within_precision(cell, precision))

    return fit


def _container_adapter(element: Adapter, is_array: bool, is_misread: bool) -> Adapter:
    """`is_misread` says that the server could misread the elements in text, as in `{1,2}`."""

    def fit_text(match: re.Match[str]) -> str:
        text = match[1] or (match[2] or "").strip()
        if text.lower() in ("", "null", "empty"):
            return match[0]
        return f'"{_as_sql_text(element(text))}"'

    def fit(cell: Any) -> Any:
        if is_array and _is_list(cell):
            return _array(cell, element)
        if isinstance(cell, str) and is_misread:
            bounds, sign, literal = cell.rpartition("=")
            return bounds + sign + _ELEMENT.sub(fit_text, literal)
        return _other(cell)

    return values.or_null(fit)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)


def _holds_mapping(value: Any) -> bool:
    return any(map(_holds_mapping, value)) if _is_list(value) else isinstance(value, Mapping)


def _array(cells: Any, element: Adapter) -> list[Any]:
    cells = values.ordered(cells)
    if all(cell is None or _is_list(cell) for cell in cells):
        return [None if cell is None else _array(cell, element) for cell in cells]
    adapted = []
    for cell in cells:
        try:
            # psycopg sizes an array of integers by the largest of them.
            adapted.append(cell if element is adapt and type(cell) is int else element(cell))
        except ValueError as error:
            raise ValueError(f"holds {values.shown(cell)}, which {error}") from None
    kinds = {(type(it), bool(getattr(it, "tzinfo", None))) for it in adapted if it is not None}
    if len(kinds) == 1:
        return adapted
    # psycopg takes no list of mixed types. As text, the server reads it as the place needs.
    return [None if cell is None else _as_sql_text(cell) for cell in adapted]


def _as_sql_text(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds:+}.{value.microseconds:06} seconds"
    return rf"\x{value.hex()}" if isinstance(value, bytes) else as_text(value)


class _DatetimeLoader(Loader):
    """Returns text for what Python has no date for, such as `infinity`."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT) or TextLoader
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def _load_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=exact_number)


def set_loaders(driver: psycopg.Connection[Any]) -> None:
    """Have a connection return plain data."""
    for kind in psycopg.adapters.types:
        if kind.name in _READ_AS_TEXT or isinstance(kind, RangeInfo | MultirangeInfo):
            driver.adapters.register_loader(kind.oid, TextLoader)
    for name in ("date", "timestamp", "timestamptz"):
        driver.adapters.register_loader(name, _DatetimeLoader)
    set_json_loads(_load_json, driver)
