"""Turns a CSV file into rows of cells, with the separator that fits it best."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from loopkit import ActionError, Table
from loopkit._builtin.tables.csv_writer import unescaped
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
    unescape_formulas: bool = False,
) -> Table:
    """Check the whole file, and give a table that streams it again on each pass."""
    if declared := _SEPARATOR_LINE.fullmatch(next(file.lines(), "")):
        delimiter, skip_rows = delimiter or declared[2], max(skip_rows, 1)
    separator = delimiter or _choose_separator(file, skip_rows, columns)

    def rows() -> Iterator[Row]:
        split = _split(file, separator, skip_rows, trim)
        if unescape_formulas:
            return ((line, list(map(unescaped, cells))) for line, cells in split)
        return split

    grid = Grid(
        rows=rows,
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


def _split(file: TextFile, separator: str, skip: int, trim: bool) -> Iterator[Row]:
    # The strict parser refuses the space in `"a" ,b`, which trimming would remove anyway.
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(separator)}|[\r\n]|\Z)')
    text = ""

    def unpadded() -> Iterator[str]:
        nonlocal text
        for text in islice(file.lines(), skip, None):
            yield padding.sub(r"\1", text) if trim and '" ' in text else text

    # A lenient parser would let one stray quote swallow the rows after it.
    reader = _parser().reader(unpadded(), delimiter=separator, skipinitialspace=trim, strict=True)
    line = skip + 1
    try:
        for cells in reader:
            if cells == [""] and '"' in text:
                pass  # An empty value of a lone column, which sets no title apart as a blank does.
            elif trim:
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
        raise broken(f"{file.name}:{line}", message) from None


def _sample(lines: Iterator[str]) -> list[str]:
    sample = []
    size = count = 0
    for line in lines:
        sample.append(line)
        size, count = size + len(line), count + (not line.isspace())
        if size > _SAMPLE_SIZE or count > _SAMPLE_LINES:
            break
    return sample


def _choose_separator(file: TextFile, skip: int, columns: Sequence[str] | None) -> str:
    sample = _sample(islice(file.lines(), skip, None))
    text = "".join(sample)
    present = [mark for mark in SEPARATORS if mark in text]
    if present in ([], [","]):
        return ","
    readings = {mark: _try(file, mark, skip, skip + len(sample)) for mark in present}
    fits = {mark: fit for mark, reading in readings.items() if (fit := _fit(reading, columns))}
    if not fits:
        return next((mark for mark, reading in readings.items() if _splits_most(reading)), ",")
    if "\t" in fits and file.name.lower().endswith(".tsv"):
        return "\t"
    best, *rivals = (mark for mark, fit in fits.items() if fit == max(fits.values()))
    if rivals:
        raise broken(
            f"{file.name}:{skip + 1}",
            f"the separator could be {best!r} or {rivals[0]!r}. Say which with `delimiter`, "
            "or in a first line such as `sep=;`.",
        )
    return best


class _Reading(NamedTuple):
    """The first rows under one separator. A wrong one often makes nonsense of the quotes."""

    rows: list[Row]
    broke: bool


def _try(file: TextFile, separator: str, skip: int, last_line: int) -> _Reading:
    rows = []
    try:
        for row in _split(file, separator, skip, trim=True):
            if row[0] > last_line:
                break
            rows.append(row)
    except ActionError:
        return _Reading(rows, broke=True)
    return _Reading(rows, broke=False)


def _fit(reading: _Reading, columns: Sequence[str] | None) -> tuple[float, ...] | None:
    """Rank a reading, first by its share of rows that are as wide as the header.

    A reading that finds no second column has no rank.
    """
    if not (head := head_of(reading.rows)):
        return None
    if columns is not None:
        position, width = 0, len(columns)
    else:
        position, _ = find_header(head)
        width = head[position].reach
    body = head[position:]
    share = sum(row.reach <= width <= len(row.cells) for row in body) / (len(body) + reading.broke)
    if not share or width < 2:
        return None
    pads_title = position > 0 and len(head[0].cells) >= width
    stray_quotes = "".join(body[0].cells).count('"')
    return share, pads_title, -body[0].line, -stray_quotes, width


def _splits_most(reading: _Reading) -> bool:
    """Tell a separator below a lone cell from a mark that a few cells of one column hold."""
    split = [len(cells) > 1 for _, cells in reading.rows if cells]
    return not reading.broke and (mostly(split[1:] or split) or split[-2:] == [True, True])
