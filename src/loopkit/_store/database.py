"""One journal's SQLite file, shared by the event loop and the threads of actions."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from loopkit._language.errors import NotFoundError, PipelineError
from loopkit._language.project import shown_path
from loopkit._store import migrations
from loopkit._store.rows import APPLICATION_ID, FORMAT, LAYOUTS

_Row = TypeVar("_Row")

FILE_NAME = "journal.db"


class Unstarted(PipelineError):
    """The journal has nothing in it: its process died, or is about to write."""


class Database:
    """Without a file, this is a private database that SQLite deletes when it is closed.

    Once closed it can still be read, so that the tables in a run's result outlive the run.
    `before_read` lets the writer commit what it holds. Whoever has `lock` is its only user.
    """

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.before_read: Callable[[], None] | None = None
        self._connection: sqlite3.Connection | None = None
        self.lock = threading.RLock()

    def open_to_write(self) -> None:
        """Also makes the tables of a new journal, and brings an older one up to this format."""
        connection = _connect(str(self.file)) if self.file else self._connection or self._private()
        self._connection = connection
        # Small pages make small commits, but at 1 kB a row of ten columns needs a page of its own.
        # These settings survive kill -9; a power cut can take back the last commits, but corrupts
        # nothing.
        for setting in ("page_size = 2048", "journal_mode = WAL", "synchronous = NORMAL"):
            connection.execute(f"PRAGMA {setting}")
        connection.execute("PRAGMA wal_autocheckpoint = 4000")
        if (version := self._number("user_version")) < FORMAT:
            with self.transaction():
                migrations.migrate(connection, version)

    def open_to_read(self) -> None:
        """Raises `PipelineError` for a journal that this release cannot use, and leaves it be."""
        assert self.file is not None
        if not self.file.is_file():
            raise Unstarted(f"{shown_path(self.file)} is missing, so this run cannot be opened.")
        with self.explaining_damage():
            self._connection = self._reader(self.file)
            version, application = self._number("user_version"), self._number("application_id")
            is_empty = not self._number("schema_version")
            if 1 <= version <= FORMAT and application == APPLICATION_ID:
                is_empty = not self.query("SELECT 1 FROM run")
                migrations.adapt_reader(self._connection, version)
        name = shown_path(self.file)
        if is_empty:
            raise Unstarted(f"{name} is empty: the run never started. Start it anew.")
        if version > FORMAT:
            raise PipelineError(
                f"{name} has format {version}, from a newer release of loopkit; this one reads "
                f"up to format {FORMAT}. Upgrade loopkit to open it."
            )
        if application != APPLICATION_ID or version < 1:
            raise self.damaged("it is not a loopkit journal")

    def verify(self) -> None:
        """Read every page, so that a damaged journal is refused before anything is added to it."""
        with self.explaining_damage():
            [(verdict,)] = self.query("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self.damaged(verdict.splitlines()[-1])

    def damaged(self, cause: object) -> PipelineError:
        if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_CANTOPEN:
            return PipelineError(
                f"{shown_path(self.file or Path(FILE_NAME))} cannot be opened. Check its access, "
                "and whether this process has reached its limit of open files (ulimit -n)."
            )
        return PipelineError(
            f"{shown_path(self.file or Path(FILE_NAME))} is damaged or unreadable ({cause}), and "
            "was left as it is. Restore it from a copy, or start a new run."
        )

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self.damaged(error) from None

    def close(self) -> None:
        self.before_read = None
        with self.lock:
            if self._connection and self.file:
                self._connection.close()
                self._connection = None

    def detach(self) -> None:
        """Copy the file into a private database, so that it can be read after it is deleted."""
        if self.file and self.file.exists():
            with self.lock, closing(self._reader(self.file)) as source:
                source.backup(copy := self._private())
                self._connection, self.file = copy, None

    def write(self, rows: Mapping[type, Collection[Any]]) -> None:
        """Commit some rows of each class."""
        assert self._connection is not None
        # Not `transaction`, whose generator would add a tenth to the cost of a commit.
        with self.lock, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            for kind, of_kind in rows.items():
                layout = LAYOUTS[kind]
                if layout.are_usual(of_kind):
                    connection.executemany(layout.replace_usual, map(layout.usual_values, of_kind))
                else:
                    connection.executemany(layout.replace, map(layout.values, of_kind))

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        assert self._connection is not None
        with self.lock, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Have all reads see the same rows, whatever another process writes meanwhile."""
        self.query("BEGIN")
        try:
            yield
        finally:
            self.query("ROLLBACK")

    def query(self, sql: str, *values: Any) -> list[Any]:
        if self.before_read:
            self.before_read()
        with self.lock:
            if self._connection:
                return self._connection.execute(sql, values).fetchall()
            assert self.file is not None
            if not self.file.exists():
                raise NotFoundError(f"the run {self.file.parent.name} has been deleted.")
            with closing(self._reader(self.file)) as connection:
                return connection.execute(sql, values).fetchall()

    def committed(self, sql: str, *values: Any) -> list[Any]:
        """Query the open journal, and leave the writer's waiting rows to their one commit."""
        assert self._connection is not None
        with self.lock:
            return self._connection.execute(sql, values).fetchall()

    def rows(self, kind: type[_Row], where: str = "true", *values: Any) -> list[_Row]:
        return [kind(*row) for row in self.query(f"{LAYOUTS[kind].select} WHERE {where}", *values)]

    def _private(self) -> sqlite3.Connection:
        """Tables are read from it for as long as anyone holds this, and then it is closed."""
        connection = _connect("")
        weakref.finalize(self, connection.close).atexit = False
        return connection

    def _number(self, pragma: str) -> int:
        return int(self.query(f"PRAGMA {pragma}")[0][0])

    @staticmethod
    def _reader(file: Path) -> sqlite3.Connection:
        # A connection that may write would fold a dead process's log into the file as it closes.
        # One that may not would leave a new, empty log behind.
        if log_size(file):
            mode = "mode=ro"
        else:
            mode = "mode=rw" if os.access(file.parent, os.W_OK) else "immutable=1"
        return _connect(f"{file.absolute().as_uri()}?{mode}", uri=True)


def log_size(file: Path) -> int:
    """Return the bytes in a journal's write-ahead log. Each reader has one, which is empty."""
    try:
        return file.with_name(f"{file.name}-wal").stat().st_size
    except OSError:
        return 0


def scratch_connection() -> sqlite3.Connection:
    """Open a database that is on disk only once it is large, and is deleted when closed."""
    return sqlite3.connect("")


def _connect(target: str, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(target, uri=uri, isolation_level=None, check_same_thread=False)
