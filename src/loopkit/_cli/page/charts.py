"""A timeline and a histogram that take any number of iterations in a fixed amount of memory."""

from collections import Counter
from itertools import accumulate, chain, pairwise, repeat
from math import floor, inf, log10
from operator import floordiv, mul
from typing import Any

from loopkit._store.scan import Span, Spans

MOST_SPANS = 300
"""Up to this many iterations are drawn one by one. More are counted by slices of time."""

_MICRO = 1_000_000
# What takes a slice from 0.1 ms to a day, by way of round lengths.
_WIDENINGS = (5, 2, 5, 2, 5, 2, 5, 2, 5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 2, 2)
_MOST_TRACKED = 2000
_MOST_SLICES = 120
_MOST_BREAKS = 3
_SHORTEST_BREAK = 5 * _MICRO
_STARTED = "started"

_PER_DECADE = 240
_MERGES = (2, 3, 4, 6, 8, 12, 16, 24, 30, 40, 48, 60, 80, 120, 240)
_MOST_BINS = 32


class Timeline:
    """Slices start narrow, and widen as the iterations spread out."""

    def __init__(self) -> None:
        self._width = 100
        self._widenings = chain(_WIDENINGS, repeat(2))
        self._counts: Counter[tuple[int, str]] = Counter()
        self.spans: list[Span] | None = []

    def add(self, status: str, spans: Spans) -> None:
        for kind, times in ((_STARTED, spans.started), (status, spans.ended)):
            micros = map(int, map(mul, times, repeat(_MICRO)))
            for index, count in Counter(map(floordiv, micros, repeat(self._width))).items():
                self._counts[index, kind] += count
        while len(self._counts) > _MOST_TRACKED:
            self._widen()
        if self.spans is not None:
            has_room = len(self.spans) + len(spans.status) <= MOST_SPANS
            self.spans = [*self.spans, *spans.rows()] if has_room else None

    def describe(self) -> dict[str, Any] | None:
        """Return the periods of work, and for many iterations the slices. Times are in seconds."""
        if not self._counts:
            return None
        periods = self._periods()
        if self.spans is not None:
            return {"periods": [(first / _MICRO, last / _MICRO) for first, last in periods]}
        while sum(last - first for first, last in periods) > _MOST_SLICES * self._width:
            self._widen()
        counts, width, seconds = self._counts, self._width, self._width / _MICRO
        slices = [
            (index * seconds, counts[index, "success"], counts[index, "failure"])
            for index in sorted({index for index, kind in counts if kind in ("success", "failure")})
        ]
        edges = [(first // width * seconds, -(-last // width) * seconds) for first, last in periods]
        return {"periods": edges, "width": seconds, "slices": slices}

    def _widen(self) -> None:
        factor, narrow = next(self._widenings), self._counts
        self._width, self._counts = self._width * factor, Counter()
        for (index, kind), count in narrow.items():
            self._counts[index // factor, kind] += count

    def _periods(self) -> list[tuple[int, int]]:
        """Cut out the idle times that dwarf the work, such as the wait before a resume."""
        changes: Counter[int] = Counter()
        for (index, kind), count in self._counts.items():
            changes[index] += count if kind == _STARTED else -count
        indexes = sorted(changes)
        running = accumulate(changes[index] for index in indexes)
        idle = [
            (after - before - 1, before + 1, after)
            for (before, after), count in zip(pairwise(indexes), running, strict=False)
            if count == 0 and (after - before) * self._width > _SHORTEST_BREAK
        ]
        breaks = sorted(idle, reverse=True)[:_MOST_BREAKS]
        whole = indexes[-1] + 1 - indexes[0]
        while breaks and breaks[-1][0] <= 2 * (whole - sum(gap[0] for gap in breaks)):
            breaks.pop()
        edges = sorted([indexes[0], indexes[-1] + 1, *(edge for gap in breaks for edge in gap[1:])])
        times = [edge * self._width for edge in edges]
        return list(zip(times[::2], times[1::2], strict=True))


class Histogram:
    """Durations on a logarithmic scale, in bins so fine that a quantile is within 1%."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[int, str]] = Counter()
        self._shortest, self._longest = inf, 0.0

    def add(self, status: str, seconds: list[float]) -> None:
        seconds = seconds if all(seconds) else [it or 1 / _MICRO for it in seconds]
        bins = map(floor, map(mul, map(log10, seconds), repeat(_PER_DECADE)))
        for index, count in Counter(bins).items():
            self._counts[index, status] += count
        self._shortest = min(self._shortest, min(seconds))
        self._longest = max(self._longest, max(seconds))

    def describe(self) -> dict[str, Any] | None:
        """Each bin is its lower edge, its upper edge, its successes and its failures."""
        if not self._counts:
            return None
        lowest, highest = min(self._counts)[0], max(self._counts)[0]
        most = min(_MOST_BINS, 8 + self._counts.total() // 4)
        merge = next((n for n in _MERGES if highest - lowest < n * most), _MERGES[-1])
        merged: Counter[tuple[int, str]] = Counter()
        for (index, status), count in self._counts.items():
            merged[index // merge, status] += count
        # Empty bins at both sides keep a few equal durations from filling the chart.
        margin = max(0, 8 - (highest - lowest) // merge) // 2
        bins = [
            (_edge(n * merge), _edge((n + 1) * merge), merged[n, "success"], merged[n, "failure"])
            for n in range(lowest // merge - margin, highest // merge + margin + 1)
        ]
        median, p95 = self._quantile(0.5), self._quantile(0.95)
        return {"bins": bins, "median": median, "p95": p95, "longest": self._longest}

    def _quantile(self, share: float) -> float:
        bins, rank = sorted(self._counts), share * self._counts.total()
        below = accumulate(self._counts[key] for key in bins)
        index = next(key[0] for key, count in zip(bins, below, strict=True) if count >= rank)
        return min(max(_edge(index + 0.5), self._shortest), self._longest)


def _edge(index: float) -> float:
    return float(f"{10 ** (index / _PER_DECADE):.4g}")
