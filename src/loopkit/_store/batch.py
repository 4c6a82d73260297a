"""What the journal holds of a batch. Its work is stored under its first item, the leader."""

import json
from time import time
from typing import NamedTuple

from loopkit._store.codec import canonical
from loopkit._store.database import Database
from loopkit._store.fingerprint import fingerprint
from loopkit._store.rows import IterationRow

# No path starts so, so it renews nothing by itself.
_REDO = "?"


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


def with_redo_noted(renewed: str) -> str:
    """The marks of a redo go with a batch's work if it is regrouped, so each item has this too."""
    return json.dumps(json.loads(renewed or "{}") | {_REDO: [time(), True]})


def after_regrouping(renewed: str) -> str:
    """Have all of an item's work pass the cache, if some of it was to be redone."""
    paths = json.loads(renewed or "{}")
    return json.dumps(paths | {"": paths[_REDO]}) if _REDO in paths else renewed


def merged_renewals(leaders: str, members: str) -> str:
    """Give a batch's leader the later renewal of each path, past the cache if either was."""
    merged = json.loads(leaders or "{}")
    for path, (at, past_cache) in json.loads(members).items():
        was_at, was_past = merged.get(path, (0, False))
        merged[path] = [max(at, was_at), past_cache or was_past]
    return json.dumps(merged)
