"""What is particular to SQLite: its files and its locks."""

import re
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.exc import DisconnectionError, OperationalError

from loopkit._builtin.sql import sqlite_types
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import Statement
from loopkit._builtin.sql.session import ROWS_PER_FETCH, Rows, Session
from loopkit._builtin.sql.syntax import SQLITE
from loopkit._builtin.sql.values import Column

# SQLite's own wait for a lock cannot be interrupted, so it is short, and `send` repeats it.
_LOCK_WAIT_SECONDS = 0.1
_SECONDS_BEFORE_WARNING = 10
_WORTH_WAITING_FOR = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)
_COLUMNS = "select name, type from pragma_table_info(?, ?)"
_HAS_SCHEMA = "select count(*) from pragma_database_list where name = ? collate nocase"
_IS_STRICT = "select max(strict) from pragma_table_list(?) where schema = coalesce(?, schema)"


class SQLiteSession(Session):
    syntax = SQLITE

    @staticmethod
    def engine(address: Address, **options: Any) -> sqlalchemy.Engine:
        file = address.file

        def refuse_if_replaced(_: object, record: Any, __: object) -> None:
            # Another step may have removed the file, and a connection would not notice.
            if file and record.info.setdefault("file", _identity(file)) != _identity(file):
                raise DisconnectionError

        engine = sqlalchemy.create_engine("sqlite://", creator=lambda: connect(address), **options)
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
                self.warn("is locked by another connection. Waiting; timeout sets a limit.")
            # Where waiting could deadlock, SQLite answers at once.
            self._stopped.wait(0.01)

    def columns_of(self, name: Sequence[str]) -> tuple[str, list[Column]] | None:
        place = (name[-1], name[-2] if len(name) > 1 else None)
        if place[1] not in (None, "temp") and not self.send(_HAS_SCHEMA, place[1:]).scalar():
            return None
        found = self.send(_COLUMNS, place).all()
        # Only in a STRICT table does ANY leave text as it is.
        is_strict = (
            any(it.type.lower() == "any" for it in found)
            and sqlite3.sqlite_version_info >= (3, 37)
            and bool(self.send(_IS_STRICT, place).scalar())
        )
        columns = [sqlite_types.column(it.name, it.type, is_strict) for it in found]
        return (".".join(map(SQLITE.quoted, name)), columns) if columns else None

    def reset(self) -> None:
        self._driver.rollback()

    def _begin(self, mode: str, writes: bool) -> None:
        # Two transactions that both read first and write later would deadlock.
        self.send(f"begin {mode or 'immediate'}" if writes else "begin")

    def _leaves_state(self, statement: Statement) -> bool:
        if statement.verb == "create":
            return bool(re.search(r"(?i)\btemp(orary)?\b", statement.text))
        # A PRAGMA can take effect as it is compiled, and so under EXPLAIN too.
        return statement.verb in ("pragma", "explain", "attach")

    def _adapt(self, value: Any) -> Any:
        return sqlite_types.adapt(value)

    def _change_rows(self, statement: Statement) -> int:
        self._run_to_end(statement)
        # The driver's own count misses a statement that starts with WITH.
        return int(self.send("select changes()").scalar_one())

    def _rows(self, statement: Statement) -> Rows:
        with self.send(statement.text, tuple(self._bind(statement))) as result:
            yield [(name, "") for name in result.keys()] if result.returns_rows else []  # noqa: SIM118
            while result.returns_rows and (rows := result.fetchmany(ROWS_PER_FETCH)):
                yield from rows


def connect(address: Address) -> sqlite3.Connection:
    file = address.file
    if file and not address.read_only:
        file.parent.mkdir(parents=True, exist_ok=True)
    place = file.as_uri() if file else "file::memory:"
    return sqlite3.connect(
        f"{place}?mode={'ro' if address.read_only else 'rwc'}",
        uri=True,
        timeout=_LOCK_WAIT_SECONDS,
        check_same_thread=False,
    )


def _identity(file: Path) -> int | None:
    return file.stat().st_ino if file.exists() else None
