"""Groups failures by what their messages say, apart from the values in them."""

import heapq
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

from loopkit._display.text import both_ends

_MOST_TRACKED = 1000
_MOST_COMPARED = 100
_LONGEST_TEXT = 2000
_LONGEST_NAME = 8
_BLANK = "…"
_FROM_INNER_LOOP = r"^(?:(?:[\d,]+ of [\d,]+ items failed[^.]*\. First, )?item \d+ of '[^']*': )+"

# Python prints its exception after the frames, and Java and JavaScript print it before them.
_PYTHON_FRAME = r'File "[^\n]*", line \d+[^\n]*\n(?:[ \t][^\n]*\n)*'
_OTHER_FRAMES = r"\n[ \t]+(?:at |\.\.\. \d+ more)[^\n]*"
_BEFORE_THE_OUTPUT = r"[^\n]*?(?:exit code \d+|killed by \w+|answered \d+[^:\n]*): "

_STATUS = r"[1-5]\d\d"
_PHRASES = "|".join(["Client Error", "Server Error", *(it.phrase for it in HTTPStatus)])
_FAILURES = "|".join(str(it.value) for it in HTTPStatus if it >= HTTPStatus.MULTIPLE_CHOICES)
# These are the cause itself, even where a cell of the item happens to equal one.
_CODE = (
    r"\b(?=[A-Z1-5acefghrs])(?:[A-Z]\w*(?:Error|Exception)"
    r"|(?i:(?:exit(?:ed with)?(?: code| status)?|return ?code|errno|signal)[ :=]+-?\d{1,3}"
    rf"|(?:HTTP(?:/[\d.]+| error| status)?|status(?:[ _]?code)?|answered)\W{{1,3}}{_STATUS}"
    rf"|(?:error|code|returned|responded(?: with)?|response|received|got|failed)\W{{1,3}}"
    rf"(?:{_FAILURES})(?: (?:{_PHRASES}))?)|{_STATUS}(?: (?:{_PHRASES})|(?=, message=)))\b"
)
# Any other code stays as a word, so it tells causes apart unless it is the item's own.
_VALUE = re.compile(
    r"""(?<![\w%])(?:(?!(?:(?<=code )|(?<=status ))\d+\b)(?=[\w%]*\d)[\w%]+|'[^']*'|"[^"]*")"""
)
# In the JSON of an API, these hold the reason and no value.
_REASON = re.compile(
    r"""["'](error|message|msg|detail|reason|type|code|status)["']: ?(?:"([^"]*)"|'([^']*)')?"""
)
# Chinese and Japanese have no spaces.
_WORD = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+"
# Those two take milliseconds to compile, and most runs have no failure.
_compiled = cache(re.compile)
_BLANKS = rf"{_BLANK}(?:[-.,:/@_ ]*{_BLANK})+"


class _Wording(NamedTuple):
    """A message without its numbers and quoted text. Its item has the `own` words too."""

    text: str
    codes: tuple[str, ...]
    words: list[str]
    own: frozenset[str]

    @property
    def key(self) -> tuple[object, ...]:
        """What it says apart from its item's words, unless that is nothing."""
        others = tuple(word for word in self.words if word not in self.own)
        return others if others or self.codes else self.text, self.codes

    def is_like(self, other: "_Wording") -> bool:
        if self.codes != other.codes:
            return False
        own = self.own | other.own
        ours, theirs = ([word for word in it.words if word not in own] for it in (self, other))
        return ours == theirs and bool(ours or self.codes)


@dataclass(eq=False)
class Cause:
    """`number` counts the causes in the order in which they have come."""

    number: int
    first_message: str
    example: str
    wording: _Wording
    count: int = 0
    is_varied: bool = False
    #: The words of its first message that a later one has lacked.
    varying: set[str] = field(default_factory=set)

    @property
    def message(self) -> str:
        """As it was said while all are the same, and then with blanks where they differ."""
        if not self.is_varied:
            return self.first_message
        text = _compiled(_WORD).sub(
            lambda word: _BLANK if word[0].casefold() in self.varying else word[0],
            self.wording.text,
        )
        return re.sub(_BLANKS, _BLANK, text)


class Causes:
    """When there are too many causes, the rarer half is forgotten, and counts only in `total`."""

    def __init__(self) -> None:
        self.total = self._made = 0
        self._causes: list[Cause] = []
        #: By a message without its values, or by the words that are not its item's.
        self._known: dict[object, Cause] = {}

    def add(self, error: str, example: str, item: Callable[[], str]) -> Cause:
        """`item` gives the cells of the item that failed, as lines. It is called only if needed."""
        self.total += 1
        message = re.sub(_FROM_INNER_LOOP, "", both_ends(without_frames(error), _LONGEST_TEXT))
        key = text, codes = _without_values(message)
        if (cause := self._known.get(key)) is None:
            words = _words(_compiled(_CODE).sub("", text))
            wording = _Wording(text, codes, words, _own_words(item(), message).intersection(words))
            cause = self._known[key] = self._cause_of(wording, message, example)
            cause.varying |= cause.wording.own.difference(words)
        cause.count += 1
        cause.is_varied |= message != cause.first_message
        return cause

    def _cause_of(self, wording: _Wording, message: str, example: str) -> Cause:
        if len(self._causes) >= _MOST_TRACKED or len(self._known) >= 4 * _MOST_TRACKED:
            self._causes = self.commonest(_MOST_TRACKED // 2)
            self._known = {(it.wording.text, it.wording.codes): it for it in self._causes}
        if cause := self._known.get(wording.key):
            return cause
        alike = (it for it in islice(self._causes, _MOST_COMPARED) if it.wording.is_like(wording))
        if (cause := next(alike, None)) is None:
            cause = Cause(self._made, message, example[:_LONGEST_TEXT], wording)
            self._made += 1
            self._causes.append(cause)
        self._known[wording.key] = cause
        return cause

    def commonest(self, most: int) -> list[Cause]:
        # A copy, since another thread may add to them.
        return heapq.nlargest(most, self._causes.copy(), key=lambda cause: cause.count)


def without_frames(error: str) -> str:
    """Take the frames of a traceback out of an error, and leave its last exception."""
    if "\n" not in error:
        return error
    start, *after_frames = re.split(_PYTHON_FRAME, error)
    if not after_frames or not after_frames[-1].strip():
        return re.sub(_OTHER_FRAMES, "", error)
    before = re.match(_BEFORE_THE_OUTPUT, start[:_LONGEST_TEXT])
    return f"{before[0] if before else ''}{after_frames[-1]}"


def _without_values(message: str) -> tuple[str, tuple[str, ...]]:
    """Return a message with blanks for its numbers and quoted text, and the codes in it."""
    message = _REASON.sub(r"\1: \2\3", message)
    codes = [*_compiled(_CODE).finditer(message)]

    def blank(value: re.Match[str]) -> str:
        start, end = value.span()
        inside = (it.span() for it in codes if it.start() < end and start < it.end())
        kept = " ".join(message[max(a, start) : min(b, end)] for a, b in inside)
        return kept.strip("'\"") or _BLANK

    text = _VALUE.sub(blank if codes else _BLANK, message)
    # A message that is nothing but a value can only be told from others by that value.
    return text if _compiled(_WORD).search(text) else message, tuple(code[0] for code in codes)


def _own_words(item: str, message: str) -> frozenset[str]:
    """Prose has many words by chance, so it counts only if the message repeats its start."""
    said = " ".join(_words(message))
    cells = (_words(cell) for cell in re.split(r'[\n"]', item))
    quoted = (it for it in cells if len(it) <= _LONGEST_NAME or " ".join(it[:4]) in said)
    return frozenset(word for cell in quoted for word in cell)


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _compiled(_WORD).findall(text)]
