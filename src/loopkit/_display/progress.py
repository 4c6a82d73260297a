"""Shows how far a run's loops are: as bars on a terminal, else as a line now and then.

A thread looks at the loops' counts, so an item costs nothing, and the display lives on while an
action holds the event loop.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import groupby
from time import monotonic
from typing import Any, TextIO

from loopkit._display import text
from loopkit._display.causes import Causes
from loopkit._display.loops import Loops, Reading, figures

_FIRST_BARS, _BETWEEN_BARS = 0.4, 0.125
_FIRST_LINE, _MOST_BETWEEN_LINES = 5.0, 60.0
_ERASE_BELOW = "\r\x1b[J"
_MOST_HELD_CHARACTERS = 2**16


Holds = Callable[[], list[str]]


def display(loops: Loops, failures: Causes, holds: Holds) -> "Bars | Lines":
    return Bars(loops, failures, holds) if text.is_terminal(sys.stderr) else Lines(loops, holds)


class Ticker:
    """Calls `tick` after `first` seconds, and again after as many as each call gives."""

    def __init__(self, first: float, tick: Callable[[], float]) -> None:
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(first, tick), daemon=True)
        self._thread.start()

    def _run(self, wait: float, tick: Callable[[], float]) -> None:
        while not self._is_stopped.wait(wait):
            wait = tick()

    def stop(self) -> None:
        self._is_stopped.set()
        self._thread.join()


class Lines:
    """Progress for a file or a pipe. The lines come further and further apart."""

    def __init__(self, loops: Loops, holds: Holds) -> None:
        self._loops, self._holds, self._wait = loops, holds, _FIRST_LINE
        self._ticker = Ticker(self._wait, self._tick)

    def _tick(self) -> float:
        if readings := self._loops.active(monotonic()):
            text.write_stderr(f"{plain_line(readings, self._holds())}\n")
            self._wait = min(self._wait * 2, _MOST_BETWEEN_LINES)
        return self._wait

    def close(self) -> None:
        self._ticker.stop()


def plain_line(readings: list[Reading], holds: Iterable[str] = ()) -> str:
    parts = (
        f"{text.one_line(it.step)}: {', '.join(filter(None, figures(it).values()))}"
        for it in readings[:8]
    )
    return "; ".join([*parts, *map(text.one_line, holds)])


class Bars:
    """Progress for a terminal. All that Python writes to the terminal passes through here.

    While bars are up, that text is held until the next frame. rich's own `Live` draws a frame for
    each line, which would make a loop that prints many times as slow. Between frames the cursor
    rests above the bars, so that neither a new width nor another program's text gets lines erased.
    """

    def __init__(self, loops: Loops, failures: Causes, holds: Holds) -> None:
        self._loops, self._failures, self._holds = loops, failures, holds
        self._streams: tuple[TextIO, TextIO] = sys.stdout, sys.stderr
        self._terminal = sys.stderr
        self._held: list[tuple[TextIO, str]] = []
        self._held_characters = 0
        self._is_up = self._is_mid_line = False
        self._lock = threading.RLock()
        sys.stdout, sys.stderr = (
            _Diverted(it, self._write) if text.is_terminal(it) else it for it in self._streams
        )
        self._ticker = Ticker(_FIRST_BARS, self._tick)

    def _write(self, stream: TextIO, written: str) -> None:
        with self._lock:
            self._held.append((stream, written))
            self._held_characters += len(written)
            if not self._is_up or self._held_characters > _MOST_HELD_CHARACTERS:
                self._show("")

    def _tick(self) -> float:
        frame = ""
        if (readings := self._loops.active(monotonic())) and self._is_in_foreground():
            from loopkit._display.frame import draw

            frame = draw(readings, self._failures, self._terminal, self._holds())
        with self._lock:
            self._show(frame)
        return _BETWEEN_BARS

    def _is_in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._terminal.fileno()) == os.getpgrp()
        except OSError:  # It is not this process's own terminal, so no shell has a prompt on it.
            return True

    def _show(self, frame: str) -> None:
        """Replace the bars with the text that was held, and then with `frame`."""
        pieces = [(self._terminal, _ERASE_BELOW)] * self._is_up + self._held
        if last := next((written for _, written in reversed(self._held) if written), ""):
            self._is_mid_line = not last.endswith("\n")
        self._held, self._held_characters = [], 0
        self._is_up = bool(frame) and not self._is_mid_line
        if self._is_up:
            height = frame.count("\n") + 1
            pieces.append((self._terminal, f"\n{frame}\r\x1b[{height}A"))
        for stream, group in groupby(pieces, key=lambda piece: piece[0]):
            try:
                stream.write("".join(written for _, written in group))
                stream.flush()
            except OSError:  # The terminal has gone.
                text.discard(stream)

    def close(self) -> None:
        self._ticker.stop()
        with self._lock:
            self._show("")
        sys.stdout, sys.stderr = self._streams


class _Diverted:
    """Stands in for a stream, and gives its text to `write`."""

    def __init__(self, stream: TextIO, write: Callable[[TextIO, str], None]) -> None:
        self._stream, self._write = stream, write

    def write(self, written: str) -> int:
        if not isinstance(written, str):  # click tries bytes, to learn what kind of stream this is.
            raise TypeError(f"write() argument must be str, not {type(written).__name__}")
        self._write(self._stream, written)
        return len(written)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
