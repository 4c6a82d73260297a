"""What the page shows of one run or iteration: its values, steps, log and records."""

import json
import os
from collections import deque
from typing import Any, NamedTuple

from loopkit._cli.report.cells import NAME_WIDTH, PACKED_WIDTH, cell, cut
from loopkit._store.history import StoredRun
from loopkit._store.rows import GONE, IterationRow


class Room(NamedTuple):
    """The most that an entry lists, and the `width` of each of its values."""

    steps: int
    log_lines: int
    records: int
    width: int


TOP = Room(steps=200, log_lines=200, records=200, width=4000)
INNER = Room(steps=50, log_lines=40, records=20, width=1000)

_STEP_WIDTH = 300
_LINE_WIDTH = 500
_PATH_WIDTH = 200
_FOLDERS_FOR_A_RECORD = 5


def read_iteration(run: StoredRun, path: str) -> IterationRow:
    """Read a row with only the start of each of its values."""
    fields = ("position", "status", "started", "ended", "attempts", "child")
    texts = ("item", "key", "output", "error")
    columns = ", ".join([*fields, *(f"substr({name}, 1, {PACKED_WIDTH})" for name in texts)])
    loop, _, number = path.rpartition(".")
    sql = f"SELECT {columns} FROM iterations WHERE loop = ? AND number = ?"
    [values] = run.database.query(sql, loop, int(number))
    return IterationRow(loop, int(number), **dict(zip(fields + texts, values, strict=True)))


def top_entry(run: StoredRun, path: str) -> dict[str, Any]:
    """Describe the run that the report is about."""
    if path:
        return iteration_entry(run, read_iteration(run, path), TOP)
    head = run.head
    row = IterationRow(
        "", 0, 0, status=head.status, started=head.started, ended=head.ended, output=head.output,
        error=head.error, child=head.pipeline,
    )  # fmt: skip
    return _entry(run, "", row, TOP)


def iteration_entry(run: StoredRun, row: IterationRow, room: Room = INNER) -> dict[str, Any]:
    return _entry(run, row.path, row, room)


def _entry(run: StoredRun, path: str, row: IterationRow, room: Room) -> dict[str, Any]:
    entry = {
        "index": row.position,
        "pipeline": cut(row.child, NAME_WIDTH),
        "item": cell(run.codec, row.item, room.width),
        "key": cell(run.codec, row.key, NAME_WIDTH),
        "output": cell(run.codec, row.output, room.width),
        "error": cut(row.error, room.width),
        "started": round(row.started, 3),
        **_outcome(run, row.status, row.started, row.ended, row.attempts),
        **_steps(run, path, room.steps),
    }
    if row.child:
        entry |= _log(run, path, room.log_lines) | _records(run, path, room.records)
    return {"path": path, **_without_blanks(entry)}


def _outcome(
    run: StoredRun, status: str, started: float, ended: float, attempts: int
) -> dict[str, Any]:
    # A row that is taken up again keeps its old end until it has a new one.
    has_ended = started and ended and status not in ("running", "skipped")
    return {
        "status": run.status(status),
        "seconds": round(max(ended - started, 1e-6), 6) if has_ended else None,
        "attempts": attempts if attempts > 1 else None,
    }


def _steps(run: StoredRun, frame: str, most: int) -> dict[str, Any]:
    rows = run.database.query(
        "SELECT position, count(*) OVER (), token, name, counts, "
        f"substr(data, 1, {PACKED_WIDTH}), substr(error, 1, {_STEP_WIDTH + 1}), "
        f"status, started, ended, attempts FROM steps WHERE frame = ? AND position != {GONE} "
        "ORDER BY status != 'failure', position LIMIT ?",
        frame,
        most,
    )
    steps = [
        {
            "token": token,
            "name": cut(name, NAME_WIDTH),
            "loop": counts and {"total": json.loads(counts)["total"]},
            "data": "" if counts else cell(run.codec, data, _STEP_WIDTH),
            "error": cut(error, _STEP_WIDTH),
            **_outcome(run, *outcome),
        }
        for _, _, token, name, counts, data, error, *outcome in sorted(rows)
    ]
    left_out = rows[0][1] - len(rows) if rows else 0
    return {"steps": [_without_blanks(step) for step in steps], "stepsLeftOut": left_out}


def _log(run: StoredRun, frame: str, most: int) -> dict[str, Any]:
    """Return the first and the last lines of a run's own log, without those of its children."""
    # SQLite uses the partial index only if the query repeats its condition.
    own = "FROM log WHERE frame = ?" + (" AND frame != ''" if frame else "")
    lines = f"SELECT time, level, substr(message, 1, {_LINE_WIDTH + 1}) {own} ORDER BY rowid"
    rows, left_out = run.database.query(f"{lines} LIMIT ?", frame, most + 1), 0
    if len(rows) > most:
        left_out = run.database.query(f"SELECT count(*) {own}", frame)[0][0] - most
        rows[most // 2 :] = run.database.query(f"{lines} DESC LIMIT ?", frame, most // 2)[::-1]
    log = [(round(time, 3), level, cut(message, _LINE_WIDTH)) for time, level, message in rows]
    return {"log": log, "logLeftOut": left_out}


def _records(run: StoredRun, path: str, most: int) -> dict[str, Any]:
    """Return names and sizes, nearest first. A folder of a million entries is not read whole."""
    top, files = run.records(path), list[tuple[str, int]]()
    folders, room_for_folders, has_more = deque([""]), most * _FOLDERS_FOR_A_RECORD, False
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(top / folder) as listing:
                for found in listing:
                    is_folder = found.is_dir(follow_symlinks=False)
                    if len(files) == most or (is_folder and not room_for_folders):
                        has_more = True
                        break
                    if is_folder:
                        folders.append(f"{folder}{found.name}/")
                        room_for_folders -= 1
                    elif not found.name.startswith(".loopkit-"):  # Still being written.
                        size = found.stat(follow_symlinks=False).st_size
                        files.append((cut(run.mask_name(folder + found.name), _PATH_WIDTH), size))
        except FileNotFoundError:
            continue  # Folders are made on first use, and a live run deletes those of a retry.
        except OSError:
            has_more = True
    return {"records": files, "hasMoreRecords": has_more}


def _without_blanks(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if value}
