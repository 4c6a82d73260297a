"""A pipeline once it is checked and compiled: all that the kernel knows of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from loopkit._language.actions import Action
from loopkit._language.conditions import Condition
from loopkit._language.errors import Place
from loopkit._language.expressions import ANY_STEP, Evaluate
from loopkit._language.origins import KeyPath
from loopkit._language.reader import Expr, Uses
from loopkit._language.sandbox import Names
from loopkit._language.signature import Signature
from loopkit._language.updates import Update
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
    uses: Uses = attrs.Factory(Uses)


@attrs.frozen(eq=False, repr=False)
class Call:
    """An action and its params. The `fixed` ones were literal, and are already converted."""

    action: Action
    signature: Signature
    fixed: dict[str, Any]
    varying: dict[str, Evaluate]
    child: Child | None = None
    #: How each variable that a param is named after is written.
    updates: Mapping[str, Update] = attrs.Factory(dict)
    #: These two are for its params alone.
    uses: Uses = attrs.Factory(Uses)
    digest: str = ""
    #: Whether Python has given it a param that no text shows, as `map` gives the item.
    is_given: bool = False
    #: Whether the action's check has said that it writes variables.
    sets_variables: bool = False
    #: Whether it is of a function that is marked as a step, which an action calls.
    is_nested: bool = False
    #: Whether it writes variables, and changes nothing else.
    only_sets: bool = attrs.field(init=False)

    @only_sets.default
    def _only_sets(self) -> bool:
        return self.sets_variables and self.action.read_only

    def arguments(self, names: Names) -> dict[str, Any]:
        arguments = self.fixed.copy()
        for keyword, evaluate in self.varying.items():
            arguments[keyword] = evaluate(names)
        return arguments


@attrs.frozen(eq=False, repr=False)
class Caching:
    """A step's `cache`. Each of `ignored` is a param's keyword, and the keys that lead into it."""

    max_age: Evaluate | None = None
    files: tuple[Evaluate, ...] = ()
    version: Evaluate | None = None
    ignored: tuple[tuple[str, ...], ...] = ()


@attrs.frozen(eq=False, repr=False)
class Body:
    """A list of steps. The steps of one stage run at the same time.

    `uses` is for what is evaluated after the steps: `output`, `fail_when` and `until`.
    """

    stages: tuple[tuple[Step, ...], ...]
    output: Evaluate | None
    uses: Uses

    def __iter__(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage)

    def with_members(self) -> Iterator[Step]:
        """Yield the steps of this list and of its groups, which share one frame of the journal."""
        return (member for step in self for member in step.with_members())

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
    `uses` is for the source alone. The digests tell whether a text has been edited.
    """

    source: Evaluate | Call
    item_name: Expr
    defaults: Mapping[str, Any]
    key: Evaluate | None
    where: Condition | None
    stop_when: Condition | None
    suspend_when: Condition | None = None
    suspend_names: frozenset[str] = frozenset()
    until: Condition | None = None
    adapt: Callable[[Any], Any] | None = None
    operations: int = 0
    description: str | None = None
    uses: Uses = attrs.Factory(Uses)
    source_digest: str = ""
    until_digest: str = ""
    where_digest: str = ""
    #: Whether an action finds the items, and so may find others when it is asked again.
    is_live: bool = False
    #: Whether evaluating the source again gives the same items, and costs nothing but time.
    is_repeatable: bool = False
    #: Whether its own keys or steps read `iteration.previous`.
    reads_previous: bool = False

    @property
    def takes_items(self) -> bool:
        """Whether a look at the next item takes it away from its source."""
        return isinstance(self.source, Call) and not self.source.action.read_only

    @property
    def can_be_reordered(self) -> bool:
        """Whether the order of its items has no say in which of them run, or in its data."""
        reshapes = isinstance(self.source, Call) and self.source.action.reshape is not None
        return self.is_repeatable and not (self.until or self.stop_when or reshapes)


class Written(NamedTuple):
    """Some keys, by their text and the names that they read."""

    digest: str
    names: frozenset[str]


@attrs.define(eq=False, repr=False)
class Step:
    """One step, with all that its keys say."""

    name: str
    #: What the journal knows it by. A resume gives an edited step the token that it had.
    token: str
    is_named: bool
    #: Changes with any edit.
    digest: str
    #: Changes with what the step does, and not with its name or keys such as `timeout`.
    meaning: str
    place: Place
    #: Its number in the file.
    order: int
    #: A failure counts as earlier only for the steps of a higher rank.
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
    #: Leaves out the failure handlers within it, and the members of a group.
    uses: Uses
    cache: Caching | None = None
    #: Gives the `Template` of the file that its action makes.
    creates: Evaluate | None = None
    #: Gives what a call has cost, from its `output`.
    spend: Evaluate | None = None
    #: For a loop that calls its action with batches: its `creates`, `version` and `fail_when`.
    for_batches: Written | None = None
    group: Body | None = attrs.field(init=False)
    has_parts: bool = attrs.field(init=False)

    @group.default
    def _group(self) -> Body | None:
        return self.work if isinstance(self.work, Body) and self.loop is None else None

    @has_parts.default
    def _has_parts(self) -> bool:
        """Whether the journal holds more of this step than its result."""
        return self.loop is not None or not self.is_action

    @property
    def child(self) -> Child | None:
        """The child that it runs, by itself or through its action."""
        work = self.work.child if isinstance(self.work, Call) else self.work
        return work if isinstance(work, Child) else None

    @property
    def only_reads(self) -> bool:
        """Whether it is one call of an action that changes nothing outside the run."""
        return not self.has_parts and isinstance(self.work, Call) and self.work.action.read_only

    @property
    def is_action(self) -> bool:
        """Whether it, or each item of its loop, is one call of an action."""
        return isinstance(self.work, Call) and self.work.child is None

    @property
    def runs_always(self) -> bool:
        return self.run_on in ("always", "finally")

    @property
    def reuses(self) -> bool:
        return bool(self.cache or self.creates)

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

    No column replaces a `protected` variable, nor a `locked` one in a child that inherits it.
    """

    name: str
    file: Path | None
    folder: Path
    digest: str
    variables: dict[str, Variable]
    body: Body
    max_operations: int | None
    #: What a second run of it does while one is under way.
    lock: str | None
    names: frozenset[str]
    keys: frozenset[str]
    urls: frozenset[str]
    passwords: frozenset[KeyPath]
    used_steps: frozenset[str]
    environment: frozenset[str]
    #: Whether a child or an action may read variables that no expression names.
    passes_variables_on: bool
    #: Whether it reads the `iteration.previous` of a loop that has it as a child.
    reads_previous: bool
    #: Those of `names` that keys such as `parallel` use, and those that anything else does.
    steering_names: frozenset[str]
    work_names: frozenset[str]
    locked: frozenset[str] = attrs.field(init=False)
    protected: frozenset[str] = attrs.field(init=False)
    #: As `passes_variables_on`, but true wherever the opposite is not certain.
    may_read_any: bool = attrs.field(init=False)

    @locked.default
    def _locked(self) -> frozenset[str]:
        return frozenset(name for name, it in self.variables.items() if it.secret or it.env)

    @protected.default
    def _protected(self) -> frozenset[str]:
        return self.locked | {name for name, it in self.variables.items() if it.shared}

    @may_read_any.default
    def _may_read_any(self) -> bool:
        works = (
            it for step in self.body.walk() for it in (step.work, step.loop and step.loop.source)
        )
        calls = [it for it in works if isinstance(it, Call) and not it.action.is_builtin]
        has_context = any(it.signature.context for it in calls)
        return has_context or self.passes_variables_on or "vars" in self.names

    def rereads(self, names: frozenset[str]) -> set[str]:
        """Return those of some steps that have `reread`."""
        steps = self.body.walk() if names else ()
        return {it.name for it in steps if it.reread and (it.name in names or ANY_STEP in names)}

    def readers_of(self, step: Step) -> list[Step]:
        """Return the later steps, at any depth, that read a step's data."""
        return [it for it in self.body.walk() if it.order > step.order and it.uses.reads(step.name)]

    def has_several_readers(self, step: Step) -> bool:
        """Say whether one reader of a step's data may have finished while another has not."""
        bodies = [self.body, *(it.work for it in self.body.walk() if isinstance(it.work, Body))]
        frame = next(body for body in bodies if step in body.with_members())
        uses = [frame.uses, *(it.uses for it in frame.with_members())]
        uses += [it.group.uses for it in frame.with_members() if it.group]
        return sum(it.reads(step.name) for it in uses) > 1
