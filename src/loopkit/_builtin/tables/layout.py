"""Finds the table among rows of cells, for CSV files and workbooks alike.

Every row is checked before the table is returned. Where two readings are possible and the rules
choose one, a warning says which.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import attrs

from loopkit import ActionError, Table, as_text
from loopkit._builtin.tables.text_file import broken

Row = tuple[int, list[Any]]
"""A line number and that line's cells. An empty cell is the empty string."""

Warn = Callable[[str], None]

_HEAD_ROWS = 40
_MOST_TITLE_ROWS = 5
_TOTAL = re.compile(r"\s*(grand\s+|sub-?)?total[es]?\b", re.IGNORECASE)
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d\s.,:/T-]*")
_UNLIKE_A_NAME = re.compile(r"[\d@/]")


@attrs.frozen(eq=False, repr=False)
class Grid:
    """Rows of cells as a format gives them. `rows` starts a new pass, and `place` names a line.

    `advice` is the format's own way out for a row that does not fit the header.
    """

    rows: Callable[[], Iterator[Row]]
    place: Callable[[int], str]
    advice: str = ""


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


def read_table(grid: Grid, warn: Warn, columns: Sequence[str] | None = None) -> Table:
    """Check the whole grid and give its table. With `columns`, the grid has no header."""
    rows = grid.rows()
    if columns is not None:
        header_line, names, below = 0, list(columns), rows
    elif head := head_of(rows):
        position, certain = find_header(head)
        header = head[position]
        header_line, names = header.line, _names(grid, header)
        below = chain(((row.line, row.cells) for row in head[position + 1 :]), rows)
    else:
        return Table(tuple, length=0, columns=())

    length = _check_rows(grid, below, header_line, names, warn)
    if columns is None and (not certain or all(map(_is_value, header.filled))):
        warn(
            f"{grid.place(header_line)}: this line is taken as the header, but that is not "
            "certain. If it is wrong, start the file with the header, right above the first row."
        )
    return Table(
        lambda: _mappings(grid.rows(), header_line, names),
        length=length,
        columns=[name for name in names if name],
    )


def head_of(rows: Iterable[Row]) -> list[HeadRow]:
    """Take the first rows that are not blank, which are enough to find the header."""

    def not_blank() -> Iterator[HeadRow]:
        gap = None
        for line, cells in rows:
            if filled := [cell for cell in cells if cell != ""]:
                yield HeadRow(line, cells, filled, gap)
            gap = None if filled else cells

    return list(islice(not_blank(), _HEAD_ROWS))


def find_header(head: list[HeadRow]) -> tuple[int, bool]:
    """Give the header's position, below any title, and whether no other reading is likely."""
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
    if _may_be_title(header, below):
        return position + _heads_the_rest(below, header), False
    return position, len(titles) <= _MOST_TITLE_ROWS


def mostly(answers: Sequence[bool]) -> bool:
    """Say whether more than half of the answers are yes."""
    return 2 * sum(answers) > len(answers)


def _last_block(rows: list[HeadRow]) -> list[HeadRow]:
    return rows[max((n for n, row in enumerate(rows) if row.after_blank), default=0) :]


def _may_be_title(row: HeadRow, below: list[HeadRow]) -> bool:
    """Recognise a line such as `Sales, March`: it stands apart, and names could follow it."""
    if len(below) < 2 or not below[0].after_blank or any(map(_is_value, below[0].filled)):
        return False
    if len(below[0].filled) < max(other.reach for other in below[1:]) - below[0].margin:
        return False
    return len(below[0].filled) > len(row.filled) or not below[1].after_blank


def _heads_the_rest(rows: list[HeadRow], title: HeadRow) -> bool:
    """Say whether the first of these rows makes a better header for them than `title` does."""
    first, *rest = rows
    if len(first.filled) > len(title.filled):
        return mostly([len(row.filled) > len(title.filled) for row in rest])
    if all(len(row.cells) < title.reach for row in rows):
        return True
    if first.gap and len(first.gap) > 1:
        return False  # Whatever pads a blank row also quotes a title, so that it is one cell.
    columns = zip(*(row.cells for row in rest), strict=False)
    are_names = not any(_UNLIKE_A_NAME.search(as_text(cell)) for cell in first.filled)
    return are_names and any(all(map(_is_value, column)) for column in columns)


def _header_of_one_column(head: list[HeadRow]) -> tuple[int, bool]:
    """Decide by the words alone, since a title and a header have the same shape here."""
    if len(head) == 1 or not head[1].after_blank:
        return 0, True
    first, second = as_text(head[0].filled[0]), as_text(head[1].filled[0])
    if all(row.after_blank for row in head[1:]):
        return 0, len(head) > 2 and " " not in first
    is_title = not first.islower() and not _UNLIKE_A_NAME.search(second)
    return int(is_title), False


def _is_value(cell: Any) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(as_text(cell)))


def _names(grid: Grid, header: HeadRow) -> list[str]:
    """Give each column's name, which is empty for a column that only pads the table."""
    names = [as_text(cell).strip() for cell in header.cells[: header.reach]]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise broken(
                grid.place(header.line),
                f"the column '{name}' is repeated. Give each column a name of its own.",
            )
    return names


def _check_rows(
    grid: Grid, rows: Iterable[Row], header_line: int, names: list[str], warn: Warn
) -> int:
    """Refuse a cell that belongs to no column, warn of odd rows, and count the rows."""
    width = len(names)
    unnamed = [n for n, name in enumerate(names) if not name]
    length = short = first_short = 0
    last: Row | None = None
    for row in rows:
        line, cells = row
        if cells.count("") == len(cells):
            continue
        length, last = length + 1, row
        if len(cells) < width:
            short, first_short = short + 1, first_short or line
        if unnamed or len(cells) > width:
            for n in chain(unnamed, range(width, len(cells))):
                if n < len(cells) and cells[n] != "":
                    raise _stray_cell(grid, line, n, header_line, names)
    if short:
        others = f", as have {short - 1:,} more" if short > 1 else ""
        warn(
            f"{grid.place(first_short)}: the row has fewer cells than the {width} columns{others}. "
            "The missing ones are read as empty."
        )
    if last and _TOTAL.match(as_text(next(cell for cell in last[1] if cell != ""))):
        warn(
            f"{grid.place(last[0])}: the last row starts with 'Total', and is read like any "
            "other. If it only sums up the table, delete it."
        )
    return length


def _stray_cell(
    grid: Grid, line: int, position: int, header_line: int, names: list[str]
) -> ActionError:
    extra = f"the row has an extra cell, in column {position + 1}"
    if not header_line:
        message = f"{extra}, but `columns` names only {len(names)}. Add the missing names."
    elif sum(map(bool, names)) == 1:
        message = (
            f"{extra}, so the lone cell on line {header_line} may be a title or a header. If it "
            "is a title, put a blank row between it and the header; if not, name every column."
        )
    else:
        message = (
            f"{extra}, which has no name in the header on line {header_line}. Name that column "
            "or remove the cell. If the real header is further down, delete the lines above it."
        )
    return broken(grid.place(line), f"{message} {grid.advice}".rstrip())


def _mappings(rows: Iterator[Row], header_line: int, names: list[str]) -> Iterator[dict[str, Any]]:
    width, has_unnamed = len(names), "" in names
    for line, cells in rows:
        if line > header_line and cells.count("") != len(cells):
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            row = dict(zip(names, cells, strict=False))
            if has_unnamed:
                del row[""]
            yield row
