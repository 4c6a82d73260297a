"""Reads a little of what may be a lot, for a page."""

from loopkit._store.database import Database
from loopkit._store.rows import GONE, IS_PROBLEM, within


def log(database: Database, frame: str, limit: int) -> tuple[list[tuple[float, str, str]], int]:
    """Return the first and last entries of a run's own log, and the number left out between them.

    An entry is its time, level and message. Those of the run's children are not included.
    """
    # SQLite uses the partial index only if the query repeats its condition.
    own = "FROM log WHERE frame = ?" + (" AND frame != ''" if frame else "")
    entries = f"SELECT time, level, message {own} ORDER BY rowid"
    rows = database.query(f"{entries} LIMIT ?", frame, limit + 1)
    if len(rows) <= limit:
        return rows, 0
    rows[limit // 2 :] = database.query(f"{entries} DESC LIMIT ?", frame, limit // 2)[::-1]
    return rows, database.query(f"SELECT count(*) {own}", frame)[0][0] - limit


def failure_below(database: Database, path: str) -> str:
    """Return the error of a step or an item that has failed within an item, if one has."""
    found = database.query(
        f"SELECT error FROM iterations WHERE {within('loop')} AND {IS_PROBLEM} "
        f"AND status = 'failure' AND position != {GONE} "
        f"UNION ALL SELECT error FROM steps WHERE {within('frame')} "
        f"AND status = 'failure' AND position != {GONE} LIMIT 1",
        path,
    )
    return str(found[0][0]) if found else ""


def failed_items_below(database: Database, path: str) -> list[str]:
    """Return the first few packed items that have failed within an item."""
    sql = f"SELECT item FROM iterations WHERE {within('loop')} AND {IS_PROBLEM} LIMIT 5"
    return [item for (item,) in database.query(sql, path)]
