import asyncio
import dataclasses
from datetime import date

import pytest

import loopkit


def statuses(result):
    return {name: step.status for name, step in result.steps.items()}


async def test_handlers_run_after_a_failure_and_do_not_undo_it(project):
    result = await project.run("""
        steps:
          - {name: early, run_on: failure}
          - {name: bad, action: fail, params: {message: broken}}
          - {name: next}
          - {name: handler, run_on: failure, params: {output: "{{ steps.bad.error }}"}}
          - {name: tidy, run_on: always, params: {output: "{{ steps.next.status }}"}}
    """)
    assert (result.status, result.error, project.printed) == (
        "failure",
        "broken",
        ["broken", "skipped"],
    )
    assert statuses(result)["early"] == "skipped"


async def test_an_ignored_failure_of_a_plain_step_calls_no_handler(project):
    result = await project.run("""
        steps:
          - {name: bad, action: fail, on_error: ignore}
          - {name: handler, run_on: failure}
          - {name: next}
    """)
    assert result.status == "success"
    assert statuses(result) == {"bad": "failure", "handler": "skipped", "next": "success"}
    assert project.events[-1].ignored == 1


async def test_a_level_runs_at_once_and_its_failure_is_not_earlier_for_itself(
    project, probe, clock
):
    result = await project.run("""
        steps:
          - {level: 2, name: late}
          - {level: 1, action: fail}
          - {level: 1, name: slow, action: probe, params: {seconds: 5}}
          - {level: 1, name: slower, action: probe, params: {seconds: 7}}
          - {level: 1, name: handler, run_on: failure}
    """)
    assert clock() == 7
    assert [statuses(result)[name] for name in ("late", "slower", "handler")] == [
        "skipped", "success", "skipped",
    ]  # fmt: skip


async def test_a_group_leaves_its_steps_and_variables_visible(project):
    await project.run("""
        steps:
          - name: group
            steps:
              - {name: inner, params: {output: 1}}
              - {action: vars.set, params: {x: 2}}
            output: 3
          - {condition: false, steps: [{name: never}]}
          - params:
              output: "{{ steps.inner.data }}{{ x }}{{ steps.group.data }} {{ steps.never.status }}"
    """)
    assert project.printed == ["1", "123 skipped"]


async def test_a_retried_group_has_fresh_copies_and_its_shared_writes_count_once(project, probe):
    result = await project.run("""
        vars: {copied: 0, total: {default: 0, shared: true}}
        steps:
          - retries: 2
            steps:
              - {action: vars.set, params: {copied: "{{ copied + 1 }}", total: "{{ total + 1 }}"}}
              - {action: probe, params: {fails: 2}}
        output: "{{ [copied, total] }}"
    """)
    assert result.output == [1, 1]


async def test_a_retried_child_has_the_same_id_and_empty_records(project, probe):
    project.write("child.yaml", """
        steps:
          - {action: file.write, params: {record: "try{{ iteration.attempt }}", text: x}}
          - {action: probe, params: {value__ref: run.id, fails: 1}}
    """)  # fmt: skip
    result = await project.run("""
        steps:
          - {action: pipeline.run, params: {pipeline: child}, retries: 1}
          - {loop: [x], retries: 1, steps: [{action: pipeline.run, params: {pipeline: child}}]}
    """)
    assert result.status == "success"
    assert probe.calls[0] == probe.calls[1] != probe.calls[2] == probe.calls[3]
    assert [file.name for file in project.state.rglob("try*")] == ["try2", "try2"]


async def test_run_names_are_the_same_in_children(project):
    project.write(
        "child.yaml", 'output: "{{ [run.parent_id, run.pipeline, run.today, run.started] }}"'
    )
    result = await project.run("""
        steps: [{name: c, action: pipeline.run, params: {pipeline: child}}]
        output: "{{ steps.c.data }}"
    """)
    assert result.output == [result.id, "child", date.today(), result.started]


async def test_the_deepest_allowed_chain_runs_and_can_be_cancelled(project, probe):
    project.write("loopkit.toml", "max_depth = 100")
    text = """
        vars: {n: 0, seconds: 0}
        steps:
          - steps:
              - condition: n > 0
                loop: [1, 2]
                where: item == 1
                parallel: 2
                timeout: 50
                steps: [{action: pipeline.run, params: {pipeline: p, set: {n: "{{ n - 1 }}"}}}]
          - {action: probe, params: {seconds__ref: seconds}}
    """
    assert (await project.run(text, n=100)).status == "success"
    assert "timed out" in (await project.run(text, n=100, seconds=99)).error
    assert "max_depth" in (await project.run(text, n=101)).error


async def test_passing_max_depth_runs_no_handler(project):
    result = await project.run("""
        steps:
          - {action: pipeline.run, params: {pipeline: p}, on_error: ignore, retries: 3}
          - {run_on: always, params: {output: handler}}
    """)
    assert (result.status, project.printed) == ("failure", [])


@pytest.mark.parametrize(
    ("raised", "message"),
    [
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "CancelledError"),
        (TimeoutError("mine"), "TimeoutError: mine"),
        (ExceptionGroup("many", [KeyError("one")]), "KeyError: 'one'"),
    ],
)
async def test_whatever_an_action_raises_fails_only_its_attempt(project, raised, message):
    @loopkit.action("raise")
    async def raising():
        raise raised

    project.plugins.append(raising)
    result = await project.run(
        "steps: [{action: raise, timeout: 9}, {run_on: failure, params: {output: on}}]"
    )
    assert (result.error, project.printed) == (message, ["on"])


async def test_results_are_plain_data_or_fail_without_a_retry(project):
    point, calls = dataclasses.make_dataclass("Point", ["x"]), []

    @loopkit.action("give")
    async def give(kind: str):
        calls.append(kind)
        return {"point": [point((1, 2))], "object": object()}[kind]

    project.plugins.append(give)
    result = await project.run("""
        steps:
          - {name: good, action: give, params: {kind: point}}
          - {action: give, params: {kind: object}, retries: 3}
    """)
    assert (result.steps["good"].data, calls) == ([{"x": [1, 2]}], ["point", "object"])
    assert "not plain data" in result.error


async def test_a_named_loop_keeps_results_and_run_on_within_one_pass(project):
    result = await project.run("""
        loops:
          firms: {description: Firms, query: select 1 union select 2, on_error: finish}
        steps:
          - {in_loop: firms, level: 1, name: load, action: fail, condition: item.value == 1}
          - {in_loop: firms, level: 2, params: {output: "closed {{ item.column1 }}"}}
          - {in_loop: firms, level: 2, run_on: failure, params: {output: "undone ${item.value}"}}
    """)
    assert project.printed == ["undone 1", "closed 2"]
    assert result.steps["firms"].counts["failed"] == 1


async def test_a_stopped_trigger_still_has_a_row_for_each_input_row(project):
    project.write("child.yaml", "steps: [{action: fail}]")
    result = await project.run("""
        steps:
          - {name: t, action: pipeline.trigger, params: {pipeline: child, rows: [1, 2]},
             on_error: stop}
    """)
    assert [(row["status"], row["startTime"] is None) for row in result.steps["t"].data] == [
        ("failure", False), ("skipped", True),
    ]  # fmt: skip


async def test_a_trigger_guards_only_the_rows_within_max_triggers(project):
    project.write("child.yaml", "output: 1")
    result = await project.run("""
        steps:
          - name: t
            action: pipeline.trigger
            params: {pipeline: child, rows: "{{ range(5) }}", max_triggers: 2}
            max_iterations: 2
    """)
    assert result.steps["t"].counts == {
        "total": 5,
        "started": 2,
        "succeeded": 2,
        "failed": 0,
        "skipped": 3,
    }


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("action: loop.range, params: {start: 1, end: 5, step: -1}", "leads from start 1 away"),
        ("action: loop.range, params: {start: 1, end: 99999999999999999999}", "max_iterations"),
        ("action: loop.rows, params: {rows: [{a: 1}], test_column: b}", "no column 'b'"),
    ],
)
async def test_a_wrong_source_fails_before_its_first_item(project, step, cause):
    result = await project.run(f"steps: [{{{step}, steps: [{{params: {{output: ran}}}}]}}]")
    assert (cause in result.error, project.printed) == (True, [])


async def test_an_inline_table_takes_lists_or_mappings(project):
    result = await project.run("""
        steps: [{name: t, action: table.inline, params: {columns: [a, b], rows: [[1, 2], {b: 3}]}}]
    """)
    assert result.steps["t"].data == [{"a": 1, "b": 2}, {"a": None, "b": 3}]
    assert "row 1 has 1 cells" in project.problems(
        "steps: [{action: table.inline, params: {columns: [a, b], rows: [[1]]}}]"
    )


async def test_a_groups_timeout_leaves_each_member_a_result(project, probe):
    result = await project.run("""
        steps:
          - timeout: 1
            on_error: ignore
            steps: [{name: slow, action: probe, params: {seconds: 5}}, {name: next}]
        output: "{{ [steps.slow.status, steps.next.status] }}"
        """)
    assert result.output == ["failure", "skipped"]


def test_a_dry_run_makes_no_folder_and_passes_a_guard_that_it_cannot_judge(project):
    text = """
        steps:
          - {name: s, action: shell.run, params: {command: "ls {{ run.records }}"}}
          - {action: fail, condition: steps.s.data.stdout}
          - {params: {output: later}}
    """
    project.write("p.yaml", text)
    done = project.cli("run", "p.yaml", "--dry-run")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "later")
    assert not project.state.exists()
