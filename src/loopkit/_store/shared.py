"""The shared variables of one run of a pipeline, and the writes that made their values.

Each write is stored as a change that belongs to a step or an item. A resume starts from the
defaults, and makes the changes of each kept step again as it passes that step. Work that is tried
again, or whose item has gone, has its changes taken back. So a sum counts everything once.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from loopkit._language.additions import Addition, SharedValues
from loopkit._language.errors import InputError, ResumeRefused, RunStopped
from loopkit._language.updates import Update
from loopkit._store import changes
from loopkit._store.journal import Journal
from loopkit._store.rows import WriteRow, within


def refuse_unowned_writes(journal: Journal) -> None:
    """Raises `ResumeRefused` if finished work cannot run again without being counted twice."""
    for row in journal.database.rows(WriteRow, "step = '' LIMIT 1"):
        raise ResumeRefused(
            f"an earlier release did not store who wrote to the shared variable '{row.name}', so "
            "work that runs again would count twice. Resume without --update and --redo, or start "
            "a new run."
        )


class SharedVariables:
    def __init__(
        self, journal: Journal, frame: str, values: SharedValues, warn: Callable[[str], None]
    ) -> None:
        self._journal, self._frame, self._values, self._warn = journal, frame, values, warn
        self._numbers = count(1)
        #: The tokens of the steps whose stored changes are not in the values yet.
        self._pending: set[str] = set()
        self.has_withdrawn = False
        #: For a variable and a step of the pipeline's own list, the first value that it has read.
        self._first_read: dict[tuple[str, str], tuple[Any, Any]] = {}

    def load(self) -> None:
        """Find what an earlier process has written."""
        sql = "SELECT step, max(number), max(withdrawn) FROM writes WHERE frame = ? GROUP BY step"
        if found := self._journal.database.query(sql, self._frame):
            tokens, numbers, withdrawn = zip(*found, strict=True)
            self._pending, self.has_withdrawn = set(tokens), any(withdrawn)
            self._numbers = count(max(numbers) + 1)
            self.replay([""])  # Those that belong to no step.

    def write(self, owner: str, values: Iterable[tuple[str, Any, Update]]) -> None:
        """Give some variables new values: all of them, or none if one cannot be stored."""
        step, rows, new = self._step_of(owner), [], {}
        for name, value, kind in values:
            new[name] = value
            if kind is not Update.SET and isinstance(value, list | dict | Addition):
                kind = Update.ADD  # Its entries can be taken back one by one.
            # Only a run without a journal has values that cannot be stored.
            with suppress(InputError):
                change = self._journal.codec.pack(self._change_to(name, value, kind))
                number = next(self._numbers)
                rows.append(WriteRow(owner, number, self._frame, step, name, kind.value, change))
        for row in rows:
            self._journal.save_from_any_thread(row)
        for name, value in new.items():
            if type(value) is Addition:
                self._values.edit(name, partial(changes.add, value.part))
            else:
                self._values[name] = value

    def _step_of(self, path: str) -> str:
        return path[len(self._frame) + 1 :].partition(".")[0]

    def _change_to(self, name: str, value: Any, kind: Update) -> changes.Change:
        if type(value) is Addition:
            return self._values.edit(name, partial(changes.addition, value.part))
        find = changes.smallest_change if kind is Update.ADD else changes.whole_change
        return find(self._values[name], value)

    def for_storing(self, path: str, name: str, value: Any) -> Any:
        """Return what the work at a path stores of a value that it has read.

        All that read one value share a copy. Only a step's first gets one, since a copy stays, and
        a variable may change for each item.
        """
        key = name, self._step_of(path)
        if key not in self._first_read and name in self._values and value is self._values[name]:
            self._first_read[key] = value, self._journal.codec.store_once(value)
        first, stored = self._first_read.get(key, (None, None))
        return stored if value is first or (type(value) is str and value == first) else value

    def replay(self, tokens: Iterable[str]) -> None:
        """Make the stored changes of some steps of the pipeline's own list, once."""
        if due := self._pending.intersection(tokens):
            self._pending -= due
            sql = "frame = ? AND NOT withdrawn AND step IN (SELECT value FROM json_each(?))"
            for row in self._rows(sql, self._frame, json.dumps([*due])):
                self._redo(row)

    def warn_if_unowned(self, updates: Mapping[str, Update]) -> None:
        """A step is about to write again, and an earlier release did not store what it wrote."""
        for row in self._rows("frame = ? AND step = ''", self._frame):
            if updates.get(row.name, Update.SET) is not Update.SET:
                self._cannot_hold(row.name, Update.OTHER)

    def has_writes(self, path: str) -> bool:
        return bool(self._below([path]))

    def can_replay(self, path: str) -> bool:
        """Say whether this process has the secrets in the changes at or below a path."""
        return all(self._journal.codec.can_unpack(row.change) for row in self._below([path]))

    def discard(self, paths: Sequence[str]) -> None:
        """Take back for good the changes at or below these paths."""
        self._take_back(paths, "DELETE FROM writes")

    def withdraw(self, paths: Sequence[str]) -> None:
        """Take back the changes at or below these paths, until they are restored."""
        self.has_withdrawn = True
        # How deep it was done is noted, so that restoring an outer item leaves an inner one out.
        depth = max((path.count(".") for path in paths), default=1)
        self._take_back(paths, f"UPDATE writes SET withdrawn = max(withdrawn, {depth})")

    def restore(self, path: str) -> None:
        if self.has_withdrawn:
            depth = path.count(".")
            self._make_latest([row for row in self._below([path]) if 0 < row.withdrawn <= depth])

    def return_to(self, path: str) -> None:
        """Give a half-done item its own value of each variable that it and a later one have set."""
        rows = [row for row in self._below([path]) if not row.withdrawn]
        own = {row.number for row in rows}
        last_sets = {row.name: row for row in rows if row.kind == Update.SET}
        starts = {
            name: row.number
            for name, row in last_sets.items()
            if self._later_kind(row, own) == Update.SET
        }
        self._make_latest([row for row in rows if row.number >= starts.get(row.name, math.inf)])

    def _make_latest(self, rows: list[WriteRow]) -> None:
        """Make some changes again. A replay must then find them in that order too."""
        for row in rows:
            self._redo(row)
        if rows:
            sql = "UPDATE writes SET withdrawn = 0, number = ? WHERE owner = ? AND number = ?"
            self._journal.execute((sql, (next(self._numbers), it.owner, it.number)) for it in rows)

    def _take_back(self, paths: Sequence[str], statement: str) -> None:
        rows = self._below(paths)
        numbers = {row.number for row in rows}
        for row in reversed(rows):
            if not row.withdrawn and row.step not in self._pending:
                self._undo(row, numbers)
        if rows:
            sql = f"{statement} WHERE owner = ? AND number = ?"
            self._journal.execute((sql, (row.owner, row.number)) for row in rows)

    def _redo(self, row: WriteRow) -> None:
        if row.name not in self._values:
            return
        change = self._change(row)
        if row.kind == Update.ADD:
            self._apply(row.name, change, backwards=False)
            return
        if row.kind != Update.SET and not changes.is_same(self._values[row.name], change["was"]):
            self._cannot_hold(row.name, row.kind)
        self._values[row.name] = change["is"]

    def _undo(self, row: WriteRow, leaving: set[int]) -> None:
        if row.name not in self._values:
            return
        later, change = self._later_kind(row, leaving), self._change(row)
        if row.kind == Update.ADD and later in (None, Update.ADD):
            self._apply(row.name, change, backwards=True)
        elif later is None:
            self._values[row.name] = change.get("was", self._values[row.name])
        elif Update.SET not in (later, row.kind):
            self._cannot_hold(row.name, Update.FORMULA if later == Update.FORMULA else row.kind)

    def _apply(self, name: str, change: changes.Change, backwards: bool) -> None:
        values, in_place = self._values, partial(changes.apply_to_draft, change, backwards)
        if not (values.draft_type(name) and values.edit(name, in_place)):
            values[name] = changes.apply(values[name], change, backwards)

    def _later_kind(self, row: WriteRow, leaving: set[int]) -> str | None:
        """Return the kind of a later change that stays. An addition comes last."""
        sql = (
            "SELECT kind, number FROM writes WHERE frame = ? AND name = ? AND (kind = 'add') = ? "
            "AND number > ? AND NOT withdrawn AND step NOT IN (SELECT value FROM json_each(?)) "
            "ORDER BY number DESC LIMIT ?"
        )
        pending, query = json.dumps([*self._pending]), self._journal.database.query
        # Later additions make no difference to an addition.
        for adds in (0,) if row.kind == Update.ADD else (0, 1):
            found = query(sql, self._frame, row.name, adds, row.number, pending, len(leaving) + 1)
            if kind := next((kind for kind, number in found if number not in leaving), None):
                return str(kind)
        return None

    def _cannot_hold(self, name: str, kind: str) -> None:
        cause = f"the shared variable '{name}' was worked out from a write that no longer counts"
        remedy = "Make each item's part its output, and work the value out from the loop's outputs"
        if kind == Update.FORMULA:
            raise ResumeRefused(f"{cause}, and is no plain sum. {remedy}, or start a new run.")
        self._warn(f"{cause}, and may still show it. {remedy}.")

    def _change(self, row: WriteRow) -> changes.Change:
        try:
            change: changes.Change = self._journal.codec.unpack(row.change)
        except InputError as error:
            raise RunStopped(str(error)) from None
        return change

    def _below(self, paths: Sequence[str]) -> list[WriteRow]:
        sql = f"{within('owner')} AND +frame = ?2"
        rows = [row for path in paths for row in self._rows(sql, path, self._frame)]
        return sorted(rows, key=lambda row: row.number)

    def _rows(self, where: str, *values: Any) -> list[WriteRow]:
        return self._journal.database.rows(WriteRow, f"{where} ORDER BY number", *values)
