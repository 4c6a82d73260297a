"""The filters that loopkit adds to Jinja's."""

import itertools
import json
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from jinja2 import StrictUndefined, Undefined

from loopkit._language.coerce import exact_number, quoting, to_datetime, to_float, to_int
from loopkit._language.flat import flat
from loopkit._language.sandbox import MISSING, fail_undefined
from loopkit._language.table import Table
from loopkit._language.text_filters import TEXT_FILTERS
from loopkit._language.values import as_text, brief, kind_of


class Marked:
    """A value that `| trusted` or `| identifier` has marked, until it lands in some text."""

    def __init__(self, value: Any, is_identifier: bool) -> None:
        self.value = value
        self.is_identifier = is_identifier

    def __str__(self) -> str:
        text = as_text(self.value)
        return '"' + text.replace('"', '""') + '"' if self.is_identifier else text


def _number_filter(read: Callable[..., Any]) -> Callable[..., Any]:
    """Make `int` or `float`. Jinja's own turn what they cannot read into 0."""

    def convert(value: Any, default: Any = MISSING, *base: Any, **named_base: Any) -> Any:
        if isinstance(value, Undefined):
            fail_undefined(value)
        try:
            return read(value, *base, **named_base)
        except ValueError as error:
            if default is not MISSING:
                return default
            remedy = "For a value to use in its place, give the filter a default, as in int(0)."
            raise ValueError(f"{brief(value)} {error}. {remedy}") from None

    return convert


def _int(value: Any, base: int = 10) -> int:
    if isinstance(value, str) and base != 10:
        with suppress(ValueError):
            return int(value, base)
        raise ValueError(f"is not a number in base {base}")
    if isinstance(value, bool | float | Decimal) and math.isfinite(value):
        return int(value)
    return to_int(value)


def _float(value: Any) -> float:
    return float(value) if isinstance(value, bool) else to_float(value)


def _moment(value: Any) -> date:
    if isinstance(value, date):
        return value
    moment: datetime = quoting(to_datetime, value)
    return moment if ":" in str(value) else moment.date()


def _date(value: Any, format: str | None = None) -> date:
    moment: datetime = quoting(to_datetime, value, format)
    return moment.date()


def _str_to_utc_str(value: Any, format: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    moment: datetime = quoting(to_datetime, value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).strftime(format)


def _product(first: Iterable[Any], *others: Iterable[Any]) -> Iterator[list[Any]]:
    lists = [list(other) for other in others]
    return ([head, *rest] for head in first for rest in itertools.product(*lists))


def _zip(*lists: Iterable[Any]) -> Iterator[list[Any]]:
    # Lengths that are known are compared at once, before a loop has run the first entries.
    if len(lengths := dict.fromkeys(len(it) for it in lists if isinstance(it, Sized))) > 1:
        raise _uneven(f"{' and '.join(map(str, lengths))} entries")
    return _zipped(lists)


def _zipped(lists: Iterable[Iterable[Any]]) -> Iterator[list[Any]]:
    for entries in itertools.zip_longest(*lists, fillvalue=MISSING):
        if any(entry is MISSING for entry in entries):
            raise _uneven("different lengths")
        yield list(entries)


def _uneven(lengths: str) -> ValueError:
    return ValueError(
        f"zip needs lists of one length, and these have {lengths}. To drop the end of the longer "
        "one, slice it, as in b[:a | length]."
    )


def _length(value: Iterable[Any]) -> int:
    return len(value) if isinstance(value, Sized) else sum(1 for _ in value)


def _last(values: Iterable[Any]) -> Any:
    """Unlike Jinja's, this also takes a lazy filter."""
    is_reversible = isinstance(values, Sequence | dict)
    found = [*itertools.islice(reversed(values), 1)] if is_reversible else deque(values, maxlen=1)  # type: ignore[call-overload]
    return found[0] if found else StrictUndefined(hint="there is no last entry in an empty list.")


def _from_json(text: Any) -> Any:
    try:
        return json.loads(
            text if isinstance(text, bytes) else as_text(text), parse_float=exact_number
        )
    except ValueError as error:
        raise ValueError(f"is not JSON: {error}") from None


def _add_hours(value: Any, hours: Any) -> datetime:
    moment: datetime = quoting(to_datetime, value)
    span = timedelta(hours=quoting(to_float, hours))
    # Python would add on the wall clock, and miss or repeat an hour when the clocks change.
    return (
        (moment.astimezone(UTC) + span).astimezone(moment.tzinfo)
        if moment.tzinfo
        else moment + span
    )


def _flatten(values: Iterable[Any], levels: int | None = None) -> Iterator[Any]:
    if isinstance(values, str | bytes | Mapping):
        raise ValueError(f"flatten takes a list, not {kind_of(values)}.")
    for value in values:
        if isinstance(value, list | tuple | range | Table | Iterator) and levels != 0:
            yield from _flatten(value, None if levels is None else levels - 1)
        else:
            yield value


def _combine(*mappings: Any, recursive: bool = False) -> dict[Any, Any]:
    combined: dict[Any, Any] = {}
    for mapping in _flatten(mappings, 1):
        if isinstance(mapping, Undefined):
            fail_undefined(mapping)
        if not isinstance(mapping, Mapping):
            raise ValueError(f"combine takes mappings, not {kind_of(mapping)}.")
        for key, value in mapping.items():
            both = combined.get(key), value
            merges = recursive and all(isinstance(it, Mapping) for it in both)
            combined[key] = _combine(*both, recursive=True) if merges else value
    return combined


def standard_filters(project: Path) -> dict[str, Callable[..., Any]]:
    filters: dict[str, Callable[..., Any]] = {
        "product": _product,
        "zip": _zip,
        "int": _number_filter(_int),
        "float": _number_filter(_float),
        "length": _length,
        "count": _length,
        "last": _last,
        "from_json": lambda text: quoting(_from_json, text),
        "date": _date,
        "strftime": lambda value, format: _moment(value).strftime(format),
        "add_days": lambda value, days: _moment(value) + timedelta(days=quoting(to_int, days)),
        "str_to_utc_str": _str_to_utc_str,
        "add_hours": _add_hours,
        "flatten": _flatten,
        "combine": _combine,
        "flat": flat,
        **TEXT_FILTERS,
        "stem": lambda path: PurePath(as_text(path)).stem,
        "exists": lambda path: as_text(path) != "" and (project / as_text(path)).exists(),
        "identifier": lambda value: Marked(value, is_identifier=True),
        "trusted": lambda value: Marked(value, is_identifier=False),
    }
    for name, function in filters.items():
        function.__qualname__ = name  # Python's error for a wrong argument names it so.
    return filters
