"""uvicorn takes uvloop where it finds it. Its timers for a short wait are of another class."""

import asyncio

import uvloop

import loopkit


def statuses(function, count, **keys):
    async def run():
        async with (
            loopkit.Runtime(limits={"api": {"rate": "5000/s"}}) as runtime,
            runtime.map(function, range(count), parallel=10, on_error="ignore", **keys) as rows,
        ):
            return [row["status"] async for row in rows]

    return uvloop.run(asyncio.wait_for(run(), 60))


def test_a_high_rate_lets_every_call_through():
    assert statuses(str, 200, limit="api") == ["success"] * 200


def test_a_short_timeout_fails_its_item():
    async def hang(_):
        await asyncio.Event().wait()

    assert statuses(hang, 3, timeout=0.0004) == ["failure"] * 3


def test_a_command_runs(project):
    async def run():
        steps = [{"name": "it", "action": "shell.run", "params": {"command": "echo a | tr a b"}}]
        async with loopkit.Runtime() as runtime:
            return (await runtime.run({"steps": steps})).steps["it"].data["stdout"]

    assert uvloop.run(run()) == "b"
