import pytest

import loopkit

LABELS = """
    vars: {style: short, token: {secret: true, default: ""}}
    steps:
      - {name: prompt, action: file.read, params: {filename: prompt.txt}}
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - name: l
        action: loop.rows
        key: row.id
        params: {rows__ref: steps.t.data}
        steps:
          - {name: fetch, action: probe, params: {value: "fetch {{ id }}"}}
          - name: ask
            action: probe
            params: {value: "{{ steps.prompt.data }} {{ style }} {{ text }}"}
        output: "{{ steps.ask.data }}"
      - {name: out, action: csv.write, params: {filename: out.csv, rows__ref: steps.l.data}}
      - {name: other, action: probe, params: {value: "other {{ token | length > 0 }}"}}
"""


@pytest.fixture
async def labelled(project, probe):
    project.write("prompt.txt", "Label")
    project.write("t.csv", "id,text,seen\n1,a,x\n2,b,x\n")
    await project.run(LABELS, token="hunter2")
    probe.take()

    async def update(**values):
        result = await project.resume(update=True, vars={"token": "hunter2", **values})
        assert (result.status, project.warnings) == ("success", [])
        written = (project.path / "out.csv").read_text()
        assert [row["output"] in written for row in result.steps["l"].data].count(False) == 0
        assert len(written.splitlines()) == len(result.steps["l"].data) + 1
        return probe.take()

    return update


@pytest.mark.parametrize(
    ("file", "old", "new", "calls"),
    [
        ("t.csv", ",x", ",y", []),
        ("t.csv", "1,a,x\n", "", []),
        ("t.csv", "2,b", "2,c", ["Label short c"]),
        ("t.csv", "1,a", "3,d,x\n1,a", ["fetch 3", "Label short d"]),
        ("prompt.txt", "Label", "Tag", ["Tag short a", "Tag short b"]),
        ("p.yaml", "style: short", "style: long", ["Label long a", "Label long b"]),
        ("p.yaml", "name: fetch,", "name: get, retries: 2,", []),
        ("p.yaml", "fetch {{", "get {{", ["get 1", "get 2"]),
    ],
)
async def test_only_what_has_changed_runs(labelled, edit, file, old, new, calls):
    edit(file, old, new)
    assert (await labelled(), await labelled()) == (calls, [])


async def test_a_new_value_counts_and_a_new_secret_does_not(project, labelled, probe):
    assert await labelled(style="long") == ["Label long a", "Label long b"]
    step = "{action: probe, params: {value: 'a {{ token }}'}}"
    project.write("q.yaml", f"vars: {{token: {{secret: true}}}}\nsteps: [{step}]")
    await project.run("q", token="hunter2")
    await project.resume(update=True, vars={"token": "swordfish"})
    assert probe.take() == ["a hunter2"]


async def test_kept_rows_keep_their_times_and_stale_work_gets_new_keys(
    project, labelled, probe, edit
):
    before, keys = list((await project.resume()).steps["l"].data), set(probe.keys)
    edit("t.csv", "2,b", "2,c")
    await labelled()
    after = list((await project.resume()).steps["l"].data)
    assert (after[0] == before[0], after[1]["ended"] > before[1]["ended"]) == (True, True)
    assert probe.keys[-1] not in keys


async def test_a_slip_in_an_edit_loses_no_result(project, labelled, edit):
    edit("p.yaml", "{{ text }}", "{{ txet }}")
    result = await project.resume(update=True, vars={"token": "hunter2"})
    assert "unknown name 'txet'" in result.error
    edit("p.yaml", "{{ txet }}", "{{ text }}")
    project.events.clear()
    assert await labelled() == []


async def test_a_step_that_uses_a_result_runs_again_though_that_looks_the_same(project, edit):
    await project.run(
        """
        steps:
          - {name: w, action: file.write, params: {filename: a.txt, text: one}}
          - {name: c, action: shell.run, params: {command: "cat {{ steps.w.data.path }}"}}
        """
    )
    edit("p.yaml", "one", "two")
    assert (await project.resume(update=True)).steps["c"].data["stdout"] == "two"


async def test_only_the_items_that_ran_on_old_code_run_again(project, paid, edit):
    project.write(
        "jobs.py", "def f(n):\n    1 / (n - 2)\n    print(n, file=open('paid', 'a'), flush=True)\n"
    )
    call = "action: python.call, params: {function: 'jobs:f', args: {n__ref: item}}"
    await project.run(f"steps: [{{loop: [1, 2, 3], pause: 0, {call}}}]")
    edit("jobs.py", "1 / (n - 2)", "pass")
    await project.resume()
    await project.resume(update=True)
    assert paid() == ["1", "2", "3", "1"]


async def test_new_files_are_listed_and_records_merged_anew(project, paid):
    project.write("in/a", "")
    project.write(
        "c.yaml",
        """
        steps:
          - {action: shell.run, params: {command: "echo {{ name }} >> paid"}}
          - {action: file.write, params: {record: r, text__ref: name}}
        """,
    )
    await project.run(
        """
        steps:
          - {name: t, action: files.list, params: {pattern: in/*}}
          - {name: l, action: loop.rows, params: {rows__ref: steps.t.data, pipeline: c}}
          - {action: records.merge, params: {step: l, name: r, filename: all}}
        """
    )
    project.write("in/b", "")
    await project.resume(update=True)
    assert (paid(), (project.path / "all").read_text().split()) == (["a", "b"], ["a", "b"])


async def test_each_item_sees_a_running_total_as_it_first_did(project, probe, edit):
    await project.run(
        """
        vars: {total: {default: 0, shared: true}}
        steps:
          - loop: [1, 2, 3]
            pause: 0
            steps:
              - {action: vars.set, params: {total__ref: total + item}}
              - {action: probe, params: {value__ref: total}}
        output: "{{ total }}"
        """
    )
    edit("p.yaml", "[1, 2, 3]", "[1, 2, 10, 3]")
    assert (await project.resume(update=True)).output == 16
    assert probe.take() == [1, 3, 6, 13, 16]


async def test_a_variable_that_an_action_reads_through_its_context_counts(project, edit):
    project.plugins.append(loopkit.action("peek")(lambda ctx: ctx.vars["a"]))
    await project.run('vars: {a: "{{ 1 + 1 }}"}\nsteps: [{name: s, action: peek}]')
    edit("p.yaml", "1 + 1", "1 + 2")
    assert (await project.resume(update=True)).steps["s"].data == 3


async def test_conditions_and_fail_when_are_asked_anew(project, probe, edit):
    steps = [f"{{name: {it}, action: probe, params: {{value: {it}}}, %s}}" for it in "abc"]
    text = f"steps: [{', '.join(steps)}]"
    await project.run(text % ("condition: false", "condition: true", ""))
    project.write("p.yaml", text % ("condition: true", "condition: false", "fail_when: true"))
    result = await project.resume(update=True)
    assert [it.status for it in result.steps.values()] == ["success", "skipped", "failure"]
    assert probe.take() == ["b", "c", "a", "c"]


async def test_map_runs_again_what_an_edited_function_gave(project):
    for factor, update, outputs in [(2, False, [2, 4]), (3, False, [2, 4]), (3, True, [3, 6])]:

        def times(n, factor=factor):
            return n * factor

        async with (
            project.runtime() as runtime,
            runtime.map(times, [1, 2], run_id="r", update=update) as rows,
        ):
            assert [row["output"] async for row in rows] == outputs


def test_a_dry_run_counts_what_would_run_says_why_and_changes_nothing(project, paid, edit):
    project.write(
        "c.yaml",
        """
        steps:
          - {name: keep, action: file.write, params: {record: r, text: kept}}
          - {name: ask, action: shell.run, params: {command: "echo v1-{{ n }} >> paid"}}
          - {name: use, action: shell.run, params: {command: "true {{ steps.ask.data.stdout }}"}}
        """,
    )
    project.write("t.csv", "n\n1\n2\n3\n")
    project.cli("run", "c.yaml", "--each", "t.csv")
    paid()

    def stored():
        return {it: it.read_bytes() for it in project.state.rglob("*") if it.is_file()}

    def lines(*options):
        said = project.cli("resume", "--dry-run", *options).stderr
        return [" ".join(it.split()) for it in said.partition("would run:\n")[2].splitlines()]

    before = stored()
    assert lines("--redo", "ask", "--item", 2) == [
        f"{it} 1 item it is to be redone" for it in ("ask", "use")
    ]
    edit("c.yaml", "v1", "v2")
    edit("t.csv", "1\n", "4\n")
    assert sorted(lines("--update")) == [
        "ask 1 item its item is new",
        "ask 2 items its params have changed",
        "keep 1 item its item is new",
        "use 1 item its item is new",
        "use 2 items it uses the result of 'ask'",
    ]
    assert (stored(), paid()) == (before, [])


@pytest.mark.parametrize(
    ("file", "old", "new", "left"),
    [
        ("c.yaml", "item != 'x'", "item != 'b'", ["r"]),
        ("c.yaml", "record: r", "record: s", ["s", "s"]),
        ("c.yaml", "action: file.write, params: {record: r, text: a},", "", []),
        ("p.yaml", "where: true", "where: item == 'a'", ["r"]),
        ("p.yaml", "condition: 1", "condition: 0", []),
    ],
)
async def test_no_record_outlives_the_work_that_wrote_it(project, edit, file, old, new, left):
    write = "action: file.write, params: {record: r, text: a},"
    project.write("c.yaml", f"steps: [{{{write} condition: item != 'x'}}]")
    await project.run(
        """
        steps:
          - {action: loop.rows, as: item, where: true, condition: 1,
             params: {rows: [a, b], pipeline: c}}
          - {name: all, action: records.list}
        """
    )
    for before, after, names in [
        (old, new, left),
        (new or "{ c", old if new else f"{{{old} c", ["r", "r"]),
    ]:
        edit(file, before, after)
        listed = (await project.resume(update=True)).steps["all"].data
        assert [row["path"].rpartition("/")[2] for row in listed] == names


@pytest.mark.parametrize("name", ["iteration.index", "item[0]"])
async def test_items_may_take_over_each_others_files_but_not_share_one(project, name):
    async def update(items):
        params = f'{{filename: "out/{{{{ {name} }}}}", text__ref: item}}'
        text = f"steps: [{{loop: {items}, pause: 0, action: file.write, params: {params}}}]"
        project.write("p.yaml", text)
        async with project.runtime() as runtime:
            return await (
                runtime.resume(update=True) if project.state.exists() else runtime.run("p")
            )

    for items in (["a1", "b1"], ["c1", "a2", "b1"], ["c1", "a1", "b1"]):
        assert (await update(items)).status == "success"
        assert sorted(it.read_text() for it in (project.path / "out").iterdir()) == sorted(items)
    assert (await update(["a1", "a2"])).status == ("failure" if name == "item[0]" else "success")


async def test_the_default_database_is_filled_anew(project, probe):
    project.write("t.csv", "id\na\n")
    await project.run(
        """
        steps:
          - {name: t, action: csv.read, params: {filename: t.csv}}
          - {action: sql.execute, params: {query: create table t (id text)}}
          - {action: sql.insert, params: {table: t, rows__ref: steps.t.data}}
          - {name: q, action: sql.query, params: {query: select id from t}}
          - {action: probe, params: {value__ref: steps.q.data | map(attribute='id') | join}}
        """
    )
    project.write("t.csv", "id\na\nb\n")
    for _ in range(2):
        assert (await project.resume(update=True)).status == "success"
    assert probe.take() == ["a", "ab"]


def test_a_dry_run_does_not_take_a_file_that_would_be_written_for_unchanged(project, edit):
    project.write(
        "p.yaml",
        """
        steps:
          - {action: file.write, params: {filename: a, text: one}}
          - {name: read, action: file.read, params: {filename: a}}
          - {name: ask, action: shell.run, params: {command: "true {{ steps.read.data }}"}}
        """,
    )
    project.cli("run", "p.yaml")
    edit("p.yaml", "one", "two")
    assert "would run shell.run" in project.cli("resume", "--update", "--dry-run").stdout


def test_an_inner_item_that_has_gone_stays_out_of_a_sum(project, edit):
    project.write(
        "p.yaml",
        """
        vars: {total: {default: 0, shared: true}}
        steps:
          - loop: [a]
            steps:
              - {loop: [1, 10], pause: 0, action: vars.set, params: {total__ref: total + item}}
              - {name: last}
          - params: {output__ref: total}
        """,
    )
    project.cli("run", "p.yaml")
    edit("p.yaml", "1, 10", "1")
    assert project.cli("resume", "--update").stdout.split() == ["1"]
    assert project.cli("resume", "--redo", "last").stdout.split() == []


async def test_a_large_result_counts_as_changed_where_only_its_expression_has(project, edit):
    await project.run(
        """
        steps:
          - {name: g, steps: [], output: "{{ range(2000) | list }}"}
          - {action: file.write, params: {filename: out, text__ref: steps.g.data}}
        """
    )
    edit("p.yaml", "2000", "2001")
    await project.resume(update=True)
    assert (project.path / "out").read_text().endswith("2000]")


async def test_items_that_a_queue_has_lost_are_updated_from_the_journal(project, probe, edit):
    queue = [{"n": 1}, {"n": 2}]

    @loopkit.loop_action("take", read_only=False)
    def take():
        while queue:
            yield loopkit.Iteration(row := queue.pop(0), row)

    project.plugins.append(take)
    await project.run(
        "steps: [{action: take, steps: [{action: probe, params: {value: 'a{{ n }}'}}]}]"
    )
    edit("p.yaml", "'a", "'b")
    await project.resume(update=True)
    assert probe.take() == ["a1", "a2", "b1", "b2"]


async def test_a_retry_gives_new_keys_to_the_steps_that_it_keeps_from_being_checked(
    project, probe, edit
):
    await project.run(
        """
        steps:
          - retries: 1
            steps:
              - {name: a, action: probe, params: {value: a1, fails: 1}}
              - {name: b, action: probe, params: {value: b1}}
        """
    )
    before, probe.keys = set(probe.keys), []
    edit("p.yaml", "1,", "2,")
    edit("p.yaml", "b1", "b2")
    await project.resume(update=True)
    assert (len(probe.keys), len(set(probe.keys) - before)) == (3, 2)


@pytest.mark.parametrize("runs", [1, 2])
async def test_a_file_that_counts_for_a_cached_command_counts_for_an_update(project, paid, runs):
    project.write("in.txt", "old")
    for _ in range(runs):  # The second is a hit.
        await project.run("""
            steps:
              - action: shell.run
                params: {command: cat in.txt >> paid, reads: in.txt}
                cache: true
        """)
    await project.resume(update=True)
    assert paid() == ["old"]
    project.write("in.txt", "new")
    await project.resume(update=True)
    assert paid() == ["new"]
