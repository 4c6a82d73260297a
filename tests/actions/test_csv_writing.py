"""csv.write keeps every column, and keeps text from running in a spreadsheet."""

import csv
import io
import random
from datetime import date
from decimal import Decimal

import pytest

from loopkit._builtin.tables.csv_writer import write_csv


def cell_written_for(value):
    stream = io.StringIO()
    write_csv(stream, [{"v": value}], ["v"])
    _, [cell] = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    return cell


@pytest.mark.parametrize(
    "text",
    ["=1+2", "@sum(A1)", "+A1", "-2+3", " =A1", "\n=A1", "\tx", "\rx", "+1 (555) A1", "＝A1"],
)
def test_text_that_a_spreadsheet_would_run_is_escaped(text):
    assert cell_written_for(text) == f"'{text}"


@pytest.mark.parametrize(
    "text",
    ["-3.5", "-1,234.50", "-1e-5", "-5%", "+41 44 668 18 00", "+1 (555) 010-0199", "-", "a=b", ""],
)
def test_numbers_phone_numbers_and_plain_text_are_untouched(text):
    assert cell_written_for(text) == text


def test_values_are_spelt_as_they_are_inside_text():
    values = [None, True, -3, Decimal("-1.50"), date(2025, 3, 4), [1, "é"]]
    cells = ["", "true", "-3", "-1.50", "2025-03-04", '[1, "é"]']
    assert [cell_written_for(value) for value in values] == cells


def written(rows, separator=","):
    stream = io.StringIO()
    write_csv(stream, rows, list(rows[0]), separator=separator)
    return stream.getvalue()


def table(names, *rows):
    return [dict(zip(names, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (table("ab", ["=1+2", "'=1+2"], ["'c", "'-5"]), "a,b\n'=1+2,''=1+2\n'c,'-5\n"),
        (table("ab", [" x", "1"], ["", ""], ["y", "2"]), 'a,b\n" x","1"\n"",""\ny,2\n'),
        (table("a", [""], ["x;y"], [""]), 'a\n""\n"x;y"\n""\n'),
        (table("ab", ["x", "1"], ["y", "2"], ["Total", "3"]), 'a,b\nx,1\ny,2\n"Total","3"\n'),
        (table("ab", ["x", "1"], ["a", "b"]), 'a,b\nx,1\n"a","b"\n'),
        (table(["7", "2.5"], ["8", "3.5"]), '"7","2.5"\n8,3.5\n'),
        (table(["Order ID"], [""], ["new"], ["7"]), '"Order ID"\n""\nnew\n7\n'),
        (table(["", "a"], ["0", "x"]), '"","a"\n0,x\n'),
        (table(["state", "2020", "2021"], ["Ohio", "1", "2"]), "state,2020,2021\nOhio,1,2\n"),
    ],
)
def test_only_a_row_that_would_not_read_back_is_marked(read, warned, rows, text):
    assert written(rows) == text
    assert read(text) == rows
    assert warned == []


NAMES = [
    "id",
    "Price, EUR",
    "a|b",
    "2020",
    "2021",
    "7",
    "2.5",
    "# of",
    " x",
    "=a",
    "a.txt",
    "Total",
]
CELLS = [
    "", "", "", "0", "1", "2", "3", "2020", "12,5", "2025-03-04", "Ana", "Nice, FR ", " ", "a;b",
    '"', '"open', 'shut"', "two\nlines", "a\tb\nc\td", "\r", "a@b.example", "=1", "'=1", "'", "-5",
    "Total", "Source: us", "# note", "id", "b.txt",
]  # fmt: skip


def test_whatever_is_written_reads_back_the_same(read):
    rng = random.Random(2)
    for _ in range(1500):
        names = rng.sample(NAMES, rng.choice([1, 2, 2, 3, 5]))
        pools = [rng.sample(CELLS, rng.choice([1, 2, 8])) for _ in names]
        count = rng.choice([1, 2, 3, 8])
        rows = table(names, *([rng.choice(pool) for pool in pools] for _ in range(count)))
        text = written(rows, rng.choice(",\t"))
        assert read(text) == rows, text


async def test_the_header_has_every_column_of_any_row(project):
    result = await project.run("""
        steps:
          - name: w
            action: csv.write
            params: {filename: out/t.csv, rows: [{a: 1}, {b: 'x, "y"', a: 2}]}
    """)
    assert result.steps["w"].data == {"path": "out/t.csv", "rows": 2}
    assert (project.path / "out/t.csv").read_bytes() == b'a,b\n1,\n2,"x, ""y"""\n'


@pytest.mark.parametrize(
    ("escape", "text", "warnings"), [(True, "'=a\n'=b\n", 1), (False, "=a\n=b\n", 0)]
)
async def test_escaping_covers_the_header_warns_once_and_can_be_turned_off(
    project, escape, text, warnings
):
    await project.run(f"""
        steps:
          - action: csv.write
            loop: [1, 2]
            pause: 0
            overwrite: true
            params: {{filename: t.csv, rows: [{{"=a": "=b"}}], escape_formulas: {escape}}}
    """)
    assert (project.path / "t.csv").read_text() == text
    assert len(project.warnings) == warnings


@pytest.mark.parametrize(("unescape", "first"), [("", "=b"), ("unescape_formulas: false", "'=b")])
async def test_reading_takes_the_escape_off_unless_told_not_to(project, unescape, first):
    project.write("t.csv", "a\n'=b\n'c\n'-5\n")
    result = await project.run(f"""
        steps:
          - name: t
            action: csv.read
            params: {{filename: t.csv, {unescape}}}
        output: "{{{{ steps.t.data | map(attribute='a') | list }}}}"
    """)
    assert result.output == [first, "'c", "'-5"]


async def test_a_table_can_be_filtered_into_its_own_file(project):
    project.write("t.tsv", "a\tb\n1\tx\n2\ty\n")
    await project.run("""
        steps:
          - {name: t, action: csv.read, params: {filename: t.tsv}}
          - action: csv.write
            params: {filename: t.tsv, rows__ref: "steps.t.data | selectattr('b', 'eq', 'y')"}
    """)
    assert (project.path / "t.tsv").read_text() == "a\tb\n2\ty\n"


async def test_a_table_without_rows_keeps_its_header(project):
    project.write("in.csv", "a;b\n")
    await project.run("""
        steps:
          - {name: t, action: csv.read, params: {filename: in.csv}}
          - {action: csv.write, params: {filename: out.csv, rows__ref: steps.t.data}}
    """)
    assert (project.path / "out.csv").read_text() == "a,b\n"


async def test_a_row_that_is_no_mapping_leaves_the_old_file(project):
    project.write("t.csv", "old")
    result = await project.run(
        "steps: [{action: csv.write, params: {filename: t.csv, rows: [{a: 1}, 2]}}]"
    )
    assert "row 2 is not a mapping" in result.error
    assert (project.path / "t.csv").read_text() == "old"
