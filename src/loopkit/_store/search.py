"""Finds the items of a loop by status and text, in order, with queries that each take a moment.

Each function yields lists of paths. An empty one only says that a query has found nothing, so the
caller can stop at any time, and a live run's checkpoints never wait for long.
"""

import heapq
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from loopkit._store.database import Database
from loopkit._store.rows import GONE, IS_PROBLEM, NULL, within
from loopkit._store.scan import Route

Paths = Iterator[list[str]]

HAS_FAILURES_BELOW = f"{IS_PROBLEM} AND status = 'success' AND ignored"

_STRETCH = 2000
# Rows may be huge, so a search starts with a few, and takes more while their text is short.
_FIRST_STRETCH, _MOST_TEXT = 16, 1_000_000
_END_OF_A_LOOP = 10_000
_LOOPS_AT_ONCE = 500
_SLOWEST_AT_ONCE = 1000
_ENDLESS = 2**62
_TOOK = "ended - started"

_PATH = "i.loop || '.' || i.number"
_PLAIN = r"replace(replace({}, '\', '\\'), char(30), ' ')"
_VALUES = f"coalesce(item || ' ' || nullif(output, '{NULL}'), item)"
# Each `||` copies the text, and most rows need only two.
_OWN_TEXT = (
    f"CASE WHEN i.key = '' AND error = '' THEN {_VALUES} "
    f"ELSE {_VALUES} || ' ' || i.key || ' ' || {_PLAIN.format('error')} END"
)
_HAS_FAILURES = "(i.ignored OR i.status != 'success')"
_WITHIN = f"{{0}} >= {_PATH} AND {{0}} < {_PATH} || '/'"
# Each is a text and the rows that have it: the results of its steps, the errors within it, its log.
_BELOW = {
    "data": f"steps WHERE frame = {_PATH} AND counts = '' AND data != '{NULL}'",
    _PLAIN.format("s.error"): f"steps s WHERE {_HAS_FAILURES} AND {_WITHIN.format('frame')}",
    _PLAIN.format("b.error"): f"iterations b WHERE {_HAS_FAILURES} AND {_WITHIN.format('b.loop')}",
    _PLAIN.format("message"): f"log WHERE frame != '' AND frame = {_PATH}",
}
_ALL_TEXT = _OWN_TEXT + "".join(
    f" || ' ' || coalesce((SELECT group_concat({text}, ' ') FROM {rows}), '')"
    for text, rows in _BELOW.items()
)

# A few words at once, and never half of a character.
_ESCAPES = re.compile(
    r'\\(?:u[0-9a-f]{4}(?:[ ,.-]{0,2}\\u[0-9a-f]{4}){0,60}(?:\\ud[c-f][0-9a-f]{2})?|["\\bfnrt])'
)
_TYPE_OF_A_VALUE = re.compile(r'"\$":"\w+","\w+":')
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]+")
# Unicode takes these for letters of their own. The page has the same list.
_WITH_STROKES = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}


def fold(text: str) -> str:
    """Return text without accents or capitals."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()
    for letter, plain in _WITH_STROKES.items():
        text = text.replace(letter, plain)
    return text


def has_status(status: str) -> str:
    """Return the condition for a stored status, or for any if it is empty."""
    if status in ("failure", "cancelled", "suspended"):
        return f"{IS_PROBLEM} AND status = '{status}'"
    if status in ("running", "success", "skipped"):
        return f"status = '{status}'"
    return "false" if status else "true"


class _Stretch(NamedTuple):
    """The items with a position from `first` to `last`, in some runs of a loop, as JSON."""

    loops: str
    first: int = 0
    last: int = _ENDLESS


class Search:
    """It finds the items at a route below `root` that hold each word of `text`.

    A word such as `#17` stands for an index.
    """

    def __init__(
        self, database: Database, root: str, route: Route, text: str = "", is_reversed: bool = False
    ) -> None:
        self._database, self._root, self._route = database, root, route
        self._is_reversed, self._size = is_reversed, _STRETCH
        indexes = [word for word in text.split() if re.fullmatch(r"#[0-9][0-9,]{0,17}", word)]
        self._wanted = "".join(f" AND position = {it[1:].replace(',', '')}" for it in indexes)
        self._words = fold(" ".join(word for word in text.split() if word not in indexes)).split()
        self._has_index = bool(
            database.query("SELECT 1 FROM sqlite_master WHERE name = 'problems'")
        )
        self._text = _OWN_TEXT

    def go_deeper(self) -> bool:
        """From now on also read steps and logs, which is slower. False if it would add nothing."""
        self._text = _ALL_TEXT
        return bool(self._words)

    def in_order(self, where: str) -> Paths:
        # This spares a walk through all the items around, in the many runs that have no problem.
        sql = f"SELECT 1 FROM iterations {self._index(where)} WHERE {within('loop')} AND {where}"
        if self._index(where) and not self._database.query(f"{sql} LIMIT 1", self._root):
            return
        for stretch in self._all_stretches():
            yield [path for path, _ in self._matches(stretch, where)]

    def last_running(self) -> Paths:
        """Look only at the end of a loop that runs once, since no index has these."""
        if len(self._route) == 1:
            [(loop, length)] = self._loops([self._root], self._route[0])
            last = _Stretch(json.dumps([loop]), length - _END_OF_A_LOOP)
            yield [path for path, _ in self._matches(last, "status = 'running'")]

    def slowest_first(self, where: str) -> Paths:
        """Leaves out those that have not ended. Some may come twice."""
        longest = float(_ENDLESS)
        while True:
            slowest: list[tuple[str, float]] = []
            for stretch in self._all_stretches():
                least = slowest[-1][1] if len(slowest) == _SLOWEST_AT_ONCE else 0
                timed = f"started AND status != 'running' AND {_TOOK} > {least} AND {_TOOK} <= "
                found = self._matches(stretch, f"{timed}{longest} AND {where}", _TOOK)
                slowest = heapq.nlargest(_SLOWEST_AT_ONCE, slowest + found, key=lambda it: it[1])
                yield []
            yield [path for path, _ in slowest]
            if len(slowest) < _SLOWEST_AT_ONCE:
                return
            longest = min(slowest[-1][1], math.nextafter(longest, 0))

    def _all_stretches(self) -> Iterator[_Stretch]:
        self._size = _FIRST_STRETCH if self._words else _STRETCH
        return self._stretches(self._route)

    def _loops(self, frames: list[str], token: str) -> list[tuple[str, int]]:
        """Return the path of a step in each frame, and the last number among its items."""
        sql = (
            "SELECT path, coalesce((SELECT max(number) FROM iterations WHERE loop = path), 0) "
            "FROM (SELECT value || '.' || ?2 AS path FROM json_each(?1))"
        )
        return self._database.query(sql, json.dumps(frames), token)

    def _stretches(self, route: Route) -> Iterator[_Stretch]:
        """Cut long loops up, and take short ones together."""
        for frames in self._frames(route[:-1]):
            short, count = list[str](), 0
            for loop, length in self._loops(frames, route[-1]):
                if short and count + length > self._size:
                    yield _Stretch(json.dumps(short))
                    short, count = [], 0
                if length <= self._size:
                    short.append(loop)
                    count += length
                else:
                    yield from self._parts(loop, length)
            if short:
                yield _Stretch(json.dumps(short))

    def _parts(self, loop: str, length: int) -> Iterator[_Stretch]:
        """The last has no end, since a resume may have put an item past the last number."""
        left = range(length + 1)
        while left:
            cut = -self._size if self._is_reversed else self._size
            part, left = (left[cut:], left[:cut]) if self._is_reversed else (left[:cut], left[cut:])
            yield _Stretch(json.dumps([loop]), part[0], _ENDLESS if length in part else part[-1])

    def _frames(self, route: Route) -> Paths:
        if not route:
            yield [self._root]
            return
        for stretch in self._stretches(route):
            frames = [row[2] for row in self._rows(stretch, "", "true")]
            for start in range(0, len(frames), _LOOPS_AT_ONCE):
                yield frames[start : start + _LOOPS_AT_ONCE]

    def _matches(self, stretch: _Stretch, where: str, value: str = "0") -> list[tuple[str, Any]]:
        """Return the path and a value of each item that is looked for."""
        where = f"number AND {where}{self._wanted}"
        if not self._words:
            return [row[2:] for row in self._rows(stretch, f", {value}", where)]
        around = self._text_around(stretch)
        # Most stretches have no match, and one text for all their rows shows that soonest.
        whole = self._select(stretch, f"group_concat({self._text}, char(30))", where)
        text = _searchable("\x1e".join(it for (it,) in whole if it))
        is_short = len(text) < _MOST_TEXT
        self._size = min(2 * self._size, _STRETCH) if is_short else max(self._size // 2, 1)
        needed = [word for word in self._words if not any(word in it for it in around)]
        texts = text.split("\x1e") if all(word in text for word in needed) else []
        for word in needed:
            texts = [it for it in texts if word in it]
        if not texts:
            return []
        rows = self._rows(stretch, f", {value}, {self._text}", where)
        texts = _searchable("\x1e".join(row[4] for row in rows)).split("\x1e")
        return [
            row[2:4]
            for row, own in zip(rows, texts, strict=False)
            if all(word in own or word in around[row[0]] for word in self._words)
        ]

    def _text_around(self, stretch: _Stretch) -> list[str]:
        """Return, for each of its loops, the text of the item that it is in."""
        found = self._database.query(
            "SELECT coalesce((SELECT item || ' ' || i.key FROM iterations i "
            "WHERE loop = rtrim(rtrim(frame, '0123456789'), '.') AND frame > ?3 "
            "AND number = CAST(substr(frame, length(rtrim(frame, '0123456789')) + 1) AS INTEGER)"
            "), '') FROM (SELECT substr(value, 1, length(value) - ?2) AS frame FROM json_each(?1))",
            stretch.loops,
            len(self._route[-1]) + 1,
            self._root,
        )
        return _searchable("\x1e".join(text for (text,) in found)).split("\x1e")

    def _rows(self, stretch: _Stretch, columns: str, where: str) -> list[Any]:
        """A row starts with the place of its loop in the stretch, its position and its path."""
        rows = self._select(stretch, f"j.key, position, {_PATH}{columns}", where)
        return sorted(sorted(rows, reverse=self._is_reversed), key=itemgetter(0))

    def _index(self, where: str) -> str:
        """An older journal may lack it."""
        return "INDEXED BY problems" if self._has_index and IS_PROBLEM in where else ""

    def _select(self, stretch: _Stretch, columns: str, where: str) -> list[Any]:
        select = f"SELECT {columns} FROM json_each(?1) j CROSS JOIN iterations i"
        return self._database.query(
            f"{select} {self._index(where)} WHERE loop = j.value "
            f"AND number BETWEEN ?2 AND ?3 AND +position = number AND {where} UNION ALL "
            f"{select} INDEXED BY moved WHERE loop = j.value AND position BETWEEN ?2 AND ?3 "
            f"AND position != number AND position != {GONE} AND {where}",
            *stretch,
        )


def _searchable(stored: str) -> str:
    """Fold JSON text, in which plain text may stand too. Only its escapes take much time."""
    if not stored.isascii():
        stored = re.sub(r"[^\0-\x7f]+", lambda found: fold(found[0]), stored)
    if "$" in stored:
        stored = _TYPE_OF_A_VALUE.sub("", stored)
    return _ESCAPES.sub(lambda it: _unescaped(it[0]), stored.lower())


@lru_cache(maxsize=4096)
def _unescaped(escapes: str) -> str:
    return fold(json.loads(f'"{escapes}"')).replace("\x1e", " ")
