"""Which limits do not hold across the workers of a backend."""

from collections.abc import Callable, Iterable, Iterator

from loopkit._language.plan import Pipeline, Step

ON_A_BACKEND = (
    "a limit cannot hold within a child on a backend, as each worker would have all of it. Move "
    "limit and cost to the loop, where each child counts as one call."
)

FindChild = Callable[[str, Pipeline], Pipeline | None]


def remote_steps(pipelines: Iterable[Pipeline], find: FindChild) -> Iterator[tuple[Step, Step]]:
    """Yield each loop that names a backend, with each step that is known to run on its workers."""
    for pipeline in pipelines:
        for loop in pipeline.body.walk():
            if (backend := loop.policy.get("backend")) and backend.is_literal and backend.known:
                yield from ((loop, step) for step in _below(loop, pipeline, find, set()))


def _below(step: Step, caller: Pipeline, find: FindChild, seen: set[Pipeline]) -> Iterator[Step]:
    child = find(step.child.name, caller) if step.child and step.child.name else None
    if child and child not in seen:
        seen.add(child)
        for inner in child.body.walk():
            yield inner
            yield from _below(inner, child, find, seen)


def caveats(steps: Iterable[tuple[Step, Step]], has_max_parallel: bool) -> Iterator[str]:
    by_loop: dict[Step, list[Step]] = {}
    for loop, step in steps:
        by_loop.setdefault(loop, []).append(step)
    for loop, inner in by_loop.items():
        own = ["max_parallel"] * has_max_parallel
        own += [f"the rate of '{it.name}'" for it in inner if "rate" in it.policy]
        own += [f"pushback on '{it.name}'" for it in inner if "retries" in it.policy]
        if own:
            yield (
                f"{loop.place}: on a backend, each worker has its own: {', '.join(own)}. For all "
                f"of them together, give '{loop.name}' parallel, rate, limit or retries."
            )
        if len(inner) > 1:
            yield (
                f"{loop.place}: on a backend, a child counts as one call, so it goes on to its "
                "further steps while the run drains or suspends, and is retried whole after "
                "pushback."
            )
