"""Runs a list of steps: in order or by level, as `run_on`, `condition` and a resume say."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from loopkit._calls import dry_run, gate, identity, update
from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._kernel.reuse import read_deferred, reuse
from loopkit._language.errors import ActionError, Suspended
from loopkit._language.expressions import IDEMPOTENCY_KEY
from loopkit._language.plan import Body, Step
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._limits.deadline import Deadline
from loopkit._store.loop_entry import LoopEntry
from loopkit._store.pipeline_entry import PipelineEntry
from loopkit._store.step_entry import StepEntry, new_result
from loopkit._work.attempt import NO_POLICY, NO_ROWS, Attempt, Handler, Work
from loopkit._work.errors import StepFailure
from loopkit._work.variables import learn_cells

# Each level of nesting takes several frames of the stack, and a new task starts with none.
_LEVELS_IN_A_TASK = 16

End = StepFailure | Suspended | None
"""How a step has ended: with a failure that counts, or unfinished, or so that the next may run."""


@attrs.frozen(eq=False, repr=False)
class BoundBody:
    body: Body
    stages: list[list[BoundStep]]
    #: False for a group, whose steps stand in the frame around it.
    has_frame: bool

    async def run(self, work: Work) -> Any:
        """Return the body's output, or raise the first failure of its steps."""
        entry, options = work.entry, work.run.options
        if self.has_frame:
            if (owner := work.scope.owner).shared and isinstance(entry, PipelineEntry):
                owner.shared = entry.share(owner.shared, work.warn_once)
            if entry.resumes:
                reopens = options.reopens and not entry.frame
                await entry.plan_resume(self.body, options.retries_failed, reopens)
        first: StepFailure | None = None
        failed_rank, stages = 0, iter(self.stages)
        try:
            for stage in stages:
                is_after_failure = first is not None and failed_rank < stage[0].step.rank
                if len(stage) == 1 and not stage[0].cleans_up:
                    failure = await stage[0].run(work, is_after_failure)
                else:
                    failure = await _run_together(stage, work, is_after_failure)
                if failure is None:
                    continue
                # A halt leaves a failure's handlers to the resume, and `--limit` runs them.
                if isinstance(failure, Suspended) and (first is None or work.run.halt):
                    raise failure
                if isinstance(failure, StepFailure) and first is None:
                    first, failed_rank = failure, stage[0].step.rank
                    scope = work.scope.fork(work.scope.values)
                    scope.error = scope.error or entry.redact(str(failure))
                    work = Work(work.run, scope, entry, work.deadline, work.depth)
        except (Suspended, asyncio.CancelledError) as error:
            failure = None if work.run.is_refused else await _clean_up(self.body, stages, work)
            # The exit code of `--limit` would hide it.
            if failure and type(error) is Suspended and not work.run.halt:
                raise failure from None
            raise
        if first:
            raise first
        if options.is_resumed:
            await read_deferred(self.body.uses, work)
        return work.as_result(self.body.output(work.scope)) if self.body.output else None

    async def restore(self, work: Work) -> End:
        """Take finished steps from the journal. Only one that is read again can fail."""
        ends = [await step.run(work, False) for stage in self.stages for step in stage]
        return _first(ends, work)


async def _run_together(stage: list[BoundStep], work: Work, after: bool) -> End:
    # Their writes were made in some order, in which they must be made again.
    if len(stage) > 1:
        work.entry.replay_writes(it for bound in stage for it in bound.step.with_members())
    work.run.tasks += len(stage)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(
                    _shielded(it, work, after) if it.cleans_up else it.run(work, after)
                )
                for it in stage
            ]
    finally:
        work.run.tasks -= len(stage)
    return _first([task.result() for task in tasks], work)


def _first(ends: list[End], work: Work) -> End:
    kinds = (Suspended, StepFailure) if work.run.halt else (StepFailure, Suspended)
    return next((end for kind in kinds for end in ends if isinstance(end, kind)), None)


async def _shielded(bound: BoundStep, work: Work, after: bool) -> End:
    """Run a `finally` step, which only its own timeout or a further signal cuts short."""
    deadline = Deadline(None)
    own = Work(work.run, work.scope, work.entry, deadline)
    deadline.is_clean_up, deadline.task = True, asyncio.ensure_future(bound.run(own, after))
    work.run.clean_ups.add(deadline)
    try:
        with gate.off_the_clock(work):
            return await wait_shielded(deadline.task)  # type: ignore[no-any-return]
    finally:
        work.run.clean_ups.discard(deadline)


async def _clean_up(body: Body, rest: Iterable[list[BoundStep]], work: Work) -> End:
    """Run the `finally` steps that an interruption has kept from their turn.

    As after a failure, a resume runs them again.
    """
    ends = []
    for stage in rest:
        if clean_ups := [it for it in stage if it.cleans_up]:
            results, scope = work.scope.steps, work.scope.fork(work.scope.values)
            scope.steps = {
                it.name: new_result(it, "skipped") for it in body.with_members()
            } | results
            # A timeout may fire, or the run be stopped, while a suspension is being cleaned up.
            with suppress(asyncio.CancelledError):
                ends.append(await _run_together(clean_ups, Work(work.run, scope, work.entry), True))
            results.update({it.step.name: scope.steps[it.step.name] for it in clean_ups})
    return _first(ends, work)


@attrs.frozen(eq=False, repr=False)
class BoundStep:
    """The outermost layer, which records a step and what comes of it."""

    step: Step
    handler: Handler
    members: BoundBody | None
    #: Puts a finished loop's items in the order that its source has now. False if it cannot.
    realign: Handler | None
    cleans_up: bool = attrs.field(init=False)

    @cleans_up.default
    def _cleans_up(self) -> bool:
        return self.step.run_on == "finally"

    async def run(self, parent: Work, is_after_failure: bool) -> End:
        step, run, scope = self.step, parent.run, parent.scope
        entry = (LoopEntry if step.loop else StepEntry)(parent.entry, step)
        if IDEMPOTENCY_KEY in scope.owner.pipeline.keys:  # The steps of a level share their scope.
            (scope := scope.fork(scope.values)).entry = entry
        attempt = Attempt(run, scope, entry, parent.deadline, parent.depth, step)
        has_begun = False
        try:
            if entry.plan and entry.is_reused:
                failure = await self.members.restore(attempt) if self.members else None
                await reuse(attempt, entry, self.handler, self.realign)
                return failure
            if entry.plan:
                await entry.prepare_resume()
            if is_after_failure != (step.run_on == "failure") and not step.runs_always:
                scope.steps.update(entry.skip(is_final=False))
                return None
            if run.options.is_resumed:
                await read_deferred(step.uses, attempt)
            condition = step.condition if step.condition and not entry.has_started else None
            if condition and not await dry_run.evaluate_condition(condition, scope):
                if entry.is_checking and not is_after_failure:
                    await entry.give_up()
                scope.steps.update(entry.skip(is_final=not is_after_failure))
                return None
            old = entry.finished if entry.is_checking and not is_after_failure else None
            if old and await update.is_current(attempt, old):
                entry.confirm()
                await reuse(attempt, entry, self.handler, None)
                return None
            if run.halt:
                attempt.stop_if_halted()
            entry.begin(is_after_failure)
            has_begun = True
            if step.policy and not step.loop:
                attempt.policy = dry_run.evaluate_policy(NO_POLICY, step.policy, attempt)
            data = await (self._nested(attempt) if step.has_parts else self.handler(attempt))
            if not step.loop:
                entry.result["data"] = data
                if type(data) not in NO_ROWS and isinstance(data, Table | list):
                    await _learn_secret_cells(attempt, data)
                if step.reread and not run.options.is_dry:
                    await entry.compare_data(data, scope.owner.pipeline)
                elif data is not None and not step.reread:
                    entry.keep_data(await attempt.pack(data))
                if step.reread and entry.view.is_kept and data is not UNKNOWN:
                    await identity.note_data(attempt, data)
                if entry.old and data is not UNKNOWN:
                    await entry.compare_result(data)
        except Suspended as error:
            if has_begun:
                scope.steps[step.name] = entry.finish(error)
            return error
        except (ActionError, Unknowable) as error:
            if isinstance(error, ActionError) and not dry_run.has_unknown_condition(attempt):
                return _fail(attempt, entry, StepFailure.of(error, step))
            dry_run.leave_unknown(attempt, entry.result)
        except (asyncio.CancelledError, Exception) as error:
            # A task group would cancel other steps, which could not know that it is loopkit's.
            if isinstance(error, Exception):
                run.crash(error)
            if not entry.is_reused:
                scope.steps[step.name] = entry.finish(asyncio.CancelledError())
            raise asyncio.CancelledError from None
        scope.steps[step.name] = entry.finish(None)
        return None

    def _nested(self, attempt: Attempt) -> Any:
        attempt.depth = (attempt.depth + 1) % _LEVELS_IN_A_TASK
        work = self.handler(attempt)
        return work if attempt.depth else asyncio.ensure_future(work)


async def _learn_secret_cells(attempt: Attempt, rows: Table | list[Any]) -> None:
    """A later loop may hand some cells to a child as secrets, and they are stored before that."""
    if paths := attempt.run.secret_cells.in_rows(attempt.step, attempt.scope.owner.pipeline):
        # Where a whole item is the secret, a row with columns is only what it is taken from.
        if isinstance(next(iter(rows), None), Mapping):
            paths = paths - {()}
        await to_thread(learn_cells, paths, rows, attempt.run)


def _fail(attempt: Attempt, entry: StepEntry, error: StepFailure) -> StepFailure | None:
    step = attempt.step
    is_ignored = attempt.policy.on_error == "ignore" and not (error.is_final and error.step is step)
    # Going on would pass over the items that are left.
    is_ignored &= not (attempt.run.is_past_limit and step.has_parts and entry.item is None)
    if entry.view.hidden:  # The steps further out do not know all that is hidden here.
        error.args = (entry.redact(str(error)),)
    if is_ignored:
        message = error.with_place(f"'{step.name}' failed, which on_error ignores")
        entry.log("warning", message, quiet=step.loop is not None, cause=str(error))
    else:
        # The console hears of it once, from the item or the top-level step that it fails.
        is_passed_on = entry.frame != "" or (step.group is not None and error.step is not step)
        entry.log("error", error.with_place(f"'{step.name}' failed"), quiet=is_passed_on)
    entry.fail_cut_members(attempt.scope.steps, str(error))
    attempt.scope.steps[step.name] = entry.finish(error, is_ignored)
    return None if is_ignored else error
