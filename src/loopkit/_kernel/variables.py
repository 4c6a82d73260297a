"""How variables get their values: from defaults, a caller, an item's columns, and `vars.set`."""

from collections.abc import Mapping
from typing import Any

from loopkit._kernel.scope import Item, Scope
from loopkit._language.errors import Fault
from loopkit._language.plan import Pipeline
from loopkit._language.values import plain
from loopkit._language.variables import RESERVED, Variable
from loopkit._store.rows import SharedRow


def declare(scope: Scope, pinned: dict[str, Any]) -> None:
    """Give each declared variable its value. `scope.values` holds those that were supplied.

    `pinned` holds each value that came from the environment or an expression, so that a resume
    can have the same. New ones are added to it.
    """
    values, run = scope.values, scope.run
    for name, variable in scope.instance.pipeline.variables.items():
        given = values[name] if name in values else _fallback(variable, scope, pinned)
        if variable.secret:
            run.secrets.add(given, name, variable.env or "")
        value = variable.fit(given)
        if variable.required and (value is None or value == ""):
            ways = [f"the environment variable {variable.env}"] if variable.env else []
            ways += ["a column"] * (name not in scope.instance.pipeline.protected)
            raise Fault(
                f"{variable.place}: the variable '{name}' is required, and has no value. "
                f"Give it one with {', '.join([*ways, '--set'])} or its caller's set."
            )
        if variable.secret and value is not given:
            run.secrets.add_parts(value, name)
        if variable.from_project and name not in values:
            run.project_defaults.setdefault(name, value)
        if variable.shared:
            values.pop(name, None)
            scope.instance.shared[name] = value
        else:
            values[name] = value


def _fallback(variable: Variable, scope: Scope, pinned: dict[str, Any]) -> Any:
    if variable.name not in pinned:
        if variable.env and variable.env in (environ := scope.run.options.environ):
            pinned[variable.name] = environ[variable.env]
        elif variable.default.is_literal:
            return variable.default.known
        else:
            pinned[variable.name] = variable.default.evaluate(scope)
    return pinned[variable.name]


def restore_shared(scope: Scope) -> None:
    for row in scope.run.journal.database.rows(SharedRow, "frame = ?", scope.path):
        if row.name in scope.instance.shared:
            scope.instance.shared[row.name] = scope.run.restore(row.value)


def feed(
    values: dict[str, Any],
    item: Item,
    pipeline: Pipeline,
    guarded: frozenset[str],
    scope: Scope,
    is_target: bool,
) -> None:
    """Add the variables that an item makes in a pipeline, which `is_target` if its steps run."""
    declared = pipeline.variables.get(item.name)
    if item.columns is None:
        values[item.name] = declared.fit(item.value) if declared else item.value
        return
    plan = scope.run.feed(tuple(item.columns), pipeline, guarded)
    for name, column in plan.near_misses if is_target else ():
        scope.warn_once(
            f"{pipeline.variables[name].place}: no column feeds the variable '{name}', and the "
            f"column '{column}' is not used. Rename one of them if they are the same."
        )
    fed = plan.values(item.columns)
    values.update(fed)
    if not (declared and item.name in fed):
        values[item.name] = item.value


def feed_set(values: dict[str, Any], given: dict[str, Any], child: Pipeline, scope: Scope) -> None:
    """Add what `set` gives a child. Like a column, a name finds a variable in another spelling."""
    values.update(given)
    if not given.keys() <= child.variables.keys():
        plan = scope.run.feed(tuple(given), child, frozenset())
        values.update({name: given[key] for name, key, declared in plan.sources if declared})
        for name, key in plan.near_misses:
            if name not in values:
                scope.warn_once(
                    f"{child.variables[name].place}: set gives '{key}', which is not used, and not "
                    f"'{name}'. Rename one of them if they are the same."
                )


def assign(scope: Scope, given: Mapping[str, Any]) -> dict[str, Any]:
    """Write all of some variables or none. Gives the copied ones; the shared ones are saved."""
    instance, run = scope.instance, scope.run
    copied, shared = dict[str, Any](), dict[str, Any]()
    for name, value in given.items():
        variable = instance.pipeline.variables.get(name)
        if name in RESERVED:
            raise Fault(f"'{name}' is a reserved name, and cannot be set. Choose another.")
        if (variable and variable.secret) or (
            name in instance.guarded and name in run.secrets.names
        ):
            raise Fault(f"'{name}' is a secret, and cannot be set. Choose another name.")
        if scope.setting.is_kept and not run.options.is_dry:
            value = plain(value)
        is_shared = name in instance.shared and name not in scope.values
        (shared if is_shared else copied)[name] = (
            variable.fit(value) if variable and variable.type else value
        )
    if shared and scope.setting.is_kept:
        for row in [SharedRow(instance.path, n, run.codec.pack(v)) for n, v in shared.items()]:
            run.journal.save_from_any_thread(row)
    instance.shared.update(shared)
    scope.values.update(copied)
    return copied
