"""Follows the counts of a run's loops, in memory that does not grow with their number."""

import math
import threading
from collections import deque
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from loopkit._display import text
from loopkit._events import LoopStarted, Progress

_FINISHED_KEPT = 10
_RATE_SECONDS = 20
_RATE_SAMPLES = 30


class Reading(NamedTuple):
    """A loop at one moment. For a nested step, it is the sum of `loops` runs of its loop."""

    step: str
    progress: Progress
    rate: float | None = None
    loops: int = 0

    @property
    def done(self) -> int:
        return self.progress.succeeded + self.progress.failed + self.progress.skipped

    @property
    def seconds_left(self) -> float | None:
        total = self.progress.total
        return max(total - self.done, 0) / self.rate if total and self.rate else None


class _TopLoop:
    def __init__(self, event: LoopStarted, now: float) -> None:
        self.step, self.progress, self.started = event.step, event.progress, now
        self._samples = deque([(now, Reading("", self.progress).done - self.progress.kept)])

    def read(self, now: float) -> Reading:
        """The rate is a recent one, and leaves out what a resume has only counted."""
        reading, samples = Reading(self.step, replace(self.progress)), self._samples
        worked = reading.done - reading.progress.kept
        if worked != samples[-1][1]:
            samples.append((now, worked))
        while len(samples) > _RATE_SAMPLES and now - samples[0][0] > _RATE_SECONDS:
            samples.popleft()
        (first, before), (last, _) = samples[0], samples[-1]
        if worked <= before or last <= first:
            return reading
        # Waiting for the next item lowers the rate only once it takes longer than usual.
        usual = (last - first) / (len(samples) - 1)
        return reading._replace(rate=(worked - before) / (max(last, now - usual) - first))


@dataclass
class _NestedLoops:
    """The runs of one nested loop step. Those that have finished are only a sum."""

    last_started: float = 0
    count: int = 0
    finished: Progress = field(default_factory=Progress)
    active: list[Progress] = field(default_factory=list)
    next_sweep: int = 0

    def add(self, progress: Progress, now: float) -> None:
        self.last_started, self.count = now, self.count + 1
        self.active.append(progress)
        if len(self.active) > self.next_sweep:
            loops, self.active = self.active, []
            for loop in loops:
                if loop.finished:
                    _add(self.finished, loop)
                else:
                    self.active.append(loop)
            self.next_sweep = 2 * len(self.active) + 16

    def read(self, step: str) -> Reading:
        total = replace(self.finished)
        for loop in self.active:
            _add(total, loop)
        return Reading(step, total, loops=self.count)


def _add(total: Progress, loop: Progress) -> None:
    total.total = (total.total or 0) + (loop.total or 0)
    total.started += loop.started
    total.succeeded += loop.succeeded
    total.failed += loop.failed
    total.skipped += loop.skipped
    total.kept += loop.kept
    total.retrying += loop.retrying


class Loops:
    """One thread may add loops while another reads. `forgotten` counts those that `all` lacks."""

    def __init__(self) -> None:
        self.forgotten = 0
        self._top: list[_TopLoop] = []
        self._nested: dict[str, _NestedLoops] = {}
        self._lock = threading.Lock()

    def add(self, event: LoopStarted, now: float) -> None:
        with self._lock:
            if event.nested:
                if event.step not in self._nested:
                    self._nested[event.step] = _NestedLoops()
                self._nested[event.step].add(event.progress, now)
                return
            if len(self._top) >= _FINISHED_KEPT:
                oldest = next((loop for loop in self._top if loop.progress.finished), None)
                if oldest:
                    self._top.remove(oldest)
                    self.forgotten += 1
            self._top.append(_TopLoop(event, now))

    def active(self, now: float) -> list[Reading]:
        """Return the loops that are running, and then those that have run within them."""
        with self._lock:
            top = [loop for loop in self._top if not loop.progress.finished]
            since = min((loop.started for loop in top), default=now)
            return [loop.read(now) for loop in top] + [
                loops.read(step)
                for step, loops in self._nested.items()
                if loops.last_started >= since or not all(it.finished for it in loops.active)
            ]

    def all(self) -> list[Reading]:
        with self._lock:
            top = [Reading(loop.step, loop.progress) for loop in self._top]
            return top + [loops.read(step) for step, loops in self._nested.items()]


def figures(reading: Reading) -> dict[str, str]:
    """Spell how many are done, failed and retrying, the rate, and the time left."""
    progress, rate, left = reading.progress, reading.rate, reading.seconds_left
    if reading.loops:
        done = f"{reading.done:,} done in {text.counted(reading.loops, 'nested loop')}"
    elif progress.total:
        done = f"{reading.done:,}/{progress.total:,} ({100 * reading.done // progress.total}%)"
    else:
        done = f"{reading.done:,} done"
    return {
        "done": done,
        "failed": f"{progress.failed:,} failed" if progress.failed else "",
        "retrying": f"{progress.retrying:,} retrying" if progress.retrying else "",
        "rate": _rate(rate) if rate else "",
        "left": f"{text.duration(math.ceil(left)).replace('.0 ', ' ')} left" if left else "",
    }


def _rate(per_second: float) -> str:
    units = ((per_second, "s"), (per_second * 60, "min"), (per_second * 3600, "h"))
    number, unit = next((it for it in units if it[0] >= 1), units[-1])
    return f"{number:,.{int(number < 10)}f}/{unit}"
