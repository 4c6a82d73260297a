"""What holds an attempt back or cuts it short: `rate`, `max_parallel` and `timeout`."""

import asyncio

_TIMER_LAG = 0.002


class Pacer:
    """Lets the attempts of one step start evenly spaced, in the order in which they asked."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._next = 0.0

    async def wait(self, interval: float) -> None:
        clock = asyncio.get_running_loop().time
        asked = clock()
        async with self._turn:
            # Timers fire late. Making up for that alone keeps a high rate, and allows no burst.
            start = max(self._next, asked, clock() - _TIMER_LAG)
            if start > clock():
                await asyncio.sleep(start - clock())
            self._next = start + interval


class Deadline:
    """An attempt's timeout. It stands still while all of the attempt's actions wait for slots."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._timeout = timeout
        self._waiting = self._running = 0
        self._left: float | None = None

    def count(self, waiting: int, running: int) -> None:
        self._waiting += waiting
        self._running += running
        is_paused = self._waiting > 0 and self._running == 0
        if is_paused != (self._left is not None) and not self._timeout.expired():
            now, end = asyncio.get_running_loop().time(), self._timeout.when()
            self._timeout.reschedule(None if self._left is None else now + self._left)
            self._left = None if end is None else end - now


class Slots:
    """The cap on the actions that run at once."""

    def __init__(self, size: int) -> None:
        import anyio

        self._free = anyio.Semaphore(size, fast_acquire=True)

    async def take(self, deadlines: tuple[Deadline, ...]) -> None:
        for deadline in deadlines:
            deadline.count(waiting=1, running=0)
        taken = 0
        try:
            await self._free.acquire()
            taken = 1
        finally:
            for deadline in deadlines:
                deadline.count(waiting=-1, running=taken)

    def give_back(self, deadlines: tuple[Deadline, ...]) -> None:
        self._free.release()
        for deadline in deadlines:
            deadline.count(waiting=0, running=-1)
