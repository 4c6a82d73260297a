"""Starts a child pipeline with the values that it receives, and gives its output."""

import asyncio
from collections.abc import Awaitable
from time import time
from typing import Any

from loopkit._events import RunFinished, RunStarted
from loopkit._kernel import attempts, remote, scheduler, variables
from loopkit._kernel.replay import Replay, forget_iteration
from loopkit._kernel.scope import Instance, Item, Scope
from loopkit._language.errors import ActionError
from loopkit._language.plan import Child, Pipeline, Step
from loopkit._language.values import SCALARS
from loopkit._store import queries
from loopkit._store.rows import IterationRow

_NONE: frozenset[str] = frozenset()
_NOTHING: dict[str, Any] = {}


def run_child(child: Child, step: Step, scope: Scope) -> Awaitable[Any]:
    """A loop's child has the row of its iteration. Any other is its step's iteration 0."""
    if step.loop and scope.item:
        return _run(child, scope, scope.item.row, scope.item)
    return _run_alone(child, step, scope)


async def _run_alone(child: Child, step: Step, scope: Scope) -> Any:
    path = f"{scope.path}.{step.token}"
    old = queries.iteration_at(scope.run.journal.database, f"{path}.0") if scope.resumes else None
    row = old or IterationRow(path, 0, 0, started=time())
    row.status, row.error, row.attempts = "running", "", scope.attempt
    try:
        output = await _run(child, scope, row, None)
        row.output = await attempts.pack(None if step.reread else output, scope)
    except (ActionError, asyncio.CancelledError) as error:
        scope.close(row, error)
        raise
    scope.close(row, None)
    return output


async def _run(child: Child, scope: Scope, row: IterationRow, item: Item | None) -> Any:
    run, caller = scope.run, scope.instance
    name = item.pipeline if item else None
    if name is None:
        name = child.pipeline(scope) if child.pipeline else ""
    pipeline = run.loader.child(name, caller.pipeline)
    if caller.depth >= run.project.max_depth:
        run.abort(
            f"'{pipeline.name}' would pass the limit of {run.project.max_depth} nested pipelines. "
            "End the recursion with a condition, or raise max_depth in loopkit.toml."
        )
    backend = item.loop.backend if item else None
    resumes = scope.resumes and row.child == pipeline.name and not backend
    if scope.resumes and not resumes:
        await forget_iteration(scope, row)
    row.child = pipeline.name
    scope.save(row)

    pinned = run.restore(row.received) if resumes and row.received else {}
    own = _child_scope(child, pipeline, scope, row, item, pinned)
    if (pinned.get("shared") or pinned.get("defaults")) and own.setting.hidden is None:
        row.received = await attempts.pack(pinned, scope)
    if resumes:
        variables.restore_shared(own)
        own.replay = Replay(own, pipeline.body)
        if not own.replay.rows:
            # A crash may have come between forgetting its steps and deleting its records.
            await forget_iteration(scope, row)
    try:
        work = remote.run(backend, own) if backend else scheduler.run_body(pipeline.body, own)
        is_heard = RunStarted in run.audience.hears or RunFinished in run.audience.hears
        return await (
            _announced(work, own) if is_heard or own.setting.verbosity == "children" else work
        )
    finally:
        scope.ignored += own.ignored


def _child_scope(
    child: Child,
    pipeline: Pipeline,
    scope: Scope,
    row: IterationRow,
    item: Item | None,
    pinned: dict[str, Any],
) -> Scope:
    caller = scope.instance
    if caller.shared:
        # Other iterations go on changing these, and a resumed child must get what it first got.
        simple = {name: value for name, value in caller.shared.items() if type(value) in SCALARS}
        scope = scope.fork(pinned.setdefault("shared", simple) | scope.values)
    is_isolated = item is not None and item.loop.source.isolated
    inherits = not is_isolated and not (child.clear_vars and child.clear_vars(scope))
    guarded = caller.guarded | caller.pipeline.guarded if inherits else _NONE
    values = _inherited(scope, pipeline) if inherits else {}
    chosen = given = _NOTHING
    if child.var_set:
        values.update(chosen := child.var_set(scope))
    columns = names = None
    if item and not is_isolated:
        columns = variables.feed(values, item, pipeline, guarded, scope.run)
    if columns is None and inherits and scope.item and (not item or item.loop.outer):
        columns = variables.feed_inherited(values, scope.item, pipeline, guarded, scope.run)
    setting = scope.setting
    if child.set:
        names = variables.feed_set(values, given := child.set(scope), pipeline, scope.run)
        if setting.hidden is not None:
            setting = setting._replace(hidden=(*setting.hidden, given))
    if item and (counter := item.loop.source.counter):
        values[counter] = row.counter
    if columns and columns.near_misses:
        variables.refuse_near_misses(columns, "column", values, chosen | given, pipeline, caller)
    if names and names.near_misses:
        variables.refuse_near_misses(names, "name in set", values, chosen, pipeline, caller)
    is_unused = columns and columns.is_unused and not given
    if is_unused and item and item.columns and scope.run.is_first(columns):
        _warn_of_unused_columns(item, values, pipeline, scope)
    path = scope.path if item else row.path
    instance = Instance(pipeline, path, caller, caller.depth + 1, guarded, {}, {})
    own = Scope(
        scope.run, instance, path, values, {}, scope.item, setting, scope.attempt, scope.nesting
    )
    variables.declare(own, pinned.setdefault("defaults", {}))
    return own


def _warn_of_unused_columns(
    item: Item, values: dict[str, Any], pipeline: Pipeline, scope: Scope
) -> None:
    """A list without a header looks like this: its first entry is taken for a column's name."""
    unfed = [
        name
        for name, variable in pipeline.variables.items()
        if name not in pipeline.protected and not variable.from_project
        if variables.is_default(name, values, scope.instance)
    ]
    if unfed and pipeline.names.isdisjoint((item.loop.item_name, "vars")):
        columns = ", ".join(map(str, item.columns or ()))
        scope.log(
            "warning",
            f"{pipeline.name} uses no column of its rows ({columns}), so '{unfed[0]}' keeps its "
            "default. If the table has no header, name its columns "
            "with `columns` (with --each: --columns).",
        )


def _inherited(scope: Scope, pipeline: Pipeline) -> dict[str, Any]:
    values, declared = scope.variables(), scope.instance.pipeline.variables
    for name, default in scope.run.project_defaults.items():
        is_own = not pipeline.variables[name].from_project
        if is_own and declared[name].from_project and values.get(name) == default:
            values.pop(name, None)
    if pipeline.protected and (item := scope.item) and item.columns:
        # The caller may have taken a column for a name that the child keeps columns away from.
        feed = scope.run.feed(tuple(item.columns), scope.instance.pipeline, scope.instance.guarded)
        for name in pipeline.protected.intersection(source[0] for source in feed.sources):
            values.pop(name, None)
            values.update({name: item.loop.base[name]} if name in item.loop.base else {})
    return values


async def _announced(work: Awaitable[Any], own: Scope) -> Any:
    name, status, error = own.instance.pipeline.name, "cancelled", None
    is_logged = own.setting.verbosity == "children"
    own.tell(RunStarted(own.run_id, name, own.parent_id))
    if is_logged:
        own.log("info", f"{name} started, as {own.run_id}")
    try:
        output = await work
        status = "success"
        return output
    except ActionError as failure:
        status, error = "failure", own.clean(str(failure))
        raise
    finally:
        if is_logged:
            own.log("info", f"{name} ended with {status}, as {own.run_id}")
        own.tell(RunFinished(own.run_id, name, own.parent_id, status, error, own.ignored))
