"""Counts the log lines that have one cause."""

import heapq
from dataclasses import dataclass

from loopkit._kernel.events import Logged

_MOST_CAUSES = 1000
_LONGEST_TEXT = 1000


@dataclass
class Cause:
    """`example` says where it first happened, and to which item."""

    message: str
    example: str
    count: int = 0


class Causes:
    """When there are too many causes, the rarer half is forgotten, and counts only in `total`."""

    def __init__(self) -> None:
        self.total = 0
        self._causes: dict[str, Cause] = {}

    def add(self, event: Logged) -> int:
        """Gives how often its cause has come, as far as that is known."""
        self.total += 1
        message = (event.cause or "")[:_LONGEST_TEXT]
        if (cause := self._causes.get(message)) is None:
            if len(self._causes) == _MOST_CAUSES:
                self._causes = {it.message: it for it in self.commonest(_MOST_CAUSES // 2)}
            cause = self._causes[message] = Cause(message, _example(event))
        cause.count += 1
        return cause.count

    def commonest(self, most: int) -> list[Cause]:
        # A copy, since another thread may add to them.
        return heapq.nlargest(most, list(self._causes.values()), key=lambda cause: cause.count)


def _example(event: Logged) -> str:
    """A failure's line ends with its cause, less any place that the cause starts with."""
    cause = event.cause or ""
    for ending in (cause, cause.partition(" ")[2]):
        if event.message.endswith(f": {ending}"):
            return event.message.removesuffix(f": {ending}").removesuffix(" failed")[:_LONGEST_TEXT]
    return event.message[:_LONGEST_TEXT]
