"""One step's use of one connection. Everything here blocks, and so runs on a thread."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, CursorResult, Engine
from sqlalchemy.exc import DBAPIError

import loopkit
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import ROW_CHANGING_VERBS, SELECTING_VERBS, Statement
from loopkit._builtin.sql.script import Script, arrange
from loopkit._builtin.sql.syntax import Syntax
from loopkit._builtin.sql.targets import find_targets
from loopkit._builtin.sql.values import Column, refusal

ROWS_PER_FETCH = 500

Rows = Generator[Sequence[Any], None, None]
"""The name and the type of each column of a result, and then its rows."""


class Stopped(Exception):
    """The step was cancelled, and nobody waits for its result."""


class Session(ABC):
    """The driver commits each statement by itself; transactions are begun here, in SQL."""

    syntax: Syntax

    def __init__(
        self, connection: Connection, stopped: threading.Event, warn: Callable[[str], None]
    ) -> None:
        #: Whether the step may have left something on the connection that `reset` cannot undo.
        self.needs_cleanup = False
        #: The columns of each table that a value went to, by position and by name.
        self._tables: dict[tuple[str, ...], dict[int | str, Column]] = {}
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._stopped = stopped
        self.warn = warn

    @staticmethod
    @abstractmethod
    def engine(address: Address, **options: Any) -> Engine:
        """Make an engine, which connects only when it is used."""

    @staticmethod
    @abstractmethod
    def explain(error: BaseException) -> str | None:
        """Return the cause and remedy of an error of the driver's, or None for any other."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def interrupt(self) -> None:
        """End the statement that is running, if one is. Another thread calls this."""

    @abstractmethod
    def columns_of(self, name: Sequence[str]) -> tuple[str, list[Column]] | None:
        """Find a table, given with or without its schema. Returns its name in SQL too."""

    @abstractmethod
    def reset(self) -> None:
        """Undo what was not committed, and what the step left on the connection.

        This works even if the step was cancelled.
        """

    @abstractmethod
    def _begin(self, mode: str, writes: bool) -> None: ...

    @abstractmethod
    def _leaves_state(self, statement: Statement) -> bool:
        """Return whether a statement may leave something that only closing would undo."""

    @abstractmethod
    def _adapt(self, value: Any) -> Any:
        """Return what the driver should send for a value whose column is not known."""

    @abstractmethod
    def _change_rows(self, statement: Statement) -> int:
        """Run an INSERT, UPDATE or the like, and return the number of rows that it changed."""

    @abstractmethod
    def _rows(self, statement: Statement) -> Rows:
        """Run any statement, without holding its result in memory."""

    def can_copy(self, table: str) -> bool:
        """Say whether `copy` does to a table just what an INSERT for each row would."""
        return False

    def copy(self, target: str, rows: Iterable[Sequence[Any]]) -> bool:
        """Load rows into `table (columns)`. Returns False if one of them is refused."""
        raise NotImplementedError

    def send(self, text: str, parameters: Any = ()) -> CursorResult[Any]:
        """Run SQL with one tuple of parameters, or with each tuple in a list."""
        self._raise_if_stopped()
        return self._connection.exec_driver_sql(text, parameters)

    @contextmanager
    def transaction(self, mode: str = "", writes: bool = True) -> Iterator[None]:
        """Commit if the block succeeds. If it fails, `reset` undoes it."""
        self._begin(mode, writes)
        yield
        self.send("commit")

    def execute(self, statements: Sequence[Statement]) -> int:
        """Run statements, and return the number of rows that they changed."""
        with self._running(arrange(statements, self.syntax)) as body:
            return sum(map(self._execute, body))

    def query(
        self,
        statements: Sequence[Statement],
        spool: Callable[..., loopkit.Table],
        *,
        writes: bool,
        dry_run: bool,
    ) -> loopkit.Table:
        """Run statements, and pass the rows of the last one through `spool`."""
        with self._running(arrange(statements, self.syntax), writes, dry_run) as body:
            if not body:
                return spool([], [])
            for statement in body[:-1]:
                self._execute(statement)
            with closing(self._rows(body[-1])) as rows:
                header = next(rows)
                columns = _distinct(name for name, _ in header)
                types = {it: kind for it, (_, kind) in zip(columns, header, strict=True) if kind}
                return spool((dict(zip(columns, row, strict=True)) for row in rows), columns, types)

    @contextmanager
    def _running(
        self, script: Script, writes: bool = True, dry_run: bool = False
    ) -> Iterator[Sequence[Statement]]:
        """Run what stands round a script's body, and yield the body."""
        self.needs_cleanup = any(
            map(self._leaves_state, [*script.before, *script.body, *script.after])
        )
        for statement in script.before:
            self._execute(statement)
        if dry_run:
            self._begin("read only", writes=False)
            yield script.body
        elif script.mode is None:
            yield script.body
        else:
            with self.transaction(script.mode, writes):
                yield script.body
        for statement in script.after:
            try:
                self._execute(statement)
            except DBAPIError as error:
                # The work is committed, so a failure would have a retry do it twice.
                verb = statement.verb.upper()
                self.warn(f"kept the step's work, but the {verb} after it failed: {error.orig}")

    def _bind(self, statement: Statement) -> list[Any]:
        """Adapt each value, to its column where the statement shows which that is."""
        if not statement.values:
            return []
        columns = self._columns_for(statement)
        values = []
        for index, value in enumerate(statement.values):
            column = columns.get(index)
            try:
                adapted = column.adapt(value) if column else self._adapt(value)
            except ValueError as error:
                raise refusal(value, error, column) from None
            # Both databases write a timestamp into text with a space.
            if isinstance(value, datetime) and adapted == value.isoformat():
                adapted = value.isoformat(" ")
            values.append(adapted)
        return values

    def _columns_for(self, statement: Statement) -> dict[int, Column]:
        if "into" not in statement.words and "update" not in statement.words:
            return {}
        found = {}
        for index, table, place in find_targets(statement.text, self.syntax):
            if table not in self._tables:
                _, columns = self.columns_of(table) or ("", [])
                by_name = {self.syntax.folded(column.name): column for column in columns}
                self._tables[table] = dict(enumerate(columns)) | by_name
            if column := self._tables[table].get(place):
                found[index] = column
        return found

    def _execute(self, statement: Statement) -> int:
        if statement.verb in ROW_CHANGING_VERBS:
            return self._change_rows(statement)
        # Any other statement may alter a table, or the search path.
        self._tables.clear()
        if statement.verb in SELECTING_VERBS:
            self._run_to_end(statement)
        else:
            self._command(statement)
        return 0

    def _command(self, statement: Statement) -> None:
        self._run_to_end(statement)

    def _run_to_end(self, statement: Statement) -> None:
        for _ in self._rows(statement):
            pass

    def _raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise Stopped


def _distinct(names: Iterable[str]) -> list[str]:
    """Number the repeats of a name, as in `id`, `id_2`, so that no column is lost."""
    names = list(names)
    taken, columns = set(names), dict[str, None]()
    for name in names:
        column, number = name, 1
        while column in columns or (number > 1 and column in taken):
            number += 1
            column = f"{name}_{number}"
        columns[column] = None
    return list(columns)
