"""What an action can know and do beyond its params."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, Literal, TypeVar, overload

import attrs

from loopkit._calls import gate
from loopkit._concurrency.crossing import from_thread
from loopkit._concurrency.tasks import wait_shielded
from loopkit._language.errors import InputError, suggest
from loopkit._language.expressions import ANY_STEP
from loopkit._language.formats import Formats
from loopkit._language.plan import Call
from loopkit._language.reuse import not_cacheable
from loopkit._language.sandbox import Unknowable
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.updates import Update
from loopkit._language.values import LazyMapping, as_text
from loopkit._limits.deadline import Deadline
from loopkit._store import queries, records
from loopkit._store.entry import PRINTED
from loopkit._store.inputs import InputKind, stamp_of
from loopkit._store.loop_entry import LoopEntry
from loopkit._store.output_file import ONE_TARGET, OutputFile
from loopkit._store.records import stored_path
from loopkit._store.step_entry import Result, StepEntry
from loopkit._work import variables
from loopkit._work.attempt import Attempt, Handler

_Value = TypeVar("_Value")


class Context:
    """An action receives this as its `ctx`. All but the async methods also work on a thread."""

    __slots__ = ("_attempt", "_child", "_entry", "_has_read_vars", "_needs", "_run", "_step")

    def __init__(self, attempt: Attempt, child: Handler | None) -> None:
        self._attempt, self._child, self._has_read_vars = attempt, child, False
        self._run, self._step, self._entry = attempt.run, attempt.step, attempt.entry
        self._needs = attempt.needs

    @property
    def vars(self) -> Mapping[str, Any]:
        """The variables as they now are."""
        self._has_read_vars = True
        return _Variables(self._attempt.scope.variables(), self._note_variable)

    def _note_variable(self, name: str, value: Any) -> None:
        self._refuse_if_cached("vars")
        if self._entry.view.is_kept:
            self._needs[InputKind.VARIABLE, name] = self._run.stamps.of_variable(name, value)

    def _note(self, kind: InputKind, source: str | Path) -> None:
        inputs = self._run.inputs
        inputs.note(self._step, kind, source)
        name = inputs.name_of(source)
        self._needs[kind, name] = inputs.content(kind, name)

    def _refuse_if_cached(self, use: str) -> None:
        if self.is_cached:
            raise InputError(not_cacheable(use))

    @property
    def is_cached(self) -> bool:
        """Whether the step has `cache`, so that this call's result may stand for later ones."""
        return self._step.cache is not None and self._attempt.invocation is not None

    def set_vars(self, values: Mapping[str, Any]) -> None:
        """Write variables, as `vars.set` does."""
        self._refuse_if_cached("set_vars")
        copied, shared = variables.check_writes(self._attempt, values)
        if shared:
            kinds = self._step.work.updates if isinstance(self._step.work, Call) else {}
            usual = Update.OTHER if self._has_read_vars else Update.SET
            self._entry.write_shared((it, shared[it], kinds.get(it, usual)) for it in shared)
        if copied:
            self._entry.note_writes(copied)
            self._attempt.scope.values.update(copied)

    @property
    def attempt(self) -> int:
        """From 1. A step without `retries` has the attempt of the iteration or step around it."""
        return self._attempt.scope.attempt

    @property
    def idempotency_key(self) -> str:
        """The same over retries and resumes, and different for every run, step and item."""
        return self._entry.idempotency_key

    @property
    def run_id(self) -> str:
        """The id of this run, or this child."""
        return str(self._entry.pipeline.run_id)

    @property
    def today(self) -> date:
        """The day on which the top-level run first started."""
        if self._attempt.invocation:
            self._needs[InputKind.TODAY, ""] = None
        return self._run.today

    @property
    def started(self) -> datetime:
        """When the top-level run first started, in UTC."""
        self._refuse_if_cached("started")
        return datetime.fromtimestamp(self._run.journal.head.started, UTC)

    @property
    def is_result_used(self) -> bool:
        """Whether an `output`, or a later step that is no failure handler, reads this step."""
        return self._step.name in self._attempt.scope.owner.pipeline.used_steps

    @property
    def always_reruns(self) -> bool:
        """Whether every resume runs this step again, as it does a top-level one with `rerun`."""
        body = self._attempt.scope.owner.pipeline.body
        reruns = (it for step in body if step.rerun for it in step.with_members())
        return not self._entry.frame and self._step in reruns

    @property
    def dry_run(self) -> bool:
        return self._run.options.is_dry

    @property
    def project(self) -> Path:
        if self._attempt.invocation:
            self._needs[InputKind.PROJECT, ""] = None
        return self._run.project.root

    def config(self, name: str) -> Mapping[str, Any]:
        """Return `[plugin.NAME]` from `loopkit.toml`, which is empty if it is not there."""
        self._note(InputKind.SETTING, f"plugin.{name}")
        return MappingProxyType(self._run.project.plugin.get(name, {}))

    @property
    def databases(self) -> Mapping[str, str]:
        """The URL of each name in `[databases]`."""
        return LazyMapping({it: partial(self._database, it) for it in self._run.project.databases})

    def _database(self, name: str) -> str:
        self._note(InputKind.SETTING, f"databases.{name}")
        return self._run.project.database_url(name, self._run.options.environ)

    def depends_on(self, source: str | Path) -> None:
        """Say that the call uses a file, or a function given as `module:name`, before it does."""
        kind = InputKind.FUNCTION if isinstance(source, str) else InputKind.FILE
        self._note(kind, source)
        if isinstance(source, str) and self.is_cached:
            self._needs[InputKind.CODE, source] = self._run.inputs.content(InputKind.CODE, source)

    def add_secret(self, text: str) -> None:
        """Show this text as `***` from now on, and keep it out of the journal."""
        self._run.secrets.add(text)

    def mask(self, text: str) -> str:
        """Return the text with `***` for each secret. Call it before you cut text for a message."""
        return self._entry.redact(text)

    @property
    def log(self) -> "Log":
        return Log(self._attempt)

    def warn_once(self, message: str) -> None:
        """Log a warning, unless the run has had the same one."""
        self._run.journal.on_own_thread(self._attempt.warn_once, message)

    def print(self, value: Any) -> None:
        """Print a line on stdout and in the log, with secrets hidden and as `silent` says."""
        self._run.journal.on_own_thread(self._print, as_text(value))

    def _print(self, text: str) -> None:
        text = self._run.secrets.redact_text(text.removesuffix("\n"))
        self._entry.log_unheard(PRINTED, text)
        if not self._entry.view.is_silent:
            self._run.print(text)

    def write(self, stdout: bytes = b"", stderr: bytes = b"") -> None:
        """Write bytes to the two streams in one piece, with secrets hidden and as `silent` says.

        A hit in the cache writes them again. They do not go to the log.
        """
        secrets = self._run.secrets
        if secrets.forms:
            stdout, stderr = (os.fsencode(secrets.mask(os.fsdecode(it))) for it in (stdout, stderr))
        if invocation := self._attempt.invocation:
            invocation.written.extend((stdout, stderr))
        self._run.journal.on_own_thread(self._attempt.write, stdout, stderr)

    @overload
    def resource(
        self,
        factory: Callable[..., AbstractAsyncContextManager[_Value]],
        *arguments: Any,
        scope: Literal["run", "runtime"] = "run",
    ) -> Coroutine[Any, Any, _Value]: ...
    @overload
    def resource(
        self,
        factory: Callable[..., AbstractContextManager[_Value]],
        *arguments: Any,
        scope: Literal["run", "runtime"] = "run",
    ) -> _Value: ...
    def resource(self, factory: Any, *arguments: Any, scope: str = "run") -> Any:
        """Enter `factory(*arguments)` once for the top-level run, or the runtime, until its end.

        Await this in async code. On a thread it blocks, and returns the value.
        """
        if scope not in ("run", "runtime"):
            raise InputError(f"the scope of a resource is 'run' or 'runtime', not {scope!r}.")
        opening = self._resource(factory, arguments, scope)
        if threading.get_ident() == self._run.journal.thread:
            return opening
        return from_thread(self._run.loop, lambda _: opening)

    async def _resource(self, factory: Any, arguments: tuple[Any, ...], scope: str) -> Any:
        resources, shared = self._run.resources, self._run.options.resources
        warn: Callable[[str], None] = self.warn_once
        if scope == "runtime" and shared:
            resources, warn = shared, partial(shared.warn_masked, self._run.secrets.redact_text)
        with gate.starting(self._attempt) if self._attempt.claim else nullcontext():
            return await resources.get(factory, arguments, warn)

    @property
    def cursor(self) -> Any:
        """For a loop action: the `cursor` after which it is to go on. None at the start."""
        return self._entry.read_cursor() if isinstance(self._entry, LoopEntry) else None

    @property
    def import_module(self) -> Callable[[str], ModuleType]:
        """Imports a module, from the project if it is there. It can be sent to another process."""
        return self._run.importer.module

    def path(self, template: Template) -> Path:
        """Return a path from the project. Refuses a value that leads out of its folder."""
        path = records.resolve(self.project, template)
        self._needs[InputKind.PATH, self._run.inputs.name_of(path)] = None
        if invocation := self._attempt.invocation:
            invocation.stamps.setdefault(path, stamp_of(path))
        if self._run.would_write and self._entry.hash_of_file(path) in self._run.would_write:
            raise Unknowable
        return path

    def output_file(self, record: Template | None, filename: Template | None) -> OutputFile:
        """Return the file that a writer's params `record` and `filename` name.

        Refuses one that another item of the run has asked for, unless the step has `overwrite`.
        """
        template = filename if record is None else record
        if template is None or (record is not None and filename is not None):
            raise InputError(ONE_TARGET)
        if record is not None:
            self._refuse_if_cached("records")
        output = self._entry.output_file(template, record is not None, self._step.overwrite)
        if record is not None:
            name = stored_path(output.path, self._entry.pipeline.records)
            self._needs[InputKind.RECORD, name] = None
        elif output._hash and not self._step.creates:
            self._needs[InputKind.WRITTEN, output._hash] = None
        if self.is_cached:
            self._needs[InputKind.PATH, self._run.inputs.name_of(output.path)] = None
        return output

    @property
    def formats(self) -> Formats:
        """Reads and writes tables, in the formats that the project's plugins have given."""
        return self._run.loader.catalog.formats

    def table(
        self,
        rows: Iterable[Any],
        columns: Sequence[str] | None = None,
        types: Mapping[str, str] | None = None,
        *,
        temporary: bool = False,
    ) -> Table:
        """Copy rows to disk as they come, and give them as a table. This blocks: use a thread."""
        step, codec = self._step, self._run.journal.codec
        # These must not reach the journal, or not before their secrets are known.
        is_private = isinstance(self._entry, StepEntry) and (
            step.reread
            or step.loop
            or self._run.secret_cells.in_rows(step, self._attempt.scope.owner.pipeline)
        )
        return (codec.scratch if is_private or temporary else codec).store(rows, columns, types)

    @property
    def records(self) -> Path:
        """This run's records folder, which is made now if it is new."""
        self._refuse_if_cached("records")
        return self._run.make_records(self._entry.pipeline)

    @property
    def run_folder(self) -> Path:
        """A folder for files that an action needs again after a resume. It is made if new."""
        self._refuse_if_cached("run_folder")
        self._needs[InputKind.RUN_FOLDER, ""] = self._run.files.name
        self._run.files.mkdir(0o700, parents=True, exist_ok=True)
        return self._run.files

    def records_of(self, run_id: str) -> Path:
        """Return the records folder of this run or a child below it. It may not exist."""
        own, database = self._entry.pipeline, self._run.journal.database
        return records.descendant_folder(database, own.records, own.frame, self._below(run_id))

    def owner_of(self, record: Path) -> str:
        """Return the id of the run that a file in this run's records belongs to."""
        own, database = self._entry.pipeline, self._run.journal.database
        return self._run.id + records.owner(database, own.frame, record.relative_to(own.records))

    def log_of(self, run_id: str) -> list[str]:
        """Return the lines that a child, and those below it, have logged and printed."""
        lines = queries.log_of(self._run.journal.database, self._below(run_id))
        return [it for _, row in lines if row.level != "debug" for it in row.message.split("\n")]

    def _below(self, run_id: str) -> str:
        self._refuse_if_cached("records")
        if run_id == self.run_id:
            self._needs[InputKind.STEP, ANY_STEP] = None
        if not f"{run_id}.".startswith(f"{self.run_id}."):
            raise InputError(f"'{run_id}' is not this run, or a child below it.")
        return run_id.removeprefix(self._run.id)

    def iterations(self, step: str) -> Iterator[dict[str, Any]]:
        """Return the result rows of an earlier loop."""
        self._refuse_if_cached("iterations")
        self._needs[InputKind.STEP, step] = None
        loops = {name: it for name, it in self._attempt.scope.steps.items() if "counts" in it}
        if not isinstance(result := loops.get(step), Result):
            raise InputError(f"'{step}' is not a loop that has finished.{suggest(step, loops)}")
        return iter(self._run.journal.codec.results(result.path, 0) if result.path else ())

    async def run_child(self) -> Any:
        """Run the step's `pipeline`, once, and give its output. Needs `runs_child=True`."""
        if self._child is None:
            raise InputError(
                "ctx.run_child() is for an action that is declared with runs_child=True."
            )
        # In a task of its own, the child knows a cancellation by this action from one of its own.
        deadline = Deadline(self._attempt.deadline)
        own = attrs.evolve(self._attempt, deadline=deadline, depth=0)
        task = deadline.task = asyncio.ensure_future(self._child(own))
        return await wait_shielded(task, deadline.expire)


class _Variables(Mapping[str, Any]):
    """Tells of each value that is read."""

    def __init__(self, values: dict[str, Any], on_read: Callable[[str, Any], None]) -> None:
        self._values, self._on_read = values, on_read

    def __getitem__(self, name: str) -> Any:
        self._on_read(name, self._values.get(name))
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self.copy())

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return self.copy() | other

    def __ror__(self, other: dict[str, Any]) -> dict[str, Any]:
        return other | self.copy()

    def copy(self) -> dict[str, Any]:
        return dict(self)


class Log:
    """Writes to the run's log. As in `logging`, `%s` in a message takes the next value."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def debug(self, message: str, *values: Any) -> None:
        self._write("debug", message, values)

    def info(self, message: str, *values: Any) -> None:
        self._write("info", message, values)

    def warning(self, message: str, *values: Any) -> None:
        self._write("warning", message, values)

    def error(self, message: str, *values: Any) -> None:
        self._write("error", message, values)

    def _write(self, level: str, message: str, values: tuple[Any, ...]) -> None:
        text, entry = message % values if values else str(message), self._attempt.entry
        if level == "debug":
            entry.journal.on_own_thread(self._attempt.log_evidence, text)
        else:
            is_quiet = level == "info" and entry.view.is_silent
            entry.journal.on_own_thread(entry.log, level, text, is_quiet)
