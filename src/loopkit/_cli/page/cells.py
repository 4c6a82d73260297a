"""Values of any size as text that is safe to read, and that fits the room that a row has."""

import re
from typing import Any

from loopkit._display.text import both_ends, counted, printable
from loopkit._language.table import Table
from loopkit._language.values import as_text
from loopkit._store.codec import Codec
from loopkit._store.rows import NULL

Cell = str | list[tuple[str, str]]
"""Text, or the names and values of a mapping."""

NAME_WIDTH = 80

_NARROWEST = 40
_MOST_LEVELS = 6

# A cookie is as good as a password, and loopkit is never told that it is a secret. It is found as
# a header's line, or as a key in JSON, which may be cut short.
_COOKIE_LINE = re.compile(r"(\bcookie: )(?:(?!\\[rn]).)+", re.IGNORECASE)
_TEXT = r'"(?:[^"\\]|\\.)*+"?'
_VALUE = rf'{_TEXT}|\[(?:{_TEXT}|[^"\]])*+\]?|\{{(?:{_TEXT}|[^"{{}}])*+\}}'
_COOKIE_KEY = re.compile(rf'("(?:set[-_])?cookies?":) ?(?:{_VALUE})', re.IGNORECASE)
_LEFT_OUT = "(left out)"


def cut(text: str, width: int) -> str:
    text = without_cookies(text[: width + 1])
    return printable(text if len(text) <= width else f"{text[: width - 1]}…")


def cut_message(text: str, width: int) -> str:
    return printable(both_ends(without_cookies(text), width))


def without_cookies(text: str) -> str:
    if "ookie" not in text and "OOKIE" not in text:
        return text
    return _COOKIE_LINE.sub(rf"\1{_LEFT_OUT}", _COOKIE_KEY.sub(rf'\1"{_LEFT_OUT}"', text))


def spell(codec: Codec, packed: str) -> Cell:
    """Return all of a stored value. Only `fit` makes it safe to show."""
    if packed in ("", NULL):
        return ""
    value = codec.unpack(packed)
    if value is None:
        return "(not recorded)"
    if not isinstance(value, dict) or not value:
        return as_text(_pruned(value))
    return [
        (as_text(name), _LEFT_OUT if _COOKIE_KEY.match(f'"{name}":""') else as_text(_pruned(entry)))
        for name, entry in value.items()
    ]


def lengths(cell: Cell) -> list[int]:
    return [len(cell)] if isinstance(cell, str) else [len(it) for pair in cell for it in pair]


def widest(sizes: list[int], room: int) -> int:
    """Return the width to which the longest of some texts must be cut for all to fit."""
    whole = room
    for place, size in enumerate(sorted(sizes) if sum(sizes) > room else ()):
        if size > (share := room // (len(sizes) - place)):
            return max(share, _NARROWEST)
        room -= size
    return whole


def fit(cell: Cell, width: int, room: int) -> Cell:
    """Cut each text to `width`. Fields are left out only if even that leaves no room for them."""
    if isinstance(cell, str):
        return cut(cell, width)
    fields: list[tuple[str, str]] = []
    for name, text in cell:
        room -= min(len(name), width) + min(len(text), width)
        if room < 0 and fields:
            return [*fields, ("…", f"{len(cell) - len(fields):,} more")]
        fields.append((cut(name, width), cut(text, width)))
    return fields


def cell(codec: Codec, packed: str, room: int) -> Cell:
    whole = spell(codec, packed)
    return fit(whole, widest(lengths(whole), room), room)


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
