"""The action `http.request`. loopkit imports this at every start, so it must stay light."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal

import loopkit
from loopkit import Template
from loopkit_http._request import Request, problems

if TYPE_CHECKING:
    from loopkit_http._client import Client

__all__ = ["request"]

_Status = int | Literal["2xx", "3xx", "4xx", "5xx"]


def _check(step: loopkit.StepCheck) -> None:
    for param, problem in problems(step.params):
        step.refuse(problem, param)


@loopkit.action("http.request", check=_check)
async def request(
    ctx: loopkit.Context,
    url: Template,
    method: str = "GET",
    headers: dict[str, Any] | None = None,
    query: dict[str, Any] | None = None,
    json: Any = None,
    body: str | bytes | dict[str, Any] | None = None,
    ok_status: _Status | list[_Status] = "2xx",
    record: Template | None = None,
    filename: Template | None = None,
    encoding: str | None = None,
    idle_timeout: float = 600,
) -> dict[str, Any]:
    """Send an HTTP request. The data is `status`, `headers`, `text` and, for JSON, `json`.

    A value in the path or query of `url` is percent-encoded. Send `json`, or a `body` of text,
    bytes or form fields. `record` or `filename` streams the answer to a file, and the data then has
    its `path`. A status outside `ok_status` fails the attempt. A connection that breaks or is
    silent for `idle_timeout` seconds, 408, 429 and 5xx use the step's `retries`, and wait as long
    as `Retry-After` says. That header, or a 429, slows the other calls too. An answer that is not
    text in its charset, or in `encoding`, has `bytes` in place of `text`.
    """
    prepared = Request(
        method, url, query or {}, headers or {}, json, body, ok_status, encoding, idle_timeout
    )
    if prepared.url.login:
        prepared.url.login.keep_secret(ctx)
    output = ctx.output_file(record, filename) if record or filename else None
    client = await ctx.resource(_open_client)
    return await client.send(ctx, prepared, output)


@asynccontextmanager
async def _open_client() -> AsyncIterator["Client"]:
    # aiohttp is slow to import, and a thread keeps that off the host's event loop.
    await loopkit.to_thread(importlib.import_module, "aiohttp")
    from loopkit_http._client import Client

    client = Client()
    async with client.session:
        yield client
