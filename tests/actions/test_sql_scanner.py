import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopkit import ActionError, Template
from loopkit._builtin.sql.scanner import check, statements_of
from loopkit._builtin.sql.syntax import POSTGRESQL, SQLITE

pytest_plugins = ["postgres"]

Value = Template.Value
both = pytest.mark.parametrize("syntax", [SQLITE, POSTGRESQL], ids=["sqlite", "postgres"])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def template(text, *values):
    """Each § in the text stands for the next value."""
    first, *rest = text.split("§")
    parts = [first]
    for value, literal in zip(values, rest, strict=True):
        parts += [value if isinstance(value, Value) else Value(value), literal]
    return Template(tuple(part for part in parts if part != ""))


def name(text):
    return Value(text, identifier=True)


def texts(syntax, text, *values):
    return [" ".join(it.text.split()) for it in statements_of(template(text, *values), syntax)]


def test_values_become_parameters_of_their_own_statement():
    first, second = statements_of(template("select §, §; select §", "a", None, 3), POSTGRESQL)
    assert (first.text.split(), first.values) == (["select", "$1", ",", "$2"], ("a", None))
    assert (second.text.split(), second.values) == (["select", "$1"], (3,))


@pytest.mark.parametrize(
    ("text", "values", "in_sqlite", "in_postgres"),
    [
        ("drop table Sales_§_q§", [2024, 1], "`Sales_2024_q1`", '"sales_2024_q1"'),
        ("drop table §_sales", ["Lyon"], "`Lyon_sales`", '"lyon_sales"'),
        ("drop table sales§", [None], "`sales`", '"sales"'),
        ("drop table §", [name('A `b` "c"')], '`A ``b`` "c"`', '"A `b` ""c"""'),
        ("drop table T_§", [name("Le Mans")], "`T_Le Mans`", '"t_Le Mans"'),
        ("drop table §.t", ["north"], "`north` .t", '"north" .t'),
        ("drop table É§", ["X"], "`ÉX`", '"Éx"'),
        ("drop table n§", ["ull"], "`null`", '"null"'),
    ],
)
def test_a_value_in_a_name_makes_one_quoted_name(text, values, in_sqlite, in_postgres):
    assert texts(SQLITE, text, *values) == [f"drop table {in_sqlite}"]
    assert texts(POSTGRESQL, text, *values) == [f"drop table {in_postgres}"]


@both
@pytest.mark.parametrize(
    ("text", "values", "remedy"),
    [
        ("drop table t_§", ["x; drop table u"], "| identifier"),
        ("drop table t_§", ["é"], "| identifier"),
        ("drop table t_§", ["x\n"], "| identifier"),
        ("drop table t_§", [-1], "| identifier"),
        ("select §000", [5], "leave a space"),
        ("select §§", ["a", "b"], "a ~ b"),
        ("select §", [name("")], "cannot be empty"),
        ("select §", [name("a\0b")], "NUL"),
        ("select §", [name(["a", "b"])], "one text"),
        ("select 1 in (§)", [[1, 2]], "{{ list }}"),
        ("select 1 IN §", [[1, 2]], "{{ list }}"),
    ],
)
def test_a_value_that_does_not_fit_its_place_fails_without_a_retry(syntax, text, values, remedy):
    check(template(text, *[...] * len(values)), syntax)
    with pytest.raises(ActionError) as raised:
        texts(syntax, text, *values)
    assert remedy in str(raised.value) and not raised.value.retry


def test_a_name_that_postgres_would_cut_is_refused():
    assert texts(POSTGRESQL, "table §", name("a" * 63))
    with pytest.raises(ActionError, match="63 bytes"):
        texts(POSTGRESQL, "table §", name("é" * 32))


@pytest.mark.parametrize(
    ("syntax", "text", "remedy"),
    [
        (SQLITE, "select '§'", "||"),
        (SQLITE, "select 'it''s §'", "||"),
        (SQLITE, "select 'never closed §", "||"),
        (SQLITE, 'select "§"', "| identifier"),
        (SQLITE, "select `§`", "| identifier"),
        (SQLITE, "select [§]", "| identifier"),
        (SQLITE, "select /* /* */ '*/ §'", "||"),
        (SQLITE, "select :name, §", "{{ name }}"),
        (SQLITE, "select ?", "{{ name }}"),
        (SQLITE, " § ; -- all of it", "| trusted"),
        (SQLITE, "select 1; §", "| trusted"),
        (SQLITE, "-- nothing\n;", "empty"),
        (SQLITE, "select '\0'", "NUL"),
        (POSTGRESQL, r"select E'\' §'", "||"),
        (POSTGRESQL, "select E'a' -- on\n '\\' §'", "||"),
        (POSTGRESQL, "do $$ begin perform §; end $$", "| trusted"),
        (POSTGRESQL, "select $a$ $$ § $a$", "| trusted"),
        (POSTGRESQL, "select $1, §", "{{ name }}"),
    ],
)
def test_the_check_refuses_what_no_value_could_make_right(syntax, text, remedy):
    with pytest.raises(ActionError) as raised:
        check(template(text, *[...] * text.count("§")), syntax)
    assert remedy in str(raised.value)


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (SQLITE, r"select '\', §"),
        (SQLITE, "select [it's], `it's`, \"it's\", §"),
        (SQLITE, "select /* it's */ -- it's\n §"),
        (POSTGRESQL, r"select date'\', §"),
        (POSTGRESQL, r"select E'\\', §"),
        (POSTGRESQL, "select $$'$$, a$$b, (array[§])[1]"),
        (POSTGRESQL, "select /* /* */ it's */ -- it's\r §::int"),
    ],
)
def test_a_value_after_quotes_and_comments_is_bound(syntax, text):
    [statement] = statements_of(template(text, "x"), syntax)
    assert statement.values == ("x",)


@both
def test_a_value_in_a_comment_is_left_out(syntax):
    [statement] = statements_of(template("select /* *§/ */ § -- '§'", "*/", 2, "\n, 3"), syntax)
    assert statement.values == (2,)
    assert statement.text == f"select /* * / */  {syntax.placeholder.format(number=1)}  -- ' '"


@pytest.mark.parametrize(
    ("syntax", "body"),
    [
        (SQLITE, "select ';', [;] /* ; */"),
        (
            SQLITE,
            "CREATE TEMP TRIGGER g after insert on t BEGIN select case when 1 then 2 end; END",
        ),
        (POSTGRESQL, "create function f() returns int begin atomic select 1; select $1; end"),
        (POSTGRESQL, "create procedure p() begin atomic end"),
        (POSTGRESQL, "create rule r as on insert to t do (notify a; notify b)"),
        (POSTGRESQL, "do $$ begin null; end $$"),
    ],
)
def test_a_semicolon_inside_a_statement_does_not_end_it(syntax, body):
    assert texts(syntax, f"begin; {body};; commit; -- done") == ["begin", body, "commit"]


@pytest.mark.parametrize(
    ("text", "verb"),
    [
        ("/* a */ SELECT 1", "select"),
        ("(select 1) union (select 2)", "select"),
        ("with a as (select 1), replace as (select 2) select replace(x, y, z)", "select"),
        ("with recursive a(n) as (select 1) delete from t", "delete"),
    ],
)
def test_the_verb_is_that_of_the_main_statement(text, verb):
    assert statements_of(template(text), SQLITE)[0].verb == verb


FRAGMENTS = [
    *"'\"`[]();,.\\?:@#$%-/*\n\r \0éE1_§§§§",
    *["--", "/*", "*/", "$$", "$a$", "''", "E'", "select ", " in ", "with ", "create trigger "],
    *["begin ", "atomic ", "end", "\ud800", "\ufeff"],
]
sql = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
hostile = sql | st.sampled_from(["'; drop table t; --", '" or 1 or "', "` or 1 or `", "*/ 1 /*"])
anything = hostile | st.none() | st.integers() | st.lists(st.integers(), max_size=2)


@both
@seeded
@given(text=sql, data=st.data())
def test_any_template_gives_statements_or_a_clear_error(syntax, text, data):
    values = [Value(data.draw(anything), data.draw(st.booleans())) for _ in range(text.count("§"))]
    try:
        statements = statements_of(template(text, *values), syntax)
    except ActionError as error:
        refusal = error
        statements = None
    if statements is None:
        assert not refusal.retry and str(refusal)
        return

    def shape(statements):
        """The tokens, with each run of quoted ones as one: a doubled quote makes two."""
        kinds = []
        for statement in statements:
            for kind, token in syntax.tokens(statement.text):
                if kinds[-1:] != ["quoted"] or kind != "quoted":
                    kinds.append(kind if kind == "quoted" else token)
        return kinds

    harmless = [Value("x", value.identifier) for value in values]
    assert shape(statements) == shape(statements_of(template(text, *harmless), syntax))


NOISE = {
    "'it''s -- ?'": "it's -- ?",
    "'\\'": "\\",
    "/* ' § */ ':a %s'": ":a %s",
    "-- \" § ;\n ';'": ";",
    "'/*'": "/*",
}
POSTGRES_NOISE = {"E'\\''": "'", "$q$ ' $$ $q$": " ' $$ ", "/* /* */ ' § */ '$1'": "$1"}
sendable = hostile.filter(lambda text: text and "\0" not in text and "\ud800" not in text)


def assert_the_database_sees_only_data(connection, syntax, noise, data):
    """The database is the judge: each value must come back as it went, as a cell or a name."""
    columns, values, expected = [], [], []
    for literal in data.draw(st.lists(st.sampled_from(sorted(noise)), min_size=1, max_size=4)):
        cell, alias = data.draw(sendable), data.draw(sendable.filter(lambda it: len(it) < 20))
        columns += [f"{literal} as x", "§ as §"]
        values += [*[data.draw(hostile)] * literal.count("§"), cell, name(alias)]
        expected += [("x", noise[literal]), (alias, cell)]
    [statement] = statements_of(template("select " + ",".join(columns), *values), syntax)
    cursor = connection.execute(statement.text, statement.values)
    names = [column[0] for column in cursor.description]
    assert list(zip(names, cursor.fetchone(), strict=True)) == expected


@seeded
@given(data=st.data())
def test_no_value_becomes_code_in_sqlite(data):
    with closing(sqlite3.connect(":memory:")) as connection:
        assert_the_database_sees_only_data(connection, SQLITE, NOISE, data)


def test_no_value_becomes_code_in_postgres(postgres_url):
    import psycopg

    @seeded
    @given(data=st.data())
    def holds(data):
        assert_the_database_sees_only_data(connection, POSTGRESQL, NOISE | POSTGRES_NOISE, data)

    with psycopg.connect(
        postgres_url, autocommit=True, cursor_factory=psycopg.RawCursor
    ) as connection:
        holds()
