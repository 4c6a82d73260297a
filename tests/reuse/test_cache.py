import asyncio
import json
import time
from datetime import date
from decimal import Decimal

import pytest

import loopkit
from loopkit._calls import cache


def step(params="value: 1", keys="", cache="true"):
    return f"steps:\n  - {{name: s, action: probe, params: {{{params}}}, cache: {cache}, {keys}}}\n"


async def test_only_new_calls_are_made_and_each_result_keeps_its_type(project, probe):
    text = "vars: {items: []}\n" + step("value__ref: item", "loop__ref: items")
    items = [1, 1.0, True, "1", {"a": date(2024, 1, 2), "b": Decimal("1.10")}]
    await project.run(text, items=items[:2])
    result = await project.run(text, items=[*items, dict(reversed(items[-1].items()))])
    assert repr(probe.take()) == repr(items)
    assert repr([row["output"] for row in result.steps["s"].data]) == repr([*items, items[-1]])


async def test_a_default_that_is_written_out_and_an_ignored_param_do_not_count(project, probe):
    ignoring = "{ignore: [seconds, value.at]}"
    await project.run(step("value: {n: 1, at: 1}, seconds: 1", cache=ignoring))
    await project.run(step("value: {n: 1, at: 2}, seconds: 2, fails: 0", cache=ignoring))
    await project.run(step("value: {n: 2, at: 2}", cache=ignoring))
    assert probe.take() == [{"n": 1, "at": 1}, {"n": 2, "at": 2}]


async def test_each_version_and_each_content_of_a_file_has_its_result(project, probe):
    for version, content, calls in [(1, "a", 1), (2, "a", 1), (2, "b", 1), (1, "a", 0)]:
        project.write("in.txt", content)
        await project.run(step(cache=f"{{version: {version}, files: \"{{{{ ['in.txt'] }}}}\"}}"))
        assert len(probe.take()) == calls


@pytest.mark.parametrize(("later", "calls"), [(7000, 1), (7300, 2), (-60, 2)])
async def test_a_result_expires(project, probe, monkeypatch, later, calls):
    await project.run(step(cache="{for: 2h}"))
    monkeypatch.setattr(cache, "time", lambda: time.time() + later)
    await project.run(step(cache="{for: 2h}"))
    assert len(probe.take()) == calls


async def test_a_hit_that_fail_when_refuses_is_called_anew(project, probe):
    await project.run(step())
    assert (await project.run(step(keys="fail_when: output == 1"))).status == "failure"
    assert probe.take() == [1, 1]


@pytest.mark.parametrize("pace", ["pause: 10", "rate: 6/m", "rate: 6/m, parallel: 4"])
@pytest.mark.parametrize("is_inline", [False, True])
async def test_only_calls_that_are_made_wait_for_the_pace(project, probe, clock, pace, is_inline):
    call = "action: probe, cache: true, params: {value__ref: item}"
    body = f"steps: [{{params: {{output: a}}}}, {{{call}}}]" if is_inline else call
    text = f"vars: {{n: []}}\nsteps: [{{loop__ref: n, timeout: 1, {pace}, {body}}}]"
    await project.run(text, n=[1, 2, 3])
    start, probe.times = clock(), []
    assert (await project.run(text, n=[1, 2, 4, 3, 1, 5])).status == "success"
    assert [round(it - start) for it in [*probe.times, clock()]] == [0, 10, 10]


async def test_a_hit_takes_no_slot(project, probe, clock):
    await project.run(step())
    project.write("loopkit.toml", "max_parallel = 1")
    slow = "{level: 1, action: probe, params: {seconds: 50}}"
    hit = "{level: 1, name: s, action: probe, params: {value: 1}, cache: true}"
    await project.run(f"steps: [{slow}, {hit}]")
    ended = [it.step for it in project.events if isinstance(it, loopkit.StepFinished)]
    assert ended[-2:] == ["s", "step_1"]


async def test_equal_calls_in_flight_make_one_and_its_failure_is_its_own(project, probe):
    project.write("p.yaml", step("value: 1, seconds: 1", "loop: [a, b, c], parallel: 3"))
    async with project.runtime() as runtime:
        await asyncio.gather(runtime.run("p"), runtime.run("p"))
    assert probe.take() == [1]
    keys = "loop: [a, b, c], parallel: 3, retries: 1"
    result = await project.run(step("value: 2, seconds: 1, fails: 1", keys))
    assert (result.status, probe.most) == ("success", 1)


def test_a_refresh_holds_until_its_run_has_ended(project, paid):
    call = "action: shell.run, cache: true, params: {command: 'echo {{ item }} >> paid'}"
    project.write(
        "p.yaml",
        f"steps: [{{{call}, loop: [a, b, a], pause: 0}}]",
    )
    assert "1 cache hit" in project.cli("run", "p.yaml").stderr
    project.cli("run", "p.yaml", "--refresh", "--limit", 1)
    project.cli("resume")
    assert paid() == ["a", "b", "a", "b"]
    dry = project.cli("run", "p.yaml", "--dry-run")
    assert (dry.stdout, "3 cache hits" in dry.stderr) == ("", True)
    project.cli("run", "p.yaml")
    assert "3 hits" in project.cli("show").stdout
    assert '"hits":3' in project.cli("report").stdout


async def test_a_step_that_wrote_a_file_hits_only_while_that_is_unchanged(project):
    text = "steps: [{action: file.write, cache: true, params: {filename: out.txt, text: a}}]"
    file = project.path / "out.txt"
    await project.run(text)
    first = file.stat().st_ino
    await project.run(text)
    assert file.stat().st_ino == first
    for spoil in (file.unlink, lambda: file.write_text("b")):
        spoil()
        await project.run(text)
        assert file.read_text() == "a"


@pytest.mark.parametrize("place", ["thread", "process"])
async def test_a_helper_in_another_module_counts(project, paid, edit, place):
    project.write("words.py", "def word():\n    return 'one'\n\ndef other():\n    return 1\n")
    project.write(
        "jobs.py",
        """
        def ask():
            import words
            with open("paid", "a") as file:
                print(words.word(), file=file)
        """,
    )
    params = f"{{function: 'jobs:ask', in: {place}}}"
    text = f"steps: [{{action: python.call, cache: true, params: {params}}}]"
    for old, new in [("1", "1"), ("1", "2"), ("one", "two"), ("two", "one")]:
        edit("words.py", old, new)
        project.write("p.yaml", text)
        project.cli("run", "p.yaml", env={})  # Its interpreter must be newer than the edit.
    assert paid() == ["one", "two"]


async def test_settings_and_the_project_count_where_an_action_uses_them(project, paid):
    project.write("loopkit.toml", 'plugins = ["crm.py"]\n[plugin.crm]\nhost = "a"')
    project.write(
        "crm.py",
        "import loopkit\n@loopkit.action('crm')\ndef crm(ctx): return ctx.config('crm')['host']",
    )
    text = "steps: [{name: s, action: crm, cache: true}]"
    await project.run(text)
    project.write("loopkit.toml", 'plugins = ["crm.py"]\n[plugin.crm]\nhost = "b"')
    assert (await project.run(text)).steps["s"].data == "b"
    for folder in ("one", "two"):
        project.write(f"{folder}/loopkit.toml", "")
        project.write(
            f"{folder}/p.yaml",
            "steps: [{name: s, action: shell.run, cache: true, params: {command: pwd}}]",
        )
        assert (await project.run(f"{folder}/p.yaml")).steps["s"].data["stdout"].endswith(folder)


async def test_a_result_with_a_secret_hits_only_in_a_run_that_has_it(project, probe):
    text = "vars: {token: {secret: true}}\n" + step(
        "value: ['a {{ token }}']", cache="{ignore: [value]}"
    )
    text += "output: \"{{ steps.s.data == ['a ' ~ token] }}\""
    for token in ("hunter2", "hunter2", "swordfish"):
        assert (await project.run(text, token=token)).output is True
    assert probe.take() == [["a hunter2"], ["a swordfish"]]
    stored = b"".join(it.read_bytes() for it in project.state.rglob("*") if it.is_file())
    assert b"hunter2" not in stored
    assert (project.state / "cache.db").stat().st_mode & 0o077 == 0


async def test_a_table_outlives_the_run_that_stored_it(project):
    query = "{database: a.db, query: 'select random() as n union all select 2'}"
    project.write("a.db", b"")
    text = f"steps: [{{name: s, action: sql.query, cache: true, params: {query}}}]"
    first = list((await project.run(text)).steps["s"].data)
    project.cli("prune", "--keep", 0)
    table = (await project.run(text)).steps["s"].data
    assert (list(table), table.columns) == (first, ("n",))


@loopkit.action("reads")
def reads(ctx):
    return ctx.vars["a"]


@loopkit.action("reads.unseen")
def reads_unseen(ctx, member: str):
    context = ctx
    return getattr(context, member)["a"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("cache: {for: 12}", "for: 12 is not a number with the unit s, m, h or d"),
        ("cache: {for: 2w}", "for: '2w' is not a number with the unit"),
        ("cache: {fro: 1h}", "unknown key 'fro'. Did you mean 'for'"),
        ("cache: 12h", "is not true, false or a mapping such as {for: 12h}"),
        ("cache: {ignore: [outptu]}", "echo has no param 'outptu'. Did you mean 'output'"),
        ("cache: {files: [{a: b}]}", "is not a path"),
        ("cache: true, steps: []", "Move it to the step inside"),
        ("creates: a, action: pipeline.run, params: {pipeline: p}", "in its child pipeline"),
        ("cache: true, action: file.write, params: {record: a, text: b}", "Write with filename"),
        ("cache: true, action: vars.set, params: {a: 1}", "as it sets variables"),
        ("cache: true, action: reads", "reads variables through ctx.vars"),
        ("cache: true, action: file.read, params: {filename: a}", "never stored"),
        ("loop: [1], record_values: false, steps: [{cache: true}]", "could give them away"),
    ],
)
def test_the_check_refuses(project, keys, message):
    project.plugins.append(reads)
    problems = project.problems(f"steps: [{{{keys}}}]")
    assert problems.startswith("p.yaml:1:") and message in problems


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("cache: {files: [absent.txt]}", "absent.txt, under the cache's files, is missing"),
        ("cache: {for: '{{ a }}'}", "for: 1 is not a number with the unit"),
        ("cache: true, action: reads.unseen, params: {member: vars}", "reads variables"),
        ("cache: true, action: reads.unseen, params: {member: records}", "the run's records"),
        ("cache: true, action: sql.query, params: {query: select 1}", "the default database"),
        ("action: loop.rows, record_values: false, params: {rows: [1], pipeline: c}", "give them"),
    ],
)
async def test_a_run_refuses_what_the_check_cannot_see(project, keys, message):
    project.plugins.append(reads_unseen)
    project.write("c.yaml", "steps: [{cache: true}]")
    result = await project.run(f"vars: {{a: 1}}\nsteps: [{{{keys}}}]")
    assert (message in result.error, project.printed) == (True, [])


async def outputs(runtime, *arguments, **keys):
    async with runtime.map(*arguments, **keys) as rows:
        return [row["output"] async for row in rows]


async def test_map_knows_a_function_by_its_code_and_what_it_closes_over(project):
    calls = []

    def times(factor):
        return lambda n: calls.append(n) or n * factor

    async with project.runtime() as runtime:
        assert await outputs(runtime, times(2), [1, 2], cache=True) == [2, 4]
        assert await outputs(runtime, times(2), [2, 3], cache=True) == [4, 6]
        assert await outputs(runtime, times(3), [2], cache=True) == [6]
        assert await outputs(runtime, times(3), [2], cache=True, refresh=True) == [6]
    assert calls == [1, 2, 3, 2, 2]


async def test_map_takes_files_from_a_function_of_the_item(project):
    file = project.write("a.txt", "one")
    keys = {"cache": {"files": lambda path: [path]}}
    async with project.runtime() as runtime:
        await outputs(runtime, lambda path: path.read_text(), [file], **keys)
        file.write_text("two")
        assert await outputs(runtime, lambda path: path.read_text(), [file], **keys) == ["two"]
        with pytest.raises(TypeError, match="all calls would be equal"):
            await outputs(runtime, str, [1], cache={"ignore": ["item"]})


async def test_map_without_a_state_folder_says_so_and_calls_for_what_it_cannot_compare(project):
    class Box:
        def __init__(self, n):
            self.n = n

    async with loopkit.Runtime(on_event=project.events.append) as runtime:
        assert await outputs(runtime, lambda it: it.n, [Box(1), Box(2)], cache=True) == [1, 2]
    assert "its cache ends with its block" in project.warnings[0]
    assert "a value of type Box, which cannot be compared" in project.warnings[1]


def test_a_dry_run_makes_no_cache(project):
    project.write("p.yaml", "steps: [{action: shell.run, cache: true, params: {command: 'true'}}]")
    done = project.cli("run", "p.yaml", "--dry-run", "--json")
    assert (json.loads(done.stdout)["status"], project.state.exists()) == ("success", False)


def test_a_worker_that_loads_edited_code_stores_nothing_for_the_old_code(project):
    project.write("m.py", "def f(n): return 'old'")
    project.write(
        "p.yaml",
        """
        steps:
          - {action: python.call, cache: true, params: {function: "m:f", args: {n: 1}}}
          - {action: shell.run, params: {command: "test -e once || sed -i s/old/new/ m.py"}}
          - name: s
            action: python.call
            cache: true
            params: {function: "m:f", args: {n: 2}, in: process}
        output: "{{ steps.s.data }}"
        """,
    )
    for expected in ("new", "old"):
        assert json.loads(project.cli("run", "p.yaml", "--json").stdout)["output"] == expected
        project.write("m.py", "def f(n): return 'old'")
        project.write("once", "")


async def test_what_a_call_saw_of_its_files_is_never_guessed(project):
    @loopkit.action("racing")
    def racing(ctx, filename: loopkit.Template):
        text = ctx.path(filename).read_text()
        ctx.path(filename).write_text("newer")
        return text

    project.plugins.append(racing)
    project.write("in/a", "old")
    text = """
        steps:
          - {name: r, action: racing, cache: true, params: {filename: in/a}}
          - {name: l, action: files.list, cache: true, params: {pattern: in/*}}
          - {name: c, action: shell.run, cache: {files: [in]}, params: {command: ls in}}
        output: "{{ [steps.r.data, steps.l.data | length, steps.c.data.stdout.split()] }}"
    """
    await project.run(text)
    project.write("in/b", "")
    assert (await project.run(text)).output == ["newer", 2, ["a", "b"]]
    assert "changed during the call" in project.warnings[0] and "lists" in project.warnings[1]
