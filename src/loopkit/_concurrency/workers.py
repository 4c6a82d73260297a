"""Workers that take turns at one source. There are only as many as the work has needed."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Protocol


class TaskCount(Protocol):
    tasks: int


class Workers:
    """`work` is what each worker does. `idle` holds those that may be cancelled on a stop."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]], count: TaskCount) -> None:
        self.idle: set[asyncio.Task[Any]] = set()
        #: The one whose turn it is.
        self.drawer: asyncio.Task[Any] | None = None
        #: How many more may join. If it is negative, that many are to `retire`.
        self.room = 0
        self._count = count
        self._work = work
        self._group: asyncio.TaskGroup | None = None
        self._size = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        #: The last one to draw, if those that it has called for have not come yet.
        self._caller: asyncio.Task[Any] | None = None

    async def run(self, most: int, may_resize: bool) -> None:
        if most <= 1 and not may_resize:
            await self._work()
            return
        self.room = most
        self._count.tasks -= 1  # This one only waits.
        try:
            async with asyncio.TaskGroup() as self._group:
                self._spawn()
        finally:
            self._count.tasks -= self._size - 1

    def resize(self, most: int) -> None:
        """Call this only while some worker is at work."""
        self.room = most - self._size
        if self.room > 0:
            self._spawn()

    def retire(self) -> None:
        self.room, self._size = self.room + 1, self._size - 1
        self._count.tasks -= 1

    def _spawn(self) -> None:
        assert self._group is not None
        self._group.create_task(self._work())
        self.room, self._size = self.room - 1, self._size + 1
        self._count.tasks += 1

    async def wait_for_turn(self) -> None:
        # Not an asyncio.Lock, which is fair: once workers queue for that, it serves one a turn.
        while self.drawer:
            self._caller = None
            self._queue.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def end_turn(self, has_item: bool) -> None:
        """Let the next worker draw. If none is waiting, two more join, so the pool doubles."""
        caller, self._caller = self._caller, self.drawer if has_item else None
        self.drawer = None
        if has_item and caller is self._caller:  # It gets through its items without a wait.
            return
        while self._queue:
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
                return
        if has_item and self.room:
            for _ in range(min(2, self.room)):
                self._spawn()

    def pass_turn(self) -> None:
        """Call this as a worker ends, since the next in the queue must also learn of the end."""
        if self.drawer is None:
            self.end_turn(False)

    def cancel_idle(self) -> None:
        for task in self.idle - {asyncio.current_task()}:
            task.cancel()
