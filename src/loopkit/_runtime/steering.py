"""The top-level loops of a run, whose keys the command line can replace."""

from collections.abc import Iterator, Mapping
from typing import Any

from loopkit._language.errors import InvalidError, suggest
from loopkit._language.loader import PipelineLoader
from loopkit._language.plan import Call, Pipeline, Step
from loopkit._language.policy import CONVERTERS
from loopkit._language.reader import literal
from loopkit._language.rules import loop_problems

Keys = Mapping[str, Any]
"""Some keys of a loop, as they would be written in the file."""


def outer_loops(pipeline: Pipeline) -> dict[str, Step]:
    return {step.name: step for step in pipeline.body.with_members() if step.loop}


def main_loop(pipeline: Pipeline, remedy: str) -> Step:
    """Return the only loop that is within no other. Raises `PipelineError`."""
    if len(loops := outer_loops(pipeline)) != 1:
        found = f"several: {', '.join(map(repr, loops))}" if loops else "none"
        raise InvalidError(
            f"this option is for a run of one loop, and {pipeline.name} has {found}. {remedy}"
        )
    return next(iter(loops.values()))


def loop_to_adjust(pipeline: Pipeline, name: str | None, running: list[Step]) -> Step:
    """Return the loop of this name, else the only one, else the only one that is running."""
    loops = outer_loops(pipeline)
    if name is None and len(now := [it for it in running if it in loops.values()]) == 1:
        return now[0]
    if name is None and len(loops) == 1:
        return next(iter(loops.values()))
    if name is None:
        found = f"several. Choose one with --step: {', '.join(loops)}" if loops else "none"
        raise InvalidError(f"adjust is for a top-level loop, and {pipeline.name} has {found}.")
    if name not in loops:
        cause = f"'{name}' is not a top-level loop of {pipeline.name}."
        raise InvalidError(f"{cause}{suggest(name, loops)}")
    return loops[name]


def set_keys(step: Step, keys: Keys, pipeline: Pipeline, loader: PipelineLoader) -> None:
    """Give a loop some keys in place of its own. Raises `PipelineError`, and then changes none."""
    assert step.loop is not None
    new = {key: literal(CONVERTERS[key](value)) for key, value in keys.items()}
    if not isinstance(step.loop.source, Call) and keys.keys() & {"parallel", "rate"}:
        new["pause"] = step.policy.get("pause", literal(0))
    problems = [
        it for _, it in loop_problems(step.loop, step.work, step.policy | new, pipeline.variables)
    ]
    if "parallel" in new and new["parallel"].known > 1 and _reads_previous(step, loader):
        problems.append("iteration.previous needs one item at a time. Leave out -j.")
    if problems:
        raise InvalidError(*(f"{step.place}: {message}" for message in problems))
    step.policy.update(new)


def _reads_previous(step: Step, loader: PipelineLoader) -> bool:
    assert step.loop is not None
    in_children = any(it.reads_previous for it in loader.pipelines.values())
    is_wide = "parallel" in step.policy and step.policy["parallel"].known not in (None, 1, ...)
    return not is_wide and (step.loop.reads_previous or (in_children and not step.is_action))


def restore_keys(
    by_loop: Mapping[str, Keys], pipeline: Pipeline, loader: PipelineLoader
) -> Iterator[str]:
    """Give the loops their keys, and yield a warning for each that an edit has taken away."""
    loops = outer_loops(pipeline)
    for name, keys in by_loop.items():
        if name in loops:
            set_keys(loops[name], keys, pipeline, loader)
        else:
            yield f"the run has no loop '{name}' any more, so {spelt(keys)} no longer holds."


def spelt(keys: Keys) -> str:
    return ", ".join(f"{key}: {value}" for key, value in keys.items())
