"""The one loop of a run, for which the command line gives keys and asks for a table."""

from collections.abc import Mapping
from typing import Any

from loopkit._language.errors import PipelineError
from loopkit._language.plan import Call, Pipeline, Step
from loopkit._language.policy import CONVERTERS
from loopkit._language.reader import literal
from loopkit._language.rules import loop_problems


def main_loop(pipeline: Pipeline, remedy: str) -> Step:
    """Return the only loop that is within no other. Raises `PipelineError`."""
    loops = [step for step in pipeline.body.with_members() if step.loop]
    if len(loops) != 1:
        names = ", ".join(f"'{step.name}'" for step in loops)
        found = f"several: {names}" if loops else "none"
        raise PipelineError(
            f"this option is for a run of one loop, and {pipeline.name} has {found}. {remedy}"
        )
    return loops[0]


def set_keys(pipeline: Pipeline, keys: Mapping[str, Any]) -> None:
    """Give the loop some keys in place of its own, as they would be written in the file."""
    step = main_loop(pipeline, "Edit the keys in the file, and resume without it.")
    assert step.loop is not None
    if not isinstance(step.loop.source, Call) and keys.keys() & {"parallel", "rate"}:
        step.policy.setdefault("pause", literal(0))
    step.policy.update({key: literal(CONVERTERS[key](value)) for key, value in keys.items()})
    if problems := [*loop_problems(step.loop, step.work, step.policy, pipeline.variables)]:
        raise PipelineError(*(f"{step.place}: {message}" for _, message in problems))
