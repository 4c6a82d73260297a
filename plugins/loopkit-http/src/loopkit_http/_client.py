"""Sends requests through one pool of connections, and says why one broke."""

import os
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from loopkit import ActionError, Context, OutputFile
from loopkit_http._answer import is_temporary, read_data, rejection
from loopkit_http._compression import ACCEPT_ENCODING, UnsupportedCompression
from loopkit_http._proxies import Proxies, Proxy
from loopkit_http._redirects import REDIRECT_STATUSES, Hop, RefusedRedirect, next_hop
from loopkit_http._request import Request
from loopkit_http._silence import IdleMonitor, IdleTimer

_MOST_REDIRECTS = 10


class Client:
    def __init__(self) -> None:
        self._proxies = Proxies()
        self._idle_monitor = IdleMonitor()
        self.session = aiohttp.ClientSession(
            # The step's `parallel` limits how many run at once, and `IdleMonitor` for how long.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            # Items may belong to different tenants, so none inherits the cookies of another.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": ACCEPT_ENCODING},
            auto_decompress=False,
            max_field_size=2**16,
        )

    async def send(
        self, ctx: Context, request: Request, output: OutputFile | None
    ) -> dict[str, Any]:
        """Return the step's data, or raise `ActionError`."""
        proxy = None
        try:
            url = URL(_encode_origin(request.url.origin) + request.url.target, encoded=True)
            hop = Hop(request.method, url, request.headers, request.body)
            # aiohttp's own redirects would take a header such as X-Api-Key along to any host.
            for _ in range(_MOST_REDIRECTS + 1):
                if (proxy := self._proxies.find(hop.url)) and proxy.login:
                    proxy.login.keep_secret(ctx)
                watch = self._idle_monitor.add(request.idle_timeout)
                try:
                    async with watch.timeout, self._start(hop, proxy, watch) as response:
                        watch.response = response
                        if request.accepts(response.status):
                            return await read_data(ctx, request, response, output)
                        location = response.headers.get("Location")
                        if response.status not in REDIRECT_STATUSES or not location:
                            raise await rejection(ctx, request, response)
                finally:
                    self._idle_monitor.remove(watch)
                hop = next_hop(hop, response.status, location)
            raise RefusedRedirect(f"was redirected more than {_MOST_REDIRECTS} times.")
        except RefusedRedirect as error:
            raise request.failure(request.url.decode(str(error)), retry=False) from None
        except (aiohttp.ClientError, UnsupportedCompression, TimeoutError, ValueError) as error:
            # Not chained, since the log would get its traceback, with the encoded URL in it.
            raise _failure(request, proxy, error) from None

    def _start(
        self, hop: Hop, proxy: Proxy | None, watch: IdleTimer
    ) -> AbstractAsyncContextManager[ClientResponse]:
        method, url, headers, body = hop
        proxy_headers = None
        if proxy and proxy.login:
            login = {"Proxy-Authorization": f"Basic {proxy.login.basic}"}
            # With HTTPS, the request's own headers pass through the proxy to the server.
            if url.scheme == "https":
                proxy_headers = login
            else:
                headers = login | headers
        return self.session.request(
            method,
            url,
            headers=headers,
            data=watch.payload(body),
            allow_redirects=False,
            proxy=proxy.url if proxy else None,
            proxy_headers=proxy_headers,
        )


@lru_cache(maxsize=64)
def _encode_origin(origin: str) -> str:
    return str(URL(origin))


def _failure(request: Request, proxy: Proxy | None, error: Exception) -> ActionError:
    """Return what broke in our own words, since aiohttp's may quote the encoded URL."""
    retry = True
    no_connection = f"could not connect through {proxy}" if proxy else "could not connect"
    match error:
        case aiohttp.ClientConnectorCertificateError():
            cause = f"met a certificate that is not trusted: {error.certificate_error}"
            retry = False
        case ValueError():
            cause, retry = "is not a valid URL, or was redirected to one that is not", False
        case UnsupportedCompression():
            cause = (
                f"got an answer that is compressed as '{error}', and only gzip and deflate can be "
                "read. Leave Accept-Encoding out of headers"
            )
            retry = False
        case TimeoutError():
            cause = (
                f"met a connection that was silent for {request.idle_timeout:g} s. "
                "If the server needs longer, raise idle_timeout"
            )
        case aiohttp.ClientSSLError() | aiohttp.ClientConnectorDNSError():
            cause = f"{no_connection}: {error.strerror}"
        case aiohttp.ClientConnectorError():
            cause = f"{no_connection}: {os.strerror(error.errno) if error.errno else error}"
        case aiohttp.ClientHttpProxyError():
            cause = f"{no_connection}: it answered {error.status} {error.message}"
            retry = is_temporary(error.status)
        case aiohttp.ClientResponseError():
            cause = "got an answer that is not valid HTTP"
        case aiohttp.ClientPayloadError():
            cause = "got an answer that was cut short or damaged"
        case _:
            cause = "lost its connection before an answer came"
    return request.failure(f"{cause}.", retry)
