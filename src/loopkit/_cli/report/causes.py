"""Groups failures by what their messages say, apart from the values in them."""

import re
from typing import Any

import attrs

from loopkit._cli.report.cells import cut
from loopkit._cli.report.scan import ERROR_WIDTH, ITEM_WIDTH, IterationFacts
from loopkit._store.codec import Codec
from loopkit._store.secrets import leaves

MOST_SHOWN = 12

_MOST_TRACKED = 200
_MOST_REMEMBERED = 500
_WIDTH = 300
_BLANK = "…"
_FROM_INNER_LOOP = re.compile(
    r"^(?:(?:[\d,]+ of [\d,]+ items failed\. First, )?item \d+ failed: )+"
)
# The number of a status or an exit code is the cause itself, so it stays.
_VALUE = re.compile(
    r"""\b((?:HTTP|status|code|Errno|signal|answered) \d+)|\b\w*\d\w*|(?<!\w)(?:'[^']*'|"[^"]*")"""
)
_WORD = re.compile(r"[^\W_]+")
_BLANKS = re.compile(rf"{_BLANK}(?:[-.,:/@_ ]*{_BLANK})+")


@attrs.define(eq=False)
class Cause:
    """`text` is the message while all are the same, and then their pattern."""

    text: str
    example: str
    count: int = 0


class Causes:
    """Memory is bounded: when there are too many causes, the rarest are forgotten."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._causes: dict[str, Cause] = {}
        self._patterns: dict[str, str] = {}

    def add(self, row: IterationFacts) -> None:
        message, pattern = _message(row.error), self.pattern(row.error, row.item)
        if (cause := self._causes.get(pattern)) is None:
            if len(self._causes) == 2 * _MOST_TRACKED:
                self._causes = self.commonest(_MOST_TRACKED)
            cause = self._causes[pattern] = Cause(message, row.path)
        cause.count += 1
        if cause.text != message:
            cause.text = pattern

    def pattern(self, error: str, packed_item: str) -> str:
        """Blank out numbers, quoted text, and the words that come from the item."""
        message = _message(error)
        rough = _VALUE.sub(lambda found: found[1] or _BLANK, message)
        if rough not in self._patterns:
            if len(self._patterns) == _MOST_REMEMBERED:
                self._patterns.clear()
            item = self._codec.unpack(packed_item) if len(packed_item) < ITEM_WIDTH else None
            own = set(_WORD.findall(" ".join(leaves(item))))
            fine = _WORD.sub(lambda word: _BLANK if word[0] in own else word[0], rough)
            self._patterns[rough] = _BLANKS.sub(_BLANK, fine if _WORD.search(fine) else rough)
        # A message that is nothing but a value can only be told from others by that value.
        return self._patterns[rough] if _WORD.search(rough) else message

    def commonest(self, most: int = MOST_SHOWN) -> dict[str, Cause]:
        return dict(sorted(self._causes.items(), key=lambda entry: -entry[1].count)[:most])

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"text": cut(cause.text, _WIDTH), "count": cause.count}
            for cause in self.commonest().values()
        ]


def _message(error: str) -> str:
    return _FROM_INNER_LOOP.sub("", error[:ERROR_WIDTH])[: _WIDTH + 1]
