"""Grants a call all its slots, rates and costs in one piece, and in turn."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from loopkit._language.limits import Limit
from loopkit._language.policy import Rate
from loopkit._limits.allowance import LONGEST_HOLD, Allowance

_CLOCK_ERROR = 1e-9
# Timers fire late. Making up for that alone keeps a high rate, and allows no burst.
_TIMER_LAG = 0.002


class HeldTooLong(Exception):
    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance


class Claim:
    """What one call wants of some allowances, each with the rate that the call has for it.

    Those of its step come first, and `max_parallel` last.
    """

    def __init__(self, rates: Mapping[Allowance, Rate | None], cost: float = 1) -> None:
        loop = asyncio.get_running_loop()
        self.rates, self.cost, self.time = rates, cost, loop.time()
        self.granted: asyncio.Future[None] = loop.create_future()
        #: Once it is granted, and until it is released: each allowance, and its cuts till then.
        self.taken: dict[Allowance, int] = {}
        #: What it waits for, and the allowances that keep a slot for it meanwhile.
        self.blocker: Allowance | None = None
        self.reserved: set[Allowance] = set()

    @classmethod
    def of_running_call(cls, own: Allowance) -> "Claim":
        """Return one for a call that needed none, and began before its step's first cut."""
        claim = cls({own: None})
        claim.taken[own] = 0
        return claim


class Queue(NamedTuple):
    """The calls of one step that wait, and the allowance that they wait for."""

    own: Allowance
    blocker: Allowance
    rate: Rate | None
    length: int


class Limiter:
    """A waiting call holds nothing, so it blocks only the calls that want what it waits for.

    Calls that want the same allowances queue in one lane, and the lanes take turns.
    """

    def __init__(self) -> None:
        self._lanes: dict[tuple[Allowance, ...], deque[Claim]] = {}
        self._named: dict[Limit, Allowance] = {}
        self._timer: asyncio.TimerHandle | None = None
        #: When that is due, which uvloop's timers for a short wait cannot say.
        self._wake = math.inf

    def named(self, limit: Limit) -> Allowance:
        if limit not in self._named:
            self._named[limit] = Allowance(f"the limit '{limit.name}'", limit, is_shared=True)
        return self._named[limit]

    def ask(self, claim: Claim) -> None:
        """Always follow this with `release`, whether or not the claim is granted."""
        lane = self._lanes.setdefault(tuple(claim.rates), deque())
        lane.append(claim)
        if len(lane) == 1:
            self.serve()

    def release(self, claim: Claim) -> None:
        lane, taken, claim.taken = self._lanes.get(tuple(claim.rates)), claim.taken, {}
        for allowance in taken:
            allowance.give_back(claim)
        claim.granted.cancel()
        if taken or (lane and lane[0] is claim):
            self.serve()

    def serve(self) -> None:
        """Grant what can be granted. Call this after any change to an allowance."""
        if not self._lanes:
            return
        loop, turns, wake = asyncio.get_running_loop(), deque(self._lanes), math.inf
        # What a lane waits for is kept from those behind it, or it could wait for ever.
        closed: set[Allowance] = set()
        reserved: list[Allowance] = []
        blockers: set[Allowance | None] = set()
        now = due = loop.time()
        if self._wake <= now + _CLOCK_ERROR:
            due = max(self._wake, now - _TIMER_LAG)
        while turns:
            lane = self._lanes[key := turns.popleft()]
            while lane and lane[0].granted.done():
                lane.popleft()
            if not lane:
                del self._lanes[key]
            elif (claim := lane[0]).blocker in blockers and claim.reserved <= blockers:
                continue  # A lane ahead waits for the same. With many runs, most lanes end here.
            elif (ready := _hold_back(claim, now, closed, reserved)) is None:
                _answer(claim, due, now)
                self._lanes[key] = self._lanes.pop(key)
                turns.append(key)
            else:
                wake = min(wake, ready)
                blockers.add(claim.blocker)
        if self._timer:
            self._timer.cancel()
        self._wake = wake
        self._timer = loop.call_at(wake, self.serve) if wake < math.inf else None

    def queues(self) -> list[Queue]:
        """This works from any thread."""
        found = []
        for lane in map(deque.copy, [*self._lanes.values()]):
            if lane and (blocker := lane[0].blocker):
                own, rate = next(iter(lane[0].rates)), blocker.rate or lane[0].rates[blocker]
                found.append(Queue(own, blocker, rate, sum(not it.granted.done() for it in lane)))
        return found


def _hold_back(
    claim: Claim, now: float, closed: set[Allowance], reserved: list[Allowance]
) -> float | None:
    """Return when to look again at a claim that must wait, if no call has ended by then."""
    if _held_too_long(claim, now):
        return None
    full = []
    for allowance, rate in claim.rates.items():
        ready = math.inf if allowance in closed else allowance.ready_at(claim.cost)
        is_full = allowance.running + reserved.count(allowance) + 1 > allowance.slots
        if rate or (allowance.cuts and not allowance.is_shared):  # It keeps its step's turn.
            closed.add(allowance)
        if ready > now + _CLOCK_ERROR or (is_full and not allowance.is_shared):
            claim.blocker = allowance
            closed.add(allowance)
            reserved += claim.reserved
            return ready if ready > now + _CLOCK_ERROR else math.inf
        full += [allowance] * is_full
    if full:
        claim.blocker = full[0]
        # A child that holds a limit needs `max_parallel`, so no slot of that is kept from it.
        order = [*claim.rates]
        claim.reserved.intersection_update(order[: order.index(full[0]) + 1])
        if len(full) == 1:
            claim.reserved.add(full[0])
        reserved += claim.reserved
        return math.inf
    closed.difference_update(claim.rates)
    return None


def _held_too_long(claim: Claim, now: float) -> Allowance | None:
    for allowance in claim.rates:
        if allowance.held_until - now > LONGEST_HOLD:
            return allowance
    return None


def _answer(claim: Claim, due: float, now: float) -> None:
    if held := _held_too_long(claim, now):
        claim.granted.set_exception(HeldTooLong(held))
        return
    for allowance, rate in claim.rates.items():
        allowance.take(rate, claim.cost, max(due, claim.time), now)
        claim.taken[allowance] = allowance.cuts
    claim.time = now
    claim.granted.set_result(None)
