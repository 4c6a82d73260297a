"""Finds where a library's client is pointed, and as whom, which it mostly keeps private.

Beside those, it holds pools, counters and cookies that change with each call. Only their names tell
the two apart.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import GetSetDescriptorType, ModuleType
from typing import Any

from loopkit._store.content import fields_of

_TARGET = re.compile(
    r"(^|_)(url|uri|host|port|endpoint|dsn|conninfo|db|database|region|bucket|project|model"
    r"|user|auth|api_key|access_key|headers?|params)(_?name|_id)?$"
)
_NO_TARGET = re.compile(r"(^|_)(last|cache|max|limit)(_|$)")
# Each call of a step meets the same names again.
_names_a_target = lru_cache(maxsize=4096)(_TARGET.search)
_names_no_target = lru_cache(maxsize=4096)(_NO_TARGET.search)
# An upgrade changes these.
_OF_THE_LIBRARY = ("user-agent", "accept-encoding")
_PLAIN = (str, int, bytes)
# Further in are its open connections.
_DEPTH, _MOST_ENTRIES = 2, 100


def target_of(client: Any) -> str:
    """Return empty text for an object that shows none."""
    name = "url" if _is_url(client) else ""
    return ",".join(sorted({*_found_in(name, client, _DEPTH)}))


def _found_in(name: Any, value: Any, depth: int) -> Iterator[str]:
    if value is None or type(value) is bool or type(name) is not str or _names_no_target(name):
        return
    with suppress(Exception):  # It may be a proxy of something that has gone.
        if _names_a_target(name) and (text := _spell(value)):
            yield f"{name.lstrip('_')}={text}"
        elif type(value) is dict:
            if depth >= 0 and len(value) <= _MOST_ENTRIES:
                yield from (it for entry in [*value.items()] for it in _found_in(*entry, -1))
        elif depth > 0 and not isinstance(value, _PLAIN):
            for field in _attributes(value).items():
                yield from _found_in(*field, depth - 1)


def _is_url(value: Any) -> bool:
    return type(value).__name__.lower().endswith("url")


def _spell(value: Any) -> str:
    if isinstance(value, _PLAIN):
        return ascii(value)
    if _is_url(value):
        return ascii(str(value))
    if isinstance(value, tuple):
        return ",".join(map(_spell, value))
    if isinstance(value, Mapping) and len(value) <= _MOST_ENTRIES:
        own = ((str(key), it) for key, it in value.items() if isinstance(it, _PLAIN))
        return ",".join(f"{key!a}:{it!a}" for key, it in own if key.lower() not in _OF_THE_LIBRARY)
    return ""


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type | ModuleType):
        return {}
    found = fields_of(value)
    for name in _compiled_names(value.__class__):
        with suppress(Exception):  # It may have been closed.
            found[name] = getattr(value, name)
    return found


@lru_cache(maxsize=256)
def _compiled_names(kind: type) -> list[str]:
    """A class that is written in C has no fields to go through."""
    members = (it for base in kind.__mro__ for it in vars(base).items())
    return [k for k, it in members if type(it) is GetSetDescriptorType and _names_a_target(k)]
