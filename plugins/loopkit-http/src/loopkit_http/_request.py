"""Turns a step's params into a request that is safe to send, and words its failures."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from loopkit import ActionError, Template, as_text
from loopkit_http._charsets import is_encoding
from loopkit_http._url import Url, form

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Request:
    def __init__(
        self,
        method: str,
        url: Template,
        query: Mapping[str, Any],
        headers: dict[str, Any],
        json: Any,
        body: str | bytes | dict[str, Any] | None,
        ok_status: object,
        encoding: str | None,
        idle_timeout: float,
    ) -> None:
        given = {
            "method": method,
            "headers": headers,
            "json": json,
            "body": body,
            "encoding": encoding,
            "idle_timeout": idle_timeout,
        }
        for _, problem in problems(given):
            raise ActionError(problem, retry=False)
        self.method = method.upper()
        self.encoding = encoding
        self.idle_timeout = idle_timeout
        self.url = Url(url, query)
        self.body, content_type = _content(json, body)
        named = [("Content-Type", content_type)] if content_type else []
        if self.url.login:
            named.append(("Authorization", f"Basic {self.url.login.basic}"))
        self.headers = _merge([*named, *headers.items()]) if named or headers else {}
        self._ok_status = ok_status if isinstance(ok_status, list) else [ok_status]

    def accepts(self, status: int) -> bool:
        return status in self._ok_status or f"{status // 100}xx" in self._ok_status

    def failure(
        self, cause: str, retry: bool, retry_after: str | None = None, throttled: bool = False
    ) -> ActionError:
        return ActionError(f"{self.method} {self.url} {cause}", retry, retry_after, throttled)


def problems(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each param that cannot be sent, and why. Before a run, a value may still be `...`."""
    for one, other in ("json", "body"), ("record", "filename"):
        if params.get(one) not in (None, ...) and params.get(other) not in (None, ...):
            yield other, f"give {one} or {other}, not both."
    if isinstance(method := params.get("method"), str) and not _TOKEN.fullmatch(method):
        yield "method", f"'{method}' is not an HTTP method. Give one word, such as POST."
    if isinstance(encoding := params.get("encoding"), str) and not is_encoding(encoding):
        yield "encoding", f"'{encoding}' is not an encoding. Give one such as utf-8 or cp1252."
    if (seconds := params.get("idle_timeout", ...)) is not ... and not seconds > 0:
        yield "idle_timeout", "idle_timeout must be a number of seconds above 0."
    headers = params.get("headers")
    if not isinstance(headers, dict):
        return
    for name, value in headers.items():
        if isinstance(name, str) and not _TOKEN.fullmatch(name):
            yield "headers", f"'{name}' is not a header's name. Use letters, digits and hyphens."
        elif isinstance(value, str | bytes) and _CONTROL.search(as_text(value)):
            cause = "holds a line break or a control character. If that is at its end, add | trim."
            yield "headers", f"the header {name} {cause}"


def _merge(headers: list[tuple[str, Any]]) -> dict[str, str]:
    """A later header replaces one of that name in any letter case, and keeps its own spelling."""
    last = {name.lower(): (name, value) for name, value in headers if value is not None}
    return {name: as_text(value) for name, value in last.values()}


def _content(json: Any, body: str | bytes | dict[str, Any] | None) -> tuple[bytes | None, str]:
    """Return the bytes to send, and their type."""
    if json is not None:
        # `as_text` spells a list as JSON, and knows dates, decimals and tables.
        return as_text([json])[1:-1].encode(), "application/json"
    if isinstance(body, dict):
        return form(body).encode(), "application/x-www-form-urlencoded"
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    return body, ""
