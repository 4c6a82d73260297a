"""How Python programs run pipelines."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack, overload

import attrs

from loopkit._concurrency.channel import Channel, Row
from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import OnEvent, listeners_in
from loopkit._language.errors import BusyError, InvalidError, PipelineError, suggest
from loopkit._language.results import Results
from loopkit._language.statuses import Status
from loopkit._runtime import arguments, recovery
from loopkit._runtime.arguments import AnyPath, AnyPipeline, Labels, RunId, new_request
from loopkit._runtime.functions import Frame, Function, Item, ItemsOf
from loopkit._runtime.handle import RunHandle
from loopkit._runtime.host import Host
from loopkit._runtime.job import Job
from loopkit._runtime.keys import ItemKeys, LoopKeys, RunKeys
from loopkit._runtime.map import Items
from loopkit._runtime.request import Request
from loopkit._runtime.rows import Rows
from loopkit._runtime.step_function import Calls
from loopkit._store.history import RunInfo, RunResult, list_runs

_Map = AbstractAsyncContextManager[AsyncIterator[Row]]
_RECOVERED_AT_ONCE = 16


class Runtime:
    """Runs pipelines, any number at once, within `async with`.

    `project` is the folder in which names are looked up; the default is the working directory's.
    `plugins` are modules, their names, files or single actions. Runs are kept in `state_dir`;
    without it, nothing stays on disk after the block. `on_event` is called with each event of each
    run, or maps the types of event that it wants to functions. `limits` are shared by all runs, as
    those in `loopkit.toml` are. Leaving the block cancels the runs that are under way. With
    `grace`, it suspends them, and their actions in flight get that many seconds.
    """

    def __init__(
        self,
        project: AnyPath | None = None,
        *,
        plugins: Iterable[object] = (),
        state_dir: AnyPath | None = None,
        on_event: OnEvent = None,
        limits: Mapping[str, Mapping[str, Any]] | None = None,
        grace: float | None = None,
    ) -> None:
        if isinstance(plugins, str):
            raise TypeError(f"plugins takes a list: plugins=[{plugins!r}]")
        folder, state = (None if path is None else Path(path) for path in (project, state_dir))
        self._grace = None if grace is None else arguments.read_grace(grace)
        own_limits = arguments.read_limits(limits)
        self._host = Host(folder, plugins, state, listeners_in(on_event), own_limits)

    async def __aenter__(self) -> Self:
        if self._host.is_open:
            raise RuntimeError(
                "this Runtime is open already, and leaving a second block would cancel all of its "
                "runs. Use it without async with."
            )
        self._host.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._host.is_open = False
        await wait_shielded(asyncio.create_task(self._host.close(self._grace)))

    async def run(
        self, pipeline: AnyPipeline, *, var_set: str | None = None, **keys: Unpack[RunKeys]
    ) -> RunResult:
        """Run a pipeline, given by its name, its path or as a mapping.

        A run that fails is returned; one that is invalid raises `PipelineError`. A `run_id` that
        exists resumes that run. Cancelling the caller cancels the run. `refresh` makes cached
        calls anew.
        """
        if pipeline is None or callable(pipeline):
            raise TypeError("run takes a pipeline. For a function, use map or start.")
        request, on_event, rest = self._read({**keys, "var_set": var_set})
        return await self._host.start(self._of_pipeline(request, pipeline, rest), on_event).result()

    def _read(
        self, given: dict[str, Any], **options: Any
    ) -> tuple[Request, OnEvent, dict[str, Any]]:
        """Return a request and a listener, and the arguments that are left for a loop."""
        self._host.require_open()
        on_event = given.pop("on_event", None)
        own = {it: given.pop(it) for it in ("var_set", *RunKeys.__annotations__) if it in given}
        return new_request(**own, **options), on_event, given

    def _of_pipeline(self, request: Request, pipeline: Any, keys: Mapping[str, Any]) -> Request:
        for key in keys:
            hint = suggest(key, ["var_set", *RunKeys.__annotations__])
            raise TypeError(f"a run of a pipeline takes no '{key}'.{hint}")
        return (
            request
            if pipeline is None
            else arguments.of_pipeline(request, self._host.projects, pipeline)
        )

    @overload
    async def start(
        self,
        body: AnyPipeline | None = None,
        *,
        var_set: str | None = None,
        **keys: Unpack[RunKeys],
    ) -> RunHandle: ...
    @overload
    async def start(
        self, body: Callable[..., Any], items: Frame | None = None, **keys: Unpack[LoopKeys]
    ) -> RunHandle: ...
    @overload
    async def start(
        self, body: Function[Item, Any], items: ItemsOf[Item], **keys: Unpack[ItemKeys]
    ) -> RunHandle: ...
    @overload
    async def start(
        self,
        body: Function[list[Item], Any],
        items: ItemsOf[Item],
        *,
        batch: int,
        **keys: Unpack[ItemKeys],
    ) -> RunHandle: ...
    async def start(self, body: Any = None, items: Any = None, **given: Any) -> RunHandle:
        """Start a pipeline as `run` does, or a function for some items as `map` does.

        This returns once the run exists, and raises `PipelineError` if it is refused. The items are
        stored. A `run_id` that exists goes on, and needs neither its items nor its pipeline again.
        """
        arguments.refuse_text_as_items(items)
        request, on_event, keys = self._read(given)
        if items is not None and not callable(body):
            raise TypeError("start takes items only with a function. Give a pipeline vars.")
        if body is None or (callable(body) and items is None):
            if request.run_id is None:
                raise TypeError("start takes a pipeline, a function and its items, or a run_id.")
            folder, _ = await to_thread(self._host.find, request.run_id)
            request = attrs.evolve(request, run_id=folder.name)
        if not callable(body):
            return await self._host.launch(self._of_pipeline(request, body, keys), on_event)
        if items is None:
            job = await to_thread(recovery.stored_job, folder, [*keys.values()], body)
            if job is None:
                raise InvalidError(f"the run {folder.name} has no stored items. Give them again.")
            keys = job.keys | keys
        return await self._host.launch(self._of_job(request, body, items, keys), on_event)

    def _of_job(self, request: Request, function: Any, items: Any, keys: dict[str, Any]) -> Request:
        job = Job(function, items, keys)
        options = attrs.evolve(request.options, reopens=True)
        request = attrs.evolve(request, job=job, options=options)
        return arguments.of_function(request, self._host.projects, function, job.items, keys)

    def handle(self, run_id: RunId) -> RunHandle:
        """Find a top-level run, be it of this runtime, of another process, or over."""
        return self._host.handle(run_id)

    async def recover(
        self, functions: Iterable[Callable[..., Any]] = (), *, on_event: OnEvent = None
    ) -> list[RunHandle]:
        """Start each suspended or interrupted run again, and give their handles, oldest first.

        `functions` are those that `start` was given. A run that cannot go on draws a warning, and
        one that another process takes first is left to that.
        """
        if not self._host.is_durable:
            raise InvalidError("this Runtime keeps nothing to recover. Give it a state_dir.")
        known, room = [*functions], asyncio.Semaphore(_RECOVERED_AT_ONCE)

        async def recover_one(run_id: str) -> RunHandle | None:
            try:
                async with room:
                    job = await to_thread(
                        recovery.stored_job, self._host.state / "runs" / run_id, known
                    )
                    request = attrs.evolve(new_request(run_id=run_id), recovers=True)
                    if job:
                        request = self._of_job(request, job.function, None, job.keys)
                    return await self._host.launch(request, on_event)
            except BusyError:
                return None
            except PipelineError as error:
                self._host.warn(f"the run {run_id} is not recovered: {error}")
                return None

        run_ids = await self._host.on_thread(partial(recovery.unfinished_runs, self._host.state))
        return [it for it in await asyncio.gather(*map(recover_one, run_ids)) if it]

    async def resume(
        self,
        run_id: "RunId | None" = None,
        *,
        retry_failed: bool = False,
        update: bool = False,
        vars: Mapping[str, Any] | None = None,
        budget: float | None = None,
        on_event: OnEvent = None,
    ) -> RunResult:
        """Go on with a run, by default the latest. `vars` is for its secrets.

        `update` also runs again what is no longer up to date, and lets `vars` give new values.
        """
        self._host.require_open()
        folder, _ = await to_thread(self._host.find, run_id)
        request = new_request(
            vars, run_id=folder.name, retries_failed=retry_failed, update=update, budget=budget
        )
        return await self._host.start(request, on_event).result()

    async def result(self, run_id: RunId) -> RunResult:
        """Return a run or a child as it now stands in its journal."""
        return await self._host.result(run_id)

    async def runs(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        labels: Labels | None = None,
        limit: int | None = None,
    ) -> list[RunInfo]:
        """List the top-level runs, newest first: those with such a status, and all these labels."""
        statuses = arguments.read_statuses(status)
        wanted = arguments.read_labels(labels).items()
        if limit is not None and (type(limit) is not int or limit < 0):
            raise TypeError(f"limit takes a whole number, 0 or more, not {limit!r}.")
        runs = await self._host.on_thread(partial(list_runs, self._host.state))
        return [it for it in runs if it.status in statuses and wanted <= it.labels.items()][:limit]

    async def prune(
        self,
        *,
        keep: int | None = None,
        older_than: str | timedelta | None = None,
        all: bool = False,
        cache: bool = False,
    ) -> list[str]:
        """Delete old runs, or cached results, as `loopkit prune` does. Gives the runs' ids."""
        pruning = arguments.read_pruning(keep, older_than, all, cache)
        return await self._host.on_thread(
            lambda warn: pruning.apply(self._host.state, warn).runs or []
        )

    async def check(self, pipeline: AnyPipeline) -> None:
        """Raises `InvalidError` with all that `loopkit check` would find. Nothing runs."""
        self._host.require_open()
        request = arguments.of_pipeline(new_request(), self._host.projects, pipeline)
        assert request.root is not None and request.source is not None
        self._host.projects.registry(request.root)  # Its plugins load on this thread, as for a run.
        await self._host.on_thread(partial(self._host.projects.check, request.root, request.source))

    @overload
    def map(
        self,
        body: AnyPipeline,
        items: Items | Frame,
        *,
        ordered: bool = False,
        **keys: Unpack[LoopKeys],
    ) -> _Map: ...
    @overload
    def map(
        self,
        body: Callable[..., Any],
        items: Frame,
        *,
        ordered: bool = False,
        **keys: Unpack[LoopKeys],
    ) -> _Map: ...
    @overload
    def map(
        self,
        body: Function[Item, Any],
        items: ItemsOf[Item],
        *,
        ordered: bool = False,
        **keys: Unpack[ItemKeys],
    ) -> _Map: ...
    @overload
    def map(
        self,
        body: Function[list[Item], Any],
        items: ItemsOf[Item],
        *,
        batch: int,
        ordered: bool = False,
        **keys: Unpack[ItemKeys],
    ) -> _Map: ...
    def map(self, body: Any, items: Any, *, ordered: bool = False, **given: Any) -> _Map:
        """Run a pipeline for each row, or call a function with each item, and give the result rows.

        A function that has a further argument `ctx` is given the `Context`.

        It takes the keys of any loop, such as `parallel` and `retries`. Rows come as they finish,
        or `ordered` as their items are, and a slow reader slows the loop. If the loop fails,
        reading ends with `RunFailed`. With a `run_id` that exists, it resumes, and gives the
        earlier successes too. Leaving the block cancels what has not finished.
        """
        return self._map(body, items, given, Channel(ordered))

    @asynccontextmanager
    async def _map(
        self,
        body: Any,
        items: Items,
        given: dict[str, Any],
        rows: Channel,
        typed: Results | None = None,
        around: Calls | None = None,
    ) -> AsyncIterator[Rows]:
        arguments.refuse_text_as_items(items)
        is_kept = self._host.is_durable
        request, on_event, keys = self._read(
            given, results=rows, is_kept=is_kept, reopens=True, around=around
        )
        if request.run_id is not None and not is_kept:
            raise InvalidError(
                "run_id is for a map that can be resumed, and this Runtime keeps nothing. Give it "
                "a state_dir, or leave out run_id."
            )
        if keys.get("cache") and not is_kept:
            self._host.warn("this Runtime has no state_dir, so its cache ends with its block.")
        if callable(body):
            request = arguments.of_function(
                request, self._host.projects, body, lambda: items, keys, typed
            )
        else:
            request = arguments.of_rows(request, self._host.projects, body, items, keys)
        live = self._host.start(request, on_event)
        try:
            await live.started.wait()
            if live.task.done():
                live.task.result()
            yield Rows(rows, live)
        finally:
            live.cancel()
            await live.result()
