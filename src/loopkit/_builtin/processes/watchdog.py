"""Ends a run's process groups when the run itself has no chance to."""

import subprocess
from contextlib import suppress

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
        self._tell(_KILL_AT_EXIT)

    def add(self, group: int) -> None:
        self._tell(f"group_{group}=\n")

    def remove(self, group: int) -> None:
        self._tell(f"unset group_{group}\n")

    def close(self) -> None:
        with self._shell:
            self._shell.kill()

    def _tell(self, line: str) -> None:
        assert self._shell.stdin
        with suppress(BrokenPipeError):  # Someone ended it, and the run can do without.
            self._shell.stdin.write(line.encode())
