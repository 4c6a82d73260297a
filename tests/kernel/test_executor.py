"""Each of the executor's keys, on a virtual clock."""

import os
from itertools import pairwise

import pytest

import loopkit


async def loop(project, items, keys="", params='value: "{{ item }}"'):
    """Run `probe` over some items, as the step `l`."""
    pause = "" if "pause" in keys else "pause: 0, "
    step = f"{{name: l, action: probe, params: {{{params}}}, loop: {items}, {pause}{keys}}}"
    result = await project.run(
        f"steps: [{step}, {{name: after, action: sleep, params: {{seconds: 0}}}}]"
    )
    return result, result.steps["l"]


def column(step, name):
    return [row[name] for row in step.data]


async def test_rows_are_in_input_order_with_every_column(project, probe):
    _, step = await loop(
        project, [3, 1, 2], "parallel: 3", "value__ref: item * 2, seconds__ref: item"
    )
    assert [(r["index"], r["item"], r["output"]) for r in step.data] == [
        (1, 3, 6),
        (2, 1, 2),
        (3, 2, 4),
    ]
    assert list(step.data[0]) == [
        "index", "item", "status", "attempts", "output", "error", "run_id", "started", "ended",
    ]  # fmt: skip
    assert step.counts == {"total": 3, "started": 3, "succeeded": 3, "failed": 0, "skipped": 0}


async def test_a_free_worker_takes_the_next_item(project, probe):
    await loop(project, [5, 1, 1, 1, 1], "parallel: 2", "seconds__ref: item")
    assert (probe.times, probe.most) == ([0, 0, 1, 2, 3], 2)


async def test_auto_is_twice_the_processors(project, probe):
    await loop(project, '"{{ range(999) }}"', "parallel: auto", "seconds: 1")
    assert probe.most == 2 * os.cpu_count()


async def test_the_default_pause_is_announced_once_and_none_follows_the_last(project, probe, clock):
    await project.run("steps: [{action: probe, loop: [a, b, c]}]")
    assert (probe.times, clock()) == ([0, 1, 2], 2)
    assert sum("pause" in line for line in project.logged()) == 1


@pytest.mark.parametrize("key", ["parallel: 1", "rate: 1000000/s"])
async def test_parallel_or_rate_takes_the_default_pause_away(project, probe, clock, key):
    await project.run(f"steps: [{{action: probe, loop: [a, b, c], {key}}}]")
    assert clock() < 0.01


async def test_each_worker_pauses_but_not_for_skipped_items(project, probe):
    await loop(project, [1, 2, 0, 0, 3, 4], "pause: 10, parallel: 2, where: item")
    assert probe.times == [0, 0, 10, 10]


async def test_retry_delays_double_with_jitter_up_to_a_minute(project, probe):
    _, step = await loop(project, ["x"], "retries: 8, retry_delay: 2", "fails: 8")
    waits = [later - earlier for earlier, later in pairwise(probe.times)]
    assert all(2 * 2**n <= wait <= 2.5 * 2**n for n, wait in enumerate(waits[:4]))
    assert waits[5:] == pytest.approx([60, 60, 60])
    assert column(step, "attempts") == [9]
    assert len(set(probe.keys)) == 1


async def test_an_action_can_name_the_wait_or_refuse_a_retry(project, probe, clock):
    @loopkit.action("busy")
    async def busy(ctx):
        raise loopkit.ActionError("busy", retry=ctx.attempt == 1, retry_after=90)

    project.plugins.append(busy)
    result = await project.run("steps: [{name: l, loop: [x], retries: 5, steps: [{action: busy}]}]")
    assert (column(result.steps["l"], "attempts"), clock()) == ([2], 90)


async def test_a_fault_in_the_pipeline_is_not_retried(project, probe):
    _, step = await loop(project, ["x"], "retries: 3", 'value: "{{ nope }}"')
    assert column(step, "attempts") == [1]
    assert "unknown name 'nope'" in step.error


async def test_keys_may_differ_by_item(project, probe):
    keys = 'retries: "{{ item }}", on_error: finish'
    _, step = await loop(project, [0, 2], keys, "fails: 9")
    assert column(step, "attempts") == [1, 3]


async def test_a_timeout_ends_one_attempt(project, probe):
    keys = "timeout: 5, retries: 1, retry_delay: 0, on_error: finish"
    _, step = await loop(project, [99, 4], keys, "seconds__ref: item")
    assert probe.times == [0, 5, 10]
    assert column(step, "status") == ["failure", "success"]
    assert "timed out after 5 s" in step.error


async def test_waiting_for_a_slot_is_not_part_of_a_timeout(project, probe, clock):
    project.write("loopkit.toml", "max_parallel = 2")
    result = await project.run("""
        steps:
          - loop: "{{ range(6) }}"
            parallel: 6
            timeout: 9
            steps: [{action: probe, params: {seconds: 4}}, {action: probe, params: {seconds: 4}}]
    """)
    assert (result.status, probe.most, clock()) == ("success", 2, 24)


async def test_a_timeout_still_counts_time_spent_holding_a_slot(project, probe):
    project.write("loopkit.toml", "max_parallel = 1")
    _, step = await loop(project, [3, 9], "parallel: 2, timeout: 5", "seconds__ref: item")
    assert column(step, "status") == ["success", "failure"]


async def test_rate_spaces_every_attempt(project, probe):
    await loop(project, [1, 2], "rate: 30/m, parallel: 2, retries: 1, retry_delay: 0", "fails: 1")
    assert probe.times == [0, 2, 4, 6]


async def test_rate_on_a_plain_step_holds_across_children(project, probe):
    project.write("child.yaml", "steps: [{action: probe, rate: 2/s}]")
    await project.run(
        "steps: [{action: loop.range, params: {start: 1, end: 4, pipeline: child}, parallel: 4}]"
    )
    assert probe.times == [0, 0.5, 1, 1.5]


async def test_stop_lets_running_items_finish_and_starts_no_more(project, probe):
    probe.failing = {"1"}
    result, step = await loop(
        project, [5, 1, 2, 2], "parallel: 2", "value__ref: item, seconds__ref: item"
    )
    assert column(step, "status") == ["success", "failure"]
    assert step.counts == {"total": 4, "started": 2, "succeeded": 1, "failed": 1, "skipped": 0}
    assert (result.status, result.steps["after"].status) == ("failure", "skipped")


async def test_stop_does_not_wait_for_workers_that_the_rate_holds_back(project, probe, clock):
    probe.failing = {"1"}
    await loop(project, [1, 2, 3, 4], "parallel: 4, rate: 1/h", "value__ref: item, seconds: 1")
    assert (probe.calls, clock()) == ([1], 1)


@pytest.mark.parametrize(
    ("keys", "calls", "step_status", "run_status"),
    [
        ("on_error: stop", 2, "failure", "failure"),
        ("on_error: finish", 5, "failure", "failure"),
        ("on_error: ignore", 5, "failure", "success"),
        ("condition: true", 5, "failure", "success"),
        ("tolerate: 1", 4, "failure", "failure"),
        ("tolerate: 2", 5, "success", "success"),
        ("tolerate: 39%", 4, "failure", "failure"),
        ("tolerate: 40%", 5, "success", "success"),
        ("tolerate: 40%, where: item != 5", 4, "failure", "failure"),
    ],
)
async def test_what_failures_do(project, probe, keys, calls, step_status, run_status):
    probe.failing = {"2", "4"}
    result, step = await loop(project, [1, 2, 3, 4, 5], keys)
    assert (len(probe.calls), step.status, result.status) == (calls, step_status, run_status)


async def test_a_share_of_a_source_without_a_length_is_judged_at_the_end(project, probe):
    probe.failing = {"0", "1"}
    _, step = await loop(project, "\"{{ range(10) | reject('none') }}\"", "tolerate: 20%")
    assert (step.status, step.counts["total"]) == ("success", 10)


async def test_ignore_covers_neither_a_guard_nor_a_broken_source(project, probe):
    result, step = await loop(project, [1, 2, 3], "max_iterations: 2, on_error: ignore")
    assert (result.status, probe.calls) == ("failure", [])
    assert "max_iterations" in step.error
    source = "\"{{ ['1', 'x'] | map('from_json') }}\""
    result, step = await loop(project, source, "on_error: ignore, tolerate: 9")
    assert (result.status, probe.calls, column(step, "status")) == ("failure", [1], ["success"])


async def test_a_source_without_a_length_fails_only_past_its_guard(project, probe):
    source = "\"{{ range(3) | reject('none') }}\""
    assert (await loop(project, source, "max_iterations: 3"))[1].status == "success"
    _, step = await loop(project, source, "max_iterations: 2")
    assert (step.status, column(step, "item")) == ("failure", [0, 1])


async def test_items_are_drawn_only_as_workers_come_free(project, probe):
    drawn = []

    @loopkit.loop_action("endless")
    async def endless():
        while True:
            drawn.append(len(probe.calls))
            yield len(drawn)

    project.plugins.append(endless)
    probe.failing = {"7"}
    await project.run("""
        steps:
          - action: endless
            parallel: 3
            steps: [{action: probe, params: {value__ref: item, seconds: 1}}]
    """)
    assert len(drawn) == len(probe.calls) <= 9


async def test_where_gives_skipped_rows_and_its_error_fails_one_row(project, probe):
    _, step = await loop(project, [2, 0, 1], "where: 2 / item > 1, on_error: finish")
    assert column(step, "status") == ["skipped", "failure", "success"]


async def test_stop_when_is_asked_before_an_item_and_until_after(project, probe):
    _, step = await loop(project, [1, 2, 3], "stop_when: item == 3")
    assert (probe.take(), step.status, len(step.data)) == ([1, 2], "success", 2)
    await loop(project, [1, 2, 3], "until: output == 2")
    assert probe.take() == [1, 2]


async def test_stop_when_is_refused_where_an_expression_makes_the_loop_parallel(project, probe):
    _, step = await loop(project, [1, 2], 'stop_when: "false", parallel: "{{ 1 + 1 }}"')
    assert (probe.calls, "stop_when" in step.error) == ([], True)


async def test_previous_is_the_last_row_that_ran(project, probe):
    value = 'value: "{{ iteration.previous.item if iteration.previous }}"'
    await loop(project, ["a", "b", "c"], "where: item != 'b'", value)
    assert probe.take() == [None, "a"]
    await loop(project, ["a", "b", "c"], "parallel: 2", value)
    assert probe.take() == [None] * 3


async def test_a_failure_is_logged_with_its_key_or_its_item(project, probe):
    await loop(project, "[{id: 7, big: text}]", "key: item.id", "fails: 1")
    await loop(project, "[{id: 7}]", "as: shop", "fails: 1")
    assert [line.partition(": ")[2] for line in project.warnings] == [
        "item 1 of 'l' (7) failed: RuntimeError: no None",
        """item 1 of 'l' ({"id": 7}) failed: RuntimeError: no None""",
    ]


async def test_silent_keeps_prints_for_the_log(project):
    project.write("child.yaml", "steps: [{params: {output: hush}}]")
    result = await project.run(
        "steps: [{name: t, action: pipeline.trigger, params: {pipeline: child}, silent: true}]"
    )
    assert (project.printed, result.steps["t"].data[0]["logs"]) == ([], ["hush"])


async def test_verbosity_decides_what_a_console_need_show(project):
    project.write("child.yaml", "steps: [{params: {output: x}, loop: []}]")
    shown = {}
    for verbosity in ("silent", "normal", "children"):
        project.events.clear()
        await project.run(f"""
            steps: [{{action: loop.rows, params: {{rows: [1], pipeline: child}},
               verbosity: {verbosity}}}]
        """)
        logged = [event for event in project.events if isinstance(event, loopkit.Logged)]
        shown[verbosity] = sum(not event.quiet for event in logged)
    assert shown == {"silent": 0, "normal": 1, "children": 3}


async def test_fail_when_judges_each_iteration(project, probe):
    _, step = await loop(project, [1, 2], "fail_when: output > 1")
    assert column(step, "status") == ["success", "failure"]


@pytest.mark.parametrize("value", ["abc", 5, None])
async def test_text_a_number_or_null_is_no_source(project, value):
    result = await project.run("vars: {v: null}\nsteps: [{loop__ref: v}]", v=value)
    assert "not a list, table or mapping" in result.error


async def test_a_condition_that_needs_an_item_points_to_where(project):
    result = await project.run("steps: [{loop: [1], condition: item > 0}]")
    assert "use where" in result.error
