"""Turns a CSV file into rows of cells, with the separator that fits it best."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from loopkit import Table
from loopkit._builtin.tables.cells import Row, mostly
from loopkit._builtin.tables.csv_rows import BadRow, Dialect, has_bare_quotes, is_from_writer, split
from loopkit._builtin.tables.grid import Grid, Warn
from loopkit._builtin.tables.header import find_header, head_of
from loopkit._builtin.tables.layout import read_table
from loopkit._builtin.tables.text_file import TextFile, content_error, option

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
    unescape_formulas: bool = True,
    all_rows: bool = False,
) -> Table:
    """Check the whole file, and return a table that streams it again on each pass."""
    opened = file.lines()
    first = list(islice(opened, 1))
    if declared := _SEPARATOR_LINE.fullmatch("".join(first)):
        delimiter, skip_rows = delimiter or declared[2], max(skip_rows, 1)

    def lines() -> Iterator[str]:
        return islice(file.lines(), skip_rows, None)

    sample = _sample(islice(chain(first, opened), skip_rows, None))
    del opened  # This closes the file.
    separator = delimiter or _choose_separator(file, sample, skip_rows, columns)
    dialect = Dialect(
        separator,
        trim,
        unescape_formulas,
        bare_quotes=_has_bare_quotes(lines(), sample, separator),
        has_marks=is_from_writer(sample, separator),
    )
    lacks_first_name = columns is None and _lacks_first_name(sample, separator)

    def rows() -> Iterator[Row]:
        cut = split(lines(), dialect, skip_rows + 1)
        try:
            if lacks_first_name:
                yield from ((line, ["", *names]) for line, names in islice(cut, 1))
            yield from cut
        except BadRow as error:
            raise content_error(f"{file.name}:{error.line}", str(error)) from None

    grid = Grid(
        rows=rows,
        place=lambda line: f"{file.name}:{line}",
        on_warning=warn,
        advice=f'A cell that holds {separator!r} needs quotes, as in "12{separator}5". '
        f"If that is not the separator, give {option('delimiter')}.",
    )
    return read_table(grid, columns, all_rows)


def _sample(lines: Iterator[str]) -> list[str]:
    sample = []
    size = count = 0
    for line in lines:
        sample.append(line)
        size, count = size + len(line), count + (not line.isspace())
        if size > _SAMPLE_SIZE or count > _SAMPLE_LINES:
            break
    return sample


def _has_bare_quotes(lines: Iterable[str], sample: list[str], separator: str) -> bool:
    if separator != "\t":
        return False
    # A line with a quote may be only a part of a row.
    whole = [line for line in sample if "\t" in line and '"' not in line] or sample[:1]
    tabs = Counter(line.count("\t") for line in whole)
    return any(tabs) and has_bare_quotes(lines, max(tabs))


def _lacks_first_name(sample: list[str], separator: str) -> bool:
    """Recognise R's `write.table`, whose header has no cell above the row numbers.

    Its quotes or tabs tell it from `id,price` above `1,4,20`, which has a decimal comma.
    """
    if len(sample) < 2 or not sample[1].startswith((f'"1"{separator}', "1\t")):
        return False
    rows = [cells for _, cells in _try_separator(sample, separator).rows if cells]
    if len(rows) < 2 or not any(cells[-1] for cells in rows[1:]):
        return False
    return all(len(cells) == len(rows[0]) + 1 and cells[0].isdecimal() for cells in rows[1:])


def _choose_separator(
    file: TextFile, sample: list[str], skip: int, columns: Sequence[str] | None
) -> str:
    text = "".join(sample)
    present = [mark for mark in SEPARATORS if mark in text]
    if present in ([], [","]):
        return ","
    candidates = {mark: _try_separator(sample, mark) for mark in present}
    scores = {
        mark: score
        for mark, candidate in candidates.items()
        if (score := _score(candidate, columns))
    }
    if not scores:
        return next(
            (mark for mark, candidate in candidates.items() if _splits_most(candidate)), ","
        )
    if "\t" in scores and file.suffix.startswith(".tsv"):
        return "\t"
    best, *rivals = (mark for mark, score in scores.items() if score == max(scores.values()))
    if rivals:
        raise content_error(
            f"{file.name}:{skip + 1}",
            f"the separator could be {best!r} or {rivals[0]!r}. Say which with "
            f"{option('delimiter')}, or in a first line such as `sep=;`.",
        )
    return best


class _Candidate(NamedTuple):
    """The first rows under one separator. A wrong one often makes nonsense of the quotes."""

    rows: list[Row]
    broke: bool


def _try_separator(sample: list[str], separator: str) -> _Candidate:
    dialect = Dialect(separator, bare_quotes=_has_bare_quotes(sample, sample, separator))
    rows: list[Row] = []
    try:
        rows.extend(split(sample, dialect, 1))
    except BadRow as error:
        # The sample may end inside a cell.
        return _Candidate(rows, broke=not (error.is_open and len(sample) > _SAMPLE_LINES))
    return _Candidate(rows, broke=False)


def _score(candidate: _Candidate, columns: Sequence[str] | None) -> tuple[float, ...] | None:
    """Rank a candidate, first by its share of rows that are as wide as the header.

    A reading that finds no second column has no rank.
    """
    if not (head := head_of(candidate.rows)):
        return None
    if columns is not None:
        position, width = 0, len(columns)
    else:
        position, _ = find_header(head)
        width = head[position].reach
    body = head[position:]
    share = sum(row.reach <= width <= len(row.cells) for row in body) / (
        len(body) + candidate.broke
    )
    if not share or width < 2:
        return None
    pads_title = position > 0 and len(head[0].cells) >= width
    stray_quotes = "".join(body[0].cells).count('"')
    return share, pads_title, -body[0].line, -stray_quotes, width


def _splits_most(candidate: _Candidate) -> bool:
    """Tell a separator below a lone cell from a mark that a few cells of one column hold."""
    wide = [len(cells) > 1 for _, cells in candidate.rows if cells]
    return not candidate.broke and (mostly(wide[1:] or wide) or wide[-2:] == [True, True])
