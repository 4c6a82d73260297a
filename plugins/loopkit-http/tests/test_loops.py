"""Many requests in one run, and the pipelines that the README shows."""

import asyncio
import re
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from aiohttp import web

import loopkit

README = (Path(__file__).parents[1] / "README.md").read_text()


def example(name, server):
    [text] = re.findall(rf"```yaml\n(# {name}\n.*?)```", README, re.DOTALL)
    return text.replace("https://api.example.com", server.url)


@pytest.fixture
def many_open_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_the_first_example_outlasts_a_429_for_every_item(run, server, monkeypatch):
    async def busy_at_first(request):
        if server.paths.count(request.raw_path) == 1:
            return web.Response(status=429, headers={"Retry-After": "0"})
        return web.json_response({"open": request.path.endswith("Leeds")})

    monkeypatch.setenv("API_TOKEN", "t0ken")
    server.handler = busy_at_first
    result = await run(example("shops.yaml", server))
    assert result.output == [False, True, False]
    assert [row["attempts"] for row in result.steps["shops"].data] == [2, 2, 2]
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer t0ken"}


async def test_cursor_paging_resumes_at_the_page_that_failed(run, server, tmp_path):
    server.answers(
        web.json_response({"orders": [1, 2], "next": "a+b="}),
        web.Response(status=403),
        web.json_response({"orders": [3], "next": "c"}),
        web.json_response({"orders": [4], "next": None}),
    )
    failed = await run(example("orders.yaml", server))
    assert "403" in failed.error
    async with loopkit.Runtime(tmp_path, state_dir=tmp_path / "state") as runtime:
        assert (await runtime.resume(failed.id)).output == [1, 2, 3, 4]
    cursors = [request.query.get("cursor") for request in server.requests]
    assert cursors == [None, "a+b=", "a+b=", "c"]


async def test_one_connection_serves_a_run_and_its_children_and_then_closes(run, server, tmp_path):
    transports = set()

    async def noting(request):
        transports.add(request.transport)
        return web.Response()

    server.handler = noting
    step = '{action: http.request, params: {url: "{{ base }}"}}'
    (tmp_path / "child.yaml").write_text(f"steps: [{step}]")
    loop = "{action: loop.range, params: {start: 1, end: 3, pipeline: child}}"
    await run(f"steps: [{step}, {loop}]")
    assert (len(server.requests), len(transports)) == (4, 1)
    async with asyncio.timeout(30):
        while not all(transport.is_closing() for transport in transports):
            await asyncio.sleep(0)


async def test_no_cookie_is_carried_from_one_item_to_the_next(send, server):
    server.answers(web.Response(headers={"Set-Cookie": "tenant=1"}), web.Response())
    # By name, since a cookie jar may ignore an IP address anyway.
    await send("http://localhost:{{ port }}/", keys={"loop": [1, 2], "pause": 0})
    assert [request.headers.get("Cookie") for request in server.requests] == [None, None]


@pytest.mark.usefixtures("many_open_files")
async def test_ten_thousand_requests_run_a_thousand_wide(run, server):
    all_are_in, connections = asyncio.Event(), Counter()

    async def held_until_all_are_in(request):
        connections[request.transport] += 1
        if len(connections) == 1000:
            all_are_in.set()
        await all_are_in.wait()
        return web.json_response(int(request.path[1:]))

    server.handler = held_until_all_are_in
    pipeline = """
        steps:
          - name: all
            action: http.request
            params: {url: "{{ base }}/{{ item }}"}
            loop: "{{ range(10000) | list }}"
            parallel: 1000
    """
    async with asyncio.timeout(120):
        result = await run(pipeline)
    assert [row["output"]["json"] for row in result.steps["all"].data] == list(range(10_000))
    assert (connections.total(), len(connections)) == (10_000, 1000)


def test_loopkit_finds_the_plugin_without_importing_aiohttp():
    code = (
        "import sys, loopkit; loopkit.run({'steps': [{'action': 'vars.set'}]}); "
        "print([name in sys.modules for name in ('loopkit_http', 'aiohttp', 'yarl')])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "[True, False, False]\n"
