"""`-o`, `flat`, and the options that are keys of a loop."""

import json

import pandas
import pytest

from loopkit._language.flat import flat

READERS = {
    "csv": pandas.read_csv,
    "csv.gz": pandas.read_csv,
    "tsv": pandas.read_table,
    "jsonl": lambda name: pandas.read_json(name, lines=True),
    "json": pandas.read_json,
    "xlsx": lambda name: pandas.read_excel(name, engine="openpyxl"),
    "parquet": pandas.read_parquet,
}


@pytest.fixture(autouse=True)
def job(project):
    project.write("t.csv", "n\n1\n2\n3\n")
    project.write(
        "p.yaml",
        """
        vars: {n: 0, width: 1}
        steps:
          - {action: fail, params: {message: "no\\nway"}, condition: n == 2 and not 'ok' | exists}
        output: {square: "{{ n * n }}", text: "{{ 'x' * width }}"}
        """,
    )


def run(project, *options):
    return project.cli("run", "p.yaml", "--each", "t.csv", "--on-error", "finish", *options)


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("suffix", READERS)
def test_a_failed_run_has_its_table_and_a_resume_writes_it_again(project, suffix):
    assert run(project, "-o", f"new/out.{suffix}").returncode == 1
    table = READERS[suffix](f"new/out.{suffix}")
    assert [*table] == ["n", "square", "text", "status", "error"]
    assert (table.status[1], table.error[1], table.square[2]) == ("failure", "no way", 9)
    project.write("ok", "")
    assert project.cli("resume").returncode == 0
    assert [*READERS[suffix](f"new/out.{suffix}").square] == [1, 4, 9]


def test_the_rows_follow_an_input_that_was_sorted_and_shortened(project):
    run(project, "-o", "out.jsonl")
    project.write("t.csv", "n\n3\n2\n")
    project.cli("resume")
    assert [row["n"] for row in rows_of(project.path / "out.jsonl")] == ["3", "2"]


def test_show_gives_the_same_table(project):
    run(project, "-o", "out.csv")
    assert (
        project.cli("show", "--step", "each", "-o", "-").stdout
        == (project.path / "out.csv").read_text()
    )
    project.cli("show", "--step", "each", "--status", "failure", "-o", "failed.jsonl")
    assert [row["n"] for row in rows_of(project.path / "failed.jsonl")] == ["2"]
    assert project.cli("show", "--step", "each", "-o", "t.csv").returncode == 2


def test_a_resume_writes_the_table_that_a_finished_run_lacks(project):
    project.write("ok", "")
    run(project, "-o", "out.jsonl")
    (project.path / "out.jsonl").unlink()
    project.cli("resume")
    assert len(rows_of(project.path / "out.jsonl")) == 3


def test_a_loop_that_cannot_start_leaves_the_old_table(project):
    project.write("t.csv", 'n\n"1\n')
    old = project.write("out.csv", "old")
    assert (run(project, "-o", "out.csv").returncode, old.read_text()) == (1, "old")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("t.csv", "is also the input"),
        ("link.csv", "is also the input"),
        ("t.csv/out.csv", "cannot be written"),
        ("folder.csv", "is a folder"),
        ("out.xls", "It knows .csv"),
        ("out.parquet", "extra `parquet`"),
        (f"{'x' * 300}.csv", "cannot be written"),
    ],
)
def test_a_bad_target_is_refused_before_any_item(project, target, cause):
    (project.path / "link.csv").symlink_to("t.csv")
    (project.path / "folder.csv").mkdir()
    project.write("bare/pyarrow.py", "raise ImportError")
    refused = project.cli(
        "run", "p.yaml", "--each", "t.csv", "-o", target, env={"PYTHONPATH": "bare"}
    )
    assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
    assert not project.state.exists()


def test_what_a_workbook_cannot_hold_leaves_the_run_whole(project):
    project.write("ok", "")
    old = project.write("out.xlsx", "old")
    done = run(project, "--set", "width=32768", "--run-id", "job", "-o", "out.xlsx")
    assert (done.returncode, old.read_text()) == (1, "old")
    assert "row 1 in the column 'text'" in done.stderr
    advice = done.stderr.splitlines()[-1].partition(": loopkit ")[2]
    assert project.cli(*advice.split()).returncode == 0
    assert len(pandas.read_csv("out.csv").text[2]) == 32768
    assert json.loads(project.cli("show", "--json").stdout)["status"] == "success"


def test_a_secret_stays_out_of_the_table(project):
    project.write("c.yaml", "vars: {key: {secret: true}}\noutput: 'with {{ key }}'")
    step = "{name: c, action: pipeline.run, params: {pipeline: c, set: 'key=${token}'}}"
    project.write("p.yaml", f"steps: [{step}]\noutput: ${{ steps.c.data }}")
    project.write("t.csv", "token\nhunter2pw\n")
    assert run(project, "-o", "-").stdout == "token,output,status,error\n***,with ***,success,\n"


def test_where_and_tolerate_are_keys_of_the_loop(project):
    done = run(
        project,
        "--where",
        "n > 1",
        "--tolerate",
        "50%",
        "--timeout",
        "1m",
        "--rate",
        "99/s",
        "-o",
        "out.jsonl",
    )
    statuses = [row["status"] for row in rows_of(project.path / "out.jsonl")]
    assert (done.returncode, statuses) == (0, ["skipped", "failure", "success"])


def test_a_resume_gives_keys_to_a_pipelines_one_loop_and_later_ones_keep_them(project):
    project.write("q.yaml", "steps: [{name: l, loop: [1, 2, 3, 4], pause: 0, action: fail}]")

    def failed(*arguments):
        return json.loads(project.cli(*arguments, "--json").stdout)["steps"]["l"]["counts"][
            "failed"
        ]

    assert failed("run", "q.yaml") == 1
    assert failed("resume", "--on-error", "finish", "--limit", 2, "-o", "out.jsonl") == 2
    assert (failed("resume"), len(rows_of(project.path / "out.jsonl"))) == (4, 4)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("{name: a, loop: [1], action: fail}, {name: b, loop: [1]}", "several: 'a', 'b'"),
        ("{loop: [1], until: 'true', action: fail}", "until needs one item at a time"),
    ],
)
def test_a_resume_refuses_keys_that_have_no_sure_place(project, steps, cause):
    project.write("q.yaml", f"steps: [{steps}]")
    project.cli("run", "q.yaml")
    refused = project.cli("resume", "-j", 2)
    assert (refused.returncode, cause in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("pairs", "columns", "last"),
    [
        ([], "item output status error", None),
        ([(1, None), (2, {"a": 3})], "item a status error", [2, 3]),
        ([({"a": 1}, 2), ({"b": 3}, {"c": 4})], "a b c output status error", [None, 3, 4, None]),
        (
            [({"n": 1}, {"n": 2, "output_n": 3})],
            "n output_output_n output_n status error",
            [1, 2, 3],
        ),
        (
            [({"output": 1, "error": 2}, 3)],
            "output error output_output status loopkit_error",
            [1, 2, 3],
        ),
        (
            [(1, {"status": 200, "item": 2})],
            "item status output_item loopkit_status error",
            [1, 200, 2],
        ),
    ],
)
def test_no_column_takes_the_place_of_another(pairs, columns, last):
    table = flat({"item": a, "output": b, "status": "success", "error": None} for a, b in pairs)
    assert (" ".join(table.columns), len(table)) == (columns, len(pairs))
    assert [[*row.values()] for row in table][-1:] == ([[*last, "success", None]] if last else [])


def test_no_file_that_a_run_has_read_is_written_over(project):
    read = "{name: t, action: table.read, params: {filename: t.csv}}"
    project.write("q.yaml", f"steps: [{read}, {{name: l, loop__ref: steps.t.data, action: fail}}]")
    project.cli("run", "q.yaml")
    for command in (["resume"], ["show", "--step", "l"]):
        assert project.cli(*command, "-o", "t.csv").returncode == 2
    project.write("rows.csv", "a\nx\n")
    assert (
        "also the input" in project.cli("run", "q.yaml", "--each", "rows.csv", "-o", "t.csv").stderr
    )
    assert (project.path / "t.csv").read_text() == "n\n1\n2\n3\n"
