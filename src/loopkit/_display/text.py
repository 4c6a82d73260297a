"""Spells counts, times and text for people, and writes them to stderr."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

import click

from loopkit._language.values import to_json
from loopkit._store.history import RunInfo, RunResult

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {
    "success": "green",
    "failure": "red",
    "error": "red",
    "warning": "yellow",
    "cancelled": "yellow",
    "interrupted": "yellow",
    "suspended": "yellow",
    "running": "cyan",
}


def printable(text: str) -> str:
    """Escape the characters with which data could steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 200) -> str:
    """Make data fit for a part of one line."""
    shown = printable(" ".join(text[: width * 4].split()))
    return shown if len(shown) <= width and len(text) <= width * 4 else f"{shown[: width - 1]}…"


def both_ends(text: str, width: int) -> str:
    """Cut out the middle of a long message, whose end often has the cause."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]} … {text[2 - width // 2 :]}"


def indented(message: str) -> str:
    """Make a message printable, so that none of its lines can pass for another message."""
    return printable(message).replace("\n", "\n    ")


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def painted(text: str, state: str, stream: TextIO) -> str:
    """Give text the colour of a status or a log level, if the stream shows colours."""
    return click.style(text, _COLOURS[state]) if state in _COLOURS and has_colour(stream) else text


def write_stderr(text: str) -> None:
    """Write what is printable already. A run goes on if nobody reads its stderr any more."""
    try:
        sys.stderr.write(text)
        sys.stderr.flush()
    except OSError:
        discard(sys.stderr)


def say(text: str) -> None:
    write_stderr(f"{printable(text)}\n")


def log(level: str, message: str) -> None:
    label = f"{painted(level.upper(), level, sys.stderr)} " if level in _COLOURS else ""
    write_stderr(f"{label}{indented(message)}\n")


def warn(message: str) -> None:
    log("warning", message)


def discard(stream: TextIO) -> None:
    """Send a broken stream nowhere, or Python would complain of it as it exits."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.{int(seconds < 9.95)}f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:,} d {hours} h"
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {rest:02} s"


def local_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


def time_taken(run: RunInfo) -> str:
    if run.started and run.ended and run.status not in ("running", "interrupted"):
        return duration((run.ended - run.started).total_seconds())
    return ""


def outcomes(counts: Mapping[str, int], success: str = "succeeded") -> str:
    """Spell a loop's counts, without those that are zero."""
    if not counts["total"]:
        return "no items"
    ended = {success: counts["succeeded"], "failed": counts["failed"], "skipped": counts["skipped"]}
    ended["unfinished"] = counts["started"] - counts["succeeded"] - counts["failed"]
    ended["not started"] = counts["total"] - sum(ended.values())
    parts = ", ".join(f"{number:,} {name}" for name, number in ended.items() if number > 0)
    return f"{counted(counts['total'], 'item')}: {parts}"


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Return rows as lines in which their cells form columns."""
    lengths = [[len(click.unstyle(cell)) for cell in row] for row in rows]
    widths = [max(column) for column in zip(*lengths, strict=True)]
    for row, own in zip(rows, lengths, strict=True):
        cells = zip(row, own, widths, strict=True)
        yield "  ".join(cell + " " * (width - length) for cell, length, width in cells).rstrip()


def json_line(value: Any) -> str:
    """JSON escapes only some of the characters that steer a terminal, so this adds the rest."""
    text = to_json(value, ensure_ascii=False)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def result_json(result: RunResult) -> str:
    fields = ("id", "pipeline", "status", "parent_id", "started", "ended", "output", "error")
    steps = {
        name: {"status": step.status, "error": step.error, "counts": step.counts}
        for name, step in result.steps.items()
    }
    return json_line({name: getattr(result, name) for name in fields} | {"steps": steps})
