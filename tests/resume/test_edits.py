"""What a resume keeps when the pipeline, its input or its secrets have been edited."""

import pytest

import loopkit

ROWS = """
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - loop__ref: steps.t.data
        pause: 0
        %s
        steps:
          - {name: a, action: probe, params: {value: "a{{ item.id }}"}}
          - {name: b, action: probe, params: {value: "%s{{ item.id }}"}}
"""


@pytest.fixture
def edited(project, probe):
    """Run a pipeline until the probe fails for `b2`, edit it, resume, and give the new calls."""
    project.write("t.csv", "id,note\n1,x\n2,x\n3,x")

    async def run(before, after, table=None):
        probe.failing = {"b2"}
        assert (await project.run(before)).status == "failure"
        probe.failing.clear()
        probe.take()
        project.write("p.yaml", after)
        if table:
            project.write("t.csv", table)
        assert (await project.resume()).status == "success"
        return probe.take()

    return run


async def test_a_named_step_can_be_mended_inside_an_unnamed_loop(edited):
    assert await edited(ROWS % ("", "b"), ROWS % ("", "c")) == ["c2", "a3", "c3"]


async def test_a_loop_that_is_given_a_name_keeps_its_work(edited):
    assert await edited(ROWS % ("", "b"), ROWS % ("name: l", "b")) == ["b2", "a3", "b3"]


@pytest.mark.parametrize("table", [None, "id,note\n2,x\n1,x\n3,x"])
@pytest.mark.parametrize("key", ["key: item.id", "record_values: false"])
async def test_a_key_that_is_added_keeps_the_finished_work(edited, key, table):
    before, after = ROWS % ("name: l", "b"), ROWS % (f"name: l\n        {key}", "b")
    assert await edited(before, after, table) == ["b2", "a3", "b3"]


async def test_finished_items_that_changed_draw_a_warning(project, edited):
    text = ROWS % ("", "b")
    assert len(await edited(text, text, "id,note\n1,y\n2,y")) == 4
    assert "1 of the items of 'step_2' that had succeeded are no longer" in project.warnings[-1]


def test_each_knows_a_row_by_its_key_column(project):
    project.write("p.yaml", "steps: [{params: {output__ref: 6 // (n | int)}}]")
    project.write("t.csv", "Row ID,n\na,1\nb,0")
    assert project.cli("run", "p.yaml", "--each", "t.csv", "--key", "row_id").stdout == "6\n"
    project.write("t.csv", "Row ID,n,added\na,3,x\nb,2,x")
    assert project.cli("resume").stdout == "3\n"


async def test_one_use_of_a_named_loop_is_not_taken_for_another(edited):
    text = """
        loops: {f: {description: F, query: select 1 union select 2}}
        steps:%s
          - {name: between, action: probe}
          - {name: b, in_loop: f, action: probe, params: {value: "b{{ item.value }}"}}
    """
    first = "\n          - {name: a, in_loop: f, action: probe}"
    assert "b2" in await edited(text % first, text % "")


async def test_a_finished_run_is_no_answer_for_other_variables(project):
    pipeline = {"vars": {"month": 1}, "output": "{{ month }}"}
    async with project.runtime() as runtime:
        for _ in range(2):
            assert (await runtime.run(pipeline, vars={"month": 6}, run_id="r")).output == 6
        with pytest.raises(loopkit.PipelineError, match="'month' had another value"):
            await runtime.run(pipeline, vars={"month": 7}, run_id="r")


async def test_a_replaced_secret_never_rewrites_a_stored_result(project, probe, monkeypatch):
    monkeypatch.setenv("LOGIN", '{"user": "robert", "password": "old-secret"}')
    probe.failing = {"old-secret"}
    text = """
        vars: {login: {secret: true, type: dict, env: LOGIN}}
        steps:
          - {name: a, action: probe, params: {value__ref: "login.values() | list"}}
          - {action: probe, params: {value__ref: "steps.a.data[1]"}}
    """
    await project.run(text)
    probe.take()
    monkeypatch.setenv("LOGIN", '{"user": "robert", "password": "new-secret"}')
    assert "rerun: true" in (await project.resume()).error
    assert probe.take() == []
    project.write("p.yaml", text.replace("name: a,", "name: a, rerun: true,"))
    assert (await project.resume()).status == "success"
    assert probe.calls[-1] == "new-secret"


async def test_a_renamed_step_keeps_its_work_and_its_idempotency_key(edited, probe):
    text = ROWS % ("name: l", "b")
    after = text.replace("name: l", "name: m").replace("name: a", "name: c").replace(": b,", ": d,")
    assert await edited(text, after) == ["b2", "a3", "b3"]
    assert probe.keys[3] == probe.keys[4]


async def test_an_unnamed_loop_that_is_mended_keeps_its_items(edited):
    unnamed = ROWS.replace("name: a, ", "").replace("name: b, ", "")
    assert await edited(unnamed % ("", "b"), unnamed % ("", "c")) == ["c2", "a3", "c3"]


async def test_a_finished_step_that_may_have_been_edited_is_refused_with_the_way_on(
    project, probe, interrupt, refused
):
    text = "steps: [{%s action: probe, params: {value: %s}}, {name: z, action: probe}]"
    await interrupt(text % ("", "one"), None)
    project.write("p.yaml", text % ("", "two"))
    await refused("may be 'step_1', edited.*name: step_1")
    project.write("p.yaml", text % ("name: step_1,", "two"))
    await project.resume()
    assert probe.take() == [None]


async def test_a_step_that_is_added_to_a_finished_group_runs(project, probe, interrupt):
    text = "steps: [{name: g, steps: [{action: probe, params: {value: a}}%s]}, {action: probe}]"
    await interrupt(text % "", None)
    project.write("p.yaml", text % ", {action: probe, params: {value: added}}")
    await project.resume()
    assert probe.take() == ["added", None]


@pytest.mark.parametrize("first", ["lefft == 0", "left < 0"])
async def test_a_mended_until_is_asked_anew_with_what_its_item_did(
    project, probe, interrupt, first
):
    text = """
        vars: {left: 9, pages: {default: 0, shared: true}}
        steps:
          - name: l
            action: loop.range
            params: {start: 1}
            until: %s
            steps:
              - {name: get, action: probe, params: {value__ref: item}}
              - {action: vars.set, params: {left: "{{ 3 - item }}", pages: "{{ pages + 1 }}"}}
        output: "{{ [pages, steps.l.data | length] }}"
    """
    done = await interrupt(text % first, 4)
    project.write("p.yaml", text % "left == 1 and pages == steps.get.data")
    assert (await project.resume()).output == [2, 2]
    assert (done + probe.take()).count(1) == 1


async def test_a_finished_step_that_moves_into_a_child_is_refused(project, interrupt, refused):
    step = "{name: pay, action: probe, params: {value: pay}}"
    await interrupt(f"steps: [{step}, {{name: z, action: probe}}]", None)
    project.write("c.yaml", f"steps: [{step}]")
    call = "{action: pipeline.run, params: {pipeline: c}}"
    project.write("p.yaml", f"steps: [{call}, {{name: z, action: probe}}]")
    await refused("c.yaml:1:9: this step may be 'pay', moved")


async def test_a_named_loop_can_be_renamed(edited):
    text = """
        loops: {old: {description: F, query: select 1 union select 2}}
        steps:
          - {in_loop: old, action: probe, params: {value: "a{{ item.value }}"}}
          - {in_loop: old, action: probe, params: {value: "b{{ item.value }}"}}
    """
    assert await edited(text, text.replace("old", "new")) == ["b2"]


async def test_a_value_that_held_a_replaced_secret_can_be_given_again(
    project, probe, interrupt, monkeypatch
):
    text = "vars: {token: {secret: true, env: TOKEN}, url: ''}\n"
    text += "steps: [{action: probe, params: {value__ref: url}}]"
    monkeypatch.setenv("TOKEN", "old-token")
    await interrupt(text, "x/old-token", url="x/old-token")
    monkeypatch.setenv("TOKEN", "new-token")
    with pytest.raises(loopkit.PipelineError, match="'url' holds a secret"):
        await project.resume()
    await project.resume(vars={"url": "x/new-token"})
    assert probe.take() == ["x/new-token"]
