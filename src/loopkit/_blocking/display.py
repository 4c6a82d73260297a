"""What a blocking `map` shows: its bar, and the warnings that no one else would hear."""

import html
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from loopkit._display import text
from loopkit._display.causes import Causes
from loopkit._display.loops import Loops, Reading, figures
from loopkit._display.progress import Bars
from loopkit._events import Event, Logged, LoopStarted

_SECONDS_BETWEEN_FRAMES = 0.25


class Display:
    """Only the main thread has a bar, so that a `map` within another one draws none."""

    def __init__(self, has_bar: bool) -> None:
        self.listeners: dict[type[Event], Callable[[Any], None]] = {
            Logged: self._log,
            LoopStarted: self._follow,
        }
        self._loops, self._failures, self._first_failure = Loops(), Causes(), ""
        self._bars: Bars | None = None
        self._cell: _Cell | None = None
        self._has_terminal = False
        if has_bar and threading.current_thread() is threading.main_thread():
            self._has_terminal = text.is_terminal(sys.stderr)
            shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
            self._cell = _Cell() if hasattr(shell, "kernel") else None

    def _follow(self, event: LoopStarted) -> None:
        if event.verbosity == "silent":
            self._cell, self._has_terminal = None, False
        self._loops.add(event, monotonic())
        if self._has_terminal and not (self._bars or self._cell):
            self._bars = Bars(self._loops, self._failures, list)

    def _log(self, event: Logged) -> None:
        """An error comes to the caller as `RunFailed`."""
        if event.level == "warning" and not event.quiet:
            if event.cause is None:
                text.warn(event.message)
            else:
                self._failures.add(event.cause, event.message, str)
                self._first_failure = self._first_failure or event.message

    def tick(self) -> None:
        if self._cell and (readings := self._loops.active(monotonic())):
            self._cell.show(readings[0], is_last=False)

    def close(self) -> None:
        if self._bars:
            self._bars.close()
        if self._cell and (readings := self._loops.all()):
            self._cell.show(readings[0], is_last=True)

    def tell_of_failures(self) -> None:
        readings = self._loops.all()
        if failed := readings and readings[0].progress.failed:
            gave = f"{text.counted(failed, 'item')} failed, and gave None."
            text.warn(f"{gave} First, {self._first_failure}")


class _Cell:
    """A bar in a notebook, which any front end can show. It stays once the loop has ended."""

    def __init__(self) -> None:
        self._shown: Any = None
        self._due = 0.0

    def show(self, reading: Reading, is_last: bool) -> None:
        if monotonic() < self._due and not is_last:
            return
        self._due = monotonic() + _SECONDS_BETWEEN_FRAMES
        line, total = ", ".join(filter(None, figures(reading).values())), reading.progress.total
        share = f' value="{reading.done}" max="{total}"' if total else ""
        forms = {
            "text/plain": line,
            "text/html": f'<progress{share} style="width: 20em"></progress> {html.escape(line)}',
        }
        if self._shown:
            self._shown.update(forms, raw=True)
        else:
            display = sys.modules["IPython"].display.display
            self._shown = display(forms, raw=True, display_id=True)
