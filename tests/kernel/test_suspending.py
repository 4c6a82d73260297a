"""`suspend_when`, draining, `run_on: finally` and `adjust`, on the virtual clock."""

import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

import loopkit
from loopkit._runtime.arguments import new_request, of_pipeline

BUDGET = """
    vars: {budget: 10, wide: 4, label: a, spent: {default: 0, shared: true}}
    steps:
      - name: l
        loop__ref: range(40)
        parallel: "{{ wide }}"
        suspend_when: spent >= budget
        steps:
          - {action: probe, params: {value: "{{ label }}{{ item }}", seconds: 1}}
          - {action: vars.set, params: {spent: "{{ spent + 1 }}"}}
      - {run_on: always, action: probe, params: {value: always}}
    output: "{{ spent }}"
"""
LOOP = (
    "{name: l, action: probe, params: {value: '{{ item }}', seconds: 2}, loop__ref: range(%d), %s}"
)
TIDY = "{run_on: finally, action: probe, params: {value: tidy, seconds: 10}}"


@pytest.fixture
def started(project, probe):
    """Start some steps, and give the run's handle after a second."""

    @asynccontextmanager
    async def start(*steps):
        project.write("p.yaml", f"steps: [{', '.join(steps)}]")
        async with project.runtime() as runtime:
            handle = runtime._host.start(of_pipeline(new_request(), runtime._host.projects, "p"))
            await asyncio.sleep(1)
            yield handle
            await handle.result()

    return start


async def test_a_budget_suspends_the_run_and_a_larger_one_lets_it_go_on(project, probe):
    result = await project.run(BUDGET)
    counts, paid = result.steps["l"].counts, len(probe.calls)
    assert (result.status, counts["started"], counts["succeeded"]) == ("suspended", paid, paid)
    assert 10 <= paid < 14 and "where budget is 10 and spent is 10" in result.error
    assert ((await project.resume()).status, len(probe.calls)) == ("suspended", paid)
    assert (await project.resume(vars={"budget": 20, "wide": 1})).status == "suspended"
    assert ((await project.resume()).status, len(probe.calls)) == ("suspended", 20)
    assert (await project.resume(vars={"budget": 99})).output == 40
    assert sorted(probe.calls) == sorted(["always", *(f"a{n}" for n in range(40))])


@pytest.mark.parametrize(
    "reader",
    [
        "{params: {output: '{{ budget }}'}}",
        "{params: {output: '{{ vars }}'}}",
        "{action: pipeline.run, params: {pipeline: reads}}",
        "{action: pipeline.run, params: {pipeline: '{{ label }}'}}",
        "{action: peek}",
    ],
)
async def test_a_variable_that_work_may_read_cannot_be_changed(project, probe, reader):
    @loopkit.action("peek")
    def peek(ctx):
        return ctx.vars["budget"]

    project.plugins.append(peek)
    project.write("reads.yaml", "output: '{{ budget }}'")
    project.write("a.yaml", "output: '{{ budget }}'")
    await project.run(BUDGET.replace("    steps:\n", f"    steps:\n      - {reader}\n", 1))
    with pytest.raises(loopkit.PipelineError, match="'budget' had another value"):
        await project.resume(vars={"budget": 99})


def test_a_sum_that_suspend_when_could_never_see_is_refused(project, probe):
    text = BUDGET.replace("{default: 0, shared: true}", "0")
    assert "own copy of 'spent', which suspend_when never sees" in project.problems(text)


async def test_failures_in_a_row_suspend_a_loop_that_would_try_all(project, probe):
    probe.failing = {str(n) for n in (1, 2, 4, 5, 6, 7, 8)}
    keys = "pause: 0, on_error: finish, suspend_when: iteration.failures_in_a_row >= 3"
    assert (await project.run(f"steps: [{LOOP % (9, keys)}]")).status == "suspended"
    probe.failing = set()
    assert probe.take() == [*range(7)]
    assert ((await project.resume()).status, probe.calls) == ("success", [1, 2, 4, 5, 6, 7, 8])


async def test_an_item_that_was_taken_from_its_source_is_not_lost(project, probe):
    queue = [*range(6)]

    @loopkit.loop_action("loop.queue", read_only=False)
    async def take():
        while queue:
            yield queue.pop(0)

    project.plugins.append(take)
    keys = "action: loop.queue, suspend_when: item == stop"
    steps = "[{action: probe, params: {value: '{{ item }}'}}]"
    await project.run(f"{{vars: {{stop: 2}}, steps: [{{{keys}, steps: {steps}}}]}}")
    assert (await project.resume(vars={"stop": -1})).status == "success"
    assert sorted(probe.calls) == [*range(6)]


async def test_a_suspension_interrupts_each_wait_and_keeps_what_is_in_flight(started, probe, clock):
    waits = ["rate: 1/h", "pause: 3600", "retries: 1, retry_delay: 3600"]
    loops = [(LOOP % (2, f"level: 1, {it}")).replace("name: l, ", "") for it in waits]
    loops[2] = loops[2].replace("seconds: 2", "fails: 1")
    async with started(*loops) as handle:
        handle.suspend()
    result = await handle.result()
    assert (result.status, probe.calls, clock()) == ("suspended", [0, 0, 0], 2)
    assert [it.counts["succeeded"] for it in result.steps.values()] == [1, 1, 0]


async def test_a_suspension_does_not_wait_for_a_silent_source(project, started, clock):
    @loopkit.loop_action("loop.silent")
    async def silent():
        yield await asyncio.Future()

    project.plugins.append(silent)
    async with started("{action: loop.silent, steps: []}") as handle:
        handle.suspend()
    assert ((await handle.result()).status, clock()) == ("suspended", 2)


async def test_an_action_cannot_take_its_childs_suspension_for_a_failure(project, started, probe):
    @loopkit.action("forgiving", runs_child=True)
    async def forgiving(ctx):
        try:
            return await ctx.run_child()
        except Exception:
            return None

    project.plugins.append(forgiving)
    project.write("c.yaml", f"steps: [{LOOP % (2, 'pause: 0')}]")
    async with started("{action: forgiving, params: {pipeline: c}}") as handle:
        handle.suspend()
    assert ((await project.resume()).status, probe.calls) == ("success", [0, 1])


@pytest.mark.parametrize(("grace", "kept", "end"), [(5, 3, 12), (0.5, 0, 11.5)])
async def test_a_drain_keeps_what_ends_in_its_grace(
    project, started, probe, clock, grace, kept, end
):
    always = "{run_on: always, action: probe, params: {value: always}}"
    async with started(LOOP % (5, "parallel: 3"), always, TIDY) as handle:
        handle.interrupt(signal.SIGTERM, grace)
    result = await handle.result()
    assert (result.status, result.steps["l"].counts["succeeded"]) == ("cancelled", kept)
    assert (probe.take(), clock()) == ([0, 1, 2, "tidy"], end)
    await project.resume()
    assert probe.calls == [*range(kept, 5), "always", "tidy"]


async def test_a_failure_during_a_drain_is_not_ignored_for_good(project, started, probe):
    probe.failing = {"0"}
    async with started(LOOP % (1, "on_error: ignore")) as handle:
        handle.interrupt(signal.SIGTERM, 5)
    probe.failing = set()
    assert (await project.resume()).steps["l"].counts["succeeded"] == 1


async def test_a_second_signal_stops_the_work_and_then_the_clean_up(started, probe, clock):
    async with started(LOOP % (1, ""), TIDY) as handle:
        for _ in range(3):
            handle.interrupt(signal.SIGTERM, 5)
            await asyncio.sleep(0.25)
    assert (probe.calls, probe.times, clock()) == ([0, "tidy"], [0, 1.25], 1.75)
    assert (await handle.result()).steps["step_2"].status == "cancelled"


async def test_a_clean_up_that_has_begun_is_not_cut_short_or_repeated(project, started, probe):
    async with started("{run_on: finally, steps: [%s]}" % (LOOP % (3, "pause: 1"))) as handle:
        handle.interrupt(signal.SIGTERM, 0)
    assert ((await handle.result()).status, probe.take()) == ("cancelled", [0, 1, 2])
    assert project.warnings == ["waiting for a finally step. To stop now, send another signal."]
    assert ((await project.resume()).status, probe.calls) == ("success", [])


async def test_clean_ups_run_from_the_inside_out_and_see_the_steps_not_reached(started, probe):
    def tidy(value):
        return f"{{run_on: finally, action: probe, params: {{value: '{value}'}}}}"

    item = "{{loop: [a], steps: [{{action: sleep, params: {{seconds: 9}}}}, {}]}}".format(
        tidy("{{ item }}")
    )
    later = "{{name: later, steps: [{}]}}".format(tidy("never begun"))
    async with started(item, later, tidy("{{ steps.later.status }}")) as handle:
        handle.cancel()
    assert probe.calls == ["a", "skipped"]


@pytest.mark.parametrize("first", ["{action: fail}", "{action: sleep, params: {seconds: 99}}"])
async def test_finally_follows_a_failure_and_a_timeout(project, probe, first):
    result = await project.run(f"steps: [{{timeout: 1, steps: [{first}, {TIDY}]}}]")
    assert (result.status, probe.calls) == ("failure", ["tidy"])


async def test_adjust_widens_and_narrows_a_loop_and_a_resume_keeps_that(project, started, probe):
    async with started(LOOP % (20, "parallel: 1")) as handle:
        handle.adjust(None, {"parallel": "4"})
        await asyncio.sleep(1.5)
        handle.adjust("l", {"parallel": "2"})
        await asyncio.sleep(2)
        handle.suspend()
    assert probe.times == [0, 1, 1, 1, 2, 3, 4]
    probe.most = 0
    assert ((await project.run("p")).status, probe.most) == ("success", 1)
    probe.most = 0
    assert ((await project.resume(run_id=handle.id)).status, probe.most) == ("success", 2)


@pytest.mark.parametrize("loop", ["action: probe", "steps: [{action: probe}]"])
async def test_adjust_changes_the_rate_of_the_items_that_are_waiting(started, probe, loop):
    async with started(f"{{loop: [1, 2, 3], parallel: 3, rate: 1/h, {loop}}}") as handle:
        assert "held back by the rate of 'step_1': 1/h, 2 waiting" in handle.holds()
        handle.adjust(None, {"rate": "1/s"})
    assert [round(it, 1) for it in probe.times] == [0, 1, 2]


@pytest.mark.parametrize(
    ("keys", "name", "problem"),
    [
        ("until: output == 9", None, "until needs one item at a time"),
        ("where: not iteration.previous", None, "iteration.previous needs one item at a time"),
        ("pause: 0", "k", "'k' is not a top-level loop of p. Choose from: l."),
    ],
)
async def test_adjust_refuses_what_would_change_the_result(started, probe, keys, name, problem):
    async with started(LOOP % (3, keys)) as handle:
        with pytest.raises(loopkit.PipelineError, match=problem):
            handle.adjust(name, {"parallel": "3"})
    assert probe.most == 1


async def test_a_set_up_that_runs_again_is_cleaned_up_again(project, probe):
    probe.failing = {"later"}
    await project.run("""
        steps:
          - {action: probe, params: {value: up}, rerun: true}
          - {action: probe, params: {value: down}, run_on: finally}
          - {action: probe, params: {value: later}}
    """)
    await project.resume()
    assert probe.calls == ["up", "down", "later"] * 2


async def test_a_clean_up_uses_up_no_outer_timeout(project, probe):
    assert (await project.run(f"steps: [{{timeout: 1, steps: [{TIDY}]}}]")).status == "success"


def test_a_clean_up_that_fails_is_not_hidden_by_the_exit_code_of_limit(project):
    steps = "[{loop: [1, 2], params: {output: a}}, {run_on: finally, action: fail}]"
    project.write("p.yaml", f"steps: {steps}")
    assert project.cli("run", "p.yaml", "--limit", "1").returncode == 1


async def test_the_reason_holds_no_part_of_a_long_secret(project, probe):
    text = f"{{vars: {{token: {{secret: true}}}}, steps: [{LOOP % (1, 'suspend_when: token')}]}}"
    result = await project.run(text, token="hunter2" * 50)
    assert (result.status, "hunter2" in result.error) == ("suspended", False)
