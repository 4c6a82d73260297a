"""What calls may take of one limit: slots, a rate and a cost, less what pushback takes away."""

import asyncio
import math
from collections import deque

from loopkit._language.limits import Limit
from loopkit._language.policy import Rate

LONGEST_HOLD = 3600
"""A run does not sit through a longer one."""

_BLIND_CUT, _MILDEST_CUT, _DEEPEST_CUT = 1 / 3, 0.9, 0.1
# Fewer calls at once do not help with a service that takes none, and only put off the failure.
_MOST_FRUITLESS_CUTS = 2
# A service may round its wait down to nothing. These are for when that has not been enough.
_LEAST_HOLDS = {1: 0.25, 2: 0.5, 3: 1, 4: 2}
# The slots that are added in the time of one hold, and the holds after which that has doubled.
_GROWTH, _CALM_HOLDS = 0.2, 8


class _Pace:
    """Spaces calls evenly: each is followed by a gap that is as long as its share of the rate."""

    def __init__(self) -> None:
        self.start, self.gap = -math.inf, 0.0

    def charge(self, units: float, rate: Rate, due: float) -> None:
        self.start = max(self.start + self.gap, due)
        self.gap = units * rate.seconds / rate.amount


class _Budget(_Pace):
    """Gaps alone would let a large cost follow a small one, and the two pass the limit."""

    def __init__(self, rate: Rate) -> None:
        super().__init__()
        self._rate, self._sum = rate, 0.0
        #: When each cost stops counting.
        self._spent: deque[tuple[float, float]] = deque()

    def ready_at(self, cost: float) -> float:
        ready, excess = self.start + self.gap, self._sum + cost - self._rate.amount * (1 + 1e-9)
        for end, spent in self._spent:
            if excess <= 0:
                break
            ready, excess = max(ready, end), excess - spent
        return ready

    def spend(self, cost: float, due: float, now: float) -> None:
        self.charge(cost, self._rate, due)
        while self._spent and self._spent[0][0] <= now:
            self._sum -= self._spent.popleft()[1]
        if cost:
            self._spent.append((now + self._rate.seconds, cost))
            self._sum += cost


class Allowance:
    """That of a named limit, of `max_parallel`, or of one step in one run.

    Pushback holds all its calls, and cuts their `window`: how many may run at once. That grows
    back with successes.
    """

    def __init__(self, title: str, limit: Limit = Limit(""), is_shared: bool = False) -> None:  # noqa: B008
        self.title, self.limit = title, limit
        #: Whether steps that have nothing to do with each other draw on it.
        self.is_shared = is_shared
        #: This beats the rate that a call brings.
        self.rate = limit.rate
        self.running = self.successes = self.cuts = 0
        self.window, self.held_until = math.inf, -math.inf
        #: For each running call within which other named limits have been drawn on, those.
        self.inner: dict[object, set[Allowance]] = {}
        #: How many calls have been granted, and cannot go out yet. The next gap begins after them.
        self.starting = 0
        #: These are set when a call ends.
        self.watchers: list[asyncio.Future[None]] = []
        self._pace, self._budget = _Pace(), limit.cost and _Budget(limit.cost)
        self._cut_at = self._hold = self._busy = 0.0
        self._fruitless_cuts, self._is_measured = 0, False

    @property
    def slots(self) -> float:
        return min(self.limit.parallel or math.inf, self.window)

    def ready_at(self, cost: float) -> float:
        if self.starting and (self._pace.gap or self._budget):
            return math.inf
        ready = max(self.held_until, self._pace.start + self._pace.gap)
        return max(ready, self._budget.ready_at(cost)) if self._budget else ready

    def take(self, rate: Rate | None, cost: float, due: float, now: float) -> None:
        """`due` is when the call would have started, had no timer been late."""
        self.running += 1
        if rate := self.rate or rate:
            self._pace.charge(1, rate, due)
        if self._budget:
            self._budget.spend(cost, due, now)

    def set_rate(self, rate: Rate) -> None:
        self.rate, self._pace.gap = rate, rate.seconds / rate.amount

    def restart_gap(self, now: float) -> None:
        for pace in filter(None, (self._pace, self._budget)):
            pace.start = now

    def give_back(self, claim: object) -> None:
        self.running -= 1
        self.inner.pop(claim, None)
        while self.watchers:
            if not (watcher := self.watchers.pop()).done():
                watcher.set_result(None)

    def note_success(self, cuts: int, seconds: float, now: float) -> None:
        """`cuts` is as it was when the call began."""
        self.successes += 1
        if self.cuts:
            self._busy, self._fruitless_cuts = self._busy + seconds, 0
        if self.cuts and cuts == self.cuts:
            self.window += self._growth(seconds, now) / self.window

    def _growth(self, seconds: float, now: float) -> float:
        """Return how many slots to add in a round of calls.

        Each step too far costs a hold. So near the measured pace, it is slow for the next few holds.
        """
        if not (self._is_measured and self._hold):
            return 1
        holds_since = max(now - self.held_until, 0) / self._hold
        return min(1, _GROWTH * seconds / self._hold * (1 + (holds_since / _CALM_HOLDS) ** 2))

    def push_back(self, cuts: int, hold: float, now: float) -> bool:
        """Hold all calls. Returns whether it has also cut them, as it does once for each burst."""
        if cuts == self.cuts and self.successes:
            hold = max(hold, _LEAST_HOLDS.get(self._fruitless_cuts, 0))
        self.held_until = max(self.held_until, now + hold)
        if cuts != self.cuts:
            return False
        was, share = min(self.window, self.running), _BLIND_CUT
        self._is_measured = self._busy > 0 and now > self._cut_at
        if self._is_measured:
            # Little's law gives how many calls the service has taken at once since the last cut.
            taken = self._busy / (now - self._cut_at)
            share = min(max(taken / was, _DEEPEST_CUT), _MILDEST_CUT)
        if self._fruitless_cuts < _MOST_FRUITLESS_CUTS:
            self.window = max(was * share, 1)
        self.cuts, self._fruitless_cuts = self.cuts + 1, self._fruitless_cuts + 1
        self._cut_at, self._hold, self._busy = now, hold, 0.0
        return True
