"""The writing side of a journal: rows wait in memory, and one commit takes them all."""

import asyncio
import os
import re
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from loopkit._events import EventBus
from loopkit._store.codec import Codec, StoredTable
from loopkit._store.database import Database
from loopkit._store.fingerprint import fingerprint
from loopkit._store.rows import (
    GONE,
    IS_CALL,
    LAYOUTS,
    NULL,
    RunRow,
    SecretRow,
    within,
)
from loopkit._store.secrets import Secrets

_TABLE_ID = re.compile(r'"(?:table|value)","id":"(\w+)"')
_DELETE_CALLS = f"DELETE FROM steps WHERE {within('frame')} AND {IS_CALL}"
_DELETE_BELOW = (
    f"DELETE FROM steps WHERE {within('frame')} AND NOT {IS_CALL}",
    *(f"DELETE FROM {table} WHERE {within('owner')}" for table in ("writes", "files", "inputs")),
    f"DELETE FROM iterations WHERE {within('loop')} AND number = 0",
    f"UPDATE iterations SET position = {GONE}, counter = 0, status = 'cancelled', started = 0, "
    f"ended = 0, attempts = 0, output = '{NULL}', error = '', ignored = 0, until = '', child = '', "
    f"saw = '', ran_on = '', batch = '' WHERE {within('loop')}",
)


class Journal:
    """A saved row is committed as it then is, by `flush` or in the event loop's next turn.

    So all that is saved between two awaits is committed together.
    """

    def __init__(self, run_id: str, database: Database, head: RunRow, folder: Path) -> None:
        self.database = database
        self.head = head
        #: The run's folder, which holds its records. It may not exist yet.
        self.folder = folder
        #: The folder from which the paths of files are stored, so that a project can move.
        self.project = folder
        self.events = EventBus(())
        self.before_commit: Callable[[], object] = object
        #: Counts the run's processes. A row has that in which its result last changed.
        self.version = 1
        #: In a dry run, this is a copy, and the files in its folder must stay as they are.
        self.is_copy = False
        #: Whether a loop that starts may find rows that `delete` has left for its items.
        self.may_have_empty_rows = head.request != NULL
        self.secrets = Secrets(head.salt, self.save_from_any_thread)
        self.codec = Codec(run_id, database, self.secrets)
        self.waiting: defaultdict[type, dict[Any, None]] = defaultdict(dict)
        self._loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self._on_failure: Callable[[sqlite3.Error], None] | None = None
        self._is_due = True  # Nothing is committed before `start`.
        self._file: os.stat_result | None = None

    def start(self, on_failure: Callable[[sqlite3.Error], None]) -> None:
        """Begin to commit. The database must be open to write."""
        self._on_failure = on_failure
        self._is_due = False
        self.database.before_read = self._flush_on_own_thread
        self._file = self.database.file.stat() if self.database.file else None
        self.save(self.head)

    @cached_property
    def real_folder(self) -> str:
        return os.path.realpath(self.folder)

    def stop(self) -> None:
        self.flush()
        self._on_failure = None

    def fingerprint(self, value: Any) -> str:
        return fingerprint(value, self.head.salt)

    def is_deleted(self) -> bool:
        """SQLite would go on writing to a file that is gone, without a word."""
        file = self.database.file
        try:
            return bool(file and self._file and not os.path.samestat(self._file, file.stat()))
        except OSError:
            return True

    def save(self, row: Any) -> None:
        self.waiting[type(row)][row] = None
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._end_turn)

    def save_from_any_thread(self, row: Any) -> None:
        self.on_own_thread(self.save, row)

    def on_own_thread(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function now if this is the event loop's thread, else soon on that one."""
        if threading.get_ident() == self.thread:
            function(*arguments)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, *arguments)

    def flush(self) -> None:
        """Commit now. Rows that cannot be written go on waiting."""
        if self.waiting and self._on_failure:
            self.before_commit()
            try:
                self.database.write(self.waiting)
            except sqlite3.Error as error:
                self._on_failure(error)
            else:
                self.waiting.clear()

    def _end_turn(self) -> None:
        self._is_due = False
        self.flush()

    def _flush_on_own_thread(self) -> None:
        # Another thread would commit half of what belongs together.
        if threading.get_ident() == self.thread:
            self.flush()

    def execute(self, statements: Iterable[tuple[str, Sequence[Any]]]) -> None:
        """Commit what is waiting, and then these statements as one transaction."""
        self.flush()
        with self.database.transaction() as connection:
            for sql, values in statements:
                connection.execute(sql, values)

    def delete(self, paths: Sequence[str], keeps_calls: bool) -> None:
        """Delete these steps, or what these iterations hold, with all that is below them.

        Each item leaves an empty row. If it is met again, in whatever order, it then has the same
        path, and so the same idempotency keys.
        """
        self.may_have_empty_rows = True
        own = "DELETE FROM steps WHERE frame = ? AND token = ?"
        statements = [(own, path.rpartition(".")[::2]) for path in paths]
        below = _DELETE_BELOW if keeps_calls else (*_DELETE_BELOW, _DELETE_CALLS)
        self.execute([*statements, *((sql, [path]) for path in paths for sql in below)])

    def delete_calls(self, path: str) -> None:
        """Delete the calls that the action at a path has made of functions that are steps."""
        self.execute([(_DELETE_CALLS, [path])])

    def delete_table(self, table: StoredTable) -> None:
        self.execute([("DELETE FROM chunks WHERE owner = ?", [table.reference["id"]])])

    def export_rows(self) -> dict[str, list[Any]]:
        """Return the rows of a worker's journal as plain data, by table."""
        layouts = (it for kind, it in LAYOUTS.items() if kind not in (RunRow, SecretRow))
        return {layout.table: self.database.query(layout.select) for layout in layouts}

    def rows_below(self, frame: str) -> dict[str, list[Any]]:
        """Return, in the same form, what a worker needs to go on with the child at a frame."""
        query, columns = self.database.query, {"steps": "frame", "iterations": "loop"}
        columns |= dict.fromkeys(("writes", "inputs"), "owner")
        rows = {
            table: query(f"SELECT * FROM {table} WHERE {within(column)}", frame)
            for table, column in columns.items()
        }
        tables = [*dict.fromkeys(_TABLE_ID.findall(str(rows)))]
        for table in tables:
            rows.setdefault("chunks", []).extend(
                chunks := query("SELECT * FROM chunks WHERE owner = ?", table)
            )
            tables += _TABLE_ID.findall(str(chunks))
        return rows

    def import_rows(self, tables: Mapping[str, list[Any]]) -> None:
        for kind, layout in LAYOUTS.items():
            for fields in tables.get(layout.table, ()):
                self.save(kind(*fields))
