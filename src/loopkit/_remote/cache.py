"""How a worker gets at the caller's cache: the file itself on the same machine, else a copy."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from loopkit._store.cache import Cache
from loopkit._work.run import Run

COPY = ".loopkit.cache"
"""The entry of a bundle that holds the copy."""

MAX_COPY_BYTES = 64 * 1024 * 1024

TOO_LARGE = (
    f"the cache passes the limit of {MAX_COPY_BYTES >> 20} MB that a backend can send to another "
    "machine. Make room with loopkit prune --cache --older-than AGE, or run this loop locally."
)


def describe(run: Run, code_has_cache: bool) -> tuple[dict[str, Any], bytes | None]:
    """Return what the manifest says of the cache, and a copy if one is needed and can be sent."""
    cache, steps, copy = run.cache, run.loader.steps(), None
    is_unknown = any(it.child and it.child.name is None for it in steps)
    if run.loader.has_reuse or code_has_cache or is_unknown:
        copy = cache.copy(MAX_COPY_BYTES)
    return {"file": str(cache.file), "identity": _identity(cache.file), "salt": cache.salt}, copy


def _identity(file: Path) -> list[Any] | None:
    """SQLite cannot share a file between machines, even if both of them see it."""
    with suppress(OSError):
        if os.access(file, os.W_OK):
            return [os.uname().nodename, (status := file.stat()).st_dev, status.st_ino]
    return None


def open_on_worker(described: dict[str, Any], copy: Path) -> Cache | None:
    """`copy` is where the bundle's was unpacked. Returns None if there is no way to the cache."""
    file = Path(described["file"])
    if described["identity"] and described["identity"] == _identity(file):
        return Cache(file)
    if not copy.exists():
        return None
    cache = Cache(copy)
    cache.salt, cache.new = described["salt"], []
    return cache
