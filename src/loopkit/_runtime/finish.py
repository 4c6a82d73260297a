"""A top-level run from its first step to its result."""

import shutil
from typing import Any, cast

from loopkit._concurrency.threads import to_thread
from loopkit._events import RunFinished, RunStarted
from loopkit._kernel.bind import bind_pipeline
from loopkit._language.errors import (
    ActionError,
    InputError,
    InvalidError,
    RunFailed,
    describe,
    raised_by,
)
from loopkit._language.sandbox import UNKNOWN, Unknowable
from loopkit._language.statuses import Status
from loopkit._runtime.start import TopLevel
from loopkit._runtime.steering import spelt
from loopkit._store.codec import from_timestamp
from loopkit._store.history import RunResult, StepResult, labels_of


async def run_to_end(top: TopLevel) -> RunResult:
    """Raises `PipelineError` if a resume turns out to be unsafe before it has done anything."""
    run, entry, options = top.run, top.entry, top.run.options
    entry.emit(RunStarted(run.id, top.target.name, None, labels=labels_of(entry.row)))
    for notice in top.notices:
        entry.log("warning", notice)
    for name, keys in top.request.keys_by_loop.items():
        if kept := {key: it for key, it in keys.items() if key not in top.request.keys}:
            entry.log("info", f"'{name}' keeps what it was given earlier: {spelt(kept)}")
    output, failure = None, None
    try:
        output = await run.supervise(_run_steps(top))
    except ActionError as error:
        failure, run.exception = str(error), raised_by(error)
    except Exception as error:
        run.crash(error)
    run.log_crash(entry)
    run.exception = run.exception or run.fatal_error
    cause = (run.ending[1] or "the run was cancelled.") if run.ending else failure
    # A suspended run keeps what its steps have done, so no resource must take that back.
    is_clean = cause is None or (run.ending and run.ending[0] == "suspended")
    ending = None if is_clean else RunFailed(entry.redact(cause or ""), run.id)
    for unclosed in await run.resources.close(ending):
        run.ending = None if run.ending and is_clean else run.ending
        run.stop("failure", f"a resource failed as it was closed: {describe(unclosed)}")
    if options.is_dry:
        shutil.rmtree(run.files, ignore_errors=True)
    entry.end_run(*run.ending or ("success" if failure is None else "failure", failure or ""))
    if run.ending and entry.row.status == "success":  # That commit has failed.
        entry.end_run(*run.ending)
    result, ignored = _result(top, output), entry.row.ignored
    if run.ending and result.error and not run.is_refused:
        entry.log("warning" if result.status == "suspended" else "error", result.error)
    if run.is_refused or is_idle_repeat(top):
        entry.put_back()
    if not run.ending:
        entry.drop_copies()
    run.journal.stop()
    entry.announce(RunFinished, result.pipeline, None, result.status, result.error, ignored)
    if run.is_refused:
        raise InvalidError(result.error or "")
    return result


def is_idle_repeat(top: TopLevel) -> bool:
    """Say whether a run that had succeeded has only looked for new items, and run none."""
    if top.request.job and top.run.ending:  # It has stored items that it has not looked at yet.
        return False
    has_succeeded = top.entry.before.status == "success"
    return has_succeeded and top.run.options.reopens and not top.run.has_acted


async def _run_steps(top: TopLevel) -> Any:
    work, entry = top.work, top.entry
    for name in await to_thread(entry.reopen_damaged_work) if entry.resumes else ():
        entry.log(
            "warning", f"{name} lacks its bytes, as after a power cut, so its step runs again."
        )
    try:
        output = await bind_pipeline(top.scope.owner.pipeline, top.run)(work)
        entry.keep_output(await work.pack(output))
    except Unknowable:
        return None
    except InputError as error:  # From `output`, and so not logged by any step.
        entry.log("error", str(error))
        raise
    return output


def _result(top: TopLevel, output: Any) -> RunResult:
    head, steps = top.entry.row, {}

    def shown(value: Any) -> Any:
        return None if value is UNKNOWN else top.run.secrets.redact_value(value)

    for step in top.scope.owner.pipeline.body.with_members():
        if result := top.scope.steps.get(step.name):
            data, error, counts = (shown(result.get(key)) for key in ("data", "error", "counts"))
            counts = counts and result["counts"]  # A count is no secret, whatever it equals.
            steps[step.name] = StepResult(result["status"], data, error, counts)
    return RunResult(
        id=top.run.id,
        pipeline=head.pipeline,
        status=cast(Status, head.status),
        parent_id=None,
        started=from_timestamp(head.started),
        ended=from_timestamp(head.ended),
        error=head.error or None,
        output=shown(output) if head.status == "success" else None,
        steps=steps,
        labels=labels_of(head),
    )
