"""Decompresses an answer. aiohttp would take half of a gzip stream for the whole."""

import zlib
from collections.abc import AsyncIterator

from aiohttp import ClientPayloadError, ClientResponse

ACCEPT_ENCODING = "gzip, deflate"

_SUPPORTED = ("gzip", "x-gzip", "deflate")
# Any other name is taken for no compression, since servers also put "none" or "utf-8" there.
_UNSUPPORTED = ("br", "zstd", "compress", "x-compress", "dcb", "dcz")
_MOST_LAYERS = 3
_CHUNK_BYTES = 2**16


class UnsupportedCompression(Exception):
    """The argument is the answer's Content-Encoding."""


def body_chunks(response: ClientResponse) -> AsyncIterator[bytes]:
    """Return the decompressed body, which raises `ClientPayloadError` unless it is whole."""
    if "Content-Encoding" not in response.headers or _is_known_to_be_empty(response):
        return response.content.iter_any()
    header = ", ".join(response.headers.getall("Content-Encoding"))
    names = header.lower().replace(",", " ").split()
    layers = [name for name in names if name in _SUPPORTED]
    if len(layers) > _MOST_LAYERS or any(name in _UNSUPPORTED for name in names):
        raise UnsupportedCompression(header)
    chunks: AsyncIterator[bytes] = response.content.iter_chunked(_CHUNK_BYTES)
    for name in reversed(layers):
        # Without chunks, nothing tells an empty body from one that is cut off at its start.
        chunks = _inflate(chunks, name, may_be_empty="Transfer-Encoding" in response.headers)
    return chunks


def _is_known_to_be_empty(response: ClientResponse) -> bool:
    return (
        response.method == "HEAD"
        or response.status in (204, 205, 304)
        or response.content_length == 0
    )


async def _inflate(
    chunks: AsyncIterator[bytes], name: str, may_be_empty: bool
) -> AsyncIterator[bytes]:
    """Yield small pieces, however much a chunk holds. Several streams may follow one another."""
    stream = None
    async for data in chunks:
        while True:
            if stream is None or stream.eof:
                if stream is not None and name != "deflate":
                    data = data.lstrip(b"\0")  # gzip allows padding.
                if not data:
                    break
                stream = zlib.decompressobj(_window_bits(name, data[0]))
            try:
                piece = stream.decompress(data, _CHUNK_BYTES)
            except zlib.error as error:
                raise ClientPayloadError(str(error)) from None
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
            if piece:
                yield piece
            elif not data:
                break
    if not (stream.eof if stream else may_be_empty):
        raise ClientPayloadError("the compressed stream has no end")


def _window_bits(name: str, first_byte: int) -> int:
    if name != "deflate":
        return 16 + zlib.MAX_WBITS
    # Some servers leave out zlib's header, which the standard asks for.
    return zlib.MAX_WBITS if first_byte & 0x0F == zlib.DEFLATED else -zlib.MAX_WBITS
