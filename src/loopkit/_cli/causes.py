"""Groups failures by what their messages say, apart from the values in them."""

import heapq
import re
from collections.abc import Callable
from dataclasses import dataclass

_MOST_TRACKED = 1000
_LONGEST_TEXT = 1000
_BLANK = "…"
_FROM_INNER_LOOP = r"^(?:(?:[\d,]+ of [\d,]+ items failed[^.]*\. First, )?item \d+ of '[^']*': )+"
# The number of a status or an exit code is the cause itself, so it stays.
_VALUE = (
    r"""\b((?:HTTP|status|code|Errno|signal|answered) \d+)|\b\w*\d\w*|(?<!\w)(?:'[^']*'|"[^"]*")"""
)
_WORD = r"[^\W_]+"
_BLANKS = rf"{_BLANK}(?:[-.,:/@_ ]*{_BLANK})+"


@dataclass
class Cause:
    """`message` is as it was said while all are the same, and then their `pattern`."""

    pattern: str
    message: str
    example: str
    count: int = 0


class Causes:
    """When there are too many causes, the rarer half is forgotten, and counts only in `total`.

    `item` gives the text of the item that failed. It is called only for a new kind of message.
    """

    def __init__(self) -> None:
        self.total = 0
        self._causes: dict[str, Cause] = {}
        self._patterns: dict[str, str] = {}

    def add(self, error: str, example: str, item: Callable[[], str]) -> int:
        """Return how often this cause has come, as far as that is known."""
        self.total += 1
        message = _message(error)
        pattern = self._pattern(message, item)
        if (cause := self._causes.get(pattern)) is None:
            if len(self._causes) == _MOST_TRACKED:
                self._causes = {it.pattern: it for it in self.commonest(_MOST_TRACKED // 2)}
            cause = self._causes[pattern] = Cause(pattern, message, example[:_LONGEST_TEXT])
        cause.count += 1
        if cause.message != message:
            cause.message = pattern
        return cause.count

    def pattern(self, error: str, item: Callable[[], str]) -> str:
        """Blank out numbers, quoted text, and the words that come from the item."""
        return self._pattern(_message(error), item)

    def _pattern(self, message: str, item: Callable[[], str]) -> str:
        rough = re.sub(_VALUE, lambda found: found[1] or _BLANK, message)
        if not re.search(_WORD, rough):
            # A message that is nothing but a value can only be told from others by that value.
            return message
        if rough not in self._patterns:
            if len(self._patterns) == _MOST_TRACKED:
                self._patterns.clear()
            own = set(re.findall(_WORD, item()))
            fine = re.sub(_WORD, lambda word: _BLANK if word[0] in own else word[0], rough)
            self._patterns[rough] = re.sub(
                _BLANKS, _BLANK, fine if re.search(_WORD, fine) else rough
            )
        return self._patterns[rough]

    def commonest(self, most: int) -> list[Cause]:
        # A copy, since another thread may add to them.
        return heapq.nlargest(most, list(self._causes.values()), key=lambda cause: cause.count)


def _message(error: str) -> str:
    return re.sub(_FROM_INNER_LOOP, "", error[: 2 * _LONGEST_TEXT])[:_LONGEST_TEXT]
