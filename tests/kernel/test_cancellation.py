"""loopkit tells its own cancellations from those that an action meets or causes."""

import asyncio
from contextlib import suppress

import pytest

import loopkit


async def failing_group():
    async def fail():
        raise ValueError("the real cause")

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())


async def cancelled_future():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


async def statuses(function, items, **keys):
    """Return the status of each row by its item, and the loop's error."""
    found = {}
    try:
        async with loopkit.Runtime() as runtime, runtime.map(function, items, **keys) as rows:
            async for row in rows:
                found[row["item"]] = row["status"]
    except loopkit.RunFailed as error:
        return found, str(error)
    return found, None


@pytest.mark.parametrize("parallel", [1, 2])
@pytest.mark.parametrize("trouble", [failing_group, cancelled_future])
async def test_an_item_that_meets_a_cancellation_is_one_failed_row(project, trouble, parallel):
    async def work(n):
        if n % 3 == 1:
            await trouble()

    found, error = await statuses(work, range(10), parallel=parallel, on_error="finish")
    assert found == {n: "failure" if n % 3 == 1 else "success" for n in range(10)}
    assert error.startswith("3 of 10 items failed")


async def test_a_timeout_holds_after_a_task_group_has_failed(project, clock):
    async def work(n):
        with suppress(ExceptionGroup):
            await failing_group()
        await asyncio.sleep(n)

    found, error = await statuses(work, [9, 1], timeout=5, on_error="finish")
    assert (found, clock()) == ({9: "failure", 1: "success"}, 6)
    assert "timed out after 5 s" in error


@pytest.mark.parametrize("parallel", [1, 2])
async def test_an_item_that_cancels_its_own_task_cannot_pass_for_a_success(
    project, clock, parallel
):
    async def work(n):
        if n == 1:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    _, error = await statuses(work, range(9), parallel=parallel, rate="1/s")
    assert "cancelled a task of loopkit's own" in error


async def test_no_step_follows_an_action_that_swallowed_the_timeout(project, probe):
    @loopkit.action("stubborn")
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(9)

    project.plugins.append(stubborn)
    result = await project.run(
        "steps: [{timeout: 1, steps: [{action: stubborn}, {action: probe}]}]"
    )
    assert ("timed out" in result.error, probe.take()) == (True, [])


async def test_an_action_can_cancel_its_child(project, probe, clock):
    @loopkit.action("impatient", runs_child=True)
    async def impatient(ctx):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await ctx.run_child()
        return "gave up"

    project.plugins.append(impatient)
    step = "{action: probe, params: {seconds: 9}, loop: [1, 2, 3], parallel: 2, retries: 2}"
    project.write("child.yaml", f"steps: [{step}]")
    result = await project.run("steps: [{name: a, action: impatient, params: {pipeline: child}}]")
    assert (result.steps["a"].data, len(probe.take()), clock()) == ("gave up", 2, 1)


def test_the_end_of_the_event_loop_cancels_a_run_and_fails_no_item(project):
    async def main():
        started = asyncio.Event()
        runtime = await loopkit.Runtime(state_dir=project.state).__aenter__()
        step = {"action": "sleep", "params": {"seconds": 600}, "loop": [1, 2, 3], "parallel": 2}
        hears = {loopkit.LoopStarted: lambda _: started.set()}
        task = asyncio.create_task(runtime.run({"steps": [step]}, on_event=hears))
        await started.wait()
        for _ in range(20):
            await asyncio.sleep(0)
        return task

    asyncio.run(main())
    shown = project.cli("show").stdout
    assert ("failure" in shown, shown.count("cancelled")) == (False, 4)
