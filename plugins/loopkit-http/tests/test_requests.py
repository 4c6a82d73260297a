"""What is sent: values stay values, and credentials stay with their host."""

import json
from base64 import b64encode
from datetime import date
from decimal import Decimal
from urllib.parse import quote

import loopkit_http
import pytest
from aiohttp import web
from loopkit_http._url import Url

import loopkit
import loopkit.testing
from loopkit import ActionError, Template

SECRET = "s3cr/t+Kéy="


def origin_of(text, value):
    before, after = text.split("{}")
    return Url(Template((before, Template.Value(value), after)), {}).origin


@pytest.mark.parametrize("value", ["a/b?c #d", "100%2F", "é&x=1", "a\r\nX: 1", "\0", "...", "a..b"])
async def test_a_value_stays_one_segment_and_one_field(send, server, value):
    await send("{{ base }}/shops/{{ value }}/x?q={{ value }}&n=1", value=value)
    encoded = quote(value, safe="")
    assert server.paths == [f"/shops/{encoded}/x?q={encoded}&n=1"]


async def test_a_value_that_starts_the_url_is_sent_as_it_is(send, server):
    await send("{{ value }}", value=f"{server.url}/a%2Fb/%7E?sig=x%2By%3A&e#top")
    assert server.paths == ["/a%2Fb/%7E?sig=x%2By%3A&e"]


async def test_literal_text_is_encoded_only_where_a_url_cannot_hold_it(send, server):
    await send("{{ base }}/é x/a:b,c?f[]=a b\n")
    assert server.paths == ["/%C3%A9%20x/a:b,c?f[]=a%20b"]


async def test_a_trusted_value_may_be_a_whole_path(send, server):
    await send("{{ base }}{{ value | trusted }}", value="/a/b?c=d")
    assert server.paths == ["/a/b?c=d"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("{{ value }}/x", ".."),
        ("{{ value }}", "."),
        ("{{ value }}", "../admin"),
        ("{{ value }}", "a\\..\\b"),
        (".{{ value }}", "."),
        ("{{ value }}{{ value }}", "."),
    ],
)
async def test_a_value_cannot_climb_a_path(send, server, path, value):
    step = await send("{{ base }}/shops/" + path, value=value)
    assert "climb" in step.error
    assert not server.requests


@pytest.mark.parametrize("path", ["{{ value }}", "{{ value }}/x?a=1", "{{ value }}{{ value }}"])
@pytest.mark.parametrize("value", ["", None])
async def test_an_empty_value_cannot_be_a_whole_segment(send, server, path, value):
    step = await send("{{ base }}/users/" + path, method="DELETE", value=value)
    assert "empty value as a whole segment" in step.error
    assert not server.requests


async def test_an_empty_value_may_be_trusted_or_part_of_a_segment_or_in_the_query(send, server):
    await send("{{ base }}/a{{ value }}/{{ value | trusted }}?q={{ value }}", value="")
    assert server.paths == ["/a/?q="]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("https://shop.test{}", ".other.test"),
        ("https://shop.test{}/x", "@other.test"),
        ("https://shop.test.{}/x", "other.test"),
        ("https://{}shop.test/x", "other"),
        ("https://shop.test:80{}/x", "80"),
        ("https://shop.test:{}/x", "80@other.test"),
        ("https://{}.shop.test/x", "other.test/"),
        ("https://{}.shop.test/x", "other.test#"),
        ("https://{}.shop.test/x", "other.test\\"),
        ("https://{}/x", "shop.test/admin?"),
        ("https://{}/x", ""),
    ],
)
def test_a_value_cannot_extend_or_leave_a_literal_host(text, value):
    with pytest.raises(ActionError, match="host") as caught:
        origin_of(text, value)
    assert not caught.value.retry


@pytest.mark.parametrize(
    ("text", "value", "origin"),
    [
        ("https://{}.shop.test/x", "eu", "https://eu.shop.test"),
        ("https://eu-{}-api.shop.test/x", 1, "https://eu-1-api.shop.test"),
        ("https://shop.test:{}/x", 8443, "https://shop.test:8443"),
        ("https://{}/x", "shop.test:8443", "https://shop.test:8443"),
        ("http://[::1]:{}/x", 80, "http://[::1]:80"),
        ("https://me:{}@shop.test/x", "@other.test/", "https://shop.test"),
    ],
)
def test_a_value_may_be_a_subdomain_a_port_a_password_or_the_whole_host(text, value, origin):
    assert origin_of(text, value) == origin


@pytest.mark.parametrize("url", ["", "/shops", "file:///shops", "127.0.0.1/shops"])
async def test_a_url_needs_its_scheme(send, url):
    assert "does not start with http:// or https://" in (await send(url)).error


async def test_an_impossible_port_is_not_tried_again(send, log):
    step = await send("HTTP://127.0.0.1:{{ value }}/", value=99999, keys={"retries": 1})
    assert "not a valid URL" in step.error
    assert "tried again" not in str(log)


async def test_query_adds_to_the_url_repeats_lists_and_leaves_out_null(send, server):
    query = {"q": "a&b=c +", "id": [1, 2], "cursor": None, "all": True, "on": "{{ value }}"}
    await send("{{ base }}?n=1", query=query, value=date(2025, 3, 4))
    assert server.paths == ["/?n=1&q=a%26b%3Dc%20%2B&id=1&id=2&all=true&on=2025-03-04"]


async def test_headers_are_sent_as_text_and_null_is_left_out(send, server):
    await send(headers={"X-Page": 2, "X-None": None, "user-agent": "me"})
    sent = server.requests[0].headers
    assert (sent["X-Page"], sent.getall("User-Agent"), "X-None" in sent) == ("2", ["me"], False)


@pytest.mark.parametrize("headers", [{"X-Name": "{{ value }}"}, {"{{ value }}": "x"}])
@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\nb", "a\0"])
async def test_a_value_cannot_add_a_header(send, server, log, headers, value):
    step = await send(headers=headers, value=value, keys={"retries": 1})
    assert "header" in step.error
    assert not server.requests
    assert "tried again" not in str(log)


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ({"on": date(2025, 3, 4), "sum": Decimal("1.5")}, {"on": "2025-03-04", "sum": 1.5}),
        ('é", "admin": "1', 'é", "admin": "1'),
        (False, False),
        ([], []),
    ],
)
async def test_json_sends_any_plain_data(send, server, value, sent):
    await send(method="post", json="{{ value }}", value=value)
    assert json.loads(server.bodies[0]) == sent
    assert server.requests[0].method == "POST"
    assert server.requests[0].content_type == "application/json"


@pytest.mark.parametrize(
    ("value", "sent", "kind"),
    [
        ("é", "é".encode(), "text/plain"),
        (b"\xff", b"\xff", "application/octet-stream"),
        ({"a": "1&b=2"}, b"a=1%26b%3D2", "application/x-www-form-urlencoded"),
    ],
)
async def test_a_body_is_text_bytes_or_a_form(send, server, value, sent, kind):
    await send(method="PUT", body="{{ value }}", value=value)
    assert (server.bodies, server.requests[0].content_type) == ([sent], kind)


async def test_a_given_content_type_wins(send, server):
    await send(method="POST", body="a,b", headers={"Content-Type": "text/csv"})
    assert server.requests[0].headers.getall("Content-Type") == ["text/csv"]


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ({"json": {}, "body": "x"}, "json or body, not both"),
        ({"record": "a", "filename": "b"}, "record or filename, not both"),
        ({"method": "GET /"}, "not an HTTP method"),
        ({"headers": {"X Key:": "{{ value }}"}}, "not a header's name"),
        ({"ok_status": "fine"}, "ok_status"),
        ({"encoding": "base64"}, "not an encoding"),
        ({"idle_timeout": 0}, "seconds above 0"),
    ],
)
async def test_what_cannot_be_sent_is_refused_before_anything_runs(send, params, problem):
    with pytest.raises(loopkit.PipelineError, match=problem):
        await send(**params)


async def test_json_and_body_from_expressions_clash_only_if_both_have_a_value(send):
    assert (await send(json="{{ value }}", body="x")).status == "success"
    assert "not both" in (await send(json="{{ value }}", body="x", value=1)).error


@pytest.mark.parametrize(("written", "meant"), [("{{ value }}", SECRET), ("p%40ss", "p@ss")])
async def test_a_login_in_the_url_is_sent_and_its_password_is_hidden(send, server, written, meant):
    server.answers(web.Response(status=401))
    step = await send(f"http://me:{written}@127.0.0.1:{{{{ port }}}}/", value=SECRET)
    login = b64encode(f"me:{meant}".encode()).decode()
    assert server.requests[0].headers["Authorization"] == f"Basic {login}"
    assert f"GET http://me:***@127.0.0.1:{server.port}/ answered 401" in step.error


@pytest.mark.parametrize("login", ["me:opensesame", "opensesame:", "opensesame"])
async def test_the_basic_form_of_a_login_is_a_secret(send, server, login):
    async def quoting(request):
        return web.Response(status=401, text=f"refused {request.headers['Authorization']}")

    server.answers(quoting)
    step = await send(f"http://{login}@127.0.0.1:{{{{ port }}}}/")
    assert step.error.endswith("refused Basic ***")


@pytest.mark.parametrize("padding", [0, 275, 285, 290])
async def test_a_secret_in_a_url_reaches_no_message_even_if_the_server_quotes_it(
    send, server, log, tmp_path, padding
):
    async def quoting(request):
        return web.Response(status=404, text=f"{' '.join('x' * 300)[:padding]} {request.raw_path}")

    server.answers(quoting)
    step = await send("{{ base }}/{{ token }}", query={"k": "{{ token }}"}, token=SECRET)
    assert f"GET {server.url}/***?k=*** answered 404" in step.error
    assert "s3cr" not in f"{step.error}{log}"
    assert not any(b"s3cr" in file.read_bytes() for file in tmp_path.glob("state/runs/*/journal*"))


async def test_a_secret_in_a_url_is_not_shown_when_the_answer_is_not_http(send, server, log):
    async def babble(request):
        request.transport.write(b"hello\r\n\r\n")
        request.transport.close()
        return web.Response()

    server.answers(babble)
    step = await send("{{ base }}/{{ token }}", token=SECRET)
    assert "/*** got an answer that is not valid HTTP" in step.error
    assert "s3cr" not in str(log)


async def test_the_action_can_be_called_without_a_pipeline(server):
    data = await loopkit.testing.call(loopkit_http.request, url=server.url, query={"a": 1})
    assert (data["json"], server.paths) == ({}, ["/?a=1"])
