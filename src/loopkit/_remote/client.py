"""Runs one attempt of one child on a backend, and takes its history and records into this run."""

import asyncio
import base64
import io
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import Logged
from loopkit._language.errors import ActionError, InputError, Place, RunStopped, Suspended
from loopkit._language.project import SETTINGS_FILE
from loopkit._language.table import Table
from loopkit._remote import cache
from loopkit._remote.messages import MANIFEST, Answer, Bundle, Job, decode, encode
from loopkit._store.cache import Stored
from loopkit._store.codec import from_timestamp
from loopkit._store.rows import SecretRow
from loopkit._work.attempt import Work
from loopkit._work.errors import StepFailure
from loopkit._work.run import Run

Send = Callable[[bytes], Awaitable[bytes]]
Backend = Callable[[Mapping[str, Any], bytes], AbstractAsyncContextManager[Send]]

MAX_BUNDLE_BYTES = 64 * 1024 * 1024

_TRAVELLING = (".yaml", ".yml", ".py")


async def connect(name: str, work: Work) -> Callable[[Work], Awaitable[Any]]:
    """Open a backend, and return what runs a child on it."""
    work.run.cache.open(work.warn_once, create=True)
    await _sender(name, work)
    return partial(_run_child, name)


async def _sender(name: str, work: Work) -> Send:
    try:
        return await work.run.resources.get(_open, (work.run, name), work.warn_once)  # type: ignore[no-any-return]
    except Exception as error:
        raise work.failure(error) from None


@asynccontextmanager
async def _open(run: Run, name: str) -> AsyncIterator[Send]:
    backend: Backend = run.loader.catalog.backends[name]
    described = cache.describe(run, await to_thread(_has_cached_step, run))
    bundle = await to_thread(_bundle, run, *described)
    async with backend(run.project.plugin.get(name, {}), bundle) as send:
        yield send


def _has_cached_step(run: Run) -> bool:
    """No plan shows a Python step, and a cache that is not needed should not leave the machine."""
    files = _project_files(run.project.root, run.loader.state)
    texts = (it.read_bytes() for it in files if it.suffix == ".py")
    return any(b"loopkit" in it and b"step" in it and b"cache" in it for it in texts)


def _bundle(run: Run, described_cache: dict[str, Any], copy_of_cache: bytes | None) -> bytes:
    import zipfile
    from importlib.metadata import version

    root, size = run.project.root, 0
    manifest = Bundle(
        version=version("loopkit-runtime"),
        root=str(root),
        run_id=run.id,
        max_parallel=run.options.max_parallel,
        limits=[*run.project.limits],
        backends=[*run.loader.catalog.backends],
        head=[*attrs.astuple(attrs.evolve(run.journal.head, request="", digests="", spent=0))],
        version_of_rows=run.journal.version,
        cache=described_cache,
        retries_failed=run.options.retries_failed,
        updated=run.options.updated,
        refreshed=run.options.refreshed,
        place=run.options.place,
    )
    files = {*_project_files(root, run.loader.state), *run.loader.pipelines}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle:
        bundle.writestr(MANIFEST, encode(manifest))
        if copy_of_cache is not None:
            bundle.writestr(cache.COPY, copy_of_cache, compresslevel=1)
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


async def _run_child(name: str, work: Work) -> Any:
    run, entry, send = work.run, work.entry.pipeline, await _sender(name, work)
    job = encode(_job(work))
    await work.checkpoint()
    work.stop_if_halted()
    if work.deadline:
        work.deadline.count(waiting=0, running=1)
    try:
        reply = await send(job)
    except Exception as error:
        raise work.failure(error) from None
    finally:
        if work.deadline:
            work.deadline.count(waiting=0, running=-1)
    if entry.resumes:  # The answer holds all that is kept.
        await entry.forget()
    answer = await _unzip(reply, entry.records)
    run.count_hits(answer.hits)
    run.add_spent(answer.spent)
    run.files_found += answer.files_found
    for fields in answer.cached:
        run.cache.open(work.warn_once, create=True)
        run.cache.store(Stored(*fields), work.warn_once)
    entry.row.renewed = answer.renewed or entry.row.renewed
    if answer.version > entry.row.version:
        entry.note_change()
    for row, text in answer.secrets:
        run.secrets.learn(SecretRow(*row), text)
    for line in answer.console:
        if isinstance(line, str):
            run.print(line)
        else:
            entry.emit(Logged(**line | {"time": from_timestamp(line["time"])}))
    entry.count_ignored(answer.ignored)
    entry.take_in(answer.rows, answer.has_tables)
    if answer.suspension:
        run.suspend(answer.suspension, lets_items_end=True)
        raise Suspended
    if answer.abort:
        raise RunStopped(answer.abort)
    if answer.error:
        failure, body = ActionError(*answer.error), work.scope.owner.pipeline.body
        if answer.place and body.stages:
            failure = StepFailure(failure, body.stages[0][0])
            failure.place = Place(*answer.place)
        raise failure
    return run.journal.codec.unpack(answer.output)


def _job(work: Work) -> Job:
    run, scope, owner, entry = work.run, work.scope, work.scope.owner, work.entry.pipeline
    file, root = owner.pipeline.file, run.project.root
    if file is None or entry.caller is None or not file.is_relative_to(root):
        raise InputError("a backend needs the child as a file in the project.")
    items, item = list[tuple[str, list[Any]]](), entry.item
    while item:
        items.insert(0, (item.loop_name, [*attrs.astuple(item.row)]))
        item = item.parent.item
    names = [it["env"] for it in run.project.databases.values() if isinstance(it, dict)]
    names += [name for known in run.loader.pipelines.values() for name in known.environment]
    pipelines = run.loader.pipelines
    # It may hold a secret that has been replaced, which must stop only a child that reads it.
    may_be_read = not run.secrets.are_missing or any(it.reads_previous for it in pipelines.values())
    values = {
        "values": scope.values,
        "shared": owner.shared,
        "hidden": entry.view.hidden,
        "project_defaults": run.project_defaults,
        "previous": scope.lookup("iteration")["previous"] if may_be_read else None,
    }
    return Job(
        file=str(file.relative_to(root)),
        parent=entry.caller.frame,
        depth=owner.depth,
        locked=[*owner.locked],
        attempt=scope.attempt,
        is_silent=entry.view.is_silent,
        verbosity=entry.view.verbosity,
        items=items,
        records=str(entry.records),
        environ={name: run.options.environ[name] for name in names if name in run.options.environ},
        secrets=[([*attrs.astuple(row)], text) for row, text in run.secrets.known()],
        packed=run.journal.codec.pack(_with_lists_for_tables(values)),
        is_checking=entry.is_checking,
        rows=run.journal.rows_below(entry.frame) if entry.resumes else {},
        files={
            str(it.relative_to(entry.records)): base64.b64encode(it.read_bytes()).decode()
            for it in (entry.records.rglob("*") if entry.resumes else ())
            if it.is_file()
        },
        missing_secrets=[
            [*attrs.astuple(it)] for it in (run.secrets.missing() if entry.resumes else ())
        ],
        tokens={
            str(file.relative_to(root)): [step.token for step in it.body.walk()]
            for file, it in pipelines.items()
            if run.options.is_resumed and file.is_relative_to(root)
        },
    )


def _with_lists_for_tables(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists_for_tables(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | Table):
        return [_with_lists_for_tables(entry) for entry in value]
    return value


async def _unzip(reply: bytes, records: Path) -> Answer:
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
        return decode(Answer, answer.read(MANIFEST))
