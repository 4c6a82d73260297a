import os
import shutil
from pathlib import Path

import pytest

import loopkit

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize("file", sorted(GOLDEN.glob("*.yaml")), ids=lambda file: file.stem)
async def test_every_problem_is_listed_with_its_place_and_line(project, file):
    """With UPDATE_GOLDEN=1 this writes the expected files anew."""
    shutil.copy(file, project.path)
    with pytest.raises(loopkit.PipelineError) as refusal:
        await project.run(file.name)
    if os.environ.get("UPDATE_GOLDEN"):
        file.with_suffix(".txt").write_text(f"{refusal.value}\n")
    assert f"{refusal.value}\n" == file.with_suffix(".txt").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "p.yaml:1:1: a pipeline needs steps"),
        ("- a", "p.yaml:1:1: a pipeline must be a mapping, not a list."),
        ("steps: {name: a}", "p.yaml:1:8: steps must be a list."),
        ("steps: []\n---\nsteps: []", "p.yaml:3:1: a file holds one pipeline."),
        ("steps:\n\t- {}", "Indent with spaces, not tabs."),
        ("output: !!python/name:os.system", "p.yaml:1:9: the tag"),
        ("output: &a [*a]", "p.yaml:1:13: *a needs a finished &a above."),
        ("steps: []\noutput: a\x00", "p.yaml:2:1: control characters are not allowed."),
        ("output: 'open\n\n", "while scanning a quoted scalar from line 1."),
    ],
)
def test_a_file_that_is_no_pipeline_is_refused(project, text, cause):
    assert cause in project.problems(text)


async def test_a_file_in_another_encoding_is_refused_at_its_line(project):
    project.write("p.yaml", "steps: []\noutput: Zürich".encode("latin-1"))
    with pytest.raises(loopkit.PipelineError, match=r"p\.yaml:2:1: this is not UTF-8"):
        await project.run("p.yaml")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_the_quoted_line_is_the_right_one_with_any_line_end(project, end):
    project.write("p.yaml", end.join(["\ufeffsteps:", "  - nmae: a", "output: 1"]).encode())
    with pytest.raises(loopkit.PipelineError) as refusal:
        await project.run("p.yaml")
    assert str(refusal.value) == (
        "p.yaml:2:5: unknown key 'nmae'. Did you mean 'name'?\n    2 |   - nmae: a"
    )


def test_a_long_line_is_quoted_around_the_problem_and_without_its_password(project):
    shown = project.problems(f"{{output: {'x' * 500}, url: 'pg://me:hunter2@host', steps: []}}")
    assert "x, url: 'pg://me:***@host'" in shown
    assert len(shown) < 400


def test_the_problems_of_children_are_listed_once_however_they_call_each_other(project):
    call = "{action: pipeline.run, params: {pipeline: %s}}"
    project.write("a.yaml", f"steps: [{call % 'b'}, {call % 'p'}, {{nmae: 1}}]")
    project.write("b.yaml", f"steps: [{call % 'a'}, {{nmae: 1}}]")
    shown = project.problems(f"steps: [{call % 'a'}, {call % 'b'}, {{nmae: 1}}]")
    places = [line.partition(":")[0] for line in shown.splitlines() if "unknown key" in line]
    assert places == ["p.yaml", "a.yaml", "b.yaml"]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(text, text) for text in ["NO", "on", "y", "007", "3.10", "1:30", "2024-06-30", "Null"]],
        *[(text, text) for text in ["1e3", "+1", "-0", ".5", "1.", "1_000", "0x10", ".inf", "٣"]],
        *[(text, True) for text in ["true", "True", "TRUE", "tRuE"]],
        *[(text, None) for text in ["null", "~", ""]],
        ("False", False),
        ("0", 0),
        ("-12", -12),
        ("1.0", 1.0),
        ("0.1", 0.1),
        ("9007199254740993", 9007199254740993),
        ("0.10000000000000000001", "0.10000000000000000001"),
        ("'12'", "12"),
        ('"true"', "true"),
        ("!!str 12", "12"),
        ("|\n  12\n", "12\n"),
    ],
)
async def test_scalars_stay_as_written(project, written, value):
    output = (await project.run(f"output: {written}")).output
    assert (output, type(output)) == (value, type(value))


async def test_anchors_and_merges_share_keys_and_the_nearer_one_wins(project):
    result = await project.run("""
        output:
          - &a {x: 1, y: 1}
          - &b {y: 2, z: 2}
          - {<<: [*a, *b], x: 3}
        """)
    assert result.output[2] == {"x": 3, "y": 1, "z": 2}


async def test_a_null_key_is_an_absent_one(project):
    result = await project.run("""
        steps:
          - {name: l, action: null, as: null, key: null, where: null, retries: null,
             loop: [a], params: {output__ref: item}}
        """)
    assert (result.status, project.printed) == ("success", ["a"])


async def test_a_ref_is_the_expression_that_it_spells(project):
    await project.run("""
        steps:
          - params: {output__ref: 7}
          - params: {output__ref: "{'a': {'b': 1}}"}
          - params: {output__ref: "'}}' ~ 1"}
        """)
    assert project.printed == ["7", '{"a": {"b": 1}}', "}}1"]


async def test_an_unnamed_step_is_numbered_and_never_takes_a_given_name(project):
    result = await project.run("steps: [{notes: a}, {notes: b}, {name: step_1}]")
    assert list(result.steps) == ["step_1_", "step_2", "step_1"]
