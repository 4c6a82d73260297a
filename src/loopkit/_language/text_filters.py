"""The filters that take text apart, or encode it."""

import base64
import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any

from loopkit._language.errors import suggest
from loopkit._language.values import as_text, brief, to_json

_ALGORITHMS = sorted(it for it in hashlib.algorithms_guaranteed if not it.startswith("shake"))
_GROUP = re.compile(r"\\(\d+)|\\g<(\w+)>")


def _as_typed(text: str, groups: int) -> str:
    """Undo what Jinja makes of `\\b` and `\\1` in quotes, where they were meant for the pattern."""
    return text.translate({n: f"\\{n}" for n in range(1, min(groups, 7) + 1)} | {8: r"\b"})


def _compiled(pattern: Any, ignorecase: bool, multiline: bool) -> re.Pattern[str]:
    flags = re.IGNORECASE * ignorecase | re.MULTILINE * multiline
    try:
        return re.compile(_as_typed(as_text(pattern), re.compile(as_text(pattern)).groups), flags)
    except re.error as error:
        raise ValueError(f"{brief(pattern)} is not a regular expression: {error}.") from None


def _regex_search(
    value: Any, pattern: Any, *groups: int | str, ignorecase: bool = False, multiline: bool = False
) -> Any:
    compiled = _compiled(pattern, ignorecase, multiline)
    if not (found := compiled.search(as_text(value))):
        return None
    picked = []
    for group in groups:
        spelt = _GROUP.fullmatch(_as_typed(str(group), compiled.groups))
        name = spelt[1] or spelt[2] if spelt else str(group)
        try:
            picked.append(found[int(name) if name.isdecimal() else name])
        except IndexError:
            raise ValueError(f"the pattern {brief(pattern)} has no group {name!r}.") from None
    return picked if groups else found[0]


def _regex_replace(
    value: Any,
    pattern: Any,
    replacement: Any = "",
    ignorecase: bool = False,
    multiline: bool = False,
    count: int = 0,
) -> str:
    compiled = _compiled(pattern, ignorecase, multiline)
    try:
        return compiled.sub(_as_typed(as_text(replacement), compiled.groups), as_text(value), count)
    except (re.error, IndexError) as error:
        raise ValueError(f"{brief(replacement)} cannot be the replacement: {error}.") from None


def _as_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else as_text(value).encode(errors="surrogateescape")


def _hash(value: Any, algorithm: str = "sha256") -> str:
    if algorithm not in _ALGORITHMS:
        raise ValueError(f"there is no hash {brief(algorithm)}.{suggest(algorithm, _ALGORITHMS)}")
    if isinstance(value, Mapping | list):
        value = to_json(value, ensure_ascii=False, sort_keys=True)
    return hashlib.new(algorithm, _as_bytes(value), usedforsecurity=False).hexdigest()


def _split_path(path: Any) -> tuple[str, str]:
    """Return what the commands `dirname` and `basename` print."""
    text = os.fsdecode(path) if isinstance(path, bytes) else as_text(path)
    folder, name = posixpath.split(text.rstrip("/") or text)
    return folder or ".", name or text[:1]


TEXT_FILTERS: dict[str, Callable[..., Any]] = {
    "regex_search": _regex_search,
    "regex_replace": _regex_replace,
    "hash": _hash,
    "b64encode": lambda value: base64.b64encode(_as_bytes(value)).decode(),
    "dirname": lambda path: _split_path(path)[0],
    "basename": lambda path: _split_path(path)[1],
}
