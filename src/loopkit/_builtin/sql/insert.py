"""Puts rows into a table, in one transaction."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, islice
from operator import call, itemgetter
from typing import Any, NamedTuple

from sqlalchemy.exc import OperationalError, StatementError

from loopkit import ActionError, find_column, suggest
from loopkit._builtin.sql.session import Session
from loopkit._builtin.sql.values import Adapter, Column, refusal

_ROWS_PER_BATCH = 1000
# A test for a dict is much quicker than one for any mapping.
_MAPPINGS = (dict, Mapping)
_TEXT = (str, type(None))
_REFUSED = "row {} was refused, so none was written: "


class _Plan(NamedTuple):
    """How rows with some set of columns are written."""

    statement: str
    columns: list[Column]
    adapters: list[Adapter]
    #: The table and its columns, if they can be copied to.
    target: str | None

    def can_copy(self, rows: list[list[Any]]) -> bool:
        doubtful = (n for n, column in enumerate(self.columns) if not column.reads_text)
        return self.target is not None and all(
            type(it[n]) in _TEXT for n in doubtful for it in rows
        )


_Row = tuple[int, _Plan, list[Any]]
"""A row's number, its plan and its cells."""


def insert_rows(session: Session, table: str, rows: Iterable[Any], upsert_on: Sequence[str]) -> int:
    """Return the number of rows that were inserted or updated."""
    count = 0
    with session.transaction():
        prepared = _TargetTable(session, table, upsert_on).prepare(rows)
        while batch := list(islice(prepared, _ROWS_PER_BATCH)):
            session.send("savepoint batch")
            count += _copy(session, batch) or _insert(session, batch)
            session.send("release savepoint batch")
    return count


def _runs(batch: list[_Row]) -> list[tuple[_Plan, list[list[Any]]]]:
    return [(plan, [row[2] for row in alike]) for plan, alike in groupby(batch, itemgetter(1))]


def _copy(session: Session, batch: list[_Row]) -> int:
    """Returns 0 if the rows are left to `_insert`, which also tells what is wrong with one."""
    (plan, rows), *others = _runs(batch)
    if others or not plan.can_copy(rows):
        return 0
    if session.copy(str(plan.target), rows):
        return len(rows)
    session.send("rollback to savepoint batch")
    return 0


def _insert(session: Session, batch: list[_Row]) -> int:
    try:
        return sum(
            session.send(plan.statement, [*map(tuple, rows)]).rowcount
            for plan, rows in _runs(batch)
        )
    except Exception as error:
        if re.search("ON CONFLICT (clause does not match|specification)", str(error)):
            error.add_note("upsert_on must name the columns of a primary key or a unique index: ")
        elif session.in_transaction and _is_about_a_row(error):
            _find_the_row(session, batch)
        raise


def _is_about_a_row(error: Exception) -> bool:
    is_refusal = isinstance(error, StatementError | UnicodeError)
    return is_refusal and not isinstance(error, OperationalError)


def _find_the_row(session: Session, batch: list[_Row]) -> None:
    """The drivers do not say which row of a batch failed, so the rows go again one by one."""
    session.send("rollback to savepoint batch")
    for number, plan, cells in batch:
        try:
            session.send(plan.statement, tuple(cells))
        except Exception as error:
            error.add_note(_REFUSED.format(number))
            raise


class _TargetTable:
    """A table, and the statement for each set of its columns that a row fills."""

    def __init__(self, session: Session, table: str, upsert_on: Sequence[str]) -> None:
        found = session.columns_of([table]) or session.columns_of(table.split(".", 1))
        if not found:
            raise ActionError(f"there is no table '{table}'. Create it first, with sql.execute.")
        self._table = table
        self._syntax = session.syntax
        self._name_in_sql = found[0]
        self._columns = {column.name: column for column in found[1]}
        self._key = [self._column(name, "upsert_on").name for name in upsert_on]
        self._can_copy = not self._key and session.can_copy(self._name_in_sql)

    def prepare(self, rows: Iterable[Any]) -> Iterator[_Row]:
        plan_for = lru_cache(maxsize=256)(self._plan)
        for number, row in enumerate(rows, 1):
            try:
                if not isinstance(row, _MAPPINGS) or not row:
                    raise ActionError("give a mapping of columns to cells, such as {id: 1}.")
                plan = plan_for(tuple(row))
            except ActionError as error:
                raise ActionError(f"row {number}: {error}", retry=False) from None
            cells: list[Any] = []
            try:
                cells.extend(map(call, plan.adapters, row.values()))
            except ValueError as error:
                column, cell = plan.columns[len(cells)], [*row.values()][len(cells)]
                cause = f"{_REFUSED.format(number)}{refusal(cell, error, column)}"
                raise ActionError(cause, retry=False) from None
            yield number, plan, cells

    def _column(self, name: str, purpose: str) -> Column:
        if found := find_column(name, self._columns):
            return self._columns[found]
        raise ActionError(
            f"the table '{self._table}' has no column '{name}' for {purpose}."
            f"{suggest(name, self._columns)}",
            retry=False,
        )

    def _plan(self, keys: tuple[Any, ...]) -> _Plan:
        columns = [self._column(str(key), "this cell") for key in keys]
        names = [column.name for column in columns]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise ActionError(f"two cells are for the column '{repeated}'. Leave one out.")
        if lacking := [name for name in self._key if name not in names]:
            raise ActionError(f"upsert_on needs a cell for the column '{lacking[0]}'.")
        target = f"{self._name_in_sql} ({', '.join(map(self._syntax.quoted, names))})"
        statement, adapters = self._statement(target, names), [it.adapt for it in columns]
        return _Plan(statement, columns, adapters, target if self._can_copy else None)

    def _statement(self, target: str, names: list[str]) -> str:
        quoted, placeholder = self._syntax.quoted, self._syntax.placeholder
        values = ", ".join(placeholder.format(number=n + 1) for n in range(len(names)))
        statement = f"insert into {target} values ({values})"
        if not self._key:
            return statement
        others = [quoted(name) for name in names if name not in self._key]
        changes = ", ".join(f"{name} = excluded.{name}" for name in others)
        outcome = f"update set {changes}" if others else "nothing"
        return f"{statement} on conflict ({', '.join(map(quoted, self._key))}) do {outcome}"
