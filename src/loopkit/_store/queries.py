"""Reads a journal's long lists a page at a time, so that memory does not follow their length."""

import heapq
from collections.abc import Iterator

from loopkit._store.database import Database
from loopkit._store.rows import GONE, IterationRow, LogRow, StepRow, within

_PAGE = 200


def steps_of(database: Database, frame: str) -> list[StepRow]:
    return database.rows(StepRow, "frame = ? ORDER BY position", frame)


def step_name(database: Database, path: str) -> str:
    frame, _, token = path.rpartition(".")
    rows = database.rows(StepRow, "frame = ? AND token = ?", frame, token)
    return rows[0].name if rows else token


def iteration_at(database: Database, path: str) -> IterationRow | None:
    loop, _, number = path.rpartition(".")
    is_number = number.isascii() and number.isdigit() and len(number) < 19
    found = is_number and database.rows(IterationRow, "loop = ? AND number = ?", loop, int(number))
    return found[0] if found and found[0].path == path else None


def by_number(database: Database, loop: str, where: str = "true") -> Iterator[IterationRow]:
    """Return a loop's rows in the order in which they were first made."""
    sql, after = f"loop = ? AND number > ? AND {where} ORDER BY number LIMIT {_PAGE}", 0
    while rows := database.rows(IterationRow, sql, loop, after):
        after = rows[-1].number
        yield from rows


def in_order(database: Database, loop: str) -> Iterator[IterationRow]:
    """Return the rows of a loop's present items, in the order of its source."""
    return heapq.merge(
        by_number(database, loop, "position = number"),
        _moved(database, loop),
        key=lambda row: row.position,
    )


def count_present(database: Database, loop: str) -> int:
    sql = f"SELECT count(*) FROM iterations WHERE loop = ? AND position != {GONE}"
    return int(database.query(sql, loop)[0][0])


def _moved(database: Database, loop: str) -> Iterator[IterationRow]:
    sql = (
        "SELECT * FROM iterations INDEXED BY moved WHERE loop = ? AND position != number "
        f"AND (position, number) > (?, ?) ORDER BY position, number LIMIT {_PAGE}"
    )
    after = GONE + 1, 0
    while rows := [IterationRow(*row) for row in database.query(sql, loop, *after)]:
        after = rows[-1].position, rows[-1].number
        yield from rows


def log_of(database: Database, frame: str, after: int = 0) -> Iterator[tuple[int, LogRow]]:
    """Return the log of a run and its children, with the number of each entry."""
    if frame:
        # One query, since the index holds a child's entries by path and not by time.
        sql = "SELECT rowid, * FROM log INDEXED BY log_of_child WHERE frame != ''"
        found = database.query(
            f"{sql} AND {within('frame')} AND rowid > ?2 ORDER BY 1", frame, after
        )
        yield from ((number, LogRow(*row)) for number, *row in found)
        return
    while page := database.query(f"SELECT rowid, * FROM log WHERE rowid > ? LIMIT {_PAGE}", after):
        after = page[-1][0]
        yield from ((number, LogRow(*row)) for number, *row in page)
