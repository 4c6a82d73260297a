"""Decides what a resume does with each step of one frame."""

import base64
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any

from loopkit._language.expressions import ANY_STEP
from loopkit._language.plan import Body, Call, Step
from loopkit._store import files, queries
from loopkit._store.journal import Journal
from loopkit._store.rows import CALL, GONE, IterationRow, Resume, StepRow
from loopkit._store.shared import SharedVariables

VARIABLES = "*variables"
"""Among the drifts of a child, this stands for the values that its caller has given it."""

_ROW_HASH_BYTES = 8


class Drift(Enum):
    """How the rows that a step has read again differ from those that it first read."""

    NONE = "none"
    #: Only a loop over them can tell, by its own items.
    UNKNOWN = "unknown"
    #: Some have moved or gone.
    MOVED = "moved"
    NEW_ROWS = "new rows"


class ResumePlan:
    """A step's mode is what its row says, unless a key or the steps around it say otherwise."""

    def __init__(self, journal: Journal, frame: str, body: Body) -> None:
        rows = queries.steps_of(journal.database, frame)
        self.rows = {row.token: row for row in rows if CALL not in row.token}
        self.modes: dict[str, str] = {step.token: Resume.REUSE for step in body.with_members()}
        #: The names of the steps whose data is used by work that is left.
        self.needed: set[str] = set()
        #: For the name of each step that has been read again, how its rows have changed.
        self.drifts: dict[str, Drift] = {}
        #: The names of those that now have another number of rows.
        self.resized: set[str] = set()
        #: The steps that this process has reached, with their rows, by name.
        self.passed: dict[str, tuple[Step, StepRow]] = {}
        self._journal, self._frame, self._body = journal, frame, body
        self._shared: SharedVariables | None = None

    def follow_redo(self, body: Body) -> list[Step]:
        """Pass the marks of a redo on to the later steps, and return those that start afresh."""
        redone: list[Step] = []
        resets = checks = False
        for stage in body.stages:
            marks = {it: row.resume for it in stage if (row := self.rows.get(it.token))}
            for step in stage:
                if resets or marks.get(step) == Resume.REDO:
                    redone += step.with_members()
                    self._mark(step.with_members(), lambda *_: Resume.RESET)
                    continue
                if step.group and self._has_redo(step):
                    marks[step] = Resume.REOPENED
                    redone += self.follow_redo(step.group)
                if marks.get(step) == Resume.REOPENED:
                    self._mark([step], lambda *_: Resume.CONTINUE)
                if checks:
                    self._mark(step.with_members(), _mode_to_check)
            resets = resets or Resume.REDO in marks.values()
            checks = checks or Resume.REOPENED in marks.values()
        return redone

    def _has_redo(self, group: Step) -> bool:
        rows = filter(None, (self.rows.get(it.token) for it in group.members()))
        return any(row.resume in (Resume.REDO, Resume.REOPENED) for row in rows)

    def _mark(self, steps: Iterable[Step], mode: Callable[[Step, StepRow], str]) -> None:
        for step in steps:
            if row := self.rows.get(step.token):
                self._change(row, resume=mode(step, row))

    def decide(
        self, shared: SharedVariables | None, retries_failed: bool, reopens: bool, checks: bool
    ) -> None:
        """Without this call, each step is reused. With `reopens`, loops look for new items."""
        self._shared = shared
        self._follow_edits()
        if retries_failed:
            self._reopen_failures(self._body)
        if checks:
            self._mark(self._body.with_members(), _mode_to_check)
        for step in self._body:
            row = self.rows.get(step.token)
            if reopens and step.loop and row and row.resume == Resume.REUSE:
                row.resume = Resume.CONTINUE
        self._choose_modes(self._body, None)
        self.needed = set(self._body.uses.steps)
        self._find_rereads(self._body)
        redone = [it.token for it in self._body.with_members() if self._is_redone(it)]
        for row in filter(None, map(self.rows.get, redone)):
            if row.resume == Resume.RESET:  # It is shown as not reached, until its turn comes.
                self._change(row, position=GONE)
        if shared:
            for step in self._body.with_members():
                if self.modes[step.token] == Resume.RERUN and isinstance(step.work, Call):
                    shared.warn_if_unowned(step.work.updates)
            gone = self.rows.keys() - self.modes.keys()
            shared.withdraw([f"{self._frame}.{token}" for token in gone])
            shared.discard([f"{self._frame}.{token}" for token in redone])

    def removed(self) -> list[StepRow]:
        """Return the rows of the steps that edits have taken out."""
        return [row for token, row in self.rows.items() if token not in self.modes]

    def reset(self, step: Step) -> None:
        for known in step.with_members():
            self.rows.pop(known.token, None)
            self.modes[known.token] = Resume.RESET

    def is_needed(self, step: Step) -> bool:
        return not self.needed.isdisjoint((step.name, ANY_STEP))

    def finished_readers(self, step: Step) -> list[Step]:
        """Return the steps that have finished with a step's data, and will not run again."""
        return [
            later
            for later in self._body.with_members()
            if later.order > step.order and later.uses.reads(step.name)
            if (row := self.rows.get(later.token)) and row.status != "skipped"
            if row.resume == self.modes[later.token] == Resume.REUSE
        ]

    def _is_redone(self, step: Step) -> bool:
        mode = self.modes[step.token]
        is_call = step.loop is None and isinstance(step.work, Call)
        is_kept = mode in (Resume.REUSE, Resume.CHECK)
        return not is_kept and (is_call or mode not in (Resume.CONTINUE, Resume.RERUN))

    def _change(self, row: StepRow | IterationRow, **fields: Any) -> None:
        if any(getattr(row, name) != value for name, value in fields.items()):
            for name, value in fields.items():
                setattr(row, name, value)
            self._journal.save(row)

    def _follow_edits(self) -> None:
        present = {step.token: step for step in self._body.with_members()}
        for token, row in self.rows.items():
            if step := present.get(token):
                self._change(row, name=step.name, position=step.order)
            elif row.position != GONE:
                files.release(self._journal, row.path)
                self._change(row, position=GONE)

    def _reopen_failures(self, body: Body) -> None:
        """Reopen ignored failures. The marks are saved, so that they outlive another crash."""
        is_after = False
        for stage in body.stages:
            rows = [row for step in stage if (row := self.rows.get(step.token))]
            for step in stage:
                if is_after:
                    for later in step.with_members():
                        self._run_again(self.rows.get(later.token))
                elif step.group:
                    self._reopen_failures(step.group)
            for row in rows:
                if row.ignored and row.resume == Resume.REUSE:
                    self._change(row, resume=Resume.CONTINUE)
            is_after = is_after or any(row.ignored for row in rows)

    def _run_again(self, row: StepRow | None) -> None:
        if row and row.resume in (Resume.REUSE, Resume.CONTINUE):
            self._change(row, resume=Resume.RERUN)
            if child := queries.iteration_at(self._journal.database, f"{row.path}.0"):
                self._change(child, saw="")  # It gets the values that the retry has made.
            for inner in queries.steps_of(self._journal.database, f"{row.path}.0"):
                self._run_again(inner)

    def _own_mode(self, step: Step) -> str:
        row = self.rows.get(step.token)
        if row is None:
            return Resume.RESET
        if row.resume != Resume.REUSE:
            return row.resume
        if row.status == "skipped":
            return Resume.REUSE if row.digest == step.digest else Resume.RESET
        members = (member for member in step.group or () if member.run_on != "failure")
        if row.status == "success" and any(self._own_mode(it) != Resume.REUSE for it in members):
            return Resume.CONTINUE
        if step.loop and step.loop.until and row.digest != step.digest:
            saw = self._journal.codec.unpack_partly(row.saw or "{}")
            if saw.get("until") != step.loop.until_digest and not self.finished_readers(step):
                return Resume.CONTINUE
        return Resume.REUSE

    def _choose_modes(self, body: Body, of_group: str | None) -> None:
        modes = {step: of_group or self._own_mode(step) for step in body}
        has_work = any(
            mode != Resume.REUSE and it.run_on != "failure" for it, mode in modes.items()
        )
        first_rerun = min((it.rank for it in body if it.rerun), default=math.inf)
        for step, mode in modes.items():
            reruns = step.rerun or (step.run_on == "finally" and step.rank >= first_rerun)
            mode = self.modes[step.token] = Resume.RESET if reruns and has_work else mode
            if step.group:
                # The members of an unnamed group outlive an edit of its text.
                is_known = step.token in self.rows or reruns
                decides = is_known and mode in (Resume.REUSE, Resume.RESET)
                self._choose_modes(step.group, of_group or (mode if decides else None))

    def _find_rereads(self, body: Body) -> None:
        for step in reversed(list(body)):
            row = self.rows.get(step.token)
            is_kept = self.modes[step.token] == Resume.REUSE
            if row and is_kept and row.status != "skipped" and self._must_reread(step, row):
                self.modes[step.token] = Resume.REREAD
                self.modes.update({member.token: Resume.RESET for member in step.members()})
            # A handler reads what it needs if its turn comes.
            if self.modes[step.token] != Resume.REUSE and step.run_on != "failure":
                self.needed |= step.uses.steps | (step.group.uses.steps if step.group else set())
            if step.group and step.run_on != "failure":
                self._find_rereads(step.group)

    def _must_reread(self, step: Step, row: StepRow) -> bool:
        """A step that only reads also runs again if it stored a secret that is missing now."""
        codec = self._journal.codec
        if step.only_reads and codec.secrets.are_missing:
            if self._shared and not self._shared.can_replay(row.path):
                self._change(row, resume=Resume.RERUN)  # Its writes are about to be discarded.
                return True
            lacks_data = self.is_needed(step) and not codec.can_unpack(row.data)
            if lacks_data or not codec.can_unpack(row.writes or "null"):
                return True
        # Only a single action can be read again later, when a handler's turn has come.
        is_for_handler = step.has_parts and any(
            inner.uses.reads(step.name)
            for handler in self._body.walk()
            if handler.run_on == "failure"
            for inner in handler.with_members()
        )
        return step.reread and (self.is_needed(step) or is_for_handler)


def _mode_to_check(step: Step, row: StepRow) -> str:
    if row.resume == Resume.RESET or row.status == "skipped":
        return Resume.RESET
    return Resume.CHECK if step.has_parts or row.resume == Resume.REUSE else row.resume


def short_hash(fingerprint: str) -> bytes:
    return bytes.fromhex(fingerprint)[:_ROW_HASH_BYTES]


def unpack_hashes(text: str) -> Sequence[int]:
    """Return the short hashes that were joined and stored in Base64, in their order."""
    return memoryview(base64.b64decode(text)).cast("q")


def describe_rows(rows: Iterable[Any], fingerprint: Callable[[Any], str]) -> dict[str, Any]:
    """Return a short hash of each row, by which `drift_of` can tell what has changed."""
    hashes, columns = bytearray(), dict[Any, None]()
    for row in rows:
        hashes += short_hash(fingerprint(row))
        columns.update(dict.fromkeys(row) if isinstance(row, Mapping) else {})
    return {"columns": [*map(fingerprint, columns)], "rows": base64.b64encode(hashes).decode()}


def count_rows(seen: Mapping[str, Any]) -> int:
    return len(unpack_hashes(seen["rows"]))


def drift_of(
    rows: Iterable[Any], seen: Mapping[str, Any], fingerprint: Callable[[Any], str]
) -> Drift:
    """Compare rows with those that `describe_rows` was given. Added columns do not count."""
    known, is_known = set(seen["columns"]), dict[Any, bool]()

    def as_seen(row: Any) -> Any:
        if not isinstance(row, Mapping):
            return row
        is_known.update({it: fingerprint(it) in known for it in row.keys() - is_known.keys()})
        return {name: cell for name, cell in row.items() if is_known[name]}

    now = describe_rows(map(as_seen, rows), fingerprint)["rows"]
    if now == seen["rows"]:
        return Drift.NONE
    remaining = iter(sorted(unpack_hashes(seen["rows"])))
    is_part = all(row in remaining for row in sorted(unpack_hashes(now)))
    return Drift.MOVED if is_part else Drift.NEW_ROWS
