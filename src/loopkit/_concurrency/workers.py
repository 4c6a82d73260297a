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
        self.is_taken = False
        self._count = count
        self._work = work
        self._group: asyncio.TaskGroup | None = None
        self._room = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    async def run(self, most: int) -> None:
        if most <= 1:
            await self._work()
            return
        self._room = most
        try:
            async with asyncio.TaskGroup() as self._group:
                self._spawn()
        finally:
            self._count.tasks -= most - self._room

    def _spawn(self) -> None:
        assert self._group is not None
        self._group.create_task(self._work())
        self._room -= 1
        self._count.tasks += 1

    async def wait_for_turn(self) -> None:
        # Not an asyncio.Lock, which is fair: once workers queue for that, it serves one a turn.
        while self.is_taken:
            self._queue.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def end_turn(self, has_item: bool) -> None:
        """Let the next worker draw. If none is waiting, two more join, so the pool doubles."""
        self.is_taken = False
        while self._queue:
            if not (turn := self._queue.popleft()).done():
                turn.set_result(None)
                return
        if has_item and self._room:
            for _ in range(min(2, self._room)):
                self._spawn()

    def cancel_idle(self) -> None:
        for task in self.idle - {asyncio.current_task()}:
            task.cancel()
