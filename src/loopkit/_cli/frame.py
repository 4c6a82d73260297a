"""Draws one frame of the progress bars."""

import os
from typing import TextIO

from rich.console import Console
from rich.text import Text

from loopkit._cli import text
from loopkit._cli.causes import Causes
from loopkit._cli.loops import Reading
from loopkit._cli.progress import figures

_STYLES = ("", "red", "yellow", "dim", "cyan")
_NARROWEST_BAR, _WIDEST_BAR = 10, 40
_WIDEST_NAME = 24
_CAUSES_SHOWN = 3
_USUAL_SIZE = os.terminal_size((80, 24))


def draw(readings: list[Reading], failures: Causes, terminal: TextIO) -> str:
    """Give lines that fit the terminal, and take up no more than half of its height."""
    size = os.get_terminal_size(terminal.fileno())
    # A line that reaches the last column wraps on some terminals.
    width, height = (size.columns or _USUAL_SIZE.columns) - 1, size.lines or _USUAL_SIZE.lines
    colours = text.has_colour(terminal)
    console = Console(file=terminal, width=width, color_system="standard" if colours else None)
    lines = _loop_lines(readings, width, console.options.ascii_only)
    for cause in failures.commonest(_CAUSES_SHOWN):
        lines.append(Text.assemble((f"  {cause.count:,} x ", "red"), text.one_line(cause.message)))
    if len(lines) > (most := max(height // 2, 2)):
        lines[most - 1 :] = [Text(f"and {len(lines) - most + 1} more", "dim")]
    with console.capture() as captured:
        overflow = "crop" if console.options.ascii_only else "ellipsis"
        console.print(Text("\n").join(lines), no_wrap=True, overflow=overflow, end="")  # type: ignore[arg-type]
    return captured.get()


def _loop_lines(readings: list[Reading], width: int, is_ascii: bool) -> list[Text]:
    names = [
        Text(f"{'  ' * bool(it.loops)}{text.one_line(it.step, _WIDEST_NAME)}") for it in readings
    ]
    name_width = max(name.cell_len for name in names)
    # From the terminal's width alone, or the bar would jump as the figures beside it change.
    bar_width = min(max(width - name_width - 70, _NARROWEST_BAR), _WIDEST_BAR)
    lines = []
    for reading, name in zip(readings, names, strict=True):
        name.align("left", name_width)
        name.stylize("" if reading.loops else "bold")
        parts = [Text(*it) for it in zip(figures(reading), _STYLES, strict=True) if it[0]]
        line = Text("  ").join([name, *parts])
        room = min(bar_width, width - line.cell_len - 2)
        if reading.progress.total and not reading.loops and room >= _NARROWEST_BAR // 2:
            line = Text("  ").join([name, _bar(reading, room, is_ascii), *parts])
        lines.append(line)
    return lines


def _bar(reading: Reading, width: int, is_ascii: bool) -> Text:
    """The share that failed is red, and shows from the first failure."""
    total, (full, empty) = reading.progress.total or 1, "#-" if is_ascii else "━─"
    failed = min(-(-width * reading.progress.failed // total), width)
    done = max(min(width * reading.done // total, width), failed)
    return Text.assemble(
        (full * (done - failed), "green"), (full * failed, "red"), (empty * (width - done), "dim")
    )
