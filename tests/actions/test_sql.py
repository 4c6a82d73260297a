"""sql.query and sql.execute: what they run, and what comes back."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

pytest_plugins = ["postgres"]

COUNT_TO = "with recursive c(i) as (select 1 union all select i + 1 from c where i < {{ n }})"


async def test_values_are_data_and_literal_signs_stay(database):
    hostile = "x'); drop table t; -- %s :a ? $1 {{ 1 }}"
    rows = await database.rows("select {{ v }} as v, '50% %s :name ?' as t, 7 % 4 as m", v=hostile)
    assert rows == [{"v": hostile, "t": "50% %s :name ?", "m": 3}]
    assert await database.rows("select '100%% %(a)s' as t") == [{"t": "100%% %(a)s"}]


async def test_names_come_from_identifier_glue_and_trusted(database):
    values = {"shop": "Lyon", "column": 'unit `price` "%s"', "order": "desc"}
    script = """create table t_${shop} ({{ column | identifier }} int);
        insert into t_{{ shop }} values (1), (2)"""
    assert (await database.step("sql.execute", values, query=script)).output == {"rowcount": 2}
    query = "select {{ column | identifier }} from t_lyon order by 1 {{ order | trusted }}"
    assert await database.rows(query, **values) == [{values["column"]: n} for n in (2, 1)]


async def test_an_identifier_that_is_no_column_is_an_error_and_never_text(database):
    result = await database.step("sql.query", query="select {{ 'nope' | identifier }}")
    assert result.status == "failure" and "nope" in result.error


async def test_a_value_in_the_place_of_a_name_points_to_identifier(database):
    result = await database.step("sql.query", query="select * from {{ 't' }}")
    assert "| identifier" in result.error


async def test_numbers_are_bound_as_numbers(database):
    query = "select {{ n }} * {{ n }} as square, {{ d }} > 100 as more, {{ none }} as nothing_"
    rows = await database.rows(query, n=300, d=Decimal("12.50"))
    assert rows == [{"square": 90_000, "more": False, "nothing_": None}]


async def test_columns_of_one_name_are_all_kept(database):
    rows = await database.rows("select 1 as a, 2 as a, 3 as a_2")
    assert rows == [{"a": 1, "a_3": 2, "a_2": 3}]


async def test_an_empty_result_still_has_its_columns(database, project):
    await project.run("""
        steps:
          - {name: q, action: sql.query, params: {database: db, query: "select 1 a, 2 b limit 0"}}
          - {action: csv.write, params: {rows__ref: steps.q.data, filename: out.csv}}
    """)
    assert (project.path / "out.csv").read_text().split() == ["a,b"]


async def test_a_long_result_comes_whole_and_in_order(database):
    rows = await database.rows(f"{COUNT_TO} select i from c order by i", n=2345)
    assert [row["i"] for row in rows] == list(range(1, 2346))


async def test_rowcount_is_the_rows_changed_by_all_statements(database):
    script = f"""create table t (i int); {COUNT_TO} insert into t select i from c;
        select * from t; update t set i = 0 where i < 3 returning i; create index x on t (i);"""
    assert (await database.step("sql.execute", {"n": 5}, query=script)).output == {"rowcount": 7}


async def test_statements_of_one_step_are_one_transaction(database):
    script = (
        "create table t (i int not null); insert into t values (1); insert into t values (null)"
    )
    assert (await database.step("sql.execute", query=script)).status == "failure"
    assert (await database.step("sql.execute", query="create table t (i int)")).status == "success"


async def test_a_statement_that_cannot_be_in_a_transaction_runs_alone(database):
    database.look("create table t (i int)")
    query = "vacuum" if database.location == "test.db" else "vacuum t"
    assert (await database.step("sql.execute", query=query)).output == {"rowcount": 0}


async def test_a_query_may_write_and_gives_its_last_statements_rows(database):
    query = "create table t (i int); insert into t values ({{ 4 }}) returning i"
    assert await database.rows(query) == [{"i": 4}]
    assert await database.rows("update t set i = i + 1") == []
    assert database.look("select i from t") == [(5,)]


async def test_a_failed_query_names_the_database_and_the_cause_but_no_value(database):
    result = await database.step("sql.query", {"v": "private"}, query="select {{ v }} from absent")
    assert "the database 'db'" in result.error and "absent" in result.error
    assert "private" not in result.error and "sqlalche" not in result.error.lower()


async def test_half_a_character_is_a_clear_error(database):
    result = await database.step("sql.query", query="""select {{ '"\\\\ud800"' | from_json }}""")
    assert "half of a character" in result.error


async def test_a_named_loop_needs_no_aliases(database, project):
    await project.run("""
        loops:
          pairs:
            description: Pairs
            database: db
            query: select 'a', 'a' union all select 'b', 'c'
        steps:
          - {in_loop: pairs, params: {output: "{{ item.column1 }}{{ item.column2 }}"}}
    """)
    assert project.printed == ["aa", "bc"]


async def test_sqlite_gets_dates_and_lists_as_its_own_functions_read_them(sqlite):
    query = """select {{ day }} = date('2024-02-29') as day, {{ at }} = datetime({{ at }}) as at,
        2 in (select value from json_each({{ ids }})) as listed, {{ huge }} as huge"""
    values = {"day": date(2024, 2, 29), "at": datetime(2024, 2, 29, 8), "ids": [1, 2]}
    rows = await sqlite.rows(query, huge=2**70, **values)
    assert rows == [{"day": 1, "at": 1, "listed": 1, "huge": str(2**70)}]


async def test_a_leading_pragma_takes_effect(sqlite):
    script = """pragma foreign_keys = on; create table a (id primary key);
        create table b (id references a); insert into b values (1)"""
    assert "FOREIGN KEY" in (await sqlite.step("sql.execute", query=script)).error


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("12345678901234567890.10", Decimal("12345678901234567890.10")),
        ("date '2024-02-29'", date(2024, 2, 29)),
        ("timestamp '2024-02-29 08:00'", datetime(2024, 2, 29, 8)),
        ("timestamptz '2024-02-29 08:00+02'", datetime(2024, 2, 29, 6, tzinfo=UTC)),
        ("array[date 'infinity', date '2024-01-01']", ["infinity", date(2024, 1, 1)]),
        ("array[md5('')::uuid]", ["d41d8cd9-8f00-b204-e980-0998ecf8427e"]),
        ("array[[1.5, null], [2, 3]]", [[Decimal("1.5"), None], [2, 3]]),
        ("""'{"a": [1, null, "é"]}'::jsonb""", {"a": [1, None, "é"]}),
        ("""'{"a": 1}'::jsonb ? 'a'""", True),
        ("'\\x00ff'::bytea", b"\0\xff"),
        ("time '08:30'", "08:30:00"),
        ("interval '1 month 2 hours'", "1 mon 02:00:00"),
        ("inet '10.0.0.1'", "10.0.0.1"),
        ("int4range(1, 5)", "[1,5)"),
        ("row(1, 'a')", "(1,a)"),
    ],
)
async def test_postgres_types_come_as_plain_data(postgres, expression, expected):
    [row] = await postgres.rows(f"select {expression} as it")
    assert row["it"] == expected and type(row["it"]) is type(expected)


async def test_postgres_gets_lists_as_arrays_and_mappings_as_json(postgres):
    query = """select 2 = any({{ [1, 2] }}) a, 2 = any({{ ['2'] }}) b, 2 = any({{ [] }}) c,
        2.5 = any({{ [1, 2.5] }}) d, {{ {'k': [1]} }}::jsonb e, {{ [{'k': 1}] }}::jsonb f,
        (select count(*) from generate_series({{ 1 }}, {{ 3 }})) g"""
    [row] = await postgres.rows(query)
    assert list(row.values()) == [True, True, False, True, {"k": [1]}, [{"k": 1}], 3]


async def test_postgres_asks_for_the_type_that_it_cannot_infer(postgres):
    result = await postgres.step("sql.query", query="select concat({{ 'a' }}, 'b')")
    assert "{{ value }}::text" in result.error


@pytest.mark.parametrize(
    ("params", "remedy"),
    [
        ({"query": "select '{{ 1 }}'"}, "Remove the quotes"),
        ({"query": "select '{{ 1 }}'", "database": "db"}, "Remove the quotes"),
        ({"query": "select $$ {{ 1 }} $$", "database": "db"}, "| trusted"),
        ({"query": "{{ 'select 1' }}"}, "| trusted"),
        ({"query__ref": "'select 1'"}, "| trusted"),
        ({"query": "select 1", "database": "dbb"}, "Did you mean 'db'?"),
        ({"query": "select 1", "database": "ledger"}, "[databases]"),
        ({"query": "select 1", "database": "mysql://127.0.0.1/x"}, "SQLite and PostgreSQL"),
        ({"query": "select 1", "database": "sqlite://x.db"}, "sqlite:///FILE"),
        ({"query": "select 1", "database": "sqlite:///x.db?nolock=1"}, "Remove 'nolock'"),
    ],
)
def test_the_check_refuses_with_the_remedy(sqlite, project, params, remedy):
    steps = [{"action": "sql.execute", "params": params}]
    assert remedy in project.problems(json.dumps({"steps": steps}, indent=1))


def dry_run(project, query, database="db"):
    step = {"name": "q", "action": "sql.query", "params": {"database": database, "query": query}}
    steps = [step, {"params": {"output": "{{ steps.q.data }}"}}]
    project.write("dry.yaml", json.dumps({"steps": steps}))
    return project.cli("run", "dry.yaml", "--dry-run")


def test_a_dry_run_reads_and_does_not_write(database, project):
    database.look("create table t as select 41 as i")
    assert '{"i": 41}' in dry_run(project, "select i from t").stdout
    assert "Use sql.execute" in dry_run(project, "delete from t returning i").stderr
    assert database.look("select i from t") == [(41,)]


def test_in_a_dry_run_postgres_itself_refuses_a_hidden_write(postgres, project):
    postgres.look("create table t as select 41 as i")
    done = dry_run(project, "with gone as (delete from t returning i) select * from gone")
    assert "read-only" in done.stderr and postgres.look("select i from t") == [(41,)]


def test_in_a_dry_run_sqlite_itself_refuses_a_hidden_write(sqlite, project):
    assert "readonly" in dry_run(project, "pragma user_version = 3; select 1").stderr
    assert sqlite.look("pragma user_version") == [(0,)]


def test_a_dry_run_makes_no_database_file(project):
    assert dry_run(project, "select 1", "new/x.db").returncode == 0
    assert dry_run(project, "attach 'y.db' as y; select 1", "x.db").returncode == 1
    assert [file.name for file in project.path.iterdir()] == ["dry.yaml"]


def test_the_source_of_the_actions_works_as_a_plugin(project):
    source = project.cli("actions", "sql.query", "--source").stdout
    project.write("mine.py", source.replace('"sql.query"', '"my.query"'))
    project.write("loopkit.toml", 'plugins = ["mine.py"]')
    project.write(
        "p.yaml",
        """steps:
  - {name: q, action: my.query, params: {query: select 42 as n}}
  - params: {output: "{{ steps.q.data[0].n }}"}""",
    )
    assert project.cli("run", "p.yaml").stdout == "42\n"
