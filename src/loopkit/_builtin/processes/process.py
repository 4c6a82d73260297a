"""One child process, watched from the event loop without signal handlers."""

import asyncio
import math
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO

_CHUNK = 65536
_CHUNKS_IN_LARGEST_PIPE = 16
_SECONDS_UNWATCHED = 0.003


class Process:
    """A child that leads a process group. `stdout` and `stderr` collect what it writes to pipes.

    `exit_code` is None until the child has been reaped, and negative if a signal ended it.
    `on_gone` is called once, when nothing is left of the group, and `closed` is then set.
    A stream that has passed `limit` bytes collects no more. `on_stderr` takes that stream instead.
    """

    def __init__(
        self, popen: subprocess.Popen[bytes], on_gone: Callable[["Process"], None]
    ) -> None:
        self.group = popen.pid
        self.exit_code: int | None = None
        self.stdout = bytearray()
        self.stderr = bytearray()
        self.limit = math.inf
        self.on_stderr: Callable[[bytes], None] | None = None
        self.closed = asyncio.Event()
        self._popen = popen
        self._on_gone = on_gone
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[memoryview] = deque()
        self._changed = asyncio.Event()
        self._killed = self._terminated = False
        pipes = ((popen.stdout, self.stdout), (popen.stderr, self.stderr))
        self._outputs = {pipe: collected for pipe, collected in pipes if pipe}
        for pipe in self._outputs:
            os.set_blocking(pipe.fileno(), False)
        # A quick command's output fits in its pipes, so it is spared the cost of watching them.
        self._watching: asyncio.TimerHandle | None = self._loop.call_later(
            _SECONDS_UNWATCHED, self._watch_outputs
        )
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
        if self._popen.stdin.closed:
            return
        descriptor, unsent = self._popen.stdin.fileno(), self._unsent
        unsent.append(memoryview(data))

        def write() -> None:
            try:
                unsent[0] = unsent[0][os.write(descriptor, unsent[0]) :]
            except BlockingIOError:
                return
            except BrokenPipeError:  # A command is free to leave its input unread.
                unsent.clear()
            if unsent and not unsent[0]:
                unsent.popleft()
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

    def receive_waiting(self) -> None:
        """Collect what is in the pipes now. A background process may hold them open for ever."""
        for pipe in list(self._outputs):
            for _ in range(_CHUNKS_IN_LARGEST_PIPE):
                if not self._receive(pipe):
                    break

    def terminate(self) -> None:
        """Ask the whole group to end, once."""
        if not self._terminated:
            self._terminated = True
            self._signal_group(signal.SIGTERM)
            self._signal_group(signal.SIGCONT)  # A stopped process would not act on it.

    def kill(self) -> None:
        """End the whole group at once. The child is reaped in the background."""
        self._killed = True
        self._signal_group(signal.SIGKILL)
        if self.exit_code is not None:
            self.receive_waiting()
            self.close()

    def has_group(self) -> bool:
        """Return whether any process is left of the group, if only a zombie."""
        return self._signal_group(0)

    def describe_end(self) -> str:
        """Return how the child ended, as the rest of a sentence about it."""
        assert self.exit_code is not None
        if self.exit_code >= 0:
            return f"ended with exit code {self.exit_code}"
        names = {known.value: known.name for known in signal.Signals}
        return f"was killed by {names.get(-self.exit_code, f'signal {-self.exit_code}')}"

    def close(self) -> None:
        """Stop watching, and close every open file."""
        if not self.closed.is_set():
            self.closed.set()
            self._close_pidfd()
            self.close_input()
            for pipe in list(self._outputs):
                self._close_output(pipe)
            if self._watching:
                self._watching.cancel()
            self._on_gone(self)

    def _watch_outputs(self) -> None:
        self._watching = None
        for pipe in self._outputs:
            self._loop.add_reader(pipe.fileno(), self._receive, pipe)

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
        elif self.on_stderr and pipe is self._popen.stderr:
            self.on_stderr(chunk)
        # What a background process writes after the child's own end is dropped.
        elif (self.exit_code is None or self._terminated) and len(
            self._outputs[pipe]
        ) <= self.limit:
            self._outputs[pipe] += chunk
            self._changed.set()
        return len(chunk) == _CHUNK

    def _reap(self) -> None:
        self.receive_waiting()
        self._close_pidfd()
        self.close_input()
        self.exit_code = self._popen.wait()
        self._changed.set()
        self._close_when_group_is_empty()

    def _close_when_group_is_empty(self) -> None:
        # An empty group's number may go to a stranger, so it must be forgotten before a kill.
        if not self._killed and self.has_group():
            self._loop.call_later(1, self._close_when_group_is_empty)
        else:
            self.close()

    def _signal_group(self, number: int) -> bool:
        """Return whether the group is still there to take the signal."""
        if not self.closed.is_set():
            # macOS gives PermissionError for a group that is dying.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, number)
                return True
        return False

    def _close_output(self, pipe: IO[bytes]) -> None:
        if self._watching is None:
            self._loop.remove_reader(pipe.fileno())
        del self._outputs[pipe]
        pipe.close()

    def _close_pidfd(self) -> None:
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
