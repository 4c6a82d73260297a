"""Sets the notes at the end of a table apart from its rows."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from loopkit import as_text
from loopkit._builtin.tables.cells import (
    SAMPLE_ROWS,
    Row,
    Unended,
    Verbatim,
    column,
    column_kind,
    filled,
    is_blank,
    is_value,
    kind_of,
)

_MOST_NOTES = 200
_HEADING = re.compile(r"(data )?(source|(foot)?note|quelle|fuente|fonte|bron)s? ?:", re.IGNORECASE)
_MARK = re.compile(r"[*#©†(\[]|[-=_]{3}|[^:]{1,40}:(\s|$)")


class Notes:
    """A filter for one pass over the rows below the header.

    After it, `rows` holds the notes, and `odd_line` the first row that stands apart and looks
    unlike the others, yet is kept. In a file that is `spaced`, a blank row sets nothing apart.
    """

    def __init__(self, width: int, spaced: bool) -> None:
        self.rows: list[Row] = []
        self.odd_line = 0
        self._width = width
        self._spaced = spaced
        self._sample: list[list[Any]] = []
        self._look: _TableProfile | None = None

    def skip(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows that are neither blank nor notes."""
        after_blank, width, sample = False, self._width, self._sample
        for row in rows:
            cells = row[1]
            if is_blank(cells):
                after_blank = True
                continue
            if after_blank or self.rows or len(cells) < width:
                is_held, after_blank = self._hold_back(row, after_blank), False
                if is_held:
                    continue
                if self.rows:  # More data follows, so these were no notes.
                    self.odd_line = self.odd_line or self.rows[0][0]
                    yield from self.rows
                    self.rows = []
            if len(sample) < SAMPLE_ROWS:
                sample.append(cells)
                self._look = None
            yield row

    def _hold_back(self, row: Row, after_blank: bool) -> bool:
        """Hold the row back, if it starts the notes or goes on with them."""
        line, cells = row
        if not self._sample or type(cells) is Verbatim or len(self.rows) >= _MOST_NOTES:
            return False
        look = self._look = self._look or _TableProfile(self._sample)
        if self.rows:
            is_note = look.is_marked(cells) or look.is_odd(cells)
        elif after_blank and not self._spaced and look.is_odd(cells):
            if not (is_note := look.is_marked(cells) or look.is_prose(cells)):
                self.odd_line = self.odd_line or line
        else:
            # A short line without an end may be a row that is cut off.
            is_short = len(cells) < self._width and type(cells) is not Unended
            is_note = look.is_marked(cells) and (has_heading(cells) or is_short)
        if is_note:
            self.rows.append(row)
        return is_note


def has_heading(cells: list[Any]) -> bool:
    """Return whether a row starts with a word such as `Source:`."""
    return bool(_HEADING.match(_first_text(cells)))


class _TableProfile:
    """What the first rows of a table are like."""

    def __init__(self, rows: list[list[Any]]) -> None:
        positions = range(max(map(len, rows)))
        self._fewest = min(len(filled(cells)) for cells in rows)
        self._values = {n for n in positions if is_value(column_kind(rows, n))}
        self._words = {n: max(map(_words, column(rows, n)), default=1) for n in positions}
        self._marks = any(_MARK.match(_first_text(cells)) for cells in rows)

    def is_odd(self, cells: list[Any]) -> bool:
        """Return whether a row is far emptier than these, or has text where they have values."""
        return 2 * len(filled(cells)) <= self._fewest or self._has_text_for_value(cells)

    def is_marked(self, cells: list[Any]) -> bool:
        """Return whether a row starts as notes do, and these rows do not."""
        return not self._marks and bool(_MARK.match(_first_text(cells)) or has_heading(cells))

    def is_prose(self, cells: list[Any]) -> bool:
        """Return whether a row is a cell or two of text that its columns would not hold."""
        if len(filled(cells)) >= min(self._fewest, 3):
            return False
        is_wordy = any(_words(cell) > self._words.get(n, 1) for n, cell in enumerate(cells))
        return is_wordy or self._has_text_for_value(cells)

    def _has_text_for_value(self, cells: list[Any]) -> bool:
        return any(kind_of(cells[n]) == "text" for n in self._values if n < len(cells))


def _first_text(cells: list[Any]) -> str:
    return as_text(next((cell for cell in cells if cell != ""), ""))


def _words(cell: Any) -> int:
    return len(cell.split()) if kind_of(cell) == "text" and isinstance(cell, str) else 1
