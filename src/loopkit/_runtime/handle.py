"""A top-level run, seen from a program that has other things to do meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._events import Event, Progress, RunFinished
from loopkit._language.errors import BusyError, InvalidError
from loopkit._language.policy import CONVERTERS
from loopkit._language.reader import invalid_value
from loopkit._runtime import mailbox
from loopkit._runtime.arguments import read_grace
from loopkit._runtime.event_log import EventLog
from loopkit._runtime.live_run import LiveRun
from loopkit._store.history import RunResult, StoredRun
from loopkit._store.run_folder import RunFolder
from loopkit._store.state import is_held

_SECONDS_BETWEEN_LOOKS = 0.1


class RunHandle:
    """A run that goes on by itself. `Runtime.start`, `handle` and `recover` give these.

    A run of another process, or one that has ended, is reached through its folder.
    """

    def __init__(
        self, folder: Path, live: LiveRun | None, read: Callable[[str], Awaitable[RunResult]]
    ) -> None:
        self._folder, self._live, self._read = folder, live, read
        self._log = live and EventLog(live.id, live.task)
        if live and self._log:
            live.listen(self._log.add)

    def __repr__(self) -> str:
        return f"<RunHandle {self.id}>"

    @property
    def id(self) -> str:
        return self._folder.name

    @property
    def progress(self) -> Progress:
        """The counts of the top-level loop that started last. Read it anew each time."""
        if self._live and (self._live.had_work or not self._live.task.done()):
            return self._live.progress
        with closing(StoredRun(self._folder)) as run, run.database.explaining_damage():
            loops = [counts for step in run.steps("") if (counts := run.counts(step))]
            return Progress(**loops[-1] if loops else {}, finished=not run.is_live)

    def events(self) -> AsyncIterator[Event]:
        """Give the run's recent events, and then each new one, until it ends.

        A reader that falls 10,000 behind misses some, and gets a `Logged` that says so. Of a run
        of another process, there is only the `RunFinished`.
        """
        return self._then_the_end(self._log.read() if self._log else None)

    async def _then_the_end(self, events: AsyncIterator[Event] | None) -> AsyncIterator[Event]:
        has_ended = False
        if events:
            async for event in events:
                has_ended |= isinstance(event, RunFinished) and event.parent_id is None
                yield event
        if not has_ended:
            result = await self.result()
            ignored = self._live.ignored if self._live else await to_thread(self._ignored)
            yield RunFinished(self.id, result.pipeline, None, result.status, result.error, ignored)

    def _ignored(self) -> int:
        with closing(StoredRun(self._folder)) as run:
            return run.head.ignored

    async def result(self) -> RunResult:
        """Wait until the run ends or is suspended. Cancelling this wait leaves it running."""
        if self._live:
            return await asyncio.shield(self._live.task)
        while is_held(self._folder):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return await self._read(self.id)

    async def suspend(self) -> RunResult:
        """Start no further action, and return once those in flight have ended."""
        if self._live and not self._live.task.done():
            self._live.suspend()
        elif is_held(self._folder):
            await self._ask(command="suspend")
        return await self.result()

    async def cancel(self, grace: float = 0) -> RunResult:
        """Stop the run, so that `recover` leaves it. Actions in flight get `grace` seconds."""
        grace = read_grace(grace)
        if self._live and not self._live.task.done():
            self._live.cancel_within(grace)
        elif is_held(self._folder):
            await self._ask(command="cancel", grace=grace)
        while (result := await self.result()).status in ("suspended", "interrupted", "running"):
            self._live = None
            await self._read(self.id)  # It may have been pruned.
            try:
                await to_thread(RunFolder(self._folder).mark_cancelled)
            except BusyError:  # It has just been taken up again.
                await self._ask(command="cancel", grace=grace)
        return result

    async def _ask(self, **request: Any) -> None:
        self._live = None
        try:
            await to_thread(mailbox.send, self._folder, request)
        except mailbox.NoAnswer:
            raise BusyError(f"the process that has the run {self.id} does not answer.") from None

    def adjust(
        self, *, parallel: int | None = None, rate: str | None = None, step: str | None = None
    ) -> None:
        """Change the pace of a top-level loop, now and for later resumes."""
        keys = {key: it for key, it in (("parallel", parallel), ("rate", rate)) if it is not None}
        if not keys:
            raise TypeError("adjust takes parallel, rate or both.")
        for key, value in keys.items():
            try:
                CONVERTERS[key](value)
            except ValueError as error:
                raise InvalidError(str(invalid_value(key, value, error))) from None
        if self._live is None or self._live.task.done():
            raise InvalidError(
                f"the run {self.id} is not running in this runtime. For one of another process, "
                "type: loopkit adjust"
            )
        self._live.adjust(step, keys)
