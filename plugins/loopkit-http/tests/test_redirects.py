"""Redirects: nothing is lost on the way, and nothing reaches another origin."""

import pytest
from aiohttp import web
from loopkit_http._redirects import Hop, RefusedRedirect, next_hop
from yarl import URL


def redirect(location, status=302):
    return web.Response(status=status, headers={"Location": location})


async def test_headers_follow_a_redirect_on_their_own_host(send, server):
    server.answers(redirect("../b%2Fc d?x=%3A"), web.Response(text="here"))
    step = await send("{{ base }}/a/a", headers={"X-Key": "k"})
    assert step.data["text"] == "here"
    assert (server.paths[1], server.requests[1].headers["X-Key"]) == ("/b%2Fc%20d?x=%3A", "k")


async def test_no_given_header_follows_a_redirect_to_another_host_or_back(send, server, serve):
    other = await serve()
    server.answers(redirect(other.url), web.Response())
    other.answers(redirect(server.url))
    headers = {"X-Api-Key": "k", "Cookie": "a=1"}
    step = await send("http://me:pass@127.0.0.1:{{ port }}/", headers=headers)
    assert step.status == "success"
    first, *later = server.requests[0], other.requests[0], server.requests[1]
    for name in (*headers, "Authorization"):
        assert name in first.headers
        assert not any(name in request.headers for request in later)


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("new", "/a%2Fb%3F%20%25//new"),
        ("./new?x=%2F", "/a%2Fb%3F%20%25//new?x=%2F"),
        ("../new", "/a%2Fb%3F%20%25/new"),
        ("?page=2", "/a%2Fb%3F%20%25//o%2Fld?page=2"),
        ("/new", "/new"),
    ],
)
async def test_a_relative_redirect_keeps_the_encoding_of_the_path(send, server, location, path):
    server.answers(redirect(location), web.Response())
    await send("{{ base }}/{{ value }}//o%2Fld?page=1", value="a/b? %")
    assert server.paths[1] == path


@pytest.mark.parametrize(
    ("status", "method", "then"),
    [
        (302, "POST", "GET"),
        (303, "POST", "GET"),
        (303, "PUT", "GET"),
        (301, "PUT", "PUT"),
        (302, "PATCH", "PATCH"),
        (307, "POST", "POST"),
        (308, "POST", "POST"),
    ],
)
async def test_a_redirect_keeps_or_drops_the_body_by_its_status(send, server, status, method, then):
    server.answers(redirect("/next", status), web.Response())
    await send(method=method, json=[1])
    body, kind = (b"", None) if then == "GET" else (b"[1]", "application/json")
    request = server.requests[1]
    assert (request.method, request.headers.get("Content-Type")) == (then, kind)
    assert server.bodies[1] == body


@pytest.mark.parametrize(("status", "path"), [(301, "/v2"), (301, "/orders/"), (302, "/orders/")])
@pytest.mark.parametrize("json", [None, [1]])
async def test_a_post_that_has_moved_fails_for_good(send, server, status, path, json):
    server.answers(redirect(f"{path}?key=theirs", status))
    step = await send("{{ base }}/orders", method="POST", json=json, keys={"retries": 1})
    assert f"by a {status} to {server.url}{path}, which would turn it into a GET" in step.error
    assert len(server.requests) == 1


def test_a_302_tells_a_post_that_has_moved_from_one_that_has_a_result():
    post = Hop("POST", URL("http://shop.test/orders"), {}, b"1")
    for moved in ("https://shop.test/orders", "//www.shop.test/orders"):
        with pytest.raises(RefusedRedirect, match="into a GET"):
            next_hop(post, 302, moved)
    for result in ("/orders", "?done=1", "/orders/7", "https://files.test/orders"):
        assert next_hop(post, 302, result).method == "GET"


@pytest.mark.parametrize(
    ("status", "method"), [(307, "POST"), (308, "POST"), (301, "PUT"), (302, "GET")]
)
async def test_a_body_does_not_follow_to_another_origin(send, server, serve, status, method):
    other = await serve()
    server.answers(redirect(other.url, status))
    step = await send(method=method, body={"key": "k"}, keys={"retries": 1})
    assert f"to {other.url}/, which would take its body to another origin" in step.error
    assert (len(server.requests), other.requests) == (1, [])


@pytest.mark.parametrize(
    ("status", "json", "then"), [(302, [1], "GET"), (303, [1], "GET"), (307, None, "POST")]
)
async def test_a_post_goes_on_to_another_origin_without_a_body(
    send, server, serve, status, json, then
):
    other = await serve()
    server.answers(redirect(other.url, status))
    assert (await send(method="POST", json=json)).status == "success"
    assert (other.requests[0].method, other.bodies) == (then, [b""])


async def test_a_redirect_in_ok_status_is_the_answer(send, server):
    server.answers(redirect("/elsewhere"))
    assert (await send(ok_status="3xx")).data["headers"]["Location"] == "/elsewhere"


async def test_redirects_end(send, server):
    server.answers(*(redirect("/") for _ in range(11)))
    assert "redirected more than 10 times" in (await send(keys={"retries": 1})).error
    assert len(server.requests) == 11


@pytest.mark.parametrize(
    ("location", "cause"), [("file:///shops", "not HTTP"), ("http://[/", "not a valid URL")]
)
async def test_a_redirect_to_nowhere_is_not_tried_again(send, server, location, cause):
    server.answers(redirect(location))
    assert cause in (await send(keys={"retries": 1})).error
    assert len(server.requests) == 1
