"""A shared variable counts each item once, whatever is tried again."""

import pytest

SUM = """
    vars: {total: {default: %s, shared: true}}
    steps:
      - {name: t, action: csv.read, params: {filename: t.csv}}
      - loop__ref: steps.t.data
        pause: 0
        %s
        steps:
          - {action: vars.set, params: {total: "{{ %s }}"}}
          - {action: probe, params: {value__ref: item.n, seconds: 1, fails: %d}}
    output: "{{ total }}"
"""


@pytest.fixture(autouse=True)
def rows(project):
    project.write("t.csv", "n\n1\n2\n3")


@pytest.mark.parametrize("parallel", [1, 3])
@pytest.mark.parametrize(
    ("start", "write", "total"),
    [
        ("0", "total + (item.n | int)", 6),
        ("0.0", "(total + (item.n | int) / 10) | round(2)", 0.6),
        ("[]", "total + [item.n]", ["1", "2", "3"]),
    ],
)
async def test_a_retry(project, probe, parallel, start, write, total):
    output = (
        await project.run(SUM % (start, f"retries: 2\n        parallel: {parallel}", write, 2))
    ).output
    assert (sorted(output) if isinstance(output, list) else output) == total


@pytest.mark.parametrize("keys", ["on_error: finish", "key: iteration.index"])
async def test_a_mended_row(project, interrupt, keys):
    await interrupt(SUM % ("0", keys, "total + (item.n | int)", 0), 2)
    project.write("t.csv", "n\n1\n20\n3")
    assert (await project.resume()).output == 24


async def test_retry_failed(project, probe):
    probe.failing = {"2"}
    later = """  - {action: vars.set, params: {total: "{{ total * 10 }}"}}\n    output:"""
    text = SUM % ("0", "on_error: ignore", "total + (item.n | int)", 0)
    assert (await project.run(text.replace("output:", later))).output == 60
    probe.failing = set()
    assert (await project.resume(retry_failed=True)).output == 60


async def test_the_check_refuses_a_formula_that_parallel_retries_would_spoil(project, probe):
    problems = project.problems(SUM % ("1", "retries: 1\n        parallel: 2", "total * 2", 0))
    assert "sum the outputs" in problems
    assert (await project.run(SUM % ("1", "retries: 1", "total * 2", 1))).output == 8


async def test_a_formula_that_rests_on_a_gone_row_is_refused(project, interrupt, refused):
    await interrupt(SUM % ("1", "", "total * 2 + (item.n | int)", 0), 3)
    project.write("t.csv", "n\n2\n3")
    await refused("'total' was worked out from a write that no longer counts")


async def test_a_sum_that_each_outer_item_resets(project, probe, interrupt):
    await interrupt("""
        vars: {total: {default: 0, shared: true}}
        steps:
          - name: l
            loop: [a, b]
            as: group
            pause: 0
            on_error: finish
            steps:
              - {action: vars.set, params: {total: 0}}
              - loop: [1, 10, 100]
                pause: 0
                steps:
                  - {action: probe, params: {value: "{{ group }}{{ item }}"}}
                  - {action: vars.set, params: {total: "{{ total + item }}"}}
            output: "{{ total }}"
    """, "a10")  # fmt: skip
    assert [row["output"] for row in (await project.resume()).steps["l"].data] == [111, 111]


async def test_a_sum_by_way_of_another_variable_is_refused_and_not_wrong(
    project, interrupt, refused
):
    first = """- {action: vars.set, params: {next: "{{ total + (item.n | int) }}"}}\n          - """
    text = SUM % ("0", "on_error: finish", "next", 0)
    await interrupt(text.replace("- {action: vars.set", first + "{action: vars.set"), 2)
    project.write("t.csv", "n\n1\n20\n3")
    await refused("is no plain sum")
