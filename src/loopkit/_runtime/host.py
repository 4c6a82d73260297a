"""What the runs of one runtime share, and the start and the end of each."""

import asyncio
import math
import shutil
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import attrs

from loopkit._concurrency.resources import Resources
from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, EventBus, Listener, Logged, OnEvent, listeners_in
from loopkit._language.errors import NotFoundError
from loopkit._language.limits import Limit
from loopkit._runtime.arguments import RunId
from loopkit._runtime.handle import RunHandle
from loopkit._runtime.live_run import LiveRun
from loopkit._runtime.mailbox import Mailboxes
from loopkit._runtime.projects import Projects
from loopkit._runtime.request import Request
from loopkit._store.cache import CACHE_FILE, Cache
from loopkit._store.database import Database
from loopkit._store.history import RunResult, StoredRun, find_run

_Result = TypeVar("_Result")


class Host:
    """Without a `state` folder, it has a temporary one while it is open."""

    def __init__(
        self,
        project: Path | None,
        plugins: Iterable[object],
        state: Path | None,
        listeners: list[tuple[type[Event], Listener]],
        limits: list[Limit],
    ) -> None:
        self.is_durable = state is not None
        if state:
            self.state = state = state.absolute()
        self.is_open, self._listeners = False, listeners
        self.projects = Projects(project, plugins, state, self.warn, limits)
        self._mailboxes, self._resources = Mailboxes(), Resources(self.warn)
        #: The runs that are under way, each with its handle once one has been asked for.
        self.runs: dict[LiveRun, RunHandle | None] = {}
        #: The tables of a result outlive a temporary state folder, if they are still in use.
        self._still_read: weakref.WeakSet[Database] = weakref.WeakSet()
        self.cache: Cache | None = None

    def open(self) -> None:
        self.is_open = True
        if not self.is_durable:
            import tempfile

            self.state = Path(tempfile.mkdtemp(prefix="loopkit-"))

    async def close(self, grace: float | None) -> None:
        if self.runs and grace is not None:
            for live in self.runs:
                live.suspend("the run was suspended, as its runtime was closed.")
            timeout = None if grace == math.inf else grace
            await asyncio.wait([live.task for live in self.runs], timeout=timeout)
        for live in self.runs:
            (live.cancel if grace is None else live.suspend_now)()
        if self.runs:
            await asyncio.wait([live.task for live in self.runs])
        await self._resources.close(None)
        self.projects.close()
        if self.cache:
            await to_thread(self.cache.close)
            self.cache = None
        if not self.is_durable:
            await to_thread(_delete_state, self.state, list(self._still_read))

    def require_open(self) -> None:
        if not self.is_open:
            raise RuntimeError("a Runtime works within its block: async with Runtime() as runtime")

    def warn(self, message: str) -> None:
        """Tell of a problem that belongs to no run."""
        if Logged in (events := EventBus(self._listeners)).wants:
            events.emit(Logged("", "warning", message))
        else:
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    async def on_thread(self, work: Callable[[Callable[[str], None]], _Result]) -> _Result:
        """Do some work in the state folder. It is given a function for its warnings."""
        self.require_open()
        problems: list[str] = []
        result = await to_thread(work, problems.append)
        for problem in problems:
            self.warn(problem)
        return result

    def start(self, request: Request, on_event: OnEvent = None) -> LiveRun:
        """Every run starts here, also one of the command line."""
        self.require_open()
        listeners = self._listeners + listeners_in(on_event)
        self.cache = self.cache or Cache(self.state / CACHE_FILE)
        options = attrs.evolve(request.options, resources=self._resources)
        request = attrs.evolve(request, options=options)
        live = LiveRun(request, self.state, self.projects, self.cache, listeners)
        if self.is_durable and not options.is_dry:
            self._mailboxes.open(live.folder, live)

        def forget(_: object) -> None:
            del self.runs[live]
            self._mailboxes.forget(live)
            if live.database:
                self._still_read.add(live.database)

        self.runs[live] = None
        live.task.add_done_callback(forget)
        return live

    async def launch(self, request: Request, on_event: OnEvent) -> RunHandle:
        live = self.start(request, on_event)
        handle = self._handle_of(live)
        try:
            await live.started.wait()
        except asyncio.CancelledError:
            (live.suspend if request.recovers else live.cancel)()
            raise
        if live.task.done():
            live.task.result()
        return handle

    def _handle_of(self, live: LiveRun) -> RunHandle:
        handle = self.runs[live] = self.runs[live] or RunHandle(live.folder, live, self.result)
        return handle

    def handle(self, run_id: RunId) -> RunHandle:
        self.require_open()
        for live in self.runs:
            if live.id == str(run_id) and live.started.is_set() and not live.task.done():
                return self._handle_of(live)
        folder, path = self.find(run_id)
        if path:
            raise NotFoundError(f"{run_id} is a child. Its top-level run is {folder.name}.")
        return RunHandle(folder, None, self.result)

    async def result(self, run_id: RunId) -> RunResult:
        def read() -> tuple[RunResult, Database]:
            folder, path = self.find(run_id)
            with closing(StoredRun(folder)) as run, run.database.explaining_damage():
                return run.result(path), run.database

        self.require_open()
        result, database = await to_thread(read)
        self._still_read.add(database)
        return result

    def find(self, run_id: "RunId | None") -> tuple[Path, str]:
        """A program's ids match whole, or `order-1` would find `order-12`."""
        try:
            wanted = None if run_id is None else str(run_id)
            return find_run(self.state, wanted, lambda _: None, by_start=False)
        except NotFoundError:
            cause = "there are no runs" if run_id is None else f"there is no run '{run_id}'"
            raise NotFoundError(f"{cause} in this runtime's state folder.") from None


def _delete_state(state: Path, still_read: list[Database]) -> None:
    try:
        for database in still_read:
            database.detach()
    finally:
        shutil.rmtree(state, ignore_errors=True)
