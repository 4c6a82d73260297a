"""The peers that are Python libraries. Each imports only its own, and prints how much it did."""

import asyncio
import sys
import time


def aiometer_amap(n):
    import aiometer

    async def double(number):
        return number * 2

    async def main():
        async with aiometer.amap(double, range(n), max_at_once=64) as results:
            print(sum([result % 2 == 0 async for result in results]))

    asyncio.run(main())


def gather(n):
    async def main():
        print(len(await asyncio.gather(*(asyncio.sleep(1) for _ in range(n)))))

    asyncio.run(main())


def aiohttp_requests(n, port):
    import aiohttp

    async def work(session, numbers):
        done = 0
        for number in numbers:
            async with session.get(f"http://127.0.0.1:{port}/{number}") as answer:
                done += (await answer.json())["number"] == number
        return done

    async def main():
        numbers = iter(range(n))
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            print(sum(await asyncio.gather(*(work(session, numbers) for _ in range(500)))))

    asyncio.run(main())


def server(descriptor):
    import socket
    from collections import defaultdict, deque

    from aiohttp import web

    async def answer(request):
        return web.json_response({"number": int(request.match_info["number"])})

    starts = defaultdict(deque)

    async def throttled(request):
        """Take 100 calls of each client in any second, and answer those in 0.1 s."""
        recent, now = starts[request.match_info["client"]], time.monotonic()
        while recent and recent[0] <= now - 1:
            recent.popleft()
        if len(recent) >= 100:
            return web.Response(status=429, headers={"Retry-After": "1"})
        recent.append(now)
        await asyncio.sleep(0.1)
        return await answer(request)

    application = web.Application()
    application.router.add_get("/throttled/{client}/{number}", throttled)
    application.router.add_get("/{number}", answer)
    listener = socket.socket(fileno=descriptor)
    web.run_app(application, sock=listener, backlog=2048, access_log=None, print=None)


def dbos_steps(n, item="one step"):
    """The steps of all items are in one workflow, which is fastest, unless each item is one."""
    from dbos import DBOS

    DBOS(
        config={
            "name": "peer",
            "system_database_url": "sqlite:///dbos.db",
            "run_admin_server": False,
        }
    )

    @DBOS.step()
    def double(number):
        return number * 2

    @DBOS.step()
    def triple(number):
        return number * 3

    @DBOS.step()
    def subtract(whole, part):
        return whole - part

    def in_steps(number):
        return subtract(triple(number), number)

    @DBOS.workflow()
    def in_workflow(number):
        return in_steps(number)

    work = {"one step": double, "two steps": in_steps, "a workflow": in_workflow}[item]

    def batch(count):
        return sum(work(number) == number * 2 for number in range(count))

    if work is not in_workflow:
        batch = DBOS.workflow()(batch)

    DBOS.launch()
    _print_timed(batch, n)
    DBOS.destroy()


def dbos_two_steps(n):
    dbos_steps(n, "two steps")


def dbos_workflows(n):
    dbos_steps(n, "a workflow")


def prefect_map(n):
    from prefect import flow, task

    @task
    def double(number):
        return number * 2

    @flow
    def batch(count):
        return len(double.map(range(count)).result())

    _print_timed(batch, n)


def _print_timed(batch, n):
    batch(1)
    start = time.perf_counter()
    print(batch(n), time.perf_counter() - start)


globals()[sys.argv[1]](*map(int, sys.argv[2:]))
