"""Reads a journal. Long lists come a page at a time, so memory does not follow their length."""

import heapq
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from loopkit._store.database import Database
from loopkit._store.rows import (
    GONE,
    IS_CALL,
    FileRow,
    InputRow,
    IterationRow,
    LogRow,
    Resume,
    StepRow,
    within,
)

COUNTS = ("total", "started", "succeeded", "failed", "skipped")

_PAGE = 200


def steps_of(database: Database, frame: str) -> list[StepRow]:
    return database.rows(StepRow, "frame = ? ORDER BY position", frame)


def runs_of_step(database: Database, name: str) -> Iterator[StepRow]:
    """Return the row of each time that a step with this name has run, in any frame."""
    sql = (
        f"(frame, token) > (?, ?) AND name = ? AND position != {GONE} AND status != 'skipped' "
        f"ORDER BY frame, token LIMIT {_PAGE}"
    )
    after = "", ""
    while rows := database.rows(StepRow, sql, *after, name):
        after = rows[-1].frame, rows[-1].token
        yield from rows


def unchecked_steps(database: Database, path: str) -> list[StepRow]:
    """Return the successes at or below a path that an update has marked, and not judged yet."""
    is_due = f"resume = '{Resume.CHECK}' AND status = 'success'"
    own = database.rows(
        StepRow, f"frame = ? AND token = ? AND {is_due}", *path.rpartition(".")[::2]
    )
    return own + database.rows(StepRow, f"{within('frame')} AND {is_due}", path)


def step_name(database: Database, path: str) -> str:
    frame, _, token = path.rpartition(".")
    rows = database.rows(StepRow, "frame = ? AND token = ?", frame, token)
    return rows[0].name if rows else token


class StepState(NamedTuple):
    """How a step stands in the frames that a resume may enter."""

    is_unfinished: bool
    has_work_to_keep: bool


def state_of_step(database: Database, token: str) -> StepState:
    is_frame_done = (
        "SELECT 1 FROM iterations WHERE loop = rtrim(rtrim(frame, '0123456789'), '.') "
        "AND number = CAST(substr(frame, length(rtrim(frame, '0123456789')) + 1) AS INTEGER) "
        "AND status = 'success' AND NOT iterations.ignored"
    )
    has_parts = "SELECT 1 FROM iterations WHERE loop = frame || '.' || token AND attempts"
    [state] = database.query(
        f"SELECT max(status != 'success'), max(status = 'success' OR EXISTS ({has_parts})) "
        "FROM steps WHERE token = ? AND status != 'skipped' AND resume != 'afresh' "
        f"AND NOT EXISTS ({is_frame_done})",
        token,
    )
    return StepState(*map(bool, state))


def has_succeeded_step(database: Database, path: str) -> bool:
    sql = f"SELECT 1 FROM steps WHERE {within('frame')} AND status = 'success' LIMIT 1"
    return bool(database.query(sql, path))


def has_succeeded_anywhere(database: Database, token: str) -> bool:
    return bool(
        database.query("SELECT 1 FROM steps WHERE token = ? AND status = 'success' LIMIT 1", token)
    )


def last_work(database: Database) -> float:
    """Return the time at which the last step or item ended."""
    times = "SELECT max(ended) AS ended FROM steps UNION SELECT max(ended) FROM iterations"
    return float(
        database.query(f"SELECT total(last) FROM (SELECT max(ended) AS last FROM ({times}))")[0][0]
    )


def last_work_of_loop(database: Database, loop: str) -> float:
    """Return the time at which an item last started or ended, or 0."""
    sql = "SELECT coalesce(max(max(started, ended)), 0) FROM iterations WHERE loop = ?"
    return float(database.query(sql, loop)[0][0])


def written_files(database: Database) -> Iterator[FileRow]:
    sql, after = f"hash > ? AND writer != '' ORDER BY hash LIMIT {_PAGE}", ""
    while rows := database.rows(FileRow, sql, after):
        after = rows[-1].hash
        yield from rows


def inputs(database: Database) -> Iterator[InputRow]:
    sql = f"(owner, kind, name) > (?, ?, ?) ORDER BY owner, kind, name LIMIT {_PAGE}"
    after = "", "", ""
    while rows := database.rows(InputRow, sql, *after):
        after = rows[-1].owner, rows[-1].kind, rows[-1].name
        yield from rows


def input_fingerprints(database: Database, owner: str) -> list[str]:
    return [row.fingerprint for row in database.rows(InputRow, "owner = ?", owner)]


def may_have_been_read(database: Database, variable: str) -> bool:
    """Say whether an action may have read a variable through its context."""
    if database.query("PRAGMA user_version") == [(1,)]:  # That format has no stamps.
        return True
    need = json.dumps(["variable", variable], separators=(",", ":")).removesuffix("]")
    sql = "SELECT 1 FROM {} WHERE instr(ran_on, ?) LIMIT 1"
    return any(database.query(sql.format(table), need) for table in ("steps", "iterations"))


def count_users(database: Database, row: InputRow) -> tuple[int, int]:
    """Return how many items, and how many steps outside any item, have finished with an input."""
    item = row.stamp and iteration_at(database, row.frame or row.owner)
    if item and item.status == "success":  # It has read the file itself.
        return int(item.position != GONE or not item.number), 0
    succeeded = (
        "SELECT count(*) FROM iterations WHERE loop = frame || '.' || token "
        f"AND status = 'success' AND position != {GONE}"
    )
    sql = (
        f"SELECT total(CASE WHEN counts != '' THEN ({succeeded}) "
        "ELSE status = 'success' AND frame != '' END), "
        "total(counts = '' AND status = 'success' AND frame = '') "
        f"FROM steps WHERE {within('frame')} AND token = ?2"
    )
    found = [database.query(sql, row.frame, token)[0] for token in row.users.split()]
    # Several steps of one item may use it.
    return int(max((it[0] for it in found), default=0)), int(sum(it[1] for it in found))


def count_outcomes(database: Database, loop: str) -> tuple[dict[str, int], int]:
    """Return a loop's counts, and the failures that it has let pass if it has finished."""
    [(rows, succeeded, failed, skipped, within_items)] = database.query(
        "SELECT count(*), total(status = 'success'), total(status = 'failure'), "
        "total(status = 'skipped'), total(ignored * (status = 'success')) "
        f"FROM iterations WHERE loop = ? AND position != {GONE}",
        loop,
    )
    counts = map(int, (rows, rows - skipped, succeeded, failed, skipped))
    return dict(zip(COUNTS, counts, strict=True)), int(failed + within_items)


def children_below(database: Database, path: str) -> list[IterationRow]:
    return database.rows(IterationRow, f"{within('loop')} AND child != ''", path)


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


def items_by_number(database: Database, loop: str, last: int) -> Iterator[tuple[int, int, str]]:
    """Return each row's number, its position if it is a plain success or else 0, and its item."""
    sql = (
        "SELECT number, position * (status = 'success' AND NOT ignored), item FROM iterations "
        f"WHERE loop = ? AND number > ? AND number <= ? ORDER BY number LIMIT {_PAGE}"
    )
    after = 0
    while rows := database.query(sql, loop, after, last):
        after = rows[-1][0]
        yield from rows


def in_order(database: Database, loop: str) -> Iterator[IterationRow]:
    """Return the rows of a loop's present items, in the order of its source."""
    return heapq.merge(
        by_number(database, loop, "position = number"),
        _moved(database, loop),
        key=lambda row: row.position,
    )


def outcomes(database: Database, loop: str) -> Iterator[list[Any]]:
    """Return pages of what `in_order` does, with only the item, output, status and error."""
    sql = "SELECT 1 FROM iterations INDEXED BY moved WHERE loop = ? AND position != number LIMIT 1"
    if database.query(sql, loop):
        rows = ((it.item, it.output, it.status, it.error) for it in in_order(database, loop))
        yield from iter(lambda: [*islice(rows, _PAGE)], [])
        return
    sql = (
        "SELECT item, output, status, error, number FROM iterations WHERE loop = ? AND number > ? "
        f"ORDER BY number LIMIT {_PAGE}"
    )
    after = 0
    while page := database.query(sql, loop, after):
        after = page[-1][-1]
        yield page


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


def has_calls(database: Database, path: str) -> bool:
    """Say whether a function that is marked as a step has been called at or below a path."""
    sql = f"SELECT 1 FROM steps WHERE {within('frame')} AND {IS_CALL} LIMIT 1"
    return bool(database.query(sql, path))


def has_written_file(database: Database, path: str) -> bool:
    return bool(database.query("SELECT 1 FROM files WHERE owner = ? LIMIT 1", path))
