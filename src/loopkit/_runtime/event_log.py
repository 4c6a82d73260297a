"""The latest events of a run, for any number of readers."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from loopkit._events import Event, Logged

_KEPT_UNREAD, _KEPT = 1000, 10_000


class EventLog:
    """It knows nothing of its readers, so one that is slow or has gone holds nothing up."""

    def __init__(self, run_id: str, task: asyncio.Task[Any]) -> None:
        self._run_id, self._task, self._count = run_id, task, 0
        self._events: deque[Event] = deque(maxlen=_KEPT_UNREAD)
        self._has_news = asyncio.Event()
        task.add_done_callback(lambda _: self._has_news.set())

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._count += 1
        self._has_news.set()

    def read(self) -> AsyncIterator[Event]:
        if self._events.maxlen != _KEPT:
            self._events = deque(self._events, _KEPT)
        return self._from(self._count - len(self._events))

    async def _from(self, number: int) -> AsyncIterator[Event]:
        while number < self._count or not self._task.done():
            if number == self._count:
                self._has_news.clear()
                await self._has_news.wait()
            elif (missed := self._count - len(self._events) - number) > 0:
                # With room to spare, so that a slow reader does not get only these.
                number += (missed := missed + _KEPT_UNREAD)
                message = f"{missed:,} events are left out, as their reader fell behind."
                yield Logged(self._run_id, "warning", message)
            else:
                number += 1
                yield self._events[number - 1 - self._count]
