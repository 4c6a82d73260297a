"""Sums up all the iterations of a loop, and chooses those that the page lists."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from loopkit._cli.report.causes import Causes
from loopkit._cli.report.charts import Histogram, Span, Timeline
from loopkit._cli.report.scan import IterationFacts
from loopkit._store.history import StoredRun

_SLOWEST = 10
_SAMPLE = 20

# The numbers in the loop's path, the position, the number, and the loop's path.
_Place = tuple[tuple[int, ...], int, int, str]


class Candidates:
    """The first `most` iterations of each status, in the order of their sources."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._places: defaultdict[str, list[_Place]] = defaultdict(list)

    def add(self, rows: list[IterationFacts]) -> None:
        loops = {row.loop for row in rows}
        numbers = {loop: tuple(map(int, loop.split(".")[2::2])) for loop in loops}
        for row in rows:
            self._places[row.status].append((numbers[row.loop], row.position, row.number, row.loop))
        for places in self._places.values():
            if len(places) > 2 * self._most:
                places.sort()
                del places[self._most :]

    def sample(self) -> Iterator[str]:
        """Give a few of each status, so that a flood of failures leaves something to compare."""
        for status in sorted(self._places, key=lambda status: status != "failure"):
            yield from _paths(heapq.nsmallest(_SAMPLE, self._places[status]))

    def with_status(self, *statuses: str) -> Iterator[str]:
        places = sorted(place for status in statuses for place in self._places[status])
        return _paths(places[: self._most])


def _paths(places: list[_Place]) -> Iterator[str]:
    return (f"{loop}.{number}" for _, _, number, loop in places)


class LoopSummary:
    """A loop inside another is summed up over all the times that it ran."""

    def __init__(self, run: StoredRun, now: float) -> None:
        self.causes = Causes(run.codec)
        self._run = run
        self._now = now
        self._statuses: Counter[str] = Counter()
        self._retried = 0
        self._timeline = Timeline()
        self._histogram = Histogram()
        self._slowest: list[Span] = []

    def add(self, rows: list[IterationFacts]) -> None:
        self._statuses.update([row.status for row in rows])
        self._retried += sum([row.attempts > 1 for row in rows])
        spans = [
            Span(row.started, self._end(row), row.status, row.loop, row.number)
            for row in rows
            if row.started and row.status != "skipped"
        ]
        finished = [span for span in spans if span.status in ("success", "failure")]
        self._timeline.add(spans)
        self._histogram.add(finished)
        self._slowest = heapq.nlargest(
            _SLOWEST, self._slowest + finished, key=lambda span: span.ended - span.started
        )
        for row in rows:
            if row.status == "failure":
                self.causes.add(row)

    def _end(self, row: IterationFacts) -> float:
        if row.status != "running":
            # The system's clock may have been set back meanwhile.
            return row.ended if row.ended > row.started else row.started
        return max(self._now, row.started) if self._run.is_live else row.started

    def highlights(self) -> Iterator[str]:
        """Give an example of each cause, and the slowest iterations."""
        yield from (cause.example for cause in self.causes.commonest().values())
        yield from (f"{span.loop}.{span.number}" for span in self._slowest)

    def describe(self, ids: dict[str, int]) -> dict[str, Any]:
        """`ids` numbers the iterations that the page lists."""
        timeline = self._timeline.describe()
        if timeline and (spans := self._timeline.spans):
            timeline["spans"] = [
                (
                    round(span.started, 6),
                    round(span.ended, 6),
                    self._run.status(span.status),
                    ids.get(f"{span.loop}.{span.number}"),
                )
                for span in sorted(spans)
            ]
        return {
            "statuses": {self._run.status(status): n for status, n in self._statuses.items()},
            "retried": self._retried,
            "timeline": timeline,
            "histogram": self._histogram.describe(),
            "causes": self.causes.describe(),
        }
