"""Finds the row that an earlier process left for an item, wherever the item now stands."""

import asyncio
import sqlite3
from collections.abc import Iterator
from itertools import chain
from typing import Any

import attrs

from loopkit._kernel.run import Run
from loopkit._store import queries
from loopkit._store.rows import IterationRow


class EarlierRows:
    """Walks the old rows in order while the items agree with them, and then uses an index.

    Among equal items, the first gets the oldest row. `last_number` and `last_counter` are the
    highest in use.
    """

    def __init__(self, run: Run, loop: str) -> None:
        self._run = run
        self._loop = loop
        self._database = run.journal.database
        sql = "SELECT max(number), max(counter) FROM iterations WHERE loop = ?"
        [(number, counter)] = self._database.query(sql, loop)
        self.last_number: int = number or 0
        self.last_counter: int = counter or 0
        self._rows = queries.by_number(self._database, loop, f"number <= {self.last_number}")
        self._next = next(self._rows, None)
        self._index: sqlite3.Connection | None = None

    async def take(self, new: IterationRow, value: Any) -> IterationRow | None:
        """Return the old row of the item that `new` is for. Only one call may be under way."""
        old, codec = await self._take(new), self._run.codec
        if codec.secrets.forms and not (old and old.item == new.item):
            # The item may have been stored before a cell of it was known to be a secret.
            twin = attrs.evolve(new, item=codec.pack_unsealed(value))
            old = old or await self._take(twin)
            if old and codec.fingerprint(old.item) == codec.fingerprint(twin.item):
                new.item = old.item
        return old

    async def _take(self, new: IterationRow) -> IterationRow | None:
        if old := self._next:
            if old.key == new.key if old.key and new.key else old.item == new.item:
                self._next = next(self._rows, None)
                return old
            await self._index_the_rest(old)
        if self._index is None:
            return None
        sql = "SELECT hash, min(number) FROM unmatched WHERE hash = ?"
        # A row from before the loop had a key is still known by its content.
        for key in dict.fromkeys([new.key, ""]):
            found = self._index.execute(sql, [self._hash(key, new.item)]).fetchone()
            if found[1] is not None:
                self._index.execute("DELETE FROM unmatched WHERE hash = ? AND number = ?", found)
                return self._row(found[1])
        return None

    async def _index_the_rest(self, first: IterationRow) -> None:
        self._next = None
        # A database without a name is on disk once it is large, and is deleted when closed.
        self._index = index = sqlite3.connect("")
        index.execute(
            "CREATE TABLE unmatched (hash, number, PRIMARY KEY (hash, number)) WITHOUT ROWID"
        )
        for row in chain([first], self._rows):
            entry = self._hash(row.key, row.item), row.number
            index.execute("INSERT INTO unmatched VALUES (?, ?)", entry)
            if self._run.is_out_of_breath():
                await asyncio.sleep(0)

    def _hash(self, key: str, item: str) -> str:
        return "key" * bool(key) + self._run.codec.fingerprint(key or item)

    def _row(self, number: int) -> IterationRow:
        return self._database.rows(IterationRow, "loop = ? AND number = ?", self._loop, number)[0]

    def unmatched(self) -> Iterator[IterationRow]:
        """Return the rows that no item has taken."""
        yield from [self._next] if self._next else []
        yield from self._rows
        if self._index:
            yield from (
                self._row(n) for (n,) in self._index.execute("SELECT number FROM unmatched")
            )

    def close(self) -> None:
        if self._index:
            self._index.close()
