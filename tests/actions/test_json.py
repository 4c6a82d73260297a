"""json.read and json.write."""

import json

import pytest

from loopkit._builtin.tables.text_file import CELL_LIMIT


def reading(name):
    return f"steps: [{{name: r, action: json.read, params: {{filename: {name}}}}}]"


async def test_a_json_file_is_one_value(project):
    project.write("t.json", '\ufeff{"a": [1, 2.5, null], "code": "007"}')
    result = await project.run(reading("t.json"))
    assert result.steps["r"].data == {"a": [1, 2.5, None], "code": "007"}


async def test_json_lines_are_a_table_whatever_their_line_ends(project):
    project.write("t.JSONL", '\ufeff{"a": 1}\r\n\r\n {"b": "x\u2028y"} \r{"a": 3}'.encode())
    table = (await project.run(reading("t.JSONL"))).steps["r"].data
    assert table == [{"a": 1}, {"b": "x\u2028y"}, {"a": 3}]
    assert table.columns == ("a", "b")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"a": 1}\n\n{"a": \n', "t.jsonl:3: this is not valid JSON"),
        ("t.jsonl", b'[\n{"a": 1}\n]\n', "name it .json."),
        ("t.json", b'{"a": 1}\n{"a": 2}\n', "name it .jsonl."),
        ("t.jsonl", b'{"a": 1}\n{"a": 1, "a": 2}\n', "t.jsonl:2: the key 'a' is repeated"),
        ("t.jsonl", b'{"a": 1}\n"Z\xfcrich"\n', "t.jsonl:2: this is not text in the encoding"),
        ("t.jsonl", b'{"a": 1}\n{"a": "x', "may be cut off"),
        ("t.json", b"", "t.json:1: this is not valid JSON"),
        pytest.param("t.json", b"[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("t.json", b"1" * 5000, "too many digits", id="long number"),
    ],
)
async def test_broken_json_fails_the_reading_step(project, name, content, message):
    project.write(name, content)
    assert message in (await project.run(reading(name))).error


@pytest.mark.parametrize(("name", "text"), [("t.jsonl", "%s\n"), ("t.json", "[\n  %s\n]\n")])
async def test_digits_and_half_characters_are_written_as_they_were_read(project, name, text):
    text %= r'{"a": 12345678901234567.89, "b": 0.1, "c": 18446744073709551617, "d": "cut \ud83d"}'
    project.write(name, text.encode("utf-16"))
    result = await project.run(f"""
        steps:
          - {{name: r, action: json.read, params: {{filename: {name}, encoding: utf-16}}}}
          - {{action: json.write, params: {{filename: out/{name}, rows__ref: steps.r.data}}}}
    """)
    assert result.status == "success", result.error
    assert (project.path / "out" / name).read_text() == text


async def test_a_cell_past_the_limit_is_refused(project):
    project.write("t.jsonl", json.dumps({"a": "x" * (CELL_LIMIT + 1)}))
    assert "t.jsonl:1: a cell is larger" in (await project.run(reading("t.jsonl"))).error


@pytest.mark.parametrize(
    ("name", "rows", "text"),
    [
        ("t.json", [], "[]\n"),
        ("t.json", [{"a": "é"}, None], '[\n  {"a": "é"},\n  null\n]\n'),
        ("t.jsonl", [{"a": "=1"}, "two\nlines"], '{"a": "=1"}\n"two\\nlines"\n'),
    ],
)
async def test_rows_are_written_as_an_array_or_as_lines(project, name, rows, text):
    result = await project.run(f"""
        steps:
          - {{name: w, action: json.write, params: {{filename: {name}, rows: {json.dumps(rows)}}}}}
    """)
    assert result.steps["w"].data == {"path": name, "rows": len(rows)}
    assert (project.path / name).read_text() == text
