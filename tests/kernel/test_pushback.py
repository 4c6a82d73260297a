"""What a run does when a service refuses calls."""

import asyncio
from collections import deque
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

import loopkit

LOOP = "steps: [{name: l, action: ask, params: {n: '{{ item }}'}, loop__ref: range(%d), %s}]"


class Service:
    """The action `ask`, which takes 0.1 s. `refuses` says whether a call is one too many."""

    def __init__(self, clock):
        self.clock, self.starts, self.refused, self.loads = clock, [], [], []
        self.refuses, self.how, self.running = lambda _: False, {"retry_after": 1}, 0

    def takes(self, most):
        recent = deque(maxlen=most)

        def refuses(_):
            if len(recent) == most and recent[0] > self.clock() - 1:
                return True
            recent.append(self.clock())
            return False

        self.refuses = refuses

    @loopkit.action("ask")
    async def ask(self, n=None):
        self.starts.append(round(self.clock(), 6))
        self.running += 1
        self.loads.append(self.running)
        try:
            is_refused = self.refuses(n)
            await asyncio.sleep(0.01 if is_refused else 0.1)
        finally:
            self.running -= 1
        if is_refused:
            self.refused.append(n)
            raise loopkit.ActionError("429", **self.how)


@pytest.fixture
def service(project, probe, clock):
    project.plugins.append(found := Service(clock))
    return found


@pytest.mark.parametrize("how", [{"retry_after": 1}, {"retry_after": 0.2}, {"throttled": True}])
async def test_a_wide_loop_finds_the_services_pace_and_no_item_fails(project, service, clock, how):
    service.takes(100)
    service.how = how
    result = await project.run(LOOP % (1000, "parallel: 200, retries: 1"))
    assert result.steps["l"].counts["succeeded"] == 1000
    assert len(service.refused) <= 350 and clock() < 14


async def test_a_burst_holds_all_calls_and_is_one_cut_that_successes_undo(project, service):
    service.refuses, service.how = lambda _: len(service.starts) <= 12, {"retry_after": 5}
    await project.run(LOOP % (200, "parallel: 12, retries: 1"))
    assert service.starts[:17] == [0] * 12 + [5.01] * 4 + [5.11]
    assert max(service.loads[-30:]) == 12
    assert (
        sum("is held back for 5 s, and then goes more slowly" in it for it in project.logged()) == 1
    )


@pytest.mark.parametrize(("keys", "start"), [("limit: a", 3.01), ("", 0.5)])
async def test_only_a_limit_passes_a_hold_on_to_other_steps(project, service, probe, keys, start):
    project.write("loopkit.toml", "[limits.a]")
    service.refuses, service.how = lambda _: True, {"retry_after": 3}
    await project.run(f"""
        steps:
          - {{level: 1, action: ask, on_error: ignore, {keys}}}
          - level: 1
            steps: [{{action: sleep, params: {{seconds: 0.5}}}}, {{action: probe, {keys}}}]
    """)
    assert probe.times == [start]


async def test_without_retries_the_item_fails_and_the_others_wait(project, service):
    service.refuses = lambda n: n == 1
    result = await project.run(LOOP % (3, "pause: 0, on_error: finish"))
    assert (result.steps["l"].counts["failed"], service.starts) == (1, [0, 0.1, 1.11])


@pytest.mark.parametrize("wide", [1, 20])
@pytest.mark.parametrize("how", [{"retry_after": 1}, {"retry_after": 0}, {"throttled": True}])
async def test_a_service_that_refuses_all_gets_only_the_retries(project, service, wide, how):
    service.refuses, service.how = lambda _: True, how
    result = await project.run(LOOP % (20, f"parallel: {wide}, retries: 2, on_error: finish"))
    assert (result.steps["l"].counts["failed"], len(service.starts)) == (20, 60)


async def test_an_item_that_is_always_refused_fails_though_others_go_on(project, service):
    service.refuses, service.how = lambda n: n == 0, {"retry_after": 0.1}
    result = await project.run(LOOP % (2000, "parallel: 3, retries: 1"))
    assert (result.status, len(service.refused) <= 104) == ("failure", True)
    assert result.steps["l"].counts["started"] < 2000


@pytest.mark.parametrize("body", ["steps: %s", "action: pipeline.run, params: {pipeline: c} # %s"])
async def test_in_a_retried_body_only_the_refused_call_is_repeated(project, service, probe, body):
    steps = "[{action: probe, params: {value: '{{ item }}'}}, {action: ask}]"
    project.write("c.yaml", f"steps: {steps}")
    service.takes(10)
    keys = "loop__ref: range(50), parallel: 50, retries: 1, timeout: 0.5"
    result = await project.run(f"steps: [{{{keys}, {body % steps}\n }}]")
    assert (result.status, sorted(probe.calls)) == ("success", [*range(50)])
    assert len(service.refused) >= 40


async def test_a_bodys_own_successes_do_not_keep_it_going(project, service):
    project.write("loopkit.toml", "[limits.a]")
    service.refuses = lambda n: n == 2
    steps = "[{action: ask, limit: a}, {action: ask, params: {n: 2}, limit: a}]"
    result = await project.run(
        f"steps: [{{loop: [1, 2], parallel: 2, retries: 2, steps: {steps}}}]"
    )
    assert (result.status, len(service.starts) < 30) == ("failure", True)


@pytest.mark.parametrize("keys", ["retries: 1", "on_error: ignore"])
async def test_a_wait_of_more_than_an_hour_suspends_the_run(project, service, clock, keys):
    service.refuses, service.how = lambda n: n == 3, {"retry_after": 86_400}
    result = await project.run(LOOP % (9, f"parallel: 2, {keys}"))
    assert (result.status, clock() < 1) == ("suspended", True)
    assert "'l' is held back for 24 h. Resume after 20" in result.error
    service.refuses = lambda _: False
    assert (await project.resume()).steps["l"].counts["succeeded"] == 9
    assert len(service.starts) == 10


async def test_a_long_wait_suspends_each_run_that_wants_the_limit(service, probe):
    service.refuses, service.how = lambda _: True, {"retry_after": 7200}
    async with loopkit.Runtime(plugins=[service, probe], limits={"a": {}}) as runtime:
        for action in ("ask", "probe"):
            result = await runtime.run({"steps": [{"action": action, "limit": "a"}]})
            assert (result.status, "for 2 h" in result.error) == ("suspended", True)
    assert probe.calls == []


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (2, 2),
        (" 1.5 ", 1.5),
        (timedelta(minutes=1), 60),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        *((nonsense, None) for nonsense in (-1, "soon", float("nan"), float("inf"), [], 10**400)),
    ],
)
def test_retry_after_is_a_time_or_counts_as_absent(given, seconds):
    error = loopkit.ActionError("busy", retry_after=given)
    assert (error.retry_after, error.throttled) == (seconds, seconds is not None)


def test_a_date_is_the_time_that_is_left():
    date = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True)
    assert 7000 < loopkit.ActionError("busy", retry_after=date).retry_after <= 7200


@pytest.mark.parametrize("keys", ["", "cache: true"])
async def test_a_body_with_a_rate_that_is_always_refused_ends(project, service, keys):
    service.refuses = lambda _: True
    steps = (
        f"[{{action: probe, params: {{value__ref: item, seconds: 1}}, {keys}}}, {{action: ask}}]"
    )
    keys = "loop__ref: range(9), parallel: 9, rate: 2/s, retries: 1, on_error: finish"
    result = await asyncio.wait_for(project.run(f"steps: [{{{keys}, steps: {steps}}}]"), 10_000)
    assert result.steps["step_1"].counts["failed"] == 9


async def test_a_wait_that_was_rounded_down_to_nothing_fails_no_item(project, service):
    service.takes(20)
    service.how = {"retry_after": 0}
    assert (await project.run(LOOP % (100, "parallel: 20, retries: 2"))).status == "success"


async def test_one_item_that_is_always_refused_soon_slows_no_other(project, service):
    service.refuses = lambda n: n == 3
    await project.run(LOOP % (3000, "parallel: 40, retries: 2, on_error: finish"))
    assert (len(service.starts) - len(service.refused), service.starts[2999] < 45) == (2999, True)
