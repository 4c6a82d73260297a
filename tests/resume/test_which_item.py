"""An item is known again, however its table has been saved."""

import pytest

ROWS = """
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - name: l
        action: loop.rows
        params: {rows__ref: steps.t.data}
        %s
        steps:
          - {action: probe, params: {value: "pay {{ who }}"}}
          - {action: probe, params: {value__ref: who}}
        output: "{{ who }}"
"""
TABLE = "who,city,note\nann,Oslo,1\nbob,Oslo,2\ncy,Rome,3"


def outputs(result, name="l"):
    return [row["output"] for row in result.steps[name].data]


@pytest.mark.parametrize(
    "table",
    [
        "who,city,note,added\nann,Oslo,1,x\nbob,Oslo,2,\ncy,Rome,3,",
        "who,city\nann,Oslo\nbob,Oslo\ncy,Rome",
        "note,who,city\n1,ann,Oslo\n2,bob,Oslo\n3,cy,Rome",
        "who,town,note\nann,Oslo,1\nbob,Oslo,2\ncy,Rome,3",
    ],
)
async def test_a_change_of_columns_makes_no_row_new(project, probe, interrupt, table):
    project.write("t.csv", TABLE)
    await interrupt(ROWS % "", "bob")
    key = probe.keys[-1]
    project.write("t.csv", table)
    assert outputs(await project.resume()) == ["ann", "bob", "cy"]
    assert (probe.take(), probe.keys[-3]) == (["bob", "pay cy", "cy"], key)


@pytest.mark.parametrize(("before", "after"), [("who", "note"), ("city", "city"), ("who", "city")])
async def test_rows_are_told_apart_by_content_whatever_their_key(
    project, probe, interrupt, before, after
):
    project.write("t.csv", TABLE)
    await interrupt(ROWS % f"key: {before}", "bob")
    project.write("t.csv", "who,city,note\ncy,Rome,3\nbob,Oslo,2\nann,Oslo,1")
    project.write("p.yaml", ROWS % f"key: {after}")
    assert outputs(await project.resume()) == ["cy", "bob", "ann"]
    assert probe.take() == ["pay cy", "cy", "bob"]


async def test_rows_that_share_a_key_and_have_both_changed_are_refused(project, interrupt, refused):
    project.write("t.csv", TABLE)
    await interrupt(ROWS % "key: city", "bob")
    project.write("t.csv", "who,city,note\nbob,Oslo,9\nann,Oslo,8\ncy,Rome,3")
    await refused("cannot be told from another")


async def test_a_gone_item_leaves_though_the_loop_fails_before_its_place(project, probe, interrupt):
    project.write("t.csv", TABLE)
    await interrupt(ROWS % "on_error: finish", "ann")
    project.write("t.csv", "who,city,note\nann,Oslo,1\nbob,Oslo,2")
    project.write("p.yaml", ROWS % "")
    probe.failing = {"ann"}
    assert outputs(await project.resume()) == [None, "bob"]


async def test_a_gone_item_takes_its_records_along_and_brings_them_back(project, probe, interrupt):
    text = """
        steps:
          - {name: t, action: csv.read, params: {filename: t.csv}}
          - action: loop.rows
            params: {rows__ref: steps.t.data}
            steps:
              - {action: file.write, params: {record: "{{ who }}.txt", text: x}}
              - {action: probe, params: {value__ref: who}}
    """
    project.write("t.csv", TABLE)
    await interrupt(text, "cy")
    probe.failing = {"cy"}
    for rows, names in ((TABLE.replace("ann,Oslo,1\n", ""), "bob cy"), (TABLE, "ann bob cy")):
        project.write("t.csv", rows)
        await project.resume()
        assert sorted(it.stem for it in project.state.glob("runs/*/records/*")) == names.split()
    assert probe.take() == ["cy", "cy"]


TWO_LOOPS = """
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - {name: first, loop__ref: steps.t.data, pause: 0, action: probe,
         params: {value: "id of {{ item.who }}"}}
      - name: second
        loop__ref: steps.t.data
        pause: 0
        action: probe
        params: {value: "{{ item.who }} has {{ steps.first.data[iteration.index - 1].output }}"}
"""


@pytest.mark.parametrize(
    "table", ["who,city,note\ncy,Rome,3\nann,Oslo,1\nbob,Oslo,2", "who\nbob\ncy"]
)
async def test_a_finished_loop_follows_the_order_of_its_source(project, probe, interrupt, table):
    project.write("t.csv", TABLE)
    await interrupt(TWO_LOOPS, "bob has id of bob")
    project.write("t.csv", table)
    result = await project.resume()
    assert sorted(probe.take()) == ["bob has id of bob", "cy has id of cy"]
    names = [line.split(",")[0] for line in table.splitlines()[1:]]
    assert outputs(result, "first") == [f"id of {name}" for name in names]
    assert result.steps["first"].counts["succeeded"] == len(names)


async def test_a_row_that_a_finished_loop_never_saw_is_refused(project, probe, interrupt, refused):
    project.write("t.csv", TABLE)
    await interrupt(TWO_LOOPS, "bob has id of bob")
    project.write("t.csv", f"{TABLE}\ndi,Bern,4")
    await refused("p.yaml:3:.* 'first' now has rows that it never saw")
    await refused("never saw")
    project.write("t.csv", TABLE)
    assert (await project.resume()).status == "success"


async def test_a_row_that_a_finished_step_never_saw_is_refused_until_it_reruns(
    project, probe, interrupt, refused
):
    text = """
        steps:
          - {name: t, action: csv.read, params: {filename: t.csv}}
          - {name: backup, action: probe, params: {value__ref: steps.t.data | length}}
          - {loop__ref: steps.t.data, pause: 0, action: probe, params: {value__ref: item.who}}
    """
    project.write("t.csv", TABLE)
    await interrupt(text, "cy")
    project.write("t.csv", f"{TABLE}\ndi,Bern,4")
    await refused("'t' now has rows that 'backup' never saw.*rerun: true")
    project.write("p.yaml", text.replace("name: backup,", "name: backup, rerun: true,"))
    await project.resume()
    assert probe.take() == [4, "cy", "di"]


async def test_a_result_row_is_known_by_its_item_and_output(project, probe):
    later = """
      - {loop__ref: steps.l.data, where: item.output, pause: 0, action: probe,
         params: {value: "mail {{ item.output }}"}}
    """
    project.write("t.csv", TABLE)
    probe.failing = {"ann"}
    await project.run(ROWS.rstrip() % "on_error: ignore" + later)
    probe.take()
    project.write("t.csv", TABLE.replace("ann,Oslo,1\n", ""))
    assert (await project.resume(retry_failed=True)).status == "success"
    assert probe.take() == []


async def test_a_row_is_not_taken_for_a_deleted_one_that_had_its_key(project, probe, interrupt):
    project.write("t.csv", "who,city\nann,Oslo\ncy,Rome\nbob,Oslo")
    await interrupt(ROWS % "key: city", "cy")
    project.write("t.csv", "who,city\ncy,Rome\nbob,Oslo")
    assert outputs(await project.resume()) == ["cy", "bob"]


async def test_rows_that_no_longer_fit_a_finished_loop_do_not_undo_it(
    project, probe, interrupt, refused
):
    project.write("t.csv", TABLE)
    await interrupt(
        TWO_LOOPS.replace("name: first,", "name: first, max_iterations: 3,"), "cy has id of cy"
    )
    project.write("t.csv", f"{TABLE}\ndi,Bern,4")
    await refused("'first' has finished, but its rows no longer fit it")
    project.write("t.csv", TABLE)
    await project.resume()
    assert probe.take() == ["cy has id of cy"]
