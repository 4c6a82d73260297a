"""The layer `spend`, which adds up what calls have cost, and the budget that stops them."""

from contextlib import suppress
from inspect import isawaitable
from typing import Any

from loopkit._calls.layers import judge
from loopkit._language.errors import ActionError
from loopkit._language.policy import to_amount
from loopkit._language.reader import invalid_value
from loopkit._work.attempt import Attempt, Handler


async def spend(inner: Handler, attempt: Attempt) -> Any:
    """It stands within `fail_when` and the cache: a bad answer has cost, and a hit has not."""
    value, run = await inner(attempt), attempt.run
    try:
        run.add_spent(await _amount(value, attempt))
    except ActionError as error:
        # A failure would pay for a good answer again, and silence would lift the budget.
        cause = f"what a call of '{attempt.step.name}' has spent is not known"
        if run.is_first((cause, attempt.step)):
            attempt.entry.log("warning", f"{cause}, and is not counted: {error}")
        if run.options.budget is not None:
            with suppress(ActionError):
                await judge(value, attempt, attempt.scope)
                run.suspend(f"{cause}, so the budget cannot hold. Mend its spend.", True)
    return value


async def _amount(output: Any, attempt: Attempt) -> float:
    assert attempt.step.spend is not None
    scope = attempt.scope
    amount = attempt.step.spend(scope.fork(scope.values | {"output": output}))
    amount = await amount if isawaitable(amount) else amount
    try:
        return to_amount(amount)
    except ValueError as error:
        raise invalid_value("spend", amount, error) from None
