"""Works out the request that follows a redirect, unless it would lose or leak the body."""

from typing import NamedTuple

from yarl import URL

from loopkit_http._url import escape

REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class Hop(NamedTuple):
    """One request of those that a step sends."""

    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None


class RefusedRedirect(Exception):
    """The argument goes on from the request's method and URL."""


def next_hop(hop: Hop, status: int, location: str) -> Hop:
    method, url, headers, body = hop._replace(url=_resolve(hop.url, location))
    if url.scheme not in ("http", "https"):
        raise RefusedRedirect("was redirected to a URL that is not HTTP.")
    if method == "POST" and (
        status == 301 or (status == 302 and _differs_only_in_form(hop.url, url))
    ):
        raise _refusal(status, url, "which would turn it into a GET")
    if (status == 303 and method != "HEAD") or (status == 302 and method == "POST"):
        method, body = "GET", None
        headers = {n: v for n, v in headers.items() if not n.lower().startswith("content-")}
    if (url.scheme, url.host, url.port) != (hop.url.scheme, hop.url.host, hop.url.port):
        if body:
            raise _refusal(status, url, "which would take its body to another origin")
        headers = {}
    return Hop(method, url, headers, body)


def _resolve(base: URL, location: str) -> URL:
    reference = URL(escape(location), encoded=True)
    if reference.raw_path:
        # yarl decodes the base's path when it has to drop the last segment itself.
        base = base.with_path(f"{base.raw_path.rpartition('/')[0]}/", encoded=True)
    return base.join(reference)


def _differs_only_in_form(old: URL, new: URL) -> bool:
    """Return whether two URLs differ, but only in the scheme, a www. or a final slash.

    A 302 after a POST usually leads to its result. One like this means that it was not handled.
    """

    def plain(url: URL) -> tuple[str, str]:
        return (url.host or "").removeprefix("www."), url.path.rstrip("/")

    differs = (old.scheme, old.host, old.path) != (new.scheme, new.host, new.path)
    return differs and plain(old) == plain(new)


def _refusal(status: int, url: URL, harm: str) -> RefusedRedirect:
    # The login and the query are left out, since they may hold a token of the server's own.
    return RefusedRedirect(
        f"was redirected by a {status} to {url.origin()}{url.raw_path}, {harm}. "
        f"Send it to that URL, or add {status} to ok_status if the redirect is the answer."
    )
