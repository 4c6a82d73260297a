"""Sends requests through one pool of connections, and reads their answers."""

import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from loopkit import ActionError, Context, OutputFile
from loopkit_http._request import Request
from loopkit_http._url import escape

_MOST_MEGABYTES = 64
_MOST_REDIRECTS = 10
_QUOTED_CHARACTERS = 300
_REDIRECTS = (301, 302, 303, 307, 308)


class Client:
    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            # How many run at once, and for how long, is up to the step's `parallel` and `timeout`.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            # Items may belong to different tenants, so none inherits the cookies of another.
            cookie_jar=aiohttp.DummyCookieJar(),
            max_field_size=2**16,
        )

    async def send(
        self, ctx: Context, request: Request, output: OutputFile | None
    ) -> dict[str, Any]:
        """Give the step's data, or raise `ActionError`."""
        try:
            async with await self._follow(request) as response:
                if not request.accepts(response.status):
                    raise await _rejection(ctx, request, response)
                data = {"status": response.status, "headers": _headers(response), "text": None}
                if output:
                    await output.write_stream(response.content.iter_any())
                    return data | {"path": output.name}
                return data | await _content(ctx, request, response)
        except (aiohttp.ClientError, ValueError) as error:
            # Not chained, since the log would get its traceback, with the encoded URL in it.
            raise _breakage(request, error) from None

    async def _follow(self, request: Request) -> ClientResponse:
        """Follow redirects. aiohttp would take a header such as X-Api-Key along to any host."""
        method, headers, body = request.method, request.headers, request.body
        url = URL(f"{URL(request.url.origin)}{request.url.target}", encoded=True)
        for _ in range(_MOST_REDIRECTS + 1):
            response = await self.session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            )
            status, location = response.status, response.headers.get("Location")
            if status not in _REDIRECTS or not location or request.accepts(status):
                return response
            response.release()
            left, url = url, url.join(URL(escape(location), encoded=True))
            if url.scheme not in ("http", "https"):
                raise request.failure("was redirected to a URL that is not HTTP.", retry=False)
            if (url.scheme, url.host, url.port) != (left.scheme, left.host, left.port):
                headers = {n: v for n, v in headers.items() if n.lower() == "content-type"}
            if (status == 303 and method != "HEAD") or (status < 303 and method == "POST"):
                method, body = "GET", None
                headers = {n: v for n, v in headers.items() if not n.lower().startswith("content-")}
        raise request.failure(f"was redirected more than {_MOST_REDIRECTS} times.", retry=False)


def _headers(response: ClientResponse) -> dict[str, str]:
    headers = {str(name): value for name, value in response.headers.items()}
    if len(set(map(str.lower, headers))) == len(response.headers):
        return headers
    names = {name.lower(): name for name in headers}.values()
    return {name: ", ".join(response.headers.getall(name)) for name in names}


async def _content(ctx: Context, request: Request, response: ClientResponse) -> dict[str, Any]:
    body = await _read(response, most := _MOST_MEGABYTES * 2**20)
    if len(body) > most:
        raise request.failure(
            f"answered with more than {_MOST_MEGABYTES} MB, the limit for an answer in memory. "
            "Give record or filename, to stream it to a file.",
            retry=False,
        )
    text = _decode(response, body)
    if text and response.content_type.endswith(("/json", "+json")):
        try:
            return {"text": text, "json": json.loads(text)}
        except (ValueError, RecursionError):
            ctx.warn_once("an answer says that it is JSON and is not, so its data has no json.")
    return {"text": text}


async def _read(response: ClientResponse, most: int) -> bytearray:
    """Read the body, which comes decompressed, to its end or to just past `most` bytes."""
    body = bytearray()
    while len(body) <= most and not response.content.at_eof():
        body += await response.content.readany()
    return body


def _decode(response: ClientResponse, body: bytearray) -> str:
    try:
        return body.decode(response.charset or "utf-8", "replace").removeprefix("\ufeff")
    except LookupError:  # Servers name charsets that do not exist, such as "binary".
        return body.decode(errors="replace")


async def _rejection(ctx: Context, request: Request, response: ClientResponse) -> ActionError:
    status, text = response.status, ""
    with suppress(aiohttp.ClientError):
        text = request.url.decode(_decode(response, await _read(response, 2**14)))
    # Masked first, since loopkit would not know half of a secret.
    text = ctx.mask(text).strip()
    if len(text) > _QUOTED_CHARACTERS:
        text = f"{text[:_QUOTED_CHARACTERS]}…"
    answer = f"answered {status} {response.reason or ''}".strip()
    if response.url.host != URL(request.url.origin).host:
        answer = f"was redirected to {response.url.host}, which {answer}"
    return request.failure(
        f"{answer}: {text}" if text else f"{answer}.",
        retry=status in (408, 429) or status >= 500,
        retry_after=_seconds(response.headers.get("Retry-After", "")),
    )


def _seconds(retry_after: str) -> float | None:
    """Read `Retry-After`, which is a number of seconds or a date."""
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    wait = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)
    return max(wait.total_seconds(), 0)


def _breakage(request: Request, error: Exception) -> ActionError:
    """Say what broke in our own words, since aiohttp's may quote the encoded URL."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = f"met a certificate that is not trusted: {error.certificate_error}"
        case ValueError():
            cause = "is not a valid URL, or was redirected to one that is not"
        case aiohttp.ClientSSLError() | aiohttp.ClientConnectorDNSError():
            cause = f"could not connect: {error.strerror}"
        case aiohttp.ClientConnectorError():
            cause = f"could not connect: {os.strerror(error.errno) if error.errno else error}"
        case aiohttp.ClientResponseError():
            cause = "got an answer that is not valid HTTP"
        case aiohttp.ClientPayloadError():
            cause = "got an answer that was cut short or damaged"
        case _:
            cause = "lost its connection before an answer came"
    # A bad certificate is a ValueError too, and would be just as bad the next time.
    return request.failure(f"{cause}.", retry=not isinstance(error, ValueError))
