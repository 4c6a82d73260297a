"""Carries the result rows of a `map` to its reader."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, overload

from loopkit._language.statuses import Status

_MOST_WAITING, _MOST_EARLY = 256, 700


class Row(dict[str, Any]):
    """The result of one item. `exception` is what it has failed with, if it has."""

    exception: BaseException | None = None

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, column: Literal["status"], /) -> Status: ...
        @overload
        def __getitem__(self, column: str, /) -> Any: ...
        def __getitem__(self, column: str, /) -> Any: ...


class Channel:
    """The loop waits while the reader is behind.

    If it `is_ordered`, the loop also waits while many rows are held for an earlier item that
    `is_running`. One that has not started may need more items, to fill its batch.
    """

    def __init__(self, is_ordered: bool = False) -> None:
        self.rows: deque[Row] = deque()
        self.has_news = asyncio.Event()
        self.has_room, self.is_full = asyncio.Event(), False
        self.commit: Callable[[], None] | None = None
        self.is_running: Callable[[], bool] = bool
        self._early: dict[int, Row] | None = {} if is_ordered else None
        self._next = 1

    def put(self, columns: dict[str, Any], exception: BaseException | None) -> None:
        row = Row(columns)
        if exception is not None:
            row.exception = exception
        if not self.rows:
            self.has_news.set()
        if (early := self._early) is None:
            self.rows.append(row)
            self.is_full = len(self.rows) >= _MOST_WAITING
            return
        early[row["index"]] = row
        while self._next in early:
            self.rows.append(early.pop(self._next))
            self._next += 1
        self._look_for_room()

    def end(self) -> None:
        """Give up on the items that have no row, as the loop has ended before them."""
        if self._early:
            self.rows.extend(map(self._early.pop, sorted(self._early)))
        self.has_news.set()

    def take(self) -> Row:
        """Return the oldest row, once it is in the journal."""
        if self.commit:
            self.commit()
        row = self.rows.popleft()
        if self.is_full:
            self._look_for_room()
        return row

    def _look_for_room(self) -> None:
        is_held_up = len(self._early or ()) >= _MOST_EARLY and self.is_running()
        self.is_full = is_held_up or len(self.rows) >= _MOST_WAITING
        if not self.is_full:
            self.has_room.set()

    async def wait_for_room(self) -> None:
        while self.is_full:
            self.has_room.clear()
            await self.has_room.wait()
