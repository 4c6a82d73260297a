"""The loop over whole numbers."""

import itertools

import loopkit
from loopkit import ActionError


def _check(step: loopkit.StepCheck) -> None:
    kind = step.variables.get(step.item_name or "")
    if kind not in (None, "int", "float"):
        step.refuse(
            f"'{step.item_name}' is declared as {kind}, and loop.range needs a numeric variable. "
            "Give it a number as its default, or give as another name."
        )
    if step.params.get("step") == 0:
        step.refuse(_ZERO_STEP, "step")


_ZERO_STEP = "step is 0, so the loop would never move. Give 1, or -1 to count down."


@loopkit.loop_action(
    "loop.range", defaults={"on_error": "finish", "max_iterations": 5000}, check=_check
)
async def loop_range(start: int, end: int | None = None, step: int = 1) -> loopkit.Source:
    """Run once for each whole number from `start` to `end`, both included, `step` apart.

    Without `end` it counts until `stop_when` or `until` holds, and stops at the first failure.
    """
    if step == 0:
        raise ActionError(_ZERO_STEP, retry=False)
    if end is None:
        return loopkit.Source(itertools.count(start, step), defaults={"on_error": "stop"})
    if (end - start) * step < 0:
        raise ActionError(
            f"step {step} leads from start {start} away from end {end}. "
            f"Write step: {-step}, or give the step a condition if there may be no items.",
            retry=False,
        )
    numbers = range(start, end + (1 if step > 0 else -1), step)
    # `len` refuses a range past 63 bits.
    return loopkit.Source(iter(numbers), total=(end - start) // step + 1)
