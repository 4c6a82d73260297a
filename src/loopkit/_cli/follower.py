"""Follows a run of another process, by its answers."""

import time
from dataclasses import fields

from loopkit._display.loops import Loops
from loopkit._events import LoopStarted, Progress
from loopkit._runtime.mailbox import Message


class Follower:
    def __init__(self) -> None:
        self.loops = Loops()
        self.holds: list[str] = []
        self._running: dict[str, Progress] = {}

    def hear(self, answer: Message) -> bool:
        """Take in the run's progress, and say whether a loop has started."""
        now = {name: Progress(*counts) for name, counts, _ in answer["loops"]}
        self.holds[:], has_started = answer["holds"], not now.keys() <= self._running.keys()
        for name in self._running.keys() - now.keys():
            self._running.pop(name).finished = True
        for name, progress in now.items():
            if self._running.setdefault(name, progress) is progress:
                self.loops.add(LoopStarted("", name, progress, False, ""), time.monotonic())
            for field in fields(progress):
                setattr(self._running[name], field.name, getattr(progress, field.name))
        return has_started
