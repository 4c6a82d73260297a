"""Turns a CSV file into rows of cells, with the separator that fits it best."""

import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from loopkit import ActionError, Table
from loopkit._builtin.tables.layout import (
    Grid,
    Row,
    Warn,
    find_header,
    head_of,
    mostly,
    read_table,
)
from loopkit._builtin.tables.text_file import CELL_LIMIT, CELL_TOO_LONG, TextFile, broken

SEPARATORS = ",;\t|"

_SAMPLE_LINES = 200
_SAMPLE_SIZE = 2**20
# A spreadsheet that saves the file again may quote this line, or pad it.
_SEPARATOR_LINE = re.compile(r'("?)sep=([^\w"\r\n])\1[,;|\s]*', re.IGNORECASE)


def read_csv(
    file: TextFile,
    warn: Warn,
    *,
    delimiter: str | None = None,
    columns: Sequence[str] | None = None,
    skip_rows: int = 0,
    trim: bool = True,
) -> Table:
    """Check the whole file, and give a table that streams it again on each pass."""
    sample = _sample(file.lines(), skip_rows)
    if declared := _SEPARATOR_LINE.fullmatch(sample[0] if sample else ""):
        delimiter, skip_rows = delimiter or declared[2], max(skip_rows, 1)
    separator = delimiter or _choose_separator(file.name, sample, skip_rows, columns)
    grid = Grid(
        rows=lambda: _split(file.name, file.lines(), separator, skip_rows, trim),
        place=lambda line: f"{file.name}:{line}",
        advice=f'A cell that holds {separator!r} needs quotes, as in "12{separator}5". '
        "csv.read also takes `delimiter` and `skip_rows`.",
    )
    return read_table(grid, warn, columns)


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


def _split(name: str, lines: Iterable[str], separator: str, skip: int, trim: bool) -> Iterator[Row]:
    lines = islice(lines, skip, None)
    if trim:
        # The strict parser refuses the space in `"a" ,b`, which trimming would remove anyway.
        padding = re.compile(rf'(?<!")" +(?={re.escape(separator)}|[\r\n]|\Z)')
        lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    # A lenient parser would let one stray quote swallow the rows after it.
    reader = _parser().reader(lines, delimiter=separator, skipinitialspace=trim, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            if trim:
                yield line, list(map(str.strip, cells))
            else:
                yield line, [] if "".join(cells).isspace() else cells
            line = skip + reader.line_num + 1
    except _parser().Error as error:
        if "field limit" not in str(error):
            message = (
                "a quoted cell is not closed, or goes on after its closing quote. End it with a "
                'quote, and double each quote inside it, as in "a 5"" nail".'
            )
        elif skip + reader.line_num > line:
            message = f"a quote is not closed, or {CELL_TOO_LONG}"
        else:
            message = CELL_TOO_LONG
        raise broken(f"{name}:{line}", message) from None


def _sample(lines: Iterator[str], skip: int) -> list[str]:
    """Take the first line, which may declare the separator, and some of those after `skip`."""
    sample = list(islice(lines, 1))
    size = count = 0
    for line in islice(lines, max(skip - 1, 0), None):
        sample.append(line)
        size, count = size + len(line), count + (not line.isspace())
        if size > _SAMPLE_SIZE or count > _SAMPLE_LINES:
            break
    return sample


def _choose_separator(
    name: str, sample: list[str], skip: int, columns: Sequence[str] | None
) -> str:
    lines = sample[1:] if skip else sample
    present = [mark for mark in SEPARATORS if any(mark in line for line in lines)]
    if present in ([], [","]):
        return ","
    readings = {mark: _split_sample(lines, mark) for mark in present}
    fits = {mark: fit for mark, rows in readings.items() if (fit := _fit(rows, columns))}
    if not fits:
        return next((mark for mark, rows in readings.items() if _splits_most(rows)), ",")
    best, *rivals = (mark for mark, fit in fits.items() if fit == max(fits.values()))
    if rivals:
        raise broken(
            f"{name}:{skip + 1}",
            f"the separator could be {best!r} or {rivals[0]!r}. Say which in a first line such "
            f"as `sep={rivals[0]}`, or with `delimiter`.",
        )
    return best


def _split_sample(lines: list[str], separator: str) -> list[Row]:
    rows = []
    # The sample may end inside a quoted cell, and a wrong separator makes nonsense of quotes.
    with suppress(ActionError):
        for row in _split("", lines, separator, skip=0, trim=True):
            rows.append(row)
    return rows


def _fit(rows: list[Row], columns: Sequence[str] | None) -> tuple[float, int, int] | None:
    """Rank a reading: by its share of rows as wide as the header, then by how high that header
    stands and how wide it is. A reading that finds no second column has no rank.
    """
    if not (head := head_of(rows)):
        return None
    if columns is not None:
        position, width = 0, len(columns)
    else:
        position, _ = find_header(head)
        width = head[position].reach
    body = head[position:]
    share = sum(row.reach <= width <= len(row.cells) for row in body) / len(body)
    return (share, -body[0].line, width) if share and width > 1 else None


def _splits_most(rows: list[Row]) -> bool:
    """Tell a separator below a lone cell from a mark that a few cells of one column hold."""
    split = [len(cells) > 1 for _, cells in rows if cells]
    return mostly(split[1:] or split) or split[-2:] == [True, True]
