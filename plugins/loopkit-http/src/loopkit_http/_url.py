"""Builds a URL in which each value stays in the place that the author gave it."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

from loopkit import ActionError, Context, Template, as_text

# Holds a value's place while the literal text is split, so that no value can move a boundary.
_SLOT = "\0"

_PARTS = re.compile(
    r"(?P<scheme>https?)://(?:(?P<login>[^/?#]*)@)?"
    r"(?P<host>\[[^/?#\]]*\]|[^/?#:]*)(?P<port>[^/?#]*)(?P<path>[^?#]*)\??(?P<query>[^#]*)",
    re.IGNORECASE,
)
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?")
_NEEDS_ESCAPE = re.compile(r"[^\w.~!$&'()*+,;=:@/?#%\[\]\0-]+", re.ASCII)


class Login:
    """The percent-encoded user and password of a URL. `basic` is their Base64 form."""

    def __init__(self, user: str, password: str) -> None:
        self._password = password
        self.basic = b64encode(unquote_to_bytes(f"{user}:{password}")).decode()

    def keep_secret(self, ctx: Context) -> None:
        for text in (self._password, unquote(self._password), self.basic):
            ctx.add_secret(text)


class Url:
    """The attributes are encoded, for sending. `target` is the path and the query.

    `str()` is for messages, and encodes nothing, since loopkit knows a secret only as it was given.
    """

    def __init__(self, template: Template, query: Mapping[str, Any]) -> None:
        self._template, self._query = template, query
        skeleton, self._values = _take_values_out(template)
        values = iter(self._values)
        try:
            scheme, login, host, port, segments, search = _split(skeleton)
            user, _, password = _fill(login, values).partition(":")
            self.login = Login(user, password) if user or password else None
            self.origin = f"{scheme}://{_authority(host, port, values)}"
            self.target = "/".join([_segment(it, values) if _SLOT in it else it for it in segments])
        except ValueError as error:
            raise ActionError(f"the URL '{template}' {error}", retry=False) from None
        if search or query:
            search = "&".join(filter(None, (_fill(search, values), form(query))))
            self.target += f"?{search}" if search else ""

    def __str__(self) -> str:
        text = str(self._template)
        added = "&".join(f"{name}={value}" for name, value in _fields(self._query))
        return f"{text}{'&' if '?' in text else '?'}{added}" if added else text

    def decode(self, text: str) -> str:
        """Put this URL's values back as they were given, in text that may quote them encoded."""
        values = [*self._values, *(value for _, value in _fields(self._query))]
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(_encode(value), value)
        return text


def form(fields: Mapping[str, Any]) -> str:
    """Encode a query or a form."""
    return "&".join([f"{_encode(name)}={_encode(value)}" for name, value in _fields(fields)])


def escape(url: str) -> str:
    """Encode only what a URL cannot hold, such as a space. A signed URL stays as it is."""
    return _NEEDS_ESCAPE.sub(lambda found: _encode(found[0]), url)


def _encode(value: str) -> str:
    if value.isascii() and value.isalnum():
        return value
    return quote(value, safe="", errors="surrogateescape")


def _fields(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, given in fields.items():
        values = given if isinstance(given, list) else [given]
        for value in values:
            if value is not None:
                yield name, as_text(value)


def _take_values_out(template: Template) -> tuple[str, list[str]]:
    """Return the text with a slot for each value, and the values. One at the start is a URL."""
    skeleton, values = "", []
    for index, part in enumerate(template.parts):
        text = part if isinstance(part, str) else as_text(part.value)
        if index == 0 or isinstance(part, str):
            skeleton += text.replace(_SLOT, "%00")
        else:
            skeleton += _SLOT
            values.append(text)
    return skeleton.strip(), values


@lru_cache(maxsize=64)
def _split(skeleton: str) -> tuple[str, str, str, str, list[str], str]:
    """Return the scheme, login, host, port, path segments and query. A loop's items share them."""
    if not (parts := _PARTS.match(skeleton)):
        raise ValueError("does not start with http:// or https://.")
    scheme, login, host, port, path, query = parts.groups("")
    # A value may be the whole host, the whole port, or part of a subdomain: eu-{{ n }}.shop.com
    domain = host.rpartition(_SLOT)[2]
    is_safe = host in (domain, _SLOT) or domain.startswith(".") or domain.count(".") > 1
    if not is_safe or (_SLOT in port and port != f":{_SLOT}"):
        raise ValueError(
            "has a value that would extend its host. Put a / before the value, "
            "or mark it | trusted if that is meant."
        )
    return scheme, login, host, port, escape(path).split("/"), escape(query)


def _authority(host: str, port: str, values: Iterator[str]) -> str:
    whole = (next(values) if host == _SLOT else _fill(host, values)) + _fill(port, values)
    if not _is_host(whole):
        raise ValueError("has no valid host and port. A value cannot put anything else there.")
    return whole


@lru_cache(maxsize=64)
def _is_host(text: str) -> bool:
    return bool(_HOST.fullmatch(text))


def _segment(skeleton: str, values: Iterator[str]) -> str:
    segment = _fill(skeleton, values)
    if not segment:
        raise ValueError(
            "has an empty value as a whole segment of its path, and so would name something else. "
            "Mend the value, or mark it | trusted if it may be empty."
        )
    # Some servers decode a slash first, and so would take ..%2F for ../
    if "." in segment and (segment == "." or ".." in re.split(r"[/\\]", unquote(segment))):
        raise ValueError("has a value that would climb its path. Mend the value.")
    return segment


def _fill(skeleton: str, values: Iterator[str]) -> str:
    # What `_encode` returns has no slot in it.
    while _SLOT in skeleton:
        skeleton = skeleton.replace(_SLOT, _encode(next(values)), 1)
    return skeleton
