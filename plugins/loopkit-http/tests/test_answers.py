"""What comes back: data, files, limits, and which failures are tried again."""

import asyncio
import gzip
import socket
import tracemalloc
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime

import loopkit_http
import pytest
from aiohttp import web

import loopkit
import loopkit.testing

MB = 2**20


def typed(body, content_type):
    return web.Response(body=body, headers={"Content-Type": content_type})


async def dropped(request):
    request.transport.abort()
    return web.Response()


async def cut_short(request):
    request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
    request.transport.close()
    return web.Response()


async def failure_of(url):
    with pytest.raises(loopkit.ActionError) as caught:
        await loopkit.testing.call(loopkit_http.request, url=url)
    return caught.value


@pytest.mark.parametrize("kind", ["application/json", "Application/LD+JSON; charset=UTF-8"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
async def test_a_json_answer_has_text_and_json(send, server, kind, mark):
    server.answers(typed(f'{mark}{{"é": [1]}}'.encode(), kind))
    data = (await send()).data
    assert data.pop("headers")["Content-Type"] == kind
    assert data == {"status": 200, "text": '{"é": [1]}', "json": {"é": [1]}}


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (b"[1]", "text/plain", "[1]"),
        (b"\xe9", "text/html; charset=ISO-8859-1", "é"),
        ("é".encode(), "text/plain; charset=binary", "é"),
        (b"\x80 5", "text/html; charset=ISO-8859-1", "€ 5"),
        ("ไทย".encode("cp874"), "text/plain; charset=windows-874", "ไทย"),
        ("①".encode("cp932"), 'text/plain; charset="Windows-31J"', "①"),
        ("日本".encode("sjis"), "text/plain; charset=x-sjis", "日本"),
        ("镕".encode("gbk"), "text/plain; charset=GB2312", "镕"),
        ("똠".encode("cp949"), "text/plain; charset=KS_C_5601-1989", "똠"),
        (b"\xe0", "text/plain; charset=ISO-8859-8-I", "א"),
        (b"\xd5", "text/plain; charset=IBM00858", "€"),
        (b"\xa4", "text/plain; charset=csISO885915", "€"),
        ("é".encode("utf-16-be"), "text/plain; charset=csUTF16BE", "é"),
        (rb"\n", "text/plain; charset=unicode_escape", r"\n"),
        (b"YQ==", "text/plain; charset=base64", "YQ=="),
        (b"", "application/json", ""),
    ],
)
async def test_any_other_answer_has_only_text(send, server, log, body, kind, text):
    server.answers(typed(body, kind))
    data = (await send()).data
    assert (data["text"], "json" in data, log) == (text, False, [])


@pytest.mark.parametrize(
    ("kind", "warnings"),
    [("text/csv", 1), ("application/json", 1), ("a/b; charset=ascii", 1), ("image/png", 0)],
)
async def test_what_is_not_text_succeeds_once_and_has_bytes(send, server, log, kind, warnings):
    server.answers(typed(b'"M\xfcller"', kind))
    data = (await send(method="POST", keys={"retries": 1})).data
    assert (data["bytes"], sorted(data)) == (b'"M\xfcller"', ["bytes", "headers", "status"])
    assert len(server.requests) == 1
    assert ["give its encoding" in line for line in log] == [True] * warnings


async def test_a_step_that_uses_missing_text_fails_and_the_bytes_can_be_decoded(run, server):
    server.answers(typed(b"M\xfcller", "text/csv"))
    result = await run("""
        steps:
          - {name: it, action: http.request, params: {url: "{{ base }}"}}
          - {name: text, on_error: ignore, params: {output: "{{ steps.it.data.text }}"}}
        output: "{{ steps.it.data.bytes.decode('cp1252') }}"
    """)
    assert "'text'" in result.steps["text"].error
    assert result.output == "Müller"


async def test_a_secret_in_an_answer_that_is_not_text_is_not_stored(send, server, tmp_path):
    server.answers(typed(body := b"\xff opensesame", "image/png"))
    await send(token="opensesame")
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("state/runs/*/journal*"))
    assert stored and b"opensesame" not in stored and b64encode(body) not in stored


async def test_encoding_beats_the_charset(send, server):
    server.answers(typed(b'"M\xfcller"', "application/json; charset=utf-8"))
    assert (await send(encoding="cp1252")).data["json"] == "Müller"


async def test_json_numbers_keep_their_digits_both_ways(run, server):
    numbers = b"[0.1, 1234567890.123456789012, 12345678901234567890123]"
    server.answers(typed(numbers, "application/json"), web.Response())
    result = await run("""
        steps:
          - {name: it, action: http.request, params: {url: "{{ base }}"}}
          - action: http.request
            params: {method: PUT, url: "{{ base }}", json: "{{ steps.it.data.json }}"}
    """)
    assert result.steps["it"].data["json"][:2] == [0.1, Decimal("1234567890.123456789012")]
    assert server.bodies[1] == numbers


async def test_broken_json_is_kept_as_text_with_a_warning(send, server, log):
    server.answers(typed(b"{oops", "application/json"))
    data = (await send()).data
    assert (data["text"], "json" in data) == ("{oops", False)
    assert "says that it is JSON" in log[0]


async def test_bytes_that_are_no_text_do_not_break_the_journal(send, server):
    async def odd(request):
        head = b"HTTP/1.1 200 OK\r\nX-Name: caf\xe9\r\nContent-Type: application/json\r\n\r\n"
        request.transport.write(head + rb'"\ud800"')
        request.transport.close()
        return web.Response()

    server.answers(odd)
    data = (await send()).data
    assert (data["headers"]["X-Name"][:3], data["json"]) == ("caf", "\ud800")


async def test_head_has_no_text(send):
    data = (await send(method="HEAD")).data
    assert (data["status"], data["text"], "json" in data) == (200, "", False)


async def test_expressions_find_a_header_in_any_case_and_repeats_are_joined(run, server):
    server.answers(web.Response(headers=[("X-Tag", "a"), ("x-tag", "b"), ("X-Big", "x" * 20_000)]))
    result = await run("""
        steps: [{name: it, action: http.request, params: {url: "{{ base }}"}}]
        output: ["{{ steps.it.data.headers['X-TAG'] }}", "{{ steps.it.data.headers.x_big[:2] }}"]
    """)
    assert result.output == ["a, b", "xx"]


@pytest.mark.parametrize(
    ("ok_status", "status", "outcome"),
    [(404, 404, "success"), (["2xx", 404], 204, "success"), ([201], 200, "failure")],
)
async def test_ok_status_says_what_succeeds(send, server, ok_status, status, outcome):
    server.answers(web.Response(status=status))
    assert (await send(ok_status=ok_status)).status == outcome


async def test_an_error_names_the_method_url_and_status_with_a_little_of_the_body(send, server):
    server.answers(web.Response(status=422, text="no such shop " * 10_000))
    step = await send("{{ base }}/{{ value }}", value="a b", method="DELETE", query={"n": 1})
    start = f"DELETE {server.url}/a b?n=1 answered 422 Unprocessable "
    assert start in step.error
    assert "no such shop" in step.error and step.error.endswith("…") and len(step.error) < 450


@pytest.mark.parametrize(
    ("status", "requests"), [(408, 2), (429, 2), (500, 2), (503, 2), (304, 1), (401, 1), (404, 1)]
)
async def test_only_408_429_and_5xx_are_tried_again(send, server, status, requests):
    server.answers(web.Response(status=status), web.Response())
    await send(keys={"retries": 3})
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        ("0.5", 0.5),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Sun Nov  6 08:49:37 1994", 0),
        *((nonsense, None) for nonsense in ("soon", "-1", "inf", "nan", "9" * 400, "")),
    ],
)
async def test_retry_after_is_seconds_or_a_date(server, header, seconds):
    server.answers(web.Response(status=429, headers={"Retry-After": header}))
    error = await failure_of(server.url)
    assert (error.retry, error.retry_after) == (True, seconds)


async def test_a_retry_after_date_is_the_time_that_is_left(server):
    moment = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    server.answers(web.Response(status=503, headers={"Retry-After": moment}))
    assert 3000 < (await failure_of(server.url)).retry_after <= 3600


async def test_retry_after_takes_the_place_of_the_retry_delay(send, server, log):
    server.answers(web.Response(status=429, headers={"Retry-After": "0"}), web.Response())
    assert (await send(keys={"retries": 1, "retry_delay": 20})).status == "success"
    assert "tried again in 0 s" in log[0]


@pytest.mark.parametrize(
    ("answer", "cause"), [(dropped, "lost its connection"), (cut_short, "cut short")]
)
async def test_a_broken_connection_is_tried_again(send, server, log, answer, cause):
    server.answers(answer, web.Response(text="whole"))
    step = await send(method="POST", keys={"retries": 1})
    assert step.data["text"] == "whole"
    assert f"POST {server.url}/ " in log[0] and cause in log[0]


@pytest.mark.parametrize(("method", "requests"), [("POST", 1), ("GET", 2)])
async def test_without_retries_only_an_idempotent_request_is_sent_again(
    send, server, method, requests
):
    server.answers(dropped, dropped, dropped)
    assert "lost its connection" in (await send(method=method)).error
    assert len(server.requests) == requests


async def test_a_refused_connection_may_be_tried_again():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        error = await failure_of(url)
    assert (str(error), error.retry) == (f"GET {url} could not connect: Connection refused.", True)


async def test_an_untrusted_certificate_is_refused_for_good(serve, tls):
    server = await serve(tls)
    error = await failure_of(server.url)
    assert "certificate that is not trusted" in str(error)
    assert not error.retry and not server.requests


async def test_the_steps_timeout_ends_a_request(send, server):
    server.answers(lambda _: asyncio.Event().wait())
    assert "timed out" in (await send(keys={"timeout": 0.2})).error


async def test_an_endless_answer_is_refused_at_the_limit(send, server):
    async def endless(request):
        await (response := web.StreamResponse()).prepare(request)
        while True:
            await response.write(b"x" * MB)

    server.answers(endless)
    step = await send(keys={"retries": 1})
    assert "more than 64 MB" in step.error and "record or filename" in step.error
    assert len(server.requests) == 1


async def test_the_limit_holds_after_decompression(send, server):
    packed = gzip.compress(bytes(256 * MB), 1)
    server.answers(web.Response(body=packed, headers={"Content-Encoding": "gzip"}))
    tracemalloc.start()
    try:
        step = await send()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "more than 64 MB" in step.error
    assert peak < 128 * MB


@pytest.mark.parametrize("target", ["record", "filename"])
async def test_a_file_takes_an_answer_past_the_limit(send, server, tmp_path, target):
    body = bytes(range(256)) * (65 * MB // 256)
    server.answers(web.Response(body=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"}))
    data = (await send(**{target: "out/{{ value }}.bin"}, value="big")).data
    assert data["path"].endswith("out/big.bin") and data["text"] is None
    assert ("/records/" in data["path"]) == (target == "record")
    assert (tmp_path / data["path"]).read_bytes() == body


@pytest.mark.parametrize(
    "answer", [cut_short, lambda _: asyncio.sleep(0, web.Response(status=500))]
)
async def test_a_failed_download_leaves_the_old_file(send, server, tmp_path, answer):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("old")
    server.answers(answer)
    assert f"GET {server.url}/ " in (await send(filename="out/a")).error
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["old"]


async def test_a_file_that_leads_out_of_its_folder_is_refused_before_the_request(send, server):
    assert "leads out" in (await send(filename="out/{{ value }}", value="../a")).error
    assert not server.requests
