"""The entry of a step."""

import json
from collections.abc import Awaitable, Callable, Mapping
from time import time
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._events import StepFinished, StepStarted
from loopkit._language.errors import ResumeRefused
from loopkit._language.expressions import ANY_STEP
from loopkit._language.plan import Pipeline, Step
from loopkit._language.table import Table
from loopkit._store import queries
from loopkit._store.codec import UNKNOWN_MARK
from loopkit._store.entry import Entry
from loopkit._store.fingerprint import fingerprint
from loopkit._store.inputs import InputKind
from loopkit._store.queries import COUNTS
from loopkit._store.resume import VARIABLES, Drift, ResumePlan, count_rows, describe_rows, drift_of
from loopkit._store.rows import InputRow, Resume, StepRow
from loopkit._store.staleness import Finished, changed_steps
from loopkit._store.stamps import Stamp

_ANEW = (Resume.RESET, Resume.RERUN, Resume.REREAD)
_DIGESTS = ("source", "until", "where", "listing", "keys", "shapes")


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
        self.is_checking, self.why, self.row.version = False, "", self.journal.version
        self.result: dict[str, Any] = {"status": "success", "data": None, "error": None}
        #: What a resume does with the step, and the row that an earlier process left for it.
        self.mode: str = Resume.RESET
        self.old: StepRow | None = None
        if plan := parent.plan:
            self.plan, self.mode, self.old = plan, plan.modes[step.token], plan.rows.get(step.token)
            if plan.drifts and self.is_reused and self._was_skipped_on_other_rows(plan):
                plan.reset(step)
                self.mode, self.old = Resume.RESET, None
            self.is_checking = self.mode == Resume.CHECK
            if self.old and (self.is_checking or self.is_reused):
                self.row.version = self.old.version

    @property
    def finished(self) -> Finished | None:
        """What the step has run on, if it is a single call that is being checked."""
        if not (old := self.old) or not self.is_checking or self.step.has_parts:
            return None
        has_failed, is_same = old.status == "failure", old.digest == self.step.digest
        return Finished(old.ran_on, old.version, old.data, has_failed, is_same)

    def confirm(self) -> None:
        """Keep a call that has turned out to be up to date."""
        assert self.old is not None
        self.mode = self.old.resume = Resume.REUSE
        self.journal.save(self.old)
        self.replay_writes([self.step])
        if self.pipeline.shared:
            self.pipeline.shared.restore(self.path)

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
        if self.old and self.step.is_action and not self.step.loop and self.mode in _ANEW:
            self.journal.delete_calls(self.path)
        if self.old and self.mode == Resume.RESET and self.renewed(past_cache=True):
            self.drop_records(self.step, self.old.ran_on)
        self.row.resume = Resume.CONTINUE if self.mode == Resume.REREAD else self.mode
        if self.old:
            self.row.saw, self.row.counts = self.old.saw, self.old.counts
        if self.is_checking and self.step.loop and self.pipeline.shared:
            # Each write comes back as its step is kept, so the steps see what they did at first.
            self.pipeline.shared.withdraw([self.path])
        if self.mode in (Resume.RERUN, Resume.CHECK) and self.row.saw:
            # It is to see what has been done since, so only a loop's digests stay.
            digests = {kind: it for kind, it in self.saw.items() if kind in _DIGESTS}
            self._saw, self.row.saw = digests, json.dumps(digests)

    async def give_up(self) -> None:
        """Delete what a step that is being checked has left, as its condition is false now."""
        assert self.plan is not None
        for step in self.step.with_members():
            if old := self.plan.rows.get(step.token):
                self.drop_records(step, old.ran_on)
        if self.step.has_parts:
            await self.forget()
        self.parent.note_change()

    def skip(self, is_final: bool) -> dict[str, dict[str, Any]]:
        """Skip the step and its members: by its condition for good, or else until its turn comes.

        Returns their results.
        """
        results = {}
        for step in self.step.with_members() if self.step.group else (self.step,):
            is_as_new = step is self.step and not (self.plan or step.loop)
            entry = self if is_as_new else StepEntry(self.parent, step)
            row, old = entry.row, entry.old
            if is_final and old and self.pipeline.shared:
                self.pipeline.shared.withdraw([old.path])
            if is_final or old is None or old.resume == Resume.RESET:
                row.status, row.started = "skipped", 0
                row.resume = Resume.REUSE if is_final else Resume.RESET
                entry.save()
            if StepFinished in self.journal.events.wants:
                entry.announce(StepFinished, step.name, "skipped", None)
            if is_final and self.plan:
                row.version = self.journal.version if self.is_checking or not old else old.version
                self.plan.passed[step.name] = step, row
            results[step.name] = new_result(step, "skipped")
        return results

    def begin(self, is_after_failure: bool) -> None:
        """What runs only because of a failure is forgotten. What had started before it is not."""
        row, step = self.row, self.step
        row.attempts = 0 if step.loop else 1
        if old := self.is_checking and self.finished:
            self.drop_records(step, old.ran_on)
            if self.pipeline.shared:
                self.pipeline.shared.discard([self.path])
            self.is_checking, row.resume, row.version = False, Resume.RESET, self.journal.version
        if not is_after_failure and not self.is_checking:
            row.resume = Resume.CONTINUE
        if StepStarted in self.journal.events.wants:
            self.announce(StepStarted, step.name)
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
        if row.resume in (Resume.CONTINUE, Resume.CHECK) and (error is None or is_ignored):
            row.resume = Resume.REUSE
        if row.ignored:
            self.parent.count_ignored(row.ignored)
        if self.plan:
            self.plan.passed[self.step.name] = self.step, row
            if self.finished:  # It could not even be checked. Its result may yet be right.
                self.view = self.view._replace(is_kept=False)
            elif row.version == self.journal.version and not self.step.rerun:
                self.parent.note_change()
        self.close(error)
        if error:
            result.update(status=row.status, error=str(error) if row.error else None)
        if StepFinished in self.journal.events.wants:
            self.announce(StepFinished, row.name, row.status, row.error or None)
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
        self.plan.passed[self.step.name] = self.step, old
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

    def _paths(self) -> list[str]:
        return [f"{self.frame}.{it.token}" for it in self.step.with_members()]

    async def forget(self, keeps_calls: bool = False) -> None:
        if self.step.has_parts:
            await super().forget(keeps_calls)
            if self.plan:
                self.plan.reset(self.step)
        elif self.pipeline.shared:
            self.pipeline.shared.discard([self.path])

    def copy_of_file(self) -> tuple[str, Any] | None:
        """Return the name of a file that the run has changed, and what the step had read in it."""
        if self.old is None or self.mode in (Resume.RESET, Resume.RERUN, Resume.CHECK):
            return None
        rows = self.journal.database.rows(InputRow, "owner = ? AND copy != ''", self.path)
        return (rows[0].name, self.unpack(rows[0].copy)) if rows else None

    async def compare_result(self, data: Any) -> None:
        """Settle the version of a step that was entered or asked anew, by what it has given."""
        old, row, step = self.old, self.row, self.step
        if old is None or old.status != "success" or self.why:
            return
        was, now = Stamp.read(old.ran_on), Stamp.read(row.ran_on)
        if refills := now.names(InputKind.RUN_FOLDER):
            was = was._replace(needs=now.needs)
        if step.has_parts and self.is_checking:
            uses = step.group.uses if step.group else step.uses
            passes_on = any(map(uses.reads, changed_steps(self, old.version, takes_whole=True)))
            if (passes_on and isinstance(data, Table)) or not await self._has_data(old, data):
                self.note_change()
        elif was == now:
            is_repeatable = step.only_reads or refills
            if step.reread or (is_repeatable and await self._has_data(old, data)):
                row.version = old.version

    async def _has_data(self, row: StepRow, data: Any) -> bool:
        stored = self.journal.codec.unpack_partly(row.data)
        if UNKNOWN_MARK in self.row.data:
            return False
        return await to_thread(lambda: fingerprint(stored) == fingerprint(data))

    async def compare_data(self, data: Any, pipeline: Pipeline) -> None:
        """Note how the data of a step that is read again has changed since others used it."""
        plan, name, fingerprint = self.plan, self.step.name, self.journal.fingerprint
        is_rows = isinstance(data, Table | list)
        if plan and self.old and plan.is_needed(self.step):
            drift = Drift.UNKNOWN
            if is_rows and "rows" in self.saw:
                drift = await to_thread(drift_of, data, self.saw, fingerprint)
                if count_rows(self.saw) != len(data):
                    plan.resized.add(name)
            if drift is not Drift.NONE:
                plan.drifts[name] = drift
        will_be_compared = is_rows and self.view.is_kept and pipeline.has_several_readers(self.step)
        if will_be_compared and not (plan and plan.finished_readers(self.step)):
            self._saw = await to_thread(describe_rows, data, fingerprint)
            self.keep_what_it_saw()

    def drifts(self) -> dict[str, Drift]:
        """Return how the rows have changed in each step whose data this finished one has used."""
        step, plan, found = self.step, self.plan, {}
        if self.is_checking or not (plan and self.old and self.old.status != "skipped"):
            return {}
        uses = [step.uses, *([step.group.uses] if step.group else [])]
        for name, drift in plan.drifts.items():
            # A step that has only counted the rows is none the wiser if there are as many.
            used = [it.steps if name in plan.resized else it.rows for it in uses]
            if name == VARIABLES or any(name in it or ANY_STEP in it for it in used):
                found[name] = drift
        return found

    def _was_skipped_on_other_rows(self, plan: ResumePlan) -> bool:
        changed = (name for name, drift in plan.drifts.items() if drift is not Drift.UNKNOWN)
        is_skipped = self.old and self.old.status == "skipped" and self.step.condition
        return bool(is_skipped) and any(map(self.step.uses.reads, changed))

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
        loop = self.step.loop
        may_take_key = loop and loop.can_be_reordered and not loop.key
        key = " If rows were only mended, give it a key that knows them." if may_take_key else ""
        return ResumeRefused(
            f"{self.step.place}: {cause}, and that step has finished, so later steps would not fit "
            f"it. Put the rows back as they were, or start a new run.{key} To do its work again "
            "where the rows call for it, resume with --update. To do all of it, give it "
            "rerun: true for this one resume."
        )
