"""Gives the items of a resumed loop the rows that an earlier process left for them."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from functools import partial
from itertools import chain

from loopkit._items.items import ItemAttempt, Items
from loopkit._language.plan import Loop
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import Candidate, ItemIndex, Match
from loopkit._store.loop_entry import LoopEntry
from loopkit._store.rows import GONE, IterationRow
from loopkit._work.attempt import Attempt


class ResumedItems:
    """While the items agree with the old rows, that is all. Then it scans ahead, if it can."""

    def __init__(self, loop: Loop, attempt: Attempt, entry: LoopEntry, items: Items) -> None:
        self.index = ItemIndex(entry, attempt.run.should_yield)
        self._loop, self._entry, self._items = loop, entry, items
        self._retries_failed = attempt.run.options.retries_failed
        self._keeps_old = items.opened.keeps_old_items
        # An expression that only drops some of its items, as with `exists`, edits none of them.
        only_drops = self._keeps_old and not (loop.is_live or loop.uses.filters)
        self._key_of = items.key_of if loop.key and not only_drops else None
        self._has_scanned, self._last_position = False, self.index.last_position
        #: The number of the last item that was taken from the journal, and not from the source.
        self._last_old = 0
        self._in_turn = self._draw_all()
        self.next: Callable[[], Awaitable[ItemAttempt | None]] = partial(anext, self._in_turn, None)

    async def close(self) -> None:
        await self._in_turn.aclose()
        self.index.close()

    async def _draw_all(self) -> AsyncGenerator[ItemAttempt, None]:
        index, items = self.index, self._items
        while attempt := await items.next():
            match = index.take_next(attempt.entry.row.item)
            if match is None and not index.is_used_up:
                if items.opened.again is None:
                    await index.match(partial(_alone, attempt), self._key_of)
                elif not self._has_scanned:
                    await self.scan(items.position)
                    async for old in self._old_items():
                        yield old
                match = index.take(items.position)
                if self._keeps_old:
                    attempt.item.index = attempt.entry.place(self._old_position(match))
            if match:
                await attempt.entry.adopt(match, self._retries_failed)
            yield attempt
        if not self._has_scanned:
            async for old in self._old_items():
                yield old

    async def scan(self, first: int) -> bool:
        """Match the source's items from a position on. Returns whether any of them is new."""
        self._has_scanned = True
        return await self.index.match(partial(self._items.scan, first, self._key_of), self._key_of)

    def _old_position(self, match: Match | None) -> int:
        if match and match.row.position != GONE:
            return match.row.position
        self._last_position += 1
        return self._last_position

    async def _old_items(self) -> AsyncIterator[ItemAttempt]:
        """Remove the items that the source no longer has, and yield those that stay even so."""
        await self._remove_gone()
        for row in filter(self._stays, self.index.unmatched()):
            self._last_old, drawn = row.number, ItemEntry.at(self._entry, row).as_drawn()
            attempt = self._items.enter(drawn, row.position)
            await attempt.entry.adopt_as_it_is(row, self._retries_failed)
            yield attempt

    async def _remove_gone(self) -> None:
        await self._entry.remove_items(it for it in self.index.unmatched() if not self._stays(it))

    def _stays(self, row: IterationRow) -> bool:
        """An item that failed before it did anything was taken away by someone else."""
        if not self._keeps_old or row.position == GONE:
            return False
        return self._loop.takes_items or ItemEntry.at(self._entry, row).has_done_something()

    async def end(self, is_cut_short: bool) -> list[int]:
        """Settle the rows that the loop has not reached.

        After a failure, successes stay. For each, this returns its count of ignored failures.
        """
        index = self.index
        if is_cut_short and index.has_agreed and self._items.opened.again and not index.is_used_up:
            await self.scan(self._items.position + 1)
            await self._remove_gone()
        matched = ((row.position if self._keeps_old else at, row) for at, row in index.not_taken())
        rest = ((row.position, row) for row in index.unmatched() if row.number > self._last_old)
        if is_cut_short:
            return await self._entry.keep_unreached(chain(matched, rest), self._keeps_old)
        await self._entry.remove_items(row for _, row in chain(matched, rest))
        return []


async def _alone(attempt: ItemAttempt) -> AsyncIterator[Candidate]:
    yield Candidate(attempt.item.index, attempt.item.value, attempt.key)
