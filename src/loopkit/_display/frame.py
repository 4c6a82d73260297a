"""Draws one frame of the progress bars."""

import os
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.text import Text

from loopkit._display import text
from loopkit._display.causes import Causes
from loopkit._display.loops import Reading, figures

_STYLES = {
    "name": "bold", "bar": "", "done": "", "failed": "red", "retrying": "yellow", "rate": "dim",
    "left": "cyan",
}  # fmt: skip
_GAP = "  "
_NARROWEST_BAR, _USUAL_BAR, _WIDEST_BAR = 6, 12, 40
_USUAL_FIGURES = 72
_WIDEST_NAME = 24
_CAUSES_SHOWN = 3
_USUAL_SIZE = os.terminal_size((80, 24))


def draw(
    readings: list[Reading], failures: Causes, terminal: TextIO, holds: Iterable[str] = ()
) -> str:
    """Return lines that fit the terminal, and take up no more than half of its height."""
    size = os.get_terminal_size(terminal.fileno())
    # A line that reaches the last column wraps on some terminals.
    width, height = (size.columns or _USUAL_SIZE.columns) - 1, size.lines or _USUAL_SIZE.lines
    colours = text.has_colour(terminal)
    console = Console(file=terminal, width=width, color_system="standard" if colours else None)
    lines = _loop_lines(readings, width, console.options.ascii_only)
    lines += [Text(text.one_line(it), "yellow") for it in holds]
    for cause in failures.commonest(_CAUSES_SHOWN):
        lines.append(Text.assemble((f"{cause.count:,} x ", "red"), text.one_line(cause.message)))
    if len(lines) > (most := max(height // 2, 2)):
        lines[most - 1 :] = [Text(f"and {len(lines) - most + 1} more", "dim")]
    with console.capture() as captured:
        console.print(Text("\n").join(lines), no_wrap=True, overflow="crop", end="")
    return captured.get()


def _loop_lines(readings: list[Reading], width: int, is_ascii: bool) -> list[Text]:
    """Set the figures in columns. On a narrow terminal the bars shrink, and then columns go."""
    rows = [_cells(reading) for reading in readings]
    top = [row for row, reading in zip(rows, readings, strict=True) if not reading.loops]
    widths = {key: max((row[key].cell_len for row in top), default=0) for key in _STYLES}
    widths["name"] = max(row["name"].cell_len for row in rows)
    # Not all the room that there is, or the bars would jump as the figures beside them change.
    usual = min(max(width - widths["name"] - _USUAL_FIGURES, _USUAL_BAR), _WIDEST_BAR)
    for key in ("rate", "retrying"):
        if _room(width, widths) < _NARROWEST_BAR:
            widths[key] = 0
    has_bars = any(it.progress.total and not it.loops for it in readings)
    if has_bars and _room(width, widths) >= _NARROWEST_BAR:
        widths["bar"] = min(usual, _room(width, widths))
    lines = []
    for reading, row in zip(readings, rows, strict=True):
        row["name"].align("left", widths["name"])
        if not reading.loops:
            if reading.progress.total:
                row["bar"] = _bar(reading, widths["bar"], is_ascii)
            for key, cell in row.items():
                cell.align("right", widths[key])
        lines.append(Text(_GAP).join(cell for cell in row.values() if cell))
    return lines


def _room(width: int, widths: dict[str, int]) -> int:
    return width - sum(size + len(_GAP) for size in widths.values() if size)


def _cells(reading: Reading) -> dict[str, Text]:
    spelt = {"name": text.one_line(reading.step, _WIDEST_NAME), "bar": "", **figures(reading)}
    styles = _STYLES | {"name": "dim", "done": "dim"} if reading.loops else _STYLES
    return {key: Text(spelt[key], style) for key, style in styles.items()}


def _bar(reading: Reading, width: int, is_ascii: bool) -> Text:
    """The share that failed is red, and shows from the first failure."""
    total, (full, empty) = reading.progress.total or 1, "#-" if is_ascii else "━─"
    failed = min(-(-width * reading.progress.failed // total), width)
    done = max(min(round(width * reading.done / total), width), failed)
    return Text.assemble(
        (full * (done - failed), "green"), (full * failed, "red"), (empty * (width - done), "dim")
    )
