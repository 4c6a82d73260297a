"""Spells the arguments of a function that is marked as a step, as a journal knows them.

Unlike in the cache, an instance counts by its class's name, so that an edit loses no work.
"""

from typing import Any

from loopkit._language.sandbox import MISSING
from loopkit._store.content import content_of
from loopkit._store.exact import Incomparable
from loopkit._store.fingerprint import SIMPLE, spelling


def spell(value: Any) -> str:
    """Raises `Incomparable`."""
    try:
        return ascii(value) if type(value) in SIMPLE else spelling(value, _other)
    except (RecursionError, ValueError):  # It holds itself, or is a number too long to print.
        raise Incomparable(type(value).__name__) from None


def _other(value: Any) -> str:
    if isinstance(value, type):
        return f"class[{value.__qualname__}]"
    if (content := content_of(value)) is MISSING:
        raise Incomparable(type(value).__name__)
    return f"<{type(value).__qualname__}{spelling(content, _other)}>"
