"""What holds an attempt back or cuts it short: `rate`, `max_parallel`, `timeout`, `--limit`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

_TIMER_LAG = 0.002
_LATE = 0.005


class Pacer:
    """Lets the attempts of one step start evenly spaced, in the order in which they asked."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._next = 0.0

    async def wait(self, rate: float) -> None:
        clock = asyncio.get_running_loop().time
        asked = clock()
        async with self._turn:
            # Timers fire late. Making up for that alone keeps a high rate, and allows no burst.
            start = max(self._next, asked, clock() - _TIMER_LAG)
            if start > clock():
                await asyncio.sleep(start - clock())
            self._next = start + 1 / rate


class Deadline:
    """Cancels a task, when its time is up or on demand. `outer` is the deadline around it.

    The time stands still while all of the task's actions wait for slots.
    """

    def __init__(self, outer: "Deadline | None", task: asyncio.Task[Any] | None = None) -> None:
        self.outer, self.task, self.has_expired = outer, task, False
        self._timer: asyncio.TimerHandle | None = None
        self._waiting = self._running = 0
        self._left = self._most_grace = 0.0

    def start(self, seconds: float) -> None:
        self._most_grace = seconds
        self._set_timer(seconds)

    def stop(self) -> None:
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
        """Change the numbers of actions that wait for a slot and that have one, here and around."""
        self._waiting += waiting
        self._running += running
        is_paused = self._waiting > 0 and self._running == 0
        if is_paused and self._timer:
            self._left = max(self._timer.when() - asyncio.get_running_loop().time(), 1e-9)
            self.stop()
        elif self._left and not is_paused:
            self._set_timer(self._left)
            self._left = 0
        if self.outer:
            self.outer.count(waiting, running)


class Slots:
    """The cap on the actions that run at once."""

    def __init__(self, size: int) -> None:
        import anyio

        self._free = anyio.Semaphore(size, fast_acquire=True)

    async def acquire(self, deadline: Deadline | None) -> None:
        if deadline is None:
            return await self._free.acquire()
        deadline.count(waiting=1, running=0)
        taken = 0
        try:
            await self._free.acquire()
            taken = 1
        finally:
            deadline.count(waiting=-1, running=taken)

    def release(self, deadline: Deadline | None) -> None:
        self._free.release()
        if deadline:
            deadline.count(waiting=0, running=-1)


class Turn:
    """A loop's `pause` and `rate`, for an item that may need no call. Its first one waits."""

    def __init__(self, wait: Callable[[], Awaitable[None]], outer: Any) -> None:
        self.is_taken = False
        self._wait, self._outer, self._lock = wait, outer, asyncio.Lock()

    async def __call__(self, deadline: Deadline | None) -> None:
        if self.is_taken:
            return
        if self._outer:
            await self._outer(deadline)
        if deadline:
            deadline.count(waiting=1, running=0)
        try:
            async with self._lock:
                if not self.is_taken:
                    await self._wait()
                    self.is_taken = True
        finally:
            if deadline:
                deadline.count(waiting=-1, running=0)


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
