"""Reads every step and iteration below a run, a page at a time, and groups them by route."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from loopkit._store.database import Database
from loopkit._store.rows import CALL, GONE

Route = tuple[str, ...]
"""The tokens of a path without its numbers, so the same for a step in every iteration."""

ERROR_WIDTH = 600
ITEM_WIDTH = 2000

_PAGE = 500


class StepFacts(NamedTuple):
    frame: str
    token: str
    name: str
    position: int
    status: str
    started: float
    ended: float
    counts: str
    error: str


class IterationFacts(NamedTuple):
    """Only a failure has `error` and its packed `item`. `ended` is never before `started`."""

    loop: str
    number: int
    position: int
    status: str
    started: float
    ended: float
    attempts: int
    child: str
    error: str
    item: str

    @property
    def path(self) -> str:
        return f"{self.loop}.{self.number}"


class Scan:
    """What a resume has dropped is left out, with all that the journal still holds below it."""

    def __init__(self, database: Database, root: str) -> None:
        self._database = database
        self._root = root
        self._has_gone = bool(
            database.query(
                f"SELECT 1 FROM iterations WHERE position != number AND position = {GONE} "
                f"UNION ALL SELECT 1 FROM steps WHERE position = {GONE} LIMIT 1"
            )
        )
        self._is_gone = lru_cache(maxsize=_PAGE)(self._look_up_gone)

    def route(self, path: str) -> Route:
        """All calls of one function have the same, whatever their arguments."""
        return tuple(map(_without_arguments, path[len(self._root) :].split(".")[1::2]))

    def steps(self) -> Iterator[tuple[Route, list[StepFacts]]]:
        """A route comes after the one that it extends."""
        columns = f"name, position, status, started, ended, counts, substr(error, 1, {ERROR_WIDTH})"
        for page in self._pages("steps", "frame", "token", columns, f"position != {GONE}"):
            groups = defaultdict(list)
            for row in map(StepFacts._make, page):
                groups[*self.route(row.frame), _without_arguments(row.token)].append(row)
            yield from groups.items()

    def iterations(self, now: float) -> Iterator[tuple[Route, list[IterationFacts]]]:
        """One that is running ends `now`."""
        ended = f"max(started, CASE status WHEN 'running' THEN {now} ELSE ended END)"
        columns = (
            f"position, status, started, {ended}, attempts, child, "
            f"CASE status WHEN 'failure' THEN substr(error, 1, {ERROR_WIDTH}) ELSE '' END, "
            f"CASE status WHEN 'failure' THEN substr(item, 1, {ITEM_WIDTH}) ELSE '' END"
        )
        # The one child of a plain step has number 0, and never had a position.
        present = f"(position != {GONE} OR number = 0)"
        for page in self._pages("iterations", "loop", "number", columns, present):
            routes = {loop: self.route(loop) for loop in {row[0] for row in page}}
            groups = defaultdict(list)
            for row in map(IterationFacts._make, page):
                groups[routes[row.loop]].append(row)
            yield from groups.items()

    def _pages(
        self, table: str, path: str, key: str, columns: str, where: str
    ) -> Iterator[list[Any]]:
        # The bounds are those of `within`, but a second lower bound would hide the row value's.
        sql = (
            f"SELECT {path}, {key}, {columns} FROM {table} WHERE ({path}, {key}) > (?, ?) "
            f"AND {path} < ? AND {where} ORDER BY 1, 2 LIMIT {_PAGE}"
        )
        after = self._root, ""
        while page := self._database.query(sql, *after, f"{self._root}/"):
            after = page[-1][:2]
            yield [row for row in page if self._is_present(row[0])] if self._has_gone else page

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


def _without_arguments(token: str) -> str:
    return token[: token.index(CALL) + 1] if CALL in token else token
