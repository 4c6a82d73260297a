"""Says what a run's calls are waiting for. This works from any thread."""

import math
from collections import Counter

from loopkit._calls.gate import seconds
from loopkit._language.policy import Rate
from loopkit._limits.allowance import Allowance
from loopkit._work.run import Run


def calls_in_flight(run: Run) -> int:
    """An action counts once, however many steps it is in the middle of."""
    steps = run.allowances.copy().items()
    return sum(it.running for step, it in steps if not getattr(step.work, "is_nested", False))


def describe_holds(run: Run) -> list[str]:
    """Return a line for each limit that holds the run back."""
    if run.halt or run.ending:
        calls = calls_in_flight(run)
        state = "draining" if run.is_draining or run.ending else "suspending"
        return [f"{state}: {calls:,} call{'s' * (calls != 1)} in flight"]
    steps = dict.fromkeys([*run.allowances.values()])
    waiting, rates = Counter[Allowance](), dict[Allowance, Rate | None]()
    for queue in run.limiter.queues():
        if queue.own in steps:
            waiting[queue.blocker] += queue.length
            rates[queue.blocker] = queue.rate
    now = run.clock()
    waiting.update({it: 0 for it in (*steps, *run.limits.copy()) if it.held_until > now})
    return [
        f"held back by {_cause(it, rates.get(it), now)}" + f", {count:,} waiting" * bool(count)
        for it, count in waiting.items()
    ]


def _cause(allowance: Allowance, rate: Rate | None, now: float) -> str:
    title, limit, slots = allowance.title, allowance.limit, allowance.slots
    if allowance.held_until > now:
        wait = seconds(math.ceil(allowance.held_until - now))
        return f"pushback on {title}: for {wait} more, then {math.floor(slots):,} at once"
    if allowance.gap(now) or (
        slots < (limit.parallel or math.inf) and allowance.running + 1 > slots
    ):
        return f"pushback on {title}: {math.floor(slots):,} at once"
    terms = [
        f"{limit.parallel:,} at once" if limit.parallel else "",
        str(rate or ""),
        f"a cost of {limit.cost}" if limit.cost else "",
    ]
    what = title if allowance.is_shared else f"the rate of {title}"
    return f"{what}: {', '.join(filter(None, terms))}"
