"""Runs one attempt of one child on a backend, and takes its history and records into this run.

The bundle and the answer are zip files, and a job is JSON. `_runtime/worker.py` is the other end.
"""

import asyncio
import io
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

import attrs

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import Logged
from loopkit._kernel import attempts, scheduler
from loopkit._kernel.failures import Failure
from loopkit._kernel.run import Run
from loopkit._kernel.scope import Scope
from loopkit._language.errors import ActionError, InputError, Place
from loopkit._language.project import SETTINGS_FILE
from loopkit._language.table import Table
from loopkit._store.output_file import claim
from loopkit._store.rows import LAYOUTS, FileRow, SecretRow

Send = Callable[[bytes], Awaitable[bytes]]
Backend = Callable[[Mapping[str, Any], bytes], AbstractAsyncContextManager[Send]]

MANIFEST = ".loopkit.json"
MAX_BUNDLE_BYTES = 64 * 1024 * 1024

_TRAVELLING = (".yaml", ".yml", ".py")
_KINDS = {layout.table: kind for kind, layout in LAYOUTS.items()}


async def connect(name: str, scope: Scope) -> Send | None:
    """Open a backend, once for the run. A worker has none, and runs nested children itself."""
    if scope.run.loader.catalog.backends[name] is None:
        return None
    try:
        return await scope.run.resources.get(_open, (scope.run, name), scope.warn_once)  # type: ignore[no-any-return]
    except Exception as error:
        raise attempts.as_failure(error, scope) from None


@asynccontextmanager
async def _open(run: Run, name: str) -> AsyncIterator[Send]:
    backend: Backend = run.loader.catalog.backends[name]
    async with backend(run.project.plugin.get(name, {}), await to_thread(_bundle, run)) as send:
        yield send


def _bundle(run: Run) -> bytes:
    import zipfile
    from importlib.metadata import version

    root, size = run.project.root, 0
    manifest = {
        "version": version("loopkit-runtime"),
        "root": str(root),
        "run_id": run.id,
        "max_parallel": run.options.max_parallel,
        "backends": [*run.loader.catalog.backends],
        "head": attrs.astuple(attrs.evolve(run.journal.head, request="", digests="")),
    }
    files = {*_project_files(root, run.loader.state), *run.loader.pipelines}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.writestr(MANIFEST, json.dumps(manifest))
        for file in (file for file in files if file.is_relative_to(root)):
            if (size := size + file.stat().st_size) > MAX_BUNDLE_BYTES:
                raise InputError(
                    f"the project's pipelines and Python files pass the limit of "
                    f"{MAX_BUNDLE_BYTES >> 20} MB that a backend can send. Move others out of it."
                )
            bundle.write(file, file.relative_to(root))
    return content.getvalue()


def _project_files(root: Path, state: Path | None) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        if "pyvenv.cfg" in names or Path(folder) == state:
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".") and name != "node_modules"]
        found = (Path(folder, n) for n in names if n.endswith(_TRAVELLING) or n == SETTINGS_FILE)
        yield from (
            file for file in found if file.is_file() and file.resolve().is_relative_to(root)
        )


async def run(name: str, scope: Scope) -> Any:
    """Run the child whose scope this is, and give its output."""
    body, send = scope.instance.pipeline.body, await connect(name, scope)
    if send is None:
        return await scheduler.run_body(body, scope)
    job = _job(scope)
    await scope.settle()
    try:
        reply = await send(job)
    except Exception as error:
        raise attempts.as_failure(error, scope) from None
    answer = await _unzip(reply, scope.records())
    run = scope.run
    for row, text in answer["secrets"]:
        run.secrets.learn(SecretRow(*row), text)
    files = [FileRow(*row) for row in answer["rows"].pop(LAYOUTS[FileRow].table)]
    if scope.setting.is_kept or answer["has_tables"]:
        for table, rows in answer["rows"].items():
            for row in rows:
                run.journal.save(_KINDS[table](*row))
    for line in answer["console"]:
        run.print(line) if isinstance(line, str) else scope.tell(Logged(*line))
    scope.ignored += answer["ignored"]
    if answer["abort"]:
        run.abort(answer["abort"])
    # Workers know nothing of each other's files, so a clash shows only now.
    for file in files:
        claim(run.journal.database, file)
    if answer["error"]:
        failure = ActionError(*answer["error"])
        if answer["place"] and body.stages:
            raise Failure(failure, attrs.evolve(body.stages[0][0], place=Place(*answer["place"])))
        raise failure
    return run.codec.unpack(answer["output"])


def _job(scope: Scope) -> bytes:
    run, instance, item = scope.run, scope.instance, scope.item
    file, root = instance.pipeline.file, run.project.root
    if file is None or instance.parent is None or not file.is_relative_to(root):
        raise InputError("a backend needs the child as a file in the project.")
    previous = item.previous if item else None
    rows = []
    while item:
        rows.append(attrs.astuple(item.row))
        item = item.loop.outer
    names = [entry["env"] for entry in run.project.databases.values() if isinstance(entry, dict)]
    names += [name for known in run.loader.pipelines.values() for name in known.environment]
    values = {
        "values": scope.values,
        "shared": instance.shared,
        "hidden": scope.setting.hidden,
        "project_defaults": run.project_defaults,
        "previous": previous and [attrs.astuple(previous.row), previous.result(run)],
    }
    job = {
        "file": str(file.relative_to(root)),
        "path": instance.path,
        "parent": instance.parent.path,
        "depth": instance.depth,
        "guarded": [*instance.guarded],
        "attempt": scope.attempt,
        "is_silent": scope.setting.is_silent,
        "verbosity": scope.setting.verbosity,
        "items": rows,
        "records": str(scope.records()),
        "environ": {
            name: run.options.environ[name] for name in names if name in run.options.environ
        },
        "secrets": [(attrs.astuple(row), text) for row, text in run.secrets.known()],
        "packed": run.codec.pack(_with_lists_for_tables(values)),
    }
    return json.dumps(job).encode()


def _with_lists_for_tables(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists_for_tables(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | Table):
        return [_with_lists_for_tables(entry) for entry in value]
    return value


async def _unzip(reply: bytes, records: Path) -> Any:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(reply)) as answer:
        if files := [name for name in answer.namelist() if name != MANIFEST]:
            try:
                # A thread that was abandoned would write into the next attempt's folder.
                await wait_shielded(
                    asyncio.create_task(to_thread(answer.extractall, records, files))
                )
            except OSError as error:
                raise ActionError(f"{records} cannot be written: {error.strerror}.") from None
        return json.loads(answer.read(MANIFEST))
