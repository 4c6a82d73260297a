"""Finds the row that an earlier process left for an item, wherever the item now stands."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from loopkit._language.errors import InputError, ResumeRefused
from loopkit._language.plain import plain
from loopkit._language.sandbox import MISSING
from loopkit._store import queries
from loopkit._store.codec import RESULT_COLUMNS, canonical, why_unavailable
from loopkit._store.database import scratch_connection
from loopkit._store.fingerprint import fingerprint
from loopkit._store.journal import Journal
from loopkit._store.resume import short_hash, unpack_hashes
from loopkit._store.rows import IterationRow
from loopkit._store.step_entry import StepEntry

_HIDDEN = '{"$": "hidden"'
_RESULT_KEYS = frozenset(RESULT_COLUMNS)
_OUTPUT = "\0output"
# Items with more sets of columns than this are no table, and are matched only by content or key.
_MOST_SHAPES = 8
_PAGE = 200

_CONTENT, _RENAMED, _COLUMNS, _KEY = "content", "renamed", "columns", "key"
_TABLES = """
    CREATE TABLE free (tag, hash, number, content, has_work, PRIMARY KEY (tag, hash, number))
        WITHOUT ROWID;
    CREATE INDEX free_by_number ON free (number);
    CREATE TABLE matches (position INTEGER PRIMARY KEY, number, is_same);
    CREATE TABLE listing (kind, hash);
    CREATE INDEX listed ON listing (kind, hash);
    CREATE TABLE guesses (tag, hash, content, PRIMARY KEY (tag, hash, content)) WITHOUT ROWID;
"""

Shape = frozenset[str]
"""The columns of an item, each as a hash, since a hidden item's must not be stored."""


class Candidate(NamedTuple):
    """An item that the source has now. `key` is `MISSING` if it has none."""

    position: int
    value: Any
    key: Any


class Match(NamedTuple):
    row: IterationRow
    #: False if only the key is the same, and the content has changed.
    is_same: bool


Scan = Callable[[], AsyncIterator[Candidate]]
KeyOf = Callable[[Any, int], Awaitable[Any]]


def identity(item: Any) -> Any:
    """Return what an item is known by: for a row of a loop's results, its item and its output."""
    item = plain(item)
    if not is_result_row(item):
        return item
    # Where the item is hidden, only the time tells one row from another.
    inner = item["started"] if item["item"] is None else identity(item["item"])
    cells = inner if isinstance(inner, Mapping) else {"\0item": inner}
    return {**cells, _OUTPUT: [cells.get(_OUTPUT), item["output"]]}


def is_result_row(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() == _RESULT_KEYS


def conceal(journal: Journal, item: Any) -> str:
    """Pack what tells an item from others, and unpacks as null."""
    known = identity(item)
    fields = {"$": "hidden", "hash": journal.fingerprint(known)}
    return json.dumps(fields | {"columns": " ".join(sorted(_shape(journal, known)))})


def is_hidden(packed: str) -> bool:
    return packed.startswith(_HIDDEN)


def _shape(journal: Journal, known: Any) -> Shape:
    names = known if isinstance(known, Mapping) else ()
    return frozenset(_column(journal.head.salt, name) for name in names)


@lru_cache(maxsize=1024)
def _column(salt: str, name: Any) -> str:
    return fingerprint(name, salt)[:8]


class ItemIndex:
    """Walks a loop's old rows in order while the items agree with them, and then uses an index.

    An item takes the oldest free row with its content; else one that differs only in which columns
    it has; else one with its key. The loop's entry has the hashes of all the items
    and keys that its source first had.
    """

    def __init__(self, loop: StepEntry, should_yield: Callable[[], bool]) -> None:
        self._entry, self._name, self._should_yield = loop, loop.step.name, should_yield
        journal, path = self._journal, self._loop = loop.journal, loop.path
        sql = "SELECT max(number), max(counter), max(position) FROM iterations WHERE loop = ?"
        [highest] = journal.database.query(sql, path)
        self.last_number, self.last_counter, self.last_position = (it or 0 for it in highest)
        self._rows = queries.items_by_number(journal.database, path, self.last_number)
        #: The number of the next old row, its position if it is a plain success, and its item.
        self._next = next(self._rows, None)
        #: The number of the last row that `take_if_done` has taken.
        self.last_done = 0
        self._page: dict[int, IterationRow] = {}
        self._last_taken = 0
        self._index: sqlite3.Connection | None = None
        self._old_shapes: set[Shape] = set()
        self._hidden_shapes: set[Shape] = set()
        self._indexed: set[object] = set()
        self._has_opaque_rows = False

    @property
    def has_agreed(self) -> bool:
        """Whether each item so far was that of the next old row."""
        return self._index is None

    @property
    def is_used_up(self) -> bool:
        return self._next is None and self._index is None

    def take_next(self, packed: str) -> Match | None:
        """Return the next old row, if it is for this item."""
        if self._next is None or self._next[2] != packed:
            return None
        number, self._next = self._next[0], next(self._rows, None)
        if number not in self._page:
            # One row after another is quicker by the page, and a few among many by themselves.
            most = _PAGE if number == self._last_taken + 1 else 1
            where = f"loop = ? AND number >= ? ORDER BY number LIMIT {most}"
            rows = self._journal.database.rows(IterationRow, where, self._loop, number)
            self._page = {row.number: row for row in rows}
        self._last_taken = number
        return Match(self._page[number], True)

    def take_if_done(self, value: Any, position: int) -> bool:
        """Take the next old row, if it is a plain success of this item, in this very place."""
        row = self._next
        if row is None or row[1] != position or row[2] != self._journal.codec.pack(value):
            return False
        self.last_done, self._next = row[0], next(self._rows, None)
        return True

    async def match(self, scan: Scan, key_of: KeyOf | None) -> bool:
        """Pair some items with old rows, for `take`. Returns whether any has none.

        `scan` yields the items, each time that it is called. Given all that the source has left,
        no item takes a row that a later one fits better. `key_of` works out an old item's key.
        """
        if self._index is None:
            if self._journal.secrets.are_missing:  # The items may bring back those in the rows.
                async for item in scan():
                    self._journal.secrets.recognise(item.value)
            await self._index_contents()
        unmatched, shapes = await self._pass(scan, self._by_content)
        if pairs := [(a, b) for a in self._old_shapes for b in shapes if self._may_pair(a, b)]:
            await self._index_columns(pairs)
            for tag in (_RENAMED, _COLUMNS):
                unmatched, _ = await self._pass(scan, lambda it, tag=tag: self._by_columns(it, tag))  # type: ignore[misc]
        if unmatched and key_of:
            await self._index_keys(key_of)
            unmatched, _ = await self._pass(scan, self._by_key)
        if unmatched:
            self._refuse_lost_columns(shapes)
        return unmatched > 0

    def take(self, position: int) -> Match | None:
        sql = "DELETE FROM matches WHERE position = ?"
        found = self._query("SELECT number, is_same FROM matches WHERE position = ?", position)
        self._query(sql, position)
        return Match(self.row(found[0][0]), bool(found[0][1])) if found else None

    def not_taken(self) -> Iterator[tuple[int, IterationRow]]:
        """Yield the position and the row of each item that was matched, and then not reached."""
        sql, after = "SELECT position, number FROM matches WHERE position > ? LIMIT 200", 0
        while page := self._query(sql, after):
            after = page[-1][0]
            yield from ((position, self.row(number)) for position, number in page)

    def unmatched(self) -> Iterator[IterationRow]:
        """Yield the rows that no item has been paired with, oldest first."""
        yield from self._not_walked()
        sql = "SELECT DISTINCT number FROM free WHERE number > ? ORDER BY number LIMIT 200"
        after = 0
        while page := self._query(sql, after):
            after = page[-1][0]
            yield from (self.row(number) for (number,) in page)

    def _not_walked(self) -> Iterator[IterationRow]:
        if self._next is None:
            return iter(())
        rest = f"number BETWEEN {self._next[0]} AND {self.last_number}"
        return queries.by_number(self._journal.database, self._loop, rest)

    def close(self) -> None:
        if self._index:
            self._index.close()

    async def _pass(
        self, scan: Scan, keys_of: Callable[[Candidate], Iterator[tuple[str, str]]]
    ) -> tuple[int, set[Shape]]:
        """Count the items without a row, at least the first, and return their shapes."""
        unmatched, shapes = 0, set[Shape]()
        async for item in scan():
            is_matched = self._query("SELECT 1 FROM matches WHERE position = ?", item.position)
            if not is_matched and not any(self._pair(item, *key) for key in keys_of(item)):
                unmatched += 1
                if len(shapes) < _MOST_SHAPES:
                    shapes.add(_shape(self._journal, identity(item.value)))
                if not self._query("SELECT 1 FROM free UNION ALL SELECT 1 FROM guesses LIMIT 1"):
                    break  # All the rest are new too.
        return unmatched, shapes

    def _pair(self, item: Candidate, tag: str, hash: str) -> bool:
        # A key may be shared, and a column that was replaced may be what told two rows apart.
        is_guess = tag == _KEY or tag.endswith("?")
        sql = "SELECT number, content, has_work FROM free WHERE tag = ? AND hash = ? LIMIT ?"
        found = self._query(sql, tag, hash, 20 if is_guess else 1)
        own = self._journal.fingerprint(identity(item.value)) if tag != _CONTENT else ""
        sql = "SELECT 1 FROM guesses WHERE tag = ? AND hash = ? AND content != ?"
        is_shared = tag == _KEY and self._times_listed("keys", item.key) > 1
        has_rivals = is_shared or len({content for _, content, _ in found}) > 1
        is_choice = has_rivals and any(it[2] for it in found)
        if is_choice or (not found and self._query(sql, tag, hash, own)):
            raise ResumeRefused(
                f"item {item.position} of '{self._name}' cannot be told from another, one of which "
                "has run: they have the same key or the same cells, and the rest has changed. Put "
                "the rows back as they were, or give the loop a key that no two rows share."
            )
        if not found:
            return False
        number, content, has_work = found[0]
        self._query("DELETE FROM free WHERE number = ?", number)
        self._query("INSERT INTO matches VALUES (?, ?, ?)", item.position, number, tag != _KEY)
        if has_work and tag != _CONTENT:
            self._query("REPLACE INTO guesses VALUES (?, ?, ?)", _CONTENT, content, own)
            if is_guess:
                self._query("REPLACE INTO guesses VALUES (?, ?, ?)", tag, hash, own)
        return True

    def _by_content(self, item: Candidate) -> Iterator[tuple[str, str]]:
        return ((_CONTENT, hash) for hash in self._hashes(item.value))

    def _by_key(self, item: Candidate) -> Iterator[tuple[str, str]]:
        """An item that was there from the start, just as it is, is no other one that was edited."""
        if item.key is not MISSING and not self._times_listed("listing", item.value):
            yield from ((_KEY, hash) for hash in self._hashes(item.key))

    def _times_listed(self, kind: str, value: Any) -> int:
        [hash] = memoryview(short_hash(self._journal.fingerprint(identity(value)))).cast("q")
        return len(
            self._query("SELECT 1 FROM listing WHERE kind = ? AND hash = ? LIMIT 2", kind, hash)
        )

    def _by_columns(self, item: Candidate, tag: str) -> Iterator[tuple[str, str]]:
        known = identity(item.value)
        new = _shape(self._journal, known)
        for old in sorted(self._old_shapes, key=lambda old: -len(old & new)):
            fits = self._in_common(old, new) if tag == _COLUMNS else old - new and new - old
            if (old, new) in self._indexed and fits:
                yield self._projection(known, old, new, tag)

    def _hashes(self, value: Any) -> Iterator[str]:
        if value is not MISSING:
            yield self._journal.fingerprint(identity(value))
            if self._has_opaque_rows:
                yield self._hash_of_text(self._journal.codec.pack(value))

    def _hash_of_text(self, packed: str) -> str:
        return self._journal.secrets.hash(canonical(packed))

    def _read(self, packed: str) -> tuple[Any, str]:
        """Return a stored item or key, or `MISSING` if it cannot be read, and its hash."""
        if is_hidden(packed):
            self._has_opaque_rows = True
            return MISSING, json.loads(packed)["hash"]
        try:
            value = self._journal.codec.unpack_with_replacements(packed)
            return value, self._journal.fingerprint(identity(value))
        except InputError:
            self._has_opaque_rows = True
            return MISSING, self._hash_of_text(packed)

    def _shape_of(self, row: IterationRow) -> Shape:
        if is_hidden(row.item):
            return frozenset(json.loads(row.item).get("columns", "").split())
        value = self._journal.codec.unpack_partly(row.item)
        return _shape(self._journal, value if why_unavailable(value) else identity(value))

    def _in_common(self, old: Shape, new: Shape) -> Shape:
        return old & new - {_column(self._journal.head.salt, _OUTPUT)}

    def _may_pair(self, old: Shape, new: Shape) -> bool:
        """Items that had other columns from the start are no table whose columns have changed."""
        first = self._entry.saw["shapes"]
        if old == new or (sorted(old) in first and sorted(new) in first):
            return False
        is_alike = self._in_common(old, new) or len(old) == len(new)
        return bool(is_alike) and _column(self._journal.head.salt, _OUTPUT) not in old ^ new

    def _projection(self, known: Any, old: Shape, new: Shape, tag: str) -> tuple[str, str]:
        """Hash the cells in the columns that both shapes have, and with `_RENAMED` the others."""
        journal, common, others = self._journal, {}, []
        for name, cell in known.items():
            if _column(journal.head.salt, name) in old & new:
                common[name] = cell
            elif tag == _RENAMED:
                others.append(journal.fingerprint(cell))
        hash = journal.fingerprint([common, sorted(others)] if tag == _RENAMED else common)
        return self._tag(old, new, tag), hash

    @staticmethod
    def _tag(old: Shape, new: Shape, tag: str) -> str:
        is_guess = tag == _COLUMNS and old - new and new - old
        return f"{tag} {hash((old, new))}{'?' if is_guess else ''}"

    async def _index_contents(self) -> None:
        rows = self._not_walked()
        self._next, self._index = None, scratch_connection()
        self._index.executescript(_TABLES)
        for row in rows:
            self._add(row, _CONTENT, content := self._read(row.item)[1], content)
            if len(self._old_shapes) < _MOST_SHAPES:
                self._old_shapes.add(shape := self._shape_of(row))
                if is_hidden(row.item):
                    self._hidden_shapes.add(shape)
            if self._should_yield():
                await asyncio.sleep(0)
        if "shapes" not in self._entry.saw:
            self._entry.saw["shapes"] = sorted(map(sorted, self._old_shapes))
            if not self._entry.is_reused:
                self._entry.keep_what_it_saw()

    async def _index_columns(self, pairs: list[tuple[Shape, Shape]]) -> None:
        pairs = [pair for pair in pairs if pair not in self._indexed]
        if not pairs or len(self._indexed) > _MOST_SHAPES**2:
            return
        self._indexed.update(pairs)
        for row in self.unmatched():
            (value, content), shape = self._read(row.item), self._shape_of(row)
            for old, new in (pair for pair in pairs if pair[0] == shape):
                if value is not MISSING:
                    for tag in (_RENAMED, _COLUMNS):
                        self._add(row, *self._projection(identity(value), old, new, tag), content)
                elif old < new:
                    self._add(row, self._tag(old, new, _COLUMNS), content, content)
            if self._should_yield():
                await asyncio.sleep(0)

    async def _index_keys(self, key_of: KeyOf) -> None:
        """Keys are worked out anew where they can be, since the loop's `key` may be another."""
        if _KEY in self._indexed:
            return
        self._indexed.add(_KEY)
        for kind in ("listing", "keys"):
            for hash in unpack_hashes(self._entry.saw.get(kind, "")):
                self._query("INSERT INTO listing VALUES (?, ?)", kind, hash)
                if self._should_yield():
                    await asyncio.sleep(0)
        for row in self.unmatched():
            value, content = self._read(row.item)
            key = MISSING if value is MISSING else await key_of(value, row.position)
            if key is not MISSING:
                self._add(row, _KEY, self._journal.fingerprint(identity(key)), content)
            elif row.key:
                self._add(row, _KEY, self._read(row.key)[1], content)
            if self._should_yield():
                await asyncio.sleep(0)

    def _refuse_lost_columns(self, shapes: set[Shape]) -> None:
        lost = [a for a in self._hidden_shapes for b in shapes if self._may_pair(a, b) and a - b]
        if lost and any(
            it.status == "success" and self._shape_of(it) in lost for it in self.unmatched()
        ):
            raise ResumeRefused(
                f"the items of '{self._name}' have lost a column, and with record_values: false "
                "those that have succeeded cannot be found without it. Put the column back."
            )

    def _add(self, row: IterationRow, tag: str, hash: str, content: str) -> None:
        # An item that is matched by its key alone starts again, unless it has succeeded.
        has_work = row.status == "success" or (tag != _KEY and row.attempts > 0)
        self._query(
            "INSERT INTO free VALUES (?, ?, ?, ?, ?)", tag, hash, row.number, content, has_work
        )

    def _query(self, sql: str, *values: Any) -> list[Any]:
        return self._index.execute(sql, values).fetchall() if self._index else []

    def row(self, number: int) -> IterationRow:
        where = "loop = ? AND number = ?"
        return self._journal.database.rows(IterationRow, where, self._loop, number)[0]
