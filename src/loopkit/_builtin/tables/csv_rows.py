"""Splits the lines of a CSV file into rows of cells."""

import importlib.util
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import attrs

from loopkit._builtin.tables.cells import Row, Unended, Verbatim, mostly
from loopkit._builtin.tables.csv_writer import csv_line, marked, unescaped
from loopkit._builtin.tables.text_file import CELL_LIMIT, CELL_TOO_LONG
from loopkit._builtin.tables.totals import may_be_total


class BadRow(Exception):
    """The row that starts on `line` cannot be split.

    `lines` is its text as far as it was read, and `is_open` says that the text ends inside a cell.
    """

    def __init__(self, line: int, lines: list[str], parser_error: str) -> None:
        self.line = line
        self.lines = lines
        self.is_open = "end of data" in parser_error
        mend = 'the cell with a quote, and double each quote inside it, as in "a 5"" nail".'
        if "field limit" in parser_error:
            message = f"a quote is not closed, or {CELL_TOO_LONG}" if lines[1:] else CELL_TOO_LONG
        elif self.is_open:
            message = f"a quoted cell is not closed. If the file is not cut off, end {mend}"
        else:
            message = f"a quoted cell is not closed, or goes on after its closing quote. End {mend}"
        super().__init__(message)


@attrs.frozen
class Dialect:
    """How a file is spelt.

    With `bare_quotes`, a quote is a character like any other. With `has_marks`, quotes round every
    cell of a row are the mark of `csv.write`.
    """

    separator: str
    trim: bool = True
    unescape_formulas: bool = False
    bare_quotes: bool = False
    has_marks: bool = False


def split(lines: Iterable[str], dialect: Dialect, first_line: int) -> Iterator[Row]:
    """Yield the rows of these lines, blank ones too. Raises `BadRow`."""
    trim, unescape, has_marks = dialect.trim, dialect.unescape_formulas, dialect.has_marks
    for line, cells, source in _records(lines, dialect, first_line):
        text = source[0] if len(source) == 1 else "".join(source)
        is_marked = has_marks and text[:1] == '"' and _is_marked(cells, text, dialect, line)
        if not is_marked:
            if cells == [""] and '"' in text:
                continue  # A lone column's empty value sets no title apart, as a blank row does.
            if trim:
                cells = list(map(str.strip, cells))
            elif "".join(cells).isspace():
                cells = []
        if unescape and "'" in text:
            cells = list(map(unescaped, cells))
        if is_marked:
            yield line, Verbatim(cells)
        else:
            yield line, cells if text.endswith(("\n", "\r")) else Unended(cells)


def _is_marked(cells: list[str], text: str, dialect: Dialect, line: int) -> bool:
    if text != marked(cells, dialect.separator):
        return False
    # A first row such as `"Jan 3, 2025","1,200"` needs all its quotes, so they are no mark.
    return line > 1 or not all(dialect.separator in cell for cell in cells)


def is_from_writer(sample: list[str], separator: str) -> bool:
    """Return whether `csv.write` would spell the first lines of a file in just this way."""
    if separator not in ",\t":
        return False
    names: list[str] = []
    with suppress(BadRow):  # The sample may end inside a cell.
        for line, cells, source in _records(sample, Dialect(separator, trim=False), 1):
            text, names = "".join(source), names or cells
            if not cells or len(cells) != len(names):
                return False
            if text != csv_line(cells, separator, is_header=line == 1):
                may_be_marked = cells == names or may_be_total(cells)
                if not may_be_marked or text != marked(cells, separator):
                    return False
    return True


def has_bare_quotes(lines: Iterable[str], tabs: int) -> bool:
    """Return whether a tab-separated file has a quote that cannot be meant to enclose a cell.

    Many programs write such files without any quoting. `tabs` is the number in a whole row.
    """
    is_quoted = False
    try:
        for _, cells, source in _records(lines, Dialect("\t"), 1):
            if len(source) > 1:
                whole = [text.count("\t") == tabs for text in source if not text.isspace()]
                if whole[0] and mostly(whole) and "".join(source) != marked(cells, "\t"):
                    return not is_quoted
                is_quoted = True
            elif '""' in source[0]:
                is_quoted = is_quoted or '"' in "".join(cells)
    except BadRow as error:
        return not is_quoted and error.lines[0].count("\t") == tabs
    return False


def _records(
    lines: Iterable[str], dialect: Dialect, first_line: int
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield each row's line number, its cells, and the lines that it was read from."""
    padding, trim = _padding(dialect.separator), dialect.trim and not dialect.bare_quotes
    rest, line, separator = iter(lines), first_line, dialect.separator
    source: list[str] = []
    has_begun = False

    def next_line() -> str:
        """Give the parser the line that starts a row, and then those that it needs to end it."""
        nonlocal has_begun
        if has_begun:
            source.append(next(rest))
        text, has_begun = source[-1], True
        return padding.sub(r"\1", text) if trim and '" ' in text else text

    parser = _parser()
    reader = parser.reader(
        iter(next_line, None),
        delimiter=dialect.separator,
        skipinitialspace=trim,
        quoting=parser.QUOTE_NONE if dialect.bare_quotes else parser.QUOTE_MINIMAL,
        strict=True,  # A lenient parser would let one stray quote swallow the rows after it.
    )
    # The parser takes several times as long as `split`, and does no more for a line without quotes.
    longest = 0 if separator == " " else CELL_LIMIT
    try:
        for text in rest:
            source = [text]
            if '"' not in text and 2 < len(text) <= longest:
                yield line, text.rstrip("\r\n").split(separator), source
            else:
                has_begun = False
                yield line, next(reader), source
            line += len(source)
    except parser.Error as error:
        raise BadRow(line, source, str(error)) from None


def _padding(separator: str) -> re.Pattern[str]:
    """Match the space in `"a" ,b`, which the strict parser refuses and trimming would remove."""
    return re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(separator)}|[\r\n]|\Z)')


@cache
def _parser() -> Any:
    """Load a private copy of the `csv` module's engine.

    The limit on a cell's size is a setting of that module, and the host application's copy is
    not ours to change.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(CELL_LIMIT)
    return module
