"""Rows of cells as the formats return them, and what a cell looks like.

Nothing here converts a cell. Its look only serves to tell names, rows and notes apart.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from loopkit import as_text

Row = tuple[int, list[Any]]
"""A line number and that line's cells. An empty cell is the empty string."""

Kind = Literal["empty", "text", "number", "date", "address", "boolean"]

SAMPLE_ROWS = 20

_LONGEST_VALUE = 40
_MISSING = frozenset({"", "-", "–", ".", "..", "...", "?", "na", "n/a", "nan", "null", "none"})
_CURRENCY = r"(?:[$€£¥₹]|EUR|USD|GBP|CHF)"
_NUMBER = re.compile(
    rf"(?P<before>[-+−(]?{_CURRENCY}?\s?[-−]?)(?P<digits>[.,]?\d(?:[\d.,'’\s]*\d)?)"
    rf"(?P<power>[eE][-+]?\d+)?\s?(?:%|{_CURRENCY})?(?P<after>[-)]?)"
)
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d[\d:.,+-]* ?[a-z]{0,4}"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d{{4}}-\d\d|\d\d?\.?[ /-]?{_MONTH}[ /-]?\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:,?[ T]{_CLOCK})?|{_CLOCK}",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"[a-z]+://\S|[\w.+-]+@[\w-]+\.\w|\.{0,2}/\w[^/]*/|[0-9a-f]{8}-[0-9a-f]{4}-")


class Verbatim(list[Any]):
    """The cells of a row that loopkit has written, so that no rule of layout applies to it."""


class Unended(list[Any]):
    """The cells of a last line that has no line break."""


def is_blank(cells: list[Any]) -> bool:
    """Return whether a row holds nothing, and is not meant as a row of empty cells."""
    return cells.count("") == len(cells) and type(cells) is not Verbatim


def filled(cells: Iterable[Any]) -> list[Any]:
    """Return the cells that are not empty."""
    return [cell for cell in cells if cell != ""]


def mostly(answers: Sequence[bool]) -> bool:
    """Return whether more than half of the answers are yes."""
    return 2 * sum(answers) > len(answers)


def kind_of(cell: Any) -> Kind:
    """Return what a cell looks like. A mark for a missing value, such as `NA`, is empty."""
    text = as_text(cell).strip()
    if len(text) <= _LONGEST_VALUE:
        if text.lower() in _MISSING:
            return "empty"
        if text.lower() in ("true", "false"):
            return "boolean"
        if _DATE.fullmatch(text):
            return "date"
        if _NUMBER.fullmatch(text):
            return "number"
    return "address" if _ADDRESS.match(text) else "text"


def is_value(kind: Kind) -> bool:
    """Return whether this is a kind that a column's name seldom has."""
    return kind not in ("empty", "text")


def column(rows: Sequence[list[Any]], position: int) -> list[Any]:
    """Return the filled cells that the first rows have in one column."""
    return filled(cells[position] for cells in rows[:SAMPLE_ROWS] if position < len(cells))


def column_kind(rows: Sequence[list[Any]], position: int) -> Kind:
    """Return the kind of most cells of a column, or text if no kind has a majority."""
    kinds = Counter(map(kind_of, column(rows, position)))
    del kinds["empty"]
    if not kinds:
        return "empty"
    [(kind, count)] = kinds.most_common(1)
    return kind if 2 * count > kinds.total() else "text"


def number_in(cell: Any, point: str = ".") -> float | None:
    """Return the number that a cell shows if `point` is its decimal mark, or else None."""
    if type(cell) in (int, float):
        return float(cell)
    text = as_text(cell).strip()
    if len(text) > _LONGEST_VALUE or not (match := _NUMBER.fullmatch(text)):
        return None
    whole, _, fraction = match["digits"].partition(point)
    if fraction and not fraction.isdecimal():
        return None
    number = float(f"0{''.join(filter(str.isdecimal, whole))}.{fraction}{match['power'] or ''}")
    return -number if set(match["before"] + match["after"]) & set("-−(") else number
