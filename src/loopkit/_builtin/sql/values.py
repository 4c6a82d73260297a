"""Fits a value to a column without changing it, for either database.

An adapter returns what the driver should send. It refuses a value with a `ValueError`, whose
message goes on from the value, as in "'2.5' is not a whole number".
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from loopkit import ActionError, as_text, convert

Adapter = Callable[[Any], Any]
_Value = TypeVar("_Value")

_LONGEST_SHOWN = 80
_WRITE_A_DATE = "Write it as YYYY-MM-DD, or YYYY-MM-DD HH:MM:SS"
_FRACTION_OF_SECOND = re.compile(r":\d\d[.,](\d+)|T\d{6}[.,](\d+)")


class Column(NamedTuple):
    """A column of a table, and the adapter for its cells."""

    name: str
    adapt: Adapter
    #: Whether a cell that is no text means the same when it is sent as text.
    reads_text: bool = False


def refusal(value: Any, cause: ValueError, column: Column | None = None) -> ActionError:
    """Make the error for a value that an adapter refused."""
    place = f"for the column '{column.name}'" if column else "in the query"
    return ActionError(f"{place}, {shown(value)} {str(cause).rstrip('.')}.", retry=False)


def shown(value: Any) -> str:
    # A cut could leave half of a secret, which masking would not know.
    text = as_text(value)
    if len(text) > _LONGEST_SHOWN:
        return f"a value of {len(text):,} characters"
    return f"'{text}'" if isinstance(value, str) else text


def or_null(adapt: Adapter) -> Adapter:
    """In a column that is not for text, empty text is null."""
    return lambda cell: None if cell is None or cell == "" else adapt(cell)


def to_datetime(cell: Any) -> datetime:
    # Python drops the digits after the sixth without a word.
    within_precision(cell, 6)
    try:
        return convert(cell, datetime)
    except ValueError as error:
        # Its own remedy is a format, which only a variable can have.
        raise ValueError(f"{str(error).partition('. ')[0]}. {_WRITE_A_DATE}") from None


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
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        raise ValueError(f"cannot be JSON, which has no {value}. Give null or text for that")
    if isinstance(value, bytes):
        return to_text(value)
    if type(value) is list:
        return list(map(_for_json, value))
    if isinstance(value, (dict, Mapping)):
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
