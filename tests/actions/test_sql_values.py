"""A value is stored as it is, or refused: by sql.insert, and as a bound parameter."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from loopkit import ActionError, Template
from loopkit._builtin.sql import actions
from loopkit._builtin.sql.scanner import statements_of
from loopkit._builtin.sql.syntax import POSTGRESQL, SQLITE
from loopkit._builtin.sql.targets import find_targets
from loopkit.testing import call

pytest_plugins = ["postgres"]

TOKYO = timezone(timedelta(hours=9))
ID = UUID(int=7)


class Nanoseconds(datetime):
    """As pandas' Timestamp is."""

    nanosecond = 1


class Refused(str):
    """A part of the error."""


def template(text, value):
    first, *rest = text.split("?")
    parts = [first, *(part for literal in rest for part in (Template.Value(value), literal))]
    return Template(tuple(filter(None, parts)))


@pytest.fixture(params=["sql.insert", "parameter"])
def store(request, project, monkeypatch):
    """Put a value in a new column of some type, and check what is there, or the error."""
    monkeypatch.chdir(project.path)

    async def put(value):
        if request.param == "sql.insert":
            await call(actions.insert, database="db", table="t", rows=[{"c": value}])
        else:
            query = template("insert into t values (?)", value)
            await call(actions.execute, database="db", query=query)

    async def check(database, kind, value, expected, reading="c"):
        database.look(f"create table t (c {kind})")
        if isinstance(expected, Refused):
            with pytest.raises(ActionError, match=f"column 'c'.*{expected}"):
                await put(value)
            assert database.look("select c from t") == []
        else:
            await put(value)
            [(stored,)] = database.look(f"select {reading} from t")
            assert stored == expected and type(stored) is type(expected)

    return check


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("integer", 2.5, Refused("not a whole number")),
        ("integer", "2.5", Refused("not a whole number")),
        ("integer", Decimal("2.5"), Refused("not a whole number")),
        ("integer", "1.000", Refused("could be 1000 or 1")),
        ("integer", "n/a", Refused("not a number")),
        ("integer", 2.0, 2),
        ("integer", "1 234 567", 1234567),
        ("integer", "", None),
        ("bigint", "9007199254740993", 9007199254740993),
        ("bigint", 2**63, Refused("too large")),
        ("double precision", "12,50", 12.5),
        ("double precision", "1.000,25", 1000.25),
        ("double precision", "1,234", Refused("could be 1234 or 1.234")),
        ("double precision", "0.10000000000000001", 0.1),
        ("double precision", 1719734400.123456, 1719734400.123456),
        ("double precision", 2**53 + 1, Refused("more digits")),
        ("double precision", Decimal("0.12345678901234567891"), Refused("more digits")),
        ("double precision", "1e999", Refused("more digits")),
        ("text", 1719734400.123456, "1719734400.123456"),
        ("text", Decimal("1.10"), "1.10"),
        ("text", "007", "007"),
        ("text", Path("a/b"), "a/b"),
        ("text", ID, str(ID)),
        ("text", time(8, 30), "08:30:00"),
        ("text", {10, 9, 2}, "[2, 9, 10]"),
        ("text", {"n": Decimal("0.12345678901234567891")}, '{"n": 0.12345678901234567891}'),
        ("json", {"n": float("inf")}, Refused("cannot be JSON")),
        ("date", "03/04/2025", Refused("could be 2025-03-04 or 2025-04-03")),
        ("date", "03/04/25", Refused("not a date")),
        ("timestamp", "03/04/2025 10:00", Refused("could be")),
        ("timestamp", "2025-03-04+09:00", Refused("not a date")),
    ],
)
async def test_either_database(store, database, kind, value, expected):
    await store(database, kind, value, expected)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("real", float("nan"), Refused("not a number that SQLite has")),
        ("", float("nan"), Refused("not a number that SQLite has")),
        ("", "007", "007"),
        ("numeric", "12,50", 12.5),
        ("numeric", "9007199254740993", 9007199254740993),
        ("decimal(30, 2)", Decimal("12345678901234567890.12"), Refused("more digits")),
        ("string", "007", Refused("Declare the column as text")),
        ("uuid", "12e3", Refused("Declare the column as text")),
        ("any", "1.10", Refused("Declare the column as text")),
        ("any) strict --", "007", "007"),
        ("string", "7", 7),
        ("point", "(1,2)", "(1,2)"),
        ("boolean", "true", 1),
        ("boolean", "maybe", Refused("not a boolean")),
        ("integer", True, 1),
        ("date", "25/03/2025", "2025-03-25"),
        ("date", "2025-03-04T10:00:00.123456789+09:00", "2025-03-04T10:00:00.123456789+09:00"),
        ("datetime", "25 March 2025 10:00 +09:00", "2025-03-25 10:00:00+09:00"),
        ("datetime", 1719734400, 1719734400),
        ("real", timedelta(minutes=1, microseconds=5), 60.000005),
        ("interval", timedelta(days=-1), -86400),
    ],
)
async def test_sqlite(store, sqlite, kind, value, expected):
    await store(sqlite, kind, value, expected)


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("numeric", 1719734400.123456, "1719734400.123456"),
        ("numeric", "1.000,25", "1000.25"),
        ("numeric", "NaN", "NaN"),
        ("numeric(10, 2)", "1.500", "1.50"),
        ("numeric(10, 2)", "1.005", Refused("scale, 2")),
        ("numeric(10, 2)", 0.1 + 0.2, Refused("scale, 2")),
        ("numeric(10)", "2.5", Refused("scale, 0")),
        ("numeric(10, 2)", Decimal("1e-9"), Refused("scale, 2")),
        ("cents", "1.005", Refused("scale, 2")),
        ("cents[]", [1, 1.005], Refused("holds 1.005, which would be rounded")),
        ("real", 0.1, "0.1"),
        ("real", 16777217, Refused("more digits")),
        ("real", "1719734400.123456", Refused("more digits")),
        ("real", 1e300, Refused("more digits")),
        ("money", "12,50", "$12.50"),
        ("money", "$1,012.50", "$1,012.50"),
        ("money", 1.005, Refused("scale, 2")),
        ("text", b"\xff", Refused("not UTF-8")),
        ("varchar(2)", "ab ", Refused("longer than")),
        ("date", "25/03/2025", "2025-03-25"),
        ("date", "infinity", "infinity"),
        ("date", datetime(2025, 3, 4), "2025-03-04"),
        ("date", datetime(2025, 3, 4, 10), Refused("time of day")),
        ("date", "2025-03-04 10:00", Refused("time of day")),
        ("date", "2025-03-04T00:00+09:00", Refused("offset")),
        ("timestamp", "2025-03-04T10:00:00+09:00", Refused("offset")),
        ("timestamp", datetime(2025, 3, 4, tzinfo=TOKYO), Refused("offset")),
        ("timestamp", "2025-03-04 10:00:00.123456789", Refused("6 digits")),
        ("timestamp", Nanoseconds(2025, 3, 4), Refused("6 digits")),
        ("timestamp", 1701011200123, Refused("not a date")),
        ("timestamp(0)", "2025-03-04 10:00:00.5", Refused("0 digits")),
        ("timestamp(0)", "2025-03-04 10:00:00.000", "2025-03-04 10:00:00"),
        ("time", "8:30 pm", "20:30:00"),
        ("time", time(8, 30), "08:30:00"),
        ("time", "08:30+09:00", Refused("offset")),
        ("time", time(8, tzinfo=UTC), Refused("offset")),
        ("time", "2025-03-04 08:30", Refused("not a time of day")),
        ("time(0)", time(8, 0, 0, 5), Refused("0 digits")),
        ("timetz", time(8, tzinfo=TOKYO), "08:00:00+09"),
        ("interval", timedelta(hours=-1), "-1 days +23:00:00"),
        ("interval", "1 mon", "1 mon"),
        ("interval day", timedelta(hours=25), Refused("smaller than")),
        ("uuid", ID, str(ID)),
        ("uuid[]", {ID}, f"{{{ID}}}"),
        ("int[]", [[1, "2"], [None, 4.0]], "{{1,2},{NULL,4}}"),
        ("int[]", [1, 2.5], Refused("whole number")),
        ("text[]", [Path("a"), 1, "", None], '{a,1,"",NULL}'),
        ("date[]", "{25/03/2025, NULL}", "{2025-03-25,NULL}"),
        ("date[]", ["03/04/2025"], Refused("could be")),
        ("daterange", "[2025-03-04,)", "[2025-03-04,)"),
        ("daterange", "[03/04/2025,)", Refused("could be")),
        ("tsrange", '["2025-03-04 10:00+09",)', Refused("offset")),
        ("jsonb", [Decimal("0.12345678901234567891")], "[0.12345678901234567891]"),
    ],
)
async def test_postgres(store, postgres, kind, value, expected):
    postgres.look("create domain price as numeric(8, 2); create domain cents as price")
    await store(postgres, kind, value, expected, "c::text")


@pytest.mark.parametrize(
    "value",
    [
        "2025-03-04T10:00+09:00",
        "2025-03-04 10:00 Asia/Tokyo",
        "Tue, 04 Mar 2025 01:00:00 GMT",
        datetime(2025, 3, 4, 10, tzinfo=TOKYO),
    ],
)
async def test_a_timestamptz_keeps_the_moment(store, postgres, value):
    await store(postgres, "timestamptz", value, datetime(2025, 3, 4, 1, tzinfo=UTC))


@pytest.mark.parametrize("cells", [["12,50", "1.000"], ["1.000", "2.000.000"]])
async def test_a_point_is_not_guessed_in_a_column_with_decimal_commas(database, cells):
    database.look("create table t (c numeric)")
    result = await database.step("sql.insert", table="t", rows=[{"c": cell} for cell in cells])
    assert "row 2 was refused" in result.error and "'1.000' marks thousands" in result.error
    assert database.look("select c from t") == []


@pytest.mark.parametrize(
    "query",
    [
        'insert into t ("N", id) values (1, 2), (({{ 2.5 }}), 3)',
        "insert into T select 2, {{ 2.5 }} as n where true",
        'update t set id = case when id = 1 then 2 end, "N" = {{ 2.5 }} where id = {{ 1 }}',
        'insert into t values (1, 1) on conflict (id) do update set "N" = {{ 2.5 }}',
        'update t set "N" = coalesce({{ 2.5 }}, "N")',
        "drop table t; create table t (a int); insert into t values ({{ 2.5 }})",
    ],
)
async def test_a_parameter_is_fitted_to_the_column_that_it_goes_to(database, query):
    database.look('create table t (id int primary key, "N" int)')
    assert "2.5 is not a whole number" in (await database.step("sql.execute", query=query)).error


async def test_a_parameter_that_is_not_stored_is_left_as_it_is(database):
    database.look("create table t as select 3 as i")
    query = "update t set i = {{ 2.5 }} * 2 where i > {{ 2.5 }} returning i"
    assert await database.rows(query) == [{"i": 5}]


@pytest.mark.parametrize(
    ("syntax", "text", "targets"),
    [
        (
            SQLITE,
            "insert or replace into main.[A b] values (?, 1 + ?, ?)",
            "0 main.a b 0;2 main.a b 2",
        ),
        (SQLITE, "update or ignore t as u set (a, `b``c`) = (?, ?) where d = ?", "0 t a;1 t b`c"),
        (SQLITE, "with w as (select ?) replace into t as u (a) select ? from w", "1 t a"),
        (SQLITE, "insert into t select ?, *, ? from u union select 1, ?", "0 t 0;2 t 1"),
        (SQLITE, "update t set a = b is distinct from c, d = ? returning ?", "0 t d"),
        (POSTGRESQL, 'with w as (update only S."T" set a = ? returning *) select ?', "0 s.T a"),
        (POSTGRESQL, "insert into t (a[1], b, c) values (?, array[?, ?], ?)", "0 t ;3 t c"),
        (
            POSTGRESQL,
            "merge into t using (values (?)) u (a) on t.a = ? when matched then update set b = ? "
            "when not matched then insert (c) values (?)",
            "2 t b;3 t c",
        ),
        (POSTGRESQL, "select ? from t for update", ""),
    ],
)
def test_where_parameters_are_stored(syntax, text, targets):
    [statement] = statements_of(template(text, 1), syntax)
    found = find_targets(statement.text, syntax)
    assert ";".join(f"{n} {'.'.join(table)} {column}" for n, table, column in found) == targets


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("select {{ v }}::date", "03/04/2025", Refused("could be")),
        ("select current_date > {{ v }}", "03/04/2025", Refused("could be")),
        ("select current_date = any({{ v }})", ["03/04/2025"], Refused("could be")),
        ("select localtimestamp > {{ v }}", "2025-03-04 10:00Z", Refused("offset")),
        ("select {{ v }}::date", "25/03/2025", date(2025, 3, 25)),
        ("select cast({{ v }} as date)", "2025-03-04T23:00-09:00", date(2025, 3, 4)),
        ("select {{ v }}::date", "030425", Refused("not a date")),
        ("select {{ v }}", "03/04/2025", "03/04/2025"),
        ("select {{ v }}::numeric", "12,50", Decimal("12.50")),
        ("select {{ v }} from missing", "03/04/2025", Refused('"missing" does not exist')),
    ],
)
async def test_postgres_guesses_at_no_parameter(postgres, query, value, expected):
    result = await postgres.step("sql.query", {"v": value}, query=query)
    if isinstance(expected, Refused):
        assert expected in result.error
    else:
        assert list(result.output[0].values()) == [expected]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("n = {{ 1.005 }}::numeric", "scale, 2"),
        ("at = {{ '2025-03-04 10:00+09' }}::timestamp", "has an offset"),
    ],
)
async def test_a_cast_that_only_gives_a_type_hides_no_loss(postgres, change, cause):
    postgres.look("create table t (n numeric(5, 2), at timestamptz)")
    assert cause in (await postgres.step("sql.execute", query=f"update t set {change}")).error


async def test_a_float_in_a_sum_costs_a_numeric_no_digits(postgres):
    postgres.look("create table t as select 1234567890123456.78 as n")
    rows = await postgres.rows("update t set n = n + {{ 0.1 }} returning n")
    assert rows == [{"n": Decimal("1234567890123456.88")}]


async def test_a_bound_timestamp_is_written_into_text_with_a_space(database):
    database.look("create table t (c text)")
    rows = await database.rows("insert into t values ({{ v }}) returning c", v=datetime(2025, 3, 4))
    assert rows == [{"c": "2025-03-04 00:00:00"}]


async def test_numbers_in_json_from_postgres_keep_their_digits(postgres):
    text = "'[0.5, 0.12345678901234567891]'"
    [row] = await postgres.rows(f"select {text}::json a, {text}::jsonb b, array[{text}::jsonb] c")
    numbers = [0.5, Decimal("0.12345678901234567891")]
    assert row == {"a": numbers, "b": numbers, "c": [numbers]}


async def test_a_timeout_ends_the_question_of_a_parameters_type(postgres, project):
    postgres.look("create table t (d date)")
    with postgres.connect() as other:
        other.execute("begin; lock table t")
        result = await project.run("""
            steps:
              - action: sql.query
                timeout: 0.5
                params: {database: db, query: "select * from t where d = {{ '25/03/2025' }}"}
        """)
    assert "timed out" in result.error
