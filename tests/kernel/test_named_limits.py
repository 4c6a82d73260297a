"""`limit`, `cost`, and how they, `rate` and `max_parallel` work together."""

import asyncio
from contextlib import asynccontextmanager

import pytest

import loopkit

CALL = "action: probe, params: {value: '{{ item }}', seconds: %s}"


def limits(project, text):
    project.write("loopkit.toml", text)


async def test_steps_and_runs_take_turns_at_one_limit(project, probe):
    def pipeline(name, count):
        step = {"action": "probe", "params": {"value": name, "seconds": 1}, "limit": "crm"}
        return {"steps": [step | {"loop": [*range(count)], "parallel": count, "timeout": 1.5}]}

    async with loopkit.Runtime(plugins=[probe], limits={"crm": {"parallel": 2}}) as runtime:
        runs = runtime.run(pipeline("wide", 30)), runtime.run(pipeline("narrow", 3))
        assert [it.status for it in await asyncio.gather(*runs)] == ["success"] * 2
    assert (probe.most, probe.calls[:10].count("narrow")) == (2, 3)


async def test_costs_space_the_calls_and_no_second_has_more_than_the_limit(project, probe):
    limits(project, '[limits.llm]\ncost = "1000/s"')
    keys = "loop: [500, 100, 1000, 0, 200], parallel: 5, limit: llm, cost: item * 1"
    await project.run(f"steps: [{{{CALL % 0}, {keys}}}]")
    assert probe.times == [0, 0.5, 1.5, 2.5, 2.5]


async def test_a_rate_may_be_for_a_day_and_makes_a_loop_need_no_pause(project, probe):
    limits(project, '[limits.a]\nrate = "172800/d"')
    await project.run("steps: [{%s, loop: [1, 2, 3], limit: a}]" % (CALL % 0))
    assert probe.times == [0, 0.5, 1]


@pytest.mark.parametrize("cap", ["max_parallel = 1\n[limits.a]", "[limits.a]\nparallel = 1"])
@pytest.mark.parametrize("body", ["%s", "steps: [{%s}]", "steps: [{%s, cache: true}]"])
async def test_calls_that_have_queued_for_a_slot_keep_their_rate(project, probe, cap, body):
    limits(project, cap)
    call = CALL % "'{{ 0 if item else 10 }}'" + ", limit: a"
    await project.run("steps: [{loop__ref: range(4), parallel: 4, rate: 2/s, %s}]" % (body % call))
    assert probe.times == [0, 10, 10.5, 11]


@pytest.mark.parametrize(
    "inner",
    [
        "action: probe, rate: 1/s",
        "action: probe, limit: a",
        "rate: 1/s, steps: [{action: probe}]",
        "loop: [1], rate: 1/s, steps: [{action: probe}]",
    ],
)
async def test_no_wait_for_a_limit_counts_towards_a_timeout(project, probe, inner):
    limits(project, '[limits.a]\nrate = "1/s"')
    text = "steps: [{loop__ref: range(5), parallel: 5, timeout: 0.5, steps: [{%s}]}]"
    assert ((await project.run(text % inner)).status, probe.times) == ("success", [0, 1, 2, 3, 4])


async def test_an_action_that_hangs_times_out_though_another_waits(project, probe, clock):
    result = await project.run("""
        steps:
          - timeout: 5
            steps:
              - {level: 1, action: probe, params: {seconds: 1000}}
              - {level: 1, action: probe, loop: [1, 2], rate: 1/h}
    """)
    assert ("timed out after 5 s" in result.error, clock()) == (True, 5)


async def test_a_hit_takes_nothing_and_a_retry_does(project, probe):
    limits(project, '[limits.a]\nrate = "1/s"')
    keys = "loop: [1, 1, 1, 2], limit: a, cache: true, retries: 1, retry_delay: 0"
    await project.run(
        f"steps: [{{action: probe, params: {{value: '{{{{ item }}}}', fails: 1}}, {keys}}}]"
    )
    assert (probe.calls, probe.times) == ([1, 1, 2, 2], [0, 1, 2, 3])


async def test_a_loop_that_stops_leaves_out_the_items_that_wait(project, probe):
    limits(project, '[limits.a]\nrate = "1/s"')
    probe.failing = {"1"}
    result = await project.run(
        "steps: [{%s, loop__ref: range(9), parallel: 9, limit: a}]" % (CALL % 0)
    )
    assert (probe.calls, result.steps["step_1"].counts["started"]) == ([0, 1], 2)


async def test_nested_loops_share_one_slot(project, probe):
    limits(project, "max_parallel = 1\n[limits.a]\nparallel = 1")
    inner = "{loop: [1, 2, 3], parallel: 3, rate: 9/s, limit: a, %s}" % (CALL % 1)
    text = f"steps: [{{loop: [1, 2, 3], as: n, parallel: 3, rate: 5/s, steps: [{inner}]}}]"
    assert ((await project.run(text)).status, len(probe.calls), probe.most) == ("success", 9, 1)


async def test_a_child_is_one_call_and_may_not_wait_for_itself(project, probe):
    limits(project, "[limits.a]\nparallel = 2\n[limits.b]")
    loop = "action: loop.range, params: {start: 1, end: 6, pipeline: c}, parallel: 6"
    text = "steps: [{" + loop + ", limit: %s}]"
    project.write("c.yaml", "steps: [{%s, limit: b}]" % (CALL % 1))
    assert ((await project.run(text % "a")).status, probe.most) == ("success", 2)
    assert "holds the limit 'b', so the two could wait" in (await project.run(text % "b")).error


async def test_map_takes_a_limit_and_a_function_for_its_cost(clock):
    async def now(_):
        return clock()

    async with (
        loopkit.Runtime(limits={"llm": {"cost": "4/s"}}) as runtime,
        runtime.map(now, ["ab", "abcd", "a"], parallel=3, limit="llm", cost=len) as rows,
    ):
        assert [row["output"] async for row in rows] == [0, 1, 2]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("limit: lmm", "limit: 'lmm' is not a limit in loopkit.toml. Did you mean 'llm'?"),
        ("limit: llm, cost: -1", "cost: -1 is not a number, 0 or more."),
        ("limit: llm, cost: 11", "is more than all that the limit 'llm' allows, 10/m."),
        ("cost: 2", "cost is counted against a limit, and this step has none."),
        ("limit: llm, steps: []", "it is for a step with an action. Move it inside."),
        ("suspend_when: 'true'", "suspend_when needs a loop"),
    ],
)
def test_the_check_refuses_what_could_never_hold(project, keys, problem):
    limits(project, '[limits.llm]\ncost = "10/m"')
    action = "" if "steps" in keys else "params: {output: a}, "
    assert problem in project.problems(f"steps: [{{{action}{keys}}}]")


@pytest.mark.parametrize(
    ("cost", "cause"), [(11, "more than all"), (-1, "0 or"), ("x", "cost: 'x'")]
)
async def test_a_cost_that_an_expression_gives_fails_its_item_alone(project, probe, cost, cause):
    limits(project, '[limits.llm]\ncost = "10/m"')
    keys = f"loop: [1, {cost}, 2], limit: llm, cost: '{{{{ item }}}}', on_error: finish"
    result = await project.run(f"steps: [{{{CALL % 0}, {keys}}}]")
    assert (probe.calls, cause in result.error) == ([1, 2], True)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("paralel = 2", "has the unknown key 'paralel'. Did you mean 'parallel'?"),
        ("parallel = 0", "parallel: 0 is not a whole number, 1 or more."),
        ("rate = 50", "rate: 50 is not a rate, such as 5/s"),
        ('cost = "0/m"', "cost: '0/m' is not a rate"),
    ],
)
def test_a_wrong_limit_is_named_with_its_line(project, line, problem):
    limits(project, f"[limits.a]\n[limits.crm]\n{line}")
    found = project.problems("steps: []")
    assert found.startswith("loopkit.toml:2:1: the limit 'crm'") and problem in found


def test_a_runtime_refuses_a_wrong_limit_at_once():
    with pytest.raises(loopkit.PipelineError, match="the limit 'a': rate: 'fast' is not a rate"):
        loopkit.Runtime(limits={"a": {"rate": "fast"}})


@pytest.mark.parametrize(
    "work",
    [
        "rate: 1/s, cache: true, %s",
        "limit: a, cache: true, %s",
        "steps: [{limit: a, %s}]",
        "steps: [{loop: ['{{ item }}'], limit: a, %s}]",
    ],
)
async def test_a_stop_leaves_out_the_items_that_wait_for_their_first_call(project, probe, work):
    limits(project, '[limits.a]\nrate = "1/s"')
    probe.failing = {"1"}
    result = await project.run(
        f"steps: [{{loop__ref: range(9), parallel: 9, {work % (CALL % 0)}}}]"
    )
    assert (result.status, "no 1" in result.error, probe.take()) == ("failure", True, [0, 1])
    probe.failing = set()
    assert ((await project.resume()).status, sorted(probe.calls)) == ("success", [*range(1, 9)])


async def test_items_of_one_limit_do_not_wait_for_those_of_another(project, probe):
    limits(project, '[limits.slow]\nrate = "1/m"\n[limits.fast]')
    keys = "loop: [slow, slow, fast, fast], parallel: 4, limit: '{{ item }}'"
    await project.run(f"steps: [{{{keys}, {CALL % 0}}}]")
    assert (probe.calls, probe.times) == (["slow", "fast", "fast", "slow"], [0, 0, 0, 60])


async def test_calls_that_wait_for_a_resource_do_not_go_out_together(project, clock):
    @asynccontextmanager
    async def connection():
        yield await asyncio.sleep(5)

    @loopkit.action("call")
    async def call(ctx):
        await ctx.resource(connection)
        return clock()

    project.plugins.append(call)
    result = await project.run("steps: [{action: call, loop: [1, 2, 3], parallel: 3, rate: 1/s}]")
    assert [row["output"] for row in result.steps["step_1"].data] == [5, 6, 7]


async def test_a_run_within_a_call_may_not_wait_for_the_limit_that_it_holds(probe):
    async with loopkit.Runtime(plugins=[probe], limits={"a": {"parallel": 1}, "b": {}}) as runtime:

        async def within(limit):
            return (await runtime.run({"steps": [{"action": "probe", "limit": limit}]})).error

        for outer, inner in ("ab", "ba", "aa"):
            async with runtime.map(within, [inner], limit=outer) as rows:
                [error] = [row["output"] async for row in rows]
            assert ("could wait for each other" in (error or "")) == (outer == inner)
