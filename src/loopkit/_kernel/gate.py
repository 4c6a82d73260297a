"""What a call passes on its way in and out: its limits, and the pushback that it meets."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import NoReturn

from loopkit._kernel.allowance import LONGEST_HOLD, Allowance
from loopkit._kernel.attempt import Attempt, Work
from loopkit._kernel.limiter import Claim, HeldTooLong
from loopkit._kernel.limits import Turn
from loopkit._language.backends import ON_A_BACKEND
from loopkit._language.errors import ActionError, Drained, InputError, Suspended
from loopkit._language.plan import Call, Step
from loopkit._language.policy import Policy, Rate
from loopkit._language.reader import invalid_value

Rates = dict[Allowance, Rate | None]

HELD: ContextVar[tuple[Allowance, ...]] = ContextVar("limits of the children around", default=())


def is_one_call(step: Step, policy: Policy) -> bool:
    """Say whether the step's work counts as a call: an action, or a child that is made one."""
    return step.is_action or bool(policy.limit or policy.backend)


def allowance_of(attempt: Attempt) -> Allowance:
    """Return the one that pushback holds: that of its limit, or else of its step."""
    run, name = attempt.run, attempt.policy.limit
    if name is None:
        return run.allowances[attempt.step]
    try:
        return run.limiter.named(run.project.limit(name))
    except ValueError as error:  # Only a loop action's default has not been checked.
        raise invalid_value("limit", name, error) from None


async def admit(attempt: Attempt, is_own: bool = True) -> Claim:
    """Wait for all that a call needs. A loop's source is not the step's own call."""
    if claim := attempt.claim:
        attempt.claim = None
        return claim
    run, step, policy, work = attempt.run, attempt.step, attempt.policy, attempt.step.work
    rates: Rates = {run.allowances[step]: policy.rate}
    if policy.limit:
        rates[_named(attempt)] = None
    if run.slots and (step.is_action or not is_own):
        rates[run.slots] = None
    is_free = not is_own or (isinstance(work, Call) and step.is_action and work.action.is_free)
    item = attempt.scope.item
    return await _with_turns(attempt, rates, item.turn if item and not is_free else None)


def _named(attempt: Attempt) -> Allowance:
    allowance, cost, held = allowance_of(attempt), attempt.policy.cost, HELD.get()
    if attempt.run.options.connect is None:
        raise InputError(f"{attempt.step.place}: {ON_A_BACKEND}")
    try:
        allowance.limit.fit_cost(cost)
    except ValueError as error:
        raise invalid_value(f"{attempt.step.place}: cost", cost, error) from None
    if outer := next((it for it in _reach(allowance) if it in held), None):
        raise InputError(
            f"{attempt.step.place}: a step around this one holds {outer.title}, so the two could "
            "wait for each other for ever. Keep limit only on the steps that make the calls."
        )
    for outer in held:
        outer.inner.add(allowance)
    attempt.run.limits.add(allowance)
    return allowance


def _reach(allowance: Allowance) -> Iterator[Allowance]:
    yield allowance
    for inner in allowance.inner:
        yield from _reach(inner)


async def take_turn(attempt: Attempt) -> None:
    """Wait as the loops around want, for a call that draws on nothing else."""
    if (item := attempt.scope.item) and item.turn and not item.turn.is_taken:
        attempt.run.limiter.release(await _with_turns(attempt, {}, item.turn))


async def pace(attempt: Attempt) -> None:
    """Wait for the `rate` of a step that is more than one call."""
    rates = {attempt.run.allowances[attempt.step]: attempt.policy.rate}
    attempt.run.limiter.release(await _acquire(attempt, rates))


async def _with_turns(attempt: Attempt, rates: Rates, turn: Turn | None) -> Claim:
    """An item's first call also takes the rate of its loop, and the other calls wait for that."""
    if turn is None or turn.is_taken:
        return await _acquire(attempt, rates)
    with off_the_clock(attempt):
        async with turn.lock:
            if not turn.is_taken:
                if turn.pause:
                    await turn.pause(attempt)
                both = sorted((rates | turn.rates).items(), key=lambda it: it[0].is_shared)
                claim = await _with_turns(attempt, dict(both), turn.outer)
                turn.is_taken = True
                return claim
    return await _acquire(attempt, rates)


async def _acquire(attempt: Attempt, rates: Rates) -> Claim:
    run, claim = attempt.run, Claim(rates, attempt.policy.cost)
    try:
        run.limiter.ask(claim)
        if claim.granted.done():
            claim.granted.result()
        else:
            with off_the_clock(attempt):
                await wait_for(attempt, claim.granted)
    except BaseException as error:
        run.limiter.release(claim)
        if isinstance(error, HeldTooLong):
            _suspend(attempt, error.allowance.title, error.allowance.held_until - run.clock())
        raise
    return claim


def leave(attempt: Attempt, claim: Claim, error: BaseException | None) -> None:
    """End a call. Raises `Suspended` for a failure that should rather be left to a resume."""
    run, allowance = attempt.run, allowance_of(attempt)
    now, cuts = run.clock(), claim.taken[allowance]
    try:
        if error is None:
            allowance.note_success(cuts, now - claim.time, now)
        elif isinstance(error, ActionError):
            if error.throttled:
                _push_back(attempt, allowance, cuts, error)
            # The signal that drains the run may have reached the action too.
            if run.is_draining and not attempt.is_clean_up:
                attempt.log_evidence(f"'{attempt.step.name}' failed as the run drained: {error}")
                raise Drained
            suspend_if_far_off(attempt, error)
    finally:
        allowance.announce_end()
        run.limiter.release(claim)


def _push_back(attempt: Attempt, allowance: Allowance, cuts: int, error: ActionError) -> None:
    hold = attempt.policy.retry_delay if error.retry_after is None else error.retry_after
    hold = min(hold, LONGEST_HOLD) if error.retry_after is None else hold
    was = min(allowance.slots, allowance.running)
    # Of a lone call, the line about its retry tells.
    holds_others = was > 1 or (attempt.scope.item and not attempt.policy.retries)
    if (
        allowance.push_back(cuts, hold, attempt.run.clock())
        and holds_others
        and hold <= LONGEST_HOLD
    ):
        attempt.entry.log(
            "info",
            f"{allowance.title} is held back for {seconds(hold)}, and then makes "
            f"{math.floor(allowance.slots):,} calls at once, as one was refused: {error}",
            cause=f"{allowance.title} is held back",
        )


def suspend_if_far_off(attempt: Attempt, error: ActionError) -> None:
    if error.retry and error.retry_after and error.retry_after > LONGEST_HOLD:
        _suspend(attempt, f"'{attempt.step.name}'", error.retry_after, f" It was told: {error}")


def _suspend(attempt: Attempt, title: str, wait: float, told: str = "") -> NoReturn:
    back = (datetime.now() + timedelta(seconds=wait + 59)).astimezone()
    reason = f"{title} is held back for {seconds(wait)}. Resume after {back:%Y-%m-%d %H:%M %Z}."
    attempt.run.suspend(attempt.entry.redact(reason + told), lets_items_end=True)
    attempt.stop_if_halted(is_item=True)
    raise Suspended  # Not even a clean-up waits that long.


def seconds(wait: float) -> str:
    if wait > LONGEST_HOLD:
        return f"{round(wait / 3600, 1):,.12g} h"
    return f"{round(wait, 2 if wait < 10 else 0):,.12g} s"


@contextmanager
def off_the_clock(work: Work) -> Iterator[None]:
    """Keep a wait from counting towards any `timeout`."""
    if deadline := work.deadline:
        deadline.count(waiting=1, running=0)
    try:
        yield
    finally:
        if deadline:
            deadline.count(waiting=-1, running=0)


async def wait_for(work: Work, future: asyncio.Future[None]) -> None:
    """Raises `Suspended` as soon as the run halts."""
    work.stop_if_halted(is_item=True)
    if not work.is_clean_up:
        work.run.waits.add(future)
    try:
        await future
    finally:
        work.run.waits.discard(future)


async def sleep(work: Work, wait: float) -> None:
    def wake() -> None:
        if not future.done():
            future.set_result(None)

    future: asyncio.Future[None] = asyncio.Future()
    timer = future.get_loop().call_later(wait, wake)
    try:
        await wait_for(work, future)
    finally:
        timer.cancel()
