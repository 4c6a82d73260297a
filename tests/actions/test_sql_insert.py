import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from loopkit._builtin.sql.postgres import PostgresSession

pytest_plugins = ["postgres"]


@pytest.fixture
def people(database):
    database.look(
        """create table people (
            id integer primary key, "Full Name" text not null, town text default 'Lyon', age int)"""
    )
    return database


async def insert(database, rows, table="people", **params):
    return await database.step(
        "sql.insert", {"rows": rows}, table=table, rows__ref="rows", **params
    )


async def test_columns_are_found_by_name_and_a_missing_cell_takes_the_default(people):
    rows = [{"ID": 1, "full_name": "Ana"}, {"town": None, "Full Name": "Bo", "id": 2}]
    assert (await insert(people, rows)).output == {"rowcount": 2}
    expected = [(1, "Ana", "Lyon", None), (2, "Bo", None, None)]
    assert people.look("select * from people order by id") == expected


async def test_a_csv_file_goes_in_with_empty_cells_as_null_unless_they_are_text(people, project):
    project.write("in.csv", "id,Full Name,town,age\n1,007,,\n2,Bo,Turin,40\n")
    await project.run("""
        steps:
          - {name: file, action: csv.read, params: {filename: in.csv}}
          - {action: sql.insert, params: {database: db, table: people, rows__ref: steps.file.data}}
    """)
    expected = [(1, "007", "", None), (2, "Bo", "Turin", 40)]
    assert people.look("select * from people order by id") == expected


async def test_one_bad_row_is_named_and_none_is_written(people):
    rows = [{"id": n, "Full Name": None if n == 1234 else "x"} for n in range(1, 1500)]
    error = (await insert(people, rows)).error
    assert "row 1234" in error and "Full Name" in error
    assert people.look("select count(*) from people") == [(0,)]


async def test_upsert_updates_only_the_cells_that_a_row_has(people):
    await insert(people, [{"id": 1, "Full Name": "Ana", "age": 30}])
    rows = [{"id": n, "Full Name": name} for n, name in [(1, "Anna"), (2, "B"), (2, "Bo")]]
    assert (await insert(people, rows, upsert_on=["id"])).output == {"rowcount": 3}
    stored = people.look('select "Full Name", age from people order by id')
    assert stored == [("Anna", 30), ("Bo", None)]


async def test_upsert_of_nothing_but_the_key_leaves_the_row(database):
    database.look("create table tags (tag text primary key)")
    result = await insert(database, [{"tag": "a"}, {"tag": "a"}], "tags", upsert_on="tag")
    assert result.output == {"rowcount": 1}


async def test_no_rows_is_no_failure(people):
    assert (await insert(people, [])).output == {"rowcount": 0}


async def test_names_of_tables_and_columns_are_never_code(database):
    name = 'a.b"; drop `x` %s :c ?'
    quoted = '"' + name.replace('"', '""') + '"'
    database.look(f"create table {quoted} ({quoted} int)")
    assert (await insert(database, [{name: 1}], name)).output == {"rowcount": 1}
    assert database.look(f"select * from {quoted}") == [(1,)]


async def test_a_table_is_found_with_its_schema_and_in_another_letter_case(people):
    is_sqlite = people.location == "test.db"
    schema = "main" if is_sqlite else people.look("select current_schema()")[0][0]
    result = await insert(people, [{"id": 1, "Full Name": "Ana"}], f"{schema}.People")
    assert result.output == {"rowcount": 1}


@pytest.mark.parametrize(
    ("rows", "params", "message"),
    [
        ([{"id": 1}], {"table": "folk"}, "no table 'folk'"),
        ([{"id": 1, "twon": "x"}], {}, "Did you mean 'town'?"),
        ([{"id": 1, "Full Name": "x"}, [2]], {}, "row 2: give a mapping"),
        ([{"id": 1, "ID": 2}], {}, "two cells are for the column 'id'"),
        ([{"town": "x"}], {"upsert_on": ["id"]}, "needs a cell for the column 'id'"),
        ([{"id": 1}], {"upsert_on": ["key"]}, "no column 'key' for upsert_on"),
        ([{"id": 1, "town": "x"}], {"upsert_on": ["town"]}, "upsert_on must name"),
    ],
)
async def test_what_does_not_fit_the_table_is_a_clear_error(people, rows, params, message):
    assert message in (await insert(people, rows, **params)).error
    assert people.look("select count(*) from people") == [(0,)]


async def test_postgres_columns_get_cells_in_their_own_types(postgres):
    postgres.look("create table t (j jsonb, k json, a int[], b bool, d date, n numeric, s text)")
    cells = [[1, "a"], True, [1, None], 1, "2024-02-29", Decimal("1.10"), [1]]
    result = await insert(postgres, [dict(zip("jkabdns", cells, strict=True))], "t")
    assert result.status == "success", result.error
    expected = ([1, "a"], True, [1, None], True, date(2024, 2, 29), Decimal("1.10"), "[1]")
    assert postgres.look("select * from t") == [expected]


async def test_sqlite_keeps_a_decimal_exact_in_a_text_column(sqlite):
    sqlite.look("create table t (s text, n real)")
    await insert(sqlite, [{"s": Decimal("1.10"), "n": Decimal("1.10")}], "t")
    assert sqlite.look("select * from t") == [("1.10", 1.1)]


CELLS = {
    "smallint": [1, "2", "", None, 70_000, 1.0, "1 200"],
    "real": [0.1, "0.1", 3, "1e3", "NaN", Decimal("2.5")],
    "double precision": [0.1, 1e300, "12,5", 2**40, float("inf")],
    "numeric(6, 2)": [1, "1.5", Decimal("1.10"), 0.25, "12,50", "123456"],
    "money": [Decimal("12.50"), "$1.25", 3],
    "boolean": [True, 0, "yes", "maybe"],
    "date": [date(2024, 2, 29), "2024-02-29", "29 Feb 2024", "infinity", "2023-02-29"],
    "timestamptz": [date(2024, 1, 1), datetime(2024, 1, 1, 8), datetime(2024, 1, 1, tzinfo=UTC)],
    "interval": [timedelta(days=1, seconds=5), "2 hours", 5],
    "varchar(9)": ["", "a\tb\n\\N", "\\.", "é\r", "\0", "\ud800", 5, [1]],
    "jsonb": [{"a": "\\n\t"}, "[1]", "no", True],
    "bytea": [b"\0\\\n", "ab"],
    "integer[]": [[1, None], "{2}", ["x"]],
    "uuid": ["12345678-1234-5678-1234-567812345678", 5],
}


@pytest.mark.parametrize("kind", CELLS)
async def test_a_copy_stores_and_refuses_what_inserts_do(postgres, monkeypatch, kind):
    async def outcome(cells):
        postgres.look(f"drop table if exists t; create table t (n serial, it {kind})")
        result = await insert(postgres, [{"it": cell} for cell in cells], "t")
        return result.error, result.output, postgres.look("select it::text from t order by n")

    samples = [*([it] for it in CELLS[kind]), random.Random(kind).choices(CELLS[kind], k=3)]
    copied = [await outcome(cells) for cells in samples]
    monkeypatch.setattr(PostgresSession, "can_copy", lambda *_: False)
    assert copied == [await outcome(cells) for cells in samples]


@pytest.mark.parametrize(
    ("making", "command"),
    [
        ("create table t (n int, by text default current_query())", "copy"),
        (
            "create table t (n int, by text default current_query()) partition by list (n);"
            "create table part partition of t default",
            "copy",
        ),
        (
            "create table u (n int, by text default current_query());"
            "create view t as select * from u",
            "insert",
        ),
        (
            "create table t (n int, by text default current_query());"
            "create rule r as on insert to t do also notify added",
            "insert",
        ),
    ],
)
async def test_rows_are_copied_only_into_a_plain_table(postgres, making, command):
    postgres.look(making)
    assert (await insert(postgres, [{"n": 1}], "t")).output == {"rowcount": 1}
    assert postgres.look("select by from t")[0][0].startswith(command)


async def test_a_copy_does_not_override_an_identity(postgres):
    postgres.look("create table t (n int generated always as identity)")
    assert "identity column" in (await insert(postgres, [{"n": 1}], "t")).error
