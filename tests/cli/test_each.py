"""The options with which `--each` reads its table."""

import openpyxl
import pytest


@pytest.fixture(autouse=True)
def pipeline(project):
    project.write("p.yaml", "steps: [{params: {output: '{{ town }} {{ n }}'}}]")


def test_a_csv_file_takes_the_readers_options(project):
    project.write("t.txt", "{{ title\nZürich:4\n".encode("cp1252"))
    options = ["--encoding", "cp1252", "--delimiter", ":", "--skip-rows", 1, "--columns", "town, n"]
    assert project.cli("run", "p.yaml", "--each", "t.txt", *options).stdout == "Zürich 4\n"


@pytest.mark.parametrize(("options", "last"), [([], "Graz 3"), (["--all-rows"], "Total 5")])
def test_a_total_is_a_row_only_if_asked_for(project, options, last):
    project.write("t.csv", "town,n\nGent,2\nGraz,3\nTotal,5\n")
    assert project.cli("run", "p.yaml", "--each", "t.csv", *options).stdout.endswith(f"{last}\n")


@pytest.mark.parametrize("sheet", ["Shops", "2"])
def test_a_workbook_takes_a_sheet(project, sheet):
    book = openpyxl.Workbook()
    book.active.append(["other"])
    for row in (["town", "n"], ["Gent", 2]):
        (book.worksheets[1:] or [book.create_sheet("Shops")])[0].append(row)
    book.save("t.xlsx")
    assert project.cli("run", "p.yaml", "--each", "t.xlsx", "--sheet", sheet).stdout == "Gent 2\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--encoding", "cp1252"], "--encoding needs --each TABLE"),
        (["--each", "t.csv", "--sheet", "1"], "--sheet does not apply to a file such as t.csv"),
        (["--each", "t.csv", "--key", "twon"], "no column 'twon'. Did you mean 'town'?"),
    ],
)
def test_an_option_that_cannot_work_is_refused_and_leaves_no_run(project, options, cause):
    project.write("t.csv", "town,n\nGent,2\n")
    refused = project.cli("run", "p.yaml", *options)
    assert (refused.returncode, cause in refused.stderr) == (2, True)
    assert not project.state.exists()
