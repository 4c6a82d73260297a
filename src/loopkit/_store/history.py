"""Stored runs, as people and programs read them. A live run can be read too."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs

from loopkit._language.errors import NotFoundError, PipelineError
from loopkit._language.flat import Outcome
from loopkit._language.project import shown_path
from loopkit._language.statuses import Status
from loopkit._store import queries, records
from loopkit._store.codec import SECRET_MARK, Codec, from_timestamp
from loopkit._store.database import FILE_NAME, Database, Unstarted
from loopkit._store.outline import Node, read_outline, statuses_without_rows
from loopkit._store.queries import COUNTS
from loopkit._store.rows import (
    GONE,
    NULL,
    IterationRow,
    OutlineRow,
    RunRow,
    SecretRow,
    StepRow,
    within,
)
from loopkit._store.secrets import Secrets, name_masker
from loopkit._store.state import is_held, is_run_id, noted_latest

_Read = TypeVar("_Read")


@attrs.frozen
class StepResult:
    """How a step ended. `counts` is None unless it is a loop."""

    status: Status
    data: Any
    error: str | None
    counts: dict[str, int] | None


@attrs.frozen
class RunInfo:
    """A run in the history. `parent_id` is None unless it is a child."""

    id: str
    pipeline: str
    status: Status
    parent_id: str | None
    started: datetime | None
    ended: datetime | None
    error: str | None
    labels: dict[str, Any] = attrs.field(factory=dict, kw_only=True, hash=False)


@attrs.frozen
class RunResult(RunInfo):
    """A run with its output, and its steps by name. Each secret in them is `***`."""

    output: Any
    steps: dict[str, StepResult]


def labels_of(head: RunRow) -> dict[str, Any]:
    with suppress(ValueError):
        return (json.loads(head.request) or {}).get("labels", {})  # type: ignore[no-any-return]
    return {}


class StoredRun:
    """The journal of a top-level run. A `path` leads to a child in it, and is empty for itself.

    Raises `PipelineError` if the journal cannot be used.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.database = Database(folder / FILE_NAME)
        # Asked before and after, so that a run that starts or ends meanwhile is not taken for dead.
        self.is_live = is_held(folder)
        try:
            self.database.open_to_read()
            with self.database.explaining_damage():
                self.head = self.database.rows(RunRow)[0]
        except PipelineError:
            self.close()
            raise
        self.is_live = self.is_live or is_held(folder)
        self.id = folder.name
        self._known_outlines: dict[tuple[str, str], list[list[Node]]] = {}
        self.codec = Codec(self.id, self.database, Secrets(self.head.salt))

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        """Raise `PipelineError` for damage that shows as it is read."""
        with self.database.explaining_damage():
            try:
                yield
            except json.JSONDecodeError:
                raise self.database.damaged("a stored value is malformed") from None

    @property
    def starts(self) -> int:
        """How many processes have worked on it, as far as its format tells."""
        return int((json.loads(self.head.request) or {}).get("starts", 1))

    def status(self, stored: str) -> Status:
        """Return the status to show for that of a run, a step or an iteration."""
        return "interrupted" if stored == "running" and not self.is_live else cast(Status, stored)

    def info(self, path: str = "") -> RunInfo:
        row = self._row(path)
        return RunInfo(
            id=self.id + path,
            pipeline=row.pipeline if isinstance(row, RunRow) else row.child,
            status=self.status(row.status),
            parent_id=self.id + self.parent(path) if path else None,
            started=from_timestamp(row.started),
            ended=from_timestamp(row.ended),
            error=row.error or None,
            labels=labels_of(self.head),
        )

    def result(self, path: str = "") -> RunResult:
        loops = {node.token for node in self._outline(path) if node.kind == "loop"}
        steps = {
            row.name: StepResult(
                self.status(row.status),
                self.codec.unpack(row.data),
                row.error or None,
                self.counts(row) or (dict.fromkeys(COUNTS, 0) if row.token in loops else None),
            )
            for row in self.steps(path)
        }
        output = self.codec.unpack(self._row(path).output)
        return RunResult(**attrs.asdict(self.info(path)), output=output, steps=steps)

    def _row(self, path: str) -> RunRow | IterationRow:
        return queries.iteration_at(self.database, path) or self.head

    def is_child(self, path: str) -> bool:
        row = queries.iteration_at(self.database, path)
        return row is not None and row.child != ""

    def parent(self, path: str) -> str:
        while (path := path.rsplit(".", 2)[0]) and not self.is_child(path):
            pass
        return path

    def steps(self, path: str) -> list[StepRow]:
        """Return the steps of a run, or of one iteration of an inline body."""
        return [row for row in queries.steps_of(self.database, path) if row.position != GONE]

    def steps_with_those_left(self, path: str, status: str | None = None) -> list[StepRow]:
        """Add to `steps` those that are in flight or not reached, for which there are no rows."""
        rows, status = self.steps(path), status or self._row(path).status
        if status == "success" and len(rows) < 2:  # None is left, and there is no order to find.
            return rows
        nodes, statuses = self._outline(path), {row.token: row.status for row in rows}
        # A top-level step has its row from its start.
        left = statuses_without_rows(nodes, statuses, status == "running" and path != "")
        if status != "success":
            rows += [StepRow(path, it.token, it.name, it.order, "", 0, now) for it, now in left]
        places = _places(nodes)
        return sorted(rows, key=lambda row: places.get(row.token, row.position))

    def places(self, frame: str) -> dict[str, int]:
        """Return where each step of a frame stands in its file, by its token."""
        return _places(self._outline(frame))

    def _outline(self, frame: str) -> list[Node]:
        """Return the steps that a frame has, as far as that is known."""
        row = frame and queries.iteration_at(self.database, frame)
        if not row:
            return next(iter(self._outlines("file", "")), [])
        around, _, token = row.loop.rpartition(".")
        step = next((it for it in self._outline(around) if it.token == token), None)
        if not row.child or (step and step.is_remote):
            return step.body if step else []
        # Two files may have one name.
        found = self._outlines("name", row.child)
        tokens = {it.token for it in self.steps(frame)} if found[1:] else ()
        return max(found, key=lambda nodes: sum(it.token in tokens for it in nodes), default=[])

    def _outlines(self, column: str, value: str) -> list[list[Node]]:
        """A live run may add some, but only a resume changes one."""
        if not self._known_outlines.get(key := (column, value)):
            rows = self.database.rows(OutlineRow, f"{column} = ?", value)
            self._known_outlines[key] = [*map(read_outline, rows)]
        return self._known_outlines[key]

    def counts(self, step: StepRow) -> dict[str, int] | None:
        if not step.counts:
            return None
        counts: dict[str, int] = json.loads(step.counts)
        if step.status != "running":
            return counts
        so_far, _ = queries.count_outcomes(self.database, step.path)
        return so_far | {"total": counts["total"] or so_far["total"]}

    def iterations(self, step: StepRow, status: str | None = None) -> Iterator[dict[str, Any]]:
        """Return a loop's result rows, or those that have one status."""
        for row in queries.in_order(self.database, step.path):
            if status in (None, shown := self.status(row.status)):
                yield self.codec.result(row) | {"status": shown}

    def outcomes(self, step: StepRow, status: str | None = None) -> Iterator[Outcome]:
        """Return what `flat` needs of the same rows."""
        unpack, shown = self.codec.unpack_all, {"running": self.status("running")}

        def of_page(page: list[Any]) -> Iterator[Outcome]:
            items, outputs, statuses, errors, *_ = zip(*page, strict=True)
            states, causes = [shown.get(it, it) for it in statuses], [it or None for it in errors]
            return zip(unpack(items), unpack(outputs), states, causes, strict=True)

        rows = chain.from_iterable(map(of_page, queries.outcomes(self.database, step.path)))
        return rows if status is None else (row for row in rows if row[2] == status)

    def total_counts(self) -> dict[str, int] | None:
        """Add up the counts of the loops that are within no other."""
        loops = [counts for step in self.steps("") if (counts := self.counts(step))]
        return {name: sum(it[name] or 0 for it in loops) for name in COUNTS} if loops else None

    def sample(self, step: StepRow, most: int) -> list[IterationRow]:
        """Return a few of a loop's rows, in order. It chooses failed ones, then unfinished ones."""
        sql = f"loop = ? AND position != {GONE} AND status IN ({{}}) LIMIT ?"

        def some(statuses: str, limit: int) -> list[IterationRow]:
            return self.database.rows(IterationRow, sql.format(statuses), step.path, limit)

        unfinished = some("'running', 'suspended', 'cancelled'", most)
        rows = [*some("'failure'", most - bool(unfinished)), *unfinished][:most]
        rows += some("'success', 'skipped'", most - len(rows))
        return sorted(rows, key=lambda row: row.position)

    def hides_items(self, step: StepRow) -> bool:
        """Say whether a loop ran under `record_values: false`."""
        rows = self.database.rows(IterationRow, "loop = ? LIMIT 1", step.path)
        return any(row.item != NULL and self.codec.unpack(row.item) is None for row in rows)

    def holds_secret_items(self, step: StepRow, status: str | None) -> bool:
        """Say whether a secret stands in an item of a loop, or in one with this status."""
        sql = (
            f"SELECT DISTINCT status FROM iterations WHERE loop = ? AND position != {GONE} "
            "AND instr(item, ?)"
        )
        found = self.database.query(sql, step.path, SECRET_MARK)
        return any(status in (None, self.status(stored)) for (stored,) in found)

    def steps_named(self, path: str, name: str) -> Iterator[StepRow]:
        """Return a run's step. One in an inline body comes once for each iteration around it."""
        steps = self.steps(path)
        if named := [step for step in steps if step.name == name]:
            yield named[-1]  # A named loop can run more than once.
            return
        for step in steps:
            frame = self.frame_with(step.path, name) if step.counts else None
            if frame is not None and self.owner(frame) == self.owner(path):
                for row in queries.in_order(self.database, step.path):
                    yield from self.steps_named(row.path, name)

    def frame_with(self, path: str, name: str) -> str | None:
        """Return the path of an iteration or child, at or below `path`, that has such a step."""
        sql = (
            f"SELECT frame FROM steps WHERE {within('frame')} AND name = ?2 AND position != {GONE}"
        )
        found = self.database.query(f"{sql} ORDER BY length(frame) LIMIT 1", path, name)
        return found[0][0] if found else None

    def loop_names(self, path: str) -> list[str]:
        """Return the names of the loops that have started in a run and its children."""
        sql = f"SELECT DISTINCT name FROM steps WHERE {within('frame')} AND counts != ''"
        return [name for (name,) in self.database.query(f"{sql} AND position != {GONE}", path)]

    def owner(self, frame: str) -> str:
        """Return the path of the run that the steps of a frame belong to."""
        return frame if self.is_child(frame) else self.parent(frame)

    def records(self, path: str = "") -> Path:
        return records.descendant_folder(self.database, self.folder / "records", "", path)

    @cached_property
    def mask_name(self) -> Callable[[str], str]:
        """A function that puts `***` for each secret in the path of a record."""
        return name_masker(self.codec.secrets, self.database.rows(SecretRow))

    def children_starting(self, path: str) -> list[str]:
        """Return a few of the children whose path starts with this text."""
        sql = "SELECT loop || '.' || number AS path FROM iterations WHERE child != '' AND "
        return [row[0] for row in self.database.query(f"{sql} instr(path, ?) = 1 LIMIT 5", path)]


def _places(nodes: list[Node]) -> dict[str, int]:
    return {node.token: place for place, node in enumerate(nodes)}


@contextmanager
def open_run(
    state: Path, wanted: str | None, warn: Callable[[str], None]
) -> Iterator[tuple[StoredRun, str]]:
    """Open what `find_run` finds."""
    folder, path = find_run(state, wanted, warn)
    with closing(StoredRun(folder)) as run, run.explaining_damage():
        yield run, path


def list_runs(state: Path, warn: Callable[[str], None]) -> list[RunInfo]:
    """Return the top-level runs, newest first. `warn` hears of each that cannot be read."""
    return read_runs(state, warn, StoredRun.info)


def read_runs(
    state: Path, warn: Callable[[str], None], read: Callable[[StoredRun], _Read]
) -> list[_Read]:
    """Return what a function reads in each of those. Opening a run is most of its cost."""
    runs = []
    for name in run_names(state):
        try:
            with closing(StoredRun(state / "runs" / name)) as run:
                runs.append((run.head.started, read(run)))
        except PipelineError as error:
            if not (isinstance(error, Unstarted) and is_held(state / "runs" / name)):
                warn(str(error))
    return [found for _, found in sorted(runs, key=lambda run: run[0], reverse=True)]


def find_run(
    state: Path, wanted: str | None, warn: Callable[[str], None], *, by_start: bool = True
) -> tuple[Path, str]:
    """Return the folder and the path of a run, or of the latest.

    `by_start` lets the start of an id stand for it.
    """
    if wanted is None and (latest := noted_latest(state)):
        with suppress(PipelineError), closing(StoredRun(latest)):
            return latest, ""
    if wanted and is_run_id(wanted) and (state / "runs" / wanted).is_dir():
        return state / "runs" / wanted, ""
    names = run_names(state)
    if wanted is None and (runs := list_runs(state, warn)):
        wanted = runs[0].id
    if wanted is None or not names:
        remedy = "Start one with: loopkit run FILE"
        raise NotFoundError(f"there are no runs to open in {shown_path(state)}. {remedy}")
    found = [(name, "") for name in names if wanted and name.startswith(wanted)]
    for name in names if wanted not in names else ():
        if wanted.startswith(f"{name}."):
            with closing(StoredRun(state / "runs" / name)) as run, run.database.explaining_damage():
                path = wanted[len(name) :]
                paths = [path] if run.is_child(path) else run.children_starting(path)
            found += [(name, path) for path in paths]
    whole = [(name, path) for name, path in found if name + path == wanted]
    found = found if by_start and not whole else whole
    if not found:
        raise NotFoundError(f"there is no run '{wanted}'. To list the runs, type: loopkit runs")
    if len(found) > 1:
        ids = ", ".join(name + path for name, path in found[:5])
        raise PipelineError(f"'{wanted}' is ambiguous: it starts {ids}. Give more of the id.")
    return state / "runs" / found[0][0], found[0][1]


def run_names(state: Path) -> list[str]:
    with suppress(OSError), os.scandir(state / "runs") as entries:
        return sorted(entry.name for entry in entries if is_run_id(entry.name) and entry.is_dir())
    return []
