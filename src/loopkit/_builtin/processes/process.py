"""One child process, watched from the event loop without signal handlers."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

_CHUNK = 65536
_CHUNKS_IN_LARGEST_PIPE = 16


class Process:
    """A child that leads a process group. `stdout` and `stderr` collect what it writes to pipes.

    `exit_code` is None until the child has been reaped, and negative if a signal ended it.
    `on_gone` is called once, when nothing is left of the group.
    """

    def __init__(
        self, popen: subprocess.Popen[bytes], on_gone: Callable[["Process"], None]
    ) -> None:
        self.group = popen.pid
        self.exit_code: int | None = None
        self.stdout = bytearray()
        self.stderr = bytearray()
        self._popen = popen
        self._on_gone = on_gone
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._killed = self._closed = False
        pipes = ((popen.stdout, self.stdout), (popen.stderr, self.stderr))
        self._outputs = {pipe: collected for pipe, collected in pipes if pipe}
        for pipe in self._outputs:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._receive, pipe)
        self._pidfd: int | None = None
        try:
            self._pidfd = os.pidfd_open(popen.pid)
        except (AttributeError, OSError):  # Only Linux has it, and some sandboxes forbid it.
            threading.Thread(target=self._wait_on_thread, daemon=True).start()
        else:
            self._loop.add_reader(self._pidfd, self._reap)

    async def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait for the child to end, or for output that makes `until` true."""
        while self.exit_code is None and not until():
            self._changed.clear()
            await self._changed.wait()

    def send(self, data: bytes, *, last: bool = False) -> None:
        """Feed `data` to the child as fast as it reads. With `last`, its input then ends."""
        assert self._popen.stdin
        descriptor = self._popen.stdin.fileno()
        unsent = memoryview(data)

        def write() -> None:
            nonlocal unsent
            try:
                unsent = unsent[os.write(descriptor, unsent) :]
            except BlockingIOError:
                return
            except BrokenPipeError:  # A command is free to leave its input unread.
                unsent = unsent[:0]
            if not unsent:
                self._loop.remove_writer(descriptor)
                if last:
                    self.close_input()

        os.set_blocking(descriptor, False)
        self._loop.add_writer(descriptor, write)

    def close_input(self) -> None:
        """End the child's input, and drop what it has not been sent yet."""
        if (pipe := self._popen.stdin) and not pipe.closed:
            self._loop.remove_writer(pipe.fileno())
            pipe.close()

    def kill(self) -> None:
        """End the whole group at once. The child is reaped in the background."""
        self._killed = True
        self._signal_group(signal.SIGKILL)

    def describe_end(self) -> str:
        """Say how the child ended, as the rest of a sentence about it."""
        assert self.exit_code is not None
        if self.exit_code >= 0:
            return f"ended with exit code {self.exit_code}"
        names = {known.value: known.name for known in signal.Signals}
        return f"was killed by {names.get(-self.exit_code, f'signal {-self.exit_code}')}"

    def close(self) -> None:
        """Stop watching, and give back every open file."""
        if not self._closed:
            self._closed = True
            self._close_pidfd()
            self.close_input()
            for pipe in list(self._outputs):
                self._close_output(pipe)
            self._on_gone(self)

    def _wait_on_thread(self) -> None:
        self._popen.wait()
        with suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self._reap)

    def _receive(self, pipe: IO[bytes]) -> bool:
        """Read once, and say whether more may be waiting."""
        try:
            chunk = os.read(pipe.fileno(), _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self._close_output(pipe)
        elif self.exit_code is None:  # Later output is from a background process, and is dropped.
            self._outputs[pipe] += chunk
            self._changed.set()
        return len(chunk) == _CHUNK

    def _reap(self) -> None:
        # The pipes are not read to their end: a background process may hold them for ever.
        for pipe in list(self._outputs):
            for _ in range(_CHUNKS_IN_LARGEST_PIPE):
                if not self._receive(pipe):
                    break
        self._close_pidfd()
        self.close_input()
        self.exit_code = self._popen.wait()
        self._changed.set()
        self._close_when_group_is_empty()

    def _close_when_group_is_empty(self) -> None:
        # An empty group's number may go to a stranger, so it must be forgotten before a kill.
        if not self._killed and self._signal_group(0):
            self._loop.call_later(1, self._close_when_group_is_empty)
        else:
            self.close()

    def _signal_group(self, number: int) -> bool:
        """Say whether the group is still there to take the signal."""
        if not self._closed:
            # macOS gives PermissionError for a group that is dying.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, number)
                return True
        return False

    def _close_output(self, pipe: IO[bytes]) -> None:
        self._loop.remove_reader(pipe.fileno())
        del self._outputs[pipe]
        pipe.close()

    def _close_pidfd(self) -> None:
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
