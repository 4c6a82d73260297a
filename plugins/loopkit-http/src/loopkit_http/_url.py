"""Builds a URL in which each value stays in the place that the author gave it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from loopkit import ActionError, Template, as_text

# Holds a value's place while the literal text is split, so that no value can move a boundary.
_SLOT = "\0"

_PARTS = re.compile(
    r"(?P<scheme>https?)://(?:(?P<login>[^/?#]*)@)?"
    r"(?P<host>\[[^/?#\]]*\]|[^/?#:]*)(?P<port>[^/?#]*)(?P<path>[^?#]*)\??(?P<query>[^#]*)",
    re.IGNORECASE,
)
_HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?")
_NEEDS_ESCAPE = re.compile(r"[^\w.~!$&'()*+,;=:@/?#%\[\]\0-]+", re.ASCII)


class Url:
    """The attributes are encoded, for sending. `target` is the path and the query.

    `str()` is for messages, and encodes nothing, since loopkit knows a secret only as it was given.
    """

    def __init__(self, template: Template, query: Mapping[str, Any]) -> None:
        self._template, self._query = template, query
        skeleton, self._values = _take_values_out(template)
        parts = _PARTS.match(skeleton)
        if parts is None:
            self._refuse("does not start with http:// or https://.")
        values = iter(self._values)
        self.user, _, self.password = _fill(parts["login"] or "", values).partition(":")
        self.origin = f"{parts['scheme']}://{self._host(parts['host'], parts['port'], values)}"
        path = self._path(escape(parts["path"]), values)
        search = "&".join(filter(None, (_fill(escape(parts["query"]), values), form(query))))
        self.target = f"{path}?{search}" if search else path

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

    def _host(self, host: str, port: str, values: Iterator[str]) -> str:
        # A value may be the whole host, the whole port, or part of a subdomain: eu-{{ n }}.shop.com
        domain = host.rpartition(_SLOT)[2]
        is_safe = host in (domain, _SLOT) or domain.startswith(".") or domain.count(".") > 1
        if not is_safe or (_SLOT in port and port != f":{_SLOT}"):
            self._refuse(
                "has a value that would extend its host. Put a / before the value, "
                "or mark it | trusted if that is meant."
            )
        whole = next(values) if host == _SLOT else _fill(host, values)
        if not _HOST.fullmatch(whole := whole + _fill(port, values)):
            self._refuse("has no valid host and port. A value cannot put anything else there.")
        return whole

    def _path(self, path: str, values: Iterator[str]) -> str:
        segments = path.split("/")
        for index, segment in enumerate(segments):
            if _SLOT in segment:
                segments[index] = segment = _fill(segment, values)
                # Some servers decode a slash first, and so would take ..%2F for ../
                if segment == "." or ".." in unquote(segment).replace("\\", "/").split("/"):
                    self._refuse("has a value that would climb its path. Mend the value.")
        return "/".join(segments)

    def _refuse(self, cause: str) -> NoReturn:
        raise ActionError(f"the URL '{self._template}' {cause}", retry=False)


def form(fields: Mapping[str, Any]) -> str:
    """Encode a query or a form."""
    return "&".join([f"{_encode(name)}={_encode(value)}" for name, value in _fields(fields)])


def escape(url: str) -> str:
    """Encode only what a URL cannot hold, such as a space. A signed URL stays as it is."""
    return _NEEDS_ESCAPE.sub(lambda found: _encode(found[0]), url)


def _encode(value: str) -> str:
    return quote(value, safe="", errors="surrogateescape")


def _fields(fields: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, given in fields.items():
        for value in given if isinstance(given, list) else [given]:
            if value is not None:
                yield name, as_text(value)


def _take_values_out(template: Template) -> tuple[str, list[str]]:
    """Give the text with a slot for each value, and the values. One at the start is a URL."""
    skeleton, values = "", []
    for index, part in enumerate(template.parts):
        text = part if isinstance(part, str) else as_text(part.value)
        if index == 0 or isinstance(part, str):
            skeleton += text.replace(_SLOT, "%00")
        else:
            skeleton += _SLOT
            values.append(text)
    return skeleton.strip(), values


def _fill(skeleton: str, values: Iterator[str]) -> str:
    text, *literals = skeleton.split(_SLOT)
    for literal in literals:
        text += _encode(next(values)) + literal
    return text
