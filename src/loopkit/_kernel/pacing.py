"""What a loop's item waits for before it starts, or before its first call."""

from contextlib import suppress
from functools import partial

from loopkit._kernel import gate
from loopkit._kernel.attempt import Attempt, Work
from loopkit._kernel.items import ItemAttempt
from loopkit._kernel.limits import Turn
from loopkit._language.errors import ActionError
from loopkit._language.plan import Body


def may_need_no_call(loop: Attempt) -> bool:
    """Say whether an item may turn out to be up to date, or in the cache."""
    step = loop.step
    steps = [step, *(step.work.walk() if isinstance(step.work, Body) else ())]
    reuses = loop.run.loader.has_reuse and any(it.reuses or it.child for it in steps)
    return reuses or loop.entry.is_checking


async def wait_to_start(item: ItemAttempt, pause: float) -> None:
    """An item waits before it has a row, so that a loop which stops can still leave it out."""
    run, step, policy = item.run, item.step, item.policy
    if pause:
        await _pause(item, pause, item)
    if gate.is_one_call(step, policy):
        if policy.rate or policy.limit or run.allowances[step].cuts:
            with suppress(ActionError):  # Its attempt will tell what is wrong.
                item.claim = await gate.admit(item)
    elif policy.rate:
        await gate.pace(item)
        # Items that have started in time may yet queue for a slot, and then burst.
        item.item.turn = Turn(item.item.turn, None, {run.first_calls[step]: policy.rate})


def wait_at_first_call(item: ItemAttempt, pause: float) -> Turn:
    step, policy = item.step, item.policy
    has_rate = policy.rate and not gate.is_one_call(step, policy)
    rates = {item.run.allowances[step]: policy.rate} if has_rate else {}
    wait = partial(_pause, item, pause) if pause else None
    item.item.turn = Turn(item.item.turn, wait, rates)
    return item.item.turn


async def _pause(item: ItemAttempt, pause: float, work: Work) -> None:
    if "pause" not in item.step.policy and work.run.is_first(item.step):
        waits = f"'{item.step.name}' waits {pause:g} s between items."
        item.entry.parent.log("info", f"{waits} For no wait, set pause: 0.")
    await gate.sleep(work, pause)
