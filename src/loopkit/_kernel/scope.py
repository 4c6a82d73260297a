"""Where a step stands: the names that it sees, and where its results and its log go."""

from __future__ import annotations

import asyncio
import reprlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs

from loopkit._events import Event, Logged, Progress
from loopkit._kernel.limits import Deadline
from loopkit._kernel.run import Run
from loopkit._language.actions import Source
from loopkit._language.errors import ActionError, InputError
from loopkit._language.plain import plain
from loopkit._language.plan import Pipeline, Step
from loopkit._language.sandbox import MISSING
from loopkit._language.values import PositionalRow, as_text
from loopkit._language.variables import RESERVED
from loopkit._store.codec import from_timestamp, result_row
from loopkit._store.records import child_folder
from loopkit._store.rows import IterationRow, LogRow, StepRow
from loopkit._store.secrets import without

if TYPE_CHECKING:
    from loopkit._kernel.replay import Replay

_LABEL_WIDTH = 160

PRINTED = "print"
"""The level, in the log, of what a pipeline printed."""


@attrs.define(eq=False, repr=False)
class Instance:
    """One run of one pipeline, at `path` in the journal.

    `guarded` holds the inherited variables that no column may replace, and `defaults` the
    values that nobody supplied. `operations` counts how many of `max_operations` are used up.
    """

    pipeline: Pipeline
    path: str
    parent: Instance | None
    depth: int
    guarded: frozenset[str]
    shared: dict[str, Any]
    defaults: dict[str, Any] = attrs.Factory(dict)
    operations: int = 0


@attrs.frozen(eq=False, repr=False)
class LoopRun:
    """What the items of one run of a loop have in common. Its steps know each as `item_name`.

    `base` holds the variables around the loop, and `outer` is the item of the loop around it.
    """

    step_name: str
    item_name: str
    source: Source
    backend: str | None
    progress: Progress
    base: dict[str, Any]
    outer: Item | None


@attrs.define(eq=False, repr=False)
class Item:
    """One item of a loop. `retrying` counts its steps that wait for their next attempt."""

    value: Any
    columns: Mapping[str, Any] | None
    pipeline: str | None
    row: IterationRow
    loop: LoopRun
    previous: Item | None = None
    output: Any = MISSING
    retrying: int = 0

    @property
    def title(self) -> str:
        return f"item {self.row.position} of '{self.loop.step_name}'"

    def label(self, scope: Scope) -> str:
        """Name the item in the log, by its key or its content."""
        if scope.setting.hidden is not None:
            return ""
        value = self.value
        if isinstance(value, PositionalRow):
            value = ", ".join(map(as_text, value.values()))
        try:
            text = as_text(scope.run.codec.unpack(self.row.key) if self.row.key else plain(value))
        except InputError:
            text = reprlib.repr(self.value)
        # Cut only after masking, which would not know the ends of a secret.
        text = scope.clean(text)
        return f" ({text[:_LABEL_WIDTH]}{'…' if len(text) > _LABEL_WIDTH else ''})"

    def count_retrying(self, change: int) -> None:
        was_retrying, self.retrying = self.retrying > 0, self.retrying + change
        self.loop.progress.retrying += (self.retrying > 0) - was_retrying

    def result(self, run: Run) -> dict[str, Any]:
        output = run.restore(self.row.output) if self.output is MISSING else self.output
        return result_row(run.id, self.row, self.value, output)


class LoopResult(dict[str, Any]):
    """What `steps.NAME` is for a loop. `path` leads to its rows in the journal."""

    path: str | None = None


class Setting(NamedTuple):
    """What steps inherit from the loops around them.

    Without `is_kept`, nothing goes to the journal. `hidden` holds what must stay out of the
    history, and is None where all may go in. Each of `stops` says whether a timeout or a caller
    around the step has cancelled it.
    """

    is_kept: bool = True
    is_silent: bool = False
    verbosity: str = "normal"
    hidden: tuple[Any, ...] | None = None
    deadlines: tuple[Deadline, ...] = ()
    stops: tuple[Callable[[], bool], ...] = ()


@attrs.define(eq=False, repr=False)
class Scope:
    """`path` is the frame, in the journal, of the steps that run here.

    `resumes` says that the journal has unfinished work for what runs here, and `replay` what
    becomes of each step of the frame. `ignored` counts the failures below that did not count.
    """

    run: Run
    instance: Instance
    path: str
    values: dict[str, Any]
    steps: dict[str, dict[str, Any]]
    item: Item | None
    setting: Setting
    attempt: int = 1
    nesting: int = 0
    replay: Replay | None = None
    resumes: bool = False
    ignored: int = 0

    def fork(self, values: dict[str, Any] | None = None) -> Scope:
        """Return a scope for part of the work."""
        return Scope(
            self.run, self.instance, self.path, self.values if values is None else values,
            self.steps, self.item, self.setting, self.attempt, self.nesting, self.replay,
            self.resumes,
        )  # fmt: skip

    def is_cancelled(self) -> bool:
        """Say whether loopkit has cancelled this work.

        A task's own count cannot tell: before Python 3.13, a `TaskGroup` that fails raises it.
        """
        for has_stopped in self.setting.stops:
            if has_stopped():
                return True
        return self.run.ending is not None

    def lookup(self, name: str) -> Any:
        value = self.values.get(name, MISSING)
        if value is not MISSING:
            return value
        if name not in RESERVED:
            return self.instance.shared.get(name, MISSING)
        if name == "steps":
            return self.steps
        if name == "vars":
            return self.variables()
        return self._iteration() if name == "iteration" else _RunNames(self)

    def known_names(self) -> Iterable[str]:
        return [*self.variables(), *RESERVED]

    def read_secret(self, name: str) -> str:
        if (value := self.run.options.environ.get(name)) is None:
            raise InputError(f"the environment variable {name} is not set. Set it to the secret.")
        self.run.secrets.add(value, name, env=name)
        return value

    def variables(self) -> dict[str, Any]:
        return self.instance.shared | self.values

    def _iteration(self) -> dict[str, Any]:
        item = self.item
        return {
            "index": item.row.position if item else None,
            "attempt": self.attempt,
            "previous": item.previous.result(self.run) if item and item.previous else None,
        }

    @property
    def run_id(self) -> str:
        return self.run.id + self.instance.path

    @property
    def parent_id(self) -> str | None:
        return self.run.id + self.instance.parent.path if self.instance.parent else None

    def records(self, instance: Instance | None = None) -> Path:
        """Return the records folder, which may not exist yet."""
        at = instance or self.instance
        if at.parent is None:
            return self.run.records
        return child_folder(self.records(at.parent), at.parent.path, at.pipeline.name, at.path)

    def made_records(self) -> Path:
        folder = self.records()
        if not self.run.options.is_dry:
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def save(self, row: object) -> None:
        if self.setting.is_kept:
            self.run.journal.save(row)

    def close(self, row: StepRow | IterationRow, error: BaseException | None) -> None:
        """Save how a step or an iteration ended."""
        if error is None:
            row.status = "success"
        elif isinstance(error, ActionError):
            row.status, row.error = "failure", self.clean(str(error))
        else:
            row.status = "cancelled"
        row.ended = time()
        if self.setting.is_kept:
            self.run.journal.save(row)

    def clean(self, text: str) -> str:
        """Take out of a message what the history must not hold."""
        text = self.run.secrets.redact_text(text)
        return without(self.setting.hidden, text) if self.setting.hidden else text

    def log(self, level: str, message: str, quiet: bool = False, cause: str | None = None) -> None:
        message = self.clean(message)
        self.save(LogRow(self.instance.path, time(), level, message))
        if Logged in self.run.audience.hears:
            is_silenced = level == "info" and self.setting.verbosity == "silent"
            quiet = quiet or is_silenced or level == "debug"
            self.tell(Logged(self.run_id, level, message, quiet, cause and self.clean(cause)))

    def log_evidence(self, message: str, step: Step) -> None:
        """Log a debug line, which may quote a step's data. So with `reread`, it is not stored."""
        scope = self.fork()
        scope.setting = self.setting._replace(is_kept=self.setting.is_kept and not step.reread)
        about = f"{self.item.title}{self.item.label(self)}: " if self.item else ""
        scope.log("debug", about + message)

    def log_traceback(self, text: str) -> None:
        """Only the log gets this, since it is for the author of an action."""
        self.save(LogRow(self.instance.path, time(), "debug", self.clean(text)))

    def warn_once(self, message: str) -> None:
        if self.run.is_first(message):
            self.log("warning", message)

    def tell(self, event: Event) -> None:
        for warning in self.run.audience.tell(event):
            self.log("warning", warning)

    def print(self, text: str) -> None:
        text = self.run.secrets.redact_text(text.removesuffix("\n"))
        self.save(LogRow(self.instance.path, time(), PRINTED, self.clean(text)))
        if not self.setting.is_silent:
            self.run.print(text)

    async def settle(self) -> None:
        """Commit what has finished, and stop here if the work is cancelled."""
        if self.run.must_yield():
            await asyncio.sleep(0)
        if self.is_cancelled():
            raise asyncio.CancelledError


class _RunNames(Mapping[str, Any]):
    """The name `run`. Its folder is made only if an expression asks for it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._names = {
            "id": scope.run_id,
            "pipeline": scope.instance.pipeline.name,
            "parent_id": scope.parent_id,
            "started": from_timestamp(scope.run.journal.head.started),
            "today": scope.run.today,
            "records": None,
        }

    def __getitem__(self, name: str) -> Any:
        if name != "records":
            return self._names[name]
        return str(self._scope.made_records())

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
