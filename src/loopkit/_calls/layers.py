"""The layers of a step's chain. Each takes the handler within it, and the attempt."""

import asyncio
from collections import deque
from itertools import islice
from typing import Any

from loopkit._calls import gate
from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import ActionError, standing_for
from loopkit._language.sandbox import UNKNOWN
from loopkit._language.table import Table
from loopkit._language.values import as_text, brief
from loopkit._limits.deadline import Deadline
from loopkit._store.step_entry import StepEntry
from loopkit._work.attempt import Attempt, Handler
from loopkit._work.scope import Scope

_EVIDENCE_KEPT = 32 * 1024


async def limit(inner: Handler, attempt: Attempt) -> Any:
    """For a body or a child. An action passes the gate by itself, as late as it can."""
    policy, failure = attempt.policy, None
    if not gate.is_one_call(attempt.step, policy):
        # A loop paces an item's first attempt itself, so that a stop can still leave the item out.
        if policy.rate and (attempt.step.loop is None or attempt.entry.attempts > 1):
            await gate.pace(attempt)
        return await inner(attempt)
    claim = await gate.admit(attempt)
    try:
        if policy.backend:  # A worker does not know the budget.
            gate.suspend_if_over_budget(attempt)
        return await inner(attempt)
    except BaseException as error:
        failure = error
        raise
    finally:
        gate.leave(attempt, claim, failure)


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
        message = f"timed out after {seconds:g} s, the step's timeout."
        raise standing_for(TimeoutError(message), ActionError(message)) from None
    finally:
        attempt.deadline = deadline.outer
        deadline.end()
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
        # The same idempotency key would bring this answer again. A call that may be cached has no
        # effect that must happen only once.
        if step.cache:
            entry = attempt.entry
            entry.renew(entry.why, past_cache=bool(entry.renewed(past_cache=True)))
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
