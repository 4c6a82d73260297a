"""Finds the header among the first rows, and tells names from data."""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice, pairwise
from typing import Any, NamedTuple

from loopkit import as_text
from loopkit._builtin.tables.cells import (
    SAMPLE_ROWS,
    Row,
    Verbatim,
    column,
    column_kind,
    filled,
    is_value,
    kind_of,
    mostly,
    number_in,
)

HEAD_ROWS = 60
_MOST_TITLE_ROWS = 5
_MOST_LABELS = 12
_YEAR = re.compile(r"(18|19|20)\d\d|2100")
_UNLIKE_A_NAME = re.compile(r"[\d@/]")
_PLAIN_NAME = re.compile(r"(?!true|false)[a-z_][a-z_ ]*\d?", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"\d{3}")
_DIGITS = re.compile(r"[-+]?\d[\d.]*")
_FILE_NAME = re.compile(r".{1,255}(\.[a-z][a-z\d]{1,3})")


class Verdict(Enum):
    """What the row in the header's place is."""

    NAMES = auto()
    DOUBTFUL = auto()
    DATA = auto()


class HeadRow(NamedTuple):
    """One of the first rows that are not blank.

    `filled` holds its cells that are not empty, and `gap` those of a blank row right above it.
    """

    line: int
    cells: list[Any]
    filled: list[Any]
    gap: list[Any] | None

    @property
    def after_blank(self) -> bool:
        return self.gap is not None

    @property
    def reach(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next(n for n in range(len(self.cells), 0, -1) if self.cells[n - 1] != "")

    @property
    def margin(self) -> int:
        """The number of empty cells at the start."""
        return self.cells.index(self.filled[0])

    @property
    def label(self) -> str:
        """The text of the first cell that is not empty."""
        return as_text(self.filled[0])


def head_of(rows: Iterable[Row]) -> list[HeadRow]:
    """Take the first rows that are not blank, which are enough to find the header."""

    def not_blank() -> Iterator[HeadRow]:
        gap = None
        for line, cells in rows:
            if content := filled(cells):
                yield HeadRow(line, cells, content, gap)
            gap = None if content or type(cells) is Verbatim else cells

    return list(islice(not_blank(), HEAD_ROWS))


def find_header(head: list[HeadRow]) -> tuple[int, Verdict]:
    """Return the position of the row that stands where the header belongs, and what it is."""
    if type(head[0].cells) is Verbatim:
        return 0, Verdict.NAMES
    comments = _comments(head)
    position, certain = _below_titles(head[comments:])
    position += comments
    for n in range(position + 1, len(head)):
        above, row = head[position:n], head[n]
        is_wider = len(row.filled) > len(above[0].filled) or row.reach > above[0].reach
        if row.after_blank or is_wider:
            if _is_table(above):
                break
            if _ends_preamble(above, row, head[n + 1 :]):
                # A lone cell right above wider rows may as well be the header of one column.
                position, certain = n, row.after_blank or len(above[-1].cells) > 1
    header, below = head[position], head[position + 1 :]
    verdict = _classify(header, below)
    if verdict is Verdict.NAMES and (not certain or _has_rival(header, below)):
        return position, Verdict.DOUBTFUL
    return position, verdict


def is_found(names: list[str], rows: list[list[str]]) -> bool:
    """Return whether these names, right above these rows, would surely be taken as the header."""
    is_plain = all(map(_PLAIN_NAME.fullmatch, names)) and all(map(any, rows))
    if is_plain and all(map(set(names).isdisjoint, rows)):
        return True  # The usual case, answered quickly for a run that writes many small files.
    head = head_of(row for row in enumerate([names, *rows]) if any(row[1]))
    return "" not in names and find_header(head) == (0, Verdict.NAMES)


def _comments(head: list[HeadRow]) -> int:
    """Count the first lines that start with `#`, without a header such as `#id,name`."""
    count = next((n for n, row in enumerate(head) if not row.label.startswith("#")), 0)
    if not count:
        return 0
    last, row = head[count - 1], head[count]
    as_wide = last.reach >= row.reach and len(last.cells) <= len(row.cells)
    is_header = as_wide and ": " not in last.label and not _has_names(row, head[count + 1 :])
    return count - is_header


def _below_titles(head: list[HeadRow]) -> tuple[int, bool]:
    """Return the first position below titles of one cell, and whether they surely are titles."""
    position = next((n for n, row in enumerate(head) if len(row.filled) > 1), None)
    if position is None:
        return _header_of_one_column(head)
    titles, header, below = head[:position], head[position], head[position + 1 :]
    if titles:
        padded = all(len(title.cells) >= header.reach for title in _last_block(titles))
        if not (header.after_blank or padded):
            return _header_of_one_column(head)
        if not mostly([len(row.filled) > 1 for row in below]):
            # This may as well be one column with a remark beside one of its cells.
            set_apart = header.after_blank or len(_last_block(titles)) == 1
            if set_apart and all(len(row.cells) > 1 for row in below):
                return position, not below and len(titles) == 1
            return _header_of_one_column(head)
        if position == 1 and not header.after_blank and _is_series(titles[0], head[1:]):
            return 0, True
    return position, len(titles) <= _MOST_TITLE_ROWS


def _is_series(name: HeadRow, rows: list[HeadRow]) -> bool:
    """Recognise one named column beside unnamed row labels, as in `,price` above `0,4.20`."""
    if name.margin != 1 or any(row.margin or row.reach > 2 for row in rows):
        return False
    return not _has_names(rows[0], rows[1:]) and any(map(is_value, map(kind_of, rows[0].cells)))


def _last_block(rows: list[HeadRow]) -> list[HeadRow]:
    return rows[max((n for n, row in enumerate(rows) if row.after_blank), default=0) :]


def _header_of_one_column(head: list[HeadRow]) -> tuple[int, bool]:
    """Decide by the words alone, since a title and a header have the same shape here."""
    if len(head) == 1:
        return 0, True
    if not head[1].after_blank:
        # Some programs spell the blank row under a title as `""`, like an empty value.
        has_gap = head[1].line > head[0].line + 1 and "\n" not in head[0].label
        is_title = has_gap and " " in head[0].label and _has_names(head[1], head[2:])
        return int(is_title), not is_title
    first, second = head[0].label, head[1].label
    if all(row.after_blank for row in head[1:]):
        return 0, len(head) > 2 and " " not in first
    is_title = not first.islower() and not _UNLIKE_A_NAME.search(second)
    return int(is_title), False


def _is_table(rows: list[HeadRow]) -> bool:
    """Tell a header with rows of its own from lines of labels, whose values are of mixed kinds."""
    header, body = rows[0], rows[1:]
    if len(body) < 2 or header.label.endswith(":"):
        return False
    named = list(_headed_columns(header, body))
    # Two cells a line may still be labels, as in `Opening balance` and `Closing balance`.
    return bool(named) and (len(header.filled) > 2 or len(body) > 4 or named[0] == 0)


def _ends_preamble(above: list[HeadRow], row: HeadRow, below: list[HeadRow]) -> bool:
    """Return whether `row` is a better header for the rows below than the first one above it."""
    if len(row.filled) < 2 or ":" in row.label or not _could_be_names(row):
        return False
    if not row.after_blank:
        return _is_below_groups(above, row, below)
    reach = max(other.reach for other in above)
    if not below:
        return row.reach > reach + 1
    if row.reach > reach:
        return mostly([other.reach > reach for other in below]) or _has_names(row, below)
    if len(row.filled) < len(below[0].filled) - row.margin:
        return False
    if all(_is_label(other) for other in above):
        return True
    if len(above) == 1 and all(len(other.cells) < reach for other in [row, *below]):
        return True
    # What is above is as wide as the table, and so may be a part of it.
    is_padded = len(row.gap or ()) > 1
    is_title = len(above) == 1 and not is_padded
    if len(above) > _MOST_LABELS or not (is_title or all(len(it.filled) <= 2 for it in above)):
        return False
    if any(cell in row.filled for other in above for cell in other.filled):
        return False
    values_above = _cells(above[1:])
    return any(not is_value(column_kind(values_above, n)) for n in _headed_columns(row, below))


def _is_below_groups(above: list[HeadRow], row: HeadRow, below: list[HeadRow]) -> bool:
    """Recognise names right below emptier lines, such as those that name groups of columns."""
    reach = max(other.reach for other in above)
    # A header that only lacks its first name has no gap.
    has_gaps = "" in above[0].cells[above[0].margin : reach] or row.reach > reach
    if not has_gaps or any(len(other.filled) > len(row.filled) for other in above):
        return False
    repeats = any(a == b != "" for a, b in zip(above[-1].cells, row.cells, strict=False))
    return repeats or _has_names(row, below)


def _is_label(row: HeadRow) -> bool:
    return row.label.endswith(":") and not any(as_text(it).endswith(":") for it in row.filled[1:])


def _has_rival(header: HeadRow, below: list[HeadRow]) -> bool:
    """Return whether the next row may be the header, under a title or a line of group names."""
    if len(below) < 2 or not _could_be_names(below[0]):
        return False
    if "" in header.cells[header.margin + 1 : below[0].reach]:
        return len(below[0].filled) > len(header.filled)
    is_full = len(below[0].filled) >= max(len(row.filled) for row in below)
    return is_full and below[0].after_blank and not below[1].after_blank


def _could_be_names(row: HeadRow) -> bool:
    values = [cell for cell in row.filled if is_value(kind_of(cell))]
    if len(values) > 1 and all(kind_of(cell) == "date" for cell in values):
        return len(values) > 2
    return all(map(_is_year, values))


def _headed_columns(row: HeadRow, below: list[HeadRow]) -> Iterator[int]:
    """Yield the columns in which this row has text, and the rows below have values of one kind."""
    # A lone cell may be a note.
    rows = _cells([it for it in below if len(it.filled) > 1 or len(row.filled) == 1])
    for n, cell in enumerate(row.cells):
        if kind_of(cell) == "text":
            kinds = set(map(kind_of, column(rows, n))) - {"empty"}
            if len(kinds) == 1 and is_value(*kinds):
                yield n


def _has_names(row: HeadRow, below: list[HeadRow]) -> bool:
    return next(_headed_columns(row, below), None) is not None or _has_years(row, below)


def _has_years(row: HeadRow, below: list[HeadRow]) -> bool:
    """Recognise years that follow each other, over columns that hold something else."""
    years = {n: int(cell) for n, cell in enumerate(row.cells) if _is_year(cell)}
    if len(years) < 2 or not mostly([0 < abs(b - a) <= 10 for a, b in pairwise(years.values())]):
        return False
    return not below or not all(_holds_years(column(_cells(below), n)) for n in years)


def _classify(row: HeadRow, below: list[HeadRow]) -> Verdict:
    """Weigh the cells that look like those of their column against those that look like names."""
    rows = _cells(below)
    alike = {n: cell for n, cell in enumerate(row.cells) if _is_like_column(cell, rows, n)}
    if not alike:
        others = [cells for cells in rows if cells != row.cells]
        recurs = any(cell in column(others, n) for n, cell in enumerate(row.cells))
        return Verdict.DOUBTFUL if recurs and not _has_names(row, below) else Verdict.NAMES
    names = sum(
        n not in alike and kind_of(cell) != "empty" and is_value(column_kind(rows, n))
        for n, cell in enumerate(row.cells)
    )
    if all(map(_is_year, alike.values())):
        if names or not below or _has_years(row, below):
            return Verdict.NAMES
        if not all(_holds_years(column(rows, n)) for n in alike):
            return Verdict.DOUBTFUL
    next_cells = [rows[0][n] for n in alike if n < len(rows[0])] if rows else []
    is_labelled = len(alike) < len(row.cells) or row.label == "0"
    if is_labelled and _is_scale(list(alike.values())) and not _is_scale(next_cells):
        return Verdict.DOUBTFUL
    only_numbers = all(kind_of(cell) == "number" for cell in alike.values())
    return Verdict.DOUBTFUL if names >= (1 if only_numbers else len(alike)) else Verdict.DATA


def _is_like_column(cell: Any, rows: list[list[Any]], position: int) -> bool:
    kind = kind_of(cell)
    if is_value(kind):
        return column_kind(rows, position) in (kind, "empty") if rows else kind != "date"
    if kind == "text" and (pattern := _pattern(cell)):
        return {_pattern(other) for other in column(rows, position)} == {pattern}
    return False


def _pattern(cell: Any) -> str | None:
    """Return what codes such as `INV-001`, or names of files, have in common."""
    if match := _FILE_NAME.fullmatch(text := as_text(cell)):
        return match[1]
    return _DIGITS.sub("0", text) if _LONG_NUMBER.search(text) else None


def _is_scale(cells: list[Any]) -> bool:
    """Recognise numbers that could name columns, such as `0,1`, `10,20,30` or `2020,2021`."""
    numbers = [number for number in map(number_in, cells) if number is not None]
    steps = [round(b - a, 9) for a, b in pairwise(numbers)]
    if len(numbers) < len(cells) or not steps:
        return False
    if len(steps) == 1:
        return steps == [1] and (numbers[0] == 0 or _is_year(cells[0]))
    return min(steps) > 0 and (len(set(steps)) == 1 or len(steps) > 3)


def _is_year(cell: Any) -> bool:
    return bool(_YEAR.fullmatch(as_text(cell)))


def _holds_years(cells: list[Any]) -> bool:
    return bool(cells) and all(map(_is_year, cells))


def _cells(rows: list[HeadRow]) -> list[list[Any]]:
    return [row.cells for row in rows[:SAMPLE_ROWS]]
