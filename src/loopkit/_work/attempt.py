"""An attempt: all that a handler gets."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from loopkit._concurrency.tasks import next_turn
from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import (
    InputError,
    RunStopped,
    Suspended,
    as_failure,
    traceback_of,
)
from loopkit._language.expressions import Evaluate, Text
from loopkit._language.plain import plain
from loopkit._language.plan import Step
from loopkit._language.policy import Policy
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.values import SCALARS
from loopkit._limits.deadline import Deadline
from loopkit._limits.limiter import Claim
from loopkit._store.code import code_fingerprint
from loopkit._store.entry import Entry
from loopkit._store.inputs import InputKind, Needs
from loopkit._store.output_file import OutputFile
from loopkit._store.rows import NULL
from loopkit._work.run import Run
from loopkit._work.scope import Scope

NO_POLICY = Policy()
NO_ROWS = SCALARS | {dict}  # These spare most results the slow test for a table.

_NO_NEEDS: Needs = {}  # Each call gets its own.
_code_of = lru_cache(maxsize=256)(code_fingerprint)


@attrs.define(eq=False, repr=False)
class Work:
    """Where some steps run. For a whole pipeline, this is all that there is."""

    run: Run
    scope: Scope
    entry: Entry
    #: The nearest timeout around it.
    deadline: Deadline | None = None
    #: How many loops, groups and children are around it in this task.
    depth: int = 0

    def is_cancelled(self) -> bool:
        """Say whether loopkit has cancelled this work.

        A task's own count cannot tell: before Python 3.13, a `TaskGroup` that fails raises it.
        """
        deadline = self.deadline
        while deadline:
            if deadline.has_expired or deadline.is_clean_up:
                return deadline.has_expired
            deadline = deadline.outer
        return self.run.ending is not None

    @property
    def is_clean_up(self) -> bool:
        """Whether it is part of a `finally` step."""
        deadline = self.deadline
        while deadline and not deadline.is_clean_up:
            deadline = deadline.outer
        return deadline is not None

    def stop_if_halted(self, is_item: bool = False) -> None:
        """Raises `Suspended` if the run may start no step here, or with `is_item`, no item."""
        if (halt := self.run.halt) is None or self.is_clean_up:
            return
        if is_item or not (halt.lets_items_end and self.scope.item):
            raise halt.interruption()

    async def checkpoint(self) -> None:
        """Commit what has finished, and stop here if the work is cancelled."""
        if self.run.checkpoint():
            await next_turn()
        if self.is_cancelled():
            raise asyncio.CancelledError

    async def give_way(self) -> None:
        """Stand in for the checkpoint of a call that was not made. Nothing is lost without it."""
        self.run.checkpoints += 1
        if self.run.should_yield():
            await next_turn()
        if (self.deadline or self.run.ending) and self.is_cancelled():
            raise asyncio.CancelledError

    def failure(self, error: BaseException) -> BaseException:
        """Return what to raise for an exception from a plugin's code."""
        if isinstance(error, KeyboardInterrupt | GeneratorExit | RunStopped | Suspended):
            return error
        # An action may turn a cancellation into an error, or meet one that is not its own.
        if self.is_cancelled():
            return asyncio.CancelledError()
        if isinstance(error, Unknowable):
            return error
        if text := traceback_of(error):
            self.entry.log_unheard("debug", text)
        return as_failure(error)

    def as_result(self, value: Any) -> Any:
        """Return a value as a resume would get it back."""
        if type(value) in SCALARS or value is UNKNOWN or not self.entry.view.is_kept:
            return value
        try:
            return plain(value)
        except RecursionError:
            raise InputError("its result holds itself, or is too deep to keep.") from None

    async def pack(self, value: Any) -> str:
        """Return a result as the journal holds it."""
        if value is None or not self.entry.view.is_kept:
            return NULL
        codec = self.run.journal.codec
        try:
            if type(value) in NO_ROWS or not isinstance(value, Table) or codec.holds(value):
                return codec.pack(value)
            return await to_thread(codec.pack, value)
        except Exception as error:  # A table's rows come from a plugin's code.
            raise self.failure(error) from None

    def warn_once(self, message: str) -> None:
        if self.run.is_first(message):
            self.entry.log("warning", message)


class Invocation(NamedTuple):
    """A call with `cache` or `creates`, evaluated before it is made."""

    scope: Scope
    arguments: dict[str, Any]
    #: What tells it from other calls of its action.
    counted: dict[str, Any]
    #: The content of each of the cache's `files`.
    files: dict[Path, str | None]
    #: How those, and the other files that the action may read, stood before it did.
    stamps: dict[Path, str]
    output: OutputFile | None
    #: What the action has written to stdout and stderr, for a hit to write again.
    written: list[bytes]


@attrs.define(eq=False, repr=False)
class Attempt(Work):
    """The work of a step, or of one item of a loop."""

    step: Step = attrs.field(default=None)
    policy: Policy = NO_POLICY
    #: What the action has used through its context.
    needs: Needs = attrs.field(default=_NO_NEEDS, init=False)
    invocation: Invocation | None = attrs.field(default=None, init=False)
    #: What its call has been granted, which a loop may have waited for.
    claim: Claim | None = attrs.field(default=None, init=False)
    #: How many of its attempts were refused while other calls succeeded.
    refusals: int = attrs.field(default=0, init=False)

    @property
    def holds_event_loop(self) -> bool:
        """Whether it is of a plain function that async code has called, and so cannot await."""
        return False

    @property
    def paths(self) -> list[Path]:
        """Those that the action has asked for."""
        return [self.run.project.root / name for kind, name in self.needs if kind == InputKind.PATH]

    def all_needs(self) -> Needs:
        """Return its needs, and the files that its cache names."""
        name_of, files = self.run.inputs.name_of, self.invocation.files if self.invocation else {}
        return self.needs | {(InputKind.FILE, name_of(path)): it for path, it in files.items()}

    def write(self, stdout: bytes, stderr: bytes) -> None:
        if not self.entry.view.is_silent:
            self.run.on_write(self.scope.item, stdout, stderr)

    def log_evidence(self, message: str) -> None:
        """Log a debug line, which may quote a step's data. So with `reread`, it is not stored."""
        item = self.entry.item
        about = f"{item.title_with_label()}: " if item else ""
        self.entry.log("debug", about + message, is_stored=not self.step.reread)

    def first_seen(self, entry: Entry, shared: Collection[str]) -> Scope:
        """Return the scope in which `entry` starts, which a resume gives the same values.

        That is for some `shared` variables, which go on changing, and for volatile texts.
        """
        scope, values = self.scope, self.scope.values
        if shared:
            now = scope.owner.shared
            values = {it: entry.recall("shared", it, now[it]) for it in shared} | values
        first = scope.fork(values)
        first.recall = partial(_recall, entry)
        return first


def _recall(entry: Entry, text: Text, scope: Scope, evaluate: Evaluate) -> Any:
    value = evaluate(scope)
    # Data that is read again is never stored, and a stream may have no end.
    if isinstance(value, Iterator) or scope.owner.pipeline.rereads(text.data_steps):
        return value
    inputs = [text.source, scalars_in(scope, text.names), [*map(_code_of, text.filters)]]
    return entry.recall("values", entry.journal.fingerprint(inputs), value)


def scalars_in(scope: Scope, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name in names if type(value := scope.values.get(name)) in SCALARS}


Handler = Callable[[Attempt], Awaitable[Any]]
