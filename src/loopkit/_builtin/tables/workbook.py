"""Turns one sheet of an xlsx workbook into rows of cells."""

import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import time, timedelta
from itertools import islice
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
from loopkit._builtin.tables.layout import Grid, Row, Warn, read_table
from loopkit._builtin.tables.sheet_audit import Audit, audit_sheet
from loopkit._builtin.tables.text_file import CELL_LIMIT, CELL_TOO_LONG, broken

_LARGEST_EXACT_FLOAT = 2**53
_BEFORE_1900 = "a date before 1900, or a negative time, cannot be read. Write it as text."


def read_workbook(
    content: bytes,
    name: str,
    sheet: str | int | None,
    warn: Warn,
    columns: Sequence[str] | None = None,
    skip_rows: int = 0,
) -> Table:
    """Give the table on `sheet`, or else on the first visible sheet that is not empty."""
    with _unpacking(name):
        archive = zipfile.ZipFile(io.BytesIO(content))
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = _visible_sheets(book) if sheet is None else [_find_sheet(book, name, sheet)]
        for title in titles:
            table = read_table(_grid(archive, book, name, title, warn, skip_rows), warn, columns)
            if len(table.columns) == 1 and title != titles[-1]:
                warn(
                    f"{name}: the sheet '{title}' is read, and it has only one column. If the "
                    f"table is on another sheet, such as '{titles[titles.index(title) + 1]}', "
                    "move that one to the front or name it with `sheet`."
                )
            if table.columns:
                return table
    return Table(tuple, length=0, columns=())


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
    try:
        yield
    except (*damage, CalamineError, ParseError, LookupError, ValueError, OverflowError) as error:
        raise broken(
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
    raise broken(name, f"there is no sheet '{sheet}'. Choose from: {', '.join(book.sheet_names)}.")


def _grid(
    archive: zipfile.ZipFile, book: CalamineWorkbook, name: str, title: str, warn: Warn, skip: int
) -> Grid:
    def place(line: int) -> str:
        return f"{name}:{line} (sheet '{title}')"

    audit = audit_sheet(archive, title, place)
    sheet = book.get_sheet_by_name(title)
    for (top, left), (_, right) in sheet.merged_cell_ranges or ():
        if left == right:
            warn(
                f"{place(top + 1)}: a cell is merged over several rows, and only the first of "
                "them gets its value. If each should, unmerge it and fill them all."
            )
            break
    return Grid(lambda: islice(_rows(sheet, audit, place), skip, None), place)


def _rows(sheet: CalamineSheet, audit: Audit, place: Callable[[int], str]) -> Iterator[Row]:
    if sheet.start is None:
        return
    # calamine gives the empty rows above the cells, but not the empty columns to their left.
    margin = [""] * sheet.start[1]
    for line, values in enumerate(sheet.iter_rows(), 1):
        cells = [*margin, *map(_plain, values)]
        if any(type(cell) is str and len(cell) > CELL_LIMIT for cell in cells):
            raise broken(place(line), CELL_TOO_LONG)
        if any(type(values[n - len(margin)]) is time for n in audit.negatives.get(line, ())):
            raise broken(place(line), _BEFORE_1900)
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
