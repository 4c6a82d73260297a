"""What the page shows of one run or iteration: its row, and its steps, log and records."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from loopkit._cli.page import cells
from loopkit._cli.page.cells import NAME_WIDTH, cell, cut, cut_message
from loopkit._cli.page.records import list_records
from loopkit._display.causes import without_frames
from loopkit._store import previews, queries
from loopkit._store.batch import leader_of
from loopkit._store.history import StoredRun
from loopkit._store.outline import NOT_REACHED
from loopkit._store.rows import IterationRow, StepRow

Entry = dict[str, Any]
"""JSON for the page. What is empty, false or 0 is left out."""


class Limits(NamedTuple):
    """The most that some details list, and the `width` of a step's result or a line of the log."""

    steps: int
    log_lines: int
    records: int
    width: int


WIDE = Limits(steps=200, log_lines=200, records=200, width=4000)
NARROW = Limits(steps=50, log_lines=40, records=20, width=600)

ROOM = 1500
"""The characters that the texts of a row share, unless the page has more to give."""

_GIST_WIDTH = 400
_OUTER_ITEMS = 3
_PATH_WIDTH = 200


class Entries:
    """`root` is the path of the run that the page is about."""

    def __init__(self, run: StoredRun, root: str) -> None:
        self._run, self._root = run, root
        self._top_folder, self._has_records = run.records(), False
        self._around = lru_cache(maxsize=1024)(self._read_around)

    def read(self, path: str) -> IterationRow | None:
        """The top-level run is given as such a row too."""
        if path:
            return queries.iteration_at(self._run.database, path)
        head = self._run.head
        same = ("status", "started", "ended", "output", "error", "ignored")
        return IterationRow("", 0, 0, child=head.pipeline, **{it: getattr(head, it) for it in same})

    def row(self, row: IterationRow, room: int = ROOM) -> Entry:
        """`lacks` counts the characters for which there was no room."""
        run, path = self._run, _path(row)
        values = {it: cells.spell(run.codec, getattr(row, it)) for it in ("item", "key", "output")}
        sizes = [len(row.error), *(n for value in values.values() for n in cells.lengths(value))]
        width, gist = cells.widest(sizes, room), without_frames(row.error)
        is_inner = len(path) > len(self._root)
        place, outer = self._around(row.loop.rpartition(".")[0]) if is_inner else ([], [])
        hides_failure = is_inner and row.ignored and row.status != "failure"
        below = without_frames(previews.failure_below(run.database, path)) if hides_failure else ""
        entry = {name: cells.fit(value, width, room) for name, value in values.items()} | {
            "place": [*place, row.position] if row.number and is_inner else place,
            "outer": outer[-_OUTER_ITEMS:],
            "pipeline": cut(row.child, NAME_WIDTH),
            "error": cut_message(row.error, width),
            "gist": gist != row.error and cut_message(gist, _GIST_WIDTH),
            "ignored": row.ignored,
            "below": cut_message(below, _GIST_WIDTH),
            "lacks": max(sum(sizes) - room, 0),
            "started": round(row.started, 3),
            **self._outcome(row),
        }
        return {"path": path, **_without_blanks(entry)}

    def label(self, row: IterationRow) -> Entry:
        """Return just enough of a row to name it."""
        place, _ = self._around(row.loop.rpartition(".")[0])
        return {"path": row.path, "place": [*place, row.position], "item": self._name(row)}

    def _name(self, row: IterationRow) -> cells.Cell:
        return cell(self._run.codec, row.key or row.item, 2 * NAME_WIDTH)

    def _read_around(self, frame: str) -> tuple[list[int], list[cells.Cell]]:
        """Return the indexes and the items of the iterations at and around a frame."""
        if len(frame) <= len(self._root) or (row := self.read(frame)) is None:
            return [], []
        place, outer = self._around(frame.rsplit(".", 2)[0])
        return ([*place, row.position], [*outer, self._name(row)]) if row.number else (place, outer)

    def details(self, row: IterationRow, limits: Limits) -> Entry:
        if row.status == "skipped":
            return {}
        path = _path(row)
        frame = path and leader_of(row)
        steps = self._run.steps_with_those_left(frame, row.status if frame == path else None)
        kept = set(sorted(steps, key=lambda it: it.status != "failure")[: limits.steps])
        details = {
            "steps": [self.step(step, limits.width) for step in steps if step in kept],
            "stepsLeftOut": len(steps) - len(kept),
        }
        if row.child:
            details |= self._log(path, limits) | self._records(path, limits.records)
        return _without_blanks(details)

    def step(self, step: StepRow, width: int) -> Entry:
        child = None if step.counts else queries.iteration_at(self._run.database, f"{step.path}.0")
        entry = {
            "path": step.path,
            "name": cut(step.name, NAME_WIDTH),
            "loop": step.counts and {"total": json.loads(step.counts)["total"]},
            "child": child and cut(child.child, NAME_WIDTH),
            "hasCalls": child and not child.child,
            "data": "" if step.counts else cell(self._run.codec, step.data, width),
            "error": cut_message(step.error, width),
            "gist": "\n" in step.error and cut_message(without_frames(step.error), _GIST_WIDTH),
            **self._outcome(step),
        }
        return _without_blanks(entry)

    def _outcome(self, row: IterationRow | StepRow) -> Entry:
        # A row that is taken up again keeps its old end until it has a new one.
        has_ended = row.started and row.ended and row.status not in ("running", "skipped")
        return {
            "status": shown_status(self._run, row.status),
            "seconds": round(max(row.ended - row.started, 1e-6), 6) if has_ended else None,
            "attempts": row.attempts if row.attempts > 1 else None,
        }

    def _log(self, frame: str, limits: Limits) -> Entry:
        """Return the first and last lines of a run's own log, without those of its children."""
        rows, left_out = previews.log(self._run.database, frame, limits.log_lines)
        log = [(round(at, 3), level, cut_message(text, limits.width)) for at, level, text in rows]
        return {"log": log, "logLeftOut": left_out}

    def _records(self, path: str, most: int) -> Entry:
        self._has_records = self._has_records or self._top_folder.exists()
        records, has_more = (
            list_records(self._run, path, most) if self._has_records else ([], False)
        )
        shown = [it._replace(name=cut(self._run.mask_name(it.name), _PATH_WIDTH)) for it in records]
        return {"records": shown, "hasMoreRecords": has_more}


def shown_status(run: StoredRun, stored: str) -> str:
    return "waiting" if stored == NOT_REACHED else run.status(stored)


def _path(row: IterationRow) -> str:
    return row.loop and row.path


def _without_blanks(entry: Entry) -> Entry:
    return {name: value for name, value in entry.items() if value}
