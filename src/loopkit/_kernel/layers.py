"""The layers of a step's chain. Each takes the handler within it, and the attempt."""

import asyncio
import random
from collections import deque
from itertools import islice
from typing import Any

from loopkit._concurrency.threads import Abandoned, to_thread
from loopkit._kernel.attempt import Attempt, Handler
from loopkit._kernel.limits import Deadline
from loopkit._kernel.scope import Scope
from loopkit._language.errors import ActionError
from loopkit._language.sandbox import MISSING, UNKNOWN
from loopkit._language.table import Table
from loopkit._language.values import as_text, brief
from loopkit._store.step_entry import StepEntry

LONGEST_DELAY = 60
_SHORTEST_WAIT_FOR_THREADS = 10
_EVIDENCE_KEPT = 32 * 1024


async def retry(inner: Handler, attempt: Attempt) -> Any:
    """Return the value of the first attempt that succeeds, or raise the last one's failure."""
    if not attempt.policy.retries:
        return await inner(attempt)
    step, scope, entry = attempt.step, attempt.scope, attempt.entry
    before, operations = scope.values.copy(), scope.owner.operations
    try:
        while True:
            trial = attempt.scope = scope.fork(before.copy())
            trial.attempt = entry.attempts
            if step.loop:
                trial.steps = scope.steps.copy()
            try:
                with Abandoned() as abandoned:
                    return await inner(attempt)
            except ActionError as error:
                if not await _may_retry(attempt, error, abandoned):
                    raise
                await _back_off(attempt, error)
            if step.group:
                scope.owner.operations = operations
            await entry.start_again()
    finally:
        # Only what the last attempt wrote counts, and not what a step of the same level wrote.
        attempt.scope, scope.steps = scope, trial.steps
        for name, value in trial.values.items():
            if before.get(name, MISSING) is not value:
                scope.values[name] = value


async def _may_retry(attempt: Attempt, error: ActionError, abandoned: Abandoned) -> bool:
    policy = attempt.policy
    if attempt.entry.attempts > policy.retries or not error.retry or attempt.is_cancelled():
        return False
    # The threads of an attempt that timed out could undo the next one's work.
    seconds = max(policy.timeout or 0, _SHORTEST_WAIT_FOR_THREADS)
    if not abandoned or not (await asyncio.wait(abandoned, timeout=seconds))[1]:
        return True
    error.args = (
        f"{error} It is not tried again, as its thread was still running {seconds:g} s later. "
        "Give the function a timeout of its own, or run it in a process, which can be stopped.",
    )
    return False


async def _back_off(attempt: Attempt, error: ActionError) -> None:
    step, policy, entry, item = attempt.step, attempt.policy, attempt.entry, attempt.scope.item
    delay = error.retry_after
    if delay is None:
        doubled = policy.retry_delay * 2 ** min(entry.attempts - 1, 30)
        delay = min(doubled * random.uniform(1, 1.25), max(LONGEST_DELAY, policy.retry_delay))
    what = f"'{step.name}'"
    if entry.item:
        what = ("" if step.loop else f"{what} in ") + entry.item.title_with_label()
    entry.log(
        "info",
        f"{what} failed attempt {entry.attempts} of {policy.retries + 1}, "
        f"and is tried again in {round(delay, 2 if delay < 10 else 0):,.12g} s: {error}",
        cause=f"tried again: {error}",
    )
    if item is None:
        return await asyncio.sleep(delay)
    item.count_retrying(1)
    try:
        await asyncio.sleep(delay)
    finally:
        item.count_retrying(-1)


async def rate_limit(inner: Handler, attempt: Attempt) -> Any:
    # A loop paces an item's first attempt itself, so that a stop can still leave the item out.
    if attempt.policy.rate and (attempt.step.loop is None or attempt.entry.attempts > 1):
        await attempt.run.pacers[attempt.step].wait(attempt.policy.rate)
    return await inner(attempt)


async def timeout(inner: Handler, attempt: Attempt) -> Any:
    if (seconds := attempt.policy.timeout) is None:
        return await inner(attempt)
    deadline = attempt.deadline = Deadline(attempt.deadline, task := asyncio.current_task())
    deadline.start(seconds)
    try:
        return await inner(attempt)
    except asyncio.CancelledError:
        attempt.deadline = deadline.outer
        if attempt.is_cancelled() or not deadline.has_expired:
            raise
        raise ActionError(f"timed out after {seconds:g} s, the step's timeout.") from None
    finally:
        attempt.deadline = deadline.outer
        deadline.stop()
        if deadline.has_expired and task:
            task.uncancel()


async def verdict(inner: Handler, attempt: Attempt) -> Any:
    """A value that is refused, or cannot be judged, may have been paid for. So it is logged."""
    value, step = await inner(attempt), attempt.step
    try:
        if value is not UNKNOWN:
            await judge(value, attempt, attempt.scope)
    except ActionError as error:
        if isinstance(value, Table):  # Only its ends can be kept, and it may not fit in memory.
            rows = iter(value)
            value = [*islice(rows, _EVIDENCE_KEPT // 8), *deque(rows, _EVIDENCE_KEPT // 8)]
        text = attempt.entry.redact(as_text(value))
        if len(text) > 2 * _EVIDENCE_KEPT:
            text = f"{text[:_EVIDENCE_KEPT]}\n[the middle is left out]\n{text[-_EVIDENCE_KEPT:]}"
        refusal = "does not fit its batch" if isinstance(error, _Misfit) else "fail_when refused"
        attempt.log_evidence(f"the output of '{step.name}' that {refusal}: {text}")
        raise
    return value


class _Misfit(ActionError):
    pass


async def judge(value: Any, attempt: Attempt, scope: Scope) -> None:
    """Raises `ActionError` for an output that does not fit its batch, or its `fail_when`."""
    step = attempt.step
    is_split = attempt.policy.batch and isinstance(value, list | tuple | Table)
    if is_split and scope.item and len(value) != (size := len(scope.item.value)):
        raise _Misfit(
            f"the output is a list of {len(value):,} for a batch of {size:,}, so it cannot be "
            "known which entry is which item's. Give one entry for each item, in their order, "
            "or no list. The log has the output."
        )
    if step.fail_when:
        is_refused = step.fail_when(scope.fork(scope.values | {"output": value}))
        if is_refused if type(is_refused) is bool else await is_refused:
            raise ActionError(f"fail_when is true of the output: {brief(value)}")


async def track_files(inner: Handler, attempt: Attempt) -> Any:
    """Note the files that an action reads, so that a resume can tell who has changed them."""
    entry, step = attempt.entry, attempt.step
    if isinstance(entry, StepEntry) and (copy := entry.copy_of_file()):
        name, data = copy
        attempt.warn_once(f"{name} changed during the run, so '{step.name}' keeps what it read.")
        return data
    data = await inner(attempt)
    if entry.view.is_kept and not attempt.run.options.is_dry:
        readers = attempt.scope.owner.pipeline.readers_of(step)
        for path in attempt.paths:
            await to_thread(entry.note_file, path, step, readers, data)
    return data
