"""What is particular to SQLite: its locks, and its five types."""

import re
import sqlite3
import time
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.exc import DisconnectionError, OperationalError

from loopkit import as_text
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import Statement
from loopkit._builtin.sql.session import ROWS_PER_FETCH, Column, Rows, Session
from loopkit._builtin.sql.syntax import SQLITE

# SQLite's own wait for a lock cannot be interrupted, so it is short, and `send` repeats it.
_LOCK_WAIT_SECONDS = 0.1
_SECONDS_BEFORE_WARNING = 10
_WORTH_WAITING_FOR = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)
_INTEGERS = range(-(2**63), 2**63)


class SQLiteSession(Session):
    syntax = SQLITE

    @staticmethod
    def engine(address: Address, **options: Any) -> sqlalchemy.Engine:
        file = address.file

        def connect() -> sqlite3.Connection:
            if file and not address.read_only:
                file.parent.mkdir(parents=True, exist_ok=True)
            place = file.as_uri() if file else "file::memory:"
            return sqlite3.connect(
                f"{place}?mode={'ro' if address.read_only else 'rwc'}",
                uri=True,
                timeout=_LOCK_WAIT_SECONDS,
                check_same_thread=False,
            )

        def refuse_if_replaced(_: object, record: Any, __: object) -> None:
            # Another step may have removed the file, and a connection would not notice.
            if file and record.info.setdefault("file", _identity(file)) != _identity(file):
                raise DisconnectionError

        engine = sqlalchemy.create_engine("sqlite://", creator=connect, **options)
        sqlalchemy.event.listen(engine, "checkout", refuse_if_replaced)
        return engine

    @staticmethod
    def explain(error: BaseException) -> str | None:
        if not isinstance(error, sqlite3.Error):
            return None
        if str(error).startswith('near "?"'):
            return f"{error}. A value cannot stand there. For a name, add | identifier."
        return str(error)

    @property
    def in_transaction(self) -> bool:
        return bool(self._driver.in_transaction)

    def interrupt(self) -> None:
        self._driver.interrupt()

    def send(self, text: str, parameters: Any = ()) -> sqlalchemy.CursorResult[Any]:
        """Wait for as long as another connection has the file locked."""
        since = time.monotonic()
        while True:
            try:
                return super().send(text, parameters)
            except OperationalError as error:
                if getattr(error.orig, "sqlite_errorcode", None) not in _WORTH_WAITING_FOR:
                    raise
            if time.monotonic() - since > _SECONDS_BEFORE_WARNING:
                self._warn("is locked by another connection. Waiting; timeout sets a limit.")
            # Where waiting could deadlock, SQLite answers at once.
            self._stopped.wait(0.01)

    def columns_of(self, name: Sequence[str]) -> tuple[str, list[Column]] | None:
        if name[:-1] not in ([], ["main"]):
            return None
        found = self.send("select name, type from pragma_table_info(?)", (name[-1],))
        columns = [_column(row.name, row.type) for row in found]
        return (SQLITE.quoted(name[-1]), columns) if columns else None

    def _begin(self) -> None:
        # Two transactions that both read first and write later would deadlock.
        self.send("begin immediate")

    def _begin_reading(self) -> None:
        self.send("begin")

    def _command(self, statement: Statement) -> None:
        if statement.verb == "begin" and "exclusive" not in statement.text.lower():
            self._begin()
        else:
            self._run_to_end(statement)

    def _change_rows(self, statement: Statement) -> int:
        self._run_to_end(statement)
        # The driver's own count misses a statement that starts with WITH.
        return int(self.send("select changes()").scalar_one())

    def _rows(self, statement: Statement) -> Rows:
        with self.send(statement.text, tuple(map(_adapt, statement.values))) as result:
            yield list(result.keys()) if result.returns_rows else []
            while result.returns_rows and (rows := result.fetchmany(ROWS_PER_FETCH)):
                yield from rows


def _identity(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None


def _adapt(value: Any) -> Any:
    if value is None or isinstance(value, str | float | bytes):
        return value
    if isinstance(value, int) and int(value) in _INTEGERS:
        return value
    if isinstance(value, Decimal) and value.is_finite():
        if value.as_tuple().exponent == 0:
            return _adapt(int(value))
        if Decimal(repr(float(value))) == value:
            return float(value)
    # With a space, as SQLite's own functions write it, so that the two compare.
    return value.isoformat(" ") if isinstance(value, datetime) else as_text(value)


def _column(name: str, declared: str) -> Column:
    if re.search("char|clob|text", declared, re.IGNORECASE):
        return Column(name, lambda cell: as_text(cell) if type(cell) is Decimal else _adapt(cell))
    if declared.lower() in ("", "any", "blob", "string"):
        return Column(name, _adapt)
    return Column(name, lambda cell: None if cell == "" else _adapt(cell))
