"""Opens, makes and closes the journal of a run that this process will write. All of it blocks."""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from time import time

from loopkit._language.errors import BusyError, PipelineError
from loopkit._language.project import shown_path
from loopkit._store.database import FILE_NAME, Database, Unstarted
from loopkit._store.history import RunResult, StoredRun
from loopkit._store.rows import RunRow, SecretRow
from loopkit._store.state import RunLock, make_run_folder, note_latest

# Says how many processes have started on the run. A journal that knows of fewer has lost commits.
_STARTS = "starts"


class RunFolder:
    """Without a path, the journal is private and goes when it is closed.

    `head` and `secrets` are what an earlier process stored, if one did.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.database = Database(path / FILE_NAME if path else None)
        self.head: RunRow | None = None
        self.secrets: list[SecretRow] = []
        self.starts = 0
        #: Whether the last process died, and the log that it must have left is not there.
        self.lacks_log = False
        self._lock: RunLock | None = None

    @property
    def is_locked(self) -> bool:
        return self._lock is not None

    def open_existing(self, must_exist: bool, check: Callable[[StoredRun], None] = id) -> None:  # type: ignore[assignment]
        """Lock the run if it exists, read what a resume starts from, and let `check` refuse it."""
        if (path := self.path) is None or not (must_exist or path.exists()):
            return
        with self._explaining_errors():
            self._lock = RunLock(path)
        has_log, starts = (path / f"{FILE_NAME}-wal").exists(), 0
        with suppress(OSError, ValueError):
            starts = int((path / _STARTS).read_text())
        try:
            with closing(StoredRun(path)) as stored, stored.database.explaining_damage():
                stored.database.verify()
                self.head, self.secrets = stored.head, stored.database.rows(SecretRow)
                self.starts = json.loads(stored.head.request).get(_STARTS, 0)
                check(stored)
        except Unstarted:
            if starts or (path / "records").exists():
                raise self._lost(path) from None
            if must_exist:
                raise
        if starts > self.starts:
            raise self._lost(path / _STARTS)
        self.lacks_log = bool(
            starts and self.head and self.head.status == "running" and not has_log
        )

    def _lost(self, to_delete: Path) -> PipelineError:
        return PipelineError(
            f"{shown_path(self.database.file or to_delete)} has lost work that was done: it was "
            f"emptied, or {FILE_NAME}-wal beside it is gone. Restore the run's folder from a copy. "
            f"To do that work again, delete {shown_path(to_delete)}."
        )

    def stored_result(self) -> tuple[RunResult, Database]:
        assert self.path is not None
        with closing(StoredRun(self.path)) as stored:
            return stored.result(), stored.database

    def mark_cancelled(self) -> None:
        """Cancel a run that is suspended or interrupted. Raises `BusyError` if it is running."""
        with closing(self):
            self.open_existing(must_exist=True)
            if (head := self.head) and head.status in ("suspended", "running"):
                self.open_to_write()
                head.status, head.error, head.ended = "cancelled", "", head.ended or time()
                with self._explaining_errors():
                    self.database.write({RunRow: [head]})

    def work_on_a_copy(self) -> None:
        """Leave the run as it is, whatever is written from now on."""
        with self.database.explaining_damage():
            if self.head:
                self.database.detach()
        self.path = self.database.file = None

    def open_to_write(self) -> None:
        with self._explaining_errors():
            if self.path and not self.head:
                self._claim(self.path)
            self.database.open_to_write()

    def _claim(self, path: Path) -> None:
        if self._lock is None:
            make_run_folder(path)
            self.open_existing(must_exist=False)
        if self.head:
            raise BusyError(f"another process has just started the run {path.name}.")
        for leftover in path.glob(f"{FILE_NAME}*"):
            leftover.unlink()

    def count_start(self) -> None:
        """Call this once the journal has committed its own count."""
        if self.path:
            with suppress(OSError):  # The journal tells of a full disk.
                (self.path / _STARTS).write_text(f"{self.starts + 1}\n")
            if self.head is None:
                note_latest(self.path)

    def keep_only_files(self, current: Path) -> None:
        """Delete what actions have kept before the last update."""
        for folder in self.path.glob("files*") if self.path else ():
            if folder != current:
                shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        try:
            self.database.close()
        finally:
            lock, self._lock = self._lock, None
            if lock:
                lock.release()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise PipelineError(
                f"{shown_path(self.path or Path(FILE_NAME))} cannot be written: {cause}. Make "
                "room, mend its access, or choose another state folder."
            ) from None
