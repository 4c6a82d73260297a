"""What the page shows of one run or iteration: its values, steps, log and records."""

import json
import os
from collections import deque
from typing import Any, NamedTuple

from loopkit._cli.report.cells import NAME_WIDTH, PACKED_WIDTH, cell, cut
from loopkit._store import previews
from loopkit._store.history import StoredRun
from loopkit._store.rows import IterationRow


class Limits(NamedTuple):
    """The most that an entry lists, and the `width` of each of its values."""

    steps: int
    log_lines: int
    records: int
    width: int


TOP = Limits(steps=200, log_lines=200, records=200, width=4000)
INNER = Limits(steps=50, log_lines=40, records=20, width=1000)

_STEP_WIDTH = 300
_LINE_WIDTH = 500
_PATH_WIDTH = 200
_FOLDERS_FOR_A_RECORD = 5


def read_iteration(run: StoredRun, path: str) -> IterationRow:
    """Read a row with only the start of each of its values."""
    return previews.iteration(run.database, path, PACKED_WIDTH)


def top_entry(run: StoredRun, path: str) -> dict[str, Any]:
    """Describe the run that the report is about."""
    if path:
        return iteration_entry(run, read_iteration(run, path), TOP)
    head = run.head
    row = IterationRow(
        loop="",
        number=0,
        position=0,
        status=head.status,
        started=head.started,
        ended=head.ended,
        output=head.output,
        error=head.error,
        child=head.pipeline,
    )
    return _entry(run, "", row, TOP)


def iteration_entry(run: StoredRun, row: IterationRow, limits: Limits = INNER) -> dict[str, Any]:
    return _entry(run, row.path, row, limits)


def _entry(run: StoredRun, path: str, row: IterationRow, limits: Limits) -> dict[str, Any]:
    entry = {
        "index": row.position,
        "pipeline": cut(row.child, NAME_WIDTH),
        "item": cell(run.codec, row.item, limits.width),
        "key": cell(run.codec, row.key, NAME_WIDTH),
        "output": cell(run.codec, row.output, limits.width),
        "error": cut(row.error, limits.width),
        "started": round(row.started, 3),
        **_outcome(run, row),
        **_steps(run, path, limits.steps),
    }
    if row.child:
        entry |= _log(run, path, limits.log_lines) | _records(run, path, limits.records)
    return {"path": path, **_without_blanks(entry)}


def _outcome(run: StoredRun, row: IterationRow | previews.StepPreview) -> dict[str, Any]:
    # A row that is taken up again keeps its old end until it has a new one.
    has_ended = row.started and row.ended and row.status not in ("running", "skipped")
    return {
        "status": run.status(row.status),
        "seconds": round(max(row.ended - row.started, 1e-6), 6) if has_ended else None,
        "attempts": row.attempts if row.attempts > 1 else None,
    }


def _steps(run: StoredRun, frame: str, most: int) -> dict[str, Any]:
    rows, left_out = previews.steps(
        run.database, frame, most, data_width=PACKED_WIDTH, error_width=_STEP_WIDTH + 1
    )
    steps = [
        {
            "token": row.token,
            "name": cut(row.name, NAME_WIDTH),
            "loop": row.counts and {"total": json.loads(row.counts)["total"]},
            "data": "" if row.counts else cell(run.codec, row.data, _STEP_WIDTH),
            "error": cut(row.error, _STEP_WIDTH),
            **_outcome(run, row),
        }
        for row in rows
    ]
    return {"steps": [_without_blanks(step) for step in steps], "stepsLeftOut": left_out}


def _log(run: StoredRun, frame: str, most: int) -> dict[str, Any]:
    """Return the first and the last lines of a run's own log, without those of its children."""
    rows, left_out = previews.log(run.database, frame, most, _LINE_WIDTH + 1)
    log = [(round(time, 3), level, cut(message, _LINE_WIDTH)) for time, level, message in rows]
    return {"log": log, "logLeftOut": left_out}


def _records(run: StoredRun, path: str, most: int) -> dict[str, Any]:
    """Return names and sizes, nearest first. A folder of a million entries is not read whole."""
    top, files = run.records(path), list[tuple[str, int]]()
    folders, folders_left, has_more = deque([""]), most * _FOLDERS_FOR_A_RECORD, False
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(top / folder) as listing:
                for found in listing:
                    is_folder = found.is_dir(follow_symlinks=False)
                    if len(files) == most or (is_folder and not folders_left):
                        has_more = True
                        break
                    if is_folder:
                        folders.append(f"{folder}{found.name}/")
                        folders_left -= 1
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
