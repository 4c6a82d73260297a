"""Keeps a loop's score: counts how each item ends, tells of it, and judges the whole."""

import math
from fractions import Fraction

from loopkit._events import IterationFinished, Progress
from loopkit._kernel.failures import Failure
from loopkit._kernel.scope import Item, Scope
from loopkit._kernel.stream import Stream
from loopkit._language.errors import ActionError, InputError
from loopkit._language.plan import Step
from loopkit._language.policy import Policy
from loopkit._store.rows import IterationRow


class Tally:
    """`previous` is the last item that ran, in a loop that runs one at a time."""

    def __init__(
        self, step: Step, scope: Scope, policy: Policy, progress: Progress, stream: Stream | None
    ) -> None:
        self.previous: Item | None = None
        self._step, self._scope, self._policy = step, scope, policy
        self._progress = progress
        self._stream = stream
        self._is_audited = bool(step.loop and step.loop.description)
        self._first_failure: ActionError | None = None

    def succeeded(self, item: Item, scope: Scope) -> None:
        item.row.ignored = scope.ignored
        self._scope.ignored += scope.ignored
        scope.close(item.row, None)
        self._progress.succeeded += 1
        self.tell(item, scope)

    def kept(self, row: IterationRow) -> None:
        """Count a success of an earlier process."""
        self._progress.started += 1
        self._progress.succeeded += 1
        self._progress.kept += 1
        self._scope.ignored += row.ignored

    def skipped(self, item: Item, scope: Scope, reason: object) -> None:
        item.row.status = "skipped"
        item.row.error = scope.clean(reason) if isinstance(reason, str) else ""
        scope.save(item.row)
        self._progress.skipped += 1
        self.tell(item, scope)

    def failed(self, item: Item, scope: Scope, error: ActionError) -> None:
        row = item.row
        item.output, row.ignored = None, scope.ignored
        scope.close(row, error)
        self._progress.failed += 1
        which, failure = item.title, Failure.of(error, self._step)
        # The items of an inner loop have told their own causes.
        is_inner = failure.step.loop and failure.step is not self._step and not failure.is_final
        cause = f"items of '{failure.step.name}' failed" if is_inner else str(error)
        scope.log("warning", failure.placed(f"{which}{item.label(scope)} failed"), cause=cause)
        if self._first_failure is None:
            self._first_failure = InputError(f"{which}: {row.error}")
        self._first_failure.retry |= error.retry
        self.tell(item, scope)

    def tell(self, item: Item, scope: Scope, is_new: bool = True) -> None:
        row, name = item.row, self._step.name
        if self._policy.parallel == 1 and row.status != "skipped":
            self.previous, item.previous = item, None
        if self._stream:
            self._stream.put(item.result(scope.run))
        if self._is_audited and is_new:
            scope.log("info", f"'{name}'{item.label(scope)}: {row.status}", quiet=True)
        if IterationFinished in scope.run.audience.hears:
            error = row.error or None
            scope.tell(IterationFinished(scope.run_id, name, row.position, row.status, error))

    @property
    def is_tolerable(self) -> bool:
        """Whether the failures so far can still be within `tolerate`."""
        progress, allowance = self._progress, self._policy.tolerate
        if isinstance(allowance, Fraction):
            if progress.total is None:
                return True
            allowance = math.floor(allowance * (progress.total - progress.skipped))
        return progress.failed <= allowance

    def judge(self) -> None:
        """Raise the loop's failure, if it has one, even if `on_error` lets the pipeline go on."""
        progress, first = self._progress, self._first_failure
        if self.is_tolerable or self._policy.on_error == "ignore":
            self._scope.ignored += progress.failed
        if first and not self.is_tolerable:
            more = f"{progress.failed:,} of {progress.started:,} items failed"
            more += ", which is more than tolerate allows" if self._policy.tolerate else ""
            if untried := (progress.total or 0) - progress.started - progress.skipped:
                more += f", and {untried:,} were not tried"
            more += ". First, "
            raise ActionError(f"{more if progress.failed > 1 else ''}{first}", first.retry)
