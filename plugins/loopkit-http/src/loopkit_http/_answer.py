"""Turns an answer into a step's data, or into its failure."""

import json
from contextlib import suppress
from typing import Any

from aiohttp import ClientError, ClientResponse
from yarl import URL

from loopkit import ActionError, Context, OutputFile, exact_number
from loopkit_http._charsets import codec_for
from loopkit_http._compression import UnsupportedCompression, body_chunks
from loopkit_http._request import Request

_MOST_MEGABYTES = 64
_QUOTED_CHARACTERS = 300
_JSON = json.JSONDecoder(parse_float=exact_number)


async def read_data(
    ctx: Context, request: Request, response: ClientResponse, output: OutputFile | None
) -> dict[str, Any]:
    data = {"status": response.status, "headers": _headers(response)}
    if output:
        await output.write_stream(body_chunks(response))
        return data | {"text": None, "path": output.name}
    body = await _read(response, most := _MOST_MEGABYTES * 2**20)
    if len(body) > most:
        raise request.failure(
            f"answered with more than {_MOST_MEGABYTES} MB, the limit for an answer in memory. "
            "Give record or filename, to stream it to a file.",
            retry=False,
        )
    return data | _content(ctx, response, body, request.encoding or codec_for(response.charset))


def _headers(response: ClientResponse) -> dict[str, str]:
    headers = {str(name): value for name, value in response.headers.items()}
    if len(set(map(str.lower, headers))) == len(response.headers):
        return headers
    names = {name.lower(): name for name in headers}.values()
    return {name: ", ".join(response.headers.getall(name)) for name in names}


async def _read(response: ClientResponse, most: int) -> bytes | bytearray:
    """Read the decompressed body, to its end or to just past `most` bytes."""
    if response.content.is_eof() and "Content-Encoding" not in response.headers:
        return response.content.read_nowait()
    body = bytearray()
    async for chunk in body_chunks(response):
        body += chunk
        if len(body) > most:
            break
    return body


def _content(
    ctx: Context, response: ClientResponse, body: bytes | bytearray, codec: str
) -> dict[str, Any]:
    kind = response.content_type
    try:
        text = body.decode(codec).removeprefix("\ufeff")
    except UnicodeError:
        # The server has acted, so the step succeeds. Only what asks for the text fails.
        if response.charset or kind.startswith("text/") or kind.endswith(("json", "xml")):
            ctx.warn_once(
                f"an answer is not valid {codec}, so its data has bytes and no text or json. "
                "To read it, give its encoding, such as encoding: cp1252."
            )
        return {"bytes": bytes(body)}
    if text and kind.endswith(("/json", "+json")):
        try:
            return {"text": text, "json": _JSON.decode(text)}
        except (ValueError, RecursionError):
            ctx.warn_once("an answer says that it is JSON and is not, so its data has no json.")
    return {"text": text}


async def rejection(ctx: Context, request: Request, response: ClientResponse) -> ActionError:
    """Return the failure for a status that is not in `ok_status`."""
    status, text = response.status, ""
    with suppress(ClientError, UnsupportedCompression):
        body = await _read(response, 2**14)
        text = body.decode(request.encoding or codec_for(response.charset), "replace")
    # Masked first, since loopkit would not know half of a secret.
    text = ctx.mask(request.url.decode(text)).removeprefix("\ufeff").strip()
    if len(text) > _QUOTED_CHARACTERS:
        text = f"{text[:_QUOTED_CHARACTERS]}…"
    answer = f"answered {status} {response.reason or ''}".strip()
    if response.url.host != URL(request.url.origin).host:
        answer = f"was redirected to {response.url.host}, which {answer}"
    return request.failure(
        f"{answer}: {text}" if text else f"{answer}.",
        retry=is_temporary(status),
        retry_after=response.headers.get("Retry-After"),
        throttled=status == 429,
    )


def is_temporary(status: int) -> bool:
    return status in (408, 429) or status >= 500
