"""What travels to a worker and back, and how its children end."""

import asyncio
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from near import IDLE, LOOP, NEAR, column, with_manifest

import loopkit


def stored(project):
    return b"".join(file.read_bytes() for file in project.state.rglob("*") if file.is_file())


async def test_a_backend_is_opened_once_with_its_settings_and_closed(project, near, far_folder):
    project.write("loopkit.toml", "[plugin.near]\nsize = 3\n")
    project.write("child.yaml", "steps: [{action: file.write, params: {record: a, text: b}}]")
    result = await project.run(NEAR + NEAR.replace("steps:", "").replace("name: l", "name: m"))
    assert (result.status, len(near.jobs)) == ("success", 6)
    assert near.history == [("opened", {"size": 3}), "closed"]
    assert not list(far_folder.iterdir())


async def test_an_empty_loop_opens_no_backend(project, near):
    project.write("child.yaml", IDLE)
    result = await project.run(
        "steps: [{action: loop.rows, backend: near, params: {rows: [], pipeline: child}}]"
    )
    assert (result.status, near.history) == ("success", [])


async def test_values_keep_their_types_both_ways(project):
    project.write(
        "child.yaml",
        """
        steps: [{name: t, action: table.inline, params: {columns: [a], rows: [["{{ n }}"]]}}]
        output: {given: "{{ given }}", table: "{{ steps.t.data }}"}
        """,
    )
    given = [date(2024, 2, 29), Decimal("1.10"), b"\xff", {"$": 1}, "{{ x }}", None]
    result = await project.run("vars: {given: null}" + NEAR, given=given)
    outputs = column(result, "output")
    assert [output["given"] for output in outputs] == [given] * 3
    assert [list(output["table"]) for output in outputs] == [[{"a": n}] for n in (1, 2, 3)]


async def test_a_child_knows_its_place_in_the_run(project):
    project.write(
        "child.yaml",
        """
        steps: [{params: {output: hello}}]
        output:
          - "{{ run.id }} {{ run.parent_id }} {{ run.today }} {{ iteration.index }}"
          - "{{ iteration.previous and iteration.previous.item }}"
        """,
    )
    result = await project.run(NEAR)
    assert column(result, "output") == [
        [f"{child} {result.id} {result.started.astimezone().date()} {n}", n - 1 or None]
        for n, child in enumerate(column(result, "run_id"), 1)
    ]


async def test_failures_and_prints_read_as_they_do_locally(project, monkeypatch):
    monkeypatch.chdir(project.path)
    project.write(
        "child.yaml",
        """
        steps:
          - params: {output: "hello {{ n }}"}
          - {action: fail, on_error: ignore, params: {message: never mind}}
          - {action: fail, condition: n == 2, params: {message: broken}}
        """,
    )
    await project.run(LOOP % "local")
    logged, printed = project.logged(), project.printed
    project.events.clear()
    result = await project.run(NEAR)
    assert (project.logged(), project.printed) == (logged, printed * 2)
    assert column(result, "error") == [None, "broken", None]
    assert any(line.startswith("child.yaml:4:5: item 2") for line in project.warnings)


@pytest.mark.parametrize("state", ["state", 'a "quoted" \\ é'])
async def test_a_path_of_a_record_names_the_callers_copy(project, state):
    project.state = project.path / state
    project.write(
        "child.yaml",
        """
        steps:
          - {name: w, action: file.write, params: {record: deep/a.txt, text: "{{ n }}"}}
          - params: {output: "{{ steps.w.data.path }}"}
        output: "{{ steps.w.data.path }}"
        """,
    )
    paths = column(await project.run(NEAR), "output")
    assert [Path(path).read_text() for path in paths] == ["1", "2", "3"]
    assert project.printed == paths
    assert all(Path(path).is_relative_to(project.state) for path in paths)


async def test_records_past_the_limit_fail_their_child(project):
    project.write("big.py", "def make(path):\n    open(path, 'w').truncate(2**30 + 1)\n")
    project.write(
        "child.yaml",
        """
        steps:
          - action: python.call
            condition: n == 2
            params: {function: "big:make", args: {path: "{{ run.records }}/big"}}
        """,
    )
    result = await project.run(NEAR)
    assert column(result, "status") == ["success", "failure", "success"]
    assert "limit of 1 GB" in result.error


@pytest.mark.parametrize("place", ["thread", "process"])
async def test_project_code_travels(project, place):
    project.write("loopkit.toml", 'plugins = ["own.py"]\npipeline_path = ["lib"]\n')
    project.write("own.py", "import loopkit\n@loopkit.action('own')\ndef own(): return 10\n")
    project.write("jobs/sums.py", "from jobs.base import ONE\ndef add(n): return n + ONE\n")
    project.write("jobs/base.py", "ONE = 1\n")
    project.write(
        "lib/child.yaml",
        f"""
        steps:
          - {{name: a, action: own}}
          - name: b
            action: python.call
            params: {{function: "jobs.sums:add", in: {place}, args: {{n: "{{{{ n }}}}"}}}}
        output: "{{{{ steps.a.data + steps.b.data }}}}"
        """,
    )
    result = await project.run(NEAR)
    assert (result.error, column(result, "output")) == (None, [12, 13, 14])


async def test_only_pipelines_code_and_settings_travel(project, near):
    for name in ("data.csv", ".env", ".git/hook.py", "env/pyvenv.cfg", "env/lib.py", "a/b.py"):
        project.write(name, "")
    project.write("child.yaml", IDLE)
    await project.run(NEAR)
    assert near.names == {".loopkit.json", "p.yaml", "child.yaml", "a/b.py"}


async def test_a_project_past_the_limit_is_refused(project, near):
    with project.write("huge.py", "").open("w") as file:
        file.truncate(64 * 2**20 + 1)
    project.write("child.yaml", IDLE)
    assert "limit of 64 MB" in (await project.run(NEAR)).error
    assert near.history == []


async def test_without_the_project_paths_start_from_the_workers_folder(project, far_folder):
    project.write("child.yaml", "steps: [{action: file.write, params: {filename: a, text: b}}]")
    await project.run(NEAR)
    assert (far_folder / "a").read_text() == "b"


async def test_a_secret_made_on_a_worker_stays_hidden_in_the_caller(project):
    project.write("loopkit.toml", 'plugins = ["login.py"]')
    project.write(
        "login.py",
        """
        import loopkit

        @loopkit.action("login")
        def login(ctx: loopkit.Context, n: int):
            ctx.add_secret(token := "ticket" * n)
            return token
        """,
    )
    project.write(
        "child.yaml",
        "steps: [{name: a, action: login, params: {n__ref: n}}]\noutput: '{{ steps.a.data }}'",
    )
    shown = "{{ item.output }} {{ item.output | length }}"
    await project.run(
        NEAR + f"  - {{loop__ref: steps.l.data, pause: 0, params: {{output: '{shown}'}}}}"
    )
    assert project.printed == ["*** 6", "*** 12", "*** 18"]
    assert b"ticket" not in stored(project)


async def test_a_loop_inside_a_child_runs_on_that_worker(project, near):
    project.write("leaf.yaml", IDLE + "output: '{{ n * m }}'")
    project.write(
        "child.yaml",
        NEAR.replace("as: n", "as: m").replace("child", "leaf")
        + "output: \"{{ steps.l.data | sum(attribute='output') }}\"",
    )
    assert column(await project.run(NEAR), "output") == [6, 12, 18]
    assert len(near.jobs) == 3


async def test_passing_max_depth_on_a_worker_ends_the_whole_run(project):
    project.write("loopkit.toml", "max_depth = 3")
    project.write("child.yaml", "steps: [{action: pipeline.run, params: {pipeline: child}}]")
    result = await project.run(NEAR + "    on_error: ignore\n")
    assert result.status == "failure" and "limit of 3 nested" in result.error


async def test_resume_repeats_an_unfinished_child_whole(project, far_folder):
    project.write(
        "child.yaml",
        """
        steps:
          - params: {output: "{{ n }}"}
          - {action: file.write, condition: not ('mended' | exists), params: {record: a, text: b}}
          - {action: fail, condition: n == 2 and not ('mended' | exists)}
        """,
    )
    await project.run(NEAR)
    (far_folder / "mended").touch()
    assert (await project.resume()).status == "success"
    assert project.printed == ["1", "2", "3", "2"]
    assert len(list(project.state.rglob("a"))) == 2


async def test_a_timeout_cancels_the_job_and_a_retry_sends_a_new_one(project, near, clock):
    project.write(
        "child.yaml",
        """
        steps: [{action: sleep, params: {seconds: "{{ 99 if iteration.attempt == 1 else 0 }}"}}]
        output: "{{ iteration.attempt }}"
        """,
    )
    result = await project.run(NEAR + "    timeout: 5\n    retries: 1\n    retry_delay: 0\n")
    assert (column(result, "output"), clock()) == ([2, 2, 2], 15)
    assert (len(near.jobs), len(near.answers)) == (6, 3)


async def test_a_failure_that_forbids_a_retry_gets_none(project):
    project.write("child.yaml", "steps: [{action: fail, params: {message: no, retry: false}}]")
    assert column(await project.run(NEAR + "    retries: 3\n"), "attempts") == [1, 1, 1]


async def test_max_parallel_holds_for_all_children_of_a_worker(project, clock):
    project.write("loopkit.toml", "max_parallel = 1")
    project.write("child.yaml", "steps: [{action: sleep, params: {seconds: 10}}]")
    await project.run(NEAR + "    parallel: 3\n")
    assert clock() == 30


async def test_map_without_a_journal_takes_a_backend(project):
    project.write(
        "child.yaml",
        """
        steps: [{name: t, action: table.inline, params: {columns: [a], rows: [["{{ n }}"]]}}]
        output: "{{ steps.t.data if n == 2 else n }}"
        """,
    )
    async with (
        loopkit.Runtime(project.path, plugins=project.plugins) as runtime,
        runtime.map("child", [{"n": 1}, {"n": 2}], backend="near") as rows,
    ):
        number, table = [row["output"] async for row in rows]
        assert (number, list(table)) == (1, [{"a": 2}])


async def test_cancelling_the_run_closes_the_worker(project, near, far_folder):
    project.write("child.yaml", "steps: [{action: sleep, params: {seconds: 999}}]")
    running = asyncio.create_task(project.run(NEAR))
    while not near.jobs and not running.done():
        await asyncio.sleep(0)
    running.cancel()
    await asyncio.wait([running])
    assert near.jobs and running.cancelled()
    assert near.history[-1] == "closed" and not list(far_folder.iterdir())


async def test_a_worker_refuses_a_bundle_from_another_release(project, near):
    near.edit_bundle = lambda bundle: with_manifest(bundle, version="0.0.1")
    project.write("child.yaml", IDLE)
    result = await project.run(NEAR)
    assert "the caller has 0.0.1. Install the same release" in result.error
    assert near.jobs == []


async def test_on_error_does_not_cover_a_backend_that_cannot_be_opened(project, near):
    near.edit_bundle = lambda bundle: with_manifest(bundle, version="0.0.1")
    project.write("child.yaml", IDLE)
    assert (await project.run(NEAR + "    on_error: ignore\n")).status == "failure"


async def test_an_action_that_a_worker_lacks_is_named(project):
    project.plugins.append(loopkit.action("only.here")(lambda: 1))
    project.write("child.yaml", "steps: [{action: only.here}]")
    error = (await project.run(NEAR)).error
    assert "on a worker:\nchild.yaml:1:18: unknown action 'only.here'" in error


def test_the_check_refuses_an_inline_body_and_a_missing_plugin(project):
    project.write("child.yaml", IDLE)
    inline = project.problems(
        "steps: [{loop: [1], backend: near, steps: [{action: vars.set, params: {a: 1}}]}]"
    )
    assert "a backend runs child pipelines, not inline steps" in inline
    assert "Install its plugin, loopkit-ray" in project.problems(LOOP % "ray")
