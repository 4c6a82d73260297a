"""The writing side of a journal: rows wait in memory, and one commit takes them all."""

import asyncio
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loopkit._store.codec import Codec
from loopkit._store.database import Database
from loopkit._store.rows import LAYOUTS, FileRow, IterationRow, RunRow, SharedRow, StepRow, within
from loopkit._store.secrets import Secrets

_BELONGS_TO = {StepRow: "frame", IterationRow: "loop", SharedRow: "frame", FileRow: "owner"}


class Journal:
    """A saved row is committed as it then is, by `flush` or in the event loop's next turn.

    So all that is saved between two awaits is committed together.
    """

    def __init__(self, run_id: str, database: Database, head: RunRow) -> None:
        self.database = database
        self.head = head
        self.secrets = Secrets(head.salt, self.save_from_any_thread)
        self.codec = Codec(run_id, database, self.secrets)
        self.waiting: defaultdict[type, dict[Any, None]] = defaultdict(dict)
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._on_failure: Callable[[sqlite3.Error], None] | None = None
        self._is_due = True  # Nothing is committed before `start`.

    def start(self, on_failure: Callable[[sqlite3.Error], None]) -> None:
        """Begin to commit. The database must be open to write."""
        self._on_failure = on_failure
        self._is_due = False
        self.database.before_read = self._flush_on_own_thread
        self.save(self.head)

    def stop(self) -> None:
        self.flush()
        self._on_failure = None

    def save(self, row: Any) -> None:
        self.waiting[type(row)][row] = None
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._end_turn)

    def save_from_any_thread(self, row: Any) -> None:
        self.on_own_thread(self.save, row)

    def on_own_thread(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function now if this is the event loop's thread, else soon on that one."""
        if threading.get_ident() == self._thread:
            function(*arguments)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, *arguments)

    def flush(self) -> None:
        """Commit now. Rows that cannot be written go on waiting."""
        if self.waiting and self._on_failure:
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
        if threading.get_ident() == self._thread:
            self.flush()

    def release_files(self, path: str) -> None:
        """Let other items write the files that those below a step have written."""
        with self.database.transaction() as connection:
            connection.execute(f"DELETE FROM files WHERE {within('owner')}", [path])

    def forget(self, path: str) -> list[IterationRow]:
        """Delete a step, or what an iteration holds, with all that is below it.

        Returns the deleted rows of children, whose records must go too.
        """
        children = self.database.rows(IterationRow, f"{within('loop')} AND child != ''", path)
        frame, _, token = path.rpartition(".")
        with self.database.transaction() as connection:
            connection.execute("DELETE FROM steps WHERE frame = ? AND token = ?", (frame, token))
            for kind, column in _BELONGS_TO.items():
                connection.execute(
                    f"DELETE FROM {LAYOUTS[kind].table} WHERE {within(column)}", [path]
                )
        return children
