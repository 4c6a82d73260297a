"""A silent connection fails the attempt. The tests move the event loop's clock."""

import asyncio

import loopkit_http
import pytest
from aiohttp import web

import loopkit
from loopkit.testing import call

LARGE = bytes(range(256)) * 2**17
pytestmark = pytest.mark.filterwarnings("ignore:Sending a large body")


@pytest.fixture
async def skip(monkeypatch):
    loop, skipped = asyncio.get_running_loop(), []
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + sum(skipped))

    async def skip_seconds(seconds):
        skipped.append(seconds)
        # Enough turns for a timer that is due to take effect.
        for _ in range(10):
            await asyncio.sleep(0)

    return skip_seconds


@pytest.fixture
async def silence(skip):
    """Send a request to a server that says `said`, and then neither reads nor writes."""

    async def fail(said=b"", url=None, through=None, **params):
        accepted = asyncio.Future()
        listener = await asyncio.start_server(lambda *ends: accepted.set_result(ends), "127.0.0.1")
        own_url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        if through:
            through(own_url)
        request = asyncio.create_task(call(loopkit_http.request, url=url or own_url, **params))
        reader, writer = await accepted
        await reader.readline()
        writer.write(said)
        # Bytes that are still on their way start the ten minutes anew.
        for _ in range(50):
            await skip(0 if request.done() else 601)
        writer.transport.abort()
        listener.close()
        with pytest.raises(loopkit.ActionError, match="silent for 600 s") as caught:
            await request
        return caught.value

    return fail


@pytest.mark.parametrize("said", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
async def test_a_server_that_stops_answering(silence, said):
    assert (await silence(said)).retry


async def test_a_server_that_stops_taking_the_body(silence):
    assert (await silence(method="POST", body=LARGE)).retry


async def test_a_proxy_that_opens_no_tunnel(silence, server, monkeypatch):
    error = await silence(
        url=f"https://127.0.0.1:{server.port}",
        through=lambda proxy: monkeypatch.setenv("HTTPS_PROXY", proxy),
    )
    assert error.retry


@pytest.mark.parametrize(("seconds", "params"), [(590, {}), (3000, {"idle_timeout": 3600})])
async def test_a_shorter_silence_is_waited_out(server, skip, seconds, params):
    async def slow(request):
        await skip(seconds)
        return web.Response(text="late")

    server.answers(slow)
    assert (await call(loopkit_http.request, url=server.url, **params))["text"] == "late"


async def test_an_answer_that_keeps_coming_may_take_any_time(server, skip):
    async def dripping(request):
        await (response := web.StreamResponse()).prepare(request)
        for _ in range(10):
            await response.write(b"x")
            await skip(0)
            await skip(200)
        return response

    server.answers(dripping)
    assert (await call(loopkit_http.request, url=server.url))["text"] == "x" * 10


async def test_a_slow_file_is_not_the_servers_silence(send, server, skip, monkeypatch):
    async def write_slowly(self, chunks):
        async for _ in chunks:
            for _ in range(20):
                await skip(0)
            for _ in range(3):
                await skip(601)

    monkeypatch.setattr(loopkit.OutputFile, "write_stream", write_slowly)
    server.answers(web.Response(body=LARGE[: 2**22]))
    assert (await send(filename="out")).status == "success"


async def test_a_body_that_keeps_going_may_take_any_time(skip):
    async def read_slowly(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        for _ in range(4):
            await reader.readexactly(len(LARGE) // 4)
            await skip(400)
        writer.write(b"HTTP/1.1 204 Done\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(read_slowly, "127.0.0.1") as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        assert (await call(loopkit_http.request, url=url, method="PUT", body=LARGE))[
            "status"
        ] == 204


async def test_a_large_body_arrives_whole_also_after_a_redirect(send, server):
    server.answers(web.Response(status=307, headers={"Location": "/b"}), web.Response())
    await send(method="POST", body="{{ value }}", value=(body := LARGE[:500_001]))
    assert server.bodies == [body, body]
    assert server.requests[0].content_length == len(body)
