"""Fingerprints: short hashes of content, which are the same in every process.

A value is known by its data and types, a table by its rows and a file by its bytes. With a salt, a
fingerprint can be stored where the value itself must not be.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loopkit._language.errors import InputError
from loopkit._language.plain import plain
from loopkit._language.table import Table
from loopkit._store import scalars

SIMPLE = frozenset({str, int, float, bool, type(None)})

ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_LENGTH = 32


def fingerprint(value: Any, salt: str = "") -> str:
    """Hash a value as a journal would give it back, where a tuple is a list."""
    return hash_of(spelling(value, _as_stored), salt)


def hash_of(text: str, salt: str = "") -> str:
    return hashlib.sha256(f"{salt}{text}".encode()).hexdigest()[:_LENGTH]


def file_fingerprint(path: Path) -> str:
    """Raises `OSError`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def spelling(value: Any, spell_other: Callable[[Any], str]) -> str:
    """The order of a mapping makes no difference. `1`, `1.0`, `True` and `"1"` all differ."""
    kind = type(value)
    if kind in SIMPLE:
        return ascii(value)
    if kind is dict:
        pairs = [
            f"{ascii(key) if type(key) is str else spelling(key, spell_other)}:"
            f"{ascii(it) if type(it) in SIMPLE else spelling(it, spell_other)}"
            for key, it in value.items()
        ]
        pairs.sort()
        return f"{{{','.join(pairs)}}}"
    if kind is list:
        return f"[{','.join([spelling(it, spell_other) for it in value])}]"
    if kind is set or kind is frozenset:
        return f"set[{','.join(sorted([spelling(it, spell_other) for it in value]))}]"
    if isinstance(value, Table):
        rows = hashlib.sha256()
        for row in value:
            rows.update(f"{spelling(row, spell_other)}\n".encode())
        return f"table[{rows.hexdigest()}{'' if len(value) else ascii(value.columns)}]"
    return spell_other(value)


def _as_stored(value: Any) -> str:
    try:
        if type(simpler := plain(value)) is not type(value):
            return spelling(simpler, _as_stored)
    except InputError:
        return ascii(ADDRESS.sub("", repr(value)))
    # A moment is the same whatever its zone is called, so only the text counts.
    name, fields = scalars.spell(value)
    return f"{name}[{fields['text']!a}]"
