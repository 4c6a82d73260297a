"""file.read, file.write, files.list and files.by_date."""

import os
from datetime import UTC, date, datetime

import pytest


def pipeline(action, params):
    return f"vars: {{v: ''}}\nsteps: [{{name: s, action: {action}, params: {{{params}}}}}]"


async def data_of(project, action, params, **variables):
    result = await project.run(pipeline(action, params), **variables)
    assert result.status == "success", result.error
    return result.steps["s"].data


async def files_of(project, action, params, **variables):
    return [row["file"] for row in await data_of(project, action, params, **variables)]


async def test_text_is_written_and_read_exactly(project):
    text = "Zürich\r\n{{ not evaluated }}"
    written = await data_of(project, "file.write", "filename: a/b.txt, text__ref: v", v=text)
    assert written == {"path": "a/b.txt"}
    assert (project.path / "a/b.txt").read_bytes() == text.encode()
    assert await data_of(project, "file.read", "filename: a/b.txt") == text


async def test_text_that_cannot_be_encoded_leaves_the_old_file_alone(project):
    project.write("out/t.txt", "old")
    project.write("half.json", '"\\ud83d"')
    result = await project.run("""
        steps:
          - {name: r, action: json.read, params: {filename: half.json}}
          - {action: file.write, params: {filename: out/t.txt, text__ref: steps.r.data}}
    """)
    assert "half of a character" in result.error
    assert [path.read_text() for path in (project.path / "out").iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("action", "params"),
    [
        ("file.read", 'filename: "in/{{ v }}.txt"'),
        ("file.write", 'filename: "in/{{ v }}.txt", text: x'),
        ("files.list", 'pattern: "in/{{ v }}*"'),
        ("files.by_date", 'pattern: "in/{{ v }}%Y", count: 1'),
    ],
)
async def test_a_value_cannot_lead_out_of_its_folder(project, action, params):
    project.write("in/a.txt", "")
    project.write("private.txt", "kept")
    assert (await project.run(pipeline(action, params), v="../private")).status == "failure"
    assert (project.path / "private.txt").read_text() == "kept"


async def test_a_listing_has_only_files_and_is_sorted(project):
    for name in ("in/b 2.txt", "in/a.txt", "in/deep.txt/c.txt", "in/.hidden.txt"):
        project.write(name, "four")
    (project.path / "in/dangling.txt").symlink_to("nowhere")
    os.utime(project.path / "in/a.txt", (0, 86400))
    first, second = await data_of(project, "files.list", "pattern: in/*.txt")
    modified = datetime(1970, 1, 2, tzinfo=UTC)
    assert first == {"file": "in/a.txt", "name": "a.txt", "size": 4, "modified": modified}
    assert second["name"] == "b 2.txt"
    assert await files_of(project, "files.list", "pattern: '**/c.txt'") == ["in/deep.txt/c.txt"]
    assert await files_of(project, "files.list", "pattern: gone/*") == []


@pytest.mark.parametrize("pattern", ["in/**/*.txt", "in/**", "i*/**/**/?.txt"])
async def test_links_are_followed_but_no_folder_is_listed_twice(project, pattern):
    for name in ("in/sub/a.txt", "in/.hidden/b.txt", "other/c.txt", "outside.txt"):
        project.write(name, "")
    links = {
        "in/sub/up": "..",
        "in/sub/top": "../..",
        "in/alias": "sub",
        "in/more": "../other",
        "other/back": "../in",
        "in/s.txt": "s.txt",
    }
    for name, target in links.items():
        (project.path / name).symlink_to(target)
    files = await files_of(project, "files.list", f"pattern: '{pattern}'")
    assert files == ["in/more/c.txt", "in/sub/a.txt"]


async def test_text_is_read_in_the_encoding_that_is_given(project):
    project.write("t.txt", "Zürich".encode("cp1252"))
    assert await data_of(project, "file.read", "filename: t.txt, encoding: cp1252") == "Zürich"


async def test_a_value_in_a_pattern_is_a_name_unless_it_brings_all_the_codes(project):
    project.write("[1]/a.txt", "")
    project.write("1/b.txt", "")
    assert await files_of(project, "files.list", "pattern: '{{ v }}/*'", v="[1]") == ["[1]/a.txt"]
    assert await files_of(project, "files.list", "pattern__ref: v", v="1/*") == ["1/b.txt"]
    params = "pattern: '{{ v }}-%Y', count: 1, until: 2025-01-01"
    assert await files_of(project, "files.by_date", params, v="5%d") == ["5%d-2025"]


@pytest.mark.parametrize(
    ("params", "files"),
    [
        ("pattern: '%m-%d', count: 3, until: 2024-03-01", "02-28 02-29 03-01"),
        ("pattern: '%m-%d', since: 2023-02-28, until: 2023-03-01", "02-28 03-01"),
        ("pattern: '%y-%m', unit: month, count: 4, until: 2024-03-31", "23-12 24-01 24-02 24-03"),
        ("pattern: '%m', unit: month, since: 2024-01-31, until: 2024-03-01", "01 02 03"),
        ("pattern: '%g-%V', unit: week, count: 3, until: 2021-01-04", "20-52 20-53 21-01"),
        ("pattern: '%g-%V', unit: week, since: 2024-12-29, until: 2024-12-30", "24-52 25-01"),
        ("pattern: '%d', count: 0", ""),
    ],
)
async def test_month_ends_leap_days_and_iso_weeks_are_right(project, params, files):
    assert await files_of(project, "files.by_date", params) == files.split()


async def test_only_filters_the_dates_that_count_chose(project):
    project.write("02.csv", "")
    params = "pattern: '%d.csv', count: 3, until: 2025-03-03, only: "
    assert await files_of(project, "files.by_date", params + "missing") == ["01.csv", "03.csv"]
    assert await data_of(project, "files.by_date", params + "present") == [
        {"date": date(2025, 3, 2), "file": "02.csv", "exists": True}
    ]


async def test_the_dates_end_with_the_day_of_the_run(project):
    result = await project.run(
        pipeline("files.by_date", "pattern: '%d', count: 2")
        + "\noutput: '{{ steps.s.data[1].date == run.today }}'"
    )
    assert result.output is True


@pytest.mark.parametrize(
    ("pattern", "file"),
    [
        ("%Y-W%V", "2025-W01"),
        ("%y/%-V %%Y", "25/1 %Y"),
        ("%Y-%m-%d W%V", "2024-12-30 W01"),
        ("%Y/%G-W%V", "2024/2025-W01"),
        ("%G-%m-%d", "2024-12-30"),
    ],
)
async def test_the_year_is_that_of_the_week_or_the_date_beside_it(project, pattern, file):
    params = f"pattern: '{pattern}', unit: week, until: 2024-12-31, count: 1"
    assert await files_of(project, "files.by_date", params) == [file]


@pytest.mark.parametrize("params", ["", "count: 1, since: 2025-01-01"])
def test_exactly_one_of_count_and_since_is_needed(project, params):
    problems = project.problems(pipeline("files.by_date", f"pattern: '%d', {params}"))
    assert "exactly one of count and since" in problems


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("since: 2025-01-02, until: 2025-01-01", "since (2025-01-02) is after until"),
        ("count: -1", "count must be from 0"),
        ("count: 1000000000", "count must be from 0"),
    ],
)
async def test_an_impossible_span_fails(project, params, message):
    result = await project.run(pipeline("files.by_date", f"pattern: '%d', {params}"))
    assert message in result.error
