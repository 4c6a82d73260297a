"""The start of a top-level run: all that can refuse it before anything runs."""

import json
import os
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from time import time

import attrs

from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, EventBus, Listener
from loopkit._language.errors import InputError, InvalidError, RunStopped
from loopkit._language.loader import PipelineLoader
from loopkit._language.plan import Pipeline, Step
from loopkit._language.project import shown_path
from loopkit._language.reader import literal
from loopkit._limits.limiter import Limiter
from loopkit._remote.client import connect
from loopkit._runtime import inputs
from loopkit._runtime.job import Job
from loopkit._runtime.projects import Projects
from loopkit._runtime.request import Request, StartingValues, completed, pack_request
from loopkit._runtime.steering import main_loop, restore_keys
from loopkit._store.cache import Cache
from loopkit._store.codec import StoredTable
from loopkit._store.entry import Visibility
from loopkit._store.inputs import Change, InputKind
from loopkit._store.journal import Journal
from loopkit._store.outline import Outlines
from loopkit._store.records import stored_path
from loopkit._store.redo import refuse_unstamped_work
from loopkit._store.rows import NULL, RunRow
from loopkit._store.run_entry import RunEntry
from loopkit._store.run_folder import RunFolder
from loopkit._store.secrets import envs_of
from loopkit._store.shared import refuse_unowned_writes
from loopkit._work import variables
from loopkit._work.attempt import Work
from loopkit._work.run import Run
from loopkit._work.scope import PipelineRun, Scope


@attrs.frozen(eq=False, repr=False)
class TopLevel:
    """A run that has been checked. `target` is the pipeline that it is named after."""

    request: Request
    run: Run
    entry: RunEntry
    scope: Scope
    target: Pipeline
    #: The warnings to give once it has started.
    notices: list[str]
    outlines: Outlines

    @property
    def work(self) -> Work:
        return Work(self.run, self.scope, self.entry)

    @property
    def pipelines(self) -> list[Pipeline]:
        """Those that have been loaded, but no wrapper."""
        return [*dict.fromkeys([self.target, *self.run.loader.pipelines.values()])]


async def check(
    request: Request,
    folder: RunFolder,
    path: Path,
    projects: Projects,
    cache: Cache,
    listeners: list[tuple[type[Event], Listener]],
) -> TopLevel:
    """Check the pipeline and the variables that it is given. This writes nothing."""
    head = folder.head or RunRow("", os.urandom(16).hex(), time(), date.today().isoformat())
    journal, stored = Journal(path.name, folder.database, head, path), json.loads(head.request)
    journal.version, journal.is_copy = folder.starts + 1, request.options.is_dry
    notices = [
        f"the secret '{name}' has changed since this run last used it. Stored results that hold "
        "the old value are not rewritten."
        for name in journal.secrets.refill(folder.secrets, request.vars)
    ]
    with _refusing(journal):
        if stored:
            request = completed(request, journal, path.parent.parent)
        run, pipeline, target = await _load(request, journal, folder, projects, cache, listeners)
        notices += _replace_keys(request, pipeline, run.loader)
        if request.options.budget is not None:
            _require_spend([pipeline, target, *run.loader.pipelines.values()])
        if request.retry_on is not None:
            pipeline.body.stages[0][0].policy["retry_on"] = literal(request.retry_on)
        given = inputs.supplied(request, target, run)
        view = Visibility(request.options.is_kept, verbosity=request.options.verbosity)
        entry = RunEntry(journal, view, pipeline.name, resumes=bool(stored))
        # No column replaces a value that the caller gave by name.
        named, updates = frozenset(request.vars), bool(stored) and request.options.updates
        if stored:
            pinned = journal.codec.unpack_partly(stored["pinned"])
            pinned = entry.saw["defaults"] = inputs.still_pinned(pinned, target, updates)
            was_named = frozenset(stored.get("named", ()))
            given = {
                name: it for name, it in given.items() if name in named or name not in was_named
            }
            given = inputs.continued(stored["vars"], pinned, given, target, run)
            notices += inputs.changed_environment(pinned, target, run)
            named, entry.is_checking = was_named | named if updates else was_named, updates
    owner = PipelineRun(pipeline, run, entry, None, -1 if request.inner else 0, named, {}, {})
    return TopLevel(
        request,
        run,
        entry,
        Scope(owner, given, {}),
        target,
        notices,
        Outlines(journal, bool(stored), updates),
    )


def _require_spend(pipelines: list[Pipeline]) -> None:
    """A child that only a value names may have the key."""
    steps = (step for pipeline in pipelines for step in pipeline.body.walk())
    if not any(it.spend or (it.child and it.child.name is None) for it in steps):
        raise InputError(
            "no step has the key spend, so the budget would stop nothing. Give it to the step that "
            "pays, as in spend: output.json.usage.total_tokens, or spend: 1 to count its calls."
        )


def _replace_keys(request: Request, pipeline: Pipeline, loader: PipelineLoader) -> list[str]:
    by_loop = request.keys_by_loop
    if request.keys:
        name = main_loop(pipeline, "Edit the keys in the file, and resume without it.").name
        by_loop[name] = {**by_loop.get(name, {}), **request.keys}
    return [*restore_keys(by_loop, pipeline, loader)]


async def _load(
    request: Request,
    journal: Journal,
    folder: RunFolder,
    projects: Projects,
    cache: Cache,
    listeners: list[tuple[type[Event], Listener]],
) -> tuple[Run, Pipeline, Pipeline]:
    assert request.root is not None and request.source is not None
    if request.enters_project:
        os.chdir(request.root)
        os.environ["PWD"] = str(request.root)
    registry, loader = projects.registry(request.root), projects.loader(request.root)
    # A function of `map` may ask for any settings.
    if registry.stray_settings and not request.function:
        raise InvalidError(*registry.stray_settings)
    inner = None
    if request.inner is not None:
        loader.set_wrapped(inner := await to_thread(loader.load, request.inner, request.name))
    pipeline = await to_thread(loader.load, request.source, request.name)
    journal.project, journal.events = request.root, EventBus([*listeners, *registry.listeners])
    # A secret that is given by name also reaches the child that takes it from the environment.
    envs = {env: name for name, env in envs_of(folder.secrets).items() if name in request.vars}
    overlay = {env: str(request.vars[name]) for env, name in envs.items() if env}
    environ = ChainMap(overlay, request.options.environ)  # type: ignore[arg-type]
    place = stored_path(request.root, journal.folder.parent.parent.resolve().parent)
    options = attrs.evolve(
        request.options, environ=environ, connect=connect, place=place, input=request.piped
    )
    files = journal.folder / (f"files-{options.updated}" if options.updated else "files")
    if options.is_dry:
        import tempfile

        files = Path(tempfile.gettempdir(), f"loopkit-{os.urandom(8).hex()}")
    # Runs that share no limit need not look at each other's queues.
    limiter = projects.limiter if loader.catalog.project.limits else Limiter()
    run = Run(loader, registry.importer, journal, options, files, cache, limiter)
    if request.function and request.body:
        run.inputs.functions[request.body] = request.function
        # A lambda that was mended may have another name.
        if stored := json.loads(journal.head.request):
            run.inputs.functions[stored.get("body")] = request.function
    inputs.learn_passwords(run)
    for known in (inner or pipeline, *loader.pipelines.values()):
        inputs.learn_secrets(run, known)
    return run, pipeline, inner or pipeline


async def read_items(top: TopLevel, job: Job) -> None:
    with _refusing(top.run.journal):
        await job.read(top.run.journal)


async def begin(top: TopLevel, folder: RunFolder) -> None:
    """Give the variables their values, open the journal, and match the steps with those in it."""
    run, entry, journal, request = top.run, top.entry, top.run.journal, top.request
    given, own = top.scope.values.copy(), top.scope.owner.pipeline
    with _refusing(journal):
        variables.declare(top.work)
        await to_thread(folder.open_to_write)
        if entry.is_checking or request.options.redo:
            refuse_unowned_writes(journal)
        if entry.is_checking:
            refuse_unstamped_work(journal.database)
        if own is not top.target:
            top.outlines.update("", own)
        changes = (
            await to_thread(run.inputs.changes) if entry.resumes and not entry.is_checking else []
        )
        top.notices.extend(inputs.describe_changes(changes, run))
        for pipeline in top.pipelines:
            top.notices.extend(_admit(top, pipeline))
        if redo := request.options.redo:
            entry.mark_redo(redo)
            run.has_acted = True
        if request.var_set:
            for step in own.body:
                run.inputs.note(step, InputKind.SETTING, f"var_sets.{request.var_set}")
        packed = NULL
        if entry.view.is_kept:
            values = StartingValues(given, top.scope.owner.locked, inputs.pinned_values(entry))
            packed = await to_thread(pack_request, request, values, folder.starts + 1, journal)
            if request.function and request.body:
                _note_function(own.body.stages[0][0], request.body, changes, run)
        entry.begin_run(top.target.name, packed)
    if folder.lacks_log:
        top.notices.append(
            "the run's journal.db-wal is missing. Unless an SQLite tool has merged it into "
            "journal.db, the steps that finished last are lost, and run again."
        )
    journal.start(run.crash)
    journal.flush()
    if not journal.waiting:
        folder.count_start()
        if request.job and isinstance(request.job.replaced, StoredTable):
            journal.delete_table(request.job.replaced)
        if entry.is_checking:
            await to_thread(folder.keep_only_files, run.files)

    def on_load(pipeline: Pipeline) -> None:
        if pipeline.lock:
            cause = f"the lock of {pipeline.name} is not held, as only a value names that child."
            entry.log("warning", f"{cause} Give {top.target.name} a lock, or name it as it is.")
        for notice in _admit(top, pipeline):
            entry.log("warning", notice)

    run.loader.on_load = on_load


def _note_function(step: Step, name: str, changes: list[Change], run: Run) -> None:
    """A map gives its old results at each call, so the warning of an edit stays while they do."""
    is_stale = any(it.kind == InputKind.FUNCTION and it.items for it in changes)
    if not is_stale or step.rerun:
        run.inputs.note(step, InputKind.FUNCTION, name)


def _admit(top: TopLevel, pipeline: Pipeline) -> list[str]:
    """Take a pipeline into the run, and return the warnings for that. May raise `ResumeRefused`."""
    run, entry = top.run, top.entry
    inputs.learn_secrets(run, pipeline)
    key = "" if pipeline is top.scope.owner.pipeline else entry.key_of(pipeline)
    top.outlines.update(key, pipeline)
    run.inputs.note_plan(pipeline, top.scope.owner.locked)
    if top.request.function or top.request.printing:  # Its pipeline is loopkit's own.
        return []
    entry.note_version(pipeline)
    changed = f"{shown_name(pipeline)} has changed. Steps that still match keep their work."
    return [changed] if entry.has_changed(pipeline) and not entry.is_checking else []


def shown_name(pipeline: Pipeline) -> str:
    return shown_path(pipeline.file) if pipeline.file else "the pipeline"


@contextmanager
def _refusing(journal: Journal) -> Iterator[None]:
    try:
        with journal.database.explaining_damage():
            yield
    except (InputError, RunStopped) as error:
        raise InvalidError(journal.secrets.redact_text(str(error))) from None
