"""Asks the runs that are running how they are doing, without waiting long for any."""

import threading
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from loopkit._cli.follower import Follower
from loopkit._cli.page.view import statuses_of
from loopkit._display.loops import figures
from loopkit._language.policy import Rate
from loopkit._runtime import mailbox
from loopkit._work.run import LoopSnapshot

_SECONDS_FOR_AN_ANSWER = 0.15
_SECONDS_REMEMBERED = 30


class LoopPulse(NamedTuple):
    total: int | None
    statuses: dict[str, int]
    #: Its rate, the time left and so on, as the terminal spells them.
    figures: dict[str, str]
    snapshot: LoopSnapshot


class Pulse:
    """What one run has said last. `loops` are by their paths."""

    def __init__(self, folder: Path) -> None:
        self.loops: dict[str, LoopPulse] = {}
        self.notes: list[str] = []
        self.asked = time.monotonic()
        self._folder, self._follower = folder, Follower()
        self._thread: threading.Thread | None = None

    def ask(self) -> threading.Thread:
        self.asked = time.monotonic()
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._listen, daemon=True)
            self._thread.start()
        return self._thread

    def _listen(self) -> None:
        try:
            answer = mailbox.send(self._folder, {"command": mailbox.PROGRESS})
        except mailbox.NoAnswer:
            self.loops, self.notes = {}, ["Its process does not answer. It may be stopped."]
        except OSError as error:
            self.loops, self.notes = {}, [f"Its process cannot be asked: {error.strerror}."]
        else:
            self._hear(answer or {"loops": [], "holds": [], "awaits_input": False})

    def _hear(self, answer: dict[str, Any]) -> None:
        self._follower.hear(answer)
        readings, loops = {it.step: it for it in self._follower.loops.active(time.monotonic())}, {}
        for name, _, (path, parallel, rate, items) in answer["loops"]:
            if reading := readings.get(name):
                statuses = statuses_of(asdict(reading.progress), "running")
                snapshot = LoopSnapshot(path, parallel, rate and Rate(*rate), items)
                loops[path] = LoopPulse(
                    reading.progress.total, statuses, figures(reading), snapshot
                )
        waits = ["It has stopped, and keeps the rest of its piped input."] * answer["awaits_input"]
        self.loops, self.notes = loops, [*answer["holds"], *waits]


class Pulses:
    def __init__(self) -> None:
        self._pulses: dict[tuple[Path, int], Pulse] = {}
        self._lock = threading.Lock()

    def take(self, runs: Iterable[tuple[Path, int]]) -> list[Pulse]:
        """A run is given with its count of starts, since each process has a rate of its own."""
        with self._lock:
            since = time.monotonic() - _SECONDS_REMEMBERED
            self._pulses = {run: it for run, it in self._pulses.items() if it.asked > since}
            pulses = [self._pulses.setdefault(run, Pulse(run[0])) for run in runs]
            threads = [pulse.ask() for pulse in pulses]
        end = time.monotonic() + _SECONDS_FOR_AN_ANSWER
        for thread in threads:
            thread.join(max(end - time.monotonic(), 0))
        return pulses
