"""Reads every step and iteration below a run, a page at a time, and groups them by route."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from loopkit._store.database import Database
from loopkit._store.rows import CALL, GONE, IS_CALL, StepRow

Route = tuple[str, ...]
"""The tokens of a path without its numbers, so the same for a step in every iteration."""

_PAGE = 2000
_IN_PAGE = "(frame, token) > (?, ?) AND (frame, token) <= (?, ?)"
_ERROR = (
    "CASE WHEN length(error) < 16000 THEN error "
    "ELSE substr(error, 1, 8000) || substr(error, -8000) END"
)


class Steps(NamedTuple):
    """Some runs of one step that have one status. `frame` and `token` are those of one of them."""

    frame: str
    token: str
    name: str
    position: int
    status: str
    times: int
    seconds: float
    error: str
    #: The items that they were given, or None unless the step is a loop.
    items: int | None
    failed_items: int


class Span(NamedTuple):
    """When an iteration ran. `ended` is never before `started`, and only a failure has `error`."""

    loop: str
    number: int
    status: str
    started: float
    ended: float
    attempts: int
    child: str
    ignored: int
    error: str

    @property
    def path(self) -> str:
        return f"{self.loop}.{self.number}"


class Spans(NamedTuple):
    """Some spans by their columns, which are quicker to sum up than rows."""

    loop: Sequence[str]
    number: Sequence[int]
    status: Sequence[str]
    started: Sequence[float]
    ended: Sequence[float]
    attempts: Sequence[int]
    child: Sequence[str]
    ignored: Sequence[int]
    error: Sequence[str]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "Spans":
        return cls(*zip(*rows, strict=True) if rows else [()] * len(cls._fields))

    def rows(self) -> Iterator[Span]:
        return map(Span, *self)

    def row(self, place: int) -> Span:
        return Span._make(column[place] for column in self)

    def where(self, keeps: Sequence[object]) -> "Spans":
        return self if all(keeps) else Spans._make([*compress(it, keeps)] for it in self)

    def by_status(self) -> dict[str, "Spans"]:
        if len(statuses := dict.fromkeys(self.status)) == 1:
            return dict.fromkeys(statuses, self)
        return {it: self.where([*map(it.__eq__, self.status)]) for it in statuses}


def route_of(path: str, root: str) -> Route:
    """All calls of one function have the same, whatever their arguments."""
    tokens = path[len(root) :].split(".")[1::2]
    return tuple(it[: it.index(CALL) + 1] if CALL in it else it for it in tokens)


class Scan:
    """What a resume has dropped is left out, with all that the journal still holds below it."""

    def __init__(self, database: Database, root: str) -> None:
        self._database = database
        self._root = root
        self._has_gone = bool(
            database.query(
                f"SELECT 1 FROM iterations WHERE position != number AND position = {GONE} LIMIT 1"
            )
        )
        self._is_gone = lru_cache(maxsize=_PAGE)(self._look_up_gone)

    def steps(self) -> Iterator[list[tuple[Route, Steps]]]:
        """Yield pages of the steps below the run's own. Call this before `iterations`."""
        own = self._database.rows(StepRow, f"frame = ? AND position = {GONE}", self._root)
        self._has_gone |= bool(own)
        for bounds in self._pages_of_steps():
            # A step's row comes before all that is below it, though maybe in the same page.
            sql = f"SELECT 1 FROM steps WHERE {_IN_PAGE} AND position = {GONE}"
            self._has_gone = self._has_gone or bool(self._database.query(f"{sql} LIMIT 1", *bounds))
            loop = "frame" if self._has_gone else "rtrim(frame, '0123456789')"
            function = f"CASE WHEN {IS_CALL} THEN substr(token, 1, {IS_CALL}) ELSE token END"
            page = self._database.query(
                "SELECT frame, token, name, position, status, count(*), "
                "total(CASE WHEN ended THEN ended - started END), "
                f"max({_ERROR}), {_sum_of_counts('total')}, "
                f"coalesce({_sum_of_counts('failed')}, 0) FROM steps "
                f"WHERE {_IN_PAGE} AND position != {GONE} "
                f"GROUP BY {loop}, {function}, status",
                *bounds,
            )
            groups = map(Steps._make, self._present(page))
            yield [(route_of(f"{it.frame}.{it.token}", self._root), it) for it in groups]

    def iterations(self, now: float) -> Iterator[dict[Route, Spans]]:
        """Yield pages of them, in the order of their paths. One that is running ends `now`."""
        # The one child of a plain step has number 0, and never had a position.
        sql = (
            "SELECT loop, number, status, started, "
            f"max(started, CASE status WHEN 'running' THEN {now} ELSE ended END), attempts, child, "
            f"ignored, CASE status WHEN 'failure' THEN {_ERROR} ELSE '' END "
            "FROM iterations WHERE (loop, number) > (?, ?) AND loop < ? "
            f"AND (position != {GONE} OR number = 0) ORDER BY 1, 2 LIMIT {_PAGE}"
        )
        after = f"{self._root}.", 0
        while page := self._database.query(sql, *after, f"{self._root}/"):
            after, groups = page[-1][:2], defaultdict[Route, list[Any]](list)
            for loop, rows in groupby(self._present(page), itemgetter(0)):
                groups[route_of(loop, self._root)] += rows
            yield {route: Spans.of(rows) for route, rows in groups.items()}

    def _pages_of_steps(self) -> Iterator[tuple[str, ...]]:
        """Yield the keys that each page comes after and ends with."""
        after, end = (f"{self._root}.", ""), (f"{self._root}/", "")
        sql = f"SELECT frame, token FROM steps WHERE {_IN_PAGE} ORDER BY 1, 2"
        while last := self._database.query(f"{sql} LIMIT 1 OFFSET {_PAGE}", *after, *end):
            yield *after, *last[0]
            after = last[0]
        yield *after, *end

    def _present(self, page: list[Any]) -> list[Any]:
        return [row for row in page if self._is_present(row[0])] if self._has_gone else page

    def _is_present(self, path: str) -> bool:
        while len(path) > len(self._root):
            if self._is_gone(path):
                return False
            path = path.rpartition(".")[0]
        return True

    def _look_up_gone(self, path: str) -> bool:
        above, _, last = path.rpartition(".")
        is_step = path.count(".") % 2 == 1
        rows = (
            "steps WHERE frame = ? AND token = ?"
            if is_step
            else "iterations WHERE loop = ? AND number = ? AND number != 0"
        )
        return bool(
            self._database.query(f"SELECT 1 FROM {rows} AND position = {GONE}", above, last)
        )


def _sum_of_counts(name: str) -> str:
    return f"sum(CASE WHEN counts != '' THEN coalesce(json_extract(counts, '$.{name}'), 0) END)"
