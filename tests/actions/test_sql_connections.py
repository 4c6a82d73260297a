"""Finding a database, sharing its connections, and letting go of them."""

import asyncio
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from loopkit._builtin.sql import pools
from loopkit._builtin.sql import sqlite as sqlite_session

pytest_plugins = ["postgres"]

ENDLESS = "with recursive c(i) as (select 1 union all select i + 1 from c)"
OTHER_CONNECTIONS = """select count(*) from pg_stat_activity
    where application_name = current_setting('application_name') and pid <> pg_backend_pid()"""


async def until(condition):
    """Wait for a thread or a server, which no virtual clock can hurry."""
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_the_default_database_lasts_for_one_run(project):
    pipeline = """
        steps:
          - {action: sql.execute, params: {query: create table t as select 7 as n}}
          - {name: q, action: sql.query, params: {query: select n from t}}
        output: "{{ steps.q.data[0].n }}"
    """
    assert [(await project.run(pipeline)).output for _ in range(2)] == [7, 7]


@pytest.mark.parametrize(
    "location",
    ["new/a b%20#.db", "sqlite:///new/a b%20#.db", "sqlite:///new/{{ 'a b%20#' }}.db?timeout=1"],
)
async def test_an_sqlite_file_is_made_from_the_project(sqlite, project, location):
    await sqlite.step("sql.execute", query="create table t (i)", database=location)
    assert [file.name for file in (project.path / "new").iterdir()] == ["a b%20#.db"]


@pytest.mark.parametrize("prefix", ["", "sqlite:///"])
async def test_a_value_cannot_lead_a_file_out_of_its_folder(sqlite, project, prefix):
    location = prefix + "tenants/{{ '../out' }}.db"
    result = await sqlite.step("sql.execute", query="create table t (i)", database=location)
    assert result.status == "failure" and not (project.path / "out.db").exists()


async def test_a_query_makes_no_file_and_says_that_there_is_none(sqlite, project):
    result = await sqlite.step("sql.query", query="select * from t", database="typo.db")
    assert "typo.db (there is no such file)" in result.error
    assert not (project.path / "typo.db").exists()


async def test_mode_ro_keeps_an_sqlite_file_as_it_is(sqlite):
    url = "sqlite:///file:test.db?mode=ro&uri=true"
    assert (
        "readonly"
        in (await sqlite.step("sql.execute", query="create table t (i)", database=url)).error
    )


async def test_a_file_that_is_no_database_is_named(sqlite, project):
    project.write("notes.txt", "not a database, by a long way")
    result = await sqlite.step("sql.query", query="select * from t", database="notes.txt")
    assert "notes.txt: file is not a database" in result.error


async def test_a_name_from_an_expression_is_looked_up_when_the_step_runs(sqlite):
    result = await sqlite.step("sql.query", query="select 1", database="{{ 'dbb' }}")
    assert "Did you mean 'db'?" in result.error


async def test_a_file_that_another_step_removed_is_opened_anew(sqlite, project):
    await project.run("""
        steps:
          - {action: sql.execute, params: {database: db, query: create table old (i)}}
          - {action: shell.run, params: {command: rm test.db}}
          - {action: sql.execute, params: {database: db, query: create table new (i)}}
    """)
    assert sqlite.look("select name from sqlite_master") == [("new",)]


async def test_parallel_writers_and_readers_all_get_their_turn(database, project):
    database.look("create table t (i int)")
    result = await project.run("""
        steps:
          - action: loop.range
            parallel: 120
            params: {start: 1, end: 120}
            steps:
              - action: sql.execute
                params: {database: db, query: "select count(*) from t; insert into t values (0)"}
              - {action: sql.query, params: {database: db, query: select * from t}}
              - {action: sql.insert, params: {database: db, table: t, rows: [{i: "{{ item }}"}]}}
    """)
    assert result.status == "success", result.error
    assert database.look("select count(*), sum(i) from t") == [(240, 120 * 121 // 2)]


@pytest.mark.parametrize("lock", ["begin exclusive", "begin immediate", "begin; select * from t"])
async def test_a_writer_waits_for_another_programs_lock(sqlite, project, monkeypatch, lock):
    monkeypatch.setattr(sqlite_session, "_SECONDS_BEFORE_WARNING", 0)
    sqlite.look("create table t (i int)")
    with closing(sqlite.connect()) as other:
        for statement in lock.split(";"):
            other.execute(statement)
        run = asyncio.create_task(sqlite.step("sql.execute", query="insert into t values (1)"))
        await until(lambda: any("is locked" in warning for warning in project.warnings))
    assert (await run).output == {"rowcount": 1}
    assert sqlite.look("select i from t") == [(1,)]


async def test_a_timeout_ends_the_wait_for_a_lock(sqlite, project):
    with closing(sqlite.connect()) as other:
        other.execute("begin exclusive")
        result = await project.run("""
            steps:
              - action: sql.execute
                timeout: 0.3
                params: {database: db, query: create table t (i)}
        """)
    assert result.status == "failure" and sqlite.look("select * from sqlite_master") == []


async def test_a_timeout_ends_the_statement_and_undoes_its_transaction(database, project):
    database.look("create table t (i int primary key)")
    result = await project.run(f"""
        steps:
          - {{action: sql.query, params: {{database: db, query: select 1}}}}
          - action: sql.execute
            timeout: 0.2
            on_error: ignore
            params:
              database: db
              query: insert into t values (1); {ENDLESS} select count(*) from c
          - action: sql.execute
            timeout: 20
            params: {{database: db, query: insert into t values (1)}}
    """)
    assert result.status == "success", result.error
    assert database.look("select i from t") == [(1,)]


async def test_the_database_in_memory_outlives_a_timeout(project):
    result = await project.run(f"""
        steps:
          - {{action: sql.execute, params: {{query: create table t as select 7 as n}}}}
          - action: sql.query
            timeout: 0.2
            on_error: ignore
            params: {{query: "{ENDLESS} select i from c"}}
          - {{name: q, action: sql.query, timeout: 20, params: {{query: select n from t}}}}
    """)
    assert result.steps["q"].data == [{"n": 7}]


@pytest.mark.parametrize("action", ["sql.query", "sql.execute"])
async def test_the_event_loop_goes_on_and_cancelling_reaches_the_server(postgres, action):
    sleeping = f"{OTHER_CONNECTIONS} and wait_event = 'PgSleep'"
    run = asyncio.create_task(postgres.step(action, query="select pg_sleep(60)"))
    await until(lambda: postgres.look(sleeping) == [(1,)])
    run.cancel()
    await asyncio.wait([run])
    assert postgres.look(sleeping) == [(0,)]


async def test_a_run_reuses_its_connection_and_closes_it_at_the_end(postgres, project):
    result = await project.run("""
        steps:
          - name: ask
            action: sql.query
            loop: [1, 2, 3]
            pause: 0
            params: {database: db, query: select pg_backend_pid() as pid}
    """)
    assert len({row["output"][0]["pid"] for row in result.steps["ask"].data}) == 1
    await until(lambda: postgres.look(OTHER_CONNECTIONS) == [(0,)])


async def test_a_setting_ends_with_its_step(postgres, project):
    result = await project.run("""
        steps:
          - name: a
            action: sql.query
            params: {database: db, query: set work_mem = 99; show work_mem}
          - {name: b, action: sql.query, params: {database: db, query: show work_mem}}
    """)
    assert result.steps["a"].data == [{"work_mem": "99kB"}] != result.steps["b"].data


async def test_a_connection_that_the_server_dropped_is_replaced(postgres, project):
    result = await project.run("""
        steps:
          - name: drop
            action: sql.query
            on_error: ignore
            params: {database: db, query: select pg_terminate_backend(pg_backend_pid())}
          - {name: q, action: sql.query, params: {database: db, query: select 1 as n}}
    """)
    assert "terminating connection" in result.steps["drop"].error
    assert result.steps["q"].data == [{"n": 1}]


async def test_only_a_few_idle_databases_stay_open(project):
    project.write(
        "count.py",
        "import psutil\n"
        "def files():\n"
        "    return sum('tenant_' in file.path for file in psutil.Process().open_files())\n",
    )
    result = await project.run("""
        steps:
          - action: loop.range
            params: {start: 1, end: 30}
            steps:
              - action: sql.execute
                params: {database: "tenant_{{ item }}.db", query: create table t (i)}
          - {name: open, action: python.call, params: {function: "count:files"}}
    """)
    assert 0 < result.steps["open"].data <= pools.IDLE_DATABASES + 1
    assert not [file for file in psutil.Process().open_files() if "tenant_" in file.path]


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://me:hunter2@127.0.0.1:PORT/x", "refused"),
        ("postgres://me:hunter2%40x@127.0.0.1:PORT/x", "refused"),
        ("postgresql+psycopg2://me@127.0.0.1:PORT/x?password=hunter2", "refused"),
        ("postgresql://me:hunter2@127.0.0.1:PORT/x?sslmode=hunter2", "sslmode"),
        ("postgresql://me:x@hunter2@127.0.0.1:PORT/x", "%40"),
        ("postgresql://me:x@y/hunter2@127.0.0.1:PORT/x", "%40"),
        ("postgresql://me:hunter2/x", "cannot be read"),
        ("postgresql:/me:hunter2@127.0.0.1:PORT/x", "cannot be read"),
        ("host=127.0.0.1 port=PORT password=hunter2", "cannot be read"),
        ("mysql://me:hunter2@127.0.0.1:PORT/x", "no driver for mysql"),
    ],
)
async def test_no_password_reaches_a_message(sqlite, project, monkeypatch, closed_port, url, cause):
    monkeypatch.setenv("TEST_DATABASE", url.replace("PORT", str(closed_port)))
    project.write("loopkit.toml", '[databases]\ndb = {env = "TEST_DATABASE"}')
    error = (await sqlite.step("sql.execute", query="select 1")).error
    assert cause in error and "hunter2" not in error


async def test_a_value_in_a_url_stays_in_its_place(postgres, postgres_url):
    server = urlsplit(postgres_url)
    url = f"postgresql://{{{{ user }}}}:wrong-word@{server.hostname}:{server.port}{server.path}"
    result = await postgres.step("sql.query", {"user": "a@b/c?d"}, query="select 1", database=url)
    assert '"a@b/c?d"' in result.error and "wrong-word" not in result.error


async def test_a_missing_driver_says_what_to_install(sqlite, monkeypatch, closed_port):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "loopkit._builtin.sql.postgres", raising=False)
    url = f"postgresql://127.0.0.1:{closed_port}/x"
    result = await sqlite.step("sql.query", query="select 1", database=url)
    assert "pip install 'loopkit-runtime[postgres]'" in result.error


def python(project, code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=project.path, text=True)


def test_checking_a_query_imports_no_database_library(project):
    project.write(
        "p.yaml", "steps: [{condition: false, action: sql.query, params: {query: select 1}}]"
    )
    code = "import loopkit, sys; loopkit.run('p.yaml'); print(*sys.modules)"
    assert not {"sqlalchemy", "psycopg"} & set(python(project, code).split())


def test_a_result_goes_to_disk_and_not_into_memory(database, project):
    project.write(
        "p.yaml",
        """vars: {n: 0, filler: ""}
steps:
  - name: q
    action: sql.query
    params:
      database: db
      query: >
        with recursive c(i) as (select 1 union all select i + 1 from c where i < {{ n }})
        select i, {{ filler }} as filler from c
output: "{{ steps.q.data | length }}"
""",
    )
    code = """if True:
        import loopkit, resource, sys
        for n in 2_000, 40_000:
            result = loopkit.run("p.yaml", vars={"n": n, "filler": "x" * 2_500}, state_dir="state")
            assert result.output == n, result.error
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(peak // (2**20 if sys.platform == "darwin" else 2**10))
    """
    few_megabytes, many_megabytes = map(int, python(project, code).split())
    assert many_megabytes - few_megabytes < 40  # The rows are 100 MB.


@pytest.mark.parametrize("empty", ["", None])
@pytest.mark.parametrize(
    "location",
    [
        "{{ v }}",
        "sqlite:///{{ v }}",
        "sqlite:///data/{{ v }}/a.db",
        "data/{{ v }}/a.db",
        "postgresql://127.0.0.1:PORT/{{ v }}",
        "postgresql://127.0.0.1:PORT/{{ v }}{{ v }}?sslmode=disable",
        "postgresql://{{ v }}:word@127.0.0.1:PORT/x",
        "postgresql://127.0.0.1:PORT/?dbname={{ v }}",
    ],
)
async def test_an_empty_value_is_no_part_of_an_address(sqlite, closed_port, location, empty):
    location = location.replace("PORT", str(closed_port))
    result = await sqlite.step("sql.execute", {"v": empty}, query="select 1", database=location)
    assert "empty" in result.error or "is not a path" in result.error


async def test_a_password_or_a_suffix_may_be_empty(sqlite, closed_port):
    location = f"postgresql://me:{{{{ '' }}}}@127.0.0.1:{closed_port}/shop{{{{ '' }}}}"
    result = await sqlite.step("sql.execute", query="select 1", database=location)
    assert "Connection refused" in result.error


async def test_a_connection_that_was_dropped_while_idle_is_replaced(postgres, project):
    others = OTHER_CONNECTIONS.replace("count(*)", "pg_terminate_backend(pid, 5000)")
    project.write(
        "drop.py",
        f"""import psycopg
def others():
    with psycopg.connect({postgres.location!r}) as connection:
        return len(connection.execute({others!r}).fetchall())
""",
    )
    result = await project.run("""
        steps:
          - {action: sql.query, params: {database: db, query: select 1}}
          - {name: drop, action: python.call, params: {function: "drop:others"}}
          - {name: q, action: sql.query, params: {database: db, query: select 1 as n}}
    """)
    assert result.steps["drop"].data == 1 and result.steps["q"].data == [{"n": 1}]
