"""Reads a limited number of rows, each with only the start of its values, for a report."""

from typing import NamedTuple

from loopkit._store.database import Database
from loopkit._store.rows import GONE, IterationRow


class StepPreview(NamedTuple):
    position: int
    token: str
    name: str
    counts: str
    data: str
    error: str
    status: str
    started: float
    ended: float
    attempts: int


def begin_snapshot(database: Database) -> None:
    """Make all further queries see one state of a journal that a live run is writing."""
    database.query("BEGIN")


def iteration(database: Database, path: str, width: int) -> IterationRow:
    """Return a row whose item, key, output and error are cut to `width`."""
    fields = ("position", "status", "started", "ended", "attempts", "child")
    texts = ("item", "key", "output", "error")
    columns = ", ".join([*fields, *(f"substr({name}, 1, {width})" for name in texts)])
    loop, _, number = path.rpartition(".")
    sql = f"SELECT {columns} FROM iterations WHERE loop = ? AND number = ?"
    [values] = database.query(sql, loop, int(number))
    return IterationRow(loop, int(number), **dict(zip(fields + texts, values, strict=True)))


def steps(
    database: Database, frame: str, limit: int, *, data_width: int, error_width: int
) -> tuple[list[StepPreview], int]:
    """Return steps in their order, and the number left out. Failures are left out last."""
    rows = database.query(
        "SELECT count(*) OVER (), position, token, name, counts, "
        f"substr(data, 1, {data_width}), substr(error, 1, {error_width}), "
        f"status, started, ended, attempts FROM steps WHERE frame = ? AND position != {GONE} "
        "ORDER BY status != 'failure', position LIMIT ?",
        frame,
        limit,
    )
    left_out = rows[0][0] - len(rows) if rows else 0
    return sorted(StepPreview._make(row[1:]) for row in rows), left_out


def log(
    database: Database, frame: str, limit: int, width: int
) -> tuple[list[tuple[float, str, str]], int]:
    """Return the first and last entries of a run's own log, and the number left out between them.

    An entry is its time, level and message. Those of the run's children are not included.
    """
    # SQLite uses the partial index only if the query repeats its condition.
    own = "FROM log WHERE frame = ?" + (" AND frame != ''" if frame else "")
    entries = f"SELECT time, level, substr(message, 1, {width}) {own} ORDER BY rowid"
    rows = database.query(f"{entries} LIMIT ?", frame, limit + 1)
    if len(rows) <= limit:
        return rows, 0
    rows[limit // 2 :] = database.query(f"{entries} DESC LIMIT ?", frame, limit // 2)[::-1]
    return rows, database.query(f"SELECT count(*) {own}", frame)[0][0] - limit
