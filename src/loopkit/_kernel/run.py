"""What all the steps, iterations and children of one top-level run have in common."""

from __future__ import annotations

import asyncio
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from datetime import date
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

import attrs

from loopkit._concurrency.resources import Resources
from loopkit._concurrency.tasks import wait_shielded
from loopkit._events import EventBus
from loopkit._kernel.limits import Pacer, Slots
from loopkit._language.errors import InputError, describe
from loopkit._language.loader import PipelineLoader
from loopkit._language.plan import Pipeline, Step
from loopkit._language.secret_cells import SecretCells
from loopkit._language.variables import Feed, plan_feed
from loopkit._store.journal import Journal

if TYPE_CHECKING:
    from loopkit._kernel.stream import Stream
    from loopkit._plugins.importer import Importer

_LONGEST_HOLD = 0.002

CANCELLED_BY_CODE = "cut short, as some Python code cancelled a task of loopkit's own."


def _print_line(text: str) -> None:
    # One write, so that lines from several processes do not mix.
    print(f"{text}\n", end="", flush=True)


@attrs.frozen(eq=False, repr=False)
class Options:
    """`stream` receives the rows of the top-level loop, as they finish.

    With `enters_project`, the process moves to the project's folder.
    """

    max_parallel: int | None = None
    verbosity: str = "normal"
    environ: Mapping[str, str] = os.environ
    print: Callable[[str], None] = _print_line
    enters_project: bool = False
    is_dry: bool = False
    is_resumed: bool = False
    retries_failed: bool = False
    stream: Stream | None = None


class Commons:
    """The pipelines, limits and resources of a run. On a worker, all of its children share them."""

    def __init__(
        self, loader: PipelineLoader, importer: Importer, max_parallel: int | None
    ) -> None:
        self.loader = loader
        self.importer = importer
        most = max_parallel or loader.catalog.project.max_parallel
        self.slots = Slots(most) if most else None
        self.pacers: defaultdict[Step, Pacer] = defaultdict(Pacer)
        self.resources = Resources()
        self.feed = lru_cache(maxsize=256)(_feed)
        self.secret_cells = SecretCells(loader)
        self.said_once: set[object] = set()


class Run:
    """`ending` is the status and the error of a run that was told to stop.

    `tasks` counts those that may run steps, and `project_defaults` holds the values that the
    project's variables have where nothing changed them.
    """

    def __init__(
        self,
        commons: Commons,
        journal: Journal,
        records: Path,
        audience: EventBus,
        options: Options,
    ) -> None:
        self.id = journal.codec.run_id
        self.loader, self.importer = commons.loader, commons.importer
        self.slots, self.pacers, self.resources = commons.slots, commons.pacers, commons.resources
        self.feed, self._said_once = commons.feed, commons.said_once
        self.secret_cells = commons.secret_cells
        self.project = self.loader.catalog.project
        self.journal = journal
        self.codec = journal.codec
        self.secrets = journal.secrets
        self.records = records
        self.audience = audience
        self.options = options
        self.today = date.fromisoformat(journal.head.today)
        self.project_defaults: dict[str, Any] = {}
        self.ending: tuple[str, str] | None = None
        self.internal_error: Exception | None = None
        self.tasks = 1
        self.commits_asked = 0
        self._root: asyncio.Task[Any] | None = None
        self._next_breath = 0.0

    async def supervise(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Do the run's work in a task that `stop` can cancel. Returns None if it was stopped."""
        self._root = asyncio.create_task(work)
        if self.ending:
            self._root.cancel()
        try:
            return await wait_shielded(self._root, lambda: self.stop("cancelled"))
        except asyncio.CancelledError:
            self.stop("failure", f"the run was {CANCELLED_BY_CODE}")
            return None
        finally:
            self._root = None

    def stop(self, status: str, error: str = "") -> None:
        """End the whole run, whatever `on_error` and `run_on` say."""
        if self.ending is None:
            self.ending = status, error
            if self._root and self._root is not asyncio.current_task(self._root.get_loop()):
                self._root.cancel()

    def crash(self, error: Exception) -> None:
        """End a run whose journal broke while it was read, or that met a fault in loopkit."""
        if isinstance(error, sqlite3.Error):
            self.lose_journal(error)
        else:
            self.internal_error = self.internal_error or error
            self.stop("failure", f"{describe(error)}. The log shows where this came from.")

    def abort(self, error: str) -> NoReturn:
        self.stop("failure", error)
        raise asyncio.CancelledError

    def lose_journal(self, error: sqlite3.Error) -> None:
        file = self.journal.database.file or "the journal"
        self.stop("failure", f"{file} cannot be written: {error}. Make room, or mend its access.")

    def print(self, text: str) -> None:
        try:
            self.options.print(text)
        except BrokenPipeError:
            self.stop("cancelled")
        except OSError as error:
            self.stop("failure", f"stdout cannot be written: {error.strerror}.")

    def restore(self, packed: str) -> Any:
        """Unpack what an earlier process stored. A missing secret must not undo finished work."""
        try:
            return self.codec.unpack(packed)
        except InputError as error:
            self.abort(str(error))

    def must_yield(self) -> bool:
        """Commit what has finished, or say that this takes a turn of the event loop.

        With many tasks, the turn lets one commit serve them all.
        """
        self.commits_asked += 1
        if self.journal.waiting:
            if self.tasks > 1:
                return True
            self.journal.flush()
        return self.is_out_of_breath()

    def is_out_of_breath(self) -> bool:
        """Say whether signals and the host's other tasks are due a turn."""
        if monotonic() < self._next_breath:
            return False
        # Only the next turn resets the time, so that every task gives way in this one.
        asyncio.get_running_loop().call_soon(self._breathe)
        return True

    def _breathe(self) -> None:
        self._next_breath = monotonic() + _LONGEST_HOLD

    def is_first(self, key: object) -> bool:
        """Be true once in the run for each key."""
        is_new = key not in self._said_once
        self._said_once.add(key)
        return is_new


def _feed(columns: tuple[str, ...], pipeline: Pipeline, guarded: frozenset[str] | None) -> Feed:
    """`guarded` is None for the names of a `set`, from which no variable is protected."""
    protected = () if guarded is None else pipeline.protected | guarded
    return plan_feed(columns, pipeline.variables, pipeline.names, pipeline.keys, protected)
