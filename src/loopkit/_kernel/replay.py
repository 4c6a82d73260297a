"""Decides what a resume does with each step of one run or one iteration."""

import shutil

from loopkit._concurrency.threads import to_thread
from loopkit._kernel.scope import Scope
from loopkit._language.expressions import ANY_STEP
from loopkit._language.plan import Body, Call, Step
from loopkit._store import queries
from loopkit._store.records import child_folder
from loopkit._store.rows import AFRESH, AGAIN, CONTINUE, GONE, KEEP, IterationRow, StepRow

REREAD = "reread"
"""The fate of a finished step whose data is needed, and was not stored."""


class Replay:
    """A step's fate is what its row says, unless a key or the steps around it say otherwise."""

    def __init__(self, scope: Scope, body: Body) -> None:
        self._journal = scope.run.journal
        self.rows = {row.token: row for row in queries.steps_of(self._journal.database, scope.path)}
        self.fates: dict[str, str] = {}
        self._follow_edits(body, scope)
        if scope.run.options.retries_failed:
            self._reopen(body)
        if scope.run.options.stream and not scope.path:
            # A finished map may have new items, and yields its old ones.
            for row in self.rows.values():
                row.resume = CONTINUE
        self._decide(body, None)
        self._find_rereads(body, set(body.reads))

    def _follow_edits(self, body: Body, scope: Scope) -> None:
        present = {step.token: step for outer in body for step in outer.with_members()}
        has_new_steps = not present.keys() <= self.rows.keys()
        for token, row in self.rows.items():
            step = present.get(token)
            if step and step.loop and step.loop.adapt and self._is_another_loop(step, row):
                row.resume = AFRESH
            if not step and has_new_steps and row.counts and row.position != GONE:
                scope.warn_once(
                    f"the loop '{row.name}' is no longer there. If it was renamed, or has no name "
                    "and was edited, it starts again from its first item."
                )
            if not step and row.position != GONE:
                self._journal.release_files(row.path)
            now = (step.name, step.order) if step else (row.name, GONE)
            if (row.name, row.position) != now:
                row.name, row.position = now
                self._journal.save(row)

    def _is_another_loop(self, step: Step, row: StepRow) -> bool:
        """The uses of one named loop are told apart by their order, which an edit can shift."""
        assert isinstance(step.work, Body)
        done = queries.steps_of(self._journal.database, f"{row.path}.1")
        return bool(done) and {it.token for it in step.work}.isdisjoint(it.token for it in done)

    def _reopen(self, body: Body) -> None:
        """Reopen ignored failures. The marks are saved, so that they outlive another crash."""
        is_after = False
        for stage in body.stages:
            rows = [row for step in stage if (row := self.rows.get(step.token))]
            for step in stage:
                if is_after:
                    for later in step.with_members():
                        self._run_again(self.rows.get(later.token))
                elif step.group:
                    self._reopen(step.group)
            for row in rows:
                if row.ignored and row.resume == KEEP:
                    row.resume = CONTINUE
                    self._journal.save(row)
            is_after = is_after or any(row.ignored for row in rows)

    def _run_again(self, row: StepRow | None) -> None:
        if row and row.resume == KEEP:
            row.resume = AGAIN
            self._journal.save(row)
            for inner in queries.steps_of(self._journal.database, f"{row.path}.0"):
                self._run_again(inner)

    def _decide(self, body: Body, of_group: str | None) -> None:
        for step in body:
            row = self.rows.get(step.token)
            is_mended = row and row.status == "skipped" and row.digest != step.digest
            fate = AFRESH if row is None or (is_mended and row.resume == KEEP) else row.resume
            self.fates[step.token] = of_group or fate
        has_work = any(self.fates[s.token] != KEEP and s.run_on != "failure" for s in body)
        for step in body:
            if step.rerun and has_work and self.fates[step.token] == KEEP:
                self.fates[step.token] = AFRESH
            if step.group:
                # The members of an unnamed group outlive an edit of its text.
                fate, is_known = self.fates[step.token], step.token in self.rows
                self._decide(
                    step.group, of_group or (fate if is_known and fate in (KEEP, AFRESH) else None)
                )

    def _find_rereads(self, body: Body, needed: set[str]) -> None:
        for step in reversed(list(body)):
            row = self.rows.get(step.token)
            is_kept = self.fates[step.token] == KEEP and row and row.status != "skipped"
            is_needed = not needed.isdisjoint((step.name, ANY_STEP))
            if row and is_kept and is_needed and self._must_reread(step, row):
                self.fates[step.token] = REREAD
                self.fates.update({member.token: AFRESH for member in step.members()})
            if self.fates[step.token] != KEEP:
                needed |= step.reads | (step.group.reads if step.group else set())
            if step.group:
                self._find_rereads(step.group, needed)

    def _must_reread(self, step: Step, row: StepRow) -> bool:
        """What an action only read can be read again, for the secrets that were not stored."""
        only_reads = isinstance(step.work, Call) and step.work.action.read_only
        is_repeatable = only_reads and not step.has_parts
        return step.reread or (is_repeatable and not self._journal.codec.can_unpack(row.data))


async def forget_step(step: Step, scope: Scope) -> None:
    """Delete all that a step has left in the journal and the records."""
    for known in step.with_members():
        await _forget(scope, f"{scope.path}.{known.token}", [])
        if scope.replay:
            scope.replay.rows.pop(known.token, None)
            scope.replay.fates[known.token] = AFRESH


async def forget_iteration(scope: Scope, row: IterationRow) -> None:
    """Delete all that an iteration or a child has done, but not its own row."""
    row.received = ""
    await _forget(scope, row.path, [row] if row.child else [])


async def _forget(scope: Scope, path: str, children: list[IterationRow]) -> None:
    children += scope.run.journal.forget(path)
    records = scope.records()
    for row in children if children and records.exists() else ():
        if (folder := child_folder(records, scope.instance.path, row.child, row.path)).exists():
            await to_thread(shutil.rmtree, folder, True)
