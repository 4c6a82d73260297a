"""What cuts work short: a `timeout`, or an action that gives up on its child."""

import asyncio
from typing import Any

_LATE = 0.005


class Deadline:
    """Cancels a task, when its time is up or on demand. `outer` is the deadline around it.

    The time stands still while all of the task's actions wait for limits.
    """

    #: Whether it stands round a `finally` step, which the end of the run does not reach.
    is_clean_up = False

    def __init__(self, outer: "Deadline | None", task: asyncio.Task[Any] | None = None) -> None:
        self.outer, self.task, self.has_expired = outer, task, False
        self._timer: asyncio.TimerHandle | None = None
        self._waiting = self._running = 0
        # uvloop's timers for a short wait cannot say when they are due.
        self._left = self._most_grace = self._due = 0.0

    def start(self, seconds: float) -> None:
        self._most_grace = seconds
        self._set_timer(seconds)

    def end(self) -> None:
        self._left = 0
        self._stop()

    def _stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def expire(self) -> None:
        assert self.task is not None
        self.has_expired = True
        self.task.cancel()

    def _set_timer(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._due = loop.time() + seconds
        self._timer = loop.call_at(self._due, self._on_timer)

    def _on_timer(self) -> None:
        """A late timer means that the process stood still, and a result may be waiting unread."""
        grace = min(asyncio.get_running_loop().time() - self._due, self._most_grace)
        self._timer, self._most_grace = None, 0
        if grace > _LATE:
            self._set_timer(grace)
        else:
            self.expire()

    def count(self, waiting: int, running: int) -> None:
        """Change the numbers of actions that wait for a limit and that run, here and around."""
        self._waiting += waiting
        self._running += running
        is_paused = self._waiting > 0 and self._running == 0
        if is_paused and self._timer:
            self._left = max(self._due - asyncio.get_running_loop().time(), 1e-9)
            self._stop()
        elif self._left and not is_paused:
            self._set_timer(self._left)
            self._left = 0
        if self.outer:
            self.outer.count(waiting, running)
