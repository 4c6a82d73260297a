"""`table.read` and `table.write`, with pandas on the other side."""

import gzip
import zipfile
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import openpyxl
import pandas
import pyarrow.parquet
import pytest

import loopkit
from loopkit import ActionError, Table, TableFile
from loopkit._builtin.actions.tables import csv_read, csv_write, json_write, table_read, table_write
from loopkit._builtin.tables import expansion
from loopkit._builtin.tables.workbook_writer import write_workbook
from loopkit.testing import call

pytestmark = pytest.mark.usefixtures("project")

TEXT = [
    "007",
    "=1+2",
    'a,b;c\t"d"',
    "two\nlines",
    "Zürich 東京",
    "<r>x</r>",
    "http://h/",
    "_x0041_",
]
AS_TEXT = {"dtype": str, "keep_default_na": False}
READERS = {
    "csv": lambda name: pandas.read_csv(name, **AS_TEXT),
    "tsv": lambda name: pandas.read_table(name, **AS_TEXT),
    "jsonl": lambda name: pandas.read_json(name, lines=True, dtype=False),
    "json": lambda name: pandas.read_json(name, dtype=False),
    "xlsx": lambda name: pandas.read_excel(name, engine="calamine", **AS_TEXT),
    "parquet": pandas.read_parquet,
}
SUFFIXES = [*READERS, "csv.gz", "TSV.GZ", "jsonl.gz", "json.gz"]


async def read(name, **params):
    return [*await call(table_read, filename=name, **params)]


async def column_after_writing(name, cells):
    await call(table_write, filename=name, rows=[{"n": n, "v": it} for n, it in enumerate(cells)])
    return [row["v"] for row in await read(name)]


@pytest.mark.parametrize("suffix", SUFFIXES)
async def test_text_reads_back_here_and_in_pandas(suffix):
    assert await column_after_writing(name := f"t.{suffix}", TEXT) == TEXT
    kind = suffix.lower().removesuffix(".gz")
    guarded = [f"'{it}" if it[0] == "=" and kind in ("csv", "tsv") else it for it in TEXT]
    assert [*READERS[kind](name).v] == guarded


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "parquet"])
async def test_an_empty_table_keeps_its_columns(suffix):
    await call(table_write, filename=f"t.{suffix}", rows=Table(tuple, columns=["a", "b"]))
    assert (await call(table_read, filename=f"t.{suffix}")).columns == ("a", "b")


PARIS = datetime(2025, 3, 1, 9, tzinfo=timezone(timedelta(hours=1)))


@pytest.mark.parametrize(
    ("cells", "read_back"),
    [
        ([1, None, -(2**63) + 1], None),
        ([True, False], None),
        ([1, 2.5], [1.0, 2.5]),
        ([2**70, 1], [Decimal(2**70), Decimal(1)]),
        ([Decimal("1.50"), 20000], [Decimal("1.50"), Decimal("20000.00")]),
        ([date(2025, 1, 2)], None),
        ([datetime(2025, 1, 2, 3, 4, 5, 6)], None),
        ([time(9, 30), None], None),
        ([timedelta(seconds=1.5)], None),
        ([b"\xff"], None),
        ([[1, 2], [], None], None),
        ([{"a": 1, "b": ["x"]}, {"a": None, "b": []}], None),
        ([None, None], None),
        ([True, 2], ["true", "2"]),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([date(2025, 1, 2), datetime(2025, 1, 2, 3)], ["2025-01-02", "2025-01-02T03:00:00"]),
        ([PARIS, datetime(2025, 1, 2)], [PARIS.isoformat(), "2025-01-02T00:00:00"]),
        ([{"a": 1}, {"b": 2}], ['{"a": 1}', '{"b": 2}']),
        ([[1, "a"]], ['[1, "a"]']),
        ([{}], ["{}"]),
    ],
)
async def test_parquet_keeps_a_type_or_says_it_in_text(cells, read_back):
    assert repr(await column_after_writing("t.parquet", cells)) == repr(read_back or cells)
    assert len(pandas.read_parquet("t.parquet")) == len(cells)


async def test_parquet_has_a_moment_in_utc():
    [moment] = await column_after_writing("t.parquet", [PARIS])
    assert (moment, moment.utcoffset()) == (PARIS.astimezone(UTC), timedelta())


@pytest.mark.parametrize(
    ("first", "late"), [(None, 1), (1, "n/a"), ({"a": 1}, {"b": 1}), ([], [1])]
)
async def test_a_late_cell_has_its_say_in_a_columns_type(first, late):
    *_, before, last = await column_after_writing("t.parquet", [first] * 30_000 + [late])
    assert [*map(loopkit.as_text, (before, last))] == [*map(loopkit.as_text, (first, late))]


async def test_parquet_from_pandas_loses_its_row_numbers_and_keeps_a_named_index():
    frame = pandas.DataFrame({"a": [1, 2, 3], "b": pandas.Categorical([*"xyx"])})
    frame.iloc[[2, 0, 1]].to_parquet("t.parquet")
    assert (await read("t.parquet"))[0] == {"a": 3, "b": "x"}
    for index in "ab":  # pandas stores the first as a range.
        frame.set_index(index).to_parquet("t.parquet")
        assert (await read("t.parquet"))[2] == {"a": 3, "b": "x"}
    frame.set_axis([*"pqr"]).to_parquet("t.parquet")
    assert (await read("t.parquet"))[0] == {"a": 1, "b": "x", "index_0": "p"}


async def test_a_parquet_page_is_held_against_its_checksum(project):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    pyarrow.parquet.write_table(pyarrow.table({"a": ["right"]}), "t.parquet", **options)
    project.write(
        "t.parquet", (project.path / "t.parquet").read_bytes().replace(b"right", b"wrong")
    )
    with pytest.raises(ActionError, match="checksum"):
        await read("t.parquet")


async def test_a_workbook_reads_back_whole_until_someone_saves_it_again():
    rows = [{"1": " a ", "2": 1}, {"1": "", "2": ""}, {"1": "1", "2": 2}, {"1": "Total", "2": 3}]
    await call(table_write, filename="t.xlsx", rows=rows)
    assert await read("t.xlsx") == rows
    await call(table_write, filename="t.xlsx", rows=[{"a": "x", "b": 1}, {"a": "y", "b": 2}])
    book = openpyxl.load_workbook("t.xlsx")
    book.active.append(["Total", 3])
    book.save("t.xlsx")
    assert len(await read("t.xlsx")) == 2


async def test_a_workbook_keeps_the_types_that_it_can_hold_exactly():
    kept = [1, 2.5, True, date(2025, 1, 2), datetime(2025, 1, 2, 3, 4, 5)]
    as_text = [
        10**15 + 1,
        Decimal("0.1234567890123456"),
        PARIS,
        date(1899, 1, 1),
        [1],
        float("inf"),
    ]
    cells = await column_after_writing(
        "t.xlsx", [*kept, *as_text, Decimal("1.5"), None, float("nan")]
    )
    assert repr(cells) == repr([*kept, *map(loopkit.as_text, as_text), 1.5, "", ""])


async def test_a_workbook_has_no_formula_and_no_link():
    await column_after_writing("t.xlsx", [*TEXT, "{=A1}", "\x01"])
    cells = openpyxl.load_workbook("t.xlsx").active["B"]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


@pytest.mark.parametrize(("rows", "columns"), [(1_048_576, 1), (1, 16_385)])
def test_a_table_too_large_for_a_workbook_is_refused_before_it_is_read(project, rows, columns):
    table = Table(lambda: 1 / 0, length=rows, columns=[*map(str, range(columns))])
    with pytest.raises(ActionError, match=r"a workbook holds .* as \.csv"):
        write_workbook(TableFile(project.path / "t", "t.xlsx", ".xlsx", print), table)


@pytest.mark.parametrize("suffix", ["csv.gz", "jsonl.gz", "json.gz", "xlsx", "parquet"])
@pytest.mark.parametrize("damage", [lambda it: it[:-9], lambda _: b"id\n1\n"])
async def test_a_damaged_file_is_named_and_gives_no_row(project, suffix, damage):
    await column_after_writing(name := f"t.{suffix}", range(99))
    project.write(name, damage((project.path / name).read_bytes()))
    with pytest.raises(ActionError, match=rf"^{name}: this is not an? (whole gzip|xlsx|Parquet)"):
        await call(table_read, filename=name)


async def test_a_file_that_expands_past_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(expansion, "_ANY_FILE_MB", 1)
    project.write("t.csv.gz", gzip.compress(b"a\n" * 2**21))
    with zipfile.ZipFile("t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * 2**22)
    pyarrow.parquet.write_table(
        pyarrow.table({"a": ["x" * 2**22]}), "t.parquet", compression="zstd"
    )
    repeats = pyarrow.table({"a": ["x" * 2**12] * 2**10})
    pyarrow.parquet.write_table(repeats, "repeats.parquet", write_statistics=False)
    for name in ("t.csv.gz", "t.xlsx", "t.parquet", "repeats.parquet"):
        with pytest.raises(ActionError, match="expands past the limit of 200 times"):
            await call(table_read, filename=name)


async def test_an_unknown_suffix_is_read_as_csv_and_never_written(project):
    project.write("t.txt.gz", gzip.compress("a;b\né;2\n".encode("cp1252")))
    assert await read("t.txt.gz", encoding="cp1252") == [{"a": "é", "b": "2"}]
    with pytest.raises(loopkit.PipelineError, match=r"cannot write .* It knows \.csv"):
        await project.run("steps: [{action: table.write, params: {rows: [], filename: t.txt}}]")
    await call(table_write, filename="t.txt", format="jsonl", rows=[{"a": 1}])
    assert await read("t.txt", format="jsonl") == [{"a": 1}]


async def test_an_archive_is_not_blamed_on_its_encoding(project):
    project.write("t.csv.zip", b"PK\x03\x04\xff\x00")
    with pytest.raises(ActionError, match="Unpack it"):
        await read("t.csv.zip")


async def test_an_option_of_another_format_is_refused(project):
    project.write("t.csv", "a\n1\n")
    with pytest.raises(ActionError, match="sheet does not apply"):
        await read("t.csv", sheet=2)


async def test_the_older_writers_compress_and_csv_write_refuses_another_suffix(project):
    await call(csv_write, filename="t.csv.gz", rows=[{"a": "x"}])
    await call(json_write, filename="t.jsonl.gz", rows=[{"a": "x"}])
    assert [*await call(csv_read, filename="t.csv.gz")] == await read("t.jsonl.gz") == [{"a": "x"}]
    step = "steps: [{action: csv.write, params: {rows: [], filename: '%s'}}]"
    assert "write it with table.write" in project.problems(step % "{{ 1 }}.xlsx")
    assert project.problems(step % "{{ 1 }}.gz") == ""
    assert "Name it .json" in project.problems(step.replace("csv", "json") % "t.parquet")
    assert "table.write" in (await project.run(step % '{{ "t.json" }}')).error


@pytest.mark.parametrize(
    ("part", "whole"), [("csv", "xlsx"), ("csv.gz", "parquet"), ("xlsx", "json"), ("jsonl", "csv")]
)
async def test_records_are_merged_into_the_format_of_their_target(project, part, whole):
    project.write(
        "c.yaml",
        f"steps: [{{action: table.write, params: {{rows: [{{a: x}}], record: p.{part}}}}}]",
    )
    result = await project.run(f"""
        steps:
          - {{name: l, action: loop.range, params: {{start: 1, end: 2, pipeline: c}}}}
          - {{action: records.merge, params: {{step: l, name: p.{part}, filename: all.{whole}}}}}
    """)
    assert (result.error, [*READERS[whole](f"all.{whole}").a]) == (None, ["x", "x"])


async def test_a_plugins_format_wins_its_suffix(project):
    class Plugin:
        @loopkit.hookimpl
        def loopkit_formats(self):
            return {"CSV": loopkit.Format(read=lambda file: iter([{"name": file.name}]))}

    project.plugins.append(Plugin())
    result = await project.run("steps: [{name: t, action: table.read, params: {filename: t.csv}}]")
    assert result.steps["t"].data == [{"name": "t.csv"}]
