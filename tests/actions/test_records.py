"""records.list and records.merge."""

import json

import pytest

CHILD = """
    vars: {name: "", text: "", wait: 0}
    steps:
      - {action: sleep, params: {seconds__ref: wait}}
      - {action: file.write, params: {record__ref: name, text__ref: text}, condition: text != '-'}
      - {action: fail, params: {message: late}, condition: "'fails' in text"}
"""


@pytest.fixture
def run_children(project):
    """Run a child for each text, which records it. The first child is the last to finish."""

    async def run(name, texts, then):
        project.write("child.yaml", CHILD)
        rows = [{"name": name, "text": t, "wait": 0.01 * (not n)} for n, t in enumerate(texts)]
        return await project.run(f"""
            steps:
              - name: children
                action: loop.rows
                parallel: 4
                on_error: ignore
                params: {{pipeline: child, rows: {json.dumps(rows)}}}
              - {then}
        """)

    return run


@pytest.fixture
def merge(project, run_children):
    async def merge(name, *texts):
        params = f"{{step: children, name: {name}, filename: all}}"
        step = f"{{name: m, action: records.merge, params: {params}}}"
        result = await run_children(name, texts, step)
        assert result.status == "success", result.error
        return (project.path / "all").read_text(), result.steps["m"].data["files"]

    return merge


async def test_tables_are_joined_by_column_name_in_input_order(merge):
    parts = [
        "Order ID,b\n007, x\n",
        "b,Order ID\nfails,9\n",
        "\ufeffb;order_id;c\r\ny;8;1,5",
        "d\n",
    ]
    assert await merge("p.csv", *parts) == ('Order ID,b,c,d\n"007"," x","",""\n8,y,"1,5",\n', 3)


async def test_other_files_are_joined_by_lines(merge):
    assert await merge("p.txt", "a\nb", "", "\ufeffc\n") == ("a\nb\nc\n", 3)


async def test_a_child_without_the_record_is_counted_in_a_warning(project, merge):
    assert await merge("p.txt", "a", "-") == ("a\n", 1)
    assert "1 of the 2 successful children" in project.warnings[0]


async def test_an_empty_loop_gives_an_empty_file(merge):
    assert await merge("p.csv") == ("", 0)


@pytest.mark.parametrize("name", ["p.csv", "p.txt"])
@pytest.mark.parametrize(
    ("texts", "message"),
    [(["-", "-"], "none of the 2 successful"), (["fails"], "no child of"), ([], "ran no child")],
)
async def test_without_any_record_the_target_is_left_alone(
    project, run_children, name, texts, message
):
    project.write("all", "precious")
    step = f"{{action: records.merge, params: {{step: children, name: {name}, filename: all}}}}"
    assert message in (await run_children(name, texts, step)).error
    assert (project.path / "all").read_text() == "precious"


async def test_no_row_of_a_part_is_left_out(merge):
    part = 'a,b\nx,1\n"",""\ny,2\nTotal,3\n'
    assert await merge("p.csv", part, "a,b\nz,4\n") == (f"{part}z,4\n", 2)


async def test_formulas_are_escaped_once(merge):
    assert await merge("p.csv", "a\n=1+2\n", "a\n'=1+2\n") == ("a\n'=1+2\n'=1+2\n", 2)


async def test_a_broken_part_is_named_and_nothing_is_written(project, run_children):
    step = "{action: records.merge, params: {step: children, name: p.csv, filename: all}}"
    result = await run_children("p.csv", ["a,b\n1,2\n", "a,b\n1,2,3\n"], step)
    assert "p.csv:2: the row has an extra cell" in result.error
    assert not (project.path / "all").exists()


async def test_a_loop_without_children_has_nothing_to_merge(project):
    result = await project.run("""
        steps:
          - {name: l, loop: [1], params: {output: x}}
          - {action: records.merge, params: {step: l, name: p.csv, filename: all}}
    """)
    assert "runs no child pipeline" in result.error


def test_an_unknown_step_is_refused_before_the_run(project):
    problems = project.problems(
        "steps: [{action: records.merge, params: {step: gone, name: p.csv, filename: all}}]"
    )
    assert "no step 'gone'" in problems


async def test_a_listing_names_the_run_that_wrote_each_record(project, run_children):
    step = "{name: found, action: records.list, params: {pattern: child/*/p.txt}}"
    result = await run_children("p.txt", ["one", "three"], step)
    first, second = (row["run_id"] for row in result.steps["children"].data)
    assert [
        (row["run_id"], row["size"], (project.path / row["path"]).read_text())
        for row in result.steps["found"].data
    ] == [(first, 3, "one"), (second, 5, "three")]


@pytest.mark.parametrize(
    "step",
    [
        "{action: records.list, params: {pattern: ../*}}",
        "{action: records.merge, params: {step: children, name: ../p.txt, filename: all}}",
    ],
)
async def test_nothing_outside_the_records_is_reached(run_children, step):
    assert "leads out of the records folder" in (await run_children("p.txt", ["a"], step)).error
