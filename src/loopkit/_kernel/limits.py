"""What cuts work short or puts it off: `timeout`, an item's turn, and `--limit`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from loopkit._kernel.allowance import Allowance
from loopkit._language.errors import Suspended
from loopkit._language.policy import Rate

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
        self._left = self._most_grace = 0.0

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
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        """A late timer means that the process stood still, and a result may be waiting unread."""
        assert self._timer is not None
        grace = min(asyncio.get_running_loop().time() - self._timer.when(), self._most_grace)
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
            self._left = max(self._timer.when() - asyncio.get_running_loop().time(), 1e-9)
            self._stop()
        elif self._left and not is_paused:
            self._set_timer(self._left)
            self._left = 0
        if self.outer:
            self.outer.count(waiting, running)


class Waits(set[asyncio.Future[None]]):
    """Some waits that end together, with an `interruption`, as does each that begins after it."""

    interruption: Suspended | None = None

    def interrupt(self, interruption: Suspended) -> None:
        self.interruption = interruption
        for wait in self:
            if not wait.done():
                wait.set_exception(interruption)


@attrs.define(eq=False, repr=False)
class Turn:
    """What an item's first call must wait for: its loop's `pause` and `rate`."""

    #: That of the item around it.
    outer: "Turn | None"
    #: Its loop's. A stop leaves out the items that wait for their first call.
    waits: Waits
    pause: Callable[[Any], Awaitable[None]] | None
    rates: dict[Allowance, Rate | None]
    is_taken: bool = False
    lock: asyncio.Lock = attrs.Factory(asyncio.Lock)


class Quota:
    """How many more items a loop may start. One that is checked and kept gives its place back."""

    def __init__(self, size: int) -> None:
        self.left, self._checking, self._checked = size, 0, asyncio.Event()

    async def take(self) -> bool:
        while self.left <= 0 and self._checking:
            self._checked.clear()
            await self._checked.wait()
        self.left -= (has_room := self.left > 0)
        return has_room

    def begin_check(self) -> None:
        self._checking += 1

    def end_check(self, kept: int) -> None:
        self._checking, self.left = self._checking - 1, self.left + kept
        self._checked.set()
