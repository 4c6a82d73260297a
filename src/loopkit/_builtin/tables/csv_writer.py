"""Writes rows as CSV that reads back the same, and that a spreadsheet will not run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TextIO

from loopkit import ActionError, Table, as_text

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠].", re.DOTALL)
_NUMBER_OR_PHONE = re.compile(
    r"\s*(?:[-+][.,]?\d[\d\s.,']*(?:[eE][-+]?\d+|%)?|\+\(?\d[\d\s()./-]*(?:(?:x|ext\.?) ?\d+)?)"
)
_ANY_SEPARATOR = re.compile(r'["\r\n,;\t|]')


class Written(NamedTuple):
    """How many rows were written, and how many cells got a `'` in front."""

    rows: int
    escaped: int


def columns_of(rows: Iterable[Any]) -> list[Any]:
    """Give every column that a row has, in order of appearance. This costs a pass."""
    columns: dict[Any, Any] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | Mapping):
            raise ActionError(
                f"row {number} is not a mapping, so its cells have no column names. "
                "Write each row as {column: value}.",
                retry=False,
            )
        columns.update(row)
    return list(columns or (rows.columns if isinstance(rows, Table) else ()))


def write_csv(
    stream: TextIO,
    rows: Iterable[Mapping[Any, Any]],
    columns: Sequence[Any],
    *,
    separator: str = ",",
    escape_formulas: bool = True,
) -> Written:
    """Write a header and the rows, each ended by a newline. Without columns, write nothing.

    A cell that a row lacks is empty. Open a file for this with `newline=""`.
    """
    escaped = 0

    def spell(value: Any, needs_quotes: re.Pattern[str]) -> str:
        nonlocal escaped
        text = as_text(value)
        if escape_formulas and _is_formula(text) and not isinstance(value, int | float | Decimal):
            text, escaped = f"'{text}", escaped + 1
        return '"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text

    def write(cells: Iterable[Any], needs_quotes: re.Pattern[str]) -> None:
        line = separator.join([spell(cell, needs_quotes) for cell in cells])
        stream.write(f"{line}\n" if line else '""\n')

    if not columns:
        return Written(0, 0)
    # Readers find the separator from the header, and in a single column from the rows as well.
    write(columns, _ANY_SEPARATOR)
    in_rows = re.compile(f'["\r\n{re.escape(separator)}]') if len(columns) > 1 else _ANY_SEPARATOR
    count = 0
    for row in rows:
        write(map(row.get, columns), in_rows)
        count += 1
    return Written(count, escaped)


def unescaped(cell: str) -> str:
    """Take off the `'` that `write_csv` puts before a formula, and no other."""
    return cell[1:] if cell[:1] == "'" and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER_OR_PHONE.fullmatch(text)
