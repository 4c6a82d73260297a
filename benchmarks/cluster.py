"""Measures the Dask backend on a scheduler and two workers, which it starts on loopback.

Usage: python benchmarks/cluster.py [--tiny]
"""

import argparse
import asyncio
import logging
import multiprocessing
import tempfile
from pathlib import Path
from time import perf_counter, process_time

from distributed import Client, LocalCluster

import loopkit

WORKERS = 2
BURN_SECONDS = 0.05

FILES = {
    "idle.yaml": "steps: [{action: vars.set, params: {a: 1}}]",
    "burn.yaml": "steps: [{action: python.call, params: {function: 'jobs:burn'}}]",
    "jobs.py": f"""
from time import thread_time

def burn():
    end = thread_time() + {BURN_SECONDS}
    while thread_time() < end:
        sum(n * n for n in range(2000))
""",
}


async def children(project, child, count, parallel, backend):
    """Give the seconds that a journaled loop takes, once an earlier one has opened the backend."""
    steps = [
        {
            "name": name,
            "action": "loop.range",
            "params": {"start": 1, "end": end, "pipeline": child},
            "parallel": parallel,
            "backend": backend,
        }
        for name, end in (("warm", 4 * WORKERS), ("timed", count))
    ]
    times = {}

    def note(event):
        times[event.step] = perf_counter()

    async with loopkit.Runtime(project, on_event={loopkit.StepFinished: note}) as runtime:
        result = await runtime.run({"steps": steps})
    assert result.status == "success", result.error
    return times["timed"] - times["warm"]


async def bare_tasks(client, count):
    start = perf_counter()
    futures = client.map(abs, range(count), pure=False)
    await client.gather(futures)
    del futures
    # Forgetting the tasks is part of their cost, as it is for the children.
    while await client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        await asyncio.sleep(0.005)
    return perf_counter() - start


async def measure(project, address, burning, idle, rounds):
    async with Client(address, asynchronous=True, set_as_default=False) as client:

        async def processor_seconds():
            return process_time(), await client.run_on_scheduler(process_time)

        local, spread, bare, child, caller, scheduler = [], [], [], [], [], []
        await bare_tasks(client, 10)
        for _ in range(rounds):
            local.append(await children(project, "burn", burning, 1, "local"))
            spread.append(await children(project, "burn", burning, 4 * WORKERS, "dask"))
            bare.append(await bare_tasks(client, idle) / idle)
            before = await processor_seconds()
            child.append(await children(project, "idle", idle, 100, "dask") / idle)
            after = await processor_seconds()
            caller.append((after[0] - before[0]) / idle)
            scheduler.append((after[1] - before[1]) / idle)

    local, spread, bare, child, caller, scheduler = map(
        min, (local, spread, bare, child, caller, scheduler)
    )
    print(
        f"{burning} children of 50 ms: {local:.2f} s locally, {spread:.2f} s on {WORKERS} workers: "
        f"{local / spread:.2f} times as fast (aim: at least 1.6)\n"
        f"{idle} idle children: {child * 1e3:.2f} ms each, a bare Dask task {bare * 1e3:.2f} ms: "
        f"{child / bare:.2f} times the overhead (aim: at most 3)\n"
        f"CPU time for a child: {caller * 1e3:.2f} ms in the caller, {scheduler * 1e3:.2f} ms "
        f"in the scheduler: enough for {BURN_SECONDS / max(caller, scheduler):.0f} workers at 50 ms"
    )


def serve(connection):
    """Hold the cluster in another process, so that the scheduler has one to itself."""
    with LocalCluster(
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        n_workers=WORKERS,
        threads_per_worker=1,
        silence_logs=logging.CRITICAL,
    ) as cluster:
        connection.send(cluster.scheduler_address)
        connection.poll(None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it works")
    sizes = (8, 40, 1) if parser.parse_args().tiny else (100, 1000, 3)
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    cluster = context.Process(target=serve, args=[far])
    cluster.start()
    far.close()
    try:
        address = near.recv()
        with tempfile.TemporaryDirectory() as project:
            settings = {"loopkit.toml": f'[plugin.dask]\naddress = "{address}"'}
            for name, text in (FILES | settings).items():
                Path(project, name).write_text(text)
            asyncio.run(measure(project, address, *sizes))
    finally:
        near.close()
        cluster.join()


if __name__ == "__main__":
    main()
