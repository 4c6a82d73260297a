"""The limiter by itself, under random calls on the virtual clock."""

import asyncio
import random
from collections import defaultdict

import pytest

from loopkit._language.limits import Limit
from loopkit._language.policy import Rate
from loopkit._limits.allowance import Allowance
from loopkit._limits.limiter import Claim, Limiter

ERROR = 1e-6


class Calls:
    """Makes calls, and notes for each allowance when they ran and what they cost."""

    def __init__(self, clock):
        self.limiter, self.clock, self.made = Limiter(), clock, defaultdict(list)

    async def call(self, allowances, cost=1, seconds=0, within=None):
        self.limiter.ask(claim := Claim(dict.fromkeys(allowances), cost))
        try:
            await claim.granted
            start = self.clock()
            await (within() if within else asyncio.sleep(seconds))
            for allowance in allowances:
                self.made[allowance].append((start, self.clock(), cost))
            return start
        finally:
            self.limiter.release(claim)

    def check(self):
        for allowance, calls in self.made.items():
            _, parallel, rate, cost = allowance.limit
            assert allowance.running == 0
            for start, _, _ in calls:
                assert sum(a <= start < b for a, b, _ in calls) <= (parallel or len(calls))
                second = [it for it in calls if start <= it[0] < start + 1 - ERROR]
                assert not rate or len(second) <= rate.amount
                assert not cost or sum(it[2] for it in second) <= cost.amount + ERROR


def some_limit(dice, name):
    def perhaps(value):
        return dice.choice([None, value, value])

    rate, cost = Rate(dice.randint(1, 8), "s"), Rate(dice.randint(10, 30), "s")
    return Limit(name, perhaps(dice.randint(1, 4)), perhaps(rate), perhaps(cost))


def some_lanes(dice, limiter):
    """Return the allowances of some steps of two runs, which share two limits."""
    named = [limiter.named(some_limit(dice, name)) for name in "ab"]
    caps = [Allowance("", Limit("", dice.randint(1, 3)), is_shared=True) for _ in "12"]
    return [
        [
            Allowance("", Limit("", rate=dice.choice([None, Rate(dice.randint(1, 8), "s")]))),
            *dice.sample(named, dice.randint(0, 1)),
            *dice.sample(caps, dice.randint(0, 1)),
        ]
        for _ in range(5)
    ]


@pytest.mark.parametrize("seed", range(40))
async def test_no_window_passes_an_allowance_whoever_gives_up(clock, seed):
    dice, calls = random.Random(seed), Calls(clock)
    lanes, tasks = some_lanes(dice, calls.limiter), []
    for _ in range(80):
        call = calls.call(dice.choice(lanes), dice.choice([0, 1, 3, 10]), dice.choice([0, 0.1, 2]))
        tasks.append(asyncio.create_task(call))
        await asyncio.sleep(dice.choice([0, 0, 0.05, 0.5]))
        if dice.random() < 0.2:
            dice.choice(tasks).cancel()
    _, pending = await asyncio.wait(tasks, timeout=10_000)
    assert not pending and sum(not task.cancelled() for task in tasks) > 50
    calls.check()


@pytest.mark.parametrize("seed", range(40))
async def test_no_call_starves_among_endless_others(clock, seed):
    dice, calls = random.Random(seed), Calls(clock)
    lanes = some_lanes(dice, calls.limiter)

    async def crowd(allowances):
        while True:
            await calls.call(allowances, seconds=dice.uniform(0.2, 1))

    # Each shared allowance also has a crowd that wants nothing else, and so never leaves it free.
    alone = [[Allowance(""), it] for it in dict.fromkeys(it for lane in lanes for it in lane[1:])]
    others = [asyncio.create_task(crowd(lane)) for lane in [*lanes[1:], *alone] * 5]
    await asyncio.sleep(3)
    start = await asyncio.wait_for(calls.call(lanes[0], cost=10), 1000)
    for task in others:
        task.cancel()
    await asyncio.wait(others)
    assert start < 30


@pytest.mark.parametrize("seed", range(40))
async def test_children_that_hold_a_limit_never_block_their_own_calls(clock, seed):
    dice, calls = random.Random(seed), Calls(clock)
    outer, inner = (calls.limiter.named(some_limit(dice, name)) for name in "ab")
    cap = Allowance("", Limit("", dice.randint(1, 2)), is_shared=True)
    loop, step, other, plain = (Allowance("") for _ in range(4))

    async def child():
        lanes = [[step, inner, cap], [plain, cap]]
        await asyncio.gather(*(calls.call(lane, seconds=dice.random()) for lane in lanes))

    async def later(call):
        await asyncio.sleep(dice.uniform(0, 5))
        await call

    work = [calls.call([loop, outer], within=child) for _ in range(15)]
    work += [calls.call([other, outer, cap], seconds=dice.random()) for _ in range(15)]
    assert len(await asyncio.wait_for(asyncio.gather(*map(later, work)), 10_000)) == 30
    calls.check()


async def test_a_cancelled_waiter_takes_nothing(clock):
    calls = Calls(clock)
    lane = [Allowance(""), calls.limiter.named(Limit("a", 1, Rate(1, "s"), Rate(10, "s")))]
    tasks = [asyncio.create_task(calls.call(lane, cost=10)) for _ in range(5)]
    await asyncio.sleep(0.5)
    tasks[1].cancel()
    tasks[3].cancel()
    await asyncio.wait(tasks)
    assert [start for start, _, _ in calls.made[lane[1]]] == [0, 1, 2]


async def test_a_call_that_waits_for_one_limit_leaves_the_other_free(clock):
    calls, cap = Calls(clock), Allowance("", Limit("", 1), is_shared=True)
    slow = calls.limiter.named(Limit("slow", rate=Rate(1, "m")))
    paced, plain = [Allowance(""), slow, cap], [Allowance(""), cap]
    starts = await asyncio.gather(*(calls.call(it, seconds=1) for it in [paced] * 2 + [plain] * 3))
    assert starts == [0, 60, 1, 2, 3]
