"""What all the steps, items and children of one top-level run have in common."""

import asyncio
import copy
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from datetime import date
from functools import lru_cache
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, Protocol

from loopkit._concurrency.resources import Resources
from loopkit._concurrency.tasks import wait_shielded
from loopkit._events import Progress
from loopkit._language.errors import (
    Drained,
    InputError,
    ResumeRefused,
    RunStopped,
    Suspended,
    describe,
    traceback_of,
)
from loopkit._language.limits import Limit
from loopkit._language.loader import PipelineLoader
from loopkit._language.plan import Pipeline, Step
from loopkit._language.policy import Rate
from loopkit._language.secret_cells import SecretCells
from loopkit._language.values import LazyMapping
from loopkit._language.variables import Feed, plan_feed
from loopkit._limits.allowance import Allowance
from loopkit._limits.deadline import Deadline
from loopkit._limits.limiter import Limiter
from loopkit._limits.turns import Waits
from loopkit._plugins.importer import Importer
from loopkit._store.cache import Cache
from loopkit._store.codec import from_timestamp
from loopkit._store.entry import Entry
from loopkit._store.inputs import Inputs
from loopkit._store.journal import Journal
from loopkit._store.pipeline_entry import PipelineEntry
from loopkit._store.portable import PortableCodec
from loopkit._store.stamps import Stamps
from loopkit._work.options import Options

_TIME_SLICE = 0.002

CANCELLED_BY_CODE = "cut short, as some Python code cancelled a task of loopkit's own."


class Halt(NamedTuple):
    """A run that starts no item and waits for no limit, and then ends with `status`."""

    status: str
    reason: str
    #: Whether the items that have begun may start their further actions.
    lets_items_end: bool

    def interruption(self) -> Suspended:
        return Suspended() if self.status == "suspended" else Drained()


class LoopSnapshot(NamedTuple):
    """A running loop's pace, and the numbers of the items that its workers are on."""

    path: str
    parallel: int
    rate: Rate | None
    items: list[int]


class OuterLoop(Protocol):
    """A running loop that is within no other."""

    step: Step
    progress: Progress

    def halt(self) -> None: ...

    def adjust(self, parallel: int | None, rate: Rate | None) -> None: ...

    def snapshot(self) -> LoopSnapshot: ...


class _StepAllowances(dict[Step, Allowance]):
    def __missing__(self, step: Step) -> Allowance:
        return self.setdefault(step, Allowance(f"'{step.name}'"))


class Run:
    """`files` is the folder for what actions need again after a resume."""

    def __init__(
        self,
        loader: PipelineLoader,
        importer: Importer,
        journal: Journal,
        options: Options,
        files: Path,
        cache: Cache,
        limiter: Limiter,
    ) -> None:
        self.cache, self.limiter = cache, limiter
        self.id, self.loader, self.importer = journal.codec.run_id, loader, importer
        self.project, self.files = loader.catalog.project, files
        self.middleware = loader.catalog.middleware
        self.today = date.fromisoformat(journal.head.today)
        most = options.max_parallel or self.project.max_parallel
        self.slots = Allowance("max_parallel", Limit("", most), is_shared=True) if most else None
        self.allowances = _StepAllowances()
        #: The named ones that it has drawn on.
        self.limits: set[Allowance] = set()
        #: For each loop with a body: the allowance by which its items make their first calls.
        self.first_calls = _StepAllowances()
        self.loop = asyncio.get_running_loop()
        self.clock = self.loop.time
        self.resources = Resources()
        self.feed = lru_cache(maxsize=256)(_feed)
        self.secret_cells = SecretCells(loader)
        #: The steps of each pipeline, and each function that is one, once they have handlers.
        self.bound: dict[object, Any] = {}
        #: Whether a body or a child of those has `retries`.
        self.has_retried_parts = False
        #: The values that the project's variables have where nothing changed them.
        self.project_defaults: dict[str, Any] = {}
        self._seen: set[object] = set()
        self._reset(journal, options)

    def _reset(self, journal: Journal, options: Options) -> None:
        self.journal, self.secrets, self.options = journal, journal.secrets, options
        # A resume would not store in the cache what it finds in the journal.
        journal.before_commit = self.cache.flush
        self.inputs = Inputs(
            journal, self.project, self.importer.module, options.place, options.environ
        )
        self.stamps = Stamps(journal, self.inputs.speller)
        self._portable: PortableCodec | None = None
        #: How many calls were not made, as their result was in the cache, or their file was there.
        self.hits = self.files_found = 0
        #: In a dry run: the number of items, by a step's name and the reason that it would run.
        self.would_run = Counter[tuple[str, str]]()
        #: In a dry run: the hashes of the files that those steps are known to write.
        self.would_write: set[str] = set()
        #: Whether `--limit` has left items for a resume.
        self.is_past_limit = False
        self.halt: Halt | None = None
        self.loops: list[OuterLoop] = []
        #: That of the last of them to start.
        self.progress = Progress()
        #: What tasks wait for that a halt interrupts.
        self.waits = Waits()
        #: One for each `finally` step that is under way.
        self.clean_ups: set[Deadline] = set()
        #: The status and the error of a run that was told to stop, and the exception behind that.
        self.ending: tuple[str, str] | None = None
        self.fatal_error: Exception | None = None
        #: What its first failure began with, once it has failed.
        self.exception: BaseException | None = None
        #: Whether this process has started an item, or an action that changes something.
        self.has_acted = False
        #: Whether a function may meet its steps again. Middleware can call it twice.
        self.may_repeat = options.is_resumed or bool(self.middleware)
        #: How many tasks may be running steps.
        self.tasks = 1
        self.checkpoints = 0
        #: Gets the stdout and the stderr of an action, after the item that they belong to.
        self.on_write: Callable[[Any, bytes, bytes], object] = lambda _, *both: self.write(*both)
        self._root: asyncio.Task[Any] | None = None
        self._slice_end = 0.0

    def fork(self, journal: Journal, options: Options) -> "Run":
        """Return a run for one job of a worker, which shares this one's limits and resources."""
        run = copy.copy(self)
        run._reset(journal, options)
        return run

    async def supervise(self, work: Awaitable[Any]) -> Any:
        """Do the run's work in a task that `stop` can cancel. Returns None if it was stopped."""
        self._root = asyncio.ensure_future(work)
        if self.ending:
            self._root.cancel()
        try:
            return await wait_shielded(self._root, lambda: self.stop("cancelled"))
        except asyncio.CancelledError:
            self.stop("failure", f"the run was {CANCELLED_BY_CODE}")
        except Suspended:
            self.stop(*self.halt[:2] if self.halt else ("suspended", ""))
        except RunStopped as error:
            self.crash(error)
        finally:
            self._root = None
            self._stop_if_deleted()
            if self.is_draining:
                self.stop("cancelled")

    @property
    def is_under_way(self) -> bool:
        return self._root is not None

    @property
    def is_draining(self) -> bool:
        return self.halt is not None and self.halt.status == "cancelled"

    def suspend(self, reason: str, lets_items_end: bool) -> None:
        """Let what is in flight end, and leave the rest for a resume."""
        if self.halt is None:
            self._begin_halt(Halt("suspended", reason, lets_items_end))
        elif not lets_items_end:
            self.halt = self.halt._replace(lets_items_end=False)

    def drain(self) -> None:
        """Let the actions in flight end, and then be cancelled."""
        self._begin_halt(Halt("cancelled", "", False))

    def _begin_halt(self, halt: Halt) -> None:
        self.halt = halt
        self.waits.interrupt(halt.interruption())
        for loop in self.loops:
            loop.halt()

    def stop_clean_ups(self) -> None:
        for clean_up in self.clean_ups:
            clean_up.expire()

    def stop(self, status: str, error: str = "") -> None:
        """End the whole run, whatever `on_error` says. Only `finally` steps still run."""
        if self.ending is None:
            self.ending = status, error
            if self._root and self._root is not asyncio.current_task(self._root.get_loop()):
                self._root.cancel()

    def crash(self, error: Exception) -> None:
        """End the run for an exception that is no step's failure."""
        if isinstance(error, sqlite3.Error):
            file = self.journal.database.file or "the journal"
            cause = f"{file} cannot be written: {error}. Make room, or mend its access."
        elif isinstance(error, RunStopped):
            cause = str(error)
        else:
            cause = f"{describe(error)}. The log shows where this came from."
        if not isinstance(error, sqlite3.Error):
            self.fatal_error = self.fatal_error or error
        self.stop("failure", cause)

    def log_crash(self, entry: Entry) -> None:
        if self.fatal_error and not isinstance(self.fatal_error, RunStopped):
            entry.log_unheard("debug", traceback_of(self.fatal_error) or "")

    @property
    def is_refused(self) -> bool:
        return isinstance(self.fatal_error, ResumeRefused) and not self.has_acted

    def print(self, text: str) -> None:
        self._output(self.options.print, text)

    def write(self, stdout: bytes, stderr: bytes) -> bool:
        """Returns whether it was written. If not, the run stops."""
        return self._output(self.options.write, stdout, stderr)

    def _output(self, write: Callable[..., None], *content: str | bytes) -> bool:
        try:
            write(*content)
        except BrokenPipeError:
            if not self.is_draining:  # Ctrl-C has ended the reader too.
                self.stop("cancelled")
        except OSError as error:
            self.stop("failure", f"stdout cannot be written: {error.strerror}.")
        else:
            return True
        return False

    def checkpoint(self) -> bool:
        """Commit what has finished. True means that this takes a turn of the event loop.

        With many tasks, the turn lets one commit serve them all.
        """
        self.checkpoints += 1
        if self.journal.waiting:
            if self.tasks > 1:
                return True
            self.journal.flush()
        return self.should_yield()

    def should_yield(self) -> bool:
        """Say whether signals and the host's other tasks are due a turn."""
        if monotonic() < self._slice_end:
            return False
        # Only the next turn resets the time, so that every task gives way in this one.
        asyncio.get_running_loop().call_soon(self._reset_slice)
        return True

    def _reset_slice(self) -> None:
        if monotonic() >= self._slice_end and self._root:
            self._stop_if_deleted()
        self._slice_end = monotonic() + _TIME_SLICE

    def _stop_if_deleted(self) -> None:
        if self.journal.is_deleted():
            cause = f"{self.journal.folder} was deleted or moved while the run was under way."
            self.stop("failure", f"{cause} Keep the state folder where nothing cleans up.")

    @property
    def portable(self) -> PortableCodec:
        """Packs results for the cache, which must be open."""
        if self._portable is None or self._portable.salt != self.cache.salt:
            self._portable = PortableCodec(self.journal.codec, self.cache.salt)
        return self._portable

    def count_hits(self, hits: int) -> None:
        self.hits += hits
        self.journal.head.hits += hits
        if hits and self.options.is_kept:
            self.journal.save(self.journal.head)

    def add_spent(self, amount: float) -> None:
        # Ten times 0.1 must reach a budget of 1.
        self.journal.head.spent = float(f"{self.journal.head.spent + amount:.15g}")
        if amount and self.options.is_kept:
            self.journal.save(self.journal.head)

    @property
    def is_over_budget(self) -> bool:
        return self.options.budget is not None and self.journal.head.spent >= self.options.budget

    def is_first(self, key: object) -> bool:
        """Be true once in the run for each key."""
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def read_secret(self, name: str) -> str:
        if (value := self.options.environ.get(name)) is None:
            raise InputError(f"the environment variable {name} is not set. Set it to the secret.")
        self.secrets.add(value, name, env=name)
        return value

    def make_records(self, entry: PipelineEntry) -> Path:
        if not self.options.is_dry:
            entry.records.mkdir(parents=True, exist_ok=True)
        return entry.records

    def _status(self, error: str | None) -> str:
        if ending := self.ending or self.halt:
            return ending[0]
        return "failure" if error else "suspended" if self.is_past_limit else "running"

    def run_names(self, entry: PipelineEntry, error: str | None) -> Mapping[str, Any]:
        """Return the name `run`. Its folder is made only if an expression asks for it."""
        getters: dict[str, Callable[[], Any]] = {
            "id": lambda: entry.run_id,
            "pipeline": lambda: entry.name,
            "parent_id": lambda: entry.parent_id,
            "started": lambda: from_timestamp(self.journal.head.started),
            "today": lambda: self.today,
            "records": lambda: str(self.make_records(entry)),
            "error": lambda: error,
            "status": lambda: self._status(error),
        }
        if self.options.input and entry.parent is None:
            getters["input"] = lambda: self.options.input
        return LazyMapping(getters)


def _feed(columns: tuple[str, ...], pipeline: Pipeline, locked: frozenset[str] | None) -> Feed:
    """`locked` is None for the names of a `set`, from which no variable is protected."""
    protected = () if locked is None else pipeline.protected | locked
    return plan_feed(columns, pipeline.variables, pipeline.names, pipeline.keys, protected)
