"""Keeps the page from other users of the machine, and from other sites in the browser."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may have another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Lets through only what is asked below `/TOKEN/`.

    A cookie would not do, since a browser sends that to every port of the host.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.token = secrets.token_urlsafe(24)
        self._app, self._ticket = app, ""

    def new_ticket(self) -> str:
        """Return what leads to the token once. Any user can read a browser's command line."""
        self._ticket = secrets.token_urlsafe(24)
        return self._ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._answer(scope) or self._app
        await app({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)

    def _answer(self, scope: Scope) -> Response | None:
        """Return the answer to a request that must not go through."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        given, slash, _ = scope["path"].removeprefix("/").partition("/")
        if not _OWN_HOST.fullmatch(host) or headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("This page answers only at 127.0.0.1, and only itself.", 403)
        if _is(given, self._ticket):
            self._ticket = ""
        elif not _is(given, self.token):
            return PlainTextResponse("Use the whole address that loopkit ui has printed.", 403)
        elif slash:
            return None
        return RedirectResponse(f"/{self.token}/")


def _is(given: str, secret: str) -> bool:
    return bool(secret) and secrets.compare_digest(given.encode(errors="replace"), secret.encode())
