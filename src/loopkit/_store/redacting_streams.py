"""Masks the secrets in what Python code prints or logs, in a process that is loopkit's own."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def redacting_streams(mask: Callable[[str], str]) -> Iterator[None]:
    """Pass all text for stdout and stderr through `mask`."""
    with ExitStack() as exits:
        for stream in {sys.stdout, sys.stderr} - {None}:
            exits.enter_context(_masking(stream, mask))
        yield


@contextmanager
def _masking(stream: Any, mask: Callable[[str], str]) -> Iterator[None]:
    # The stream itself is changed, since a logging handler may hold it already.
    write, is_on = stream.write, True

    def masked(text: Any) -> int:
        write(mask(text) if is_on and isinstance(text, str) else text)
        return len(text)

    stream.write = masked
    try:
        yield
    finally:
        is_on = False
        if stream.write is masked:  # Else another run's is on top, and this one stays, unused.
            stream.write = write
