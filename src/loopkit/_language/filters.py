"""The filters that loopkit adds to Jinja's."""

import itertools
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from datetime import UTC, date, datetime, timedelta
from pathlib import Path, PurePath
from typing import Any

from jinja2 import StrictUndefined

from loopkit._language.spelling import exact_number, to_datetime, to_int
from loopkit._language.values import as_text, brief


class Marked:
    """A value that `| trusted` or `| identifier` has marked, until it lands in some text."""

    def __init__(self, value: Any, is_identifier: bool) -> None:
        self.value = value
        self.is_identifier = is_identifier

    def __str__(self) -> str:
        text = as_text(self.value)
        return '"' + text.replace('"', '""') + '"' if self.is_identifier else text


def _read(convert: Callable[..., Any], value: Any, *options: Any) -> Any:
    try:
        return convert(value, *options)
    except ValueError as error:
        raise ValueError(f"{brief(value)} {error}.") from None


def _moment(value: Any) -> date:
    if isinstance(value, date):
        return value
    moment: datetime = _read(to_datetime, value)
    return moment if ":" in str(value) else moment.date()


def _date(value: Any, format: str | None = None) -> date:
    moment: datetime = _read(to_datetime, value, format)
    return moment.date()


def _str_to_utc_str(value: Any, format: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    moment: datetime = _read(to_datetime, value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).strftime(format)


def _product(first: Iterable[Any], *others: Iterable[Any]) -> Iterator[list[Any]]:
    lists = [list(other) for other in others]
    return ([head, *rest] for head in first for rest in itertools.product(*lists))


def _length(value: Iterable[Any]) -> int:
    return len(value) if isinstance(value, Sized) else sum(1 for _ in value)


def _last(values: Iterable[Any]) -> Any:
    """Unlike Jinja's, this also takes a table or a lazy filter."""
    found = deque(values, maxlen=1)
    return found[0] if found else StrictUndefined(hint="there is no last entry in an empty list.")


def _from_json(text: Any) -> Any:
    try:
        return json.loads(
            text if isinstance(text, bytes) else as_text(text), parse_float=exact_number
        )
    except ValueError as error:
        raise ValueError(f"is not JSON: {error}") from None


def standard_filters(project: Path) -> dict[str, Callable[..., Any]]:
    return {
        "product": _product,
        "zip": lambda *lists: map(list, zip(*lists, strict=False)),
        "length": _length,
        "count": _length,
        "last": _last,
        "from_json": lambda text: _read(_from_json, text),
        "date": _date,
        "strftime": lambda value, format: _moment(value).strftime(format),
        "add_days": lambda value, days: _moment(value) + timedelta(days=_read(to_int, days)),
        "str_to_utc_str": _str_to_utc_str,
        "stem": lambda path: PurePath(as_text(path)).stem,
        "exists": lambda path: as_text(path) != "" and (project / as_text(path)).exists(),
        "identifier": lambda value: Marked(value, is_identifier=True),
        "trusted": lambda value: Marked(value, is_identifier=False),
    }
