"""An item is known again, however its table has been saved."""

import json
import textwrap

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


def indented(text, head):
    """Put the two loops of `TWO_LOOPS` into the list of steps that `head` ends with."""
    loops = textwrap.indent(TWO_LOOPS.partition("t.csv}}\n")[2], "    ")
    return head + loops.replace("steps.t.data", text)


READ = "steps:\n  - {name: t, action: %s, params: {filename: %s}}\n"


@pytest.mark.parametrize("shape", ["item", "child", "json"])
async def test_a_finished_loop_follows_its_source_wherever_it_stands(
    project, probe, interrupt, shape
):
    def write(*names):
        project.write("t.csv", "\n".join(["who", *names]))
        project.write("t.json", json.dumps({"users": [{"who": name} for name in names]}))

    read = READ % ("csv.read", "t.csv")
    project.write("c.yaml", indented("rows", "steps:\n"))
    texts = {
        "item": indented("steps.t.data", read + "  - loop: [x]\n    steps:\n"),
        "child": read
        + "  - {action: pipeline.run, params: {pipeline: c, set: 'rows=${steps.t.data}'}}",
        "json": indented("steps.t.data.users", READ % ("json.read", "t.json") + "  - steps:\n"),
    }
    write("ann", "bob", "cy")
    await interrupt(texts[shape], "bob has id of bob")
    write("cy", "ann", "bob")
    await project.resume()
    assert probe.take() == ["cy has id of cy", "bob has id of bob"]


async def test_items_with_other_fields_are_not_taken_for_each_other(project, probe, interrupt):
    text = READ % ("json.read", "t.json")
    text += "  - {loop__ref: steps.t.data, pause: 0, action: probe, params: {value__ref: item.op}}"
    project.write("t.json", '[{"op": "mail", "user": "ann"}, {"op": "bad", "group": "sales"}]')
    await interrupt(text, "bad")
    project.write("t.json", '[{"op": "mail", "group": "sales"}]')
    await project.resume()
    assert probe.take() == ["mail"]


async def test_the_only_column_can_be_renamed(project, probe, interrupt):
    project.write("t.csv", "name\nann\nbob")
    await interrupt(ROWS.replace("who", "row.values() | first") % "", "bob")
    project.write("t.csv", "who\nann\nbob")
    await project.resume()
    assert probe.take() == ["bob"]


async def test_an_edited_row_does_not_inherit_the_success_of_one_with_its_key(
    project, interrupt, refused
):
    project.write("t.csv", "who,city\nann,Oslo\ncy,Rome\nbob,Oslo")
    await interrupt(ROWS % "key: city", "cy")
    project.write("t.csv", "who,city\ncy,Rome\nbobby,Oslo")
    await refused("cannot be told from another")


async def test_a_guard_judges_the_mended_rows_and_a_count_refuses_none(project, probe, interrupt):
    project.write("t.csv", TABLE)
    await interrupt(READ % ("csv.read", "t.csv") + """\
  - {action: probe, params: {value__ref: steps.t.data | length}}
  - {action: fail, condition: "'evil' in steps.t.data | map(attribute='who')"}
  - {loop__ref: steps.t.data, pause: 0, action: probe, params: {value__ref: item.who}}
""", "cy")  # fmt: skip
    project.write("t.csv", TABLE.replace("cy", "evil"))
    assert ((await project.resume()).error, probe.take()) == ("failed on purpose.", [])
    project.write("t.csv", TABLE.replace("cy", "di"))
    assert ((await project.resume()).status, probe.take()) == ("success", ["di"])


async def test_an_edited_where_is_asked_of_the_item_that_failed(project, probe, interrupt):
    project.write("t.csv", TABLE)
    await interrupt(ROWS % "", "bob")
    project.write("p.yaml", ROWS % "where: who != 'bob'")
    probe.failing = {"cy"}
    await project.resume()
    await project.resume()
    assert probe.take() == ["pay cy", "cy", "cy"]


async def test_a_replaced_secret_that_rows_hold_by_chance_makes_none_new(
    project, probe, interrupt, monkeypatch
):
    project.write("t.csv", "who,role\nann,postgres admin\nbob,postgres user")
    monkeypatch.setenv("PW", "postgres")
    await interrupt("\n    vars: {pw: {secret: true, env: PW}}" + ROWS % "", "bob")
    monkeypatch.setenv("PW", "renewed-99")
    await project.resume()
    assert probe.take() == ["bob"]
