"""The layer `retry`."""

import asyncio
import random
import time
from contextlib import nullcontext
from typing import Any

from loopkit._calls import gate
from loopkit._concurrency.threads import Abandoned
from loopkit._language.errors import ActionError, is_retried
from loopkit._language.policy import Policy
from loopkit._language.sandbox import MISSING
from loopkit._work.attempt import Attempt, Handler

_LONGEST_DELAY = 60
_SHORTEST_WAIT_FOR_THREADS = 10
# A call that is refused this often, while others are not, is refused for what it is.
_MOST_FREE_RETRIES = 100


class _Retries:
    """Counts the failures of one step or item that use its `retries`.

    Refusals do not, if some other call has succeeded since the last of them.
    """

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._failures = self._refusals = self._successes = 0

    @property
    def used(self) -> int:
        return self._failures + self._refusals

    async def count(self, error: ActionError) -> None:
        attempt = self._attempt
        self._refusals += error.throttled
        self._failures += not error.throttled
        if not self._refusals or attempt.refusals >= _MOST_FREE_RETRIES:
            return
        allowance = gate.allowance_of(attempt)
        # A service is quicker to refuse than to answer, so the calls in flight may yet succeed.
        is_last = error.throttled and self.used > attempt.policy.retries
        while is_last and allowance.running and allowance.successes == self._successes:
            allowance.watchers.append(ended := asyncio.get_running_loop().create_future())
            with gate.off_the_clock(attempt):
                await gate.wait_for(attempt, ended)
        if allowance.successes > self._successes:
            attempt.refusals, self._refusals = attempt.refusals + self._refusals, 0
        self._successes = allowance.successes


async def retry(inner: Handler, attempt: Attempt) -> Any:
    """Return the value of the first attempt that succeeds, or raise the last one's failure.

    Within a step that has `retries`, a refused call is made again by itself while that uses none.
    """
    step, scope, entry, policy = attempt.step, attempt.scope, attempt.entry, attempt.policy
    if not (policy.retries or (scope.is_retried and gate.is_one_call(step, policy))):
        return await inner(attempt)
    before, operations, retries = scope.values.copy(), scope.owner.operations, None
    try:
        while True:
            trial = attempt.scope = scope.fork(before.copy())
            if policy.retries:
                trial.attempt, trial.is_retried = entry.attempts, True
            if step.loop:
                trial.steps = scope.steps.copy()
            try:
                with Abandoned() as abandoned:
                    value = await inner(attempt)
            except ActionError as error:
                retries = retries or _Retries(attempt)
                if not await _may_retry(attempt, error, retries, abandoned):
                    raise
                await _back_off(attempt, error, retries.used)
            else:
                if step.has_parts and not gate.is_one_call(step, policy):
                    attempt.run.allowances[step].successes += 1
                return value
            if step.group:
                scope.owner.operations = operations
            attempt.run.may_repeat = True
            await entry.start_again()
    finally:
        # Only what the last attempt wrote counts, and not what a step of the same level wrote.
        attempt.scope, scope.steps = scope, trial.steps
        for name, written in trial.values.items():
            if before.get(name, MISSING) is not written:
                scope.values[name] = written


async def _may_retry(
    attempt: Attempt, error: ActionError, retries: _Retries, abandoned: Abandoned
) -> bool:
    if not is_retried(error, attempt.policy.retry_on) or attempt.is_cancelled():
        return False
    gate.suspend_if_far_off(attempt, error)
    await retries.count(error)
    if retries.used > attempt.policy.retries:
        return False
    # The threads of an attempt that timed out could undo the next one's work.
    seconds = max(attempt.policy.timeout or 0, _SHORTEST_WAIT_FOR_THREADS)
    if not abandoned or not (await asyncio.wait(abandoned, timeout=seconds))[1]:
        return True
    error.args = (
        f"{error} It is not tried again, as its thread was still running {seconds:g} s later. "
        "Give the function a timeout of its own, or run it in a process, which can be stopped.",
    )
    return False


def delay_after(error: ActionError, policy: Policy, failures: int) -> float:
    if error.retry_after is not None:
        return error.retry_after
    doubled: float = policy.retry_delay * 2 ** min(max(failures - 1, 0), 30)
    return min(doubled * random.uniform(1, 1.25), max(_LONGEST_DELAY, policy.retry_delay))


async def _back_off(attempt: Attempt, error: ActionError, used: int) -> None:
    step, policy, entry, item = attempt.step, attempt.policy, attempt.entry, attempt.scope.item
    attempt.stop_if_halted(is_item=True)
    delay = delay_after(error, policy, used)
    what = f"'{step.name}'"
    if entry.item:
        what = ("" if step.loop else f"{what} in ") + entry.item.title_with_label()
    how = f"failed attempt {used} of {policy.retries + 1}" if used else "was refused"
    entry.log(
        "info",
        f"{what} {how}, and is tried again in {gate.seconds(delay)}: {error}",
        cause=f"tried again: {error}",
    )
    if item:
        item.count_retrying(1)
    try:
        with gate.off_the_clock(attempt) if error.throttled else nullcontext():
            if attempt.holds_event_loop:
                time.sleep(delay)
            else:
                await gate.sleep(attempt, delay)
    finally:
        if item:
            item.count_retrying(-1)
