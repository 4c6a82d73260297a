"""Finds which of many texts stand in another, at a cost that does not follow their number."""

from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush

MOST_SEARCHES = 300
"""For so few texts, a search for each is quicker than a look at each place."""

_START = 4


class TextSet:
    """One thread may add to it while others search."""

    def __init__(self) -> None:
        self._texts: set[str] = set()
        #: The lengths of the texts that start in each way.
        self._lengths: dict[str, tuple[int, ...]] = {}
        self._start_lengths: tuple[int, ...] = ()

    def add(self, text: str) -> None:
        if text not in self._texts:
            self._texts.add(text)
            lengths = self._lengths.get(start := text[:_START], ())
            if len(text) not in lengths:
                self._lengths[start] = (*lengths, len(text))
            if len(start) not in self._start_lengths:
                self._start_lengths += (len(start),)

    def find_in(self, text: str) -> set[str]:
        texts, lengths = self._texts, self._lengths
        if len(texts) <= min(MOST_SEARCHES, 4 * len(text)):
            return {it for it in tuple(texts) if it in text}
        return {
            part
            for size in self._start_lengths
            for at in range(len(text) - size + 1)
            for length in lengths.get(text[at : at + size], ())
            if (part := text[at : at + length]) in texts
        }


def spans_of(texts: Iterable[str], within: str) -> Iterator[tuple[int, int]]:
    """Yield where some texts stand, from the left. Of those that start together, the longest."""
    queue, done = [(within.find(it), -len(it), it) for it in texts], 0
    heapify(queue)
    while queue:
        start, order, text = heappop(queue)
        if start >= done:
            yield start, (done := start + len(text))
        if (start := within.find(text, done)) >= 0:
            heappush(queue, (start, order, text))
