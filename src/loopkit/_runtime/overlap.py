"""What a run does while another one holds the `lock` of its pipeline, or of a child."""

import asyncio
from collections.abc import Callable

from loopkit._language.errors import BusyError, PipelineError
from loopkit._language.statuses import Status
from loopkit._runtime.start import TopLevel
from loopkit._store.history import RunResult
from loopkit._store.pipeline_lock import PipelineLocks

_SECONDS_BETWEEN_TRIES = 0.05


class NotStarted(Exception):
    """The run was skipped, or cancelled as it waited. Nothing of it is stored."""

    def __init__(self, top: TopLevel, status: Status, cause: str) -> None:
        name = top.target.name
        self.result = RunResult(top.run.id, name, status, None, None, None, cause, None, {})


async def take_locks(top: TopLevel, locks: PipelineLocks, is_cancelled: Callable[[], bool]) -> bool:
    """Returns whether it had to wait. Raises `NotStarted`, or `PipelineError`."""
    wanted = [] if top.run.options.is_dry else [it for it in top.pipelines if it.lock]
    has_waited = False
    while True:
        holders = ((it, locks.take(it, top.run.project.root)) for it in wanted)
        pipeline, holder = next((it for it in holders if it[1] is not None), (None, None))
        if pipeline is None or holder is None:
            return has_waited
        locks.release()  # Two runs that each kept some could wait for each other.
        cause = f"the run {holder.run_id} holds the lock of {pipeline.name}"
        if top.request.recovers:  # A service must not wait for a whole run as it starts.
            raise PipelineError(f"{cause}. Recover again once that has ended.")
        # To skip a whole run for one child would pass over its other work as a success.
        if pipeline.lock == "skip" and pipeline is top.target:
            age = f"That one has had it since {holder.since:%Y-%m-%d %H:%M %Z}."  # It may hang.
            top.entry.log("warning", f"{cause}, so this one is skipped. {age}", is_stored=False)
            raise NotStarted(top, "skipped", f"{cause}.")
        if pipeline.lock != "wait":
            raise BusyError(f"{cause}, so this one is refused. Try again once that has ended.")
        if not has_waited:
            top.entry.log("info", f"{cause}, so this one waits.", is_stored=False)
        has_waited = True
        await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        if is_cancelled():
            raise NotStarted(top, "cancelled", f"the run was cancelled while {cause}.")
