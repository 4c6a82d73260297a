"""Names the columns of a table, from its header or as the user did."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from loopkit import as_text
from loopkit._builtin.tables.cells import Verbatim, column_kind, filled, is_value, kind_of
from loopkit._builtin.tables.grid import Grid
from loopkit._builtin.tables.header import HeadRow, Verdict, find_header
from loopkit._builtin.tables.text_file import option


class Columns(NamedTuple):
    """The names by position, with None for a column that has none, and the first rows below them.

    The table starts after `line`. `header` has that line's cells, unless the user gave the names.
    """

    names: list[str | None]
    line: int
    header: list[Any] | None
    body: list[HeadRow]

    @property
    def named(self) -> list[str]:
        return [name for name in self.names if name is not None]

    @property
    def width(self) -> int:
        """The number of columns, without those that only pad the header."""
        return max(n for n, name in enumerate(self.names, 1) if name is not None)


def given_columns(names: Sequence[str], head: list[HeadRow]) -> Columns:
    """Use the names that the user gave. They start at the table's first column."""
    line = 0
    if [as_text(cell).casefold() for cell in head[0].filled] == [it.casefold() for it in names]:
        line, head = head[0].line, head[1:]
    spare = max((row.reach for row in head), default=0) - len(names)
    margin = min([max(spare, 0), *(row.margin for row in head)])
    return Columns([*[None] * margin, *names], line, None, head)


def found_columns(grid: Grid, head: list[HeadRow]) -> Columns:
    """Take the names from the header, or refuse a grid that has none."""
    position, verdict = find_header(head)
    above, header, body = head[:position], head[position], head[position + 1 :]
    if type(header.cells) is Verbatim:
        return Columns(list(header.cells), header.line, header.cells, body)
    if verdict is Verdict.DATA:
        raise grid.error(
            header.line,
            "the table has no header: this row looks like data. Add a header, or name the columns "
            f"with {option('columns')}. If this is the header, also give "
            f"{option('skip_rows', header.line)}.",
        )
    if verdict is Verdict.DOUBTFUL:
        grid.warn(
            header.line,
            "this line is taken as the header, but that is not certain. If the header is further "
            f"down, give {option('skip_rows')}; if there is none, {option('columns')}.",
        )
    elif any(len(row.filled) > 1 for row in above):
        grid.warn(
            header.line,
            "this line is taken as the header, and what is above it is left out. If that is data, "
            f"give {option('columns')}.",
        )
    names = [as_text(cell).strip() for cell in header.cells]
    if above and len(above[-1].filled) > 1 and not header.after_blank:
        # In a header of two lines, a name that needs only one may stand in the upper.
        for n, upper in enumerate(above[-1].cells[: len(names)]):
            names[n] = names[n] or as_text(upper).strip()
    if not any(names):
        raise grid.error(header.line, "the header has no names. Give each column one.")
    if _may_be_units(body):
        grid.warn(
            body[0].line,
            "this is read as a row, but may be units or a second line of the header. If so, delete "
            f"it, or give {option('columns')} and {option('skip_rows', body[0].line)}.",
        )
    return Columns(_numbered(names, grid, header.line), header.line, header.cells, body)


def free_names(name: str, taken: set[str]) -> Iterator[str]:
    """Yield `name (1)`, `name (2)` and so on, without those that are taken."""
    return (free for n in count(1) if (free := f"{name} ({n})") not in taken)


def _numbered(names: list[str], grid: Grid, line: int) -> list[str | None]:
    """Number each column of a repeated name, so that the bare name means none of them."""
    repeated = [name for name, times in Counter(filled(names)).items() if times > 1]
    if repeated:
        grid.warn(
            line,
            f"the column '{repeated[0]}' is repeated, so its columns are numbered, as in "
            f"'{repeated[0]} (1)'.",
        )
    taken = set(names)
    numbers = {name: free_names(name, taken) for name in repeated}
    return [next(numbers[name]) if name in numbers else name or None for name in names]


def _may_be_units(body: list[HeadRow]) -> bool:
    """Recognise a first row that has no values, and text where the others have them."""
    if len(body) < 3 or any(map(is_value, map(kind_of, body[0].filled))):
        return False
    first, below = body[0], [row.cells for row in body[1:]]
    over_values = [
        kind_of(cell)
        for n, cell in enumerate(first.cells)
        if cell != "" and is_value(column_kind(below, n))
    ]
    if len(over_values) < len(first.filled):
        return over_values.count("text") > 1
    # A whole row of `NA` is no sign of units, but dashes beside empty cells are.
    return "text" in over_values or len(first.filled) < len(below[0])
