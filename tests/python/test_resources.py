"""Who shares a resource, and what it learns of the run."""

import asyncio
import contextlib
import threading
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

import loopkit


@dataclass
class Settings:
    host: str


async def outputs(runtime, function, items, **keys):
    async with runtime.map(function, items, **keys) as rows:
        return [row["output"] async for row in rows]


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ({"token": SecretStr("a")}, {"token": SecretStr("b")}, False),
        ({"token": SecretStr("a")}, {"token": SecretStr("a")}, True),
        ({"a": 1, "b": [2]}, {"b": [2], "a": 1}, True),
        (1, True, False),
        ("[1]", [1], False),
        (Settings("a"), Settings("b"), False),
        (Settings("a"), Settings("a"), True),
    ],
)
async def test_only_equal_arguments_share_a_resource(project, first, second, is_shared):
    @asynccontextmanager
    async def client(_):
        yield object()

    async def work(argument, ctx):
        return await ctx.resource(client, argument)

    async with loopkit.Runtime() as runtime:
        one, other = await outputs(runtime, work, [first, second])
    assert (one is other) == is_shared


@pytest.mark.parametrize("how", ["leaves its block", "says so"])
async def test_a_resource_that_has_closed_is_opened_anew(project, clock, how):
    links, left = [], []

    @asynccontextmanager
    async def connect():
        links.append(link := SimpleNamespace(closed=False, drop=asyncio.Event()))

        async def read():
            await link.drop.wait()
            raise ConnectionError("the link dropped")

        try:
            async with asyncio.TaskGroup() as group:
                reader = group.create_task(read())
                yield link
                reader.cancel()
        finally:
            left.append(link)

    async def send(number, ctx):
        link = await ctx.resource(connect)
        if number == 1:
            link.closed = how == "says so"
            if not link.closed:
                link.drop.set()
        await asyncio.sleep(1)
        return len(links)

    async with project.runtime() as runtime:
        assert await outputs(runtime, send, [1, 2, 3]) == [1, 2, 2]
    assert left == links
    assert ["the link dropped" in it for it in project.warnings] == [True] * (how != "says so")


@pytest.mark.parametrize(
    ("keys", "ending"),
    [
        ({"on_error": "ignore"}, "commit"),
        ({}, "rollback: item 1 of 'map': ValueError: bad row"),
    ],
)
async def test_a_resource_learns_of_the_runs_failure(project, keys, ending):
    endings = []

    @asynccontextmanager
    async def transaction():
        try:
            async with asyncio.TaskGroup():
                yield
        except* loopkit.RunFailed as group:
            endings.append(f"rollback: {group.exceptions[0]}")
            raise
        else:
            endings.append("commit")

    async def work(_, ctx):
        await ctx.resource(transaction)
        raise ValueError("bad row")

    async with project.runtime() as runtime:
        with suppress(loopkit.RunFailed):
            await outputs(runtime, work, [1], **keys)
        [run] = await runtime.runs()
    assert endings == [ending]
    assert "resource" not in (run.error or "")


async def test_a_plain_function_gets_a_resource_of_either_kind(project):
    threads = []

    @contextlib.contextmanager
    def plain():
        threads.append(threading.current_thread())
        yield "plain"
        threads.append(threading.current_thread())

    def work(_, ctx):
        return ctx.resource(plain), ctx.resource(contextlib.nullcontext, "async")

    assert loopkit.map(work, range(4), parallel=4) == [("plain", "async")] * 4
    assert len(threads) == 2 and threads[0] is threads[1]


async def test_a_resource_can_last_as_long_as_the_runtime(project):
    history = []

    @contextlib.asynccontextmanager
    async def client():
        history.append("opened")
        yield
        history.append("closed")

    @loopkit.action("use")
    async def use(ctx):
        await ctx.resource(client, scope="runtime")
        raise KeyError

    async with loopkit.Runtime(plugins=[use]) as runtime:
        for _ in range(2):
            history.append((await runtime.run({"steps": [{"action": "use"}]})).status)
    assert history == ["opened", "failure", "failure", "closed"]


async def test_a_resource_of_the_runtime_that_fails_to_close_gives_no_secret_away(project):
    @contextlib.asynccontextmanager
    async def session(token):
        yield
        raise ConnectionError(f"no logout for {token}")

    @loopkit.action("use")
    async def use(ctx):
        ctx.add_secret("hunter22")
        await ctx.resource(session, "hunter22", scope="runtime")

    project.plugins.append(use)
    await project.run("steps: [{action: use}]")
    assert project.warnings[-1].endswith("closed: ConnectionError: no logout for ***")
