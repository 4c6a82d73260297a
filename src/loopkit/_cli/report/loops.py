"""Sums up all the iterations of a loop, and chooses those that the page lists."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from loopkit._cli.causes import Cause, Causes
from loopkit._cli.report.cells import cut
from loopkit._cli.report.charts import Histogram, Timeline
from loopkit._store.history import StoredRun
from loopkit._store.rows import IterationRow
from loopkit._store.scan import ITEM_WIDTH, IterationFacts
from loopkit._store.secrets import leaves

_CAUSES_SHOWN, _CAUSE_WIDTH = 12, 300
_SLOWEST = 10
_SAMPLE = 20

# The numbers in the loop's path, the position, the number, and the loop's path.
_Place = tuple[tuple[int, ...], int, int, str]


class Candidates:
    """The first `most` iterations of each status, in the order of their sources."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._places: defaultdict[str, list[_Place]] = defaultdict(list)
        self._too_late: dict[str, _Place] = {}

    def add(self, rows: list[IterationFacts]) -> None:
        loops = {row.loop for row in rows}
        numbers = {loop: tuple(map(int, loop.split(".")[2::2])) for loop in loops}
        for row in rows:
            place = numbers[row.loop], row.position, row.number, row.loop
            if place <= self._too_late.get(row.status, place):
                self._places[row.status].append(place)
        for status, places in self._places.items():
            if len(places) > 2 * self._most:
                places.sort()
                self._too_late[status] = places[self._most]
                del places[self._most :]

    def sample(self) -> Iterator[str]:
        """Return a few of each status, so that a flood of failures leaves something to compare."""
        for status in sorted(self._places, key=lambda status: status != "failure"):
            yield from _paths(heapq.nsmallest(_SAMPLE, self._places[status]))

    def with_status(self, *statuses: str) -> Iterator[str]:
        places = sorted(place for status in statuses for place in self._places[status])
        return _paths(places[: self._most])


def _paths(places: list[_Place]) -> Iterator[str]:
    return (f"{loop}.{number}" for _, _, number, loop in places)


class LoopSummary:
    """A loop inside another is summed up over all the times that it ran."""

    def __init__(self, run: StoredRun) -> None:
        self._causes = Causes()
        self._run = run
        self._statuses: Counter[str] = Counter()
        self._retried = 0
        self._timeline = Timeline()
        self._histogram = Histogram()
        self._slowest: list[IterationFacts] = []

    def add(self, rows: list[IterationFacts]) -> None:
        self._statuses.update([row.status for row in rows])
        self._retried += sum([row.attempts > 1 for row in rows])
        spans = [row for row in rows if row.started and row.status != "skipped"]
        finished = [span for span in spans if span.status in ("success", "failure")]
        self._timeline.add(spans)
        self._histogram.add(finished)
        self._slowest = heapq.nlargest(
            _SLOWEST, self._slowest + finished, key=lambda span: span.ended - span.started
        )
        for row in rows:
            if row.status == "failure":
                self._causes.add(row.error, row.path, partial(self._words, row))

    def _words(self, row: IterationFacts | IterationRow) -> str:
        item = self._run.codec.unpack(row.item) if len(row.item) < ITEM_WIDTH else None
        return " ".join(leaves(item))

    def causes(self) -> list[Cause]:
        return self._causes.commonest(_CAUSES_SHOWN)

    def pattern(self, row: IterationFacts | IterationRow) -> str:
        return self._causes.pattern(row.error, partial(self._words, row))

    def highlights(self) -> Iterator[str]:
        """Return an example of each cause, and the slowest iterations."""
        yield from (cause.example for cause in self.causes())
        yield from (span.path for span in self._slowest)

    def describe(self, ids: dict[str, int]) -> dict[str, Any]:
        """`ids` numbers the iterations that the page lists."""
        timeline = self._timeline.describe()
        if timeline and (spans := self._timeline.spans):
            timeline["spans"] = [
                (
                    round(span.started, 6),
                    round(span.ended, 6),
                    self._run.status(span.status),
                    ids.get(span.path),
                )
                for span in sorted(spans, key=lambda span: span.started)
            ]
        return {
            "statuses": {self._run.status(status): n for status, n in self._statuses.items()},
            "retried": self._retried,
            "timeline": timeline,
            "histogram": self._histogram.describe(),
            "causes": [
                {"text": cut(it.message, _CAUSE_WIDTH), "count": it.count} for it in self.causes()
            ],
        }
