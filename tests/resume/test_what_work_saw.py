"""Work that has started goes on with what it first saw."""

import os

import pytest

import loopkit

TAKE_AND_SEND = """
        pause: 0
        steps:
          - {name: take, %s}
          - {name: send, action: probe, params: {value__ref: item}}
        output: "{{ item }}"
"""


def table(result, name="l"):
    return [(row["index"], row["output"]) for row in result.steps[name].data]


class Inbox:
    """A source that loses each item as the body takes it."""

    def __init__(self, project):
        self.items = ["a", "b", "c"]
        project.plugins.append(self)

    @loopkit.loop_action("inbox.list")
    async def listed(self):
        return self.items.copy()

    @loopkit.loop_action("inbox.stream")
    async def streamed(self):
        for item in self.items.copy():
            yield loopkit.Iteration(item, {"upper": item.upper()})

    @loopkit.action("inbox.take")
    async def take(self, item):
        self.items.remove(item)


def over_inbox(source, keys=""):
    body = TAKE_AND_SEND % "action: inbox.take, params: {item__ref: item}"
    return f"steps:\n      - name: l\n        action: inbox.{source}\n        {keys}{body}"


async def test_a_shared_list_that_the_body_shortens(project, probe, interrupt):
    take = """action: vars.set, params: {todo: "{{ todo | reject('eq', item) | list }}"}"""
    head = "vars: {todo: {default: [a, b, c], shared: true}}\noutput: '{{ todo }}'\nsteps:\n"
    await interrupt(f"{head}      - name: l\n        loop__ref: todo{TAKE_AND_SEND % take}", "b")
    result = await project.resume()
    assert (probe.take(), result.output) == (["b", "c"], [])
    assert table(result) == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.parametrize("source", ["list", "stream"])
async def test_a_half_done_item_is_finished_though_its_source_lost_it(
    project, probe, interrupt, source
):
    Inbox(project)
    await interrupt(over_inbox(source), "b")
    result = await project.resume()
    assert sorted(probe.take()) == ["b", "c"]
    assert table(result) == [(1, "a"), (2, "b"), (3, "c")]
    assert result.steps["l"].counts["succeeded"] == result.steps["l"].counts["total"] == 3


async def test_an_item_from_the_journal_has_the_variables_that_its_source_gave(
    project, probe, interrupt
):
    Inbox(project)
    await interrupt(over_inbox("stream").replace("value__ref: item", "value__ref: upper"), "B")
    await project.resume()
    assert sorted(probe.take()) == ["B", "C"]


async def test_a_half_done_item_that_is_hidden_is_refused_until_it_is_dropped(
    project, probe, interrupt, refused
):
    Inbox(project)
    await interrupt(over_inbox("list", "record_values: false"), "b")
    await refused("item 2 of 'l' is half done.*reread: true")
    project.write("p.yaml", over_inbox("list", "record_values: false\n        reread: true"))
    assert (await project.resume()).status == "success"
    assert probe.take() == ["c"]
    assert "1 of the items of 'l' were half done" in project.warnings[-1]


async def test_a_source_that_is_drawn_by_chance(project, probe, interrupt):
    text = """
        steps:
          - loop: "${ [1, 2, 3].map(n => n + Math.random()) }"
            pause: 0
            steps:
              - {action: probe, params: {value__ref: item}}
              - {action: probe, params: {value: '${ Math.floor(item) }'}}
    """
    await interrupt(text, 2)
    await project.resume()
    assert [int(value) for value in probe.take()] == [2, 3, 3]


@pytest.mark.parametrize("edit", ["description: F, timeout: 60", "description: Other"])
async def test_a_query_is_not_asked_again_after_an_edit_of_a_setting(
    project, probe, interrupt, edit
):
    text = """
        loops:
          f: {description: F, query: select v from t where not claimed}
        steps:
          - {action: sql.execute, params: {query: "create table t as select 1 v, 0 claimed"}}
          - {in_loop: f, action: sql.execute, params: {query: update t set claimed = 1}}
          - {in_loop: f, action: probe, params: {value__ref: item.v}}
    """
    await interrupt(text, 1)
    project.write("p.yaml", text.replace("description: F", edit))
    await project.resume()
    assert probe.take() == [1]


async def test_a_child_keeps_a_value_that_the_world_has_changed(project, probe, interrupt):
    project.write("c.yaml", """
        steps:
          - {action: file.write, params: {filename: made, text: x}}
          - {action: probe, params: {value__ref: was_there}}
    """)  # fmt: skip
    call = """{pipeline: c, set: {was_there: "{{ 'made' | exists }}"}}"""
    await interrupt(f"steps: [{{action: pipeline.run, params: {call}}}]", False)
    await project.resume()
    assert probe.take() == [False]


CURSOR = """
    steps:
      - {name: cursor, action: file.read, params: {filename: cursor}}
      - %s
      - {action: probe, params: {value__ref: steps.cursor.data}}
"""


@pytest.mark.parametrize(
    "advance",
    [
        "{action: file.write, params: {filename: cursor, text: day-two}}",
        "{action: python.call, params: {function: 'job:advance'}}",
    ],
)
async def test_a_cursor_that_the_run_has_advanced(project, probe, interrupt, advance):
    project.write("job.py", "def advance():\n    open('cursor', 'w').write('day-two')")
    project.write("cursor", "day-one")
    await interrupt(CURSOR % advance, "day-one")
    await project.resume()
    assert probe.take() == ["day-one"]
    stored = b"".join(file.read_bytes() for file in project.state.rglob("journal.db*"))
    assert stored.count(b'"day-one"') == 1  # The probe's own result, and no copy of the file.


async def test_a_cursor_that_a_person_has_set_since_is_read_again(project, probe, interrupt):
    project.write("cursor", "one")
    await interrupt(CURSOR % "{action: file.write, params: {filename: cursor, text: two}}", "one")
    file = project.write("cursor", "mended")
    os.utime(file, (2**32, 2**32))
    await project.resume()
    assert probe.take() == ["mended"]


async def test_a_member_that_its_group_cut_off_is_a_failure_after_a_resume(project, interrupt):
    await interrupt("""
        steps:
          - timeout: 1
            on_error: ignore
            steps: [{name: slow, action: sleep, params: {seconds: 9}}]
          - {action: probe, params: {value: gate}}
        output: "{{ steps.slow.status }}"
    """, "gate")  # fmt: skip
    assert (await project.resume()).output == "failure"


async def test_an_always_loop_keeps_its_items_while_a_login_fails(project, probe, interrupt):
    await interrupt("""
        steps:
          - {action: probe, params: {value: login}, rerun: true}
          - {action: probe, params: {value__ref: item}, loop: [a, b, c], pause: 0, run_on: always}
    """, "b")  # fmt: skip
    probe.failing = {"login", "c"}
    await project.resume()
    probe.failing = set()
    await project.resume()
    assert probe.take() == ["login", "b", "c", "login", "c"]


HANDLER = """
    steps:
      - {name: read, action: file.read, params: {filename: in.txt}}
      - {action: probe, params: {value: work}}
      - {run_on: failure, steps: [{action: probe, params: {value: "alarm {{ steps.read.data }}"}}]}
"""


async def test_a_handler_reads_a_file_again_only_if_its_turn_comes(project, probe, interrupt):
    file = project.write("in.txt", "x")
    await interrupt(HANDLER, "work")
    probe.failing = {"work"}
    await project.resume()
    assert probe.take() == ["work", "alarm x"]
    file.unlink()
    assert (await project.resume()).steps["read"].status == "success"
    probe.failing = set()
    assert (await project.resume()).status == "success"


async def test_a_rerun_group_that_was_half_done_starts_afresh(project, probe, interrupt):
    steps = "[{action: probe, params: {value: token}}, {action: probe, params: {value: mount}}]"
    await interrupt(f"steps: [{{rerun: true, steps: {steps}}}]", "mount")
    await project.resume()
    assert probe.take() == ["token", "mount"]


async def test_retry_failed_asks_a_later_query_anew_and_keeps_its_claimed_rows(project, probe):
    probe.failing = {"fetch b"}
    await project.run("""
        loops: {f: {description: F, query: select v from t where not claimed}}
        steps:
          - {action: sql.execute, params: {query: "create table t (v, claimed)"}}
          - loop: [a, b]
            pause: 0
            on_error: ignore
            steps:
              - {action: probe, params: {value: "fetch {{ item }}"}}
              - {action: sql.execute, params: {query: "insert into t values ({{ item }}, 0)"}}
          - {in_loop: f, action: sql.execute, params: {query: update t set claimed = 1}}
          - {in_loop: f, action: probe, params: {value__ref: item.v}}
    """)
    probe.failing = set()
    probe.take()
    result = await project.resume(retry_failed=True)
    assert probe.take() == ["fetch b", "b"]
    assert [row["item"]["v"] for row in result.steps["f"].data] == ["a", "b"]


async def test_a_source_that_is_drawn_by_chance_is_not_stored_if_its_items_are_hidden(project):
    source = "${ ['private-' + Math.floor(Math.random())] }"
    await project.run(f'steps: [{{loop: "{source}", record_values: false, action: fail}}]')
    stored = b"".join(file.read_bytes() for file in project.state.rglob("journal.db*"))
    assert b"failed on purpose" in stored
    assert b"private-0" not in stored


async def test_a_step_that_rewrites_a_streamed_table_succeeds(project):
    project.write("t.csv", "id\n1")
    project.write("job.py", "def clear():\n    open('t.csv', 'w').write('id')")
    result = await project.run("""
        steps:
          - {name: t, action: csv.read, params: {filename: t.csv}}
          - {loop__ref: steps.t.data}
          - {action: python.call, params: {function: "job:clear"}}
    """)
    assert result.status == "success"
