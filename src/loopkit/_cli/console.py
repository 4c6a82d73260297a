"""Shows a run on stderr as it goes."""

import sys
from collections.abc import Callable
from typing import Any

from loopkit._cli.text import printable
from loopkit._kernel.events import Event, Logged
from loopkit._store.history import RunResult


class Console:
    def __init__(self, is_quiet: bool = False, is_verbose: bool = False) -> None:
        self._is_quiet = is_quiet
        self._is_verbose = is_verbose
        self.listeners: dict[type[Event], Callable[[Any], None]] = {Logged: self._log}

    def _log(self, event: Logged) -> None:
        is_problem = event.level in ("warning", "error")
        if self._is_verbose or (not event.quiet and (is_problem or not self._is_quiet)):
            self.say(f"{event.level.upper()} {event.message}" if is_problem else event.message)

    def say(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def close(self, result: RunResult, resume_command: str | None) -> None:
        if result.status != "success" and resume_command:
            self.say(f"To go on from here: {resume_command}")
