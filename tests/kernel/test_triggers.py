"""A trigger hides neither its children's failures nor a missing status."""

import pytest

TRIGGER = "{name: t, action: pipeline.trigger, params: {pipeline: child, rows: [{n: 1}, {n: 2}]}"
READS = "{params: {output: '{{ steps.t.data[0].status }}'}"


@pytest.mark.parametrize(
    ("pipeline", "status"),
    [
        (f"steps: [{TRIGGER}}}]", "failure"),
        (f"steps: [{TRIGGER}}}, {READS}, run_on: failure}}]", "failure"),
        (f"steps: [{TRIGGER}, on_error: finish}}, {READS}}}]", "failure"),
        (f"steps: [{TRIGGER}, on_error: ignore}}]", "success"),
        (f"steps: [{TRIGGER}}}, {READS}}}]", "success"),
        (f"steps: [{TRIGGER}}}, {{steps: [{READS}}}]}}]", "success"),
        (f"steps: [{TRIGGER}}}]\noutput: '{{{{ steps.t.counts }}}}'", "success"),
    ],
)
async def test_a_failed_child_fails_the_run_unless_it_is_seen_to(project, pipeline, status):
    project.write("child.yaml", "steps: [{action: fail}]")
    result = await project.run(pipeline)
    assert (result.status, result.steps["t"].counts["failed"]) == (status, 2)


async def test_a_handler_in_a_loops_body_hears_of_a_failed_child(project):
    project.write("child.yaml", "steps: [{action: fail}]")
    body = f"[{TRIGGER}}}, {READS}, run_on: failure}}]"
    result = await project.run(f"steps: [{{loop: [1], steps: {body}}}]")
    assert (result.status, project.printed) == ("failure", ["failure"])


@pytest.mark.parametrize("rows", ["", ", rows: [{status: success}, {state: failure}]"])
async def test_only_if_refuses_rows_without_a_status(project, probe, rows):
    project.write("child.yaml", "steps: [{action: probe}]")
    params = f"{{pipeline: child, only_if: any_succeeded{rows}}}"
    result = await project.run(f"steps: [{{action: pipeline.trigger, params: {params}}}]")
    assert ("judges the column 'status'" in result.error, probe.take()) == (True, [])
