"""Entries: the pipelines, steps and items of a run, as its journal holds them.

The kernel writes no row. It tells an entry what has happened.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from time import time
from typing import Any, ClassVar, NamedTuple

from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, Logged
from loopkit._language.errors import ActionError, InputError, RunStopped, Suspended
from loopkit._language.plan import Body, Step
from loopkit._language.statuses import Status
from loopkit._language.template import Template
from loopkit._language.updates import Update
from loopkit._store import files, queries, records
from loopkit._store.codec import canonical, why_unavailable
from loopkit._store.inputs import FileWatch, InputKind, note_file
from loopkit._store.journal import Journal
from loopkit._store.output_file import OutputFile, is_stream, mode_of
from loopkit._store.records import stored_path
from loopkit._store.resume import VARIABLES, Drift, ResumePlan
from loopkit._store.rows import FileRow, LogRow
from loopkit._store.secrets import without
from loopkit._store.stamps import Stamp

PRINTED = "print"
"""The level, in the log, of what a pipeline printed."""


class Visibility(NamedTuple):
    """What is stored and shown of an entry, and of those below it."""

    #: Whether anything goes to the journal.
    is_kept: bool = True
    #: Whether what it prints stays off the console.
    is_silent: bool = False
    verbosity: str = "normal"
    #: The values that must stay out of the history. None where items may go in.
    hidden: tuple[Any, ...] | None = None


class Entry:
    """What pipelines, steps and items have in common."""

    __slots__ = (
        "_saw", "frame", "is_checking", "journal", "parent", "plan", "resumes", "row",
        "unkept_calls", "view", "watches", "why",
    )  # fmt: skip

    is_item: ClassVar[bool] = False

    # Each class sets these itself, which is quicker than one `__init__` for all.
    journal: Journal
    row: Any
    parent: Entry | None
    #: The path of the steps that run directly within this entry.
    frame: str
    view: Visibility
    #: Whether the journal has unfinished work of it.
    resumes: bool
    #: Whether that work is kept only where it is up to date, and why it has turned out not to be.
    is_checking: bool
    why: str
    #: What a resume does with the steps of `frame`.
    plan: ResumePlan | None
    #: The files that have been read with `reread`, in its frame and those around it.
    watches: tuple[FileWatch, ...]
    #: Set at its first use: the results that a retry gets back, where no journal holds them.
    unkept_calls: dict[str, tuple[str, str]]
    _saw: dict[str, Any] | None

    @property
    def pipeline(self) -> Any:
        """The `PipelineEntry` of the run of a pipeline that this is, or is part of."""
        return self.parent.pipeline  # type: ignore[union-attr]

    @property
    def item(self) -> Any:
        """The entry of the nearest item at or around it, or None."""
        entry: Entry | None = self
        while entry and not entry.is_item:
            entry = entry.parent
        return entry

    @property
    def path(self) -> str:
        return self.row.path  # type: ignore[no-any-return]

    @property
    def attempts(self) -> int:
        return self.row.attempts  # type: ignore[no-any-return]

    @property
    def idempotency_key(self) -> str:
        parts, item = [self.path], self.item
        while item:
            parts.append(canonical(item.row.keyed_on or item.row.item) + item.row.batch)
            item = item.parent.item
        parts += [str(renewed)] if (renewed := self.renewed(past_cache=False)) else []
        return self.journal.secrets.hash("\n".join(parts))

    def renew(self, why: str, path: str = "", past_cache: bool = False) -> None:
        """Give the entry, or a step at a path, new idempotency keys, as its work is not kept.

        The item's row holds that, since a retry of the item deletes those of its steps.
        """
        holder, self.why = self.item.row if self.item else self.journal.head, why
        renewal = {(path or self.path).removeprefix(holder.path): [time(), past_cache]}
        holder.renewed = json.dumps(json.loads(holder.renewed or "{}") | renewal)
        self.journal.save(holder)

    def renewed(self, past_cache: bool) -> float:
        """Return when this entry, or one around it, was last renewed. Else 0."""
        latest, item = 0.0, self.item
        while True:
            holder = item.row if item else self.journal.head
            for path, (at, skips) in json.loads(holder.renewed).items() if holder.renewed else ():
                if skips >= past_cache and f"{self.path}.".startswith(f"{holder.path}{path}."):
                    latest = max(latest, at)
            if item is None:
                return latest
            item = item.parent.item

    def ran_on(self, stamp: str) -> None:
        self.row.ran_on = stamp

    def note_change(self) -> None:
        """Say that the entry's result may have changed, and with it those of all around it."""
        entry, version = self, self.journal.version
        while entry.parent:
            if entry.row.version != version:
                entry.row.version = version
                entry.save()
            entry = entry.parent

    def save(self) -> None:
        if self.view.is_kept:
            self.journal.save(self.row)

    def close(self, error: BaseException | None) -> None:
        """Save how the entry has ended."""
        row = self.row
        row.status = "success" if error is None else status_after(error)
        if row.status == "failure":
            row.error = self.redact(str(error))
        row.ended = time()
        if self.view.is_kept:
            self.journal.save(row)

    def count_ignored(self, failures: int) -> None:
        self.row.ignored += failures

    def unpack(self, packed: str) -> Any:
        """A missing secret stops the run, since a failure might undo finished work."""
        try:
            return self.journal.codec.unpack(packed)
        except InputError as error:
            raise RunStopped(str(error)) from None

    async def plan_resume(self, body: Body, retries_failed: bool, reopens: bool) -> None:
        self.plan = ResumePlan(self.journal, self.frame, body)
        for step in self.plan.follow_redo(body):
            self.renew("", f"{self.frame}.{step.token}", past_cache=True)
        self.plan.decide(self.pipeline.shared, retries_failed, reopens, self.is_checking)
        for row in self.plan.removed() if self.is_checking else ():
            self.drop_records(None, row.ran_on)
            await self._forget([row.path])
            self.note_change()
        around = self.parent
        while around and not around.plan:
            around = around.parent
        if around and around.plan and around.plan.drifts:
            names = [VARIABLES] if self is self.pipeline else around.plan.drifts
            self.plan.drifts = dict.fromkeys(names, Drift.UNKNOWN)

    def replay_writes(self, steps: Iterable[Step]) -> None:
        """Bring the shared variables up to what these steps had written before the resume."""
        if self.plan and (shared := self.pipeline.shared) and self.frame == self.pipeline.frame:
            shared.replay(step.token for step in steps)

    def hide(self, *values: Any) -> None:
        """Keep some values out of the history, if the entry's items must stay out."""
        if self.view.hidden is not None:
            self.view = self.view._replace(hidden=(*self.view.hidden, *values))

    @property
    def saw(self) -> dict[str, Any]:
        """What the entry has started on, which it must get again after a resume."""
        if self._saw is None:
            self._saw = self.journal.codec.unpack_partly(self.row.saw) if self.row.saw else {}
        return self._saw

    def recall(self, kind: str, name: str, now: Any) -> Any:
        """Return a value as the entry first saw it, unless it held a secret that is missing now."""
        seen = self.saw.setdefault(kind, {})
        if name not in seen or (self.journal.secrets.are_missing and why_unavailable(seen[name])):
            seen[name] = now
        return seen[name]

    def keep_what_it_saw(self) -> None:
        """Store `saw`. What is no plain data is left out, and a resume finds it anew."""
        if not (self._saw and self.view.is_kept):
            return
        # These could give away a hidden item.
        private = () if self.view.hidden is None else ("values", "defaults", "iteration")
        parts = []
        for kind, seen in self._saw.items():
            if seen != {} and kind not in private:
                with suppress(InputError):
                    stored = self._shared_copies(seen) if kind == "shared" else seen
                    parts.append(f'"{kind}":{self.journal.codec.pack(stored)}')
        self.row.saw = f"{{{','.join(parts)}}}" if parts else ""
        self.journal.save(self.row)

    def _shared_copies(self, seen: dict[str, Any]) -> dict[str, Any]:
        if shared := self.parent and self.parent.pipeline.shared:
            return {name: shared.for_storing(self.path, name, it) for name, it in seen.items()}
        return seen

    def write_shared(self, values: Iterable[tuple[str, Any, Update]]) -> None:
        """Write some shared variables. From any thread."""
        if shared := self.pipeline.shared:
            shared.write(self.path, values)

    def note_writes(self, copied: Mapping[str, Any]) -> None:
        """Keep for a resume what an action has written to copied variables. From any thread."""

    async def start_again(self) -> None:
        """Forget the attempt that has failed, and count the next."""
        # Those of its steps that were still to be checked may have changed, and now cannot tell.
        for path in self._paths() if self.is_checking else ():
            for row in queries.unchecked_steps(self.journal.database, path):
                self.renew(self.why, row.path)
        await self.forget(keeps_calls=True)
        self.row.attempts += 1
        self.row.ignored, self.resumes = 0, False

    def _paths(self) -> list[str]:
        """Return those at and below which its work is stored."""
        return [self.path]

    async def forget(self, keeps_calls: bool = False) -> None:
        """Delete what the entry has done: its rows, shared writes and children's records.

        With `keeps_calls`, the results of functions that are marked as steps stay.
        """
        await self._forget(self._paths(), keeps_calls)

    async def _forget(self, paths: list[str], keeps_calls: bool = False) -> None:
        folders = [folder for path in paths for folder in self._folders_of_children(path)]
        if self.is_checking and not self.journal.is_copy:
            for record in (it for path in paths for it in files.records_below(self.journal, path)):
                record.unlink(missing_ok=True)
        if self.pipeline.shared:
            self.pipeline.shared.discard(paths)
        self.journal.delete(paths, keeps_calls)
        for folder in () if self.journal.is_copy else filter(Path.exists, folders):
            await to_thread(shutil.rmtree, folder, True)

    def _folders_of_children(self, path: str) -> Iterator[Path]:
        """Yield the records folder of each child at or below a path."""
        pipeline = self.pipeline
        if (folder := pipeline.records).exists():
            database = self.journal.database
            own = queries.iteration_at(database, path)
            for row in [own] if own and own.child else queries.children_below(database, path):
                yield records.child_folder(folder, pipeline.frame, row.child, row.path)

    def output_file(self, target: Template, is_record: bool, overwrite: bool) -> OutputFile:
        """Without `overwrite`, raises `InputError` if another item has written the file."""
        journal, item = self.journal, self.item
        folder = self.pipeline.records if is_record else journal.project
        path = records.resolve(folder, target)
        real = records.real_path(path, journal.folder, journal.real_folder)
        if is_record:
            records.refuse_outside(folder, path, real, target)
        name = stored_path(path, journal.project) if is_record else str(target)
        output = OutputFile(path, name)
        output._real = real
        mode = mode_of(path)
        if is_stream(path, mode):
            return output
        for watch in self.watches if mode else ():
            watch.keep_if_at(path)
        output._hash = journal.secrets.hash(real)
        file = FileRow(output._hash, item.path if item else "", self.redact(name))
        file.version = journal.version
        has_own_folder = is_record and len(file.owner) <= len(self.pipeline.frame)
        if item and not (overwrite or has_own_folder):
            files.claim(journal.database, file, item.is_checking)
        if journal.database.file and self.view.is_kept and file.name == name:
            output._on_written = lambda: files.note_written(journal, file, path, self.path)
        return output

    def hash_of_file(self, path: Path) -> str:
        return self.journal.secrets.hash(os.path.realpath(path))

    def drop_records(self, step: Step | None, stamp: str) -> None:
        """Delete the records of a call whose work is given up. It may not write them again."""
        if not (self.journal.is_copy or (step and step.overwrite)):
            for name in Stamp.read(stamp).names(InputKind.RECORD):
                (self.pipeline.records / name).unlink(missing_ok=True)

    def note_file(self, path: Path, step: Step, readers: list[Step], data: Any) -> None:
        """Note that a step has read `data` from a file. This blocks: use a thread."""
        is_item = self.is_item
        frame, users = ("", []) if is_item else (self.frame, [it.token for it in readers])
        row = note_file(self.journal, path, self.path, frame, users, self.redact)
        if row and readers and step.reread and not is_item and self.view.hidden is None:
            watch, entry = FileWatch(self.journal, row, path, data), self.parent
            while entry and entry.frame == frame:  # The groups around it, and what owns the frame.
                entry.watches += (watch,)
                entry = entry.parent

    def redact(self, text: str) -> str:
        """Take out of a message what the history must not hold."""
        text = self.journal.secrets.redact_text(text)
        return without(self.view.hidden, text) if self.view.hidden else text

    def log(
        self,
        level: str,
        message: str,
        quiet: bool = False,
        cause: str | None = None,
        is_stored: bool = True,
    ) -> None:
        message = self.redact(message)
        if is_stored:
            self._store_line(level, message)
        if Logged in self.journal.events.wants:
            is_silenced = level == "info" and self.view.verbosity == "silent"
            quiet = quiet or is_silenced or level == "debug"
            cause = cause and self.redact(cause)
            self.announce(Logged, level, message, quiet, cause)

    def log_unheard(self, level: str, message: str) -> None:
        """Put a line in the log, and tell no listener."""
        self._store_line(level, self.redact(message))

    def _store_line(self, level: str, message: str) -> None:
        if self.view.is_kept:
            self.journal.save(LogRow(self.pipeline.frame, time(), level, message))

    def announce(self, kind: type[Event], *fields: Any) -> None:
        """Emit an event that has happened to this entry."""
        self.emit(kind(self.pipeline.run_id, *fields, path=self.path))

    def emit(self, event: Event) -> None:
        for warning in self.journal.events.emit(event):
            self.log("warning", warning)


def status_after(error: BaseException | None) -> Status:
    """Any other exception than these has cancelled the work."""
    if error is None:
        return "success"
    if type(error) is Suspended:
        return "suspended"
    return "failure" if isinstance(error, ActionError) else "cancelled"
