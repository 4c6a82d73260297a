"""Shows a run on stderr as it goes, and sums it up at its end."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from time import monotonic
from typing import Any

from loopkit._display import text
from loopkit._display.causes import Causes
from loopkit._display.loops import Loops, Reading
from loopkit._display.progress import Bars, Lines, display
from loopkit._events import Event, Logged, LoopStarted
from loopkit._runtime.live_run import Savings
from loopkit._store.history import RunResult

_FAILURES_SHOWN = 20
_CAUSES_SUMMED_UP = 8
_NOTES_SHOWN, _NOTES_OF_ONE_CAUSE = 30, 10
ENDINGS = {
    "success": "succeeded",
    "failure": "failed",
    "cancelled": "was cancelled",
    "suspended": "was suspended",
}


class Console:
    """It hears no event that comes for each item, step or child, since each would have a cost."""

    def __init__(self, is_quiet: bool = False, is_verbose: bool = False) -> None:
        self.listeners: dict[type[Event], Callable[[Any], None]] = {Logged: self._log}
        if not is_quiet:
            self.listeners[LoopStarted] = self._follow
        #: Returns a line for each limit that the run is waiting for.
        self.holds: Callable[[], list[str]] = list
        self._is_quiet, self._is_verbose = is_quiet, is_verbose
        self._started = monotonic()
        self._loops = Loops()
        self._failures, self._notes = Causes(), Causes()
        self._notes_shown = 0
        self._has_silent_loop = False
        self._display: Bars | Lines | None = None

    def _log(self, event: Logged) -> None:
        is_problem = event.level in ("warning", "error")
        is_wanted = self._is_verbose or (not event.quiet and (is_problem or not self._is_quiet))
        if event.cause is not None and is_problem and not event.quiet:
            _count(self._failures, event)
            is_wanted = self._failures.total <= _FAILURES_SHOWN
            if self._failures.total == _FAILURES_SHOWN + 1:
                text.say("Further failures are summed up at the end. The log has each of them.")
        elif event.cause is not None and is_wanted:
            is_new = _count(self._notes, event) <= _NOTES_OF_ONE_CAUSE
            is_wanted = is_new and self._notes_shown < _NOTES_SHOWN
            self._notes_shown += is_wanted
        if is_wanted:
            text.log(event.level, event.message)

    def _follow(self, event: LoopStarted) -> None:
        if event.verbosity == "silent":
            self._has_silent_loop = True
            return
        self._loops.add(event, monotonic())
        if self._display is None:
            self._display = display(self._loops, self._failures, self.holds)

    def stop_display(self) -> None:
        if self._display:
            self._display.close()
            self._display = None

    def sum_up(self, result: RunResult, ignored: int, savings: Savings, is_dry: bool) -> None:
        """`ignored` counts the failures that were ignored or tolerated."""
        lines, loops = [], self._loops.all()
        is_silent = self._has_silent_loop and not loops and result.status == "success"
        if not self._is_quiet and (ignored or is_dry or not is_silent):
            lines += [self._heading(result, is_dry), *self._counts(loops, ignored, is_dry)]
            lines += _saved(savings, is_dry)
        # A lone failure that is the run's own error has just been said twice.
        is_repetition = self._failures.total == 1 and result.status == "failure" and not ignored
        if (lines and not is_repetition) or self._failures.total > _FAILURES_SHOWN:
            lines += self._causes()
        text.write_stderr("".join(f"{line}\n" for line in lines))

    def _heading(self, result: RunResult, is_dry: bool) -> str:
        name, took = text.one_line(result.pipeline), text.duration(monotonic() - self._started)
        ending = text.painted(ENDINGS[result.status], result.status, sys.stderr)
        if is_dry:
            return f"The dry run of {name} {ending}. Only actions that read have run."
        word = "in" if result.status == "success" else "after"
        return f"{name} {ending} {word} {took} (run {result.id})"

    def _counts(self, loops: list[Reading], ignored: int, is_dry: bool) -> Iterator[str]:
        if self._loops.forgotten:
            yield f"  {text.counted(self._loops.forgotten, 'earlier loop')}, and then:"
        rows = [_loop_cells(loop, is_dry) for loop in loops]
        yield from (f"  {line}" for line in text.aligned(rows))
        if ignored:
            yield f"  {text.counted(ignored, 'failure')} ignored or tolerated"
        if hidden := self._notes.total - self._notes_shown:
            yield f"  {text.counted(hidden, 'more line')}, such as retries, in the log"

    def _causes(self) -> Iterator[str]:
        if not (causes := self._failures.commonest(_CAUSES_SUMMED_UP)):
            return
        yield "Failures by message:"
        width = len(f"{self._failures.total:,}")
        for cause in causes:
            count = text.painted(f"{cause.count:{width},} x", "failure", sys.stderr)
            yield f"  {count} {text.one_line(cause.message, 500)}"
            yield f"  {'':{width}}   first: {text.one_line(cause.example, 300)}"
        if rest := self._failures.total - sum(cause.count for cause in causes):
            yield f"  {rest:{width},} more, which the log has"


def _saved(savings: Savings, is_dry: bool) -> Iterator[str]:
    if savings.hits:
        yield f"  {text.counted(savings.hits, 'cache hit')}"
    if savings.spent:
        yield f"  {savings.spent:,.12g} spent"
    if savings.files_found:
        yield f"  {text.counted(savings.files_found, 'file')} there already"
    if is_dry:
        yield "These steps would run:" if savings.would_run else "No other action would run."
    rows = [
        (text.one_line(step), text.counted(items, "item") if items else "", text.one_line(why))
        for (step, why), items in savings.would_run.items()
    ]
    yield from (f"  {line}" for line in text.aligned(rows))


def _count(causes: Causes, event: Logged) -> int:
    """A failure's line ends with its cause, less any place that the cause starts with."""
    cause, example = event.cause or "", event.message
    for ending in (cause, cause.partition(" ")[2]):
        example = example.removesuffix(f": {ending}")
    example = example.removesuffix(" failed")
    return causes.add(cause, example, lambda: example.partition("' (")[2]).count


def _loop_cells(loop: Reading, is_dry: bool) -> tuple[str, str]:
    counts, kept = asdict(loop.progress), loop.progress.kept
    if is_dry and kept:
        outcomes = f"{text.counted(counts['total'], 'item')}: {kept:,} would be kept"
    else:
        outcomes = text.outcomes(counts, "would run" if is_dry else "succeeded")
        outcomes += f" ({kept:,} done before this resume)" if kept else ""
    if loop.loops:
        outcomes += f", in {text.counted(loop.loops, 'nested loop')}"
    return text.one_line(loop.step), outcomes
