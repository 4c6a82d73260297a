"""Runs a list of steps: in order or by level, as `run_on`, `condition` and a resume say."""

import asyncio
import json
from time import time
from typing import Any

from loopkit._events import StepFinished, StepStarted
from loopkit._kernel import attempts, executor, rehearsal
from loopkit._kernel.failures import Failure
from loopkit._kernel.replay import REREAD, forget_step
from loopkit._kernel.scope import LoopResult, Scope
from loopkit._kernel.variables import learn_secret_cells
from loopkit._language.errors import ActionError
from loopkit._language.plan import Body, Step
from loopkit._language.policy import Policy
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.values import SCALARS
from loopkit._store.history import COUNTS
from loopkit._store.rows import AFRESH, AGAIN, CONTINUE, KEEP, StepRow

_NO_POLICY = Policy()
_NO_ROWS = SCALARS | {dict}  # These spare most results the slow test for a table.


async def run_body(body: Body, scope: Scope) -> Any:
    """Return the body's output, or raise the first failure of its steps."""
    first: Failure | None = None
    failed_rank = 0
    for stage in body.stages:
        is_after_failure = first is not None and failed_rank < stage[0].rank
        if len(stage) == 1:
            failure = await run_step(stage[0], scope, is_after_failure)
        else:
            failure = await _run_together(stage, scope, is_after_failure)
        if failure and first is None:
            first, failed_rank = failure, stage[0].rank
    if first:
        raise first
    return body.output(scope) if body.output else None


async def _run_together(steps: tuple[Step, ...], scope: Scope, after: bool) -> Failure | None:
    scope.run.tasks += len(steps)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_run_guarded(step, scope, after)) for step in steps]
    finally:
        scope.run.tasks -= len(steps)
    return next(filter(None, (task.result() for task in tasks)), None)


async def _run_guarded(step: Step, scope: Scope, after: bool) -> Failure | None:
    try:
        return await run_step(step, scope, after)
    except Exception as error:
        # The task group would cancel the others, and they could not know that it is loopkit's.
        scope.run.crash(error)
        raise asyncio.CancelledError from None


async def run_step(step: Step, scope: Scope, is_after_failure: bool) -> Failure | None:
    """Return the step's failure, if it counts."""
    fate, old = AFRESH, None
    if scope.replay:
        fate, old = scope.replay.fates[step.token], scope.replay.rows.get(step.token)
        if fate == KEEP:
            return await _restore(step, scope, old)
        if old and step.has_parts and fate in (AFRESH, REREAD):
            await forget_step(step, scope)
            old = None
    if step.run_on != "always" and is_after_failure != (step.run_on == "failure"):
        return _skip(step, scope, AFRESH)

    row, result = _row(step, scope), _result(step, "success")
    own = scope.fork() if step.has_parts or step.policy else scope
    policy, error = _NO_POLICY, None
    try:
        has_started = fate == REREAD or (fate == CONTINUE and step.has_parts)
        row.resume = AGAIN if fate == AGAIN else AFRESH
        if step.condition and not has_started and not await rehearsal.ask(step.condition, scope):
            return _skip(step, scope, AFRESH if is_after_failure else KEEP)
        row.resume = AFRESH if is_after_failure else CONTINUE
        if StepStarted in scope.run.audience.hears:
            scope.tell(StepStarted(scope.run_id, step.name))
        if step.has_parts:
            own.resumes = old is not None
            row.source = old.source if old and old.digest == step.digest else ""
            scope.save(row)
        if step.loop and isinstance(result, LoopResult):
            loop = executor.Execution(step, step.loop, own, row, result)
            try:
                await loop.run()
            finally:
                policy = loop.policy
        else:
            if step.policy:
                policy = rehearsal.policy(_NO_POLICY, step.policy, own)
            if policy.rate:
                await scope.run.pacers[step].wait(policy.rate)
            result["data"] = data = await attempts.run(step, own, policy, row)
            if type(data) not in _NO_ROWS and isinstance(data, Table | list):
                await learn_secret_cells(step, data, scope)
            if data is not None and not step.reread:
                row.data = await attempts.pack(data, scope)
    except (ActionError, Unknowable) as raised:
        if isinstance(raised, ActionError) and not rehearsal.is_guess(step, scope):
            error = Failure.of(raised, step)
        else:
            rehearsal.say_unknown(step, scope)
            result.update(dict.fromkeys(result.keys() & {"data", "counts"}, UNKNOWN))
    except asyncio.CancelledError as cancellation:
        _close(step, scope, row, result, cancellation)
        raise
    row.ignored = 0 if own is scope else own.ignored
    is_ignored = policy.on_error == "ignore" and not (
        error and error.is_final and error.step is step
    )
    return _finish(step, scope, row, result, error, is_ignored)


def _finish(
    step: Step,
    scope: Scope,
    row: StepRow,
    result: dict[str, Any],
    error: Failure | None,
    is_ignored: bool,
) -> Failure | None:
    if error:
        if scope.setting.hidden:
            # The steps further out do not know all that is hidden here.
            error.args = (scope.clean(str(error)),)
        result["error"] = str(error)
        for member in step.members():  # A group's timeout leaves some unfinished.
            own = scope.steps.setdefault(member.name, _result(member, "skipped"))
            if own["status"] == "cancelled":
                own.update(status="failure", error=str(error))
        row.ignored += is_ignored and step.loop is None
        _log_failure(step, scope, error, is_ignored)
    if row.resume == CONTINUE and (error is None or is_ignored):
        row.resume = KEEP
    scope.ignored += row.ignored
    _close(step, scope, row, result, error)
    return None if is_ignored else error


def _close(
    step: Step, scope: Scope, row: StepRow, result: dict[str, Any], error: BaseException | None
) -> None:
    scope.close(row, error)
    result["status"] = row.status
    scope.steps[step.name] = result
    if StepFinished in scope.run.audience.hears:
        scope.tell(StepFinished(scope.run_id, step.name, row.status, row.error or None))


def _log_failure(step: Step, scope: Scope, error: Failure, is_ignored: bool) -> None:
    if is_ignored:
        message = error.placed(f"'{step.name}' failed, which on_error ignores")
        scope.log("warning", message, quiet=step.loop is not None, cause=str(error))
    else:
        # The console hears of it once, from the iteration or the top-level step that it fails.
        is_passed_on = scope.path != "" or (step.group is not None and error.step is not step)
        scope.log("error", error.placed(f"'{step.name}' failed"), quiet=is_passed_on)


def _row(step: Step, scope: Scope) -> StepRow:
    return StepRow(scope.path, step.token, step.name, step.order, step.digest, time())


def _result(step: Step, status: str) -> dict[str, Any]:
    result = {"status": status, "data": None, "error": None}
    return LoopResult(result, counts=dict.fromkeys(COUNTS, 0)) if step.loop else result


def _skip(step: Step, scope: Scope, resume: str) -> Failure | None:
    for skipped in step.with_members():
        scope.steps[skipped.name] = _result(skipped, "skipped")
        old = scope.replay.rows.get(skipped.token) if scope.replay else None
        # What an earlier process has done stays, for when the step's turn comes.
        if resume == KEEP or old is None or old.resume == AFRESH:
            row = _row(skipped, scope)
            row.status, row.resume, row.started = "skipped", resume, 0
            scope.save(row)
        if StepFinished in scope.run.audience.hears:
            scope.tell(StepFinished(scope.run_id, skipped.name, "skipped", None))
    return None


async def _restore(step: Step, scope: Scope, row: StepRow | None) -> Failure | None:
    """Take a finished step from the journal. Only a member that is read again can fail."""
    result = scope.steps[step.name] = _result(step, row.status if row else "skipped")
    failures = []
    if step.group:
        members = scope.fork()
        failures = [await run_step(member, members, False) for member in step.group]
    if row:
        result.update(data=scope.run.restore(row.data), error=row.error or None)
        scope.values.update(scope.run.restore(row.writes) if row.writes else {})
        scope.ignored += row.ignored
        if step.loop and row.counts and isinstance(result, LoopResult):
            result["counts"], result.path = json.loads(row.counts), row.path
            scope.instance.operations += result["counts"]["total"] * step.loop.operations
    return next(filter(None, failures), None)
