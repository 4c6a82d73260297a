"""How variables get their values: from defaults, a caller, an item's columns, and `vars.set`."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from loopkit._language.additions import Addition
from loopkit._language.errors import InputError, Mismatch, RunStopped
from loopkit._language.origins import KeyPath
from loopkit._language.plain import plain
from loopkit._language.plan import Pipeline
from loopkit._language.sandbox import MISSING
from loopkit._language.secret_cells import cells_at
from loopkit._language.variables import RESERVED, Feed, Variable
from loopkit._store.codec import why_unavailable
from loopkit._work.attempt import Work
from loopkit._work.run import Run
from loopkit._work.scope import Item, PipelineRun, Scope

# A URL has its scheme within so many characters, and a large text may come to every child.
_URL_START = 500


def declare(work: Work) -> None:
    """Give each declared variable its value. The scope holds those that were supplied."""
    run, owner, values = work.run, work.scope.owner, work.scope.values
    passwords = owner.pipeline.passwords
    for name, variable in owner.pipeline.variables.items():
        kind = type(given := values.get(name, MISSING))
        is_usual = kind is not str or (given and "://" not in given[:_URL_START])
        if is_usual and kind in variable.ready_types and not passwords:  # As most cells are.
            continue
        given = _default(variable, work) if given is MISSING else given
        if variable.secret or (passwords and (name,) in passwords):
            run.secrets.add(given, name, variable.env or "")
        elif type(given) is str and "://" in given[:_URL_START]:
            run.secrets.add_passwords(given, name, variable.env or "")
        value = variable.fit(given)
        if variable.required and (value is None or value == ""):
            raise variable.missing(may_be_column=name not in owner.pipeline.protected)
        if variable.secret and value is not given:
            run.secrets.add_parts(value, name)
        if name not in values:
            owner.defaults[name] = value
            if variable.from_project:
                run.project_defaults.setdefault(name, value)
        if variable.shared:
            values.pop(name, None)
            owner.shared[name] = value
        else:
            values[name] = value


def _default(variable: Variable, work: Work) -> Any:
    """A value from the environment or an expression is kept, so that a resume has the same."""
    if variable.default.is_literal and not variable.env:
        return variable.default.known
    seen, name = work.entry.saw.setdefault("defaults", {}), variable.name
    cause = why_unavailable(seen.get(name))
    if cause or name not in seen:
        if variable.env and variable.env in (environ := work.run.options.environ):
            seen[name] = environ[variable.env]
        elif not variable.default.is_literal:
            seen[name] = variable.default.evaluate(work.scope)
        elif cause:
            raise RunStopped(cause)
    return seen.get(name, variable.default.known)


def feed(
    values: dict[str, Any], item: Item, pipeline: Pipeline, locked: frozenset[str], run: Run
) -> Feed | None:
    """Add the variables that an item makes in a pipeline. Returns how its columns were matched."""
    name = item.loop.item_name
    declared = pipeline.variables.get(name)
    if item.columns is None:
        values[name] = declared.fit(item.value) if declared else item.value
        return None
    plan = run.feed(tuple(item.columns), pipeline, locked)
    fed = plan.values(item.columns)
    values.update(fed)
    if not (declared and name in fed):
        values[name] = item.value
    return plan


def feed_inherited(
    values: dict[str, Any], item: Item | None, child: Pipeline, locked: frozenset[str], run: Run
) -> Feed | None:
    """Let the columns of the row around a child find its variables in other spellings too."""
    while item and item.columns is None:
        item = item.loop.outer
    if item is None or item.columns is None:
        return None
    plan = run.feed(tuple(filter(values.__contains__, item.columns)), child, locked)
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


def inherited(scope: Scope, child: Pipeline, run: Run) -> dict[str, Any]:
    values, caller = scope.values.copy(), scope.owner
    # The scope has those that the child names. One that is growing would cost each child a copy.
    for name in caller.shared:
        if name not in values and (child.may_read_any or not caller.shared.is_growing(name)):
            values[name] = caller.shared[name]
    for name, default in run.project_defaults.items():
        is_own = not child.variables[name].from_project
        if is_own and caller.pipeline.variables[name].from_project and values.get(name) == default:
            values.pop(name, None)
    if child.protected and (item := scope.item) and item.columns:
        # The caller may have taken a column for a name that the child keeps columns away from.
        plan = run.feed(tuple(item.columns), caller.pipeline, caller.locked)
        for name in child.protected.intersection(source[0] for source in plan.sources):
            values.pop(name, None)
            values.update({name: item.loop.base[name]} if name in item.loop.base else {})
    return values


def refuse_near_misses(
    plan: Feed,
    kind: str,
    values: Mapping[str, Any],
    given: Collection[str | None],
    pipeline: Pipeline,
    caller: PipelineRun,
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


def is_default(name: str, values: Mapping[str, Any], owner: PipelineRun | None) -> bool:
    """Say whether a variable has no value yet, or only a default that it has inherited."""
    if name not in values:
        return True
    while owner and owner.defaults.get(name, MISSING) is not values[name]:
        owner = owner.parent
    return owner is not None


def learn_cells(paths: Collection[KeyPath], rows: Iterable[Any], run: Run) -> None:
    """Keep secret the cells that these paths lead to in each row."""
    for row in rows:
        for name, cell in cells_at(paths, row):
            run.secrets.add(cell, name)


def check_writes(work: Work, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the new values of the copied variables and of the shared ones, as their types say."""
    owner, run = work.scope.owner, work.run
    copied: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    is_stored = work.entry.view.is_kept and not run.options.is_dry
    for name, value in given.items():
        variable = owner.pipeline.variables.get(name)
        if name in RESERVED:
            raise InputError(f"'{name}' is a reserved name, and cannot be set. Choose another.")
        if (variable and variable.secret) or (name in owner.locked and name in run.secrets.names):
            raise InputError(f"'{name}' is a secret, and cannot be set. Choose another name.")
        if type(value) is Addition:
            shared[name] = Addition(plain(value.part)) if is_stored else value
            continue
        value = plain(value) if is_stored else value
        is_shared = name in owner.shared and name not in work.scope.values
        try:
            fitted = variable.fit(value) if variable and variable.type else value
        except InputError as error:
            raise InputError(str(error), retry=True) from None
        (shared if is_shared else copied)[name] = fitted
    return copied, shared
