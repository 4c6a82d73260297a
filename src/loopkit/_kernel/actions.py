"""The handler that calls an action."""

import asyncio
from functools import partial
from inspect import isawaitable
from typing import Any

from loopkit._concurrency.tasks import next_turn
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._kernel import calls, gate
from loopkit._kernel.attempt import Attempt, Handler
from loopkit._kernel.context import Context
from loopkit._kernel.dry_run import evaluate_arguments
from loopkit._kernel.limiter import Claim
from loopkit._language.plan import Call
from loopkit._language.values import SCALARS


async def call_action(
    call: Call,
    child: Handler | None,
    attempt: Attempt,
    arguments: dict[str, Any] | None = None,
    thread: Thread | None = None,
) -> Any:
    """Call an action once all that came before it is in the journal. `child` is for its `ctx`."""
    run, action, signature = attempt.run, call.action, call.signature
    is_work, item, policy = call is attempt.step.work, attempt.scope.item, attempt.policy
    is_own, own, claim, failure = is_work and child is None, None, None, None
    if not (child and action.read_only):
        if run.checkpoint():
            await next_turn()
        if (attempt.deadline or run.ending) and attempt.is_cancelled():
            raise asyncio.CancelledError
    if child or action.is_loop:
        if not action.is_free:
            await gate.take_turn(attempt)
    elif (
        (own := run.allowances[attempt.step]).cuts
        or (policy.rate or policy.limit or run.slots)
        or (item and item.turn and not item.turn.is_taken)
    ):
        claim = await gate.admit(attempt, is_work)
    else:
        own.running += 1
    if deadline := attempt.deadline if own else None:
        deadline.count(waiting=0, running=1)
    attempt.needs, stamp, invocation = {}, None, attempt.invocation
    try:
        if run.halt:
            attempt.stop_if_halted()
        # Nothing waits between here and the call, so `vars.set` reads and writes in one piece.
        if run.options.is_dry and arguments is None:
            arguments = evaluate_arguments(call, attempt.scope, attempt)
        elif arguments is None:
            arguments = invocation.arguments if invocation else call.arguments(attempt.scope)
        if is_own and attempt.entry.view.is_kept and not call.only_sets:
            stamp = calls.stamp(attempt, invocation.counted if invocation else arguments)
        if signature.context:
            arguments[signature.context] = Context(attempt, child)
        if not (action.read_only or action.is_loop):
            run.has_acted = True
        if signature.is_async:
            result = action.function(**arguments)
            result = result if signature.is_generator else await result
        else:
            result = await (thread.call if thread else to_thread)(
                partial(action.function, **arguments)
            )
            # A plain decorator round an async function hands on its coroutine.
            result = await result if isawaitable(result) else result
    except BaseException as error:
        raise (failure := attempt.failure(error)) from None
    finally:
        if deadline:
            deadline.count(waiting=0, running=-1)
        try:
            if own and (claim or failure or own.cuts):
                gate.leave(attempt, claim or Claim.of_running_call(own), failure)
            elif own:
                own.running -= 1
                own.successes += 1
        finally:
            if stamp:
                calls.note_call(attempt, stamp, attempt.needs)
            if not action.read_only:  # It may have changed a file that a resume must read.
                for watch in attempt.entry.watches:
                    watch.keep_if_changed()
    return result if type(result) in SCALARS or action.is_loop else attempt.as_result(result)
