"""A pipeline once it is checked and compiled: all that the kernel knows of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from loopkit._language.actions import Action
from loopkit._language.conditions import Condition
from loopkit._language.errors import Place
from loopkit._language.expressions import Evaluate
from loopkit._language.origins import KeyPath
from loopkit._language.reader import Expr
from loopkit._language.sandbox import Names
from loopkit._language.signature import Signature
from loopkit._language.variables import Variable


@attrs.frozen(eq=False, repr=False)
class Child:
    """How to start a child pipeline. Without `pipeline`, each iteration names its own.

    `name` is the child's, if it is written out. `sources` says where each value of `set` comes
    from, and `mappings` where all of `set` does if it is one expression.
    """

    name: str | None
    pipeline: Evaluate | None
    var_set: Evaluate | None
    clear_vars: Evaluate | None
    set: Evaluate | None = None
    sources: Mapping[str, tuple[KeyPath, ...]] = attrs.Factory(dict)
    mappings: tuple[KeyPath, ...] = ()


@attrs.frozen(eq=False, repr=False)
class Call:
    """An action and its params. The `fixed` ones were literal, and are already converted."""

    action: Action
    signature: Signature
    fixed: dict[str, Any]
    varying: dict[str, Evaluate]
    child: Child | None = None

    def arguments(self, names: Names) -> dict[str, Any]:
        arguments = self.fixed.copy()
        for keyword, evaluate in self.varying.items():
            arguments[keyword] = evaluate(names)
        return arguments


@attrs.frozen(eq=False, repr=False)
class Body:
    """A list of steps. The steps of one stage run at the same time.

    `reads` names the steps whose results `output` uses.
    """

    stages: tuple[tuple[Step, ...], ...]
    output: Evaluate | None
    reads: frozenset[str]

    def __iter__(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage)

    def walk(self) -> Iterator[Step]:
        """Yield the steps of this list, and those of the bodies in it at any depth."""
        for step in self:
            yield step
            if isinstance(step.work, Body):
                yield from step.work.walk()


@attrs.frozen(eq=False, repr=False)
class Loop:
    """Where a step's items come from, and the keys that look at each.

    A `source` that is a plain action is called once, and its result is journaled. `adapt` then
    makes the items of that result. Each item costs `operations` of the pipeline's `max_operations`.
    `reads` names the steps whose results the source uses.
    """

    source: Evaluate | Call
    item_name: Expr
    defaults: Mapping[str, Any]
    key: Evaluate | None
    where: Condition | None
    stop_when: Condition | None
    until: Condition | None = None
    adapt: Callable[[Any], Any] | None = None
    operations: int = 0
    description: str | None = None
    reads: frozenset[str] = frozenset()


@attrs.frozen(eq=False, repr=False)
class Step:
    """`token` is what the journal knows the step by, and `digest` tells whether its text changed.

    A failure counts as earlier only for steps of a higher `rank`. `order` is the place in the
    file. `reads` names the steps whose results it uses, and `policy` holds the executor's keys.
    """

    name: str
    token: str
    digest: str
    place: Place
    order: int
    rank: int
    work: Call | Body | Child
    loop: Loop | None
    policy: dict[str, Expr]
    condition: Condition | None
    fail_when: Condition | None
    run_on: str
    reread: bool
    rerun: bool
    overwrite: bool
    reads: frozenset[str]
    group: Body | None = attrs.field(init=False)
    has_parts: bool = attrs.field(init=False)

    @group.default
    def _group(self) -> Body | None:
        return self.work if isinstance(self.work, Body) and self.loop is None else None

    @has_parts.default
    def _has_parts(self) -> bool:
        """Whether the journal holds more of this step than its result."""
        return self.loop is not None or not isinstance(self.work, Call) or bool(self.work.child)

    def members(self) -> Iterator[Step]:
        """Yield the steps of a group, at any depth."""
        for step in self.group or ():
            yield from step.with_members()

    def with_members(self) -> Iterator[Step]:
        yield self
        yield from self.members()


@attrs.frozen(eq=False, repr=False)
class Pipeline:
    """`file` is None for one given as a mapping. `names` holds all that its expressions use,
    `keys` all that they look up in mappings, and `environment` the environment variables that it
    is known to read. `urls` are those that are written out in it, and `passwords` lead to the
    values that it puts in a database's URL as that. `used_steps` have results that are read,
    and not only by a failure handler.

    No column replaces a `protected` variable, nor a `guarded` one in a child that inherits it.
    """

    name: str
    file: Path | None
    folder: Path
    digest: str
    variables: dict[str, Variable]
    body: Body
    max_operations: int | None
    names: frozenset[str]
    keys: frozenset[str]
    urls: frozenset[str]
    passwords: frozenset[KeyPath]
    used_steps: frozenset[str]
    environment: frozenset[str]
    guarded: frozenset[str] = attrs.field(init=False)
    protected: frozenset[str] = attrs.field(init=False)

    @guarded.default
    def _guarded(self) -> frozenset[str]:
        return frozenset(name for name, it in self.variables.items() if it.secret or it.env)

    @protected.default
    def _protected(self) -> frozenset[str]:
        return self.guarded | {name for name, it in self.variables.items() if it.shared}
