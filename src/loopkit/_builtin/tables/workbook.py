"""Turns one sheet of an xlsx workbook into rows of cells."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import time, timedelta
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from loopkit import Table, find_column
from loopkit._builtin.tables.cells import Row, Verbatim, is_blank
from loopkit._builtin.tables.expansion import refuse_expansion
from loopkit._builtin.tables.grid import Grid, Warn
from loopkit._builtin.tables.layout import read_table
from loopkit._builtin.tables.package import is_from_writer, repacked
from loopkit._builtin.tables.sheet_audit import Audit, audit_sheet
from loopkit._builtin.tables.text_file import CELL_LIMIT, CELL_TOO_LONG, content_error, option

_LARGEST_EXACT_FLOAT = 2**53
_BEFORE_1900 = "a date before 1900, or a negative time, cannot be read. Write it as text."


def read_workbook(
    content: bytes,
    name: str,
    sheet: str | int | None,
    warn: Warn,
    columns: Sequence[str] | None = None,
    skip_rows: int = 0,
    all_rows: bool = False,
) -> Table:
    """Return the table on `sheet`, or else on the first visible sheet that is not empty."""
    with _unpacking(name):
        archive = zipfile.ZipFile(io.BytesIO(content))
        refuse_expansion(name, len(content), sum(part.file_size for part in archive.infolist()))
        is_verbatim = is_from_writer(archive)
        content = repacked(content)
        archive = zipfile.ZipFile(io.BytesIO(content))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = _visible_sheets(book) if sheet is None else [_find_sheet(book, name, sheet)]
        for title in titles:
            grid = _grid(archive, book, name, title, skip_rows, warn, is_verbatim)
            table = read_table(grid, columns, all_rows)
            if len(table.columns) == 1 and title != titles[-1]:
                warn(
                    f"{name}: the sheet '{title}' is read, and it has only one column. If the "
                    f"table is on another sheet, such as '{titles[titles.index(title) + 1]}', "
                    f"move that one to the front or give {option('sheet')}."
                )
            # Names that the user gave are no sign that the sheet has content.
            if table.columns if columns is None else len(table):
                return table
    return Table(tuple, length=0, columns=columns or ())


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
    try:
        yield
    except (*damage, CalamineError, ParseError, LookupError, ValueError, OverflowError) as error:
        raise content_error(
            name,
            f"this is not an xlsx workbook, or it is damaged or has a password ({error}). "
            "Open it in a spreadsheet, and save it as .xlsx without a password.",
        ) from None


def _visible_sheets(book: CalamineWorkbook) -> list[str]:
    return [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
    ]


def _find_sheet(book: CalamineWorkbook, name: str, sheet: str | int) -> str:
    if title := find_column(str(sheet), book.sheet_names):
        return title
    by_position = {str(n): title for n, title in enumerate(_visible_sheets(book), 1)}
    if str(sheet) in by_position:
        return by_position[str(sheet)]
    raise content_error(
        name, f"there is no sheet '{sheet}'. Choose from: {', '.join(book.sheet_names)}."
    )


def _grid(
    archive: zipfile.ZipFile,
    book: CalamineWorkbook,
    name: str,
    title: str,
    skip: int,
    warn: Warn,
    is_verbatim: bool,
) -> Grid:
    def place(line: int) -> str:
        return f"{name}:{line} (sheet '{title}')"

    audit = audit_sheet(archive, title, place, skip)
    sheet = book.get_sheet_by_name(title, load_merged_cells=True)
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if bottom > top:
            merged.setdefault(top + 1, []).append((left, bottom + 1))

    def rows() -> Iterator[Row]:
        return (
            row
            for row in _unmerged(_rows(sheet, audit, place, is_verbatim), merged)
            if row[0] > skip
        )

    return Grid(rows, place, warn, f"If the table is on another sheet, give {option('sheet')}.")


def _unmerged(rows: Iterator[Row], merged: dict[int, list[tuple[int, int]]]) -> Iterator[Row]:
    """Repeat a merged cell's value in each of its rows, in its first column.

    `merged` has, by its first line, the position and the last line of each such cell.
    """
    spans: list[tuple[int, int, Any]] = []
    for line, cells in rows:
        spans = [span for span in spans if span[1] >= line]
        # A line that has nothing of its own only makes the row above it taller.
        if not spans or not is_blank(cells):
            for position, _, value in spans:
                cells[position] = value
            yield line, cells
        for position, last in merged.get(line, ()):
            if position < len(cells) and cells[position] != "":
                spans.append((position, last, cells[position]))


def _rows(
    sheet: CalamineSheet, audit: Audit, place: Callable[[int], str], is_verbatim: bool
) -> Iterator[Row]:
    if sheet.start is None:
        return
    # calamine returns the empty rows above the cells, but not the empty columns to their left.
    margin = [""] * sheet.start[1]
    for line, values in enumerate(sheet.iter_rows(), 1):
        cells = [*margin, *map(_plain, values)]
        if is_verbatim:
            cells = Verbatim(it if type(it) is str else _plain(it) for it in (*margin, *values))
        if any(type(cell) is str and len(cell) > CELL_LIMIT for cell in cells):
            raise content_error(place(line), CELL_TOO_LONG)
        if any(type(values[n - len(margin)]) is time for n in audit.negatives.get(line, ())):
            raise content_error(place(line), _BEFORE_1900)
        for position, value in audit.corrections.get(line, ()):
            cells[position] = value
        yield line, cells


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= _LARGEST_EXACT_FLOAT else value
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return value
