"""The results of calls, in one SQLite file that all the runs of a state folder share.

Nothing that goes wrong here fails a run. It costs misses, and a warning.
"""

import asyncio
import os
import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from loopkit._language.errors import PipelineError
from loopkit._language.project import shown_path
from loopkit._store.state import make_state_folder, state_lock

CACHE_FILE = "cache.db"
FORMAT = 1
APPLICATION_ID = 0x4C504B43  # "LPKC"

_TABLES = (
    "CREATE TABLE settings (salt TEXT)",
    "CREATE TABLE results (call TEXT, variant TEXT, stored REAL, content TEXT, checksum INTEGER, "
    "PRIMARY KEY (call, variant)) WITHOUT ROWID",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_FIND = "SELECT * FROM results WHERE call = ?"
_STORE = "REPLACE INTO results VALUES (?, ?, ?, ?, ?)"
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

Warn = Callable[[str], None]


class Stored(NamedTuple):
    """A call has a `variant` for each state of the other inputs, such as files, that it used."""

    call: str
    variant: str
    stored: float
    content: str

    @property
    def checksum(self) -> int:
        """SQLite would not notice a wrong byte within a row."""
        return zlib.crc32(f"{self.call} {self.stored!r} {self.content}".encode())


class _Damaged(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


class Cache:
    """The file is made when it is first needed. `in_flight` has the calls that are being made."""

    def __init__(self, file: Path) -> None:
        self.file, self.salt = file, os.urandom(16).hex()
        self.in_flight: dict[str, asyncio.Event | None] = {}
        #: If this is a copy, what has been stored in it and must go back to the original.
        self.new: list[Stored] | None = None
        self._connection: sqlite3.Connection | None = None
        self._identity: os.stat_result | None = None
        self._is_unusable = False
        self._waiting: dict[str, list[Stored]] = {}
        self._warn: Warn = warnings.warn

    def open(self, warn: Warn, create: bool) -> None:
        """Call this before `salt` is used."""
        if self._connection is None and not self._is_unusable and (create or self.file.exists()):
            with self._surviving(warn, "opened", create):
                self._connect()
            self._is_unusable = self._connection is None

    def find(self, call: str, warn: Warn) -> list[Stored]:
        """Return the results of a call, the newest first."""
        rows = []
        try:  # Not `_surviving`, which would add a tenth to the cost of a hit.
            if self._connection:
                rows = self._connection.execute(_FIND, (call,)).fetchall()
        except (sqlite3.Error, UnicodeError) as error:
            self._survive(error, warn, "read", True)
        found = [it for *fields, total in rows if (it := Stored(*fields)).checksum == total]
        if len(found) < len(rows):
            warn(f"{shown_path(self.file)} has damaged results, whose calls are made again.")
        found += self._waiting.get(call, ())
        return sorted(found, key=lambda it: -it.stored) if len(found) > 1 else found

    def store(self, result: Stored, warn: Warn) -> None:
        """It is committed by `flush`, or in the event loop's next turn."""
        if self.new is not None:
            self.new.append(result)
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self.flush)
        self._waiting.setdefault(result.call, []).append(result)
        self._warn = warn

    def flush(self) -> None:
        if not self._waiting:
            return
        rows = [(*it, it.checksum) for results in self._waiting.values() for it in results]
        self._waiting.clear()
        with self._surviving(self._warn, "written", True):
            if connection := self._connection:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    connection.executemany(_STORE, rows)

    def copy(self, most_bytes: int) -> bytes | None:
        """Return the whole file as it now is, unless it is larger than that."""
        self.flush()
        if self._connection:
            with suppress(sqlite3.Error):
                sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                [(size,)] = self._connection.execute(sql)
                return self._connection.serialize() if size <= most_bytes else None
        return b""

    def prune(self, before: float, warn: Warn) -> tuple[int, int]:
        """Delete the results that are older. Returns how many went, and how many are left."""
        self.open(warn, create=self.file.exists())
        if self._is_unusable:
            raise PipelineError(f"{shown_path(self.file)} was left as it is.")
        if (connection := self._connection) is None:
            return 0, 0
        try:
            gone = connection.execute("DELETE FROM results WHERE stored < ?", (before,)).rowcount
            [(left,)] = connection.execute("SELECT count(*) FROM results")
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            if not _is_damage(error):
                cause = f"{shown_path(self.file)} cannot be pruned: {error}."
                raise PipelineError(f"{cause} Try again, or delete that file.") from None
            self._survive(error, warn, "read", True)
            return self.prune(before, warn)
        return gone, left

    def close(self) -> None:
        self.flush()
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> None:
        make_state_folder(self.file.parent)
        # Two processes that make a file at once would find it locked, without any wait.
        with state_lock(self.file.parent):
            if not self.file.exists():
                self.file.touch(0o600)
            self._identity = self.file.stat()
            connection = sqlite3.connect(self.file, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
        self._connection = connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        pragmas = "pragma_application_id, pragma_user_version, pragma_schema_version"
        [(application, version, changes)] = connection.execute(f"SELECT * FROM {pragmas}")
        if application == APPLICATION_ID and version > FORMAT:
            raise OSError(0, f"it has format {version}, from a newer release of loopkit")
        if changes and (application, version) != (APPLICATION_ID, FORMAT):
            raise _Damaged("it is not a loopkit cache")
        for setting in ("journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 4000"):
            connection.execute(f"PRAGMA {setting}")
        if not changes:
            with connection:
                for statement in ("BEGIN IMMEDIATE", *_TABLES):
                    connection.execute(statement)
                connection.execute("INSERT INTO settings VALUES (?)", (self.salt,))
        match connection.execute("SELECT salt FROM settings").fetchall():
            case [(str(salt),)]:
                self.salt = salt
            case _:
                raise _Damaged("its settings are lost")

    @contextmanager
    def _surviving(self, warn: Warn, verb: str, may_mend: bool) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError) as error:
            self._survive(error, warn, verb, may_mend)

    def _survive(self, error: Exception, warn: Warn, verb: str, may_mend: bool) -> None:
        name, cause = shown_path(self.file), getattr(error, "strerror", None) or error
        if _is_damage(error) and may_mend:
            warn(f"{name} is damaged. What can be read of it is kept, and the rest is called anew.")
            with self._surviving(warn, "mended", False):
                self._mend()
        else:
            warn(f"{name} cannot be {verb}: {cause}. Some calls may be paid for again.")

    def _mend(self) -> None:
        """Start a new file, with what can still be read of the old one."""
        self.close()
        aside = self.file.with_name(f"{CACHE_FILE}.damaged")
        with state_lock(self.file.parent):
            # Another process may have mended it.
            is_first = self._identity and os.path.samestat(self._identity, self.file.stat())
            for ending in ("-shm", "-wal", "") if is_first else ():
                with suppress(FileNotFoundError):
                    Path(f"{self.file}{ending}").replace(f"{aside}{ending}")
        self._connect()
        if is_first and self._connection:
            with closing(sqlite3.connect(aside)) as old, self._connection as new:
                new.execute("BEGIN IMMEDIATE")
                new.executemany(_STORE, _readable_rows(old))
            for file in aside.parent.glob(f"{aside.name}*"):
                file.unlink()


def _is_damage(error: Exception) -> bool:
    """Python's own errors, which have no code, are for text that is not UTF-8."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    return not isinstance(error, OSError) and code & 0xFF in _DAMAGE


def _readable_rows(connection: sqlite3.Connection) -> Iterator[tuple[object, ...]]:
    """A damaged page ends a query, so each asks for a small part of the keys."""
    sql = "SELECT * FROM results WHERE call > ?1 AND call < ?1 || 'g'"
    for start in (f"{it:03x}" for it in range(0x1000)):
        try:
            yield from connection.execute(sql, (start,))
        except (sqlite3.Error, UnicodeError):
            # The part may have whole rows before that page, and after it.
            for order in ("ASC", "DESC"):
                yield from _until_damage(connection, start, order)


def _until_damage(
    connection: sqlite3.Connection, start: str, order: str
) -> Iterator[tuple[object, ...]]:
    """Ask for one row at a time, as a cursor looks ahead and then drops the row that it has."""
    sql = (
        "SELECT * FROM results WHERE call > ?1 AND call < ?1 || 'g' "
        f"ORDER BY call {order}, variant {order} LIMIT 1 OFFSET ?2"
    )
    with suppress(sqlite3.Error, UnicodeError):
        for offset in count():
            if (row := connection.execute(sql, (start, offset)).fetchone()) is None:
                return
            yield row
