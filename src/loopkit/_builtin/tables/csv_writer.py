"""Writes rows as CSV that reads back the same, and that a spreadsheet will not run.

A row that the reader would trim, leave out or refuse is marked by quotes round every cell. To any
other program, those quotes mean nothing.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain, islice, pairwise
from typing import Any, TextIO

from loopkit import ActionError, Table, as_text

# Apostrophes before a formula get one more, or else reading would take the first one off.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[-+=@－＋＝＠].)", re.DOTALL)
_NUMBER_OR_PHONE = re.compile(
    r"'*\s*(?:[-+][.,]?\d[\d\s.,']*(?:[eE][-+]?\d+|%)?|\+\(?\d[\d\s()./-]*(?:(?:x|ext\.?) ?\d+)?)"
)
_ANY_SEPARATOR = re.compile(r'["\r\n,;\t|]')
_NEEDS_QUOTES = {",": re.compile(r'["\r\n,]'), "\t": re.compile(r'["\r\n\t]')}
_LINE_BREAK = re.compile(r"[\r\n]")


def with_all_columns(rows: Table) -> Table:
    """Give a table every column that a row has, in order of appearance. This costs a pass."""
    columns: dict[Any, Any] = {}
    number = 0
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise ActionError(
                f"row {number} is not a mapping, so its cells have no column names. "
                "Write each row as {column: value}.",
                retry=False,
            )
        columns.update(row)
    return Table(
        rows.__iter__, length=number, columns=[*(columns or rows.columns)], types=rows.types
    )


def write_csv(
    stream: TextIO,
    rows: Iterable[Mapping[Any, Any]],
    columns: Sequence[Any],
    *,
    separator: str = ",",
    escape_formulas: bool = True,
) -> int:
    """Write a header and the rows, each ended by a newline. Without columns, write nothing.

    A cell that a row lacks is empty. Open a file for this with `newline=""`. Returns how many cells
    got a `'` in front.
    """
    from loopkit._builtin.tables import header, totals

    escaped = 0

    def format_cell(value: Any) -> str:
        nonlocal escaped
        text = value if type(value) is str else as_text(value)
        if text[:1].isalnum() or not escape_formulas:
            return text
        if _is_formula(text) and not isinstance(value, int | float | Decimal):
            text, escaped = f"'{text}", escaped + 1
        return text

    if not columns:
        return 0
    names = list(map(format_cell, columns))
    # Most cells need no look, and a call for each would take a third of the time.
    texts = (
        [
            it
            if type(it) is str and it[:1].isalnum()
            else ""
            if it is None
            else str(it)
            if type(it) is int
            else format_cell(it)
            for it in map(row.get, columns)
        ]
        for row in rows
    )
    first = list(islice(texts, header.HEAD_ROWS))
    as_read = [list(map(unescaped, cells)) for cells in first] if escaped else first
    if header.is_found(names, as_read):
        stream.write(csv_line(names, separator, is_header=True))
    else:
        stream.write(marked(names, separator))
    for count, (cells, following) in enumerate(pairwise(chain(first, texts, [[]])), 1):
        needs_mark = cells == names or (not following and count > 1 and totals.may_be_total(cells))
        stream.write(marked(cells, separator) if needs_mark else csv_line(cells, separator))
    return escaped


def csv_line(cells: list[str], separator: str, is_header: bool = False) -> str:
    """Return a row's line, with the quotes that it needs wherever it stands."""
    if not any(cells) or cells != list(map(str.strip, cells)):
        return marked(cells, separator)
    # Readers find the separator from the header, and in a single column from the rows as well.
    needs_quotes = _ANY_SEPARATOR if is_header or len(cells) == 1 else _NEEDS_QUOTES[separator]
    if not needs_quotes.search(content := "".join(cells)):
        return separator.join(cells) + "\n"
    if separator == "\t" and "\t" in content and _LINE_BREAK.search(content):
        return marked(cells, separator)  # It could pass for two rows with a bare quote each.
    return separator.join([_quoted(it) if needs_quotes.search(it) else it for it in cells]) + "\n"


def marked(cells: list[str], separator: str) -> str:
    """Return a row's line with every cell in quotes."""
    return separator.join(map(_quoted, cells)) + "\n"


def unescaped(cell: str) -> str:
    """Take off the `'` that `write_csv` puts before a formula, and no other."""
    return cell[1:] if cell[:1] == "'" and _is_formula(cell[1:]) else cell


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER_OR_PHONE.fullmatch(text)
