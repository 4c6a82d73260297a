"""Writes a table as a workbook. A value that a cell of its type would change goes in as text."""

import tempfile
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from loopkit import Table, TableFile, as_text
from loopkit._builtin.tables.package import AUTHOR, WRITTEN
from loopkit._builtin.tables.text_file import content_error

_MOST_ROWS, _MOST_COLUMNS = 1_048_576, 16_384
_TEXT_IS_CUT = -2
_DIGITS = 15
# Spreadsheets disagree on the days before this one, as Excel takes 1900 for a leap year.
_FIRST_DAY = date(1900, 3, 1)
_WIDTH = 19  # A narrower column would show a datetime as ###.
_REMEDY = "Write the table as .csv, .jsonl or .parquet."


def write_workbook(file: TableFile, rows: Table) -> None:
    if len(rows) >= _MOST_ROWS or len(rows.columns) > _MOST_COLUMNS:
        raise content_error(
            file.name,
            f"a workbook holds {_MOST_ROWS:,} rows with its header, and {_MOST_COLUMNS:,} columns. "
            f"This table has {len(rows):,} rows and {len(rows.columns):,} columns. {_REMEDY}",
        )
    with tempfile.TemporaryDirectory(prefix="loopkit-") as folder, file.path.open("wb") as stream:
        book = Workbook(stream, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        book.set_properties({"author": AUTHOR, "created": WRITTEN})
        sheet = book.add_worksheet()
        try:
            _fill(book, sheet, file, rows)
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            sheet.row_data_fh.close()


def _fill(book: Any, sheet: Any, file: TableFile, rows: Table) -> None:
    names = rows.columns
    styles = {
        date: book.add_format({"num_format": "yyyy-mm-dd"}),
        datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
    }

    def write(line: int, position: int, value: Any) -> None:
        kind = type(value)
        if kind is bool:
            sheet.write_boolean(line, position, value)
        elif kind in (int, float, Decimal) and _is_exact_number(value):
            sheet.write_number(line, position, float(value))
        elif kind in styles and _is_exact_date(value):
            # A cell holds milliseconds, and rounding could move it to the next day.
            cut = (
                value.replace(microsecond=value.microsecond // 1000 * 1000)
                if kind is datetime
                else value
            )
            sheet.write_datetime(line, position, cut, styles[kind])
        elif sheet.write_string(line, position, _encodable(as_text(value))) == _TEXT_IS_CUT:
            raise content_error(
                file.name,
                f"the cell of row {line:,} in the column '{as_text(names[position])[:80]}' is "
                f"longer than the 32,767 characters that a workbook holds. {_REMEDY}",
            )

    sheet.set_column(0, max(len(names) - 1, 0), _WIDTH)
    sheet.freeze_panes(1, 0)
    for position, name in enumerate(names):
        write(0, position, as_text(name))
    for line, row in enumerate(rows, 1):
        for position, value in enumerate(map(row.get, names)):
            if value is not None and value == value and value != "":
                write(line, position, value)


def _encodable(text: str) -> str:
    """The library would raise this too, but only with the archive half written."""
    if not text.isascii():
        text.encode()
    return text


def _is_exact_number(value: int | float | Decimal) -> bool:
    """A spreadsheet keeps 15 digits. Those that a float has beyond them are noise."""
    if isinstance(value, float):
        return abs(value) < 1e308
    return abs(value) < 10**_DIGITS and Decimal(f"{float(value):.{_DIGITS}g}") == value


def _is_exact_date(value: date) -> bool:
    if isinstance(value, datetime):
        return value.tzinfo is None and value.date() >= _FIRST_DAY
    return value >= _FIRST_DAY
