"""Rules about loops that the check applies to literals, and a run to what expressions give."""

from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any

from loopkit._language.actions import Source
from loopkit._language.errors import InputError
from loopkit._language.plain import frame_rows, series_cells
from loopkit._language.plan import Body, Call, Child, Loop, Pipeline, Step
from loopkit._language.policy import Policy
from loopkit._language.project import Project
from loopkit._language.reader import Expr, invalid_value
from loopkit._language.updates import Update
from loopkit._language.values import in_order
from loopkit._language.variables import Variable


def to_items(value: Any) -> Any:
    """Accept what a loop can run over."""
    if isinstance(value, Mapping):
        return [{"key": key, "value": entry} for key, entry in value.items()]
    if isinstance(value, str):
        raise ValueError("is text, not a list, table or mapping. For an expression, use loop__ref")
    if isinstance(value, bytes) or not isinstance(value, Iterable | AsyncIterable):
        raise ValueError("is not a list, table or mapping")
    if isinstance(value, set | frozenset):
        return in_order(value)
    return next((it for it in (frame_rows(value), series_cells(value)) if it is not None), value)


def parallel_problems(
    loop: Loop, item_name: Any, variables: Mapping[str, Variable]
) -> Iterator[tuple[str, str]]:
    """Yield each key that cannot be in a parallel loop, and why."""
    for key in ("stop_when", "until"):
        if getattr(loop, key):
            yield key, f"{key} needs one item at a time. Remove it, or set parallel to 1."
    if item_name in variables and variables[item_name].shared:
        cause = f"'{item_name}' is shared, so it cannot hold the items of a parallel loop."
        yield "as", f"{cause} Give as another name."


def backend_problems(work: Call | Body | Child) -> Iterator[tuple[str, str]]:
    if isinstance(work, Body) or (isinstance(work, Call) and work.child is None):
        cause = "a backend runs child pipelines, not inline steps or an action."
        yield "backend", f"{cause} Move the body to a file, and name it as the pipeline."


def loop_problems(
    loop: Loop, work: Call | Body | Child, policy: dict[str, Expr], declared: Mapping[str, Variable]
) -> Iterator[tuple[str, str]]:
    """Yield what is wrong with a loop's literal keys."""
    known = {key: expr.known for key, expr in policy.items() if expr.is_literal}
    if (known.get("parallel") or 1) > 1:
        yield from parallel_problems(loop, loop.item_name.known, declared)
    if known.get("backend"):
        yield from backend_problems(work)
    if "parallel" in policy and known.get("parallel", ...) not in (None, 1):
        for name in dict.fromkeys(_retried_formulas(work, policy, False)):
            if name in declared and declared[name].shared and not declared[name].is_collection:
                cause = (
                    f"a retry takes back what its item wrote to '{name}', and among parallel items "
                    f"that works only for a plain sum, such as {name} + x."
                )
                remedy = "Make x the loop's output, and sum the outputs"
                yield "parallel", f"{cause} {remedy}: steps.NAME.data | sum(attribute='output')."


def limit_problems(
    work: Call | Body | Child, policy: dict[str, Expr], project: Project
) -> Iterator[tuple[str, str]]:
    """Yield what is wrong with a step's `limit` and `cost`."""
    limit, cost = policy.get("limit"), policy.get("cost")
    if limit and isinstance(work, Body):
        yield "limit", "limit counts calls, so it is for a step with an action. Move it inside."
    elif cost and not limit:
        yield "cost", "cost is counted against a limit, and this step has none. Add limit: NAME."
    elif limit and cost and limit.is_literal and cost.is_literal and limit.known:
        try:
            project.limit(limit.known).check_cost(cost.known or 0)
        except ValueError as error:
            yield "cost", str(invalid_value("cost", cost.known, error))


def _retried_formulas(
    work: Call | Body | Child, policy: dict[str, Expr], is_retried: bool
) -> Iterator[str]:
    """Yield each variable that a formula writes in a body which may be tried again."""
    if isinstance(work, Call) and is_retried:
        yield from (name for name, kind in work.updates.items() if kind is Update.FORMULA)
    elif isinstance(work, Body):
        is_retried = is_retried or ("retries" in policy and bool(policy["retries"].known))
        for step in work:
            yield from _retried_formulas(step.work, step.policy, is_retried)


def check_running_loop(
    step: Step, item_name: str, source: Source, policy: Policy, pipeline: Pipeline
) -> None:
    """Raises `InputError` for what only the values of a loop's keys and its length can show."""
    assert step.loop is not None
    problems = [*backend_problems(step.work)] if policy.backend else []
    if policy.parallel > 1:
        problems += parallel_problems(step.loop, item_name, pipeline.variables)
    if problems:
        raise InputError(problems[0][1])
    length = source.total if source.guarded is None else source.guarded
    if length and policy.max_iterations is not None and length > policy.max_iterations:
        raise past_guard(f"has {length:,} items, which is more than", policy.max_iterations)


def check_operations(loop: Loop, operations: int, pipeline: Pipeline) -> None:
    most = pipeline.max_operations
    if loop.operations and most is not None and operations > most:
        raise InputError(
            f"this loop takes the pipeline to {operations:,} operations (rows times "
            f"steps), and max_operations is {most:,}. Raise it, or set it to null."
        )


def past_guard(what: str, guard: int) -> InputError:
    cause = f"this loop {what} its max_iterations of {guard:,}."
    return InputError(f"{cause} If it is meant to be that long, raise the guard or set it to null.")


def suspend_problems(loop: Loop, of_child: Mapping[str, Variable]) -> Iterator[str]:
    for name in sorted(loop.suspend_names & of_child.keys()):
        if of_child[name].shared:
            yield (
                f"suspend_when reads '{name}', but each child has its own, so it would never "
                "change. For a budget, give spend to the step that pays, and run with --budget."
            )
