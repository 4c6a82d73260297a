"""Takes a finished step from the journal, and reads its data again if that is needed after all."""

import asyncio

import attrs

from loopkit._language.errors import ActionError, ResumeRefused
from loopkit._language.expressions import ANY_STEP
from loopkit._language.reader import Uses
from loopkit._language.values import Unavailable
from loopkit._language.variables import RESERVED
from loopkit._store.resume import VARIABLES
from loopkit._store.step_entry import Result, StepEntry
from loopkit._work.attempt import NO_POLICY, Attempt, Handler, Work


async def reuse(
    attempt: Attempt, entry: StepEntry, handler: Handler, realign: Handler | None
) -> None:
    step, scope = attempt.step, attempt.scope
    entry.replay_writes([step])
    if drifts := entry.drifts():
        followed = await _follow_source(attempt, realign, set(drifts)) if realign else set()
        entry.refuse_drifts({name: it for name, it in drifts.items() if name not in followed})
    scope.values.update(entry.reuse())
    result = scope.steps[step.name] = entry.result
    if step.loop:
        scope.owner.operations += result["counts"]["total"] * step.loop.operations
    elif result["error"]:
        entry.fail_cut_members(scope.steps, result["error"])
    elif step.reread and result["status"] == "success" and not step.has_parts:
        result = scope.steps[step.name] = Result(result)
        result.read = _DeferredRead(handler, attempt, result)


async def _follow_source(attempt: Attempt, realign: Handler, changed: set[str]) -> set[str]:
    """Return those of some changed steps whose rows a finished loop has been able to follow."""
    step = attempt.step
    assert step.loop is not None
    uses = step.loop.uses
    reads_variables = bool(uses.names - RESERVED)
    if sources := {
        it for it in changed if (reads_variables if it == VARIABLES else uses.reads(it))
    }:
        await read_deferred(uses, attempt)
        try:
            return sources if await realign(attempt) else set()
        except ActionError as error:  # As the step's failure, it would undo the finished work.
            cause = f"'{step.name}' has finished, but its rows no longer fit it"
            raise ResumeRefused(f"{step.place}: {cause}: {error}") from None
    return sources


async def read_deferred(uses: Uses, work: Work) -> None:
    """Read again the data that a resume did not expect to need, as for a failure handler."""
    steps = work.scope.steps
    for name in list(steps) if ANY_STEP in uses.steps else uses.steps:
        if isinstance(result := steps.get(name), Result) and result.read:
            await result.read()


@attrs.define(eq=False, repr=False)
class _DeferredRead:
    """Leaves the step's row as it is, so that a failure here undoes nothing."""

    _handler: Handler
    _attempt: Attempt
    _result: Result
    _lock: asyncio.Lock = attrs.Factory(asyncio.Lock)

    async def __call__(self) -> None:
        attempt = self._attempt
        async with self._lock:
            if self._result.read:
                attempt.entry.view = attempt.entry.view._replace(is_kept=False)
                try:
                    attempt.policy = NO_POLICY.overlaid(attempt.step.policy, attempt.scope)
                    self._result["data"] = await self._handler(attempt)
                except ActionError as error:
                    self._result["data"] = Unavailable(str(error))
                self._result.read = None
