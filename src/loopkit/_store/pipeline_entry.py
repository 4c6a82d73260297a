"""The entry of one run of a pipeline."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from time import time
from typing import Any

from loopkit._events import RunFinished, RunStarted
from loopkit._language.additions import SharedValues
from loopkit._store import files, queries
from loopkit._store.entry import Entry, status_after
from loopkit._store.records import child_folder, stored_path
from loopkit._store.rows import LAYOUTS, NULL, FileRow, IterationRow, Resume
from loopkit._store.shared import SharedVariables


class PipelineEntry(Entry):
    """The top-level run, or a child. A loop's child has the same row as its item."""

    __slots__ = ("_records", "name", "shared")

    _records: Path | None
    name: str
    shared: SharedVariables | None

    def __init__(self, parent: Entry, attempt: int) -> None:
        """A child that is no loop's is the iteration 0 of its step."""
        self.parent, self.journal, self.view = parent, parent.journal, parent.view
        self.resumes, self.watches = parent.resumes, parent.watches
        self.plan = self.shared = self._saw = self._records = None
        self.is_checking = parent.is_checking
        if parent.is_item:
            self.row, self.frame, self._saw = parent.row, parent.frame, parent._saw
        else:
            self.frame, database = f"{parent.path}.0", parent.journal.database
            old = queries.iteration_at(database, self.frame) if parent.resumes else None
            row = self.row = old or IterationRow(parent.path, 0, 0, started=time())
            row.status, row.error, row.attempts, row.ignored = "running", "", attempt, 0
            row.saw = "" if self.is_checking else row.saw

    @property
    def pipeline(self) -> PipelineEntry:
        return self

    @property
    def caller(self) -> PipelineEntry | None:
        return self.parent.pipeline if self.parent else None

    @property
    def run_id(self) -> str:
        return self.journal.codec.run_id + self.frame

    @property
    def parent_id(self) -> str | None:
        return self.caller.run_id if self.caller else None

    @property
    def records(self) -> Path:
        """Its records folder, which may not exist yet."""
        if (caller := self.caller) is None:
            self._records = self._records or self.journal.folder / "records"
        elif self._records is None:
            self._records = child_folder(caller.records, caller.frame, self.name, self.frame)
        return self._records

    async def restart_unless(self, name: str, is_remote: bool) -> None:
        """Keep a child's finished steps only if it is still the pipeline with this name.

        They travel to a worker only after a suspension, or for an update or a redo.
        """
        if self.row.child != name:
            self.saw.pop("defaults", None)
        # Without any step, a crash may have come between forgetting them and deleting the records.
        steps = queries.steps_of(self.journal.database, self.frame)
        is_redone = any(it.resume in (Resume.REDO, Resume.REOPENED) for it in steps)
        can_travel = self.is_checking or is_redone or any(it.status == "suspended" for it in steps)
        if not (self.row.child == name and steps and (can_travel or not is_remote)):
            await self.forget(keeps_calls=self.row.child in (name, ""))
            self.resumes = False
            self.note_change()

    async def forget(self, keeps_calls: bool = False) -> None:
        assert self.parent is not None
        await self.parent._forget([self.frame], keeps_calls)

    def begin(self, name: str) -> None:
        self.name = self.row.child = name
        if self.view.is_kept:
            self.journal.save(self.row)

    def share(self, values: dict[str, Any], warn: Callable[[str], None]) -> SharedValues:
        """Take charge of the pipeline's shared variables, which have their defaults."""
        shared = SharedValues(values)
        self.shared = SharedVariables(self.journal, self.frame, shared, warn)
        if self.resumes:
            self.shared.load()
        return shared

    def end(self, error: BaseException | None, output: str = NULL) -> None:
        """End a child that has a row of its own."""
        assert self.parent is not None
        self.row.output = output
        self.parent.count_ignored(self.row.ignored)
        self.close(error)

    def take_in(self, tables: dict[str, list[Any]], has_tables: bool) -> None:
        """Store the rows that a worker has written for this child.

        Workers know nothing of each other's files, so only now can a clash raise `InputError`.
        """
        journal, claimed = self.journal, tables.pop(LAYOUTS[FileRow].table, ())
        if self.view.is_kept or has_tables:
            journal.import_rows(tables)
        for fields in claimed:
            files.claim(journal.database, FileRow(*fields), self.is_checking)
        for path in self.records.rglob("*") if self.view.is_kept else ():
            name = stored_path(path, journal.project)
            if path.is_file() and self.redact(name) == name:
                file = FileRow(self.hash_of_file(path), self.path, name, version=journal.version)
                files.note_written(journal, file, path, self.path)

    def announce_start(self) -> None:
        self.announce(RunStarted, self.name, self.parent_id)
        if self.caller and self.view.verbosity == "children":
            self.log("info", f"{self.name} started, as {self.run_id}")

    def announce_end(self, error: BaseException | None) -> None:
        status, cause = status_after(error), None
        if status == "failure":
            cause = self.redact(str(error))
        if self.caller and self.view.verbosity == "children":
            self.log("info", f"{self.name} ended with {status}, as {self.run_id}")
        self.announce(RunFinished, self.name, self.parent_id, status, cause, self.row.ignored)
