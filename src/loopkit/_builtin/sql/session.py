"""One step's use of one connection. Everything here blocks, and so runs on a thread."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection, CursorResult, Engine

import loopkit
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import ROW_CHANGING_VERBS, SELECTING_VERBS, Statement
from loopkit._builtin.sql.syntax import Syntax

ROWS_PER_FETCH = 500
_SETTING_VERBS = frozenset({"set", "pragma", "attach"})

Rows = Generator[Sequence[Any], None, None]
"""The names of a result's columns, and then its rows."""


class Stopped(Exception):
    """The step was cancelled, and nobody waits for its result."""


class Column(NamedTuple):
    """A column of a table. `adapt` makes a cell into what the driver should send for it."""

    name: str
    adapt: Callable[[Any], Any]


class Session(ABC):
    """The driver commits each statement by itself; transactions are begun here, in SQL."""

    syntax: Syntax

    def __init__(
        self, connection: Connection, stopped: threading.Event, warn: Callable[[str], None]
    ) -> None:
        self.changed_settings = False
        self._connection = connection
        self._driver: Any = connection.connection.driver_connection
        self._stopped = stopped
        self._warn = warn

    @staticmethod
    @abstractmethod
    def engine(address: Address, **options: Any) -> Engine:
        """Make an engine, which connects only when it is used."""

    @staticmethod
    @abstractmethod
    def explain(error: BaseException) -> str | None:
        """Give the cause of an error of the driver's, and its remedy. Give None for any other."""

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def interrupt(self) -> None:
        """End the statement that is running, if one is. Another thread calls this."""

    @abstractmethod
    def columns_of(self, name: Sequence[str]) -> tuple[str, list[Column]] | None:
        """Find a table, given with or without its schema. Gives its name in SQL too."""

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _begin_reading(self) -> None: ...

    @abstractmethod
    def _change_rows(self, statement: Statement) -> int:
        """Run an INSERT, UPDATE or the like, and give the number of rows that it changed."""

    @abstractmethod
    def _rows(self, statement: Statement) -> Rows:
        """Run any statement, without holding its result in memory."""

    def send(self, text: str, parameters: Any = ()) -> CursorResult[Any]:
        """Run SQL with one tuple of parameters, or with each tuple in a list."""
        self._heed_stop()
        return self._connection.exec_driver_sql(text, parameters)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit if the block succeeds. If it fails, `reset` undoes it."""
        self._begin()
        yield
        if self.in_transaction:
            self.send("commit")

    def reset(self) -> None:
        """Undo what was not committed, even if the step was cancelled."""
        self._driver.rollback()

    def execute(self, statements: Sequence[Statement]) -> int:
        """Run statements, and give the number of rows that they changed."""
        with self._script(statements) as remaining:
            return sum(map(self._execute, remaining))

    def query(
        self, statements: Sequence[Statement], spool: Callable[..., loopkit.Table], read_only: bool
    ) -> loopkit.Table:
        """Run statements, and pass the rows of the last one through `spool`."""
        with self._script(statements, read_only) as remaining:
            for statement in remaining[:-1]:
                self._execute(statement)
            with closing(self._rows(remaining[-1])) as rows:
                columns = _distinct(next(rows))
                return spool((dict(zip(columns, row, strict=True)) for row in rows), columns)

    @contextmanager
    def _script(
        self, statements: Sequence[Statement], read_only: bool = False
    ) -> Iterator[Sequence[Statement]]:
        """Make statements one transaction, where they can be. Gives those that are left to run."""
        self.changed_settings = any(statement.verb in _SETTING_VERBS for statement in statements)
        # Inside a transaction, SQLite ignores some pragmas without a word.
        while len(statements) > 1 and statements[0].verb == "pragma":
            self._execute(statements[0])
            statements = statements[1:]
        verbs = {statement.verb for statement in statements}
        # VACUUM, CREATE DATABASE and others refuse to be in a transaction, and alone need none.
        stands_alone = len(statements) == 1 and not verbs & ROW_CHANGING_VERBS
        if read_only:
            self._begin_reading()
            yield statements
            self.reset()
        elif stands_alone or verbs & {"begin", "start"}:
            yield statements
        else:
            with self.transaction():
                yield statements
        if self.in_transaction:
            raise loopkit.ActionError(
                "the query began a transaction and did not end it, so that was undone. "
                "A transaction cannot span steps: add COMMIT, or leave BEGIN out.",
                retry=False,
            )

    def _execute(self, statement: Statement) -> int:
        if statement.verb in ROW_CHANGING_VERBS:
            return self._change_rows(statement)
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

    def _heed_stop(self) -> None:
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
