"""Ends requests whose connection has gone silent.

aiohttp's `sock_read` misses a server that stops taking a body, and its timers make each request
about 6% slower. Here one timer looks at all requests.
"""

import asyncio

from aiohttp import BytesPayload, ClientResponse
from aiohttp.abc import AbstractStreamWriter

_SECONDS_BETWEEN_CHECKS = 1
_UPLOAD_BYTES = 2**16


class IdleTimer:
    """Follows one request. A block under `timeout` raises `TimeoutError` after a silence."""

    def __init__(self, seconds: float, now: float) -> None:
        self.timeout = asyncio.Timeout(None)
        self.response: ClientResponse | None = None
        self.sent = 0
        self._seconds = seconds
        self._progress, self._quiet_since = 0, now

    def payload(self, body: bytes | None) -> bytes | BytesPayload | None:
        """Return what to send for a body, so that a slow upload is not taken for silence."""
        return _Upload(body, self) if body and len(body) > _UPLOAD_BYTES else body

    def check(self, now: float) -> None:
        progress = self.sent + (self.response.content.total_bytes + 1 if self.response else 0)
        if progress != self._progress or not self._is_waiting():
            self._progress, self._quiet_since = progress, now
        elif now - self._quiet_since >= self._seconds and not self.timeout.expired():
            self.timeout.reschedule(now)

    def _is_waiting(self) -> bool:
        """The server is not to blame while the answer waits for a slow file or pipe."""
        if self.response is None:
            return True
        transport = self.response.connection.transport if self.response.connection else None
        return transport is not None and transport.is_reading()


class IdleMonitor:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._watches: set[IdleTimer] = set()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, seconds: float) -> IdleTimer:
        self._watches.add(watch := IdleTimer(seconds, self._loop.time()))
        self._timer = self._timer or self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)
        return watch

    def remove(self, watch: IdleTimer) -> None:
        self._watches.remove(watch)

    def _check(self) -> None:
        self._timer = None
        if self._watches:
            self._timer = self._loop.call_later(_SECONDS_BETWEEN_CHECKS, self._check)
        for watch in self._watches:
            watch.check(self._loop.time())


class _Upload(BytesPayload):
    def __init__(self, body: bytes, watch: IdleTimer) -> None:
        super().__init__(body)
        self._body, self._watch = memoryview(body), watch

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        body = self._body[:content_length]
        for start in range(0, len(body), _UPLOAD_BYTES):
            await writer.write(piece := body[start : start + _UPLOAD_BYTES])
            self._watch.sent += len(piece)
