"""The handler that calls an action."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from typing import Any

from loopkit._calls import gate, identity
from loopkit._calls.caller import CALLER, Caller
from loopkit._calls.context import Context
from loopkit._calls.dry_run import evaluate_arguments
from loopkit._concurrency.tasks import next_turn
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._language import middleware
from loopkit._language.plan import Call
from loopkit._language.values import SCALARS
from loopkit._limits.limiter import Claim
from loopkit._work.attempt import Attempt, Handler


async def call_action(
    call: Call,
    child: Handler | None,
    attempt: Attempt,
    arguments: dict[str, Any] | None = None,
    thread: Thread | None = None,
) -> Any:
    """Call an action once all that came before it is in the journal. `child` is for its `ctx`."""
    run, action = attempt.run, call.action
    is_work, item, policy = call is attempt.step.work, attempt.scope.item, attempt.policy
    own, claim, failure = None, None, None
    if not (child and action.read_only):
        # All that came before a nested call was committed before its caller went on.
        if not call.is_nested and run.checkpoint():
            await next_turn()
        if (attempt.deadline or run.ending) and attempt.is_cancelled():
            raise asyncio.CancelledError
    if child or action.is_loop:
        if not action.is_free:
            await gate.take_turn(attempt)
    elif (
        (own := run.allowances[attempt.step]).cuts
        or (policy.rate or policy.limit or (run.slots and not call.is_nested))
        or (item and item.turn and not item.turn.is_taken)
    ):
        claim = await gate.admit(attempt, is_work)
    else:
        own.running += 1
    if deadline := attempt.deadline if own else None:
        deadline.count(waiting=0, running=1)
    attempt.needs = {}
    try:
        if run.halt:
            attempt.stop_if_halted()
        if attempt.step.spend and is_work:  # Only now, as it may have waited for a limit.
            gate.suspend_if_over_budget(attempt)
        if run.options.is_dry and arguments is None:
            arguments = evaluate_arguments(call, attempt.scope, attempt)
        if run.middleware:
            inner = partial(_call, call, child, attempt, arguments, thread)
            result = await _through_middleware(call, attempt, inner)
        else:
            result = await _call(call, child, attempt, arguments, thread)
    except BaseException as error:
        if (failure := attempt.failure(error)) is error:
            raise  # With its cause.
        raise failure from None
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
            if not action.read_only:  # It may have changed a file that a resume must read.
                for watch in attempt.entry.watches:
                    watch.keep_if_changed()
    return result if type(result) in SCALARS or action.is_loop else attempt.as_result(result)


def _through_middleware(
    call: Call, attempt: Attempt, inner: Callable[[], Awaitable[Any]]
) -> Awaitable[Any]:
    entry = attempt.entry
    place = entry.pipeline.run_id, entry.path, attempt.step.name

    def call_next(_: middleware.Attempt) -> Awaitable[Any]:
        return inner()

    outermost: middleware.CallNext = call_next
    for layer in reversed(attempt.run.middleware):
        outermost = partial(_call_layer, layer, outermost)
    number = attempt.scope.attempt
    return outermost(middleware.Attempt(*place, call.action.name, number, entry.redact))


def _call_layer(
    layer: middleware.Middleware, call_next: middleware.CallNext, attempt: middleware.Attempt
) -> Awaitable[Any]:
    return layer(attempt, call_next)


async def _call(
    call: Call,
    child: Handler | None,
    attempt: Attempt,
    arguments: dict[str, Any] | None,
    thread: Thread | None,
) -> Any:
    """Raises what the function raises."""
    action, signature, invocation, stamp = call.action, call.signature, attempt.invocation, None
    # Nothing waits between here and the call, so `vars.set` reads and writes in one piece.
    if arguments is None:
        arguments = invocation.arguments if invocation else call.arguments(attempt.scope)
    is_work = call is attempt.step.work
    if attempt.entry.view.is_kept and is_work and not (child or call.only_sets or call.is_nested):
        stamp = identity.stamp(attempt, invocation.counted if invocation else arguments)
    if signature.context:
        arguments[signature.context] = Context(attempt, child)
    if not (action.read_only or action.is_loop):
        attempt.run.has_acted = True
    caller, failure = Caller(attempt), None
    token = CALLER.set(caller if is_work else None)
    try:
        if signature.is_async:
            result = action.function(**arguments)
            return result if signature.is_generator else await result
        result = await (thread.call if thread else to_thread)(partial(action.function, **arguments))
        # A plain decorator round an async function hands on its coroutine.
        return await result if isawaitable(result) else result
    except BaseException as error:
        failure = error
        raise
    finally:
        caller.has_returned, caller.has_failed = failure is None, failure is not None
        if stamp:
            identity.note_call(attempt, stamp, attempt.needs)
        # The garbage collector closes a coroutine in another context, where nothing can wait.
        if type(failure) is not GeneratorExit:
            CALLER.reset(token)
            if caller.steps:
                await caller.steps.settle(failure)
