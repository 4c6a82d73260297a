"""What a value means as text, as a truth, and as a column's name."""

import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from loopkit._language.errors import InputError
from loopkit._language.table import Table

SCALARS = frozenset(
    {str, int, float, bool, type(None), date, datetime, time, timedelta, Decimal, bytes}
)
FALSE_WORDS = frozenset({"", "false", "f", "no", "n", "off", "null", "none"})
_ZERO = re.compile(r"[+-]?(0+([.,]0*)?|[.,]0+)(e[+-]?\d+)?")
_SPACING = re.compile(r"[\s_-]+")
_FEW_KEYS = 200

# `json` cannot write a decimal as a number, so it goes through as text behind a mark that no data
# can hold, and then loses its quotes.
_NUMBER_MARK = os.urandom(16).hex()
_MARKED_NUMBER = re.compile(f'"{_NUMBER_MARK}([^"]*)"')


def as_text(value: Any) -> str:
    """Spell a value as it appears inside longer text.

    Null is empty, booleans are `true` and `false`, dates are ISO 8601, and lists, tables and
    mappings are JSON.
    """
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float)):
        return str(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Iterable):
        return to_json(value, ensure_ascii=False)
    return str(value)


def to_json(value: Any, **options: Any) -> str:
    """Write a value as JSON, with all the digits of its numbers. `options` are `json.dumps`'s."""
    text = json.dumps(jsonable(value), default=lambda exact: f"{_NUMBER_MARK}{exact:f}", **options)
    if _NUMBER_MARK in text:
        text = _MARKED_NUMBER.sub(r"\1", text)
    # UTF-8 cannot hold half of a character, and JSON's escape for it is also Python's.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def jsonable(value: Any) -> Any:
    """Reduce a value to JSON's types. A decimal stays one if a float would lose its digits."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else None  # JSON has no NaN or infinity.
    if isinstance(value, Mapping):
        return {as_text(key): jsonable(cell) for key, cell in value.items()}
    if isinstance(value, Decimal) and value.is_finite():
        number = int(value) if value == value.to_integral_value() else float(value)
        return number if Decimal(str(number)) == value else value
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [jsonable(cell) for cell in (in_order(value) if isinstance(value, Set) else value)]
    return as_text(value)


def in_order(members: Set[Any]) -> list[Any]:
    """Sort a set, whose own order differs from one process to the next."""
    if not isinstance(members, set | frozenset):  # A mapping's keys have an order of their own.
        return list(members)
    if {int, float}.issuperset(map(type, members)):
        return sorted(members)
    return sorted(members, key=lambda member: (as_text(member), type(member).__name__))


def brief(value: Any, width: int = 200) -> str:
    """Show a value in a message. Text is quoted, and what is long is only described."""
    if isinstance(value, str):
        text = f"'{value}'"
    else:
        text = repr(value) if isinstance(value, Table) else as_text(value) or "null"
    # A cut could leave half of a secret, which masking would not know; so long text goes whole.
    return text if len(text) <= width else f"{kind_of(value)} ({len(text):,} characters)"


def kind_of(value: Any) -> str:
    """Name a value's type in the words of the manual."""
    names = {
        bool: "a boolean",
        str: "text",
        int | float | Decimal: "a number",
        date: "a date",
        Table: "a table",
        Mapping: "a mapping",
        list | tuple: "a list",
        type(None): "null",
    }
    known = (name for kind, name in names.items() if isinstance(value, kind))
    return next(known, f"a {type(value).__name__}")


def is_true(value: Any) -> bool:
    """Read a value as a condition.

    Text is false when, trimmed and in any letter case, it is empty, a zero, `false`, `f`, `no`,
    `n`, `off`, `null` or `none`.
    """
    if type(value) is bool:
        return value
    if isinstance(value, str):
        word = value.strip().lower()
        return word not in FALSE_WORDS and not _ZERO.fullmatch(word)
    if isinstance(value, Iterator):
        return any(True for _ in value)
    return bool(value)


@lru_cache(maxsize=4096)
def loose(name: object) -> str:
    """Reduce a name to what is left without letter case, spaces, hyphens and underscores."""
    return _SPACING.sub("", str(name)).casefold()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Find the column that `name` means.

    It matches exactly, else ignoring letter case, spaces, hyphens and underscores. Raises
    `ActionError` if that leaves more than one, or the name was repeated in a file's header.
    """
    wanted = loose(name)
    similar = [column for column in columns if loose(column).startswith(wanted)]
    alike = [column for column in similar if loose(column) == wanted]
    if name in alike:
        return name
    if not alike:
        repeats = [it for it in similar if loose(it) in (f"{wanted}(1)", f"{wanted}(2)")]
        alike = repeats if len(repeats) > 1 else []
    if len(alike) > 1:
        raise InputError(
            f"'{name}' could be the column '{alike[0]}' or '{alike[1]}'. "
            "Write one of them exactly, or rename the other."
        )
    return alike[0] if alike else None


class ColumnFinder:
    """Does what `find_column` does. A large mapping is gone through once, not for each name."""

    def __init__(self) -> None:
        #: The last few, each with its size and its keys by their loose spellings.
        self._known: deque[tuple[Any, int, dict[str, list[Any]]]] = deque(maxlen=4)

    def find(self, name: str, mapping: Mapping[Any, Any]) -> str | None:
        if len(mapping) <= _FEW_KEYS:
            return find_column(name, mapping)
        keys, wanted = self._keys_of(mapping), loose(name)
        spellings = wanted, f"{wanted}(1)", f"{wanted}(2)"
        return find_column(name, [key for it in spellings for key in keys.get(it, ())])

    def _keys_of(self, mapping: Mapping[Any, Any]) -> dict[str, list[Any]]:
        for known, size, keys in tuple(self._known):
            if known is mapping and size == len(mapping):
                return keys
        keys = {}
        for key in mapping:
            keys.setdefault(loose(key), []).append(key)
        self._known.append((mapping, len(mapping), keys))
        return keys


class Unavailable:
    """Stands for a stored value that holds a secret which this process has not been given.

    The row around it can be read, and only its own use fails.
    """

    def __init__(self, cause: str) -> None:
        self.cause = cause

    def fail(self, *_: object) -> NoReturn:
        raise InputError(self.cause)

    __str__ = __bool__ = __len__ = __eq__ = __hash__ = __add__ = __radd__ = fail


class PositionalRow(dict[str, Any]):
    """A row whose columns also answer to `column1`, `column2`…, and a lone one to `value`."""

    def aliases(self) -> dict[str, Any]:
        names = {f"column{number}": cell for number, cell in enumerate(self.values(), 1)}
        return names | {"value": names["column1"]} if len(self) == 1 else names

    def __missing__(self, name: str) -> Any:
        return self.aliases()[name]


class LazyMapping(Mapping[str, Any]):
    """Works out each value only when it is asked for."""

    def __init__(self, getters: Mapping[str, Callable[[], Any]]) -> None:
        self._getters = getters

    def __getitem__(self, name: str) -> Any:
        return self._getters[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._getters

    def __iter__(self) -> Iterator[str]:
        return iter(self._getters)

    def __len__(self) -> int:
        return len(self._getters)
