"""Finds the table among rows of cells, for CSV files and workbooks alike.

Every row is checked before the table is returned. Where two readings are possible and the rules
choose one, a warning says which.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, takewhile, tee
from typing import Any

from loopkit import ActionError, Table, as_text
from loopkit._builtin.tables import totals
from loopkit._builtin.tables.cells import Row, Unended, Verbatim, is_blank
from loopkit._builtin.tables.columns import Columns, found_columns, free_names, given_columns
from loopkit._builtin.tables.grid import Grid
from loopkit._builtin.tables.header import head_of
from loopkit._builtin.tables.notes import Notes, has_heading
from loopkit._builtin.tables.text_file import option

_ALL_ROWS = f"To read every row, give {option('all_rows')}."


def read_table(grid: Grid, names: Sequence[str] | None = None, all_rows: bool = False) -> Table:
    """Check the whole grid and return its table. With `names`, the grid has no header."""
    first_rows, rows = tee(grid.rows())
    head = head_of(first_rows)
    del first_rows  # Or else `tee` would keep every row for it.
    if not head:
        return Table(tuple, length=0, columns=names or ())
    columns = found_columns(grid, head) if names is None else given_columns(names, head)
    body = _Body(grid, columns, all_rows)
    body.check(dropwhile(lambda row: row[0] <= columns.line, rows))
    return body.table()


class _Body:
    """The rows below the header: which of them are data, and whether they fit the columns."""

    def __init__(self, grid: Grid, columns: Columns, all_rows: bool) -> None:
        self._grid = grid
        self._columns = columns
        self._all_rows = all_rows
        self._width = self._shortest = columns.width
        self._unnamed = [n for n, name in enumerate(columns.names) if name is None]
        # A lone column may well hold its own name.
        self._header = None if all_rows or len(columns.named) == 1 else columns.header
        self._length = self._end = self._short = self._first_short = self._header_again = 0
        self._unnamed_in_use: dict[int, int] = {}

    def check(self, rows: Iterable[Row]) -> None:
        """Refuse a row that does not fit, find the last one, and warn of those that are odd."""
        first = self._columns.body
        notes = Notes(self._width, spaced=len(first) > 1 and all(row.after_blank for row in first))
        rows = (row for row in rows if not is_blank(row[1])) if self._all_rows else notes.skip(rows)
        # A row is added once the next is seen, since the last may turn out to be a total.
        last = None
        for row in rows:
            if row[1] == self._header and type(row[1]) is not Verbatim:
                self._header_again = self._header_again or row[0]
                continue
            if last:
                self._add(*last)
            last = row
        if last and not self._leaves_out_total(*last):
            self._refuse_if_cut_off(*last)
            self._add(*last)
            if not self._all_rows and has_heading(last[1]) and not has_heading(first[0].cells):
                notes.odd_line = notes.odd_line or last[0]
        self._warn_of_odd_rows(notes)

    def table(self) -> Table:
        """Return the table, which streams the grid again on each pass."""
        names = self._all_names()
        return Table(
            lambda: self._mappings(names),
            length=self._length,
            columns=[name for name in names if name is not None],
        )

    def _mappings(self, names: list[Any]) -> Iterator[dict[str, Any]]:
        start, end, header = self._columns.line, self._end, self._header
        width, has_unused = len(names), None in names
        for line, cells in self._grid.rows():
            if not start < line <= end:
                continue
            if (cells.count("") != len(cells) and cells != header) or type(cells) is Verbatim:
                if len(cells) < width:
                    cells += [""] * (width - len(cells))
                row = dict(zip(names, cells, strict=False))
                if has_unused:
                    del row[None]
                yield row

    def _add(self, line: int, cells: list[Any]) -> None:
        self._length, self._end = self._length + 1, line
        size, header_size = len(cells), len(self._columns.names)
        if size < self._width:
            self._short, self._first_short = self._short + 1, self._first_short or line
            self._shortest = min(self._shortest, size)
        elif size > header_size:
            # Where a cell lacks its quotes, it pushes the rest out into the padding.
            for n in range(self._width, size):
                if cells[n] != "":
                    raise self._extra_cell(line, n)
        for n in self._unnamed:
            if n < size and cells[n] != "":
                if self._columns.header is None:
                    raise self._extra_cell(line, n)
                self._unnamed_in_use.setdefault(n, line)

    def _refuse_if_cut_off(self, line: int, cells: list[Any]) -> None:
        if type(cells) is Unended and len(cells) < self._shortest:
            raise self._grid.error(
                line,
                f"the file seems to be cut off: its last row has {len(cells)} of {self._width} "
                "cells, and no line break. Fetch the whole file; or, if the row is complete, end "
                "it with a line break.",
            )

    def _leaves_out_total(self, line: int, cells: list[Any]) -> bool:
        if self._all_rows or not self._length or type(cells) is Verbatim:
            return False
        if totals.may_be_total(cells) and totals.sums_up(cells, self._rows_so_far()):
            self._grid.warn(line, f"the last row sums up the others, and is left out. {_ALL_ROWS}")
            return True
        if totals.is_named_total(cells):
            doubt = "is named like a total, but has the sum of no column"
        elif self._length > 2 and totals.is_unlabelled_sum(cells, self._rows_so_far()):
            doubt = "has the sum of a column, but is not named like a total"
        else:
            return False
        self._grid.warn(line, f"the last row {doubt}, so it is kept. If it is a total, delete it.")
        return False

    def _rows_so_far(self) -> Iterator[list[Any]]:
        """Yield the rows that were added. The file is read again only for those past the head."""
        head = self._columns.body

        def rest() -> Iterator[Row]:
            if head and self._end > head[-1].line:
                yield from dropwhile(lambda row: row[0] <= head[-1].line, self._grid.rows())

        rows = chain(((row.line, row.cells) for row in head), rest())
        for _, cells in takewhile(lambda row: row[0] <= self._end, rows):
            if not is_blank(cells) and cells != self._header:
                yield cells

    def _warn_of_odd_rows(self, notes: Notes) -> None:
        warn = self._grid.warn
        if self._short:
            others = f", as have {self._short - 1:,} more" if self._short > 1 else ""
            warn(
                self._first_short,
                f"the row has fewer cells than the {self._width} columns{others}. "
                "The missing ones are read as empty.",
            )
        if self._header_again:
            warn(self._header_again, f"a row that repeats the header is left out. {_ALL_ROWS}")
        if 0 < notes.odd_line <= self._end and notes.odd_line != self._header_again:
            warn(
                notes.odd_line,
                "this is read as a row, but looks unlike the others. If it is a note or a heading, "
                "delete it.",
            )
        if notes.rows:
            warn(notes.rows[0][0], f"the lines from here on are left out as notes. {_ALL_ROWS}")

    def _all_names(self) -> list[str | None]:
        """Also name the unnamed columns that hold data. One to leave out has None."""
        names, taken = list(self._columns.names), set(self._columns.named)
        in_use = dict(sorted(self._unnamed_in_use.items()))
        # The first column often has no name, since it labels the rows.
        others = [n for n in in_use if n]
        if len(others) > len(taken):
            raise self._extra_cell(in_use[others[0]], others[0])
        if 0 in in_use and self._has_row_numbers():
            del in_use[0]
        for n in in_use:
            name = f"column {n + 1}"
            names[n] = next(free_names(name, taken)) if name in taken else name
        if others:
            self._grid.warn(
                in_use[others[0]],
                f"a cell has no name in the header on line {self._columns.line}, so its column is "
                f"called '{names[others[0]]}'.",
            )
        while names[-1] is None:
            names.pop()
        return names

    def _has_row_numbers(self) -> bool:
        """Return whether the first column only counts the rows, from 0 or from 1."""
        start = int(as_text(self._columns.body[0].cells[0]) != "0")
        return all(as_text(row[0]) == str(n) for n, row in enumerate(self._rows_so_far(), start))

    def _extra_cell(self, line: int, position: int) -> ActionError:
        extra = f"the row has an extra cell, in column {position + 1}"
        header_line, named = self._columns.line, len(self._columns.named)
        if self._columns.header is None:
            message = f"{extra}, but {option('columns')} names only {named}. Add the missing names."
        elif named == 1:
            message = (
                f"{extra}, so the lone cell on line {header_line} may be a title or a header. If "
                f"it is a title, give {option('skip_rows', header_line)}; if not, name every "
                "column."
            )
        else:
            message = (
                f"{extra}, which has no name in the header on line {header_line}. Name that column "
                f"or remove the cell. If the header is further down, give {option('skip_rows')}."
            )
        return self._grid.error(line, f"{message} {self._grid.advice}")
