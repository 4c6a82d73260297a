"""The far end of a backend: runs children for a caller with which it shares no disk."""

import asyncio
import io
import json
import os
import shutil
import tempfile
from collections import ChainMap
from contextlib import AsyncExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import attrs

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, EventBus, Logged, Progress
from loopkit._kernel import attempts, scheduler
from loopkit._kernel.failures import Failure
from loopkit._kernel.remote import MANIFEST
from loopkit._kernel.run import Commons, Options, Run
from loopkit._kernel.scope import Instance, Item, LoopRun, Scope, Setting
from loopkit._language.actions import Source
from loopkit._language.errors import ActionError, InputError, PipelineError, RunFailed, traceback_of
from loopkit._language.loader import PipelineLoader
from loopkit._language.project import load_project
from loopkit._plugins.importer import Importer
from loopkit._plugins.registry import load_plugins
from loopkit._runtime.streams import masking_streams
from loopkit._store.database import Database
from loopkit._store.journal import Journal
from loopkit._store.rows import LAYOUTS, IterationRow, RunRow, SecretRow
from loopkit._store.secrets import Secrets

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
        self._manifest = manifest = json.loads(bundle.read(MANIFEST))
        if (own := version("loopkit-runtime")) != manifest["version"]:
            raise PipelineError(
                f"a worker has loopkit {own}, and the caller has {manifest['version']}. "
                "Install the same release on both."
            )
        async with AsyncExitStack() as exits:
            folder = tempfile.TemporaryDirectory(prefix="loopkit-", ignore_cleanup_errors=True)
            self._folder = Path(exits.enter_context(folder)).resolve()
            self._copy = self._folder / "project"
            bundle.extractall(self._copy)
            root = Path(manifest["root"] if os.path.isdir(manifest["root"]) else Path.cwd())  # noqa: PTH112
            project = attrs.evolve(load_project(self._copy), root=root)
            importer = Importer(self._copy)
            exits.callback(importer.close)
            registry = load_plugins(project, importer, ())
            registry.catalog.backends = dict.fromkeys(manifest["backends"])
            self._warnings = registry.warnings
            loader = PipelineLoader(registry.catalog, None, self._copy)
            self._commons = Commons(loader, importer, manifest["max_parallel"])
            exits.enter_context(masking_streams(self._mask))
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        """An exception that ends the block is the run's failure, which its resources learn of."""
        async with self._exits:
            failure = None if error is None else RunFailed(str(error), self._manifest["run_id"])
            await self._commons.resources.close(failure)

    def _mask(self, text: str) -> str:
        for secrets in (self._secrets, *self._running):
            text = secrets.redact_text(text)
        return text

    async def run(self, job: bytes) -> bytes:
        """Run one attempt of one child. The answer tells of its failure too."""
        order, console = json.loads(job), list[Any]()

        def hear(event: Event) -> None:
            console.append([*vars(event).values()])

        database = Database(None)
        database.open_to_write()
        journal = Journal(self._manifest["run_id"], database, RunRow(*self._manifest["head"]))
        for row, text in order["secrets"]:
            journal.secrets.learn(SecretRow(*row), text)
        options = Options(environ=ChainMap(order["environ"], os.environ), print=console.append)
        records = self._folder / os.urandom(8).hex()
        run = Run(self._commons, journal, records, EventBus([(Logged, hear)]), options)
        answer = {"output": None, "error": None, "place": None, "ignored": 0, "console": console}
        journal.start(run.lose_journal)
        # A function that has timed out may print later, so the latest secrets stay known.
        self._running.add(journal.secrets)
        self._secrets = journal.secrets
        try:
            attempt = asyncio.create_task(self._attempt(run, order, answer))
            folder = await wait_shielded(attempt, lambda: run.stop("cancelled"))
            answer |= _history(run, order)
            if not folder.exists():
                return _zip(answer, folder)
            # A writer spells a path from the project's folder, where it can.
            for here in (str(folder), str(folder).removeprefix(f"{run.project.root}/")):
                answer = _moved(answer, here, order["records"])
            return await to_thread(_zip, answer, folder)
        finally:
            self._running.discard(journal.secrets)
            journal.stop()
            shutil.rmtree(records, ignore_errors=True)

    async def _attempt(self, run: Run, order: dict[str, Any], answer: dict[str, Any]) -> Path:
        """Fill in the answer, and give the child's records folder."""
        scope = None
        try:
            scope = self._scope(run, order)
            output = await run.supervise(scheduler.run_body(scope.instance.pipeline.body, scope))
            answer["output"] = await attempts.pack(output, scope)
        except ActionError as error:
            answer["error"] = [str(error), error.retry, error.retry_after]
            answer["place"] = error.step.place if isinstance(error, Failure) else None
        except asyncio.CancelledError:
            pass
        if scope and run.internal_error:
            scope.log_traceback(traceback_of(run.internal_error) or "")
        answer["abort"] = run.ending and (run.ending[1] or "a worker was stopped.")
        answer["ignored"] = scope.ignored if scope else 0
        return scope.records() if scope else run.records

    def _scope(self, run: Run, order: dict[str, Any]) -> Scope:
        try:
            pipeline = run.loader.load(self._copy / order["file"])
        except PipelineError as error:
            raise InputError("\n".join(["on a worker:", *self._warnings, str(error)])) from None
        given, item = run.codec.unpack(order["packed"]), None
        for row in reversed(order["items"]):
            row = IterationRow(*row)
            loop = LoopRun(
                row.loop.rpartition(".")[2], "item", Source(()), None, Progress(), {}, item
            )
            item = Item(run.codec.result(row)["item"], None, None, row, loop)
        if item and given["previous"]:
            row, result = given["previous"]
            changes = {
                "row": IterationRow(*row),
                "value": result["item"],
                "output": result["output"],
            }
            item.previous = attrs.evolve(item, **changes)
        run.project_defaults = given["project_defaults"]
        guarded = frozenset(order["guarded"])
        parent = Instance(pipeline, order["parent"], None, 0, guarded, {})
        instance = Instance(
            pipeline, order["path"], parent, order["depth"], guarded, given["shared"]
        )
        hidden = None if given["hidden"] is None else tuple(given["hidden"])
        setting = Setting(True, order["is_silent"], order["verbosity"], hidden)
        return Scope(
            run, instance, order["path"], given["values"], {}, item, setting, order["attempt"]
        )


def _history(run: Run, order: dict[str, Any]) -> dict[str, Any]:
    """Return what the caller's journal must take in."""
    given = {text for _, text in order["secrets"]}
    return {
        "has_tables": run.codec.has_tables,
        "secrets": [
            (attrs.astuple(row), text) for row, text in run.secrets.known() if text not in given
        ],
        "rows": {
            layout.table: run.journal.database.query(layout.select)
            for kind, layout in LAYOUTS.items()
            if kind not in (RunRow, SecretRow)
        },
    }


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


def _zip(answer: dict[str, Any], records: Path) -> bytes:
    import zipfile

    files = [file for file in records.rglob("*") if file.is_file() or file.is_dir()]
    if sum(file.stat().st_size for file in files) > MAX_RECORDS_BYTES:
        cause = f"its records pass the limit of {MAX_RECORDS_BYTES >> 30} GB that a worker sends."
        remedy = "Write large files with filename, to storage that the machines share."
        files, answer = [], answer | {"error": [f"{cause} {remedy}", False], "place": None}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
        archive.writestr(MANIFEST, json.dumps(answer))
        for file in files:
            archive.write(file, file.relative_to(records))
    return content.getvalue()
