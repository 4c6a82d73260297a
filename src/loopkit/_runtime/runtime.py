"""How Python programs run pipelines."""

import asyncio
import contextvars
import shutil
import signal
import threading
import warnings
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from os import PathLike
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, Self, cast

import attrs

from loopkit._concurrency.channel import Channel
from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import EventBus, Logged, OnEvent, listeners_in
from loopkit._kernel.options import DEFAULT_GRACE, Options
from loopkit._language.errors import PipelineError
from loopkit._language.limits import Limit, read_limit
from loopkit._language.naming import digest_of
from loopkit._language.plain import is_instance
from loopkit._runtime.handle import RunHandle
from loopkit._runtime.mailbox import Mailboxes
from loopkit._runtime.map import MAP_STEP, Rows, name_of, over_function, over_pipeline
from loopkit._runtime.projects import Projects
from loopkit._runtime.request import Request
from loopkit._store.cache import CACHE_FILE, Cache
from loopkit._store.database import Database
from loopkit._store.history import RunInfo, RunResult, StoredRun, find_run, list_runs

if TYPE_CHECKING:
    from uuid import UUID

_Path = str | PathLike[str]
_Pipeline = _Path | Mapping[str, Any]


class Runtime:
    """Runs pipelines, any number at once, within `async with`. Leaving cancels those under way.

    `project` is the folder in which names are looked up; the default is the working directory's.
    `plugins` are modules, their names, files or single actions. Runs are kept in `state_dir`;
    without it, nothing stays on disk after the block. `on_event` is called with each event of each
    run, or maps the types of event that it wants to functions. `limits` are shared by all runs, as
    those in `loopkit.toml` are.
    """

    def __init__(
        self,
        project: _Path | None = None,
        *,
        plugins: Iterable[object] = (),
        state_dir: _Path | None = None,
        on_event: OnEvent = None,
        limits: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if isinstance(plugins, str):
            raise TypeError(f"plugins takes a list: plugins=[{plugins!r}]")
        folder, state = (None if path is None else Path(path) for path in (project, state_dir))
        self._is_durable, self._state_dir = state is not None, state and state.absolute()
        self._listeners = listeners_in(on_event)
        self._projects = Projects(folder, plugins, self._state_dir, self._warn, _limits(limits))
        self._mailboxes = Mailboxes()
        self._handles: set[RunHandle] = set()
        #: The tables of a result outlive a temporary state folder, if they are still in use.
        self._still_read: weakref.WeakSet[Database] = weakref.WeakSet()
        self._is_open = False
        self._cache: Cache | None = None

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError(
                "this Runtime is open already, and leaving a second block would cancel all of its "
                "runs. Use it without async with."
            )
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        await wait_shielded(asyncio.create_task(self._close()))

    async def _close(self) -> None:
        for handle in self._handles:
            handle.cancel()
        if self._handles:
            await asyncio.wait([handle.task for handle in self._handles])
        self._projects.close()
        if self._cache:
            await to_thread(self._cache.close)
            self._cache = None
        if self._state_dir and not self._is_durable:
            await to_thread(_delete_state, self._state_dir, list(self._still_read))
            self._state_dir = None

    def _require_open(self) -> None:
        if not self._is_open:
            raise RuntimeError("a Runtime works within its block: async with Runtime() as runtime")

    @property
    def _state(self) -> Path:
        if self._state_dir is None:
            import tempfile

            self._state_dir = Path(tempfile.mkdtemp(prefix="loopkit-"))
        return self._state_dir

    def _warn(self, message: str) -> None:
        """Tell of a problem that belongs to no run."""
        if Logged in (events := EventBus(self._listeners)).wants:
            events.emit(Logged("", "warning", message))
        else:
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _start(self, request: Request, on_event: OnEvent = None) -> RunHandle:
        """Every run starts here, also one of the command line."""
        listeners = self._listeners + listeners_in(on_event)
        self._cache = self._cache or Cache(self._state / CACHE_FILE)
        handle = RunHandle(request, self._state, self._projects, self._cache, listeners)
        if self._is_durable and not request.options.is_dry:
            self._mailboxes.open(handle.folder, handle)

        def forget(_: object) -> None:
            self._handles.discard(handle)
            self._mailboxes.forget(handle)
            if handle.database:
                self._still_read.add(handle.database)

        self._handles.add(handle)
        handle.task.add_done_callback(forget)
        return handle

    async def run(
        self,
        pipeline: _Pipeline,
        *,
        vars: Mapping[str, Any] | None = None,
        var_set: str | None = None,
        run_id: "str | UUID | None" = None,
        max_parallel: int | None = None,
        refresh: bool = False,
        on_event: OnEvent = None,
    ) -> RunResult:
        """Run a pipeline, given by its name, its path or as a mapping.

        A run that fails is returned; one that is invalid raises `PipelineError`. A `run_id` that
        exists resumes that run. Cancelling the caller cancels the run. `refresh` makes cached
        calls anew.
        """
        request = self._request(pipeline, vars, run_id, _options(max_parallel, refresh))
        return await self._start(attrs.evolve(request, var_set=var_set), on_event).result()

    async def resume(
        self,
        run_id: "str | UUID | None" = None,
        *,
        retry_failed: bool = False,
        update: bool = False,
        vars: Mapping[str, Any] | None = None,
        on_event: OnEvent = None,
    ) -> RunResult:
        """Go on with a run, by default the latest. `vars` is for its secrets.

        `update` also runs again what is no longer up to date, and lets `vars` give new values.
        """
        self._require_open()
        folder, _ = await to_thread(_find, self._state, run_id)
        options = Options(retries_failed=retry_failed, updates=update)
        request = Request(None, None, vars=vars or {}, run_id=folder.name, options=options)
        return await self._start(request, on_event).result()

    async def result(self, run_id: "str | UUID") -> RunResult:
        """Return a run or a child as it now stands in its journal."""

        def read(state: Path) -> tuple[RunResult, Database]:
            folder, path = _find(state, run_id)
            with closing(StoredRun(folder)) as run, run.database.explaining_damage():
                return run.result(path), run.database

        self._require_open()
        result, database = await to_thread(read, self._state)
        self._still_read.add(database)
        return result

    async def runs(self) -> list[RunInfo]:
        """List the top-level runs, newest first."""
        self._require_open()
        problems: list[str] = []
        runs = await to_thread(list_runs, self._state, problems.append)
        for problem in problems:
            self._warn(problem)
        return runs

    @asynccontextmanager
    async def map(
        self,
        body: _Pipeline | Callable[..., Any],
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        vars: Mapping[str, Any] | None = None,
        run_id: "str | UUID | None" = None,
        max_parallel: int | None = None,
        refresh: bool = False,
        update: bool = False,
        on_event: OnEvent = None,
        **keys: Any,
    ) -> AsyncIterator[AsyncIterator[dict[str, Any]]]:
        """Run a pipeline for each row, or call a function with each item, and give the result rows.

        A function that has a further argument `ctx` is given the `Context`.
        `keys` are those of any loop, such as `parallel` and `retries`. Rows come as they finish,
        and a slow reader slows the loop. If the loop fails, reading ends with `RunFailed`. With a
        `run_id` that exists, it resumes, and gives the earlier successes too. Leaving the block
        cancels what has not finished. `refresh` and `update` are as for `run` and `resume`.
        """
        if run_id is not None and not self._is_durable:
            raise PipelineError(
                "run_id is for a map that can be resumed, and this Runtime keeps nothing. Give it "
                "a state_dir, or leave out run_id."
            )
        if keys.get("cache") and not self._is_durable:
            self._warn("this Runtime has no state_dir, so its cache ends with its block.")
        results = Channel()
        options = attrs.evolve(
            _options(max_parallel, refresh),
            updates=update,
            results=results,
            is_kept=self._is_durable,
            reopens=True,
        )
        if callable(body):
            request = self._request(over_function(body, items, keys), vars, run_id, options)
            request = attrs.evolve(request, name=MAP_STEP, function=body, body=name_of(body))
        else:
            request = self._request(body, vars, run_id, options)
            request = attrs.evolve(
                request,
                source=over_pipeline(items, keys),
                inner=request.source,
                body=digest_of(body),
            )
        handle = self._start(request, on_event)
        try:
            await handle.started.wait()
            if handle.task.done():
                handle.task.result()
            yield Rows(results, handle.task)
        finally:
            handle.cancel()
            await handle.result()

    def _request(
        self,
        pipeline: _Pipeline,
        vars: Mapping[str, Any] | None,
        run_id: "str | UUID | None",
        options: Options,
    ) -> Request:
        self._require_open()
        run_id = str(run_id) if is_instance(run_id, "uuid", "UUID") else cast("str | None", run_id)
        if isinstance(pipeline, Mapping):
            return Request(
                self._projects.root, pipeline, vars=vars or {}, run_id=run_id, options=options
            )
        root, file = self._projects.locate(
            pipeline if isinstance(pipeline, str) else Path(pipeline)
        )
        return Request(root, file, vars=vars or {}, run_id=run_id, options=options)


def _find(state: Path, run_id: "str | UUID | None") -> tuple[Path, str]:
    """A program's ids match whole, or `order-1` would find `order-12`."""
    return find_run(state, None if run_id is None else str(run_id), lambda _: None, by_start=False)


def _limits(given: Mapping[str, Any] | None) -> list[Limit]:
    if not isinstance(given, Mapping | None):
        raise TypeError("limits takes a mapping, such as {'crm': {'rate': '50/s'}}.")
    try:
        return [read_limit(*it) for it in (given or {}).items()]
    except ValueError as error:
        raise PipelineError(str(error)) from None


def _options(max_parallel: int | None, refresh: bool) -> Options:
    if max_parallel is not None and (type(max_parallel) is not int or max_parallel < 1):
        raise PipelineError(
            f"max_parallel must be a whole number, 1 or more, not {max_parallel!r}."
        )
    return Options(max_parallel=max_parallel, refreshed=time() if refresh else 0)


def _delete_state(state: Path, still_read: list[Database]) -> None:
    try:
        for database in still_read:
            database.detach()
    finally:
        shutil.rmtree(state, ignore_errors=True)


def run(
    pipeline: _Pipeline,
    *,
    vars: Mapping[str, Any] | None = None,
    var_set: str | None = None,
    run_id: "str | UUID | None" = None,
    max_parallel: int | None = None,
    refresh: bool = False,
    project: _Path | None = None,
    plugins: Iterable[object] = (),
    state_dir: _Path | None = None,
    on_event: OnEvent = None,
    limits: Mapping[str, Mapping[str, Any]] | None = None,
) -> RunResult:
    """Run a pipeline, and block until it ends. The arguments are `Runtime`'s and its `run`'s.

    It has an event loop of its own, so it also works where one is running, as in a notebook.
    """
    outcome: Future[RunResult] = Future()
    running: Future[asyncio.AbstractEventLoop] = Future()
    runtime = Runtime(
        project, plugins=plugins, state_dir=state_dir, on_event=on_event, limits=limits
    )

    def interrupt() -> None:
        for handle in runtime._handles:
            handle.interrupt(signal.SIGINT, DEFAULT_GRACE)

    async def main() -> None:
        running.set_result(asyncio.get_running_loop())
        try:
            async with runtime:
                result = await runtime.run(
                    pipeline,
                    vars=vars,
                    var_set=var_set,
                    run_id=run_id,
                    max_parallel=max_parallel,
                    refresh=refresh,
                )
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(result)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(asyncio.run, main()), daemon=True)
    thread.start()

    def interrupt_and_wait() -> None:
        with suppress(RuntimeError):
            running.result().call_soon_threadsafe(interrupt)
        outcome.exception()

    try:
        outcome.exception()
    except BaseException:  # Ctrl-C
        try:
            interrupt_and_wait()
        except KeyboardInterrupt:
            interrupt_and_wait()
        raise
    thread.join()
    return outcome.result()
