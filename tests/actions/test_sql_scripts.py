"""A step's statements are kept whole or not at all, and leave nothing on their connection."""

import pytest

pytest_plugins = ["postgres"]

ONE, TWO, BAD = (f"insert into t values ({n})" for n in ("1", "2", "null"))
ENDLESS = "with recursive c(i) as (select 1 union all select i + 1 from c) select count(*) from c"


@pytest.fixture
def numbers(database):
    database.look("create table t (i int not null)")
    return database


@pytest.mark.parametrize("action", ["sql.execute", "sql.query"])
@pytest.mark.parametrize(
    "script",
    [
        f"{ONE}; commit; {TWO}; {BAD}",
        f"{ONE}; END; {TWO}; {BAD}",
        f"{ONE}; rollback; {TWO}; {BAD}",
        f"{ONE}; begin; {BAD}; commit",
        f"begin; {ONE}; commit; {BAD}",
        f"begin; {ONE}; commit; begin; {TWO}; {BAD}; commit",
        f"savepoint a; {ONE}; release savepoint a; {BAD}",
    ],
)
async def test_a_script_that_fails_keeps_nothing(numbers, action, script):
    assert "null" in (await numbers.step(action, query=script)).error.lower()
    assert numbers.look("select i from t") == []


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        (f"begin; {ONE}; commit; begin transaction; {TWO}; end", [1, 2]),
        (f"{ONE}; begin; {TWO}; rollback", [1]),
        (f"{ONE}; rollback; {TWO}", [2]),
        (f"{ONE}; commit; {TWO}; rollback; {TWO}; rollback", [1]),
        (f"begin; {ONE}; savepoint a; {TWO}; rollback to a; commit", [1]),
        ("begin; commit", []),
    ],
)
async def test_a_scripts_own_transactions_decide_what_it_keeps(numbers, script, kept):
    assert await numbers.rows(script) == []
    assert numbers.look("select i from t order by i") == [(i,) for i in kept]


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (f"begin; {ONE}; commit; begin; {TWO}", "add COMMIT"),
        ("begin", "add COMMIT"),
        (f"begin; {ONE}; commit and chain; {TWO}", "add COMMIT"),
        (f"begin; {ONE}; begin; {TWO}; commit; commit", "use SAVEPOINT"),
        (f"{ONE}; prepare transaction 'a'; {TWO}", "Write COMMIT"),
    ],
)
async def test_what_cannot_be_one_transaction_is_refused(numbers, script, remedy):
    assert remedy in (await numbers.step("sql.execute", query=script)).error
    assert numbers.look("select i from t") == []


async def test_postgres_takes_the_options_of_a_begin(postgres):
    begin = "start transaction isolation level serializable, read only"
    same, mixed = await postgres.steps(
        f"{begin}; show transaction_isolation; commit", f"{begin}; commit; begin; select 1; commit"
    )
    assert same == [("serializable",)] and "same options" in mixed


async def test_a_do_block_cannot_commit(postgres):
    postgres.look("create table t (i int not null)")
    [error] = await postgres.steps(f"do $$ begin {ONE}; commit; {BAD}; end $$")
    assert "transaction termination" in error and postgres.look("select i from t") == []


@pytest.mark.parametrize(
    ("script", "version"),
    [
        ("pragma user_version = 3", 3),
        ("pragma main.user_version(3); select 1", 3),
        ("select 1; pragma user_version = 3", 3),
        ("pragma user_version = 3; pragma foreign_keys = on", 3),
        ("pragma user_version = 3; select * from missing", 0),
    ],
)
async def test_a_pragma_that_writes_is_part_of_the_transaction(sqlite, script, version):
    _, read = await sqlite.steps(script, "pragma user_version", database="new.db")
    assert read == [(version,)]


async def test_a_query_can_set_the_journal_mode(sqlite):
    assert await sqlite.steps("pragma journal_mode = wal") == [[("wal",)]]
    assert sqlite.look("pragma journal_mode") == [("wal",)]


async def test_a_pragma_that_a_transaction_would_ignore_is_refused(sqlite):
    [error] = await sqlite.steps("create table t (i); pragma foreign_keys = on; select 1")
    assert "Put it first or last" in error


async def test_a_migration_in_sqlites_own_style_runs(sqlite, project):
    script = """pragma foreign_keys = off; attach 'file::memory:' as old; begin exclusive;
        create table old.t as select 4 as i; create table t as select i from old.t; commit;
        detach old; pragma foreign_keys = on; detach misspelt"""
    assert (await sqlite.step("sql.execute", query=script)).status == "success"
    assert sqlite.look("select i from t") == [(4,)]
    [warning] = project.warnings
    assert "no such database: misspelt" in warning


async def test_the_last_row_id_is_that_of_the_same_step(sqlite):
    _, same, later = await sqlite.steps(
        "create table t (i)", f"{ONE}; select last_insert_rowid()", "select last_insert_rowid()"
    )
    assert same == [(1,)] and "RETURNING" in later


ENDINGS = pytest.mark.parametrize("ending", ["select 1", "select * from missing"])


@ENDINGS
@pytest.mark.parametrize(
    ("change", "question"),
    [
        ("create temp table s (i)", "select count(*) from temp.sqlite_master"),
        ("create view temp.v as select 1", "select count(*) from temp.sqlite_master"),
        ("attach ':memory:' as other", "select name from pragma_database_list where seq > 1"),
        ("pragma foreign_keys = on", "pragma foreign_keys"),
        ("pragma case_sensitive_like = on", "select 'a' like 'A'"),
    ],
)
@pytest.mark.parametrize("location", ["db", ":memory:"])
async def test_what_a_step_leaves_in_sqlite(sqlite, location, change, question, ending):
    before, _, after = await sqlite.steps(
        question, f"{change}; {ending}", question, database=location
    )
    lasts = location == ":memory:" and "temp" not in change and ending == "select 1"
    assert isinstance(after, list) and (after != before) == lasts


async def test_a_temporary_table_in_memory_hides_no_table_from_a_later_step(sqlite):
    *_, rows = await sqlite.steps(
        "create table t as select 1", "create temp table t as select 2", "select * from t",
        database=":memory:",
    )  # fmt: skip
    assert rows == [(1,)]


@ENDINGS
@pytest.mark.parametrize(
    ("change", "question"),
    [
        ("select set_config('search_path', 'a', false)", "show search_path"),
        ("select set_config('app.user', 'a', false)", "select current_setting('app.user', true)"),
        ("select sly('search_path', 'a')", "show search_path"),
        ("select sly('timezone', 'Asia/Tokyo')", "show timezone"),
        ("select sly('datestyle', 'german')", "show datestyle"),
        ("select sly('role', 'pg_monitor')", "select current_user::text"),
        ("do $$ begin set session authorization pg_monitor; end $$", "select session_user::text"),
        ("create temp table s (i int)", "select to_regclass('s')::text"),
        ("prepare p as select 1", "select count(*) from pg_prepared_statements"),
        ("declare c cursor with hold for select 1", "select count(*) from pg_cursors"),
        ("listen news", "select count(*) from pg_listening_channels()"),
        ("select nextval('counter')", "select lastval()"),
        (
            "select pg_advisory_lock(pg_backend_pid())",
            "select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()",
        ),
    ],
)
async def test_a_step_leaves_nothing_in_postgres(postgres, change, question, ending):
    postgres.look("""create sequence counter; create function sly(text, text) returns text
        language sql as 'select set_config($1, $2, false)'""")
    before, changed, after = await postgres.steps(question, f"{change}; {ending}", question)
    assert changed == [(1,)] or "missing" in changed
    assert str(after).rpartition("'db'")[2] == str(before).rpartition("'db'")[2]


async def test_a_timeout_leaves_no_lock_in_postgres(postgres, project):
    result = await project.run(f"""
        steps:
          - {{action: sql.query, params: {{database: db, query: select 1}}}}
          - action: sql.query
            timeout: 0.2
            on_error: ignore
            params: {{database: db, query: "select pg_advisory_lock(913); {ENDLESS}"}}
          - name: q
            action: sql.query
            params: {{database: db, query: select * from pg_locks where objid = 913}}
    """)
    assert result.steps["q"].data == []


async def test_a_timeout_leaves_no_setting_in_memory(project):
    result = await project.run(f"""
        steps:
          - {{action: sql.query, params: {{query: select 1}}}}
          - action: sql.query
            timeout: 0.2
            on_error: ignore
            params: {{query: "pragma foreign_keys = on; {ENDLESS}"}}
          - {{name: q, action: sql.query, params: {{query: pragma foreign_keys}}}}
    """)
    assert result.steps["q"].data == [{"foreign_keys": 0}]
