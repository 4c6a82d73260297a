"""Sums up all the iterations of a loop."""

import heapq
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import compress
from operator import sub
from typing import Any
from zlib import crc32

from loopkit._cli.page.cells import cut_message, without_cookies
from loopkit._cli.page.charts import Histogram, Timeline
from loopkit._cli.page.entries import Entries, Entry
from loopkit._display.causes import Cause, Causes
from loopkit._store import previews, queries
from loopkit._store.history import StoredRun
from loopkit._store.scan import Span, Spans
from loopkit._store.secrets import leaves

RARER = "rarer"
"""Stands for all the causes that are not listed."""

_CAUSES_SHOWN, _CAUSE_WIDTH = 12, 400
_SLOWEST = 10


class LoopSummary:
    """A loop inside another is summed up over all the times that it ran."""

    def __init__(self, run: StoredRun) -> None:
        self.statuses: Counter[str] = Counter()
        self.last_end = 0.0
        self._run = run
        self._causes = Causes()
        #: For each run of the loop: the numbers of its failures, and those of their causes.
        self._failures: dict[str, tuple[array[int], array[int]]] = {}
        self._ids: dict[int, str] = {}
        self._retried = self._with_failures = 0
        self._timeline = Timeline()
        self._histogram = Histogram()
        self._slowest: list[Span] = []
        self._described: dict[str, Any] = {}

    def add(self, every: Spans) -> None:
        """They must come in the order of their numbers."""
        for status, spans in every.by_status().items():
            self.statuses[status] += len(spans.status)
            self._retried += len(spans.status) - spans.attempts.count(0) - spans.attempts.count(1)
            if status == "success":
                self._with_failures += len(spans.status) - spans.ignored.count(0)
            for row in spans.rows() if status == "failure" else ():
                self._add_failure(row)
            if status != "skipped" and (spans := spans.where(spans.started)).status:
                self._add_times(status, spans)

    def _add_times(self, status: str, spans: Spans) -> None:
        self.last_end = max(self.last_end, max(spans.ended))
        self._timeline.add(status, spans)
        if status in ("success", "failure"):
            self._histogram.add(status, seconds := [*map(sub, spans.ended, spans.started)])
            least = _seconds(self._slowest[-1]) if len(self._slowest) == _SLOWEST else -1.0
            slower = compress(range(len(seconds)), map(least.__lt__, seconds))
            slowest = map(spans.row, heapq.nlargest(_SLOWEST, slower, key=seconds.__getitem__))
            self._slowest = heapq.nlargest(_SLOWEST, [*self._slowest, *slowest], key=_seconds)

    def _add_failure(self, row: Span) -> None:
        error, path = without_cookies(row.error), row.path
        cause = self._causes.add(error, path, partial(self._words, path))
        numbers, causes = self._failures.setdefault(row.loop, (array("q"), array("q")))
        numbers.append(row.number)
        causes.append(cause.number)

    def _words(self, path: str) -> str:
        """A message may also name the items around its own, or the one within it that failed."""
        database, items = self._run.database, previews.failed_items_below(self._run.database, path)
        while row := path and queries.iteration_at(database, path):
            items += row.item, row.key
            path = path.rsplit(".", 2)[0]
        return "\n".join(leaves(self._run.codec.unpack_all(filter(None, items))))

    def finish(self, entries: Entries) -> None:
        """Read the few rows that the charts and the causes name."""

        def label(path: str) -> Entry | None:
            return entries.label(row) if (row := entries.read(path)) else None

        timeline, causes = self._timeline.describe(), self._causes.commonest(_CAUSES_SHOWN)
        if timeline and (spans := self._timeline.spans):
            timeline["spans"] = [
                (round(it.started, 6), round(it.ended, 6), self._run.status(it.status), row)
                for it in sorted(spans, key=lambda span: span.started)
                if (row := label(it.path))
            ]
        self._ids = {cause.number: _id_of(cause) for cause in causes}
        self._described = {
            "retried": self._retried,
            "withFailures": self._with_failures,
            "timeline": timeline,
            "histogram": self._histogram.describe(),
            "rarer": self._causes.total - sum(cause.count for cause in causes),
            "causes": [
                {
                    "id": self._ids[cause.number],
                    "text": cut_message(cause.message, _CAUSE_WIDTH),
                    "count": cause.count,
                    "example": label(cause.example),
                }
                for cause in causes
            ],
        }

    def describe(self) -> dict[str, Any]:
        return self._described

    def cause_of(self, path: str) -> str | None:
        """Return the id of the cause that an iteration was counted for, if it was for any."""
        loop, _, number = path.rpartition(".")
        numbers, causes = self._failures.get(loop, ((), ()))
        place = bisect_left(numbers, int(number))
        is_counted = place < len(numbers) and numbers[place] == int(number)
        return self._ids.get(causes[place], RARER) if is_counted else None

    def highlights(self, of_each_cause: int) -> Iterator[str]:
        """Return the first few failures of each cause, and the slowest iterations."""
        left = dict.fromkeys([*self._ids.values(), RARER], of_each_cause)
        for loop, (numbers, causes) in self._failures.items():
            for number, cause in zip(numbers, causes, strict=True):
                if left[shown := self._ids.get(cause, RARER)]:
                    left[shown] -= 1
                    yield f"{loop}.{number}"
        yield from (span.path for span in self._slowest)


def _seconds(span: Span) -> float:
    return span.ended - span.started


def _id_of(cause: Cause) -> str:
    """It stays the same while failures come and go, since an address holds it."""
    return f"{crc32(ascii(cause.wording.key).encode()):08x}"
