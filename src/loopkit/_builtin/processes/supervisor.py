"""Starts a run's processes as the system has room for them, and ends them with the run."""

import asyncio
import errno
import resource
import subprocess
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

import loopkit
from loopkit._builtin.processes.process import Process
from loopkit._builtin.processes.termination import Terminator
from loopkit._builtin.processes.watchdog import Watchdog

_FILES_PER_PROCESS = 5  # It takes three or four, and the rest of the run needs some too.
_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.EAGAIN})
_SECONDS_BETWEEN_TRIES = 0.05
_TRIES_ALONE = 100


class Supervisor:
    """A resource of the run. Leaving it ends all that is left of its processes' groups."""

    def __init__(self) -> None:
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if open_files == resource.RLIM_INFINITY:
            open_files = 2**20
        self._slots = asyncio.Semaphore(max(1, open_files // _FILES_PER_PROCESS))
        self._in_use = 0
        self._live: set[Process] = set()
        self._terminator = Terminator()

    async def __aenter__(self) -> Self:
        self._watchdog = Watchdog()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._terminator.end(list(self._live))
        finally:
            self._watchdog.close()

    def start(self, arguments: Sequence[str], **options: Any) -> Process:
        """Start a process. `options` are those of `subprocess.Popen`."""
        # In a mere group of its own, a child that asks the terminal for a password would be
        # stopped for ever. In a session of its own it has no terminal, and says so.
        popen = subprocess.Popen(arguments, bufsize=0, start_new_session=True, **options)
        # A kill -9 before this line spares the child. For the child to report itself takes a
        # `preexec_fn`, which is slow, and unsafe beside threads.
        self._watchdog.add(popen.pid)
        process = Process(popen, self._forget)
        self._live.add(process)
        return process

    @asynccontextmanager
    async def use(self, obtain: Callable[[], Process]) -> AsyncIterator[Process]:
        """Wait for room, and `obtain` a process. If the block is cut short, end its group."""
        async with self._slots:
            process = await self._retry_on_shortage(obtain)
            self._in_use += 1
            try:
                yield process
            except BaseException:
                await self._terminator.end([process])
                raise
            finally:
                self._in_use -= 1

    async def _retry_on_shortage(self, obtain: Callable[[], Process]) -> Process:
        tries_alone = 0
        while True:
            try:
                return obtain()
            except OSError as error:
                if error.errno not in _SHORTAGES:
                    raise
                tries_alone += not self._in_use
                if tries_alone > _TRIES_ALONE:
                    raise loopkit.ActionError(
                        f"cannot start a process: {error.strerror}. Lower 'parallel', or raise "
                        "the limits on open files and processes with ulimit."
                    ) from None
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    def _forget(self, process: Process) -> None:
        self._live.remove(process)
        self._watchdog.remove(process.group)
