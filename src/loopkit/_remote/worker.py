"""The far end of a backend: runs children for a caller with which it shares no disk."""

import asyncio
import base64
import io
import json
import os
import shutil
import tempfile
from collections import ChainMap
from contextlib import AsyncExitStack, closing
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import attrs

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, EventBus, Logged, Progress
from loopkit._kernel.bind import bind_pipeline
from loopkit._language.actions import Source
from loopkit._language.errors import ActionError, InputError, PipelineError, RunFailed
from loopkit._language.limits import Limit
from loopkit._language.loader import PipelineLoader
from loopkit._language.project import load_project
from loopkit._limits.limiter import Limiter
from loopkit._plugins.importer import Importer
from loopkit._plugins.registry import load_plugins
from loopkit._remote import cache
from loopkit._remote.messages import MANIFEST, Answer, Bundle, Job, decode, encode
from loopkit._store.cache import Cache
from loopkit._store.database import Database
from loopkit._store.entry import Entry, Visibility
from loopkit._store.item_entry import ItemEntry
from loopkit._store.journal import Journal
from loopkit._store.pipeline_entry import PipelineEntry
from loopkit._store.redacting_streams import redacting_streams
from loopkit._store.rows import IterationRow, RunRow, SecretRow
from loopkit._store.run_entry import RunEntry
from loopkit._store.secrets import Secrets
from loopkit._work.attempt import Work
from loopkit._work.errors import StepFailure
from loopkit._work.options import Options
from loopkit._work.run import Run
from loopkit._work.scope import Item, LoopRun, PipelineRun, Scope

MAX_RECORDS_BYTES = 1024**3


class Worker:
    """Serves one run on another machine. A backend gives it the bundle, and then each job.

    Entering raises `PipelineError` if this machine has another release of loopkit. Jobs may run at
    the same time, and share their resources and limits. Let them end, or cancel them, before
    leaving.
    """

    def __init__(self, bundle: bytes) -> None:
        self._bundle = bundle
        self._secrets = Secrets("")
        self._running: set[Secrets] = set()

    async def __aenter__(self) -> Self:
        import zipfile

        bundle = zipfile.ZipFile(io.BytesIO(self._bundle))
        self._manifest = manifest = decode(Bundle, bundle.read(MANIFEST))
        if (own := version("loopkit-runtime")) != manifest.version:
            raise PipelineError(
                f"a worker has loopkit {own}, and the caller has {manifest.version}. "
                "Install the same release on both."
            )
        async with AsyncExitStack() as exits:
            folder = tempfile.TemporaryDirectory(prefix="loopkit-", ignore_cleanup_errors=True)
            self._folder = Path(exits.enter_context(folder)).resolve()
            self._copy = self._folder / "project"
            bundle.extractall(self._copy)
            root = Path(manifest.root if os.path.isdir(manifest.root) else Path.cwd())  # noqa: PTH112
            project = attrs.evolve(
                load_project(self._copy),
                root=root,
                limits={it: Limit(it) for it in manifest.limits},
            )
            importer = Importer(self._copy)
            exits.callback(importer.close)
            registry = load_plugins(project, importer, ())
            registry.catalog.backends = dict.fromkeys(manifest.backends)
            self._warnings = registry.warnings
            loader = PipelineLoader(registry.catalog, None, self._copy)
            # By its name, an update knows that what earlier work left there is gone.
            files = self._folder / f"files-{os.urandom(8).hex()}"
            options = Options(max_parallel=manifest.max_parallel)
            self._cache = cache.open_on_worker(manifest.cache, self._copy / cache.COPY)
            store = exits.enter_context(closing(self._cache or Cache(self._copy / cache.COPY)))
            self._run = Run(
                loader, importer, self._journal(Database(None)), options, files, store, Limiter()
            )
            exits.enter_context(redacting_streams(self._redact))
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        """An exception that ends the block is the run's failure, which its resources learn of."""
        async with self._exits:
            failure = None if error is None else RunFailed(str(error), self._manifest.run_id)
            await self._run.resources.close(failure)

    def _journal(self, database: Database) -> Journal:
        folder = self._folder / os.urandom(8).hex()
        journal = Journal(self._manifest.run_id, database, RunRow(*self._manifest.head), folder)
        journal.version = self._manifest.version_of_rows
        return journal

    def _redact(self, text: str) -> str:
        for secrets in (self._secrets, *self._running):
            text = secrets.redact_text(text)
        return text

    async def run(self, job: bytes) -> bytes:
        """Run one attempt of one child. The answer tells of its failure too."""
        order, answer = decode(Job, job), Answer()

        def hear(event: Event) -> None:
            answer.console.append(vars(event) | {"time": event.time.timestamp()})

        def write(*streams: bytes) -> None:
            stdout, stderr = (it.decode(errors="backslashreplace") for it in streams)
            if stdout:
                answer.console.append(stdout.removesuffix("\n"))
            if stderr:
                hear(Logged(self._manifest.run_id, "info", stderr.removesuffix("\n")))

        (database := Database(None)).open_to_write()
        journal = self._journal(database)
        journal.project, journal.events = self._run.project.root, EventBus([(Logged, hear)])
        for row, text in order.secrets:
            journal.secrets.learn(SecretRow(*row), text)
        for row in order.missing_secrets:
            journal.secrets.expect(SecretRow(*row))
        environ = ChainMap(order.environ, os.environ)
        options = Options(
            environ=environ,
            print=answer.console.append,
            write=write,
            is_resumed=bool(order.rows),
            retries_failed=self._manifest.retries_failed,
            updated=self._manifest.updated,
            refreshed=self._manifest.refreshed,
            place=self._manifest.place,
        )
        run = self._run.fork(journal, options)
        journal.start(run.crash)
        # A function that has timed out may print later, so the latest secrets stay known.
        self._running.add(journal.secrets)
        self._secrets = journal.secrets
        try:
            attempt = asyncio.create_task(self._attempt(run, order, answer))
            folder = await wait_shielded(attempt, lambda: run.stop("cancelled"))
            _add_history(answer, journal, order)
            answer.hits, answer.files_found = run.hits, run.files_found
            answer.spent = journal.head.spent
            if run.cache.new:
                answer.cached, run.cache.new = run.cache.new, []
            if not folder.exists():
                return _zip(answer, folder)
            fields = attrs.asdict(answer, recurse=False)
            # A writer spells a path from the project's folder, where it can.
            for here in (str(folder), str(folder).removeprefix(f"{run.project.root}/")):
                fields = _moved(fields, here, order.records)
            return await to_thread(_zip, Answer(**fields), folder)
        finally:
            self._running.discard(journal.secrets)
            journal.stop()
            shutil.rmtree(journal.folder, ignore_errors=True)

    async def _attempt(self, run: Run, order: Job, answer: Answer) -> Path:
        """Fill in the answer, and return the child's records folder."""
        work = None
        try:
            work = self._work(run, order)
            output = await run.supervise(bind_pipeline(work.scope.owner.pipeline, run)(work))
            answer.output = await work.pack(output)
        except ActionError as error:
            answer.error = [str(error), error.retry, error.retry_after, error.throttled]
            answer.place = [*error.place] if isinstance(error, StepFailure) else None
        except asyncio.CancelledError:
            pass
        if run.ending and run.ending[0] == "suspended":
            answer.suspension = run.ending[1]
        elif run.ending:
            answer.abort = run.ending[1] or "a worker was stopped."
        if work is None:
            return run.journal.folder
        run.log_crash(work.entry)
        row = work.entry.row
        answer.ignored, answer.version, answer.renewed = row.ignored, row.version, row.renewed
        return Path(work.entry.pipeline.records)

    def _work(self, run: Run, order: Job) -> Work:
        try:
            pipeline = run.loader.load(self._copy / order.file)
        except PipelineError as error:
            raise InputError("\n".join(["on a worker:", *self._warnings, str(error)])) from None
        for name, tokens in order.tokens.items():
            if known := run.loader.pipelines.get(self._copy / name):
                for step, token in zip(known.body.walk(), tokens, strict=False):
                    step.token = token
        if self._cache is None and any(it.cache for it in run.loader.steps()):
            raise InputError(cache.TOO_LARGE)
        given, codec = run.journal.codec.unpack(order.packed), run.journal.codec
        hidden = None if given["hidden"] is None else tuple(given["hidden"])
        view = Visibility(True, order.is_silent, order.verbosity, hidden)
        around: Entry = RunEntry(run.journal, view, "", frame=order.parent)
        item, loop = None, LoopRun("item", Source(()), Progress(), {}, None)
        for name, fields in order.items:
            row = IterationRow(*fields)
            item = Item(
                codec.unpack_partly(row.item), None, None, loop, row.position, number=row.number
            )
            around = ItemEntry.stand_in(around, name, row, item.value)
        if item and given["previous"]:
            item.previous = lambda: given["previous"]
        around.resumes, around.is_checking = bool(order.rows), order.is_checking
        entry = PipelineEntry(around, order.attempt)
        entry.name, run.project_defaults = pipeline.name, given["project_defaults"]
        run.journal.import_rows(_moved(order.rows, order.records, str(entry.records)))
        for name, content in order.files.items():
            (file := entry.records / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(base64.b64decode(content))
        locked = frozenset(order.locked)
        owner = PipelineRun(pipeline, run, entry, None, order.depth, locked, given["shared"], {})
        return Work(run, Scope(owner, given["values"], {}, item, order.attempt), entry)


def _add_history(answer: Answer, journal: Journal, order: Job) -> None:
    """Add what the caller's journal must take in."""
    given = {text for _, text in order.secrets}
    known = journal.secrets.known()
    answer.secrets = [([*attrs.astuple(row)], text) for row, text in known if text not in given]
    answer.has_tables, answer.rows = journal.codec.has_tables, journal.export_rows()
    # The rows of the items around the child are the caller's.
    own = f"{IterationRow(*order.items[-1][1]).path}."
    answer.rows["iterations"] = [it for it in answer.rows["iterations"] if it[0].startswith(own)]


def _moved(value: Any, here: str, there: str) -> Any:
    """Make each path of a record name the caller's copy, in plain text and in packed values."""
    if isinstance(value, dict):
        return {key: _moved(entry, here, there) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_moved(entry, here, there) for entry in value]
    if not isinstance(value, str):
        return value
    if value.startswith(('"', "[", "{")):
        here, there = json.dumps(here)[1:-1], json.dumps(there)[1:-1]
    return value.replace(here, there)


def _zip(answer: Answer, records: Path) -> bytes:
    import zipfile

    files = [file for file in records.rglob("*") if file.is_file() or file.is_dir()]
    if sum(file.stat().st_size for file in files) > MAX_RECORDS_BYTES:
        cause = f"its records pass the limit of {MAX_RECORDS_BYTES >> 30} GB that a worker sends."
        remedy = "Write large files with filename, to storage that the machines share."
        files, answer.error, answer.place = [], [f"{cause} {remedy}", False], None
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        archive.writestr(MANIFEST, encode(answer))
        for file in files:
            archive.write(file, file.relative_to(records))
    return content.getvalue()
