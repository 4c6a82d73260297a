"""One top-level run from start to end: checks it, opens its journal, runs it, and closes all."""

import asyncio
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from time import time
from typing import Any

import attrs

from loopkit._concurrency.threads import reusing_threads, to_thread
from loopkit._events import Event, EventBus, Listener, RunFinished, RunStarted
from loopkit._kernel import attempts, scheduler, variables
from loopkit._kernel.replay import Replay
from loopkit._kernel.run import Commons, Run
from loopkit._kernel.scope import Instance, Scope, Setting
from loopkit._language.errors import (
    ActionError,
    InputError,
    PipelineError,
    RunFailed,
    describe,
    traceback_of,
)
from loopkit._language.loader import PipelineLoader
from loopkit._language.plain import plain
from loopkit._language.plan import Pipeline
from loopkit._language.project import shown_path
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._plugins.registry import Registry
from loopkit._runtime import inputs
from loopkit._runtime.request import Inputs, Request, completed, pack_request, relative_if_inside
from loopkit._runtime.storage import Storage
from loopkit._store.codec import from_timestamp
from loopkit._store.database import Database
from loopkit._store.history import RunResult, StepResult
from loopkit._store.journal import Journal
from loopkit._store.rows import NULL, RunRow
from loopkit._store.state import new_run_id, run_folder


@contextmanager
def _refusing(journal: Journal) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise PipelineError(journal.secrets.redact_text(str(error))) from None


class Launch:
    """`has_started` is set once nothing can refuse the run, and not if it had already succeeded.

    `database` is set if the result has tables, which are read from it.
    """

    def __init__(
        self,
        request: Request,
        state: Path,
        registry_for: Callable[[Path], Registry],
        listeners: list[tuple[type[Event], Listener]],
    ) -> None:
        self.id = new_run_id() if request.run_id is None else request.run_id
        self.has_started = asyncio.Event()
        self.database: Database | None = None
        self._request = request
        self._state = state
        self._folder = run_folder(state, self.id)
        self._registry_for = registry_for
        self._listeners = listeners
        self._run: Run | None = None
        self._is_cancelled = False
        self._notices: list[str] = []
        stream = request.options.stream
        self._is_kept = stream is None or stream.is_kept

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._run:
            self._run.stop("cancelled")

    def mask(self, text: str) -> str:
        return self._run.secrets.redact_text(text) if self._run else text

    async def run(self) -> RunResult:
        """Raises `PipelineError` if the run is refused. Only `cancel` may cancel it."""
        with reusing_threads():
            return await self._run_stored()

    async def _run_stored(self) -> RunResult:
        request = self._request
        storage = Storage(self._folder if self._is_kept and not request.options.is_dry else None)
        try:
            if request.run_id is not None:
                await to_thread(storage.look, request.source is None)
            if (head := storage.head) and self._is_finished(head):
                if request.vars or request.var_set:
                    await self._prepare(storage)  # Its result is no answer for other values.
                result, self.database = await to_thread(storage.stored_result)
                return result
            scope = await self._start(storage)
            self.has_started.set()
            return await self._finish(scope)
        finally:
            await to_thread(storage.close)

    def _is_finished(self, head: RunRow) -> bool:
        request = self._request
        target = request.inner or request.source
        name = target.stem if isinstance(target, Path) else request.name
        was_wrapped = json.loads(head.request)["inner"] is not None
        if target and (name != head.pipeline or (was_wrapped and not request.inner)):
            raise PipelineError(
                f"the run {self.id} is a run of {head.pipeline}{' for each row' * was_wrapped}. "
                "Resume it as that, or choose another id."
            )
        reopens = request.options.stream or (request.options.retries_failed and head.ignored)
        return head.status == "success" and not reopens

    async def _prepare(self, storage: Storage) -> tuple[Scope, Pipeline]:
        """Check the pipeline and the variables that it is given. This writes nothing."""
        head = storage.head or RunRow("", os.urandom(16).hex(), time(), date.today().isoformat())
        journal = Journal(self.id, storage.database, head)
        for name in journal.secrets.refill(storage.secrets, self._request.vars):
            self._notices.append(
                f"the secret '{name}' has changed since this run last used it. Each stored result "
                "that held the old value now gives the new one."
            )
        with _refusing(journal):
            if stored := json.loads(head.request):
                self._request = completed(self._request, stored, journal.codec, self._state)
            scope, target = await self._plan(journal, is_resumed=bool(stored))
            given = inputs.supplied(self._request, target, scope.run)
            if stored:
                given = inputs.continued(journal.codec.unpack(stored["vars"]), given, target)
        scope.values.update(given)
        # No column replaces a value that the caller gave by name.
        named = stored.get("named", ()) if stored else self._request.vars
        scope.instance.guarded = frozenset(named)
        return scope, target

    async def _start(self, storage: Storage) -> Scope:
        scope, target = await self._prepare(storage)
        journal, given, pinned = scope.run.journal, scope.values.copy(), {}
        head = journal.head
        with _refusing(journal):
            if stored := json.loads(head.request):
                pinned = journal.codec.unpack(stored["pinned"])
                self._notices += inputs.changed_environment(pinned, target, scope.run)
            variables.declare(scope, pinned)
            await to_thread(storage.open)
            head.pipeline, head.status, head.ended, head.error = target.name, "running", 0, ""
            if self._is_kept:
                begun = Inputs(given, scope.instance.guarded, pinned)
                arguments = self._request, begun, journal.codec, self._state
                head.request = await to_thread(pack_request, *arguments)
        journal.start(scope.run.lose_journal)
        if stream := self._request.options.stream:
            stream.commit = journal.flush
        return scope

    async def _plan(self, journal: Journal, is_resumed: bool) -> tuple[Scope, Pipeline]:
        """Return the top-level scope, and the pipeline that the run is named after."""
        request = self._request
        assert request.root is not None and request.source is not None
        if request.options.enters_project:
            os.chdir(request.root)
            os.environ["PWD"] = str(request.root)
        registry = self._registry_for(request.root)
        # A function of `map` may ask for any settings.
        if registry.stray_settings and not (request.options.stream and request.inner is None):
            raise PipelineError(*registry.stray_settings)
        loader = PipelineLoader(registry.catalog, self._state)
        inner = None
        if request.inner is not None:
            loader.pin(inner := await to_thread(loader.load, request.inner, request.name))
        pipeline = await to_thread(loader.load, request.source, request.name)
        audience = EventBus([*self._listeners, *((Event, hook) for hook in registry.listeners)])
        commons = Commons(loader, registry.importer, request.options.max_parallel)
        options = attrs.evolve(request.options, is_resumed=is_resumed)
        self._run = run = Run(commons, journal, self._folder / "records", audience, options)
        if self._is_cancelled:
            run.stop("cancelled")
        inputs.learn_passwords(run)
        for known in (inner or pipeline, *loader.pipelines.values()):
            inputs.learn_secrets(run, known)
        instance = Instance(pipeline, "", None, -1 if inner else 0, frozenset(), {})
        setting = Setting(self._is_kept, verbosity=options.verbosity)
        return Scope(run, instance, "", {}, {}, None, setting), inner or pipeline

    def _note_version(self, scope: Scope, pipeline: Pipeline) -> None:
        run, head = scope.run, scope.run.journal.head
        inputs.learn_secrets(run, pipeline)
        if pipeline.file:
            digests, key = (
                json.loads(head.digests),
                relative_if_inside(pipeline.file, run.project.root),
            )
            if digests.setdefault(key, pipeline.digest) != pipeline.digest:
                name = shown_path(pipeline.file)
                scope.log("warning", f"{name} has changed. Steps that still match keep their work.")
            head.digests = json.dumps(digests | {key: pipeline.digest})
            run.journal.save(head)

    async def _finish(self, scope: Scope) -> RunResult:
        run, head = scope.run, scope.run.journal.head
        scope.tell(RunStarted(run.id, head.pipeline, None))
        for notice in self._notices:
            scope.log("warning", notice)
        for pipeline in run.loader.pipelines.values():
            self._note_version(scope, pipeline)
        run.loader.on_load = lambda pipeline: self._note_version(scope, pipeline)
        output, failure = None, None
        try:
            output = await run.supervise(self._steps(scope))
        except ActionError as error:
            failure = str(error)
        except Exception as error:
            run.crash(error)
        if run.internal_error:
            scope.log_traceback(traceback_of(run.internal_error) or "")
        cause = (run.ending[1] or "the run was cancelled.") if run.ending else failure
        ending = None if cause is None else RunFailed(scope.clean(cause), run.id)
        for unclosed in await run.resources.close(ending):
            run.stop("failure", f"a resource failed as it was closed: {describe(unclosed)}")
        head.ended, head.ignored = time(), scope.ignored
        for _ in range(2):  # If the first commit fails, that is the run's error.
            status, cause = run.ending or ("success" if failure is None else "failure", failure)
            head.status, head.error = status, scope.clean(cause or "")
            run.journal.save(head)
            run.journal.flush()
            if head.status != "success" or not run.ending:
                break
        if run.ending and head.error:
            scope.log("error", head.error)
        run.journal.stop()
        scope.tell(
            RunFinished(run.id, head.pipeline, None, status, head.error or None, head.ignored)
        )
        self.database = run.journal.database if run.codec.has_tables else None
        return self._result(scope, output if status == "success" else None)

    async def _steps(self, scope: Scope) -> Any:
        body, run = scope.instance.pipeline.body, scope.run
        run.journal.head.output = NULL
        if run.options.is_resumed:
            variables.restore_shared(scope)
            scope.replay = Replay(scope, body)
        try:
            output = plain(await scheduler.run_body(body, scope))
            run.journal.head.output = await attempts.pack(output, scope)
        except Unknowable:
            return None
        except InputError as error:  # From `output`, and so not logged by any step.
            scope.log("error", str(error))
            raise
        return output

    def _result(self, scope: Scope, output: Any) -> RunResult:
        head, hide = scope.run.journal.head, scope.run.secrets.redact_value

        def shown(value: Any) -> Any:
            return None if value is UNKNOWN else hide(value)

        steps = {}
        for outer in scope.instance.pipeline.body:
            for step in outer.with_members():
                if result := scope.steps.get(step.name):
                    counts = None if result.get("counts") is UNKNOWN else result.get("counts")
                    data, cause = shown(result["data"]), shown(result["error"])
                    steps[step.name] = StepResult(result["status"], data, cause, counts)
        times = from_timestamp(head.started), from_timestamp(head.ended)
        error = head.error or None
        return RunResult(
            self.id, head.pipeline, head.status, None, *times, error, shown(output), steps
        )
