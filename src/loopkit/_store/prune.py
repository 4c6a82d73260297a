"""Deletes old runs and cached results."""

import json
import math
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from loopkit._language.errors import PipelineError
from loopkit._store import queries
from loopkit._store.cache import CACHE_FILE, Cache
from loopkit._store.history import StoredRun, read_runs
from loopkit._store.rows import RunRow
from loopkit._store.state import RunLock, new_run_id

_PRUNED = ".pruned-"


class Pruned(NamedTuple):
    """Each part is None if it was not asked for."""

    #: The ids of the deleted runs.
    runs: list[str] | None
    runs_left: int
    #: How many cached results were deleted, and how many are left.
    results: tuple[int, int] | None


class Pruning(NamedTuple):
    keep: int | None
    #: In seconds.
    age: float | None
    any_status: bool
    cache: bool

    @property
    def is_of_runs(self) -> bool:
        return self.keep is not None or (self.age is not None and not self.cache)

    @property
    def is_complete(self) -> bool:
        return self.is_of_runs or (self.cache and not self.any_status)

    def apply(self, state: Path, warn: Callable[[str], None]) -> Pruned:
        before = math.inf if self.age is None else time.time() - self.age
        runs, left, results = None, 0, None
        if self.is_of_runs:
            runs, left = _prune_runs(state, self.keep or 0, before, self.any_status, warn)
        if self.cache:
            with closing(Cache(state / CACHE_FILE)) as store:
                results = store.prune(before, warn)
        return Pruned(runs, left, results)


def _prune_runs(
    state: Path, keep: int, before: float, any_status: bool, warn: Callable[[str], None]
) -> tuple[list[str], int]:
    """Return the ids of the runs that were deleted, and how many are left."""

    def counts(head: RunRow) -> bool:
        return any_status or (head.status == "success" and not head.ignored)

    def summary(run: StoredRun) -> tuple[Path, bool, object, float]:
        is_counted = counts(run.head) and run.status(run.head.status) != "running"
        return run.folder, is_counted, is_counted and _pipeline_of(run), run.head.ended

    found, kept, removed = read_runs(state, warn, summary), Counter[object](), []
    for folder, is_counted, pipeline, ended in found:
        kept[pipeline] += 1
        if is_counted and kept[pipeline] > keep and ended < before:
            with _held(folder) as run:  # It may have been resumed meanwhile.
                if run and counts(run.head) and _last_active(run) < before:
                    # One move takes it out of the history, so a crash cannot leave half of it.
                    run.close()
                    folder.rename(folder.with_name(f"{_PRUNED}{new_run_id()}"))
                    removed.append(folder.name)
    for folder in state.glob(f"runs/{_PRUNED}*"):
        with suppress(FileNotFoundError):  # Another prune has got there first.
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    return removed, len(found) - len(removed)


@contextmanager
def _held(folder: Path) -> Iterator[StoredRun | None]:
    """Open a run and keep others from resuming it. Returns None if it is running, or has gone."""
    with ExitStack() as exits:
        run = None
        with suppress(PipelineError, FileNotFoundError):
            exits.callback(RunLock(folder).release)
            run = exits.enter_context(closing(StoredRun(folder)))
        yield run


def _last_active(run: StoredRun) -> float:
    with suppress(PipelineError), run.database.explaining_damage():
        return run.head.ended or max(run.head.started, queries.last_work(run.database))
    return run.head.started


def _pipeline_of(run: StoredRun) -> object:
    """A pipeline is known by its file, or else by its command, function or whole mapping."""
    request = json.loads(run.head.request) or {}
    source = None if request.get("printing") else request.get("inner") or request.get("source")
    source = source or request.get("body")
    return run.head.pipeline, request.get("root"), source
