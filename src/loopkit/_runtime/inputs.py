"""The variables and secrets that a top-level run starts with, and what has changed since."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from loopkit._language.errors import InputError, InvalidError, suggest
from loopkit._language.plain import plain
from loopkit._language.plan import Pipeline
from loopkit._language.reader import invalid_value
from loopkit._language.sandbox import MISSING
from loopkit._runtime.request import Request
from loopkit._store import queries
from loopkit._store.codec import why_unavailable
from loopkit._store.entry import Entry
from loopkit._store.inputs import Change, InputKind, name_of_input
from loopkit._work.run import Run
from loopkit._work.variables import learn_cells

MOST_WARNINGS = 10


def supplied(request: Request, pipeline: Pipeline, run: Run) -> dict[str, Any]:
    """Return the variables that the caller supplies. Raises `PipelineError` if any is wrong."""
    try:
        given = dict(run.project.var_set(request.var_set)) if request.var_set else {}
    except ValueError as error:
        raise InvalidError(str(invalid_value("the variable set", request.var_set, error))) from None
    problems, values = [], given | dict(request.vars)
    _learn_supplied_secrets(values, request, pipeline, run)
    for name, value in values.items():
        variable = pipeline.variables.get(name)
        is_for_a_child = run.options.is_resumed and run.secrets.knows(name)
        if variable is None and name in request.vars and not is_for_a_child:
            hint = suggest(name, pipeline.variables) or " Declare it under vars."
            problems.append(f"{pipeline.name} has no variable '{name}'.{hint}")
        try:
            if variable:
                variable.fit(value)
            if variable or name in given:
                given[name] = plain(value) if run.options.is_kept else value
        except InputError as error:
            problems.append(
                str(error) if f"'{name}'" in str(error) else f"the variable '{name}': {error}"
            )
    if problems:
        raise InvalidError(*map(run.secrets.redact_text, problems))
    return given


def _learn_supplied_secrets(
    values: dict[str, Any], request: Request, pipeline: Pipeline, run: Run
) -> None:
    """A value may be no secret in this pipeline, and become one in a child."""
    pipelines = (*run.loader.pipelines.values(), pipeline)
    secrets = {name: it for known in pipelines for name, it in known.variables.items() if it.secret}
    for name, value in values.items():
        if name in secrets or name in request.secret_names:
            run.secrets.add(value, name, (secrets[name].env or "") if name in secrets else "")
        else:
            run.secrets.add_passwords(value, name)
    learn_cells(run.secret_cells.in_variables(pipeline), [values], run)


def continued(
    packed: str, pinned: dict[str, Any], given: dict[str, Any], pipeline: Pipeline, run: Run
) -> dict[str, Any]:
    """Return a resume's variables. Without an update, none may change that has a say in results."""
    stored, problems = run.journal.codec.unpack_partly(packed), []
    for name, value in given.items():
        variable = pipeline.variables.get(name)
        if variable is None or variable.secret or run.options.updates:
            continue
        first = (pinned | stored).get(name, MISSING)
        # It cannot be compared if it held a secret, such as a password, that has been replaced.
        if (variable.required and first is MISSING) or why_unavailable(first):
            continue
        with suppress(InputError):
            if variable.fit(value) == variable.fit(
                variable.default.known if first is MISSING else first
            ):
                continue
        if _only_steers(name, pipeline, run):
            continue
        problems.append(
            f"the variable '{name}' had another value when this run started, and finished steps "
            "have used that. Leave it out, resume with --update, or start a new run."
        )
    if problems:
        raise InvalidError(*problems)
    for name in stored.keys() - given.keys():
        if cause := why_unavailable(stored[name]):
            env = pipeline.variables[name].env if name in pipeline.variables else None
            if not run.secrets.knows(name):
                cause = f"the variable '{name}' holds a secret that is missing or was replaced."
                raise InputError(f"{cause} Give the secret again, or the variable with --set.")
            if not (env and env in run.options.environ):
                raise InputError(cause)
            del stored[name]
    return stored | given  # type: ignore[no-any-return]


def _only_steers(name: str, target: Pipeline, run: Run) -> bool:
    """Say whether just keys such as `parallel` read a variable, here and in every child."""
    pipelines = [target, *run.loader.pipelines.values()]
    return (
        any(name in it.steering_names for it in pipelines)
        and all(it.work_names.isdisjoint((name, "vars")) for it in pipelines)
        and not any(it.child and it.child.name is None for p in pipelines for it in p.body.walk())
        and not queries.may_have_been_read(run.journal.database, name)
    )


def still_pinned(pinned: dict[str, Any], pipeline: Pipeline, updates: bool) -> dict[str, Any]:
    """An update works out anew each default that only the files have a say in."""
    anew = {name for name, it in pipeline.variables.items() if not (it.env or it.is_volatile)}
    return {name: it for name, it in pinned.items() if not (updates and name in anew)}


def pinned_values(entry: Entry) -> dict[str, Any]:
    """Leave out what had a secret that is missing, and that the caller has now given by name."""
    pinned = entry.saw.get("defaults", {})
    return {name: value for name, value in pinned.items() if not why_unavailable(value)}


def learn_secrets(run: Run, pipeline: Pipeline) -> None:
    """Know a pipeline's secrets before it starts, since a step ahead of it may meet them."""
    environ = run.options.environ
    declared = {it.env: it for it in pipeline.variables.values() if it.env}
    for env in pipeline.environment & environ.keys():
        if env not in declared or declared[env].secret:
            run.secrets.add(environ[env], declared[env].name if env in declared else env, env)
        else:
            run.secrets.add_passwords(environ[env], declared[env].name, env)
    run.secrets.add_passwords(pipeline.urls)


def learn_passwords(run: Run) -> None:
    for name, entry in run.project.databases.items():
        env = "" if isinstance(entry, str) else entry["env"]
        run.secrets.add_passwords(run.options.environ.get(env, "") if env else entry, name, env)


def changed_environment(pinned: Mapping[str, Any], pipeline: Pipeline, run: Run) -> Iterator[str]:
    for name, value in pinned.items():
        variable = pipeline.variables.get(name)
        if why_unavailable(value) or not (variable and variable.env):
            continue
        if run.options.environ.get(variable.env, value) != value:
            yield f"{variable.env} has changed, but '{name}' keeps the value that it started with."


def describe_changes(changes: list[Change], run: Run) -> list[str]:
    """Return a warning for each edited input that finished work has used."""
    was_killed, warnings = run.journal.head.status == "running", []
    changes = [
        it for it in changes if it.items or it.steps or (was_killed and it.kind == InputKind.FILE)
    ]
    for change in changes[:MOST_WARNINGS]:
        counts, name = {"item": change.items, "step": change.steps}, name_of_input(*change[:2])
        if users := [f"{n:,} {word}{'s' * (n > 1)}" for word, n in counts.items() if n]:
            how = "give update=True" if run.inputs.functions else "resume with --update"
            kept = f"What has succeeded is kept, unless you {how}."
            warnings.append(f"{name} has changed since {' and '.join(users)} used it. {kept}")
        else:
            cause = f"{name} has changed since it was read, perhaps by the step that was in flight."
            warnings.append(f"{cause} The steps that are left get what it holds now.")
    if more := changes[MOST_WARNINGS:]:
        warnings.append(f"{len(more):,} more files or settings have changed since they were used.")
    return warnings
