"""Carries the result rows of a `map` to its reader."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

MOST_WAITING = 256


class Stream:
    """The loop waits while the reader is behind. Without `is_kept`, its rows are not journaled."""

    def __init__(self, is_kept: bool) -> None:
        self.is_kept = is_kept
        self.rows: deque[dict[str, Any]] = deque()
        self.has_news = asyncio.Event()
        self.has_room = asyncio.Event()
        self.commit: Callable[[], None] = lambda: None

    def put(self, row: dict[str, Any]) -> None:
        if not self.rows:
            self.has_news.set()
        self.rows.append(row)

    def take(self) -> dict[str, Any]:
        """Return the oldest row, once it is in the journal."""
        self.commit()
        if len(self.rows) == MOST_WAITING:
            self.has_room.set()
        return self.rows.popleft()

    async def wait_for_room(self) -> None:
        while len(self.rows) >= MOST_WAITING:
            self.has_room.clear()
            await self.has_room.wait()
