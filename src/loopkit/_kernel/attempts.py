"""Does the work of a step or an iteration, with its retries and its timeout."""

import asyncio
import random
from collections import deque
from collections.abc import Coroutine
from functools import partial
from inspect import isawaitable
from itertools import islice
from typing import Any

from loopkit._concurrency.threads import Abandoned, Thread, to_thread
from loopkit._kernel import children, context, rehearsal, scheduler
from loopkit._kernel.limits import Deadline
from loopkit._kernel.replay import Replay, forget_iteration, forget_step
from loopkit._kernel.scope import Scope
from loopkit._language.conditions import Condition
from loopkit._language.errors import ActionError, InputError, describe, traceback_of
from loopkit._language.plain import plain
from loopkit._language.plan import Body, Call, Step
from loopkit._language.policy import Policy
from loopkit._language.sandbox import MISSING, UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.values import SCALARS, as_text, brief
from loopkit._store.rows import NULL, IterationRow, StepRow

LONGEST_DELAY = 60
_SHORTEST_WAIT_FOR_THREADS = 10
_EVIDENCE_KEPT = 32 * 1024

# Each level of nesting takes several frames of the stack, and a new task starts with none.
_LEVELS_IN_A_TASK = 16

Row = StepRow | IterationRow


def run(step: Step, scope: Scope, policy: Policy, row: Row) -> Coroutine[Any, Any, Any]:
    """Return the value of the first attempt that succeeds, or raise the last one's failure."""
    row.attempts = 1
    if policy.retries:
        return _retried(step, scope, policy, row)
    return _timed(step, scope, policy, row) if policy.timeout else perform(step, scope, row)


async def _retried(step: Step, scope: Scope, policy: Policy, row: Row) -> Any:
    before, operations = scope.values.copy(), scope.instance.operations
    while True:
        trial = scope.fork(before.copy())
        trial.attempt = row.attempts
        if step.loop:
            trial.steps = scope.steps.copy()
        try:
            with Abandoned() as abandoned:
                value = await _timed(step, trial, policy, row)
            break
        except ActionError as error:
            may_retry = row.attempts <= policy.retries and error.retry and not scope.is_cancelled()
            if not (may_retry and await _have_ended(abandoned, policy, error)):
                _adopt(scope, trial, before)
                raise
            if step.group:
                scope.instance.operations = operations
            await _prepare_retry(step, scope, policy, row, error)
    _adopt(scope, trial, before)
    return value


async def _have_ended(abandoned: Abandoned, policy: Policy, error: ActionError) -> bool:
    """Wait for the threads of an attempt that timed out, which could undo the next one's work."""
    seconds = max(policy.timeout or 0, _SHORTEST_WAIT_FOR_THREADS)
    if not abandoned or not (await asyncio.wait(abandoned, timeout=seconds))[1]:
        return True
    error.args = (
        f"{error} It is not tried again, as its thread was still running {seconds:g} s later. "
        "Give the function a timeout of its own, or run it in a process, which can be stopped.",
    )
    return False


def _adopt(scope: Scope, trial: Scope, before: dict[str, Any]) -> None:
    """Keep what the last attempt did, and leave alone what a step of the same level wrote."""
    scope.ignored += trial.ignored
    scope.steps = trial.steps
    for name, value in trial.values.items():
        if before.get(name, MISSING) is not value:
            scope.values[name] = value


async def _prepare_retry(
    step: Step, scope: Scope, policy: Policy, row: Row, error: ActionError
) -> None:
    delay = error.retry_after
    if delay is None:
        doubled = policy.retry_delay * 2 ** min(row.attempts - 1, 30)
        longest = max(LONGEST_DELAY, policy.retry_delay)
        delay = min(doubled * random.uniform(1, 1.25), longest)
    what, item = f"'{step.name}'", scope.item
    if item:
        what = ("" if step.loop else f"{what} in ") + item.title + item.label(scope)
    scope.log(
        "info",
        f"{what} failed attempt {row.attempts} of {policy.retries + 1}, "
        f"and is tried again in {round(delay, 2 if delay < 10 else 0):,.12g} s: {error}",
        cause=f"tried again: {error}",
    )
    if item:
        item.count_retrying(1)
    try:
        await asyncio.sleep(delay)
        if policy.rate:
            await scope.run.pacers[step].wait(policy.rate)
    finally:
        if item:
            item.count_retrying(-1)
    if isinstance(row, StepRow):
        row.writes = ""
        if step.has_parts:
            await forget_step(step, scope)
    elif not isinstance(step.work, Call) or step.work.child:
        await forget_iteration(scope, row)
    scope.resumes = False
    row.attempts += 1
    if step.has_parts:
        scope.save(row)


async def _timed(step: Step, scope: Scope, policy: Policy, row: Row) -> Any:
    if policy.timeout is None:
        return await perform(step, scope, row)
    outer, timeout = scope.setting, asyncio.timeout(policy.timeout)
    deadlines = (*outer.deadlines, Deadline(timeout)) if scope.run.slots else ()
    scope.setting = outer._replace(deadlines=deadlines, stops=(*outer.stops, timeout.expired))
    try:
        async with timeout:
            return await perform(step, scope, row)
    # asyncio tells its own cancellation from others by a count, which an action can upset.
    except (TimeoutError, asyncio.CancelledError):
        scope.setting = outer
        if scope.is_cancelled() or not timeout.expired():
            raise asyncio.CancelledError from None
        raise ActionError(f"timed out after {policy.timeout:g} s, the step's timeout.") from None
    finally:
        scope.setting = outer


async def perform(step: Step, scope: Scope, row: Row) -> Any:
    """Make one attempt."""
    work = step.work
    if step.has_parts:
        scope.nesting += 1
        if scope.nesting > _LEVELS_IN_A_TASK:
            scope.nesting = 0
            return await asyncio.create_task(perform(step, scope, row))
    try:
        if isinstance(work, Call):
            value = await call_action(work, step, scope, row)
        elif isinstance(work, Body):
            if step.loop and scope.resumes:
                scope.replay = Replay(scope, work)
            value = await scheduler.run_body(work, scope)
        else:
            value = await children.run_child(work, step, scope)
        if scope.setting.is_kept and type(value) not in SCALARS and value is not UNKNOWN:
            value = plain(value)
        if step.fail_when:
            await _judge(step.fail_when, value, step, scope)
    except Unknowable:
        return UNKNOWN
    except RecursionError:
        raise InputError("its result holds itself, or is too deep to keep.") from None
    return value


async def _judge(fail_when: Condition, value: Any, step: Step, scope: Scope) -> None:
    """A value that is refused, or cannot be judged, may have been paid for. So it is logged."""
    try:
        is_refused = fail_when(scope.fork(scope.values | {"output": value}))
        if is_refused if type(is_refused) is bool else await is_refused:
            raise ActionError(f"fail_when is true of the output: {brief(value)}")
    except ActionError:
        if isinstance(value, Table):  # Only its ends can be kept, and it may not fit in memory.
            rows = iter(value)
            value = [*islice(rows, _EVIDENCE_KEPT // 8), *deque(rows, _EVIDENCE_KEPT // 8)]
        text = scope.clean(as_text(value))
        if len(text) > 2 * _EVIDENCE_KEPT:
            text = f"{text[:_EVIDENCE_KEPT]}\n[the middle is left out]\n{text[-_EVIDENCE_KEPT:]}"
        scope.log_evidence(f"the output of '{step.name}' that fail_when refused: {text}", step)
        raise


async def call_action(
    call: Call, step: Step, scope: Scope, row: Row, thread: Thread | None = None
) -> Any:
    """Call an action once all that came before it is in the journal."""
    run, action, deadlines = scope.run, call.action, scope.setting.deadlines
    if not (call.child and action.read_only):
        if run.must_yield():
            await asyncio.sleep(0)
        if scope.is_cancelled():
            raise asyncio.CancelledError
    slots = None if call.child or action.is_loop else run.slots
    if slots:
        await slots.take(deadlines)
    try:
        # Nothing waits between here and the call, so `vars.set` reads and writes in one piece.
        arguments = (
            rehearsal.arguments(call, scope) if run.options.is_dry else call.arguments(scope)
        )
        if call.signature.context:
            arguments[call.signature.context] = context.Context(scope, step, row)
        if not call.signature.is_async:
            result = await (thread.call if thread else to_thread)(
                partial(action.function, **arguments)
            )
            # A plain decorator round an async function hands on its coroutine.
            return await result if isawaitable(result) else result
        result = action.function(**arguments)
        return result if call.signature.is_generator else await result
    except BaseException as error:
        raise as_failure(error, scope) from None
    finally:
        if slots:
            slots.give_back(deadlines)


def as_failure(error: BaseException, scope: Scope) -> BaseException:
    """Return what to raise for an exception from a plugin's code."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return error
    # An action may turn a cancellation into an error, or meet one that is not its own.
    if scope.is_cancelled():
        return asyncio.CancelledError()
    if isinstance(error, Unknowable):
        return error
    if text := traceback_of(error):
        scope.log_traceback(text)
    return error if isinstance(error, ActionError) else ActionError(describe(error))


async def pack(value: Any, scope: Scope) -> str:
    """Return a result as the journal holds it."""
    if value is None or not scope.setting.is_kept:
        return NULL
    try:
        if isinstance(value, Table) and not scope.run.codec.holds(value):
            return await to_thread(scope.run.codec.pack, value)
        return scope.run.codec.pack(value)
    except Exception as error:
        raise as_failure(error, scope) from None
