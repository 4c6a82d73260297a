"""Puts the style, the scripts and some data into one HTML file."""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

_SHARED = ("dom.js", "text.js", "charts.js", "details.js", "items.js", "run.js")
REPORT = (*_SHARED, "report.js")
LIVE = (*_SHARED, "runs.js", "actions.js", "live.js")


def to_json(value: Any) -> bytes:
    """Return JSON that is safe inside a `script` element, since it has no `<`."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    # Half of a character, as a file name may hold, becomes the JSON escape for itself.
    return text.replace("<", "\\u003c").encode(errors="backslashreplace")


def render(title: str, scripts: tuple[str, ...], data: bytes = b"null") -> bytes:
    """Only the live page may make a request, and only to its own server."""
    style, script = _asset("page.css"), "\n".join(map(_asset, scripts))
    page = Template(_asset("page.html")).substitute(
        title=escape(title),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        connect="self" if scripts is LIVE else "none",
        data=data.decode(),
    )
    return page.encode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"
