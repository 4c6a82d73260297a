"""Ends a run's process groups when the run itself has no chance to."""

import asyncio
import subprocess
from contextlib import suppress

_SECONDS_UNSAID = 0.1
_KILL_AT_EXIT = """
trap 'set | while IFS== read -r name rest; do
    case $name in group_*) kill -s KILL -- "-${name#group_}";; esac
done' EXIT
"""


class Watchdog:
    """A shell that kills the groups it knows when its input ends, as it does after `kill -9`.

    Without it, a resumed run would repeat a command while the first one is still at work.
    """

    def __init__(self) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
        self._unsaid = _KILL_AT_EXIT
        self._timer: asyncio.TimerHandle | None = None

    def add(self, group: int) -> None:
        self._unsaid += f"group_{group}=\n"
        self._tell()

    def remove(self, group: int) -> None:
        # Waking the shell costs a tenth of a short command, so this may go with the next `add`.
        self._unsaid += f"unset group_{group}\n"
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_SECONDS_UNSAID, self._tell)

    def close(self) -> None:
        self._tell()
        with self._shell:
            self._shell.kill()

    def _tell(self) -> None:
        if self._timer:
            self._timer.cancel()
        assert self._shell.stdin
        with suppress(BrokenPipeError):  # Someone ended it, and the run can do without.
            self._shell.stdin.write(self._unsaid.encode())
        self._unsaid, self._timer = "", None
