"""Carries the result rows of a `map` to its reader."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

_MOST_WAITING = 256


class Channel:
    """The loop waits while the reader is behind."""

    def __init__(self) -> None:
        self.rows: deque[dict[str, Any]] = deque()
        self.has_news = asyncio.Event()
        self.has_room, self.is_full = asyncio.Event(), False
        self.commit: Callable[[], None] | None = None

    def put(self, row: dict[str, Any]) -> None:
        if not self.rows:
            self.has_news.set()
        self.rows.append(row)
        self.is_full = len(self.rows) >= _MOST_WAITING

    def take(self) -> dict[str, Any]:
        """Return the oldest row, once it is in the journal."""
        if self.commit:
            self.commit()
        if len(self.rows) == _MOST_WAITING:
            self.is_full = False
            self.has_room.set()
        return self.rows.popleft()

    async def wait_for_room(self) -> None:
        while self.is_full:
            self.has_room.clear()
            await self.has_room.wait()
