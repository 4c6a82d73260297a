"""A known run id goes on with its own job, and refuses any other."""

from functools import partial

import pytest

import loopkit

EACH = ("run", "p.yaml", "--run-id", "day", "--each")


@pytest.fixture
def each(project):
    project.write("p.yaml", "steps: [{params: {output__ref: 6 // (n | int)}}]")
    project.write("t.csv", "n\n1\n2")
    assert project.cli(*EACH, "t.csv").stdout == "6\n3\n"


def test_repeating_each_runs_the_rows_that_have_not_succeeded(project, each):
    again = project.cli(*EACH, "t.csv")
    assert (again.stdout, "has succeeded already" in again.stderr) == ("", True)
    project.write("t.csv", "n\n3\n1\n2\n0")
    assert project.cli(*EACH, "t.csv", "--on-error", "ignore").stdout == "2\n"
    project.write("p.yaml", "steps: [{params: {output__ref: n}}]")
    assert project.cli(*EACH, "t.csv").stdout == "0\n"


def test_another_table_or_none_is_refused_but_a_copy_is_not(project, each):
    project.write("other.csv", "n\n3")
    project.write("copy.csv", "n\n1\n2")
    for command in ((*EACH, "other.csv"), EACH[:-1]):
        refused = project.cli(*command)
        assert (refused.returncode, "is a run of p for each row" in refused.stderr) == (2, True)
    assert project.cli(*EACH, "copy.csv").returncode == 0


async def test_another_file_of_the_same_name_is_refused(project):
    async with project.runtime() as runtime:
        await runtime.run(project.write("eu/load.yaml", "output: eu"), run_id="r")
        with pytest.raises(loopkit.PipelineError, match="is a run of eu/load"):
            await runtime.run(project.write("us/load.yaml", "output: us"), run_id="r")


async def test_a_value_is_compared_with_the_one_from_the_environment(project, monkeypatch):
    pipeline = {"vars": {"region": {"default": "eu", "env": "REGION"}}, "output": "{{ region }}"}
    monkeypatch.setenv("REGION", "us")
    async with project.runtime() as runtime:
        await runtime.run(pipeline, run_id="r")
        assert (await runtime.run(pipeline, run_id="r", vars={"region": "us"})).output == "us"
        with pytest.raises(loopkit.PipelineError, match="had another value"):
            await runtime.run(pipeline, run_id="r", vars={"region": "eu"})


async def outputs(runtime, function, items=(1, 2), **keys):
    async with runtime.map(function, items, run_id="m", **keys) as rows:
        return [row["output"] async for row in rows]


def add(item, more=1):
    return item + more


def subtract(item):
    return item - 1


def decorated(function):
    def wrapper(item):
        return function(item)

    return wrapper


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (add, subtract),
        (partial(add, more=1), partial(add, more=2)),
        (lambda n: n, lambda n: -n),
        (decorated(add), decorated(subtract)),
    ],
)
async def test_another_function_is_refused(project, first, second):
    async with project.runtime() as runtime:
        assert await outputs(runtime, first) == await outputs(runtime, first)
        with pytest.raises(loopkit.PipelineError, match="another function"):
            await outputs(runtime, second)


async def test_an_edited_function_draws_a_warning(project, monkeypatch):
    async with project.runtime() as runtime:
        await outputs(runtime, add)
        monkeypatch.setattr(add, "__defaults__", (10,))
        assert await outputs(runtime, add, [1, 2, 3]) == [2, 3, 13]
    assert ":add has changed since 2 items used it" in project.warnings[0]


async def test_a_run_id_without_a_state_folder_is_refused():
    async with loopkit.Runtime() as runtime:
        with pytest.raises(loopkit.PipelineError, match="state_dir"):
            await outputs(runtime, add)


async def test_reading_part_of_a_finished_map_leaves_it_a_success(project):
    async with project.runtime() as runtime:
        await outputs(runtime, add, range(2000))
        async with runtime.map(add, range(2000), run_id="m") as rows:
            await anext(rows)
        result = await runtime.result("m")
    assert (result.status, result.steps["map"].counts["succeeded"]) == ("success", 2000)


async def test_a_map_can_be_run_again_whole(project):
    calls = []
    async with project.runtime() as runtime:
        await outputs(runtime, calls.append)
        await outputs(runtime, calls.append, rerun=True)
    assert calls == [1, 2, 1, 2]


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, item, options=None):
        return item * self.factor


@pytest.mark.parametrize("make", [Scale, lambda n: partial(Scale(1), options={"n": n})])
async def test_an_object_or_a_mapping_with_other_values_draws_a_warning(project, make):
    async with project.runtime() as runtime:
        for factor in (2, 2, 3):
            await outputs(runtime, make(factor))
    assert len(project.warnings) == 1


SEEN = {}


async def test_what_a_function_gathers_does_not_make_it_another(project):
    async with project.runtime() as runtime:
        for _ in range(2):
            assert await outputs(runtime, lambda n: SEEN.setdefault(n, n)) == [1, 2]
