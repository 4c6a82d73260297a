"""Child processes that belong to one run, watched from its event loop without signal handlers."""

import asyncio
import errno
import os
import resource
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any, Self, TypeVar

import anyio

import loopkit

_Started = TypeVar("_Started")

_CHUNK = 65536
_FILES_PER_PROCESS = 5  # It takes three or four, and the rest of the run needs some too.
_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.EAGAIN})
_SECONDS_BETWEEN_TRIES = 0.05
_TRIES_ALONE = 100
_SECONDS_TO_DIE = 5


class Process:
    """A child that leads a process group. `stdout` and `stderr` collect what it writes to pipes.

    `exit_code` is None until the child has been reaped, and negative if a signal ended it. The
    process is a member of `live` for as long as anything is left of its group.
    """

    def __init__(self, popen: subprocess.Popen[bytes], live: set["Process"]) -> None:
        self.exit_code: int | None = None
        self.stdout = bytearray()
        self.stderr = bytearray()
        self._popen = popen
        self._live = live
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._killed = False
        self._pidfd: int | None = None
        self._next_look: asyncio.TimerHandle | None = None
        pipes = ((popen.stdout, self.stdout), (popen.stderr, self.stderr))
        self._outputs = {pipe: collected for pipe, collected in pipes if pipe}
        for pipe in self._outputs:
            os.set_blocking(pipe.fileno(), False)
            self._loop.add_reader(pipe.fileno(), self._receive, pipe)
        live.add(self)
        self._watch()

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
        if self in self._live:
            self._signal_group(signal.SIGKILL)

    def close(self) -> None:
        """Stop watching, and give back every open file."""
        self._unwatch()
        self.close_input()
        for pipe in list(self._outputs):
            self._close_output(pipe)
        if self._next_look:
            self._next_look.cancel()
        self._live.discard(self)

    def _watch(self) -> None:
        def wait_on_thread() -> None:
            self._popen.wait()
            with suppress(RuntimeError):  # The event loop has closed.
                self._loop.call_soon_threadsafe(self._reap)

        try:
            self._pidfd = os.pidfd_open(self._popen.pid)
        except (AttributeError, OSError):  # Only Linux has it, and some sandboxes forbid it.
            threading.Thread(target=wait_on_thread, daemon=True).start()
        else:
            self._loop.add_reader(self._pidfd, self._reap)

    def _unwatch(self) -> None:
        if self._pidfd is not None:
            self._loop.remove_reader(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None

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

    def _close_output(self, pipe: IO[bytes]) -> None:
        self._loop.remove_reader(pipe.fileno())
        del self._outputs[pipe]
        pipe.close()

    def _reap(self) -> None:
        # The pipes are not read to their end: a background process may hold them for ever.
        # Sixteen chunks are the most that a pipe can be made to hold.
        for pipe in list(self._outputs):
            for _ in range(16):
                if not self._receive(pipe):
                    break
        self._unwatch()
        self.close_input()
        self.exit_code = self._popen.wait()
        self._changed.set()
        self._close_when_group_is_empty()

    def _close_when_group_is_empty(self) -> None:
        # An empty group's number may go to a stranger, so it must be forgotten before a kill.
        if not self._killed and self._signal_group(0):
            self._next_look = self._loop.call_later(1, self._close_when_group_is_empty)
        else:
            self.close()

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self._popen.pid, number)
        except (ProcessLookupError, PermissionError):  # macOS gives the second for a dying group.
            return False
        return True


class Processes:
    """Starts processes. Leaving it as a context manager kills all that is left of their groups.

    Hold one of `slots` while a process works, so that the limit on open files is not reached.
    """

    def __init__(self) -> None:
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if open_files == resource.RLIM_INFINITY:
            open_files = 2**20
        self.slots = asyncio.Semaphore(max(1, open_files // _FILES_PER_PROCESS))
        self._live: set[Process] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        remaining = list(self._live)
        for process in remaining:
            process.kill()
        try:
            with anyio.move_on_after(_SECONDS_TO_DIE, shield=True):
                for process in remaining:
                    await process.wait()
        finally:
            for process in remaining:
                process.close()

    def start(self, arguments: Sequence[str], **options: Any) -> Process:
        """Start a process. `options` are those of `subprocess.Popen`."""
        # In a mere group of its own, a child that asks the terminal for a password would be
        # stopped for ever. In a session of its own it has no terminal, and says so.
        popen = subprocess.Popen(arguments, bufsize=0, start_new_session=True, **options)
        return Process(popen, self._live)

    async def when_possible(self, start: Callable[[], _Started]) -> _Started:
        """Call `start`, again and again while the system is short of open files or processes."""
        tries_alone = 0
        while True:
            try:
                return start()
            except OSError as error:
                if error.errno not in _SHORTAGES:
                    raise
                if all(process.exit_code is not None for process in self._live):
                    tries_alone += 1
                if tries_alone > _TRIES_ALONE:
                    raise loopkit.ActionError(
                        f"cannot start a process: {error.strerror}. Lower 'parallel', or raise "
                        "the limits on open files and processes with ulimit."
                    ) from None
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)


def describe_end(exit_code: int) -> str:
    """Say how a process ended, as the rest of a sentence about it."""
    if exit_code >= 0:
        return f"ended with exit code {exit_code}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"
