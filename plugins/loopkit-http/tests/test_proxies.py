"""Proxy variables. The proxy and every server are on loopback."""

import asyncio
import os
import socket
import sys
from base64 import b64encode
from pathlib import Path

import pytest
from aiohttp import web
from loopkit_http._proxies import Proxies
from yarl import URL

LOGIN = "me:s3cr%40%C3%A9t"
BASIC = b64encode("me:s3cr@ét".encode()).decode()


@pytest.fixture
async def proxy(serve):
    """It answers each request itself."""
    return await serve()


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("form", ["http://127.0.0.1:{}/", "127.0.0.1:{}"])
async def test_a_request_goes_to_the_proxy(send, server, proxy, monkeypatch, variable, form):
    monkeypatch.setenv(variable, form.format(proxy.port))
    await send("{{ base }}/{{ value }}", value="a/b")
    assert (proxy.paths, server.paths) == ([f"{server.url}/a%2Fb"], [])
    assert "Proxy-Authorization" not in proxy.requests[0].headers


async def test_the_proxy_of_another_scheme_is_not_used(send, server, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    await send()
    assert (proxy.paths, server.paths) == ([], ["/"])


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_direct"),
    [
        ("*", "http://shop.test", True),
        ("a.test, SHOP.test", "http://api.Shop.test:81", True),
        (".shop.test", "http://shop.test", True),
        ("*.shop.test", "http://api.shop.test", True),
        ("shop.test", "http://myshop.test", False),
        ("shop.test:80", "http://shop.test", True),
        ("shop.test:81", "http://shop.test", False),
        ("127.0.0.0/8", "http://127.0.0.2", True),
        ("127.0.0.0/8", "http://[::1]", False),
        ("127.0.0.1", "http://127.0.0.10", False),
        ("::1", "http://[::1]:81", True),
        ("[::1]:81", "http://[::1]:81", True),
        ("", "http://localhost", False),
    ],
)
def test_no_proxy_lists_domains_addresses_and_networks(monkeypatch, no_proxy, url, is_direct):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (Proxies().find(URL(url)) is None) == is_direct


async def test_each_redirect_picks_its_own_way(send, server, serve, proxy, monkeypatch):
    other = await serve()
    monkeypatch.setenv("HTTP_PROXY", f"http://{LOGIN}@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{other.port}")
    proxy.answers(web.Response(status=302, headers={"Location": other.url}))
    assert (await send()).status == "success"
    assert proxy.requests[0].headers["Proxy-Authorization"] == f"Basic {BASIC}"
    assert "Proxy-Authorization" not in other.requests[0].headers


async def test_netrc_is_not_read(send, proxy, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password opensesame\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    await send()
    assert not [name for name in proxy.requests[0].headers if "Authorization" in name]


async def test_the_password_is_a_secret(send, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{LOGIN}@127.0.0.1:{proxy.port}")
    proxy.answers(web.Response(status=407, text=f"not {LOGIN}, s3cr@ét or {BASIC}"))
    assert (await send()).error.endswith("not me:***, *** or ***")


async def test_a_proxy_that_is_down_is_named_without_its_login(send, server, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", f"http://{LOGIN}@{place}")
        step = await send()
    assert f"through the proxy http://{place} of HTTP_PROXY: Connection refused." in step.error
    assert not server.requests


@pytest.mark.parametrize(
    "value", ["socks5://me:s3cr@127.0.0.1:1", "http://127.0.0.1:1/s3cr@127.0.0.1", "http://:s3cr"]
)
async def test_a_proxy_that_cannot_be_used_is_refused_and_not_quoted(
    send, server, log, monkeypatch, value
):
    monkeypatch.setenv("ALL_PROXY", value)
    step = await send(keys={"retries": 1})
    assert "ALL_PROXY is not the URL of an HTTP proxy" in step.error
    assert "s3cr" not in f"{step.error}{log}" and "tried again" not in str(log)
    assert not server.requests


@pytest.fixture
async def tunnel(serve, tls):
    """An HTTPS server, and the port of a proxy that leads only there, and only with the login."""
    server = await serve(tls)

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def connect(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        server.tunnels.append(head.partition(" HTTP")[0])
        if f"Proxy-Authorization: Basic {BASIC}" not in head:
            writer.write(b"HTTP/1.1 407 Who\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server.tunnels = []
    async with await asyncio.start_server(connect, "127.0.0.1") as listener:
        yield server, listener.sockets[0].getsockname()[1]


async def test_https_is_tunnelled_and_the_server_never_sees_the_proxys_login(tunnel, tmp_path):
    server, port = tunnel
    (tmp_path / "p.yaml").write_text(
        f"steps: [{{action: http.request, params: {{url: '{server.url}/a'}}}}]"
    )
    # aiohttp reads the certificate authorities as it is imported, so this takes a new process.
    environ = os.environ | {
        "SSL_CERT_FILE": str(tmp_path / "cert"),
        "HTTPS_PROXY": f"http://{LOGIN}@127.0.0.1:{port}",
    }
    command = [Path(sys.executable).with_name("loopkit"), "run", "p.yaml"]
    process = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, env=environ)
    assert await process.wait() == 0
    assert (server.tunnels, server.paths) == ([f"CONNECT 127.0.0.1:{server.port}"], ["/a"])
    assert BASIC not in str(server.requests[0].headers)


async def test_a_refused_tunnel_is_not_tried_again(send, tunnel, monkeypatch):
    server, port = tunnel
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
    step = await send(server.url, keys={"retries": 1})
    assert "of HTTPS_PROXY: it answered 407 Who." in step.error
    assert len(server.tunnels) == 1
