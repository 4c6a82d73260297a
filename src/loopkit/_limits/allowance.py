"""What calls may take of one limit: slots, a rate and a cost, less what pushback takes away."""

import asyncio
import math
from collections import deque

from loopkit._language.limits import Limit
from loopkit._language.policy import Rate
from loopkit._limits.pushback import Pushback

LONGEST_HOLD = 3600
"""A run does not sit through a longer one."""


class _Pace:
    """Spaces calls evenly: each is followed by a gap that is as long as its share of the rate."""

    def __init__(self) -> None:
        self.start, self.gap = -math.inf, 0.0

    @property
    def end(self) -> float:
        return self.start + self.gap

    def charge(self, gap: float, due: float) -> None:
        self.start, self.gap = max(self.end, due), gap


class _Budget(_Pace):
    """Gaps alone would let a large cost follow a small one, and the two pass the limit."""

    def __init__(self, rate: Rate) -> None:
        super().__init__()
        self._rate, self._sum = rate, 0.0
        #: When each cost stops counting.
        self._spent: deque[tuple[float, float]] = deque()

    def ready_at(self, cost: float) -> float:
        ready, excess = self.end, self._sum + cost - self._rate.amount * (1 + 1e-9)
        for end, spent in self._spent:
            if excess <= 0:
                break
            ready, excess = max(ready, end), excess - spent
        return ready

    def spend(self, cost: float, due: float, now: float) -> None:
        self.charge(cost * self._rate.gap, due)
        while self._spent and self._spent[0][0] <= now:
            self._sum -= self._spent.popleft()[1]
        if cost:
            self._spent.append((now + self._rate.seconds, cost))
            self._sum += cost


class Allowance(Pushback):
    """That of a named limit, of `max_parallel`, or of one step in one run."""

    def __init__(self, title: str, limit: Limit = Limit(""), is_shared: bool = False) -> None:  # noqa: B008
        super().__init__()
        self.title, self.limit = title, limit
        #: Whether steps that have nothing to do with each other draw on it.
        self.is_shared = is_shared
        #: This beats the rate that a call brings.
        self.rate = limit.rate
        #: For each running call within which other named limits have been drawn on, those.
        self.inner: dict[object, set[Allowance]] = {}
        #: How many calls have been granted, and cannot go out yet. The next gap begins after them.
        self.starting = 0
        #: These are set when a call ends.
        self.watchers: list[asyncio.Future[None]] = []
        self._pace, self._budget = _Pace(), limit.cost and _Budget(limit.cost)
        self._after_pushback = _Pace()

    @property
    def slots(self) -> float:
        return min(self.limit.parallel or math.inf, self.window)

    def ready_at(self, cost: float) -> float:
        if self.starting and (self._pace.gap or self._budget):
            return math.inf
        ready = max(self.held_until, self._pace.end, self._after_pushback.end)
        return max(ready, self._budget.ready_at(cost)) if self._budget else ready

    def take(self, rate: Rate | None, cost: float, due: float, now: float) -> None:
        """`due` is when the call would have started, had no timer been late."""
        self.running += 1
        if rate := self.rate or rate:
            self._pace.charge(rate.gap, due)
        if self.cuts:
            self._after_pushback.charge(self.gap(now), due)
        if self._budget:
            self._budget.spend(cost, due, now)

    def set_rate(self, rate: Rate) -> None:
        self.rate, self._pace.gap = rate, rate.gap

    def restart_gap(self, now: float) -> None:
        for pace in filter(None, (self._pace, self._budget)):
            pace.start = now

    def give_back(self, claim: object) -> None:
        self.running -= 1
        self.inner.pop(claim, None)
        while self.watchers:
            if not (watcher := self.watchers.pop()).done():
                watcher.set_result(None)
