"""Rules about loops that the check applies to literals, and a run to what expressions give."""

from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any

from loopkit._language.plain import frame_rows
from loopkit._language.plan import Body, Call, Child, Loop
from loopkit._language.reader import Expr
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
    return value if (rows := frame_rows(value)) is None else rows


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
