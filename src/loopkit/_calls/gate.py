"""What a call passes on its way in and out: its limits, and the pushback that it meets."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import NoReturn

from loopkit._language.backends import ON_A_BACKEND
from loopkit._language.errors import ActionError, Drained, InputError, Suspended
from loopkit._language.plan import Call, Step
from loopkit._language.policy import Policy, Rate
from loopkit._language.reader import invalid_value
from loopkit._limits.allowance import LONGEST_HOLD, Allowance
from loopkit._limits.limiter import Claim, HeldTooLong
from loopkit._limits.turns import Turn, Waits
from loopkit._work.attempt import Attempt, Work

Rates = dict[Allowance, Rate | None]

_HELD: ContextVar[tuple[Claim, ...]] = ContextVar("claims of the calls around", default=())
# A call that has been refused this often, while others were not, says nothing about the service.
_MOST_TELLING_REFUSALS = 2
_SLOW_START = 0.002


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
    """Wait for all that a call needs, unless its loop has. A source is not the step's own call."""
    run, step, policy, work = attempt.run, attempt.step, attempt.policy, attempt.step.work
    if attempt.claim is None:
        rates: Rates = {run.allowances[step]: policy.rate}
        if policy.limit:
            rates[_named(attempt)] = None
        # The action around a nested call has a slot already, and would wait for itself.
        is_nested = isinstance(work, Call) and work.is_nested
        if run.slots and (step.is_action or not is_own) and not is_nested:
            rates[run.slots] = None
        is_free = not is_own or (isinstance(work, Call) and step.is_action and work.action.is_free)
        turn = attempt.scope.item.turn if attempt.scope.item and not is_free else None
        attempt.claim = await _with_turns(attempt, rates, turn)
    if policy.limit:
        _HELD.set((*(it for it in _HELD.get() if it.taken), attempt.claim))
    return attempt.claim


def _named(attempt: Attempt) -> Allowance:
    allowance, cost, place = allowance_of(attempt), attempt.policy.cost, attempt.step.place
    if attempt.run.options.connect is None:
        raise InputError(f"{place}: {ON_A_BACKEND}")
    try:
        allowance.limit.check_cost(cost)
    except ValueError as error:
        raise invalid_value(f"{place}: cost", cost, error) from None
    held = {it: claim for claim in _HELD.get() for it in claim.taken if it.limit.name}
    if outer := next((it for it in _reach(allowance) if it in held), None):
        cause = "" if outer is allowance else f", which a call with {allowance.title} wants"
        raise InputError(
            f"{place}: a call around this one holds {outer.title}{cause}, so the two could wait "
            "for each other for ever. Keep limit only on the innermost calls."
        )
    for outer, claim in held.items():
        outer.inner.setdefault(claim, set()).add(allowance)
    attempt.run.limits.add(allowance)
    return allowance


def _reach(allowance: Allowance) -> Iterator[Allowance]:
    yield allowance
    for inner in set[Allowance]().union(*allowance.inner.values()):
        yield from _reach(inner)


@contextmanager
def starting(attempt: Attempt) -> Iterator[None]:
    """Keep the next call from being granted while this one waits, or both would go out at once."""
    run, taken = attempt.run, [*attempt.claim.taken] if attempt.claim else []
    began = run.clock()
    for allowance in taken:
        allowance.starting += 1
    try:
        yield
    finally:
        for allowance in taken:
            allowance.starting -= 1
            if run.clock() - began > _SLOW_START:
                allowance.restart_gap(run.clock())
        if taken:
            run.limiter.serve()


async def take_turn(attempt: Attempt) -> None:
    """Wait as the loops around want, for a call that draws on nothing else."""
    if (item := attempt.scope.item) and item.turn and not item.turn.is_taken:
        attempt.run.limiter.release(await _with_turns(attempt, {}, item.turn))


async def pace(attempt: Attempt) -> None:
    """Wait for the `rate` of a step that is more than one call."""
    rates = {attempt.run.allowances[attempt.step]: attempt.policy.rate}
    attempt.run.limiter.release(await _acquire(attempt, rates))


async def _with_turns(attempt: Attempt, rates: Rates, turn: Turn | None, *stops: Waits) -> Claim:
    """An item's first call also takes the rate of its loop, and the other calls wait for that."""
    if turn is None or turn.is_taken:
        return await _acquire(attempt, rates, *stops)
    with off_the_clock(attempt):
        async with turn.lock:
            if not turn.is_taken:
                if turn.pause:
                    await turn.pause(attempt)
                both = sorted((rates | turn.rates).items(), key=lambda it: it[0].is_shared)
                claim = await _with_turns(attempt, dict(both), turn.outer, turn.waits, *stops)
                turn.is_taken = True
                return claim
    return await _acquire(attempt, rates, *stops)


async def _acquire(attempt: Attempt, rates: Rates, *stops: Waits) -> Claim:
    run, claim = attempt.run, Claim(rates, attempt.policy.cost)
    try:
        run.limiter.ask(claim)
        if claim.granted.done():
            claim.granted.result()
        else:
            with off_the_clock(attempt):
                await wait_for(attempt, claim.granted, *stops)
    except BaseException as error:
        run.limiter.release(claim)
        if isinstance(error, HeldTooLong):
            _suspend(attempt, error.allowance.title, error.allowance.held_until - run.clock())
        raise
    return claim


def leave(attempt: Attempt, claim: Claim, error: BaseException | None) -> None:
    """End a call. Raises `Suspended` for a failure that should rather be left to a resume."""
    run, allowance = attempt.run, allowance_of(attempt)
    now, cuts, attempt.claim = run.clock(), claim.taken[allowance], None
    try:
        if error is None:
            allowance.note_success(cuts, now - claim.time, now)
        elif isinstance(error, ActionError):
            if error.throttled and attempt.refusals < _MOST_TELLING_REFUSALS:
                _push_back(attempt, allowance, cuts, error)
            # The signal that drains the run may have reached the action too.
            if run.is_draining and not attempt.is_clean_up:
                attempt.log_evidence(f"'{attempt.step.name}' failed as the run drained: {error}")
                raise Drained
            suspend_if_far_off(attempt, error)
    finally:
        run.limiter.release(claim)


def _push_back(attempt: Attempt, allowance: Allowance, cuts: int, error: ActionError) -> None:
    now, hold = attempt.run.clock(), error.retry_after
    hold = min(attempt.policy.retry_delay, LONGEST_HOLD) if hold is None else hold
    # Of a lone call, the line about its retry tells.
    holds_others = allowance.running > 1 or (attempt.scope.item and not attempt.policy.retries)
    if allowance.push_back(cuts, hold, now) and holds_others and hold <= LONGEST_HOLD:
        attempt.entry.log(
            "info",
            f"{allowance.title} is held back for {seconds(allowance.held_until - now)}, and then "
            f"goes more slowly, as a call was refused: {error}",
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


def suspend_if_over_budget(attempt: Attempt) -> None:
    if (run := attempt.run).is_over_budget:
        spent, budget = run.journal.head.spent, run.options.budget
        run.suspend(f"it has spent {spent:,.12g}, and its budget is {budget:,.12g}.", True)
        attempt.stop_if_halted(is_item=True)


def seconds(wait: float) -> str:
    if wait >= 600:
        size, unit = (3600, "h") if wait > 3600 else (60, "min")
        return f"{round(wait / size, 1):,.12g} {unit}"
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


async def wait_for(work: Work, future: asyncio.Future[None], *stops: Waits) -> None:
    """Raises `Suspended` as soon as the run halts, or one of `stops` is interrupted."""
    groups = () if work.is_clean_up else (work.run.waits, *stops)
    try:
        for waits in groups:
            if waits.interruption:
                raise waits.interruption.with_traceback(None)
            waits.add(future)
        await future
    finally:
        for waits in groups:
            waits.discard(future)


async def sleep(work: Work, wait: float, *stops: Waits) -> None:
    def wake() -> None:
        if not future.done():
            future.set_result(None)

    future: asyncio.Future[None] = asyncio.Future()
    timer = future.get_loop().call_later(wait, wake)
    try:
        await wait_for(work, future, *stops)
    finally:
        timer.cancel()
