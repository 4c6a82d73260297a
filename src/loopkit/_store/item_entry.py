"""The entry of one item of a loop."""

import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import time
from typing import Any, Self

import attrs

from loopkit._events import IterationFinished
from loopkit._language.actions import Iteration
from loopkit._language.errors import ActionError, InputError, ResumeRefused
from loopkit._language.plain import plain
from loopkit._language.plan import Body, Step
from loopkit._language.sandbox import MISSING
from loopkit._language.values import PositionalRow, as_text
from loopkit._store import files, queries
from loopkit._store.codec import UNKNOWN_MARK, canonical, result_row, why_unavailable
from loopkit._store.entry import Entry, Visibility
from loopkit._store.fingerprint import fingerprint
from loopkit._store.item_index import Match, conceal, is_hidden, is_result_row
from loopkit._store.resume import ResumePlan
from loopkit._store.rows import GONE, NULL, IterationRow
from loopkit._store.staleness import Finished

_GONE_RECORDS = "gone"
_LABEL_WIDTH = 160


class ItemEntry(Entry):
    """In an earlier process, an item that `is_chosen` has passed `where`, and one that `is_done`
    has succeeded. One that has succeeded and is being checked has its row as it was `before`.
    """

    __slots__ = (
        "_iteration",
        "_key",
        "_output",
        "_step",
        "_value",
        "before",
        "is_chosen",
        "is_done",
        "is_new",
        "loop_name",
    )

    is_item = True

    parent: Entry
    row: IterationRow

    def __init__(
        self, loop: Entry, step: Step, path: str, position: int, value: Any, view: Visibility
    ) -> None:
        self.row, self.frame = IterationRow(path, 0, position), ""
        self.parent, self.journal, self.view = loop, loop.journal, view
        self.watches, self.resumes, self.is_done = loop.watches, False, False
        self._step, self._value, self.loop_name = step, value, step.name
        self._key = self._output = MISSING
        self.is_chosen, self.is_checking, self.why = False, loop.is_checking, ""
        self.before: IterationRow | None = None
        self.is_new = True
        self.plan = self._saw = None
        self._iteration: Iteration | None = None

    @classmethod
    def at(cls, loop: Any, row: IterationRow, value: Any = None) -> Self:
        """Return the entry of a stored item, in the entry of a loop."""
        entry = cls(loop, loop.step, row.loop, row.position, value, loop.view)
        entry.row, entry.frame = row, row.path
        return entry

    @classmethod
    def stand_in(cls, around: Entry, loop_name: str, row: IterationRow, value: Any) -> Self:
        """Return what a worker knows of an item around its child. It is only read."""
        entry = cls.__new__(cls)
        entry.parent, entry.journal, entry.view = around, around.journal, around.view
        entry.row, entry.frame, entry.watches, entry.resumes = row, row.path, (), False
        entry.loop_name, entry._value, entry._saw = loop_name, value, None
        entry.is_checking, entry.plan = False, None
        entry._key = around.journal.codec.unpack_partly(row.key) if row.key else MISSING
        return entry

    @property
    def title(self) -> str:
        return f"item {self.row.position} of '{self.loop_name}'"

    def title_with_label(self) -> str:
        return self.title + self._label()

    def _label(self) -> str:
        """Name the item in the log, by its key or its content."""
        if self.view.hidden is not None:
            return ""
        value = self._value if self._key is MISSING else self._key
        if isinstance(value, PositionalRow):
            value = ", ".join(map(as_text, value.values()))
        try:
            text = as_text(plain(value))
        except InputError:
            text = reprlib.repr(value)
        # Cut only after masking, which would not know the ends of a secret.
        text = self.redact(text)
        return f" ({text[:_LABEL_WIDTH]}{'…' if len(text) > _LABEL_WIDTH else ''})"

    @property
    def has_parts(self) -> bool:
        return not self._step.is_action

    def describe(self, key: Any) -> None:
        """Put the item and its key in the row. Raises `InputError` if they cannot be kept."""
        self._key = key
        if self.view.is_kept:
            pack = self.journal.codec.pack if self.view.hidden is None else self._conceal
            self.row.item = pack(self._value)
            if key is not MISSING:
                self.row.key = pack(key)

    def _conceal(self, value: Any) -> str:
        return conceal(self.journal, plain(value))

    def keep_iteration(self, drawn: Iteration) -> None:
        """Have all that the source said of the item stored, in case it does not say it again."""
        if drawn.vars is not None or drawn.pipeline:
            self._iteration = drawn

    def as_drawn(self) -> Iteration:
        """Return a stored item as its source gave it."""
        row, said = self.row, self.saw.get("iteration", {})
        value = self.journal.codec.unpack_partly(row.item)
        is_lost = not self._is_stored_whole()
        if is_lost and row.status not in ("success", "skipped"):
            raise ResumeRefused(
                f"{self.title} is half done, but its source no longer has it, and the journal does "
                "not hold its values. Put it back. To drop it, give the loop reread: true for "
                "this one resume."
            )
        if self._step.loop and self._step.loop.adapt and not is_lost:
            value = self._step.loop.adapt([value])[0]
        columns = value if said.get("vars") is True else said.get("vars")
        skip = row.status == "skipped" and (row.error or True)
        return Iteration(value, columns, pipeline=said.get("pipeline"), skip=skip)

    def _is_stored_whole(self) -> bool:
        stored = [self.journal.codec.unpack_partly(self.row.item), self.saw.get("iteration")]
        return not (is_hidden(self.row.item) or why_unavailable(stored))

    async def adopt(self, match: Match, retries_failed: bool) -> None:
        """Take over the item's row of an earlier process."""
        new, old = self.row, match.row
        self.row, self.frame, self.is_new = old, old.path, False
        if old.position != new.position or old.key != new.key:
            old.key = new.key
            self.move_to(new.position, restores=not self.is_checking)
        elif (shared := self.parent.pipeline.shared) and not self.is_checking:
            shared.restore(self.frame)
        self.is_done = old.status == "success" and not (old.ignored and retries_failed)
        is_as_it_was, is_same = old.item == new.item, match.is_same
        if self.is_checking and not is_as_it_was and self._is_new_result(old.item):
            self.is_done = is_same = False
            self.renew("its item is the result of one that has run again")
        elif self.is_checking:
            self._begin_check()
            old.keyed_on = old.keyed_on if is_same else ""
        if not is_as_it_was and (is_same or not self.is_done):
            if not is_same and (self.why or not self.is_checking):
                await self.forget()
                old.attempts, old.child, old.keyed_on, old.ignored = 0, "", "", 0
                old.output, old.until, old.batch = NULL, "", ""
            elif is_same and not old.keyed_on and canonical(old.item) != canonical(new.item):
                old.keyed_on = old.item
            old.item = new.item
            self.save()
        elif not is_as_it_was:
            self.parent.note_edited_item()  # type: ignore[attr-defined]
        self.resumes = not self.is_done and old.attempts > 0
        is_open = self.resumes and is_as_it_was and not self.is_checking
        self.is_chosen = is_open and old.status != "skipped"

    def _is_new_result(self, packed: str) -> bool:
        """Say whether the item is a row of a loop's results, which that loop has made anew."""
        was, now = self.journal.codec.unpack_partly(packed), self._value
        return is_result_row(was) and is_result_row(now) and was["ended"] != now["ended"]

    def _begin_check(self) -> None:
        if self.is_done:
            self.before, self.is_done = attrs.evolve(self.row), False
        if self.row.saw:
            self._forget_values()

    def _forget_values(self) -> None:
        """Keep only what its source said of it, and its writes, which a mended `until` may read."""
        self._saw = {kind: self.saw.get(kind, {}) for kind in ("iteration", "writes")}
        self.keep_what_it_saw()

    @property
    def finished(self) -> Finished | None:
        """What the item has run on, if it is a single call that is being checked."""
        if self.before is None or self.has_parts:
            return None
        row, loop = self.row, self.parent.old  # type: ignore[attr-defined]
        return Finished(
            row.ran_on, row.version, row.output, False, loop.digest == self._step.digest
        )

    def confirm(self) -> None:
        """Keep a call that has turned out to be up to date."""
        self.is_done, self.resumes = True, False
        if self.pipeline.shared:
            self.pipeline.shared.restore(self.frame)

    async def adopt_as_it_is(self, row: IterationRow, retries_failed: bool) -> None:
        self.row.item, self.row.key = row.item, row.key
        await self.adopt(Match(row, is_same=True), retries_failed)
        if self.before and not self._is_stored_whole():
            self.before = None
            self.confirm()
        if self.resumes and not self.before:
            lost = f"{self.title_with_label()} is no longer in its source"
            drop = "To drop it, give the loop reread: true for one resume"
            self.log("info", f"{lost}, but is half done, and so goes on. {drop}.", cause=drop)

    def place(self, position: int) -> int:
        self.row.position = position
        return position

    def move_to(self, position: int, restores: bool = True) -> None:
        """Give the item a place in the loop's table. One that had left gets its work back."""
        if self.row.position == GONE:
            self._take_records_back()
        if self.pipeline.shared and restores:
            self.pipeline.shared.restore(self.path)
        if self.row.position != position:
            self.parent.note_change()
        self.row.position = position
        self.save()

    def leave(self) -> None:
        """Leave the loop's table and the records. All is kept, in case the item comes back."""
        if self.row.position != GONE:
            self.row.position = GONE
            self.save()
            self.parent.note_change()
        self._put_records_aside()

    def _take_records_back(self) -> None:
        for record in () if self.journal.is_copy else self.records():
            _move(self._aside(record), record)

    def _put_records_aside(self) -> None:
        for record in () if self.journal.is_copy else self.records():
            # The row first: a crash in between is then made good by the next call.
            self.journal.flush()
            _move(record, self._aside(record))

    def records(self) -> Iterator[Path]:
        if (self.journal.folder / "records").exists():
            yield from self._folders_of_children(self.path)
            yield from files.records_below(self.journal, self.path)

    def _aside(self, record: Path) -> Path:
        folder = self.journal.folder
        return folder / _GONE_RECORDS / self.path[1:] / record.relative_to(folder)

    def admit(self, last_number: int) -> int:
        """Give a new item the next number. Returns the last that is then in use."""
        row = self.row
        if row.number:
            return last_number
        row.number, row.version = last_number + 1, self.journal.version
        self.frame = f"{row.loop}.{row.number}"
        return row.number

    def count(self, last_counter: int) -> int:
        """Do for the loop's counter what `admit` does for its numbers."""
        self.row.counter = self.row.counter or last_counter + 1
        return max(last_counter, self.row.counter)

    def begin(self) -> None:
        row = self.row
        if row.attempts or row.error:  # An earlier process has left it so.
            if (shared := self.pipeline.shared) and self.has_parts:
                shared.return_to(self.frame)
            elif shared:
                shared.discard([self.frame])
            if row.status == "skipped":
                self._take_records_back()
            if self.why:
                self.drop_records(self._step, row.ran_on)
            row.output, row.error, row.until, row.ignored = NULL, "", "", 0
        row.status, row.started, row.attempts = "running", time(), 1
        if self.before is None or self.why:
            row.version = self.journal.version
            if self.is_checking:
                self.parent.note_change()
        if drawn := self._iteration:
            columns = drawn.vars is drawn.item or drawn.vars
            self.saw["iteration"] = {"vars": columns, "pipeline": drawn.pipeline}
            self.keep_what_it_saw()
        if self.view.is_kept:
            self.journal.save(row)

    def succeed(self, output: Any, packed: str | None) -> None:
        row, self._output = self.row, output
        row.output = packed or NULL
        if row.ignored:
            self.parent.count_ignored(row.ignored)
        elif row.saw:
            self._forget_values()
        self.close(None)
        if before := self.before:
            self.is_done = row.version == before.version and self._has_output_of(before)
            if self.is_done:
                row.started, row.ended, row.attempts = before.started, before.ended, before.attempts
            else:
                self.note_change()

    def _has_output_of(self, before: IterationRow) -> bool:
        """Equal tables are stored under different names."""
        was, now = before.output, self.row.output
        unpack = self.journal.codec.unpack_partly
        if was != now and UNKNOWN_MARK not in now:
            return fingerprint(unpack(was)) == fingerprint(unpack(now))
        return was == now

    def fail(self, error: ActionError) -> None:
        self._output = None
        self.close(error)
        if self.is_checking:
            self.row.output = NULL
            self.note_change()

    def skip(self, reason: object) -> None:
        if self.resumes and self.pipeline.shared:
            self.pipeline.shared.withdraw([self.frame])
        if self.is_checking and self.row.status != "skipped":
            self.row.output = NULL
            self.note_change()
        self.row.status = "skipped"
        self.row.error = self.redact(reason) if isinstance(reason, str) else ""
        self.save()
        if self.resumes and self.is_checking:
            self._put_records_aside()

    def announce_end(self) -> None:
        row, step = self.row, self._step
        if step.loop and step.loop.description and not self.is_done:
            self.log("info", f"'{step.name}'{self._label()}: {row.status}", quiet=True)
        self.announce(IterationFinished, step.name, row.position, row.status, row.error or None)

    @property
    def until(self) -> bool | None:
        """The answer of the loop's `until`, if it has been asked."""
        return self.row.until == "true" if self.row.until else None

    def answer_until(self, answer: bool) -> None:
        """It is saved, since it may rest on shared variables that have moved on."""
        self.row.until = "true" if answer else "false"
        self.save()

    def restore(self, body: Body | None) -> Mapping[str, Any]:
        """Plan to reuse the steps of a finished item, and return what its action had written."""
        if body:
            self.plan = ResumePlan(self.journal, self.frame, body)
        return self.saw.get("writes", {})  # type: ignore[no-any-return]

    def note_writes(self, copied: Mapping[str, Any]) -> None:
        if self._step.loop and self._step.loop.until:
            self.saw.setdefault("writes", {}).update(copied)
            self.journal.on_own_thread(self.keep_what_it_saw)

    async def start_again(self) -> None:
        await super().start_again()
        self.plan = None
        if self.has_parts:
            self.save()

    async def forget(self, keeps_calls: bool = False) -> None:
        if self.has_parts:
            await self._forget([self.frame], keeps_calls)
            self._saw = {"iteration": self.saw.get("iteration", {})}
            self.keep_what_it_saw()
        elif self.pipeline.shared:
            self.pipeline.shared.discard([self.frame])

    def has_done_something(self) -> bool:
        """False for an item that failed in its first step."""
        database = self.journal.database
        return self.row.status != "failure" or queries.has_succeeded_step(database, self.path)

    def result(self) -> dict[str, Any]:
        """Return the item's row of the loop's table."""
        output = self.unpack(self.row.output) if self._output is MISSING else self._output
        return result_row(self.journal.codec.run_id, self.row, self._value, output)


def _move(source: Path, target: Path) -> None:
    if source.exists() and not (target.is_dir() and any(target.iterdir())):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
