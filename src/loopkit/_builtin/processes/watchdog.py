"""Acts on a run's process groups when the run itself cannot: it is killed, or stopped."""

import asyncio
import socket
import subprocess
from contextlib import suppress

_SECONDS_UNSAID = 0.1
# No SIGTERM first: a resume may start at once, and must not meet a command that is cleaning up.
_WATCHDOG = """
signal() {
    set | while IFS== read -r name rest; do
        case $name in group_*) kill -s "$1" -- "-${name#group_}";; esac
    done
}
trap 'signal KILL' EXIT
"""
# SIGSTOP, since the system ignores SIGTSTP for a group in a session of its own.
_LISTENER = """
trap '' HUP INT QUIT TERM
trap 'echo signal STOP; echo >&0; again=yes' TSTP TTIN TTOU
echo >&0
again=yes
while [ "$again" ]; do again=; read -r line; done
"""


class Watchdog:
    """A shell that kills the groups it knows when its input ends, as it does after `kill -9`.

    Without it, a resumed run would repeat a command while the first one is still at work.

    A second shell, the listener, stays in this process's group, and so gets Ctrl-Z without a
    signal handler here. It tells the watchdog to stop the groups, and leaves this process a note.
    To read the note is to be running again, or never to have stopped, so the groups then continue.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._shell = subprocess.Popen(
            ["/bin/sh"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
        self._unsent = _WATCHDOG
        self._timer: asyncio.TimerHandle | None = None
        self._flush()
        self._notes, theirs = socket.socketpair()
        with theirs:
            self._listener = subprocess.Popen(
                ["/bin/sh", "-c", _LISTENER],
                stdin=theirs.fileno(),
                stdout=self._shell.stdin,
                stderr=subprocess.DEVNULL,
                env={},
            )
        self._notes.recv(1)  # Its traps are set.
        self._loop.add_reader(self._notes, self._continue_groups)

    def add(self, group: int) -> None:
        self._unsent += f"group_{group}=\n"
        self._flush()

    def remove(self, group: int) -> None:
        # Waking the shell costs a tenth of a short command, so this may go with the next `add`.
        self._send_soon(f"unset group_{group}\n")

    def close(self) -> None:
        self._flush()
        self._loop.remove_reader(self._notes)
        with self._shell, self._listener, self._notes:
            self._listener.kill()
            self._shell.kill()

    def _continue_groups(self) -> None:
        if not self._notes.recv(1):  # Someone ended the listener.
            self._loop.remove_reader(self._notes)
        # Not at once: the listener's note can come just before this process's own signal.
        self._send_soon("signal CONT\n")

    def _send_soon(self, line: str) -> None:
        self._unsent += line
        if self._timer is None:
            self._timer = self._loop.call_later(_SECONDS_UNSAID, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        assert self._shell.stdin
        with suppress(BrokenPipeError):  # Someone ended it, and the run can do without.
            self._shell.stdin.write(self._unsent.encode())
        self._unsent, self._timer = "", None
