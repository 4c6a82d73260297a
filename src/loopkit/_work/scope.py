"""The variables, step results and item that are visible to a step. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol

import attrs

from loopkit._events import Progress
from loopkit._language.actions import Source
from loopkit._language.expressions import IDEMPOTENCY_KEY, Evaluate, Text
from loopkit._language.plan import Pipeline
from loopkit._language.sandbox import MISSING
from loopkit._language.variables import RESERVED
from loopkit._limits.turns import Turn


class Host(Protocol):
    """Answers what an expression asks of the world outside its scope."""

    def read_secret(self, name: str) -> str: ...

    def run_names(self, entry: Any, error: str | None) -> Mapping[str, Any]: ...


@attrs.define(eq=False, repr=False)
class PipelineRun:
    """One run of one pipeline: the top-level one, or a child."""

    pipeline: Pipeline
    host: Host
    #: What the host knows it by.
    entry: Any
    parent: PipelineRun | None
    depth: int
    #: The inherited variables that no column may replace.
    locked: frozenset[str]
    #: `SharedValues` once its steps run, if there are any.
    shared: Any
    #: The values that nobody supplied.
    defaults: dict[str, Any]
    #: How many of `max_operations` are used up.
    operations: int = 0


@attrs.frozen(eq=False, repr=False)
class LoopRun:
    """What the items of one run of a loop have in common."""

    item_name: str
    source: Source
    progress: Progress
    #: The variables and the item around the loop.
    base: dict[str, Any]
    outer: Item | None
    #: Runs a child on the loop's backend, if it has one.
    remote: Callable[[Any], Awaitable[Any]] | None = None


@attrs.define(eq=False, repr=False)
class Item:
    value: Any
    columns: Mapping[str, Any] | None
    #: The child that the source has named for it.
    pipeline: str | None
    loop: LoopRun
    index: int
    #: Returns the result row of the item that ran before it, in a loop that runs one at a time.
    previous: Callable[[], dict[str, Any]] | None = None
    #: Its own, or else that of an item around it.
    turn: Turn | None = None
    #: How many of its steps wait for their next attempt.
    retrying: int = 0
    #: Its first index, or for an item that came later, one that no other has had.
    number: int | None = None

    def count_retrying(self, change: int) -> None:
        was_retrying, self.retrying = self.retrying > 0, self.retrying + change
        self.loop.progress.retrying += (self.retrying > 0) - was_retrying


@attrs.define(eq=False, repr=False)
class Scope:
    owner: PipelineRun
    #: The copied variables.
    values: dict[str, Any]
    steps: dict[str, dict[str, Any]]
    item: Item | None = None
    attempt: int = 1
    #: The first failure among the steps so far, or among those around them.
    error: str | None = None
    #: The step or the item that is at work, as the host knows it.
    entry: Any = None
    #: Whether it is within a step that has `retries`.
    is_retried: bool = False
    #: Evaluates a text that may come out otherwise after a resume.
    recall: Callable[[Text, Scope, Evaluate], Any] | None = None

    def fork(self, values: dict[str, Any]) -> Scope:
        return Scope(
            self.owner,
            values,
            self.steps,
            self.item,
            self.attempt,
            self.error,
            self.entry,
            self.is_retried,
        )

    def variables(self) -> dict[str, Any]:
        return {**self.owner.shared, **self.values}

    def draft_type(self, name: str) -> type | None:
        return None if name in self.values else self.owner.shared.draft_type(name)

    def lookup(self, name: str) -> Any:
        value = self.values.get(name, MISSING)
        if value is not MISSING:
            return value
        if name not in RESERVED:
            return self.owner.shared.get(name, MISSING)
        if name == "steps":
            return self.steps
        if name == "vars":
            return self.variables()
        if name == "run":
            return self.owner.host.run_names(self.owner.entry, self.error)
        item = self.item
        iteration = {
            "index": item.index if item else None,
            "number": item.number if item else None,
            "attempt": self.attempt,
            "failures_in_a_row": item.loop.progress.failures_in_a_row if item else 0,
            "previous": item.previous() if item and item.previous else None,
        }
        if IDEMPOTENCY_KEY in self.owner.pipeline.keys:  # It takes a hash to make.
            iteration[IDEMPOTENCY_KEY] = self.entry and self.entry.idempotency_key
        return iteration

    def known_names(self) -> Iterable[str]:
        return [*self.variables(), *RESERVED]

    def read_secret(self, name: str) -> str:
        return self.owner.host.read_secret(name)

    def evaluate_volatile(self, text: Text, evaluate: Evaluate) -> Any:
        return self.recall(text, self, evaluate) if self.recall else evaluate(self)
