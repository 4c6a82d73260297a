"""Ends process groups: SIGTERM, and SIGKILL for what is left 2 s later."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from loopkit._builtin.processes.process import Process

_SECONDS_TO_CLEAN_UP = 2
_SECONDS_TO_DIE = 5
_SECONDS_BETWEEN_LOOKS = 0.05


class Terminator:
    """One timer watches all the groups that are ending, since a look at them reads all of /proc."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[Process, float] = {}

    async def end(self, processes: Collection[Process]) -> None:
        """Return once their groups are gone. A cancellation is raised only then."""
        if not processes:
            return
        import anyio  # It takes a tenth of the start-up.

        now = self._loop.time()
        if not self._deadlines:  # Otherwise the timer is set already.
            self._loop.call_later(_SECONDS_BETWEEN_LOOKS, self._poll)
        for process in processes:
            process.terminate()
            self._deadlines.setdefault(process, now + _SECONDS_TO_CLEAN_UP)
        cancellation = None
        # A host that uses anyio would otherwise cancel the wait again in every turn.
        with anyio.CancelScope(shield=True):
            for process in processes:
                while not process.closed.is_set():
                    try:
                        await process.closed.wait()
                    except asyncio.CancelledError as error:
                        cancellation = error
        if cancellation:
            raise cancellation

    def _poll(self) -> None:
        self._deadlines = {it: at for it, at in self._deadlines.items() if not it.closed.is_set()}
        if not self._deadlines:
            return
        self._loop.call_later(_SECONDS_BETWEEN_LOOKS, self._poll)
        now, living = self._loop.time(), _living_groups()
        for process, deadline in self._deadlines.items():
            is_alive = process.group in living if living else process.has_group()
            if now >= deadline + _SECONDS_TO_DIE:  # It is stuck in the kernel, or is not ours.
                process.close()
            elif now >= deadline or not is_alive:
                process.kill()


def _living_groups() -> set[int]:
    """Return the groups that hold more than zombies, or none where there is no /proc.

    A signal cannot tell, and a container's first process may never reap the orphans.
    """
    groups = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # It has just ended.
            state, _, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                groups.add(int(group))
    return groups
