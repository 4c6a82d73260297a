"""A top-level run that this process runs, from its request to its result."""

import asyncio
import math
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import NamedTuple

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import reusing_threads, to_thread
from loopkit._events import Event, Listener, Progress
from loopkit._language.errors import BusyError, PipelineError
from loopkit._runtime import ends, finish, inputs, start
from loopkit._runtime.holds import calls_in_flight, describe_holds
from loopkit._runtime.identity import refuse_another_job
from loopkit._runtime.job import Job
from loopkit._runtime.mailbox import Message
from loopkit._runtime.overlap import NotStarted, take_locks
from loopkit._runtime.projects import Projects
from loopkit._runtime.request import Request, amend, is_recoverable
from loopkit._runtime.steering import Keys, loop_to_adjust, set_keys, spelt
from loopkit._store.cache import Cache
from loopkit._store.database import Database
from loopkit._store.history import RunResult
from loopkit._store.inputs import name_of_input
from loopkit._store.pipeline_lock import PipelineLocks
from loopkit._store.run_folder import RunFolder
from loopkit._store.state import is_held, new_run_id, run_folder

_SECONDS_BEFORE_A_WORD = 0.05
_PACE = ("parallel", "rate")


class Savings(NamedTuple):
    """The calls that one process of a run has not made, and what the whole run has spent."""

    hits: int
    files_found: int
    #: In a dry run: the number of items, by the name of a step and the reason that it would run.
    would_run: Mapping[tuple[str, str], int]
    spent: float = 0
    is_over_budget: bool = False


def _announce_drain(top: start.TopLevel, grace: float, stop: str | None) -> None:
    stop = stop or ("press Ctrl-C again" if grace == math.inf else "send another signal")
    if top.run.clean_ups:
        top.entry.log("warning", f"waiting for a finally step. To stop now, {stop}.")
    elif (calls := calls_in_flight(top.run)) and not top.run.ending:
        most = "" if grace == math.inf else f" up to {grace:g} s"
        what = f"{calls:,} call{'s' * (calls > 1)} in flight"
        top.entry.log("warning", f"waiting{most} for {what}. To stop now, {stop}.")


class LiveRun:
    """Making one starts the run, in a task of its own."""

    def __init__(
        self,
        request: Request,
        state: Path,
        projects: Projects,
        cache: Cache,
        listeners: list[tuple[type[Event], Listener]],
    ) -> None:
        self.id = new_run_id() if request.run_id is None else request.run_id
        self.folder = run_folder(state, self.id)
        #: Set once the first step may start, or the run has ended without one.
        self.started = asyncio.Event()
        #: Once it has ended: whether there was anything to do, how many failures were let pass,
        #: and the database from which the tables in its result are read.
        self.had_work, self.ignored = False, 0
        self.database: Database | None = None
        self.savings = Savings(0, 0, {})
        #: Whether a resume lacks something that only the same command can give again.
        self.needs_repeat = False
        #: The loop whose table could not be written, if there is one.
        self.unexported: str | None = None
        self._request, self._projects, self._listeners = request, projects, listeners
        self._cache = cache
        self._top: start.TopLevel | None = None
        self._folder: RunFolder | None = None
        #: The status and the error with which it has been told to stop, and a reason to suspend.
        self._ending: tuple[str, str] | None = None
        self._suspension = ""
        self._reading: asyncio.Task[None] | None = None
        #: The first signal that has come. `loopkit cancel` counts as SIGTERM.
        self.signal: int | None = None
        self.task = asyncio.create_task(self._live(state))
        self.task.add_done_callback(lambda _: self.started.set())

    def cancel(self) -> None:
        self._stop("cancelled", "")

    def suspend_now(self) -> None:
        """Stop the actions in flight too. A run that is being cancelled still is."""
        if self.signal or not self._suspension:
            self.cancel()
        else:
            self._stop("suspended", self._suspension)

    def _stop(self, status: str, error: str) -> None:
        self._ending = self._ending or (status, error)
        if self._reading:
            self._reading.cancel()
        if self._top:
            self._top.run.stop(*self._ending)
            if self._top.request.piped:
                self._top.request.piped.stop()

    def interrupt(self, number: int, grace: float, how_to_stop: str | None = None) -> None:
        """Drain the run at the first signal, and stop it at the second."""
        run, is_first = self._top and self._top.run, self.signal is None
        self.signal = self.signal or number
        if not (self._top and run and run.is_under_way):
            self.cancel()
        elif is_first:
            if run.options.is_kept:
                amend(run.journal, signal=number)
            run.drain()
            if self._top.request.piped:  # The signal may end its writer, and that is not its end.
                self._top.request.piped.stop()
            loop = asyncio.get_running_loop()
            loop.call_later(_SECONDS_BEFORE_A_WORD, _announce_drain, self._top, grace, how_to_stop)
            if grace < math.inf:
                timer = loop.call_later(grace, self.cancel)
                self.task.add_done_callback(lambda _: timer.cancel())
        else:
            run.stop_clean_ups()
            self.cancel()

    def cancel_within(self, grace: float) -> None:
        """Unlike a second signal, asking again does not cut `finally` steps short."""
        if not self.signal:
            self.interrupt(signal.SIGTERM, grace, "cancel it without grace")
        if not grace:
            self.cancel()

    @property
    def is_cleaning_up(self) -> bool:
        return bool(self._top and self._top.run.clean_ups)

    @property
    def progress(self) -> Progress:
        return self._top.run.progress if self._top else Progress()

    @property
    def exception(self) -> BaseException | None:
        return self._top.run.exception if self._top else None

    def listen(self, listener: Listener) -> None:
        """Have a function hear all events from now on."""
        self._listeners.append((Event, listener))
        if self._top:
            self._top.run.journal.events.add(Event, listener)

    def suspend(self, reason: str = "the run was suspended on request.") -> None:
        self._suspension = self._suspension or reason
        if self._top:
            if self._top.run.is_under_way and not self._top.run.halt:
                self._top.entry.log("info", "asked to suspend: no further action starts.")
            self._top.run.suspend(self._suspension, lets_items_end=False)

    def adjust(self, name: str | None, keys: Keys) -> str:
        """Change the pace of a top-level loop, and return its name. Raises `PipelineError`."""
        if self._top is None or not self._top.run.is_under_way:
            raise BusyError(f"the run {self.id} is just starting or ending. Try again.")
        run, pipeline = self._top.run, self._top.scope.owner.pipeline
        step = loop_to_adjust(pipeline, name, [it.step for it in run.loops])
        set_keys(step, keys, pipeline, run.loader)
        for loop in run.loops:
            if loop.step is step:
                loop.adjust(*(step.policy[it].known if it in keys else None for it in _PACE))
        by_loop = self._top.request.keys_by_loop
        by_loop[step.name] = {**by_loop.get(step.name, {}), **keys}
        self._top.entry.log("info", f"'{step.name}' is adjusted to {spelt(keys)}")
        amend(run.journal, keys_by_loop=by_loop)
        return step.name

    def holds(self) -> list[str]:
        return describe_holds(self._top.run) if self._top else []

    @property
    def holds_folder(self) -> bool:
        return self._folder is not None and self._folder.is_locked

    def answer(self, request: Message) -> Message:
        """Do what another process has asked for."""
        command, run = request["command"], self._top and self._top.run
        if command == "suspend":
            self.suspend()
        elif command == "cancel" and "grace" in request:
            self.cancel_within(request["grace"])
        elif command == "cancel":
            self.interrupt(signal.SIGTERM, self._request.options.grace)
        elif command == "adjust":
            try:
                return {"step": self.adjust(request["step"], request["keys"])}
            except PipelineError as error:
                return {"problems": error.problems}
        running = run.loops.copy() if run else []
        loops = [(it.step.name, astuple(it.progress), it.snapshot()) for it in running]
        piped = self._top and self._top.request.piped
        return {
            "loops": loops,
            "holds": self.holds(),
            "calls": calls_in_flight(run) if run else 0,
            "awaits_input": bool(piped and piped.is_awaited),
        }

    async def result(self) -> RunResult:
        """Raises `PipelineError` if the run is refused. Cancelling this wait cancels the run."""
        return await wait_shielded(self.task, self.cancel)

    def redact(self, text: str) -> str:
        return self._top.run.secrets.redact_text(text) if self._top else text

    async def _live(self, state: Path) -> RunResult:
        locks, result = PipelineLocks(self.id, state), None
        with reusing_threads():
            try:
                # The run that holds this one's folder may hold its pipeline's lock too.
                if self._request.source is not None and is_held(self.folder):
                    with suppress(PipelineError):
                        await self._check(RunFolder(None))
                    await self._wait_for_locks(locks)
                while result is None:
                    result = await self._open_and_run(state, locks)
                return result
            except NotStarted as ending:
                return ending.result
            finally:
                locks.release()

    async def _wait_for_locks(self, locks: PipelineLocks) -> bool:
        return bool(self._top and await take_locks(self._top, locks, lambda: bool(self._ending)))

    async def _open_and_run(self, state: Path, locks: PipelineLocks) -> RunResult | None:
        """Returns None if it had to wait for a lock, since anything may have changed meanwhile."""
        request, options = self._request, self._request.options
        folder = self._folder = RunFolder(self.folder if options.is_kept else None)
        try:
            if request.run_id is not None:
                check = partial(refuse_another_job, request, state)
                await to_thread(folder.open_existing, request.source is None, check)
            head = folder.head
            if request.recovers and not (head and is_recoverable(head)):
                raise BusyError(f"another process has taken the run {self.id}.")
            retries = head and head.ignored and options.retries_failed
            reopens = options.reopens or options.updates or options.redo or retries
            if head and head.status == "success" and not reopens:
                self.ignored = head.ignored
                return await self._stored_result(folder)
            if options.is_dry:
                await to_thread(folder.work_on_a_copy)
            top = await self._check(folder)
            return None if await self._wait_for_locks(locks) else await self._run_steps(top, folder)
        finally:
            await to_thread(folder.close)

    async def _check(self, folder: RunFolder) -> start.TopLevel:
        top = self._top = await start.check(
            self._request, folder, self.folder, self._projects, self._cache, self._listeners
        )
        if self._ending:
            self._stop(*self._ending)
        elif self._suspension:
            self.suspend()
        return top

    async def _run_steps(self, top: start.TopLevel, folder: RunFolder) -> RunResult:
        await ends.check_export(top)
        if top.request.job:
            await self._read_items(top, top.request.job)
        await start.begin(top, folder)
        if (results := self._request.options.results) and top.entry.view.is_kept:
            results.commit = top.run.journal.flush
        self.started.set()
        async with ends.connected(top):
            result, run, journal = await finish.run_to_end(top), top.run, top.run.journal
        self.had_work = result.status != "success" or not finish.is_idle_repeat(top)
        self.ignored, self.needs_repeat = journal.head.ignored, ends.needs_repeat(top)
        self.savings = Savings(
            run.hits, run.files_found, run.would_run, journal.head.spent, run.is_over_budget
        )
        self.database = journal.database if journal.codec.has_tables else None
        self.unexported = await ends.export(top)
        return result

    async def _read_items(self, top: start.TopLevel, job: Job) -> None:
        """Their source may never end."""
        self._reading = asyncio.create_task(start.read_items(top, job))
        if self._ending:
            self._reading.cancel()
        try:
            await wait_shielded(self._reading, self._reading.cancel)
        except asyncio.CancelledError:
            if not self._ending:
                raise
            cause = "the run was cancelled before it had all of its items."
            raise NotStarted(top, "cancelled", cause) from None

    async def _stored_result(self, folder: RunFolder) -> RunResult:
        """A finished run is no answer for other values, and may be none for other files."""
        try:
            await to_thread(folder.database.open_to_read)
            top = await self._check(folder)
            with folder.database.explaining_damage():
                changes = await to_thread(top.run.inputs.changes)
        except PipelineError:
            if self._request.vars or self._request.var_set or self._request.export:
                raise
        else:
            edited = [start.shown_name(it) for it in top.pipelines if top.entry.has_changed(it)]
            edited += (name_of_input(it.kind, it.name) for it in changes)
            for name in edited[: inputs.MOST_WARNINGS]:
                cause = f"{name} has changed since the run {self.id} succeeded, and nothing runs."
                remedy = (
                    "For a new result, resume it with --update, or start a run with another id."
                )
                top.entry.log("warning", f"{cause} {remedy}")
            await ends.check_export(top)
            self.unexported = await ends.export(top)
        result, self.database = await to_thread(folder.stored_result)
        return result
