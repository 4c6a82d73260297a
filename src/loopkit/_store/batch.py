"""What the journal holds of a batch. Its work is stored under its first item, the leader."""

import json
from typing import NamedTuple

from loopkit._store.codec import canonical
from loopkit._store.database import Database
from loopkit._store.fingerprint import fingerprint
from loopkit._store.rows import IterationRow


class Batch(NamedTuple):
    """Each of its items has this in its row. All of their numbers lie from `low` to `high`."""

    leader: int
    low: int
    high: int
    size: int
    hash: str

    @classmethod
    def of(cls, row: IterationRow) -> "Batch":
        return cls(*json.loads(row.batch))


def describe_batch(rows: list[IterationRow]) -> str:
    numbers = [row.number for row in rows]
    items = fingerprint([[row.number, canonical(row.keyed_on or row.item)] for row in rows])
    batch = Batch(numbers[0], min(numbers), max(numbers), len(rows), items[:16])
    return json.dumps(batch, separators=(",", ":"))


def with_peers(database: Database, row: IterationRow) -> list[IterationRow]:
    """Return the rows of an item's batch, or its own."""
    if not row.batch:
        return [row]
    batch, sql = Batch.of(row), "loop = ? AND number BETWEEN ? AND ? AND batch = ?"
    return database.rows(IterationRow, sql, row.loop, batch.low, batch.high, row.batch)


def leader_of(row: IterationRow) -> str:
    """Return the path under which an item's work is stored."""
    return f"{row.loop}.{Batch.of(row).leader}" if row.batch else row.path
