"""Values of any size as short text that is safe to read."""

import re
from itertools import islice
from typing import Any

from loopkit._cli.text import counted, printable
from loopkit._language.table import Table
from loopkit._language.values import as_text
from loopkit._store.codec import Codec
from loopkit._store.rows import NULL

Cell = str | list[tuple[str, str]]
"""Text, or the names and values of a mapping."""

NAME_WIDTH = 80
PACKED_WIDTH = 64_000
"""No more of a packed value is read. One that reaches this is shown as the start of its JSON."""

_MOST_FIELDS = 30
_MOST_LEVELS = 6

# A cookie is as good as a password, and loopkit is never told that it is a secret. It is found as
# a header's line, or as a key in JSON, which may be cut short.
_COOKIE_LINE = re.compile(r"(\bcookie: )(?:(?!\\[rn]).)+", re.IGNORECASE)
_TEXT = r'"(?:[^"\\]|\\.)*+"?'
_VALUE = rf'{_TEXT}|\[(?:{_TEXT}|[^"\]])*+\]?|\{{(?:{_TEXT}|[^"{{}}])*+\}}'
_COOKIE_KEY = re.compile(rf'("(?:set[-_])?cookies?":) ?(?:{_VALUE})', re.IGNORECASE)
_LEFT_OUT = "(left out)"


def cut(text: str, width: int) -> str:
    text = printable(text[: width + 1])
    if "ookie" in text or "OOKIE" in text:
        text = _COOKIE_LINE.sub(rf"\1{_LEFT_OUT}", _without_cookies(text))
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _without_cookies(json_text: str) -> str:
    return _COOKIE_KEY.sub(rf'\1"{_LEFT_OUT}"', json_text)


def cell(codec: Codec, packed: str, width: int) -> Cell:
    if packed in ("", NULL):
        return ""
    if len(packed) >= PACKED_WIDTH:
        return cut(packed.removeprefix('"'), width)
    value = codec.unpack(packed)
    if value is None:
        return "(not recorded)"
    if not isinstance(value, dict) or not value:
        return cut(as_text(_pruned(value)), width)
    each, room = max(NAME_WIDTH, width // len(value)), 2 * width
    fields: list[tuple[str, str]] = []
    for name, entry in islice(value.items(), _MOST_FIELDS):
        entry = _LEFT_OUT if _COOKIE_KEY.match(f'"{name}":""') else entry
        fields.append((cut(as_text(name), NAME_WIDTH), cut(as_text(_pruned(entry)), each)))
        room -= sum(map(len, fields[-1]))
        if room <= 0:
            break
    more = len(value) - len(fields)
    return [*fields, ("…", f"{more:,} more")] if more else fields


def _pruned(value: Any, levels: int = _MOST_LEVELS) -> Any:
    """Name a table by its length, since spelling it out would read all of its rows."""
    if isinstance(value, Table):
        return f"a table of {counted(len(value), 'row')}"
    if not isinstance(value, dict | list):
        return value
    if not levels:
        return "…"
    if isinstance(value, dict):
        return {name: _pruned(entry, levels - 1) for name, entry in value.items()}
    return [_pruned(entry, levels - 1) for entry in value]
