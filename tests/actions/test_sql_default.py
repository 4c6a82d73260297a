"""The default database outlives the process."""

import json
import signal

import pytest

ENDLESS = "with recursive c(i) as (select 1 union all select i + 1 from c) select i from c"
GATE = {"action": "file.read", "params": {"filename": "ready"}}
KILL = {"action": "python.call", "params": {"function": "crash:once"}}
COUNT = "select count(*) from t"


def execute(query, **keys):
    return {"action": "sql.execute", "params": {"query": query}, **keys}


def load(**keys):
    return {"action": "sql.insert", "params": {"table": "t", "rows": [{"n": 1}, {"n": 2}]}, **keys}


def query(text, **keys):
    return {"action": "sql.query", "params": {"query": text}, **keys}


def pipeline(*steps, asking=COUNT):
    shown = {"params": {"output": "{{ steps.answer.data[0].values() | first }}"}}
    return json.dumps({"steps": [*steps, query(asking, name="answer"), shown]})


def files(project):
    return sorted(file.name for file in project.state.rglob("default.*"))


@pytest.fixture
def crash(project):
    """Run steps until `KILL` kills their process."""
    project.write("crash.py", """
        import os, pathlib

        def once():
            if not pathlib.Path("killed").exists():
                pathlib.Path("killed").touch()
                os.kill(os.getpid(), 9)
    """)  # fmt: skip

    def crash(*steps, **options):
        project.write("p.yaml", pipeline(*steps, **options))
        assert project.cli("run", "p.yaml").returncode == -signal.SIGKILL

    return crash


@pytest.fixture
def resumed(project):
    """Run steps until `GATE` fails, and return the result of the resume."""

    async def resumed(*steps, **options):
        assert "ready" in (await project.run(pipeline(*steps, **options))).error
        project.write("ready", "")
        return await project.resume()

    return resumed


@pytest.mark.parametrize(
    "steps",
    [
        [execute("create table t (n)"), load()],
        [execute("create table if not exists t (n)", rerun=True), load()],
        [execute("create table t (n)", rerun=True), load(rerun=True)],
        [execute("pragma journal_mode = off; create table t (n)"), load()],
        [query("create table t as select 1 union select 2")],
    ],
)
def test_a_resume_after_a_kill_sees_each_row_once(project, crash, steps):
    crash(*steps, KILL)
    result = project.cli("resume")
    assert result.stdout == "2\n" and "warning" not in result.stderr.lower()


def test_the_finished_items_of_a_killed_loop_keep_their_rows(project, crash):
    body = [{**KILL, "condition": "n == 3"}, execute("insert into t values ({{ n }})")]
    rows = [{"n": n} for n in range(1, 6)]
    loop = {"action": "loop.rows", "params": {"rows": rows}, "steps": body}
    crash(execute("create table t (n)"), loop, asking="select group_concat(n, '') from t")
    assert project.cli("resume").stdout == "12345\n"


async def test_a_kill_undoes_the_write_in_flight(project):
    endless = execute(f"insert into t {ENDLESS}", name="fill")
    project.write("p.yaml", pipeline(execute("create table t (n)"), load(), endless))
    with project.start("run", "p.yaml") as process:
        try:
            while sum(it.stat().st_size for it in project.state.rglob("default.db-wal")) < 1e6:
                assert process.poll() is None
        finally:
            process.kill()
    endless["params"]["query"] += " limit 3"
    project.write("p.yaml", pipeline(execute("create table t (n)"), load(), endless))
    assert project.cli("resume").stdout == "5\n"


@pytest.mark.parametrize(
    "step",
    [
        query("select * from t, json_each('[1]')"),
        execute("create temp table s (n); insert into s select n from t"),
        execute("attach 'out.db' as out; create table out.s (n); insert into out.s values (1)"),
        execute("delete from t where n = 3"),
        execute("insert into t values (3); select * from missing", on_error="ignore"),
        query("pragma query_only = on"),
    ],
)
async def test_a_step_that_changes_nothing_in_it_does_not_keep_it(project, resumed, step):
    await resumed(execute("create table t (n)", rerun=True), load(rerun=True), step, GATE)
    assert project.printed == ["2"]


async def test_a_number_in_its_header_keeps_it(project, resumed):
    await resumed(execute("pragma user_version = 7"), GATE, asking="pragma user_version")
    assert project.printed == ["7"]


async def test_a_rerun_step_that_adds_to_a_kept_database_warns(project, resumed):
    await resumed(execute("create table t (n)"), load(rerun=True), GATE)
    [warning] = project.warnings
    assert "needs no rerun" in warning


async def test_a_rerun_step_that_finds_its_table_is_told_why(resumed):
    result = await resumed(execute("create table t (n)", rerun=True), load(), GATE)
    assert "needs no rerun: table t already exists" in result.error


@pytest.mark.parametrize("rerun", [False, True])
def test_settings_hold_after_a_kill(project, crash, rerun):
    crash(
        execute("attach 'other.db' as other", rerun=rerun),
        execute("create table other.t as select 1"),
        query("pragma foreign_keys = on", rerun=rerun),
        KILL,
        asking="select count(*) + foreign_keys from other.t, pragma_foreign_keys",
    )
    assert project.cli("resume").stdout == "2\n"


@pytest.mark.parametrize(
    "steps",
    [
        [execute("attach ':memory:' as other")],
        [execute("attach 'other.db' as other"), execute("detach other")],
        [execute("attach 'other.db' as other; select * from missing", on_error="ignore")],
    ],
)
async def test_what_is_not_attached_again(project, resumed, steps):
    await resumed(*steps, GATE, asking="select count(*) from pragma_database_list where seq > 1")
    assert project.printed == ["0"]


async def test_a_file_that_is_gone_is_not_taken_for_empty(project):
    await project.run(pipeline(execute("create table t (n)"), GATE))
    next(project.state.rglob("default.db")).unlink()
    project.write("ready", "")
    assert "default.db is missing" in (await project.resume()).error


async def test_each_run_has_its_own(project):
    for _ in range(2):
        await project.run(pipeline(execute("create table t (n)"), load()))
    assert project.printed == ["2", "2"]


def test_reading_leaves_no_file(project, crash):
    crash(query("select 1"), query("pragma foreign_keys"), KILL, asking="pragma table_info(t)")
    assert files(project) == []
    project.cli("resume")
    assert files(project) == []


def test_a_dry_run_leaves_no_file(project):
    project.write("p.yaml", pipeline(execute("create table t (n)"), asking="select 5"))
    assert project.cli("run", "p.yaml", "--dry-run").returncode == 0
    assert not list(project.path.rglob("files"))
