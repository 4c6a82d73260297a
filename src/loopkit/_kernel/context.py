"""What an action can know and do beyond its params."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import date
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any, TypeVar

from loopkit._concurrency.tasks import wait_shielded
from loopkit._kernel import children, variables
from loopkit._kernel.scope import LoopResult, Scope
from loopkit._language.errors import InputError, suggest
from loopkit._language.plan import Call, Step
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text
from loopkit._store import queries, records
from loopkit._store.codec import canonical
from loopkit._store.output_file import ONE_TARGET, OutputFile, claim, is_stream
from loopkit._store.rows import FileRow, IterationRow, StepRow

_Value = TypeVar("_Value")


class Context:
    """An action receives this as its `ctx`. All but the async methods also work on a thread."""

    __slots__ = ("_row", "_scope", "_step")

    def __init__(self, scope: Scope, step: Step, row: StepRow | IterationRow) -> None:
        self._scope = scope
        self._step = step
        self._row = row

    @property
    def vars(self) -> Mapping[str, Any]:
        """The variables as they now are."""
        return MappingProxyType(self._scope.variables())

    def set_vars(self, values: Mapping[str, Any]) -> None:
        """Write variables, as `vars.set` does."""
        copied, row = variables.assign(self._scope, values), self._row
        if copied and isinstance(row, StepRow) and self._scope.setting.is_kept:
            codec = self._scope.run.codec
            row.writes = codec.pack(codec.unpack(row.writes) | copied if row.writes else copied)

    @property
    def attempt(self) -> int:
        """From 1. A step without `retries` has the attempt of the iteration or step around it."""
        return self._scope.attempt

    @property
    def idempotency_key(self) -> str:
        """The same over retries and resumes, and different for every run, step and item."""
        parts, item = [self._row.path], self._scope.item
        while item:
            parts.append(canonical(item.row.item))
            item = item.loop.outer
        return self._scope.run.secrets.hash("\n".join(parts))

    @property
    def run_id(self) -> str:
        """The id of this run, or this child."""
        return self._scope.run_id

    @property
    def today(self) -> date:
        """The day on which the top-level run first started."""
        return self._scope.run.today

    @property
    def is_result_used(self) -> bool:
        """Whether an `output`, or a later step that is no failure handler, reads this step."""
        return self._step.name in self._scope.instance.pipeline.used_steps

    @property
    def dry_run(self) -> bool:
        return self._scope.run.options.is_dry

    @property
    def project(self) -> Path:
        return self._scope.run.project.root

    def config(self, name: str) -> Mapping[str, Any]:
        """Return `[plugin.NAME]` from `loopkit.toml`, which is empty if it is not there."""
        return MappingProxyType(self._scope.run.project.plugin.get(name, {}))

    @property
    def databases(self) -> Mapping[str, str]:
        """The URL of each name in `[databases]`."""
        return _Databases(self._scope.run.project.databases, self._scope.run.options.environ)

    def add_secret(self, text: str) -> None:
        """Show this text as `***` from now on, and keep it out of the journal."""
        self._scope.run.secrets.add(text)

    def mask(self, text: str) -> str:
        """Return the text with `***` for each secret. Call it before you cut text for a message."""
        return self._scope.clean(text)

    @property
    def log(self) -> "Log":
        return Log(self._scope, self._step)

    def warn_once(self, message: str) -> None:
        """Log a warning, unless the run has had the same one."""
        self._scope.run.journal.on_own_thread(self._scope.warn_once, message)

    def print(self, value: Any) -> None:
        """Print a line on stdout and in the log, with secrets hidden and as `silent` says."""
        self._scope.run.journal.on_own_thread(self._scope.print, as_text(value))

    async def resource(
        self, factory: Callable[..., AbstractAsyncContextManager[_Value]], *arguments: Any
    ) -> _Value:
        """Enter `factory(*arguments)` once for the top-level run, which leaves it at its end."""
        return await self._scope.run.resources.get(factory, arguments, self.warn_once)  # type: ignore[no-any-return]

    @property
    def import_module(self) -> Callable[[str], ModuleType]:
        """Imports a module, from the project if it is there. It can be sent to another process."""
        return self._scope.run.importer.module

    def path(self, template: Template) -> Path:
        """Return a path from the project. Refuses a value that leads out of its folder."""
        return records.resolve(self.project, template)

    def output_file(self, record: Template | None, filename: Template | None) -> OutputFile:
        """Return the file that a writer's params `record` and `filename` name.

        Refuses one that another item of the run has asked for, unless the step has `overwrite`.
        """
        scope, item = self._scope, self._scope.item
        if filename is not None and record is None:
            output = OutputFile(self.path(filename), str(filename))
        elif record is not None and filename is None:
            path = records.resolve_record(scope.records(), record)
            output = OutputFile(path, str(path).removeprefix(f"{self.project}/"))
            if item and len(item.row.path) <= len(scope.instance.path):
                return output  # The folder is this item's alone.
        else:
            raise InputError(ONE_TARGET)
        if item and not self._step.overwrite and not is_stream(output.path):
            digest = scope.run.secrets.hash(os.path.realpath(output.path))
            file = FileRow(digest, item.row.path, scope.clean(output.name))
            claim(scope.run.journal.database, file)
        return output

    def table(self, rows: Iterable[Any], columns: Sequence[str] | None = None) -> Table:
        """Copy rows to disk as they come, and give them as a table. This blocks: use a thread."""
        run, step = self._scope.run, self._step
        # These must not reach the journal, or not before their secrets are known.
        is_private = isinstance(self._row, StepRow) and (
            step.reread
            or step.loop
            or run.secret_cells.in_rows(step, self._scope.instance.pipeline)
        )
        return (run.codec.scratch if is_private else run.codec).store(rows, columns)

    @property
    def records(self) -> Path:
        """This run's records folder, which is made now if it is new."""
        return self._scope.made_records()

    @property
    def run_folder(self) -> Path:
        """A folder for files that an action needs again after a resume. It is made if new."""
        folder = self._scope.run.records.with_name("files")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def always_reruns(self) -> bool:
        """Whether every resume runs this step again, as it does a top-level one with `rerun`."""
        body = self._scope.instance.pipeline.body
        reruns = (it for step in body if step.rerun for it in step.with_members())
        return not self._scope.path and self._step in reruns

    def records_of(self, run_id: str) -> Path:
        """Return the records folder of this run or a child below it. It may not exist."""
        start, database = self._scope.instance.path, self._scope.run.journal.database
        return records.descendant_folder(
            database, self._scope.records(), start, self._below(run_id)
        )

    def owner_of(self, record: Path) -> str:
        """Return the id of the run that a file in this run's records belongs to."""
        run, relative = self._scope.run, record.relative_to(self._scope.records())
        return run.id + records.owner(run.journal.database, self._scope.instance.path, relative)

    def log_of(self, run_id: str) -> list[str]:
        """Return the lines that a child, and those below it, have logged and printed."""
        entries = queries.log_of(self._scope.run.journal.database, self._below(run_id))
        return [
            line for _, row in entries if row.level != "debug" for line in row.message.split("\n")
        ]

    def _below(self, run_id: str) -> str:
        if not f"{run_id}.".startswith(f"{self.run_id}."):
            raise InputError(f"'{run_id}' is not this run, or a child below it.")
        return run_id.removeprefix(self._scope.run.id)

    def iterations(self, step: str) -> Iterator[dict[str, Any]]:
        """Return the result rows of an earlier loop."""
        result, codec = self._scope.steps.get(step), self._scope.run.codec
        if not isinstance(result, LoopResult):
            loops = [n for n, it in self._scope.steps.items() if isinstance(it, LoopResult)]
            raise InputError(f"'{step}' is not a loop that has finished.{suggest(step, loops)}")
        return iter(codec.results(result.path, 0) if result.path else ())

    async def run_child(self) -> Any:
        """Run the step's `pipeline`, once, and give its output. Needs `runs_child=True`."""
        work = self._step.work
        if not isinstance(work, Call) or work.child is None:
            raise InputError(
                "ctx.run_child() is for an action that is declared with runs_child=True."
            )
        # In a task of its own, the child knows a cancellation by this action from one of its own.
        scope, outer, is_cancelled = self._scope, self._scope.setting, asyncio.Event()
        scope.setting = outer._replace(stops=(*outer.stops, is_cancelled.is_set))
        task = asyncio.ensure_future(children.run_child(work.child, self._step, scope))

        def cancel() -> None:
            is_cancelled.set()
            task.cancel()

        try:
            return await wait_shielded(task, cancel)
        finally:
            scope.setting = outer


class Log:
    """Writes to the run's log. As in `logging`, `%s` in a message takes the next value."""

    def __init__(self, scope: Scope, step: Step) -> None:
        self._scope = scope
        self._step = step

    def debug(self, message: str, *values: Any) -> None:
        text = message % values if values else str(message)
        self._scope.run.journal.on_own_thread(self._scope.log_evidence, text, self._step)

    def info(self, message: str, *values: Any) -> None:
        self._write("info", message, values)

    def warning(self, message: str, *values: Any) -> None:
        self._write("warning", message, values)

    def error(self, message: str, *values: Any) -> None:
        self._write("error", message, values)

    def _write(self, level: str, message: str, values: tuple[Any, ...]) -> None:
        text = message % values if values else str(message)
        is_quiet = level == "info" and self._scope.setting.is_silent
        self._scope.run.journal.on_own_thread(self._scope.log, level, text, is_quiet)


class _Databases(Mapping[str, str]):
    def __init__(
        self, entries: Mapping[str, str | dict[str, str]], environ: Mapping[str, str]
    ) -> None:
        self._entries = entries
        self._environ = environ

    def __getitem__(self, name: str) -> str:
        entry = self._entries[name]
        if isinstance(entry, str):
            return entry
        if not self._environ.get(entry["env"]):
            raise InputError(
                f"the database '{name}' needs its URL in the variable {entry['env']}. Set it."
            )
        return self._environ[entry["env"]]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
