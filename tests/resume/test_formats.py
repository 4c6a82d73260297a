"""A run of each journal format, as it was stored, opens and resumes.

A folder in `formats/` is never changed: it holds what a release wrote.
"""

import json
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

import loopkit
from loopkit._store.rows import FORMAT

FORMATS = Path(__file__).parent / "formats"


def restore(project, version=FORMAT):
    shutil.copytree(FORMATS / str(version), project.path, dirs_exist_ok=True)
    file = project.write(".loopkit/runs/old/journal.db", b"")
    with closing(sqlite3.connect(file)) as journal:
        journal.executescript((project.path / "journal.sql").read_text())
    return file


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_stored_run_opens_whole_and_resumes(project, version):
    restore(project, version)
    shown = json.loads(project.cli("show", "old.firms.2.rows.2", "--json").stdout)
    assert (shown["pipeline"], shown["status"], shown["error"]) == ("child", "failure", "not yet")
    assert "Bearer ***" in project.cli("logs").stdout
    project.write("mended", "")
    result = await project.resume(vars={"token": "hunter2"})
    assert result.output == [12, date(2024, 2, 29), True, b"\0\xff", 1]
    assert (project.printed, project.warnings) == (["end south 2"], [])


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_new_journal_has_the_tables_of_a_stored_one_that_is_resumed(project, version):
    def tables(file):
        with closing(sqlite3.connect(file)) as journal:
            columns = """select m.name, c.cid, c.name, c.type, c.pk
                from sqlite_master m, pragma_table_info(m.name) c"""
            indexes = "select name, sql from sqlite_master where type = 'index'"
            return sorted(journal.execute(columns)), sorted(journal.execute(indexes))

    old = restore(project, version)
    if version < FORMAT:
        project.cli("resume", env={"API_TOKEN": "hunter2"})
    loopkit.run({"output": 1}, state_dir=project.state, run_id="new")
    assert tables(project.state / "runs/new/journal.db") == tables(old)


async def test_each_type_of_format_2_comes_back(project):
    restore(project, 2)
    async with project.runtime() as runtime:
        stored = (await runtime.result("old")).steps["kinds"].data
    assert repr(stored) == repr(runpy.run_path("kinds.py")["values"]())


async def test_a_missing_date_that_format_1_stored_is_null(project):
    with closing(sqlite3.connect(restore(project, 1))) as journal, journal:
        journal.execute("""update run set output = '{"$":"datetime","text":"NaT"}'""")
    async with project.runtime() as runtime:
        assert (await runtime.result("old")).output is None


def assert_paid_as_by_its_release(project):
    assert project.cli("resume").returncode == 0
    paid, expected = (project.path / name for name in ("paid", "paid-by-its-release"))
    assert paid.read_text() == expected.read_text()


@pytest.mark.parametrize("columns", ["who,n", "who,n,added"])
def test_a_killed_run_of_format_1_goes_on_with_the_same_idempotency_keys(project, columns):
    restore(project, "1-killed")
    rows = project.path / "rows.csv"
    rows.write_text(
        rows.read_text()
        .replace("who,n", columns)
        .replace("bob,2", "bob,2" + ",x" * ("added" in columns))
    )
    assert project.cli("resume").returncode == 0
    paid, expected = ((project.path / it).read_text() for it in ("paid", "paid-by-its-release"))
    # A row that had not started has no key to keep.
    started = slice(None if columns == "who,n" else 1)
    assert paid.splitlines()[started] == expected.splitlines()[started]
    assert len(paid.splitlines()) == len(expected.splitlines())


DIE_IN_MIGRATION = """
import os, sys
from pathlib import Path
from loopkit._store.database import Database

def open_and_die(database, statements):
    def count(_):
        if not statements:
            os._exit(9)
        statements.pop()
    transaction = database.transaction
    def traced():
        database._connection.set_trace_callback(count)
        return transaction()
    database.transaction = traced
    database.open_to_write()

for number in range(1000):
    if not (pid := os.fork()):
        open_and_die(Database(Path(sys.argv[1])), [None] * number)
        os._exit(0)
    if os.waitpid(pid, 0)[1] == 0:
        break
print(number)
"""


def test_a_crash_at_any_statement_of_the_migration_spoils_nothing(project):
    file = restore(project, "1-killed")
    shown = project.cli("show", "--json").stdout
    command = [sys.executable, "-c", DIE_IN_MIGRATION, file]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) > 10
    with closing(sqlite3.connect(file)) as journal:
        assert journal.execute("pragma user_version").fetchone() == (FORMAT,)
    assert project.cli("show", "--json").stdout == shown
    assert_paid_as_by_its_release(project)


@pytest.mark.parametrize("command", ["show", "logs", "runs", "report -o page.html"])
def test_looking_at_a_run_of_format_1_writes_nothing_to_it(project, command):
    file = restore(project, "1-killed")
    before = file.read_bytes()
    file.chmod(0o444)
    file.parent.chmod(0o555)
    assert project.cli(*command.split()).returncode == 0
    assert (file.read_bytes(), [*file.parent.iterdir()]) == (before, [file])


def newer(file):
    with closing(sqlite3.connect(file)) as journal:
        journal.execute(f"pragma user_version = {FORMAT + 1}")


def overwritten(file):
    file.write_bytes(b"not a database" * 100)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:20_000])


def scribbled_on(file):
    content = file.read_bytes()
    file.write_bytes(content[:-8192] + b"\xff" * 8192)


@pytest.mark.parametrize("harm", [newer, overwritten, cut_short, scribbled_on])
def test_a_newer_or_damaged_journal_is_refused_by_name_and_left_as_it_is(project, harm):
    harm(file := restore(project))
    before = file.read_bytes()
    loopkit.run({"output": 1}, state_dir=project.state, run_id="good")
    for command in (["resume", "old"], ["run", "main.yaml", "--run-id", "old"]):
        refused = project.cli(*command)
        assert (refused.returncode, "old/journal.db" in refused.stderr) == (2, True)
    assert "good" in project.cli("runs").stdout
    assert (file.read_bytes(), [*file.parent.iterdir()]) == (before, [file])


def test_a_run_of_format_1_with_shared_writes_is_not_redone(project):
    restore(project, 1)
    refused = project.cli("resume", "--redo", "firms", "--set", "token=hunter2")
    assert refused.returncode == 2 and "would count twice" in refused.stderr


async def test_a_run_of_format_1_cannot_tell_that_a_variable_only_steers(project):
    restore(project, 1)
    text = (project.path / "main.yaml").read_text().replace("vars:\n", "vars:\n  wait: 9\n", 1)
    project.write("main.yaml", text.replace("{action: ", "{timeout: '{{ wait }}', action: ", 1))
    with pytest.raises(loopkit.PipelineError, match="'wait' had another value"):
        await project.resume(vars={"token": "hunter2", "wait": 5})
    assert (await project.resume(vars={"token": "hunter2", "wait": 9})).status == "failure"
