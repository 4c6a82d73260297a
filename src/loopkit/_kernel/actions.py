"""The handler that calls an action."""

import asyncio
from functools import partial
from inspect import isawaitable
from typing import Any

from loopkit._concurrency.tasks import next_turn
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._kernel import calls
from loopkit._kernel.attempt import Attempt, Handler
from loopkit._kernel.context import Context
from loopkit._kernel.dry_run import evaluate_arguments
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
    item, is_own = attempt.scope.item, call is attempt.step.work and child is None
    if item and item.turn and not (action.read_only and action.is_builtin):
        await item.turn(attempt.deadline)
    if not (child and action.read_only):
        if run.checkpoint():
            await next_turn()
        if (attempt.deadline or run.ending) and attempt.is_cancelled():
            raise asyncio.CancelledError
    slots, deadline = None if child or action.is_loop else run.slots, attempt.deadline
    if slots:
        await slots.acquire(deadline)
    attempt.needs, stamp, invocation = {}, None, attempt.invocation
    try:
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
        raise attempt.failure(error) from None
    finally:
        if slots:
            slots.release(deadline)
        if stamp:
            calls.note_call(attempt, stamp, attempt.needs)
        if not action.read_only:  # It may have changed a file that a resume must read.
            for watch in attempt.entry.watches:
                watch.keep_if_changed()
    return result if type(result) in SCALARS or action.is_loop else attempt.as_result(result)
