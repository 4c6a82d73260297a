"""Does the work of a step or an iteration, with its retries and its timeout."""

import asyncio
import random
from collections.abc import Awaitable
from functools import partial
from typing import Any

from loopkit._kernel import children, context, rehearsal, scheduler
from loopkit._kernel.events import Progress
from loopkit._kernel.failures import describe, traceback_of
from loopkit._kernel.limits import Deadline
from loopkit._kernel.replay import Replay, forget_iteration, forget_step
from loopkit._kernel.scope import Scope
from loopkit._kernel.threads import Thread, to_thread
from loopkit._language.errors import ActionError, Fault
from loopkit._language.plan import Body, Call, Step
from loopkit._language.policy import Policy
from loopkit._language.sandbox import MISSING, UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.values import SCALARS, brief, plain
from loopkit._store.codec import StoredTable
from loopkit._store.rows import NULL, IterationRow, StepRow

LONGEST_DELAY = 60

# Each level of nesting takes several frames of the stack, and a new task starts with none.
_LEVELS_IN_A_TASK = 16

Row = StepRow | IterationRow


def run(
    step: Step, scope: Scope, policy: Policy, row: Row, progress: Progress | None = None
) -> Awaitable[Any]:
    """Give the value of the first attempt that succeeds, or raise the last one's failure."""
    row.attempts = 1
    if policy.retries:
        return _retried(step, scope, policy, row, progress or Progress())
    return _timed(step, scope, policy, row) if policy.timeout else perform(step, scope, row)


async def _retried(step: Step, scope: Scope, policy: Policy, row: Row, progress: Progress) -> Any:
    before, operations = scope.values.copy(), scope.instance.operations
    while True:
        trial = scope.fork(before.copy())
        trial.attempt = row.attempts
        if step.loop:
            trial.steps = scope.steps.copy()
        try:
            value = await _timed(step, trial, policy, row)
            break
        except ActionError as error:
            if row.attempts > policy.retries or not error.retry or scope.run.ending:
                _adopt(scope, trial, before)
                raise
            if step.group:
                scope.instance.operations = operations
            await _prepare_retry(step, scope, policy, row, error, progress)
    _adopt(scope, trial, before)
    return value


def _adopt(scope: Scope, trial: Scope, before: dict[str, Any]) -> None:
    """Keep what the last attempt did, and leave alone what a step of the same level wrote."""
    scope.ignored += trial.ignored
    scope.steps = trial.steps
    for name, value in trial.values.items():
        if before.get(name, MISSING) is not value:
            scope.values[name] = value


async def _prepare_retry(
    step: Step, scope: Scope, policy: Policy, row: Row, error: ActionError, progress: Progress
) -> None:
    delay = error.retry_after
    if delay is None:
        doubled = policy.retry_delay * 2 ** min(row.attempts - 1, 30)
        longest = max(LONGEST_DELAY, policy.retry_delay)
        delay = min(doubled * random.uniform(1, 1.25), longest)
    what = f"item {row.position} of '{step.name}'" if step.loop else f"'{step.name}'"
    scope.log(
        "info",
        f"{what} failed attempt {row.attempts} of {policy.retries + 1}, "
        f"and is tried again in {delay:.2g} s: {error}",
        cause=f"tried again: {error}",
    )
    progress.retrying += 1
    try:
        await asyncio.sleep(delay)
        if policy.rate:
            await scope.run.pacers[step].wait(policy.rate)
    finally:
        progress.retrying -= 1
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
    outer = scope.setting
    try:
        async with asyncio.timeout(policy.timeout) as timeout:
            if scope.run.slots:
                scope.setting = outer._replace(deadlines=(*outer.deadlines, Deadline(timeout)))
            return await perform(step, scope, row)
    except TimeoutError:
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
        if step.fail_when and step.fail_when(scope.fork(scope.values | {"output": value})):
            raise ActionError(f"fail_when is true of the output: {brief(value)}")
    except Unknowable:
        return UNKNOWN
    except RecursionError:
        raise Fault("its result holds itself, or is too deep to keep.") from None
    return value


async def call_action(
    call: Call, step: Step, scope: Scope, row: Row, thread: Thread | None = None
) -> Any:
    """Call an action once all that came before it is in the journal."""
    run, action, deadlines = scope.run, call.action, scope.setting.deadlines
    if not (call.child and action.read_only):
        if run.must_yield():
            await asyncio.sleep(0)
        if run.ending:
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
            return await (thread.call if thread else to_thread)(
                partial(action.function, **arguments)
            )
        result = action.function(**arguments)
        return result if call.signature.is_generator else await result
    except BaseException as error:
        raise as_failure(error, scope) from None
    finally:
        if slots:
            slots.give_back(deadlines)


def as_failure(error: BaseException, scope: Scope) -> BaseException:
    """Give what to raise for an exception from a plugin's code."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return error
    task = asyncio.current_task()
    # An action may turn a cancellation into an error, or meet one that is not its own.
    if scope.run.ending or (task and task.cancelling()):
        return asyncio.CancelledError()
    if isinstance(error, Unknowable):
        return error
    if text := traceback_of(error):
        scope.log_traceback(text)
    return error if isinstance(error, ActionError) else ActionError(describe(error))


async def pack(value: Any, scope: Scope) -> str:
    """Give a result as the journal holds it."""
    if value is None or not scope.setting.is_kept:
        return NULL
    try:
        if isinstance(value, Table) and not isinstance(value, StoredTable):
            return await to_thread(scope.run.codec.pack, value)
        return scope.run.codec.pack(value)
    except Exception as error:
        raise as_failure(error, scope) from None
