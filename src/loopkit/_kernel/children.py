"""The handler that starts a child pipeline with the values that it receives."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from loopkit._events import RunFinished, RunStarted
from loopkit._language.additions import SharedValues
from loopkit._language.errors import ActionError, RunStopped, Suspended
from loopkit._language.plan import Child, Pipeline
from loopkit._language.values import SCALARS
from loopkit._store.pipeline_entry import PipelineEntry
from loopkit._work import variables
from loopkit._work.attempt import Attempt, Work
from loopkit._work.run import Run
from loopkit._work.scope import Item, PipelineRun, Scope

BindPipeline = Callable[[Pipeline, Run], Callable[[Work], Awaitable[Any]]]

_NO_NAMES: frozenset[str] = frozenset()
_NO_VALUES: dict[str, Any] = {}


async def run_child(child: Child, bind: BindPipeline, attempt: Attempt) -> Any:
    """A loop's child has the row of its item."""
    run, scope, caller = attempt.run, attempt.scope, attempt.scope.owner
    item = scope.item if attempt.step.loop else None
    entry = PipelineEntry(attempt.entry, scope.attempt)
    if caller.shared or child.uses.is_volatile:
        scope = attempt.first_seen(entry, caller.shared.keys() & child.uses.names)
    try:
        name = item.pipeline if item else None
        if name is None:
            name = child.pipeline(scope) if child.pipeline else ""
        pipeline = run.loader.child(name, caller.pipeline)
        if caller.depth >= run.project.max_depth:
            raise RunStopped(
                f"'{pipeline.name}' would pass the limit of {run.project.max_depth} nested "
                "pipelines. End the recursion with a condition, or raise max_depth in loopkit.toml."
            )
        remote = item.loop.remote if item else None
        if entry.resumes:
            await entry.restart_unless(pipeline.name, is_remote=remote is not None)
        entry.begin(pipeline.name)
        if caller.shared:
            scope = attempt.first_seen(entry, _shared_for(child, pipeline, caller))
        own = Work(run, scope, entry, attempt.deadline, attempt.depth)
        _enter(child, pipeline, item, own)
        work = (remote or bind(pipeline, run))(own)
        wants = run.journal.events.wants
        is_heard = RunStarted in wants or RunFinished in wants or entry.view.verbosity == "children"
        output = await (_announced(work, entry) if is_heard else work)
        if item is None:
            entry.end(None, await attempt.pack(None if attempt.step.reread else output))
    except (ActionError, RunStopped, Suspended, asyncio.CancelledError) as error:
        if item is None:
            entry.end(error)
        raise
    return output


def _shared_for(child: Child, pipeline: Pipeline, caller: PipelineRun) -> list[str]:
    """Return the shared variables that a child may read. A large one counts only if it is named."""
    return [
        name
        for name in caller.shared
        if any(name in it for it in (child.uses.names, pipeline.names, pipeline.variables))
        or (pipeline.passes_variables_on and _is_scalar(caller.shared, name))
    ]


def _is_scalar(shared: SharedValues, name: str) -> bool:
    return shared.draft_type(name) in (None, str) and type(shared[name]) in SCALARS


def _enter(child: Child, pipeline: Pipeline, item: Item | None, own: Work) -> None:
    """Put the child's scope in the place of its caller's. `item` is that of its own loop."""
    run, scope, caller, entry = own.run, own.scope, own.scope.owner, own.entry
    is_isolated = item is not None and item.loop.source.isolated
    inherits = not is_isolated and not (child.clear_vars and child.clear_vars(scope))
    locked = caller.locked | caller.pipeline.locked if inherits else _NO_NAMES
    values = variables.inherited(scope, pipeline, run) if inherits else {}
    chosen = given = _NO_VALUES
    if child.var_set:
        values.update(chosen := child.var_set(scope))
    columns = names = None
    if item and not is_isolated:
        columns = variables.feed(values, item, pipeline, locked, run)
    if columns is None and inherits and scope.item and (not item or item.loop.outer):
        columns = variables.feed_inherited(values, scope.item, pipeline, locked, run)
    if child.set:
        names = variables.feed_set(values, given := child.set(scope), pipeline, run)
        entry.hide(given)
    if item and (counter := item.loop.source.counter):
        values[counter] = entry.row.counter
    if columns and columns.near_misses:
        variables.refuse_near_misses(columns, "column", values, chosen | given, pipeline, caller)
    if names and names.near_misses:
        variables.refuse_near_misses(names, "name in set", values, chosen, pipeline, caller)
    if columns and columns.unfilled_secrets:
        _warn_of_unfilled_secrets([it for it in columns.unfilled_secrets if it not in given], own)
    is_unused = columns and columns.is_unused and not given
    if is_unused and item and item.columns and run.is_first(columns):
        _warn_of_unused_columns(item, values, pipeline, own)
    owner = PipelineRun(pipeline, run, entry, caller, caller.depth + 1, locked, {}, {})
    own.scope = Scope(
        owner, values, {}, scope.item, scope.attempt, None, scope.entry, scope.is_retried
    )
    variables.declare(own)
    entry.keep_what_it_saw()


def _warn_of_unfilled_secrets(names: list[str], work: Work) -> None:
    for name in names:
        work.warn_once(
            f"no column fills a secret, so '{name}' keeps its value, and that column is stored as "
            f"it is. To take its cells as secrets, write a loop.rows step with set: {name}."
        )


def _warn_of_unused_columns(
    item: Item, values: dict[str, Any], pipeline: Pipeline, work: Work
) -> None:
    """A list without a header looks like this: its first entry is taken for a column's name."""
    unfed = [
        name
        for name, variable in pipeline.variables.items()
        if name not in pipeline.protected and not variable.from_project
        if variables.is_default(name, values, work.scope.owner)
    ]
    if unfed and pipeline.names.isdisjoint((item.loop.item_name, "vars")):
        columns = ", ".join(map(str, item.columns or ()))
        work.entry.log(
            "warning",
            f"{pipeline.name} uses no column of its rows ({columns}), so '{unfed[0]}' keeps its "
            "default. If the table has no header, name its columns "
            "with `columns` (with --each: --columns).",
        )


async def _announced(work: Awaitable[Any], entry: PipelineEntry) -> Any:
    entry.announce_start()
    try:
        output = await work
    except BaseException as error:
        entry.announce_end(error)
        raise
    entry.announce_end(None)
    return output
