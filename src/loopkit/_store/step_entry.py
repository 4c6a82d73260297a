"""The entry of a step."""

import json
from collections.abc import Awaitable, Callable, Mapping
from time import time
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._events import StepFinished, StepStarted
from loopkit._language.errors import ResumeRefused
from loopkit._language.plan import Step
from loopkit._language.table import Table
from loopkit._store import queries
from loopkit._store.entry import Entry
from loopkit._store.queries import COUNTS
from loopkit._store.resume import Drift, describe_rows, drift_of
from loopkit._store.rows import InputRow, Resume, StepRow

_DIGESTS = ("source", "until", "listing")


class Result(dict[str, Any]):
    """What `steps.NAME` is, where its keys are not enough."""

    #: Leads to a loop's rows in the journal.
    path: str | None = None
    #: Fills in the data of a step that a resume has not read again.
    read: Callable[[], Awaitable[None]] | None = None


def new_result(step: Step, status: str) -> dict[str, Any]:
    result = {"status": status, "data": None, "error": None}
    return Result(result, counts=dict.fromkeys(COUNTS, 0)) if step.loop else result


class StepEntry(Entry):
    """`result` is what later steps see of it."""

    __slots__ = ("mode", "old", "result", "step")

    parent: Entry
    row: StepRow

    def __init__(self, parent: Entry, step: Step) -> None:
        self.row = StepRow(parent.frame, step.token, step.name, step.order, step.digest, time())
        self.parent, self.journal, self.view = parent, parent.journal, parent.view
        self.frame, self.watches, self.step = parent.frame, parent.watches, step
        self.resumes, self.plan, self._saw = False, None, None
        self.result: dict[str, Any] = {"status": "success", "data": None, "error": None}
        #: What a resume does with the step, and the row that an earlier process left for it.
        self.mode: str = Resume.RESET
        self.old: StepRow | None = None
        if plan := parent.plan:
            self.plan, self.mode, self.old = plan, plan.modes[step.token], plan.rows.get(step.token)

    @property
    def is_reused(self) -> bool:
        return self.mode == Resume.REUSE

    @property
    def has_started(self) -> bool:
        """Whether its condition has been answered for good."""
        return self.mode == Resume.REREAD or (self.mode == Resume.CONTINUE and self.step.has_parts)

    async def prepare_resume(self) -> None:
        if self.old and self.step.has_parts and self.mode in (Resume.RESET, Resume.REREAD):
            await self.forget()
            self.old = None
        self.row.resume = Resume.CONTINUE if self.mode == Resume.REREAD else self.mode
        if self.old:
            self.row.saw, self.row.counts = self.old.saw, self.old.counts
        if self.mode == Resume.RERUN and self.row.saw:
            # It is to see what the retry has done, so only a loop's digests stay.
            digests = {kind: it for kind, it in self.saw.items() if kind in _DIGESTS}
            self._saw, self.row.saw = digests, json.dumps(digests)

    def skip(self, is_final: bool) -> dict[str, dict[str, Any]]:
        """Skip the step and its members: by its condition for good, or else until its turn comes.

        Returns their results.
        """
        results = {}
        for step in self.step.with_members():
            entry = StepEntry(self.parent, step)
            row, old = entry.row, entry.old
            if is_final and old and self.pipeline.shared:
                self.pipeline.shared.withdraw([old.path])
            if is_final or old is None or old.resume == Resume.RESET:
                row.status, row.started = "skipped", 0
                row.resume = Resume.REUSE if is_final else Resume.RESET
                entry.save()
            if StepFinished in self.journal.events.wants:
                self.emit(StepFinished(self.pipeline.run_id, step.name, "skipped", None))
            results[step.name] = new_result(step, "skipped")
        return results

    def begin(self, is_after_failure: bool) -> None:
        """What runs only because of a failure is forgotten. What had started before it is not."""
        row, step = self.row, self.step
        row.attempts = 0 if step.loop else 1
        if not is_after_failure:
            row.resume = Resume.CONTINUE
        if StepStarted in self.journal.events.wants:
            self.emit(StepStarted(self.pipeline.run_id, step.name))
        if self.plan:
            self.resumes = step.has_parts and self.old is not None
            self.replay_writes([] if step.loop else [step])
        # Within an item, a row would double a short step's cost. `show` goes by the outline there.
        if step.has_parts or self.old or not row.frame:
            self.save()

    def keep_data(self, packed: str) -> None:
        self.row.data = packed

    def finish(self, error: BaseException | None, is_ignored: bool = False) -> dict[str, Any]:
        """Save how the step has ended, and return its result."""
        row, result = self.row, self.result
        if is_ignored and self.step.loop is None:
            row.ignored += 1
        if row.resume == Resume.CONTINUE and (error is None or is_ignored):
            row.resume = Resume.REUSE
        if row.ignored:
            self.parent.count_ignored(row.ignored)
        self.close(error)
        if error:
            result.update(status=row.status, error=str(error) if row.error else None)
        if StepFinished in self.journal.events.wants:
            self.emit(StepFinished(self.pipeline.run_id, row.name, row.status, row.error or None))
        return result

    def fail_cut_members(self, results: dict[str, dict[str, Any]], error: str) -> None:
        """A group's timeout leaves some members cancelled, which fail, and others not reached."""
        cut = set()
        for member in self.step.members():
            result = results.setdefault(member.name, new_result(member, "skipped"))
            if result["status"] == "cancelled":
                result.update(status="failure", error=error)
                cut.add(member.token)
        if not cut:
            return
        for row in queries.steps_of(self.journal.database, self.frame):
            if row.token in cut:
                row.status, row.error = "failure", self.redact(error)
                self.journal.save(row)

    def reuse(self) -> Mapping[str, Any]:
        """Take the result from the journal, and return what the step wrote to copied variables."""
        old, result, codec = self.old, self.result, self.journal.codec
        if old is None or self.plan is None:
            result["status"] = "skipped"
            return {}
        self.parent.count_ignored(old.ignored)
        unpack = self.unpack if self.plan.is_needed(self.step) else codec.unpack_partly
        result.update(status=old.status, data=unpack(old.data), error=old.error or None)
        if old.counts and isinstance(result, Result):
            result["counts"], result.path = json.loads(old.counts), old.path
        return self.unpack(old.writes) if old.writes else {}

    def note_writes(self, copied: Mapping[str, Any]) -> None:
        row, codec = self.row, self.journal.codec
        if self.view.is_kept:
            row.writes = codec.pack(codec.unpack(row.writes) | copied if row.writes else copied)

    async def start_again(self) -> None:
        self.row.writes = ""
        await super().start_again()
        if self.step.has_parts:
            self.save()

    async def forget(self) -> None:
        if self.step.has_parts:
            paths = [f"{self.frame}.{it.token}" for it in self.step.with_members()]
            await self._forget(paths)
            if self.plan:
                self.plan.reset(self.step)
        elif self.pipeline.shared:
            self.pipeline.shared.discard([self.path])

    def copy_of_file(self) -> tuple[str, Any] | None:
        """Return the name of a file that the run has changed, and what the step had read in it."""
        if self.old is None or self.mode in (Resume.RESET, Resume.RERUN):
            return None
        rows = self.journal.database.rows(InputRow, "owner = ? AND copy != ''", self.path)
        return (rows[0].name, self.unpack(rows[0].copy)) if rows else None

    async def compare_rows(self, rows: Table | list[Any], will_be_compared: bool) -> None:
        """Note how the rows of a step that is read again have changed since others used them."""
        fingerprint = self.journal.fingerprint
        if self.plan and self.plan.finished_readers(self.step):
            drift = Drift.UNKNOWN
            if "rows" in self.saw:
                drift = await to_thread(drift_of, rows, self.saw, fingerprint)
            if drift is not Drift.NONE and self.plan.is_needed(self.step):
                self.plan.drifts[self.step.name] = drift
        elif will_be_compared and self.view.is_kept:
            self._saw = await to_thread(describe_rows, rows, fingerprint)
            self.keep_what_it_saw()

    def drifts(self) -> dict[str, Drift]:
        """Return how the rows have changed in each step whose data this finished one has used."""
        step, old = self.step, self.old
        if not (self.plan and self.plan.drifts and old and old.status != "skipped"):
            return {}
        uses = [step.uses, *([step.group.uses] if step.group else [])]
        found = self.plan.drifts.items()
        return {name: drift for name, drift in found if any(it.reads(name) for it in uses)}

    def refuse_drifts(self, drifts: Mapping[str, Drift]) -> None:
        """Raises `ResumeRefused` if later work would not fit what this finished step has done."""
        assert self.plan is not None and self.old is not None
        shared = self.pipeline.shared
        has_written = self.old.writes or (shared and shared.has_writes(self.old.path))
        is_used = has_written or self.plan.is_needed(self.step)
        for name, drift in drifts.items():
            if drift is Drift.NEW_ROWS and (is_used or not self.step.only_reads):
                raise self._refusal(f"'{name}' now has rows that '{self.step.name}' never saw")
            if drift is Drift.MOVED and is_used:
                raise self._refusal(
                    f"rows of '{name}' have moved or gone since '{self.step.name}' used them"
                )

    def _refusal(self, cause: str) -> ResumeRefused:
        return ResumeRefused(
            f"{self.step.place}: {cause}, and that step has finished, so later steps would not fit "
            "it. Put the rows back as they were, or start a new run. To do all of its work again, "
            "give it rerun: true for this one resume."
        )
