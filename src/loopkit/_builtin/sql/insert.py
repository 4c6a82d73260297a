"""Puts rows into a table, in one transaction."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, islice
from typing import Any, NamedTuple

from sqlalchemy.exc import OperationalError, StatementError

from loopkit import ActionError, find_column, suggest
from loopkit._builtin.sql.session import Session
from loopkit._builtin.sql.values import Column, refusal

_ROWS_PER_BATCH = 1000
# A test for a dict is much quicker than one for any mapping.
_MAPPINGS = (dict, Mapping)
_REFUSED = "row {} was refused, so none was written: "


class _Row(NamedTuple):
    number: int
    statement: str
    cells: tuple[Any, ...]


def insert_rows(session: Session, table: str, rows: Iterable[Any], upsert_on: Sequence[str]) -> int:
    """Return the number of rows that were inserted or updated."""
    count = 0
    with session.transaction():
        prepared = _TargetTable(session, table, upsert_on).prepare(rows)
        while batch := list(islice(prepared, _ROWS_PER_BATCH)):
            count += _send(session, batch)
    return count


def _send(session: Session, batch: list[_Row]) -> int:
    session.send("savepoint batch")
    try:
        count = sum(
            session.send(statement, [row.cells for row in alike]).rowcount
            for statement, alike in groupby(batch, key=lambda row: row.statement)
        )
    except Exception as error:
        if re.search("ON CONFLICT (clause does not match|specification)", str(error)):
            error.add_note("upsert_on must name the columns of a primary key or a unique index: ")
        elif session.in_transaction and _is_about_a_row(error):
            _find_the_row(session, batch)
        raise
    session.send("release savepoint batch")
    return count


def _is_about_a_row(error: Exception) -> bool:
    is_refusal = isinstance(error, StatementError | UnicodeError)
    return is_refusal and not isinstance(error, OperationalError)


def _find_the_row(session: Session, batch: list[_Row]) -> None:
    """The drivers do not say which row of a batch failed, so the rows go again one by one."""
    session.send("rollback to savepoint batch")
    for row in batch:
        try:
            session.send(row.statement, row.cells)
        except Exception as error:
            error.add_note(_REFUSED.format(row.number))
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

    def prepare(self, rows: Iterable[Any]) -> Iterator[_Row]:
        plan = lru_cache(maxsize=256)(self._plan)
        for number, row in enumerate(rows, 1):
            try:
                if not isinstance(row, _MAPPINGS) or not row:
                    raise ActionError("give a mapping of columns to cells, such as {id: 1}.")
                statement, columns = plan(tuple(row))
            except ActionError as error:
                raise ActionError(f"row {number}: {error}", retry=False) from None
            cells: list[Any] = []
            try:
                for column, cell in zip(columns, row.values(), strict=True):
                    cells.append(column.adapt(cell))
            except ValueError as error:
                cause = f"{_REFUSED.format(number)}{refusal(cell, error, column)}"
                raise ActionError(cause, retry=False) from None
            yield _Row(number, statement, tuple(cells))

    def _column(self, name: str, purpose: str) -> Column:
        if found := find_column(name, self._columns):
            return self._columns[found]
        raise ActionError(
            f"the table '{self._table}' has no column '{name}' for {purpose}."
            f"{suggest(name, self._columns)}",
            retry=False,
        )

    def _plan(self, keys: tuple[Any, ...]) -> tuple[str, list[Column]]:
        columns = [self._column(str(key), "this cell") for key in keys]
        names = [column.name for column in columns]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise ActionError(f"two cells are for the column '{repeated}'. Leave one out.")
        if lacking := [name for name in self._key if name not in names]:
            raise ActionError(f"upsert_on needs a cell for the column '{lacking[0]}'.")
        return self._statement(names), columns

    def _statement(self, names: list[str]) -> str:
        quoted, placeholder = self._syntax.quoted, self._syntax.placeholder
        columns = ", ".join(map(quoted, names))
        values = ", ".join(placeholder.format(number=n + 1) for n in range(len(names)))
        statement = f"insert into {self._name_in_sql} ({columns}) values ({values})"
        if not self._key:
            return statement
        others = [quoted(name) for name in names if name not in self._key]
        changes = ", ".join(f"{name} = excluded.{name}" for name in others)
        outcome = f"update set {changes}" if others else "nothing"
        return f"{statement} on conflict ({', '.join(map(quoted, self._key))}) do {outcome}"
