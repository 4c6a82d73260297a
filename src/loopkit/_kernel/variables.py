"""How variables get their values: from defaults, a caller, an item's columns, and `vars.set`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._kernel.run import Run
from loopkit._kernel.scope import Instance, Item, Scope
from loopkit._language.errors import InputError, Mismatch
from loopkit._language.origins import KeyPath
from loopkit._language.plain import plain
from loopkit._language.plan import Pipeline, Step
from loopkit._language.sandbox import MISSING
from loopkit._language.secret_cells import cells_at
from loopkit._language.variables import RESERVED, Feed, Variable
from loopkit._store.rows import SharedRow


def declare(scope: Scope, pinned: dict[str, Any]) -> None:
    """Return each declared variable its value. `scope.values` holds those that were supplied.

    `pinned` holds each value that came from the environment or an expression, so that a resume
    can have the same. New ones are added to it.
    """
    values, run, passwords = scope.values, scope.run, scope.instance.pipeline.passwords
    for name, variable in scope.instance.pipeline.variables.items():
        given = values[name] if name in values else _fallback(variable, scope, pinned)
        if variable.secret or (passwords and (name,) in passwords):
            run.secrets.add(given, name, variable.env or "")
        elif type(given) is str and "://" in given:
            run.secrets.add_passwords(given, name, variable.env or "")
        value = variable.fit(given)
        if variable.required and (value is None or value == ""):
            ways = [f"the environment variable {variable.env}"] if variable.env else []
            option = f"--set {name}" if variable.secret else f"--set {name}=VALUE"
            ways += ["a column"] * (name not in scope.instance.pipeline.protected)
            raise InputError(
                f"{variable.place}: the variable '{name}' is required, and has no value. "
                f"Give it one with {', '.join([*ways, option])} or its caller's set."
            )
        if variable.secret and value is not given:
            run.secrets.add_parts(value, name)
        if name not in values:
            scope.instance.defaults[name] = value
            if variable.from_project:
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
    values: dict[str, Any], item: Item, pipeline: Pipeline, guarded: frozenset[str], run: Run
) -> Feed | None:
    """Add the variables that an item makes in a pipeline. Returns how its columns were matched."""
    name = item.loop.item_name
    declared = pipeline.variables.get(name)
    if item.columns is None:
        values[name] = declared.fit(item.value) if declared else item.value
        return None
    plan = run.feed(tuple(item.columns), pipeline, guarded)
    fed = plan.values(item.columns)
    values.update(fed)
    if not (declared and name in fed):
        values[name] = item.value
    return plan


def feed_inherited(
    values: dict[str, Any], item: Item | None, child: Pipeline, guarded: frozenset[str], run: Run
) -> Feed | None:
    """Let the columns of the row around a child find its variables in other spellings too."""
    while item and item.columns is None:
        item = item.loop.outer
    if item is None or item.columns is None:
        return None
    plan = run.feed(tuple(filter(values.__contains__, item.columns)), child, guarded)
    values.update({name: values[column] for name, column, _ in plan.sources if name not in values})
    return plan


def feed_set(
    values: dict[str, Any], given: dict[str, Any], child: Pipeline, run: Run
) -> Feed | None:
    """Add what `set` gives a child. Like a column, a name finds a variable in another spelling."""
    values.update(given)
    if given.keys() <= child.variables.keys():
        return None
    plan = run.feed(tuple(given), child, None)
    values.update({name: given[key] for name, key, declared in plan.sources if declared})
    return plan


def refuse_near_misses(
    plan: Feed,
    kind: str,
    values: Mapping[str, Any],
    given: Collection[str | None],
    pipeline: Pipeline,
    caller: Instance,
) -> None:
    """Refuse a column or a name in `set` that looks meant for a variable left at its default.

    `given` names the variables that the step itself gives values.
    """
    for name, other in plan.near_misses:
        if name in given or not is_default(name, values, caller):
            continue
        if kind == "column" and (other in caller.pipeline.names or other in caller.pipeline.keys):
            continue
        raise Mismatch(
            f"{pipeline.variables[name].place}: the variable '{name}' would keep its default, "
            f"while the {kind} '{other}' is not used. If they are the same, rename one. If not, "
            f"declare '{other}' under vars too."
        )


def is_default(name: str, values: Mapping[str, Any], instance: Instance | None) -> bool:
    """Say whether a variable has no value yet, or only a default that it has inherited."""
    if name not in values:
        return True
    while instance and instance.defaults.get(name, MISSING) is not values[name]:
        instance = instance.parent
    return instance is not None


def learn_cells(paths: Collection[KeyPath], rows: Iterable[Any], run: Run) -> None:
    """Keep secret the cells that these paths lead to in each row."""
    for row in rows:
        for name, cell in cells_at(paths, row):
            run.secrets.add(cell, name)


async def learn_secret_cells(step: Step, rows: Iterable[Any], scope: Scope) -> None:
    """Know the cells of a step's data that a later loop will hand to a child as secrets."""
    if paths := scope.run.secret_cells.in_rows(step, scope.instance.pipeline):
        # Where a whole item is the secret, a row with columns is only what it is taken from.
        if isinstance(next(iter(rows), None), Mapping):
            paths = paths - {()}
        await to_thread(learn_cells, paths, rows, scope.run)


def assign(scope: Scope, given: Mapping[str, Any]) -> dict[str, Any]:
    """Write all of some variables or none. Returns the copied ones; the shared ones are saved."""
    instance, run = scope.instance, scope.run
    copied, shared = dict[str, Any](), dict[str, Any]()
    for name, value in given.items():
        variable = instance.pipeline.variables.get(name)
        if name in RESERVED:
            raise InputError(f"'{name}' is a reserved name, and cannot be set. Choose another.")
        if (variable and variable.secret) or (
            name in instance.guarded and name in run.secrets.names
        ):
            raise InputError(f"'{name}' is a secret, and cannot be set. Choose another name.")
        if scope.setting.is_kept and not run.options.is_dry:
            value = plain(value)
        is_shared = name in instance.shared and name not in scope.values
        try:
            fitted = variable.fit(value) if variable and variable.type else value
        except InputError as error:
            raise InputError(str(error), retry=True) from None
        (shared if is_shared else copied)[name] = fitted
    if shared and scope.setting.is_kept:
        for row in [SharedRow(instance.path, n, run.codec.pack(v)) for n, v in shared.items()]:
            run.journal.save_from_any_thread(row)
    instance.shared.update(shared)
    scope.values.update(copied)
    return copied
