"""The workloads that use loopkit from Python. Each prints how many items it did."""

import asyncio
import sys
import time

import loopkit


async def double(number):
    return number * 2


@loopkit.step
async def triple(number: int) -> int:
    return number * 3


@loopkit.step
async def subtract(whole: int, part: int) -> int:
    return whole - part


async def double_in_steps(number):
    return await subtract(await triple(number), number)


async def mapped(n, state_dir=None, cache=False, function=double):
    async with (
        loopkit.Runtime(state_dir=state_dir) as runtime,
        runtime.map(function, range(n), parallel=64, cache=cache) as rows,
    ):
        return sum([row["output"] == row["item"] * 2 async for row in rows])


async def in_memory(n):
    print(await mapped(n))


async def cached(n):
    print(await mapped(n, ".loopkit", cache=True))


async def durable(n, function=double):
    await mapped(1, ".loopkit", function=function)
    start = time.perf_counter()
    print(await mapped(n, ".loopkit", function=function), time.perf_counter() - start)


async def two_steps(n):
    await durable(n, double_in_steps)


async def many_runs(n):
    async with loopkit.Runtime(".", state_dir=".loopkit") as runtime:
        results = [await runtime.run("answer") for _ in range(n)]
    print(sum(result.status == "success" for result in results))


async def longest_hold(n):
    """Also prints the longest time for which the host's own task had to wait."""
    async with loopkit.Runtime(".", state_dir=".loopkit") as runtime:
        await runtime.run("children", vars={"n": 1})
        run, longest = asyncio.create_task(runtime.run("children", vars={"n": n, "wide": 64})), 0
        while not run.done():
            start = time.perf_counter()
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - start)
    print(run.result().steps["all"].counts["succeeded"], longest)


asyncio.run(globals()[sys.argv[1]](int(sys.argv[2])))
