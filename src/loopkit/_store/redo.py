"""Marks finished work in a journal, so that a resume does it again."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain
from time import time
from typing import Any, NamedTuple

from loopkit._language.errors import InputError, suggest
from loopkit._language.values import as_text
from loopkit._store import queries
from loopkit._store.batch import leader_of, with_peers, with_redo_noted
from loopkit._store.database import Database
from loopkit._store.journal import Journal
from loopkit._store.rows import GONE, IterationRow, Resume, StepRow

Statement = tuple[str, tuple[Any, ...]]

_MARK_STEP = "UPDATE steps SET resume = ? WHERE frame = ? AND token = ?"

# Only format 1 has finished work without a version.
_UNSTAMPED = "version = 0 AND (status = 'success' OR ignored)"
_UNSTAMPED_AFTER_REOPENED = f"""SELECT name FROM steps AS later WHERE {_UNSTAMPED} AND EXISTS (
    SELECT 1 FROM steps WHERE frame = later.frame AND position < later.position AND resume = ?
) LIMIT 1"""


class Redo(NamedTuple):
    """A step to run again: for all items, or for those that have failed or have these keys."""

    step: str
    failed: bool = False
    keys: tuple[str, ...] = ()


def reopening(database: Database, path: str, mode: str) -> Iterator[Statement]:
    """Make the step or the item at a path unfinished, and all around it. Steps get `mode`."""
    while path:
        above, _, last = path.rpartition(".")
        if path.count(".") % 2:
            was = Resume.REUSE, Resume.CONTINUE
            yield f"{_MARK_STEP} AND resume IN (?, ?)", (mode, above, last, *was)
        elif (row := queries.iteration_at(database, path)) and row.status == "success":
            sql = "UPDATE iterations SET status = 'cancelled' WHERE loop = ? AND number = ?"
            yield from ((sql, (it.loop, it.number)) for it in with_peers(database, row))
        path = above


def refuse_unstamped_work(database: Database) -> None:
    """Raises `InputError` if an update could not tell which of the finished work is stale."""
    for rows in ("steps WHERE", "iterations WHERE number AND"):
        if database.query(f"SELECT 1 FROM {rows} {_UNSTAMPED} LIMIT 1"):
            raise InputError(
                "--update cannot tell what is stale in a run of loopkit 0.1, which did not store "
                "what its steps ran on. Resume without it, run a step again with --redo STEP (for "
                "map, rerun=True), or start a new run."
            )


def mark(journal: Journal, redo: Redo) -> None:
    """Raises `InputError`, and changes nothing, if the step or one of the items is not there."""
    reopen = [("UPDATE run SET status = 'running'", ())]
    journal.execute(chain(_Marker(journal, redo).statements(), reopen))


class _Marker:
    def __init__(self, journal: Journal, redo: Redo) -> None:
        self._journal, self._database, self._redo = journal, journal.database, redo
        self._found: set[str] = set()
        self._example: str | None = None
        self._item_at = lru_cache(maxsize=64)(partial(queries.iteration_at, journal.database))

    def statements(self) -> Iterator[Statement]:
        name, is_there, is_marked = self._redo.step, False, False
        for step in queries.runs_of_step(self._database, name):
            is_there = True
            statements = self._for_step(step)
            if first := next(statements, None):
                is_marked = True
                yield from chain([first], statements, self._for_batches_around(step))
        if not is_there:
            sql = f"SELECT DISTINCT name FROM steps WHERE position != {GONE} AND started LIMIT 999"
            names = sorted(it for (it,) in self._database.query(sql))
            hint = suggest(name, names) or f" These have: {', '.join(names[:20]) or 'none'}."
            raise InputError(f"--redo: no step '{name}' has run in this run.{hint}")
        if unknown := [key for key in self._redo.keys if key not in self._found]:
            hint = f"Items go by keys such as '{self._example}'." if self._example else ""
            raise InputError(
                f"--item: '{name}' has not run for an item '{unknown[0]}'. "
                + (hint or "It is in no loop, so leave out --item.")
            )
        if not is_marked:
            raise InputError(
                f"--failed: '{name}' has run for no failed item. If an item further out has "
                "failed, name its loop. Without --failed, all items run again."
            )
        for (later,) in self._database.query(_UNSTAMPED_AFTER_REOPENED, Resume.REOPENED):
            raise InputError(
                f"--redo: loopkit 0.1 did not store what '{later}' ran on, so it cannot be known "
                f"whether that uses the work of '{name}'. Redo a step that is in no loop, which "
                "runs all after it again, or start a new run."
            )

    def _for_step(self, step: StepRow) -> Iterator[Statement]:
        redo, around = self._redo, [*self._items_around(step.frame)]
        batches = (it for row in around for it in with_peers(self._database, row))
        is_named = not redo.keys or sum(map(self._has_key, batches)) > 0
        if step.counts and (redo.failed or not is_named):
            for row in queries.by_number(self._database, step.path):
                if (is_named or self._has_key(row)) and (_has_failed(row) or not redo.failed):
                    yield from self._for_item(row)
                    yield from reopening(self._database, step.path, Resume.REOPENED)
        elif is_named and (not redo.failed or any(map(_has_failed, around[:1]))):
            yield _MARK_STEP, (Resume.REDO, step.frame, step.token)
            yield from reopening(self._database, step.frame, Resume.REOPENED)

    def _for_item(self, item: IterationRow) -> Iterator[Statement]:
        """The items of a batch with steps, or with a file, have their work in common."""
        database, leader = self._database, leader_of(item)
        is_shared = queries.steps_of(database, leader) or queries.has_written_file(database, leader)
        for row in with_peers(database, item) if is_shared else [item]:
            renewed = json.dumps({"": [time(), True]})
            sql = "UPDATE iterations SET status = 'cancelled', saw = '', renewed = ?"
            yield f"{sql} WHERE loop = ? AND number = ?", (renewed, row.loop, row.number)
            yield "UPDATE steps SET resume = ? WHERE frame = ?", (Resume.RESET, row.path)

    def _for_batches_around(self, step: StepRow) -> Iterator[Statement]:
        sql = "UPDATE iterations SET renewed = ? WHERE loop = ? AND number = ?"
        for leader in (it for it in self._items_around(step.frame) if it.batch):
            for row in with_peers(self._database, leader):
                yield sql, (with_redo_noted(row.renewed), row.loop, row.number)

    def _items_around(self, frame: str) -> Iterator[IterationRow]:
        """Yield them from the nearest on."""
        while frame:
            if (row := self._item_at(frame)) and row.number:
                yield row
            frame = frame.rsplit(".", 2)[0]

    def _has_key(self, row: IterationRow) -> bool:
        """Without a key, a single value goes by itself, and any other item by its index."""
        value = self._journal.codec.unpack_partly(row.key or row.item)
        is_single = value is not None and not isinstance(value, dict | list)
        key = as_text(value) if is_single or (row.key and value) else str(row.position)
        has_left = row.position == GONE and row.status == "success"
        self._example = self._example or (None if has_left else key)
        # Unlike a key, an id stands for one item in all the run.
        names = () if has_left else (key, self._journal.codec.run_id + row.path)
        self._found.update(named := [name for name in names if name in self._redo.keys])
        return bool(named)


def _has_failed(row: IterationRow) -> bool:
    return row.status == "failure" or row.ignored > 0
