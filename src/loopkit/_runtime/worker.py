"""The far end of a backend: runs children for a caller with which it shares no disk."""

import asyncio
import io
import json
import os
import shutil
import tempfile
from collections import ChainMap
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import attrs

from loopkit._kernel import scheduler
from loopkit._kernel.events import Audience, Event, Logged
from loopkit._kernel.importer import Importer
from loopkit._kernel.registry import load_plugins
from loopkit._kernel.remote import MANIFEST
from loopkit._kernel.run import Commons, Options, Run
from loopkit._kernel.scope import Instance, Item, Scope, Setting
from loopkit._kernel.threads import to_the_end
from loopkit._language.actions import Source
from loopkit._language.errors import ActionError, Fault, PipelineError
from loopkit._language.library import Library
from loopkit._language.project import load_project
from loopkit._store.database import Database
from loopkit._store.journal import Journal
from loopkit._store.rows import LAYOUTS, IterationRow, RunRow, SecretRow


class Worker:
    """Serves one run on another machine. A backend gives it the bundle, and then each job.

    Entering raises `PipelineError` if this machine has another release of loopkit. Jobs may run at
    the same time, and share their resources and limits.
    """

    def __init__(self, bundle: bytes) -> None:
        self._bundle = bundle

    async def __aenter__(self) -> Self:
        import zipfile

        bundle = zipfile.ZipFile(io.BytesIO(self._bundle))
        self._manifest = manifest = json.loads(bundle.read(MANIFEST))
        if (own := version("loopkit-runtime")) != manifest["version"]:
            raise PipelineError(
                f"a worker has loopkit {own}, and the caller has {manifest['version']}. "
                "Install the same release on both."
            )
        self._folder = Path(tempfile.mkdtemp(prefix="loopkit-worker-")).resolve()
        self._copy = self._folder / "project"
        bundle.extractall(self._copy)
        root = Path(manifest["root"]) if os.path.isdir(manifest["root"]) else Path.cwd()  # noqa: PTH112
        project = attrs.evolve(load_project(self._copy), root=root)
        self._importer = Importer(self._copy)
        registry = load_plugins(project, self._importer, ())
        self._warnings = registry.warnings
        library = Library(registry.toolbox, None, self._copy)
        self._commons = Commons(library, self._importer, manifest["max_parallel"])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._commons.resources.close()
        self._importer.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def run(self, job: bytes) -> bytes:
        """Run one attempt of one child. The answer tells of its failure too."""
        order, console = json.loads(job), list[Any]()

        def hear(event: Event) -> None:
            console.append([*vars(event).values()])

        database = Database(None)
        database.create()
        journal = Journal(self._manifest["run_id"], database, RunRow(*self._manifest["head"]))
        for row, text in order["secrets"]:
            journal.secrets.learn(SecretRow(*row), text)
        options = Options(environ=ChainMap(order["environ"], os.environ), print=console.append)
        with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as records:
            run = Run(self._commons, journal, Path(records), Audience([(Logged, hear)]), options)
            journal.start(run.lose_journal)
            try:
                answer = await to_the_end(
                    asyncio.create_task(self._attempt(run, order)), lambda: run.stop("cancelled")
                )
            finally:
                journal.stop()
                database.close()
            return self._zip(answer | {"console": console}, run, order)

    async def _attempt(self, run: Run, order: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = {"output": None, "error": None, "ignored": 0, "records": None}
        try:
            scope = self._scope(run, order)
            answer["records"] = str(scope.records())
            try:
                output = await run.supervise(
                    scheduler.run_body(scope.instance.pipeline.body, scope)
                )
            finally:
                answer["ignored"] = scope.ignored
            answer["output"] = run.codec.pack(output)
        except ActionError as error:
            answer["error"] = [str(error), error.retry, error.retry_after]
        except asyncio.CancelledError:
            pass
        return answer | {"abort": run.ending and (run.ending[1] or "a worker was stopped.")}

    def _scope(self, run: Run, order: dict[str, Any]) -> Scope:
        try:
            pipeline = run.library.load(self._copy / order["file"])
        except PipelineError as error:
            raise Fault("\n".join(["on a worker:", *self._warnings, str(error)])) from None
        given, item = run.codec.unpack(order["packed"]), None
        for row in reversed(order["items"]):
            item = Item(None, None, None, IterationRow(*row), "item", Source(()), None, {}, item)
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

    def _zip(self, answer: dict[str, Any], run: Run, order: dict[str, Any]) -> bytes:
        import zipfile

        database, folder = run.journal.database, answer.pop("records")
        answer["has_tables"] = run.codec.has_tables
        answer["secrets"] = [(attrs.astuple(row), text) for row, text in run.secrets.known()]
        answer["rows"] = {
            layout.table: database.query(layout.select)
            for kind, layout in LAYOUTS.items()
            if kind not in (RunRow, SecretRow)
        }
        text, content = json.dumps(answer), io.BytesIO()
        with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
            if folder and Path(folder).exists():
                # A result that names a record must name the caller's copy.
                text = text.replace(folder, json.dumps(order["records"])[1:-1])
                for file in Path(folder).rglob("*"):
                    archive.write(file, file.relative_to(folder))
            archive.writestr(MANIFEST, text)
        return content.getvalue()
