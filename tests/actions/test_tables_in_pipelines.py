"""The table readers as steps, and behind `--each`."""

from datetime import date

import openpyxl
import pytest

LOOP = """
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv, %s}}
      - action: loop.rows
        params: {rows__ref: steps.t.data}
        steps: [{params: {output: "{{ a }}/{{ b }}"}}]
"""


async def test_every_param_of_csv_read_takes_effect(project):
    project.write("t.csv", "exported\nZürich\t 1\n".encode("cp1252"))
    params = "delimiter: tab, encoding: cp1252, columns: [a, b], skip_rows: 1, trim: false"
    await project.run(LOOP % params)
    assert project.printed == ["Zürich/ 1"]


async def test_a_fault_in_the_last_row_stops_the_first_from_being_used(project):
    project.write("t.csv", "a,b\n" + "1,2\n" * 5000 + "1,2,3\n")
    assert "t.csv:5002" in (await project.run(LOOP % "")).error
    assert not project.printed


@pytest.mark.parametrize(
    ("param", "message"),
    [
        ("delimiter: ';;'", "delimiter ';;' cannot separate cells"),
        ("encoding: klingon", "encoding 'klingon' is unknown"),
        ("encoding: base64", "encoding 'base64' is unknown"),
        ("columns: [a, a]", "a name of its own"),
        ("skip_rows: -1", "skip_rows must be a number of lines"),
    ],
)
def test_an_unusable_param_is_refused_before_the_run(project, param, message):
    assert message in project.problems(LOOP % param)


async def test_an_unusable_computed_param_fails_the_step(project):
    project.write("t.csv", "a,b\n")
    assert (
        "cannot separate cells" in (await project.run(LOOP % "delimiter__ref: \"';' * 2\"")).error
    )


@pytest.mark.parametrize("action", ["csv.read", "xlsx.read", "json.read", "file.read"])
async def test_a_missing_file_or_a_folder_is_named(project, action):
    project.write("folder/x", "")
    for name, cause in [("gone", "no such file"), ("folder", "this is a folder")]:
        result = await project.run(f"steps: [{{action: {action}, params: {{filename: {name}}}}}]")
        assert f"{name}: {cause}" in result.error


def test_each_gives_the_same_variables_from_every_format(project):
    project.write(
        "p.yaml",
        """
        vars: {shop_id: "", units: 0, day: {type: date}}
        steps: [{params: {output: "{{ shop_id }} {{ units + 1 }} {{ day | add_days(1) }}"}}]
    """,
    )
    project.write("t.csv", "Shop ID;Units;Day\n007;7;28 Feb 2024\n")
    project.write("t.jsonl", '{"shop-id": "007", "units": 7, "day": "2024-02-28"}\n')
    book = openpyxl.Workbook()
    for row in (["Shops"], ["Shop ID", "Units", "Day"], ["007", 7, date(2024, 2, 28)]):
        book.active.append(row)
    book.save(project.path / "t.xlsx")
    for name in ("t.csv", "t.jsonl", "t.xlsx"):
        assert project.cli("run", "p.yaml", "--each", name).stdout == "007 8 2024-02-29\n"
