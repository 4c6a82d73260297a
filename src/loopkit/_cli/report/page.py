"""Puts a run's data, the style and the script into one HTML file."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from loopkit._cli.report.content import Content
from loopkit._store.history import StoredRun

_SCRIPTS = ("elements.js", "charts.js", "details.js", "iterations.js", "page.js")


def render(run: StoredRun, path: str) -> bytes:
    """Return the report of the run at `path`."""
    content = Content(run, path)
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        title=escape(f"{content.top['pipeline']} · {content.top['status']} · {run.id}{path}"),
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=content.as_json().decode(),
    )
    return page.encode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"
