import asyncio
import gc
import itertools
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading

import anyio
import pytest

import loopkit

LOOP = {"steps": [{"name": "l", "loop": [1, 2], "pause": 0, "steps": [], "output": "{{ item }}"}]}


async def rows_of(runtime, *arguments, **keys):
    async with runtime.map(*arguments, **keys) as rows:
        return [row async for row in rows]


async def double(number):
    return number * 2


def test_the_public_names_are_exactly_those_in_all():
    names = {name for name in vars(loopkit) if not name.startswith("_")} - {"testing"}
    assert names == set(loopkit.__all__)


async def test_tables_in_a_result_outlive_a_temporary_state(project, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(project.path))
    async with loopkit.Runtime() as runtime:
        result = await runtime.run(LOOP)
        assert [run.id for run in await runtime.runs()] == [result.id]
    assert list(project.path.iterdir()) == []
    assert [row["output"] for row in result.steps["l"].data] == [1, 2]


async def test_the_blocking_form_works_where_a_loop_is_running(project):
    assert loopkit.run(LOOP).steps["l"].data[1]["output"] == 2
    with pytest.raises(loopkit.PipelineError, match="Pipeline not found"):
        loopkit.run("nothing")


async def test_a_file_brings_its_own_project(project):
    project.write("other/loopkit.toml", '[vars]\nwhose = "other"')
    project.write("other/deep/p.yaml", "output: '{{ whose }}'")
    assert (await project.run("other/deep/p.yaml")).output == "other"


async def test_a_stored_result_equals_the_one_that_was_returned(project):
    async with project.runtime() as runtime:
        result = await runtime.run(LOOP)
        assert await runtime.result(result.id) == result


async def test_a_mapping_resumes_by_its_id(project, probe):
    probe.failing = {"None"}
    async with project.runtime() as runtime:
        failed = await runtime.run({"steps": [{"action": "probe"}], "output": 7})
        probe.failing = set()
        assert (await runtime.resume(failed.id)).output == 7


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")  # noqa: PTH112
async def test_many_runs_leave_no_threads_handles_or_objects_behind(project):
    @loopkit.action("blocking")
    def blocking():
        return 1

    async def held_after(runs):
        for _ in range(runs // 10):
            await asyncio.gather(
                *(runtime.run({"steps": [{"action": "blocking"}]}) for _ in range(10))
            )
        for thread in threading.enumerate():
            if thread.name == "loopkit" and thread not in before:
                thread.join()
        gc.collect()
        return len(os.listdir("/proc/self/fd")), len(gc.get_objects())  # noqa: PTH208

    before = threading.enumerate()
    async with loopkit.Runtime(plugins=[blocking]) as runtime:
        (handles, objects), (later_handles, later_objects) = (
            await held_after(20),
            await held_after(200),
        )
    assert later_handles <= handles
    assert later_objects - objects < 400  # sqlite3 and asyncio keep a little, within a bound.


async def test_leaving_the_block_cancels_the_runs_under_way(project, probe):
    async with project.runtime() as runtime:
        task = asyncio.create_task(
            runtime.run({"steps": [{"action": "probe", "params": {"seconds": 9}}]})
        )
        await asyncio.sleep(1)
    result = await task
    assert (result.status, result.steps["step_1"].status) == ("cancelled", "cancelled")
    with pytest.raises(RuntimeError, match="async with"):
        await runtime.run(LOOP)


async def test_a_host_that_cancels_with_anyio_still_gets_a_closed_journal(project, probe):
    async with project.runtime() as runtime:
        with anyio.move_on_after(1):
            await runtime.run({"steps": [{"action": "probe", "params": {"seconds": 9}}]})
        assert [run.status for run in await runtime.runs()] == ["cancelled"]
    assert len(asyncio.all_tasks()) == 1


async def test_events_tell_of_runs_steps_and_iterations_in_order(project):
    project.write("child.yaml", "output: 1")
    await project.run("steps: [{action: loop.rows, params: {rows: [1], pipeline: child}}]")
    assert [type(event).__name__ for event in project.events] == [
        "RunStarted", "StepStarted", "LoopStarted", "RunStarted", "RunFinished",
        "IterationFinished", "StepFinished", "RunFinished",
    ]  # fmt: skip


async def test_a_listener_that_raises_costs_one_warning(project):
    async with project.runtime() as runtime:
        result = await runtime.run(LOOP, on_event=lambda event: 1 / 0)
    assert (result.status, len(project.warnings)) == ("success", 1)


@pytest.mark.parametrize(
    "options", [{"on_event": [print]}, {"on_event": double}, {"plugins": "a.py"}]
)
def test_what_could_never_work_is_refused_at_once(options):
    with pytest.raises(TypeError):
        loopkit.Runtime(**options)


async def test_map_without_a_journal_takes_and_gives_any_objects(project):
    items = [object(), (n for n in [1]), threading.Lock()]
    async with loopkit.Runtime() as runtime:
        rows = await rows_of(runtime, lambda item: item, items)
        assert await runtime.runs() == []
    assert [row["output"] for row in rows] == [row["item"] for row in rows] == items


async def test_map_takes_async_items_and_functions_for_keys(project):
    async def numbers():
        for number in itertools.count():
            yield number

    async with loopkit.Runtime() as runtime:
        keys = {"where": lambda n: n % 2, "until": lambda output: output > 5}
        rows = await rows_of(runtime, lambda n: double(n), numbers(), **keys)
    assert [row["output"] for row in rows] == [None, 2, None, 6]


async def test_a_mapped_function_may_take_the_context(project):
    async with loopkit.Runtime() as runtime:
        rows = await rows_of(runtime, lambda item, ctx: ctx.idempotency_key, [1, 1, 1])
    assert len({row["output"] for row in rows}) == 3


async def test_map_gives_each_row_to_a_pipeline_as_variables_and_never_as_code(project):
    project.write(
        "child.yaml", "vars: {order_id: 0, rate: 1}\noutput: '{{ [order_id * rate, row.note] }}'"
    )
    async with project.runtime() as runtime:
        [row] = await rows_of(
            runtime, "child", [{"Order ID": "4", "note": "{{ x }}"}], vars={"rate": 2}
        )
    assert row["output"] == [8, "{{ x }}"]


async def test_a_failed_item_is_a_row_and_then_the_loop_fails(project):
    seen = []

    async def read_all():
        async with runtime.map(lambda n: 1 / n, [1, 0, 2]) as rows:
            async for row in rows:
                seen.append(row["status"])

    async with project.runtime() as runtime:
        with pytest.raises(loopkit.RunFailed, match="ZeroDivisionError") as failure:
            await read_all()
        with pytest.raises(loopkit.PipelineError, match="started from Python"):
            await runtime.resume(failure.value.run_id)
        again = await rows_of(runtime, lambda n: -n, [1, 0, 2], run_id=failure.value.run_id)
    assert (seen, [row["output"] for row in again]) == (["success", "failure"], [1.0, 0, -2])


async def test_a_finished_map_gives_its_rows_again_and_runs_only_new_items(project):
    calls = []
    async with project.runtime() as runtime:
        for items in ([1, 2], [3, 2, 1]):
            rows = await rows_of(runtime, calls.append, items, run_id="batch")
    assert (calls, len(rows)) == ([1, 2, 3], 3)


async def test_a_row_is_in_the_journal_before_it_is_read(project):
    async with (
        project.runtime() as runtime,
        runtime.map(double, range(600), run_id="m", parallel=9) as rows,
    ):
        journal = sqlite3.connect(project.state / "runs/m/journal.db")
        async for row in rows:
            found = journal.execute(
                "select status from iterations where number = ?", [row["index"]]
            )
            assert found.fetchall() == [("success",)]
        journal.close()


async def test_a_slow_reader_holds_the_loop_back(project, clock):
    source = itertools.count()
    async with loopkit.Runtime() as runtime, runtime.map(double, source, parallel=50) as rows:
        for read in range(2000):
            await anext(rows)
            if read % 500 == 0:
                await asyncio.sleep(1)
        assert 2000 < next(source) < 2000 + 50 + 1000


async def test_an_error_in_the_block_or_in_the_source_arrives_as_itself(project):
    def broken():
        yield 1
        raise OSError("gone")

    async with loopkit.Runtime() as runtime:
        with pytest.raises(KeyError):
            async with runtime.map(asyncio.sleep, [99, 99], parallel=2):
                raise KeyError
        with pytest.raises(loopkit.RunFailed, match="OSError: gone"):
            await rows_of(runtime, double, broken(), on_error="ignore")
        with pytest.raises(loopkit.PipelineError, match="parallel"):
            await rows_of(runtime, double, [], parallel=0)
        with pytest.raises(TypeError, match="Did you mean 'retries'"):
            await rows_of(runtime, double, [], retrys=1)
    assert len(asyncio.all_tasks()) == 1


def test_a_stuck_function_does_not_hold_a_program(project):
    program = """
import threading, loopkit
stuck = loopkit.action("stuck")(lambda: threading.Event().wait())
print(loopkit.run({"steps": [{"action": "stuck", "timeout": 0.01}]}, plugins=[stuck]).status)
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, timeout=60, check=True
    )
    assert ended.stdout == b"failure\n"
