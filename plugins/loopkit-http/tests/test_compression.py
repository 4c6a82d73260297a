"""A compressed answer is read whole, or fails."""

import gzip
import zlib

import pytest
from aiohttp import ClientPayloadError, web
from loopkit_http._compression import _inflate

TEXT = "".join(f"{n},{n * n}\n" for n in range(30_000)).encode()
PACKED = {
    "gzip": ("gzip", gzip.compress(TEXT)),
    "x-gzip": ("X-GZIP", gzip.compress(TEXT)),
    "members": ("gzip", gzip.compress(TEXT[:9]) + gzip.compress(TEXT[9:])),
    "deflate": ("deflate", zlib.compress(TEXT)),
    "raw deflate": ("deflate", zlib.compress(TEXT, wbits=-15)),
    "layers": ("deflate, gzip", gzip.compress(zlib.compress(TEXT))),
}
each_encoding = pytest.mark.parametrize(("encoding", "body"), PACKED.values(), ids=PACKED)


def until_closed(encoding, body):
    """Answer without a length, so that only the compression can show a cut."""

    async def handler(request):
        head = f"HTTP/1.1 200 OK\r\nContent-Encoding: {encoding}\r\n\r\n"
        request.transport.write(head.encode() + body)
        request.transport.close()
        return web.Response()

    return handler


@each_encoding
async def test_a_whole_answer_is_read(send, server, tmp_path, encoding, body):
    server.handler = until_closed(encoding, body)
    assert (await send()).data["text"] == TEXT.decode()
    await send(filename="out")
    assert (tmp_path / "out").read_bytes() == TEXT
    assert server.requests[0].headers["Accept-Encoding"] == "gzip, deflate"


@each_encoding
@pytest.mark.parametrize("filename", [None, "out"])
async def test_a_cut_answer_is_tried_again_and_leaves_no_file(
    send, server, tmp_path, encoding, body, filename
):
    server.answers(*(until_closed(encoding, body[:end]) for end in (0, 5000, -1)))
    step = await send(filename=filename, keys={"retries": 2})
    assert "cut short" in step.error and len(server.requests) == 3
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "bits"), [("gzip", 31), ("deflate", 15), ("deflate", -15)])
@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_every_cut_is_found_however_the_bytes_arrive(name, bits, size):
    async def inflate(packed):
        async def chunks():
            for start in range(0, len(packed), size):
                yield packed[start : start + size]

        return b"".join([piece async for piece in _inflate(chunks(), name, may_be_empty=False)])

    packed = zlib.compress(text := b"a" * (2**17 + 5), wbits=bits)
    assert await inflate(packed * 2) == text * 2
    for end in range(len(packed)):
        with pytest.raises(ClientPayloadError):
            await inflate(packed[:end])


async def test_gzip_may_be_padded_but_not_damaged(send, server):
    packed = gzip.compress(b"abc")
    wrong_sum = packed[:-8] + bytes(4) + packed[-4:]
    server.answers(until_closed("gzip", packed + bytes(9)), until_closed("gzip", wrong_sum))
    assert (await send()).data["text"] == "abc"
    assert "damaged" in (await send()).error


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 200)])
async def test_an_answer_without_a_body_is_not_cut(send, server, method, status):
    server.answers(web.Response(status=status, headers={"Content-Encoding": "gzip"}))
    assert (await send(method=method)).data["text"] == ""


@pytest.mark.parametrize("encoding", ["identity", "none", "utf-8"])
async def test_a_name_that_is_no_compression_is_ignored(send, server, encoding):
    server.answers(until_closed(encoding, b"abc"))
    assert (await send()).data["text"] == "abc"


@pytest.mark.parametrize("encoding", ["br", "zstd", "gzip, br", "gzip, gzip, gzip, gzip"])
async def test_another_compression_is_refused_for_good(send, server, encoding):
    server.answers(until_closed(encoding, b"abc"))
    assert f"compressed as '{encoding}'" in (await send(keys={"retries": 1})).error
    assert len(server.requests) == 1


async def test_an_error_quotes_its_compressed_body(send, server):
    headers = {"Content-Encoding": "gzip"}
    server.answers(web.Response(status=404, body=gzip.compress(b"no shop"), headers=headers))
    assert (await send()).error.endswith("404 Not Found: no shop")
