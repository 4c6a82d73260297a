import asyncio
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import loopkit

ROWS = """
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - name: l
        action: loop.rows
        params: {rows__ref: steps.t.data, counter: n}
        %s
        steps:
          - {action: probe, params: {value: "first {{ name }}"}}
          - {action: probe, params: {value: "{{ name }}"}}
        output: "{{ name }}{{ n }}"
"""


def outputs(result):
    return [row["output"] for row in result.steps["l"].data]


async def fail_then_mend(project, probe, text, *failing):
    probe.failing = {str(value) for value in failing}
    result = await project.run(text)
    probe.failing = set()
    probe.take()
    return result


async def test_resume_matches_items_by_content_after_reordering(project, probe):
    project.write("t.csv", "name,x\nann,1\nann,1\nbob,1\ncy,1\ngone,1")
    await fail_then_mend(project, probe, ROWS % "on_error: finish", "bob")
    project.write("t.csv", "x,name\n1,cy\n1,new\n1,ann\n1,bob\n1,ann\n1,ann")
    result = await project.resume()
    assert probe.take() == ["first new", "new", "bob", "first ann", "ann"]
    assert outputs(result) == ["cy4", "new6", "ann1", "bob3", "ann2", "ann7"]
    assert [row["index"] for row in result.steps["l"].data] == [1, 2, 3, 4, 5, 6]


async def test_an_item_that_left_and_came_back_is_not_done_twice(project, probe):
    project.write("t.csv", "name\nann\nbob")
    await fail_then_mend(project, probe, ROWS % "", "bob")
    project.write("t.csv", "name\nbob")
    probe.failing = {"bob"}
    assert outputs(await project.resume()) == [None]
    project.write("t.csv", "name\nbob\nann")
    probe.failing = set()
    assert outputs(await project.resume()) == ["bob2", "ann1"]
    assert probe.take() == ["bob", "bob"]


async def test_a_keyed_item_whose_content_changed_starts_afresh_unless_it_succeeded(project, probe):
    project.write("t.csv", "id,name\n1,ann\n2,b0b")
    await fail_then_mend(project, probe, ROWS % "key: id", "b0b")
    before = probe.keys[-1]
    project.write("t.csv", "id,name\n1,Ann\n2,bob")
    assert outputs(await project.resume()) == ["ann1", "bob2"]
    assert probe.take() == ["first bob", "bob"]
    assert probe.keys[-1] != before


async def test_a_mended_row_that_fails_again_replaces_the_old_one(project, probe):
    project.write("t.csv", "name\nb0b\ncy")
    await fail_then_mend(project, probe, ROWS % "", "b0b")
    project.write("t.csv", "name\nb1b\ncy")
    probe.failing = {"b1b"}
    rows = (await project.resume()).steps["l"].data
    assert [row["item"] for row in rows] == [{"name": "b1b"}]


async def test_the_idempotency_key_outlives_a_resume_and_a_move(project, probe):
    project.write("t.csv", "name\nann\nbob")
    await fail_then_mend(project, probe, ROWS % "", "bob")
    project.write("t.csv", "name\nbob\nann")
    await project.resume()
    assert probe.keys[-1] == probe.keys[-2]
    assert len(set(probe.keys)) == 4


async def test_where_and_conditions_are_not_asked_again_for_what_had_started(project, probe):
    text = """
        steps:
          - condition: not ('closed' | exists)
            loop: [a, b, c]
            pause: 0
            where: not ('closed' | exists)
            stop_when: "'closed' | exists"
            action: probe
            params: {value__ref: item}
    """
    await fail_then_mend(project, probe, text, "b")
    project.write("closed", "")
    assert (await project.resume()).status == "success"
    assert probe.take() == ["b"]


async def test_a_condition_that_broke_is_asked_again(project, probe):
    text = "steps: [{name: l, condition: %s, loop: [a], action: probe}]"
    await project.run(text % "typo")
    project.write("p.yaml", text % "1 > 2")
    assert (await project.resume()).steps["l"].status == "skipped"


async def test_a_skipped_step_stays_skipped_unless_it_is_mended(project, probe):
    text = """
        steps:
          - {name: a, condition: "'flag' | exists", action: probe, params: {value: a}}
          - {name: b, condition: %s, action: probe, params: {value: b}}
          - {name: c, action: probe, params: {value: c}}
    """
    await fail_then_mend(project, probe, text % "false", "c")
    project.write("flag", "")
    project.write("p.yaml", text % "true")
    await project.resume()
    assert probe.take() == ["b", "c"]
    assert "p.yaml has changed" in project.warnings[-1]


async def test_a_resume_does_not_page_past_the_item_that_ended_the_loop(project, probe):
    text = """
        vars: {n: {default: 0, shared: true}}
        steps:
          - action: loop.range
            params: {start: 1}
            on_error: finish
            until: n == 3 and item == 3
            steps:
              - {action: probe, params: {value__ref: item}}
              - {action: vars.set, params: {n: "{{ n + 1 + (item == 2) }}"}}
    """
    await fail_then_mend(project, probe, text, 1)
    assert (await project.resume()).status == "success"
    assert probe.take() == [1]


async def test_handlers_start_afresh_and_the_failed_loop_goes_on(project, probe):
    text = """
        steps:
          - {action: probe, params: {value__ref: item}, loop: [a, b], pause: 0}
          - {action: probe, params: {value__ref: item}, loop: [h1, h2], pause: 0, run_on: always}
    """
    await fail_then_mend(project, probe, text, "b")
    await project.resume()
    assert probe.take() == ["b", "h1", "h2"]


async def test_a_file_is_read_again_only_if_unfinished_work_names_it(project, probe):
    project.write("a.txt", "a")
    project.write("b.txt", "b")
    text = """
        steps:
          - steps:
              - {name: a, action: file.read, params: {filename: a.txt}}
              - {name: b, action: file.read, params: {filename: b.txt}}
          - {name: files, action: files.list, params: {pattern: "*.txt"}}
          - {action: probe, params: {value__ref: steps.a.data}}
          - {action: probe, params: {value: "{{ steps.b.data }}{{ steps.files.data | length }}"}}
    """
    await fail_then_mend(project, probe, text, "b2")
    (project.path / "a.txt").unlink()
    project.write("b.txt", "mended")
    await project.resume()
    assert probe.take() == ["mended2"]


async def test_a_missing_input_file_loses_no_finished_item(project, probe):
    project.write("t.csv", "name\nann\nbob")
    await fail_then_mend(project, probe, ROWS % "", "bob")
    (project.path / "t.csv").rename("away.csv")
    assert (await project.resume()).status == "failure"
    (project.path / "away.csv").rename("t.csv")
    assert outputs(await project.resume()) == ["ann1", "bob2"]
    assert probe.take() == ["bob"]


async def test_rerun_steps_run_only_in_lists_with_unfinished_work(project, probe):
    text = """
        steps:
          - {action: probe, params: {value: login}, rerun: true}
          - steps: [{action: probe, params: {value: mount}, rerun: true}]
          - loop: [a, b]
            pause: 0
            steps:
              - {action: probe, params: {value: "open {{ item }}"}, rerun: true}
              - {action: probe, params: {value__ref: item}}
    """
    await fail_then_mend(project, probe, text, "b")
    await project.resume()
    assert probe.take() == ["login", "open b", "b"]


async def test_a_named_loop_keeps_its_query_result_and_its_count_of_operations(project, probe):
    text = """
        max_operations: 4
        loops: {l: {description: Rows, query: select v from t, database: d.db}}
        steps:
          - {action: sql.execute, params: {database: d.db,
             query: create table t as select 1 v union select 2}}
          - {in_loop: l, action: probe, params: {value: "a{{ item.v }}"}}
          - {action: sleep, params: {seconds: 0}}
          - {in_loop: l, action: sql.execute, params: {database: d.db, query: delete from t}}
          - {in_loop: l, action: probe, params: {value: "b{{ item.v }}"}}
    """
    assert "max_operations" in (await project.run(text)).error
    assert "max_operations" in (await project.resume()).error
    project.write("p.yaml", text.replace(": 4", ": 6"))
    probe.failing = {"b1"}
    await project.resume()
    probe.failing = set()
    assert (await project.resume()).status == "success"
    assert probe.take() == ["a1", "a2", "b1", "b1", "b2"]


async def test_retry_failed_reaches_any_depth_and_runs_what_follows(project, probe):
    project.write("inner.yaml", """
        steps:
          - {action: probe, params: {value: "before {{ outer }}"}}
          - {action: probe, params: {value: "{{ outer }}{{ item }}"}, loop: [1, 2], pause: 0,
             tolerate: 1}
          - {action: probe, params: {value: "after {{ outer }}"}}
    """)  # fmt: skip
    project.write("last.yaml", """
        steps:
          - {action: probe, params: {value: last}}
          - {action: probe, params: {value__ref: item}, loop: [kept], pause: 0}
    """)  # fmt: skip
    text = """
        steps:
          - {action: pipeline.run, params: {pipeline: inner}, loop: [a, b], as: outer, pause: 0}
          - {action: pipeline.run, params: {pipeline: last}}
    """
    assert (await fail_then_mend(project, probe, text, "b1")).status == "success"
    await project.resume()
    assert probe.take() == []
    await project.resume(retry_failed=True)
    assert probe.take() == ["b1", "after b", "last"]
    await project.resume(retry_failed=True)
    assert probe.take() == []


async def test_a_resumed_child_has_the_values_that_it_started_with(project, probe):
    project.write("child.yaml", """
        vars: {luck: "${ Math.random() }", own: {default: 0, shared: true}}
        steps:
          - {name: first, action: vars.set, params: {seen: "{{ [luck, n, ticket] }}", own: 5}}
          - {action: probe, params: {value__ref: item}}
        output: "{{ seen == [luck, n, ticket] and own == 5 }}"
    """)  # fmt: skip
    text = """
        vars: {n: {default: 0, shared: true}}
        steps:
          - name: l
            loop: [a, b]
            on_error: finish
            pause: 0
            steps:
              - {action: vars.set, params: {n: "{{ n + 1 }}"}}
              - {name: c, action: pipeline.run, params: {pipeline: child, set: "ticket=${n}"}}
            output: "{{ steps.c.data }}"
    """
    await fail_then_mend(project, probe, text, "a")
    assert outputs(await project.resume()) == [True, True]


VALUES = [
    None, True, -(2**70), 1.5, float("inf"), "007", "\udce9\0é", b"\xff\0", Decimal("1.10"),
    date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3, 4), datetime(2024, 1, 1, tzinfo=UTC),
    {"$": "date", "text": "x"}, {1: "a", None: [], date(2020, 1, 1): {}},
]  # fmt: skip


async def test_results_come_back_with_their_types(project, probe):
    @loopkit.action("values")
    async def values():
        return {"list": VALUES, "table": loopkit.Table(lambda: [{"v": it} for it in VALUES])}

    project.plugins.append(values)
    await fail_then_mend(
        project, probe, "steps: [{name: v, action: values}, {action: probe}]", None
    )
    data = (await project.resume()).steps["v"].data
    assert repr(data["list"]) == repr([row["v"] for row in data["table"]]) == repr(VALUES)


async def test_a_resume_keeps_its_variables_and_refuses_new_values(project, probe, monkeypatch):
    text = "vars: {a: 1, b: {env: B_VALUE}}\n"
    text += "steps: [{action: probe, params: {value: '{{ a }}{{ b }}'}}]"
    monkeypatch.setenv("B_VALUE", "x")
    probe.failing = {"2x"}
    await project.run(text, a="2")
    monkeypatch.setenv("B_VALUE", "y")
    with pytest.raises(loopkit.PipelineError, match="'a' had another value"):
        await project.resume(vars={"a": 3})
    await project.resume(vars={"a": 2})
    assert probe.take() == ["2x", "2x"]
    assert "B_VALUE has changed" in project.warnings[-1]


async def test_a_run_id_belongs_to_one_pipeline(project):
    project.write("a.yaml", "output: 1")
    project.write("b.yaml", "output: 2")
    async with project.runtime() as runtime:
        await runtime.run("a", run_id="night")
        assert (await runtime.run("a", run_id="night")).output == 1
        with pytest.raises(loopkit.PipelineError, match="is a run of a"):
            await runtime.run("b", run_id="night")


async def test_one_process_holds_a_run_only_once(project, probe):
    project.write("p.yaml", "steps: [{action: probe, params: {seconds: 1}}]")
    async with project.runtime() as runtime:
        both = [runtime.run("p", run_id="one") for _ in range(2)]
        results = await asyncio.gather(*both, return_exceptions=True)
    assert sorted(type(result).__name__ for result in results) == ["BusyError", "RunResult"]
    assert len(probe.calls) == 1


def test_a_project_resumes_after_it_is_moved(project):
    project.write("old/rows.csv", "n\n1\n2")
    project.write(
        "old/p.yaml", "steps: [{action: shell.run, params: {command: 'test {{ n }} = 1 -o -e ok'}}]"
    )
    old, new = project.path / "old", project.path / "new"
    assert project.cli("run", "p.yaml", "--each", "rows.csv", cwd=old).returncode == 1
    shutil.move(old, new)
    project.write("new/ok", "")
    assert project.cli("resume", cwd=new).returncode == 0


def test_a_wide_loop_counts_the_successes_that_it_passes_over(project):
    project.write("p.yaml", "steps: [{action: fail, condition: n == '3' and not ('ok' | exists)}]")
    project.write("t.csv", "n\n1\n2\n3\n4\n5")
    project.cli("run", "p.yaml", "--each", "t.csv", "-j", "2", "--on-error", "finish")
    project.write("t.csv", "n\n1\n2\n3\n5\n4\n6")
    project.write("ok", "")
    assert "6 succeeded (4 done before this resume)" in project.cli("resume").stderr
