"""Opens, makes and closes the journal of a run that this process will write. All of it blocks."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from loopkit._language.errors import PipelineError
from loopkit._language.project import shown_path
from loopkit._store.database import FILE_NAME, Database, Unstarted
from loopkit._store.history import RunResult, StoredRun
from loopkit._store.rows import RunRow, SecretRow
from loopkit._store.state import RunLock, make_run_folder


class Storage:
    """Without a folder, the journal is private and goes when it is closed.

    `head` and `secrets` are what an earlier process stored, if one did.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.database = Database(folder / FILE_NAME if folder else None)
        self.head: RunRow | None = None
        self.secrets: list[SecretRow] = []
        self._hold: RunLock | None = None

    def look(self, must_exist: bool) -> None:
        """Hold the run if it exists, and read what a resume starts from."""
        if self.folder is None or not (must_exist or self.folder.exists()):
            return
        with self._explaining_errors():
            self._hold = RunLock(self.folder)
        try:
            with closing(StoredRun(self.folder)) as stored:
                stored.database.verify()
                self.head, self.secrets = stored.head, stored.database.rows(SecretRow)
        except Unstarted:
            if must_exist:
                raise

    def stored_result(self) -> tuple[RunResult, Database]:
        assert self.folder is not None
        with closing(StoredRun(self.folder)) as stored:
            return stored.result(), stored.database

    def open(self) -> None:
        with self._explaining_errors():
            if self.folder and not self.head:
                self._claim(self.folder)
            self.database.open_to_write()

    def _claim(self, folder: Path) -> None:
        if self._hold is None:
            make_run_folder(folder)
            self.look(must_exist=False)
        if self.head:
            raise PipelineError(f"another process has just started the run {folder.name}.")
        for leftover in folder.glob(f"{FILE_NAME}*"):
            leftover.unlink()

    def close(self) -> None:
        try:
            self.database.close()
        finally:
            if self._hold:
                self._hold.release()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise PipelineError(
                f"{shown_path(self.folder or Path(FILE_NAME))} cannot be written: {cause}. Make "
                "room, mend its access, or choose another state folder."
            ) from None
