import csv
import io
import json
import os
import re
import shlex
import sqlite3
import tracemalloc
from contextlib import closing, redirect_stdout

import pytest

from loopkit._cli.results import print_items, print_rows
from loopkit._store.history import open_run
from loopkit._store.state import RunLock

CHILD = """
    vars: {n: 0}
    steps:
      - {name: say, params: {output: "working on {{ n }}"}}
      - {name: note, action: file.write, params: {record: note.txt, text: "{{ n }}"}}
      - {name: parts, loop: [a], params: {output: "{{ item }}"}}
      - {name: judge, action: fail, params: {message: odd one}, condition: n == 2}
"""
READERS = [["show"], ["show", "--json"], ["show", "--step", "each"], ["logs"], ["records"]]


def json_lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]]


@pytest.fixture
def top(project):
    """A run with three children, of which the second has failed."""
    project.write("child.yaml", CHILD)
    project.write("t.csv", "n,town\n1,Bern\n2,Nice\n3,Oslo\n")
    project.cli("run", "child.yaml", "--each", "t.csv", "--on-error", "finish", "--run-id", "top")
    return project.state / "runs" / "top"


@pytest.fixture
def live(project, gate):
    """A run that waits in the second of its three items."""
    project.write(
        "p.yaml",
        """
        steps:
          - name: each
            loop: [1, 2, 3]
            pause: 0
            steps:
              - {action: file.write, params: {record: "{{ item }}.txt", text: x}}
              - params: {output: "at {{ item }}"}
              - {action: wait, condition: item == 2}
        """,
    )
    with project.start("run", "p.yaml", "--run-id", "live") as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["at 1\n", "at 2\n"]
            yield process
        finally:
            process.kill()


async def test_runs_are_listed_newest_first(project):
    first = await project.run("output: 1")
    second = await project.run("steps: [{action: fail}]")
    [listed] = json_lines(project.cli("runs", "--json"))
    assert [(run["id"], run["status"]) for run in listed] == [
        (second.id, "failure"),
        (first.id, "success"),
    ]
    table = [line.split()[:3] for line in project.cli("runs").stdout.splitlines()]
    assert table[1:] == [[second.id, "p", "failure"], [first.id, "p", "success"]]


def test_without_runs_each_command_says_how_to_start_one(project):
    listing = project.cli("runs")
    assert (listing.returncode, listing.stdout) == (0, "")
    assert project.cli("runs", "--json").stdout == "[]\n"
    for done in [listing, *map(project.cli, ("show", "logs", "records", "resume"))]:
        assert "loopkit run FILE" in done.stderr
    assert not project.state.exists()


def test_an_unknown_or_ambiguous_id_is_refused(project, top):
    assert "loopkit runs" in project.cli("show", "nope").stderr
    ambiguous = project.cli("logs", "top.each")
    assert ambiguous.returncode == 2 and "top.each.1, top.each.2" in ambiguous.stderr


def test_the_tree_names_children_and_opens_the_one_that_failed(project, top):
    tree = re.sub(r" +[\d.]+ m?s\b", "", project.cli("show", "to").stdout).split("\n\n")[1]
    assert [" ".join(line.split()) for line in tree.splitlines()] == [
        "├─ table success",
        "└─ each failure 3 items: 2 succeeded, 1 failed",
        '├─ item 1 success child as top.each.1 {"n": "1", "town": "Bern"}',
        '├─ item 2 failure child as top.each.2 {"n": "2", "town": "Nice"}',
        "│ ├─ say success",
        "│ ├─ note success",
        "│ ├─ parts success 1 item: 1 succeeded",
        "│ │ └─ item 1 success a",
        "│ └─ judge failure odd one",
        '└─ item 3 success child as top.each.3 {"n": "3", "town": "Oslo"}',
    ]


async def test_the_tree_of_a_long_loop_is_short_and_has_its_failure(project):
    await project.run("""
        steps:
          - action: loop.range
            params: {start: 1, end: 500}
            steps: [{action: fail, condition: item == 444, params: {message: "\\e[2Jlate"}}]
    """)
    tree = project.cli("show").stdout
    assert "item 444" in tree and "480 more" in tree and r"\x1b[2Jlate" in tree
    assert len(tree.splitlines()) < 35


def test_every_command_opens_a_child(project, top):
    [child] = json_lines(project.cli("show", "top.each.2", "--json"))
    assert (child["parent_id"], child["status"], child["error"]) == ("top", "failure", "odd one")
    assert child["steps"]["parts"]["counts"]["succeeded"] == 1
    assert re.search(r"parent +top \(child\)", project.cli("show", "top.each.2").stdout)
    assert project.cli("show", "top.each.2", "--step", "parts", "--items").stdout == "item\na\n"
    assert re.findall(r"working on \d", project.cli("logs", "top.each.2").stdout) == [
        "working on 2"
    ]
    assert project.cli("records", "top.each.2").stdout == "note.txt\n"


def test_rows_are_csv_or_json_lines_and_can_be_chosen_by_status(project, top):
    rows = list(csv.DictReader(io.StringIO(project.cli("show", "--step", "each").stdout)))
    assert [(row["index"], row["status"]) for row in rows] == [
        ("1", "success"),
        ("2", "failure"),
        ("3", "success"),
    ]
    [row] = json_lines(project.cli("show", "--step=each", "--status=failure", "--format=jsonl"))
    assert (row["item"], row["run_id"]) == ({"n": "2", "town": "Nice"}, "top.each.2")
    assert project.cli("show", "--step=each", "--status=skipped", "--items").stdout == "n,town\n"


@pytest.mark.parametrize(
    ("form", "items"),
    [
        ("csv", [{"a;b": "=1+1", "c": 'x,"y"\nz'}, {"a;b": "007", "c": "{{ é }}"}]),
        ("csv", [{"lone": "a;b"}, {"lone": "c;d"}, {"lone": "-x"}]),
        ("csv", [{"@a": "@acme", "b": "'tis"}, {"@a": "'-5", "b": "+41 44 668 18 00"}]),
        ("jsonl", [{"a": " x ", "b": [1, None]}, {"a": 2.5, "c": {"d": True}, "e": "\x9b\u2028"}]),
    ],
)
def test_each_reads_back_the_items_that_show_prints(project, form, items):
    project.write("p.yaml", "output: 1")
    project.write("first.jsonl", "".join(f"{json.dumps(item)}\n" for item in items))
    project.cli("run", "p.yaml", "--each", "first.jsonl")
    printed = project.cli("show", "--step", "each", "--items", "--format", form)
    warning = (
        "WARNING text that a spreadsheet would run as a formula has a ' in front. "
        "--each takes it off again.\n"
    )
    assert printed.stderr == {"csv": warning, "jsonl": ""}[form]
    project.write(f"again.{form}", printed.stdout)
    assert project.cli("run", "p.yaml", "--each", f"again.{form}").returncode == 0
    rows = json_lines(project.cli("show", "--step", "each", "--format", "jsonl"))
    assert [row["item"] for row in rows] == items


async def test_items_that_csv_would_change_draw_a_warning(project):
    await project.run("steps: [{name: l, pause: 0, loop: [{a: 1}, {b: [2]}]}]")
    done = project.cli("show", "--step", "l", "--items")
    assert done.stdout == "a,b\n1,\n,[2]\n" and "--format jsonl" in done.stderr


async def test_text_that_looks_escaped_already_reads_back(project):
    await project.run("""steps: [{name: l, loop: ["'=1+1"]}]""")
    project.write("items.csv", project.cli("show", "--step", "l", "--items").stdout)
    project.write("again.yaml", "steps: [{params: {output__ref: item}}]")
    assert project.cli("run", "again.yaml", "--each", "items.csv").stdout == "'=1+1\n"


async def test_result_rows_and_items_hold_no_formula(project):
    await project.run("steps: [{name: l, loop: ['=1+1'], params: {output__ref: item}}]")
    done = project.cli("show", "--step", "l")
    assert done.stdout.count(",'=1+1,") == 2 and "formula" in done.stderr
    done = project.cli("show", "--step", "l", "--items")
    assert done.stdout == "item\n'=1+1\n" and "formula" in done.stderr


async def test_items_that_were_not_recorded_are_refused(project):
    await project.run("steps: [{name: l, loop: [card], record_values: false}]")
    done = project.cli("show", "--step", "l", "--items")
    assert done.returncode == 2 and "record_values" in done.stderr


async def test_a_loop_in_an_inline_body_gives_the_rows_of_every_iteration_in_order(project):
    await project.run("""
        steps:
          - action: loop.range
            params: {start: 1, end: 11}
            steps:
              - loop: ["{{ item }}"]
                steps: [{name: deep, loop: ["{{ item }}a", "{{ item }}b"], pause: 0}]
    """)
    found = project.cli("show", "--step", "deep", "--items").stdout.split()
    assert found == ["item", *(f"{n}{letter}" for n in range(1, 12) for letter in "ab")]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("eahc", "Did you mean 'each'?"),
        ("table", "not a loop"),
        ("parts", "loopkit show top.each.1 --step parts"),
    ],
)
def test_a_step_without_rows_is_refused_with_a_remedy(project, top, name, remedy):
    done = project.cli("show", "--step", name)
    assert done.returncode == 2 and remedy in done.stderr


@pytest.mark.parametrize("write", [print_rows, print_items])
async def test_memory_does_not_follow_the_number_of_rows(project, write):
    peaks = []
    for length in (1000, 5000):
        params = f"{{start: 1, end: {length}}}"
        await project.run(f"steps: [{{name: l, action: loop.range, params: {params}, steps: []}}]")
        with (
            open_run(project.state, None, pytest.fail) as (run, path),
            project.write("out", "").open("w") as out,
            redirect_stdout(out),
        ):
            tracemalloc.start()
            write(run, path, "l", None, False)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert len((project.path / "out").read_text().splitlines()) == length + 1
    assert peaks[1] < peaks[0] + 100_000


async def test_the_log_cannot_be_forged_or_steer_a_terminal(project):
    await project.run(r'steps: [{params: {output: "a\e[2J\r\n2025-01-01 ERROR b"}}]')
    first, second = project.cli("logs").stdout.splitlines()
    assert first.endswith(r"PRINT   a\x1b[2J\r") and second == "    2025-01-01 ERROR b"


def test_records_are_listed_and_copied(project, top):
    names = [f"child/each.{n}/note.txt" for n in (1, 2, 3)]
    (top / "records" / ".loopkit-0123.tmp").touch()
    assert project.cli("records", "--copy-to", "out/new").stdout.split() == names
    copied = sorted(file for file in (project.path / "out/new").rglob("*") if file.is_file())
    assert [file.read_text() for file in copied] == ["1", "2", "3"]
    assert project.cli("records", "--copy-to", top / "records" / "again").returncode == 2
    blocked = project.cli("records", "--copy-to", "t.csv/out")
    assert blocked.returncode == 1 and "t.csv/out: Not a directory" in blocked.stderr


def test_a_live_run_can_be_read_and_is_interrupted_once_its_process_dies(project, live):
    def statuses():
        [run] = json_lines(project.cli("show", "--json"))
        rows = json_lines(project.cli("show", "--step", "each", "--format", "jsonl"))
        return run["status"], run["steps"]["each"]["counts"]["started"], rows[-1]["status"]

    assert statuses() == ("running", 2, "running")
    assert "1 succeeded, 1 unfinished, 1 not started" in project.cli("show").stdout
    assert project.cli("records").stdout == "1.txt\n2.txt\n"
    live.kill()
    live.wait()
    assert statuses() == ("interrupted", 2, "interrupted")


@pytest.mark.parametrize("is_killed", [False, True])
def test_follow_prints_each_line_once_and_ends_with_the_run(project, gate, live, is_killed):
    with project.start("logs", "--follow") as follower:
        lines = [follower.stdout.readline() for _ in range(2)]
        live.kill() if is_killed else gate()
        lines += follower.stdout.readlines()
    assert [line.split()[-1] for line in lines] == ["1", "2", "3"][: 3 - is_killed]
    assert follower.returncode == 0


def change(folder, sql):
    with closing(sqlite3.connect(folder / "journal.db", isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def break_table(folder, name):
    [(page,)] = change(folder, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    [(size,)] = change(folder, "PRAGMA page_size")
    with (folder / "journal.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


@pytest.mark.parametrize(
    ("spoil", "word", "commands"),
    [
        (lambda run: change(run, "PRAGMA user_version = 99"), "newer", READERS),
        (lambda run: (run / "journal.db").write_text("junk " * 999), "damaged", READERS),
        (lambda run: break_table(run, "steps"), "damaged", READERS[:3]),
        (lambda run: break_table(run, "log"), "damaged", [["logs"]]),
        (lambda run: change(run, "UPDATE iterations SET item = '{'"), "damaged", READERS[:3:2]),
    ],
)
def test_a_spoilt_journal_is_refused_by_name_and_left_alone(project, top, spoil, word, commands):
    spoil(top)
    before = (top / "journal.db").read_bytes()
    for command in commands:
        done = project.cli(*command, "top")
        assert done.returncode == 2 and word in done.stderr and "top/journal.db" in done.stderr
    assert project.cli("runs").returncode == 0
    assert (top / "journal.db").read_bytes() == before


def test_a_closed_pipe_ends_a_listing_quietly(project, top):
    for command in [*READERS, ["runs"], ["actions"], ["schema"]]:
        reader, writer = os.pipe()
        os.close(reader)
        done = project.cli(*command, stdout=writer)
        os.close(writer)
        assert (done.returncode, done.stderr) == (0, ""), shlex.join(command)


def test_a_listing_needs_no_stdout(project, top):
    done = project.cli("show", "--step", "each", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


async def test_prune_keeps_the_newest_and_those_that_can_be_resumed(project):
    texts = ["steps: [{action: fail}]", "output: 1", "output: 2", "steps: [{action: fail}]"]
    ids = [(await project.run(text)).id for text in texts]
    assert "Deleted 1 run, and kept 3" in project.cli("prune", "--keep", 1).stderr
    assert {folder.name for folder in project.state.glob("runs/*")} == {*ids} - {ids[1]}
    project.cli("prune", "--keep", 2, "--all")
    assert {folder.name for folder in project.state.glob("runs/*")} == {*ids[2:]}


def test_prune_leaves_a_live_run(project, gate, live):
    assert "Deleted 0 runs" in project.cli("prune", "--keep", 0, "--all").stderr
    gate()
    assert live.wait() == 0 and "success" in project.cli("runs").stdout


async def test_prune_leaves_a_run_that_is_held_or_unreadable(project):
    held, newer, _ = [project.state / "runs" / (await project.run("output: 1")).id for _ in "abc"]
    change(newer, "PRAGMA user_version = 99")
    hold = RunLock(held)
    done = project.cli("prune", "--keep", 0, "--all")
    hold.release()
    assert "newer" in done.stderr and {*project.state.glob("runs/*")} == {held, newer}


async def test_the_latest_run_is_found_without_a_look_at_the_others(project):
    def latest():
        with open_run(project.state, None, warnings.append) as (run, _):
            return run.id

    warnings, runs = [], project.state / "runs"
    first, second, third = [(await project.run("output: 1")).id for _ in range(3)]
    (runs / first / "journal.db").write_text("damaged")
    assert (latest(), warnings) == (third, [])
    (runs / third).rename(project.path / third)
    assert latest() == second and len(warnings) == 1
    (project.state / "latest-run").write_text(second)
    os.utime(project.state / "latest-run", (1, 1))
    (project.path / third).rename(runs / third)
    assert latest() == third
