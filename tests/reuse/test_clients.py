"""Objects that differ only in a library's client share no result, and its use changes nothing."""

import itertools
from contextlib import AsyncExitStack
from inspect import isawaitable

import aiohttp
import httpx
import psycopg
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from postgres import postgres_url  # noqa: F401

import loopkit


class Tenant:
    def __init__(self, client):
        self.client = client

    @loopkit.step(cache=True, ignore="paid")
    async def cached(self, paid):
        return next(paid)

    @loopkit.step(ignore="paid")
    async def journaled(self, paid):
        return next(paid)


@pytest.fixture
async def url():
    async def answer(request):
        (response := web.Response()).set_cookie("visit", str(next(visits)))
        return response

    visits, app = itertools.count(), web.Application()
    app.router.add_get("/{rest:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        yield str(server.make_url("/"))


async def assert_told_apart(project, make, use):
    """The second attempt meets the tenants in the other order, with clients that have been used."""
    paid, seen = itertools.count(), []

    async def work(_):
        found = {}
        for name in "ba" if seen else "ab":
            tenant = Tenant(await make(name))
            if seen and isawaitable(used := use(tenant.client)):
                await used
            found[name] = await tenant.cached(paid), await tenant.journaled(paid)
        seen.append(found)
        assert len(seen) == 2

    async with project.runtime() as runtime:
        handle = await runtime.start(work, items=[1], retries=1, retry_delay=0)
        assert (await handle.result()).error is None
    assert seen == [{"a": (0, 1), "b": (2, 3)}] * 2


@pytest.mark.parametrize(
    "client",
    [
        lambda url, name: httpx.AsyncClient(base_url=f"{url}{name}", trust_env=False),
        lambda url, name: httpx.AsyncClient(headers={"X-Tenant": name}, trust_env=False),
        lambda url, name: httpx.AsyncClient(params={"key": name}, trust_env=False),
        lambda url, name: httpx.AsyncClient(auth=(name, "password"), trust_env=False),
        lambda url, name: aiohttp.ClientSession(f"{url}{name}/"),
        lambda url, name: aiohttp.ClientSession(headers={"Authorization": f"Bearer {name}"}),
    ],
)
async def test_clients_of_a_service(project, url, client):
    async with AsyncExitStack() as exits:
        await assert_told_apart(
            project,
            lambda name: exits.enter_async_context(client(url, name)),
            lambda it: it.get(url),
        )


async def test_connections_to_two_databases(project, postgres_url):  # noqa: F811
    async with AsyncExitStack() as exits:

        async def connect(name):
            database = {"a": "postgres", "b": "template1"}[name]
            return exits.enter_context(psycopg.connect(postgres_url, dbname=database))

        await assert_told_apart(project, connect, lambda it: it.execute("SELECT 1"))


async def test_a_librarys_url(project):
    async def make(name):
        return httpx.URL(f"http://127.0.0.1/{name}")

    await assert_told_apart(project, make, lambda it: it.host)


async def test_a_client_that_a_cached_function_closes_over(project):
    def asker(name):
        client = httpx.Client(base_url=f"http://127.0.0.1/{name}")
        return lambda _: str(client.base_url)

    found = [loopkit.map(asker(name), [1], cache=True) for name in "ab"]
    assert found == [["http://127.0.0.1/a/"], ["http://127.0.0.1/b/"]]


async def test_a_run_is_recovered_though_its_client_has_a_new_key(project):
    class Job:
        def __init__(self, key):
            self.client = httpx.Client(headers={"Authorization": key})

        async def work(self, item):
            return self.client.headers["Authorization"]

    async with loopkit.Runtime(state_dir="state", grace=0) as runtime:
        await runtime.start(Job("old").work, items=range(3), pause=60)
    async with loopkit.Runtime(state_dir="state") as runtime:
        assert len(await runtime.recover(functions=[Job("new").work])) == 1
