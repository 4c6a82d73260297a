"""Passes on what a worker prints, with secrets masked."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress

_SECONDS_HELD = 0.05
_MOST_BYTES_HELD = 8 * 2**20
_WRITTEN_AT_ONCE = 512  # A pipe may split a longer write.


class Output:
    """Holds text for a moment, and to the end of its line, so that a secret is masked whole."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self.mask = mask
        self._held = bytearray()
        self._timer: asyncio.TimerHandle | None = None

    def write(self, chunk: bytes) -> None:
        self._held += chunk
        if len(self._held) > _MOST_BYTES_HELD:
            self._print(self._end_of_lines() or len(self._held))
        elif self._timer is None or len(chunk) >= _WRITTEN_AT_ONCE:
            self._cancel_timer()
            self._timer = asyncio.get_running_loop().call_later(
                _SECONDS_HELD, lambda: self._print(self._end_of_lines())
            )

    def flush(self) -> None:
        self._print(len(self._held))

    def _end_of_lines(self) -> int:
        return max(self._held.rfind(b"\n"), self._held.rfind(b"\r")) + 1

    def _print(self, size: int) -> None:
        self._cancel_timer()
        if size:
            text = self.mask(self._held[:size].decode(errors="backslashreplace"))
            del self._held[:size]
            with suppress(OSError):  # No one reads it, which is no failure of the function.
                print(text, end="", file=sys.stderr, flush=True)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
