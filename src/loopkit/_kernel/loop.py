"""The one executor: runs a handler once for each item of a source, as a policy says."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import cache, partial
from typing import Any

from loopkit._calls import update
from loopkit._concurrency.tasks import in_context
from loopkit._concurrency.workers import Workers
from loopkit._events import IterationFinished, Progress
from loopkit._items import sources
from loopkit._items.batches import Batches, share_output
from loopkit._items.items import ItemAttempt
from loopkit._items.matching import ResumedItems
from loopkit._items.opening import open_items
from loopkit._items.pacing import Pacing
from loopkit._kernel.conditions import ends_after, ends_before
from loopkit._kernel.steps import BoundBody
from loopkit._kernel.tolerance import is_tolerable, loop_failure
from loopkit._language import rules
from loopkit._language.errors import (
    ActionError,
    Drained,
    InputError,
    Mismatch,
    Suspended,
    raised_by,
    standing_for,
)
from loopkit._language.plan import Loop
from loopkit._language.policy import Rate
from loopkit._language.sandbox import Unknowable
from loopkit._limits.turns import Quota, Turn
from loopkit._store.batch_items import follow, join
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import ItemIndex
from loopkit._store.loop_entry import LoopEntry
from loopkit._work.attempt import Attempt, Handler
from loopkit._work.errors import StepFailure
from loopkit._work.run import CANCELLED_BY_CODE, LoopSnapshot

_SECONDS_FOR_A_DRAW = 1

Chain = Callable[[frozenset[str]], Handler]


async def run_loop(loop: Loop, chain: Chain, body: BoundBody | None, attempt: Attempt) -> None:
    """`chain` gives an item's handler for some default keys, and `body` is the inline one in it."""
    await _Execution(loop, chain, body, attempt).run()


class _Execution:
    """One run of one loop step."""

    def __init__(self, loop: Loop, chain: Chain, body: BoundBody | None, attempt: Attempt):
        assert isinstance(attempt.entry, LoopEntry)
        self._loop, self._chain, self._body, self._attempt = loop, chain, body, attempt
        self.step, self._run, self._entry = attempt.step, attempt.run, attempt.entry
        self.progress, self._context = Progress(), copy_context()
        self._workers = Workers(self._work, attempt.run)
        self._results = None if self._entry.frame else attempt.run.options.results
        self._heard = attempt.run.journal.events.wants
        self._drawn = self._number = self._counter = 0
        self._is_ended = self._is_stopped = self._has_items_left = False
        self._batches: Batches | None = None
        limit = attempt.run.options.limit
        self._quota = None if limit is None or self._entry.item else Quota(limit)
        self._interruption: Suspended | None = None
        self._fatal_error: ActionError | Unknowable | None = None
        self._first_failure: ActionError | None = None
        #: The item that each worker has taken last.
        self._taken: dict[object, ItemAttempt] = {}

    async def run(self) -> None:
        """Raises `ActionError` if the loop fails, even if `on_error` lets the pipeline go on."""
        attempt, entry = self._attempt, self._entry
        try:
            async with AsyncExitStack() as exits:
                await self._run_items(exits)
        except ActionError as error:
            self._fatal_error = error
        finally:
            entry.end_loop(self.progress)
        if isinstance(self._fatal_error, Unknowable):
            raise self._fatal_error
        await sources.reshape(self._loop, attempt, entry)
        if self._fatal_error:
            raise StepFailure(self._fatal_error, self.step, is_final=True)
        if self._interruption:
            raise self._interruption
        if self._drawn == 0 and not self._has_items_left:
            message = f"'{self.step.name}' has nothing to do: its list is empty"
            entry.log("info", message, cause=message)
        if self._has_items_left:
            self._run.is_past_limit = True
            if self._policy.on_error == "ignore" or is_tolerable(self.progress, self._policy):
                raise Suspended
        self._judge()

    async def _run_items(self, exits: AsyncExitStack) -> None:
        loop, attempt, entry, progress = self._loop, self._attempt, self._entry, self.progress
        self._items = items = await open_items(loop, attempt, entry, progress, exits)
        self._policy, self._source, owner = attempt.policy, items.opened.source, attempt.scope.owner
        self._handler = self._chain(frozenset((*loop.defaults, *self._source.defaults)))
        owner.operations += (self._source.total or 0) * loop.operations
        rules.check_operations(loop, owner.operations, owner.pipeline)
        if not entry.find_old_items() and items.needs_listing:
            await entry.note_listing(items.scan(1, items.key_of if loop.key else None))
        entry.begin_loop(progress, items.opened.keeps_old_items)
        self._next: Callable[[], Awaitable[ItemAttempt | None]] = items.next
        resumed = None
        if entry.resumes:
            exits.push_async_callback((resumed := ResumedItems(loop, attempt, entry, items)).close)
            self._number, self._counter = resumed.index.last_number, resumed.index.last_counter
            self._next = resumed.next
            is_heard = self._results or loop.description or IterationFinished in self._heard
            if (
                not (is_heard or items.cursors or items.are_hidden)
                and entry.keeps_successes_as_they_are
            ):
                items.is_done = resumed.index.take_if_done
                items.on_passed = partial(self._count_passed, resumed.index)
        if self._policy.batch:
            self._batches = Batches(attempt, self._draw)
        policy, is_outer = self._policy, entry.item is None
        self._pacing = Pacing(loop, attempt)
        if self._results:
            self._results.is_running = lambda: (
                progress.started > progress.succeeded + progress.failed
            )
        if is_outer:
            self._run.progress = progress
            self._run.loops.append(self)
            exits.callback(self._run.loops.remove, self)
        await self._workers.run(min(policy.parallel, progress.total or policy.parallel), is_outer)
        # A worker that is cancelled ends without a word, and must not pass for a finished one.
        if attempt.is_cancelled():
            raise asyncio.CancelledError
        ended = progress.succeeded + progress.failed + progress.skipped
        is_whole = self._is_ended and ended >= self._drawn
        if not (is_whole or self._is_stopped or self._interruption):
            self._stop(InputError(f"not every item has ended. The loop was {CANCELLED_BY_CODE}"))
        if resumed:
            is_cut_short = self._is_stopped or self._has_items_left or bool(self._interruption)
            for ignored in await resumed.end(is_cut_short):
                if not entry.is_checking:  # Else it may yet be stale.
                    self._count_kept(ignored)
            entry.warn_of_changed_items(self._number > resumed.index.last_number)

    async def _work(self) -> None:
        """Be one worker: draw an item, wait until it may start, run it, and go on to the next."""
        workers, task, pause = self._workers, asyncio.current_task(), 0.0
        assert task is not None
        batches, own = self._batches, self._run.allowances[self.step]
        try:
            while not self._is_ended or (batches and batches.held):
                # An action may have swallowed the cancellation.
                if task.cancelling() and self._attempt.is_cancelled():
                    raise asyncio.CancelledError
                workers.idle.add(task)
                if workers.drawer:
                    await workers.wait_for_turn()
                if workers.room < 0:
                    workers.retire()
                    break
                workers.drawer, item, turn = task, None, None
                try:
                    item = await (batches.next() if batches else self._draw())
                except (ActionError, Unknowable) as error:
                    if self._run.is_draining:  # The signal may have ended its source.
                        self._attempt.stop_if_halted(is_item=True)
                    self._stop(error)
                finally:
                    workers.end_turn(item is not None)
                if item is None:
                    continue
                self._taken[task] = item
                try:
                    if self._pacing.is_needed or own.cuts or self._run.halt:
                        turn = await self._prepare(item, pause)
                    workers.idle.discard(task)
                    if not self._is_stopped:
                        await self._iterate(item)
                        pause = item.policy.pause if turn is None or turn.is_taken else pause
                finally:
                    if item.claim:
                        self._run.limiter.release(item.claim)
        except Suspended as interruption:
            if interruption is not self._pacing.waits.interruption:
                self._interrupt(interruption)
        except Exception as error:
            self._run.crash(error)
        workers.idle.discard(task)
        workers.pass_turn()
        self._taken.pop(task, None)

    def snapshot(self) -> LoopSnapshot:
        """This works from any thread."""
        rows = [item.entry.row for item in self._taken.copy().values()]
        numbers = [row.number for row in rows if row.status == "running" and row.attempts]
        return LoopSnapshot(self._entry.path, self._policy.parallel, self._policy.rate, numbers)

    async def _prepare(self, item: ItemAttempt, pause: float) -> Turn | None:
        try:
            return await self._pacing.prepare(item, pause)
        except InputError as error:
            self._stop(error)
        except Suspended as interruption:
            self._leave(item, interruption)
            raise
        return None

    def _leave(self, item: ItemAttempt, interruption: Suspended) -> None:
        """Leave an item that has been drawn for a resume, which may not get it from the source."""
        for member in (item.members or (item,)) if self._loop.takes_items else ():
            member.entry.begin()
            member.entry.close(interruption)
            self.progress.started += 1

    def _interrupt(self, interruption: Suspended) -> None:
        self._is_ended, self._interruption = True, interruption
        while self._batches and self._batches.held:
            for item in self._batches.held.popitem()[1]:
                self._leave(item, interruption)

    def halt(self) -> None:
        """Give up on a source that keeps a worker waiting. One that is quick loses no item."""
        if (halt := self._run.halt) and not self._attempt.is_clean_up:
            loop = asyncio.get_running_loop()
            loop.call_later(_SECONDS_FOR_A_DRAW, self._cancel_draw, halt.interruption())

    def _cancel_draw(self, interruption: Suspended) -> None:
        if self._workers.drawer:
            self._interrupt(interruption)
            self._workers.drawer.cancel()

    def adjust(self, parallel: int | None, rate: Rate | None) -> None:
        self._pacing.adjust(rate)
        if parallel and not (self._is_ended or self._attempt.is_cancelled()):
            self._policy.parallel = parallel
            self._workers.resize(parallel)

    async def _draw(self) -> ItemAttempt | None:
        """Return the next item that must run. The ones before it get their rows."""
        loop = self._loop
        while not self._is_ended:
            if self._results and self._results.is_full:
                await self._results.wait_for_room()
            if self._run.halt and self._drawn != self.progress.total:
                self._attempt.stop_if_halted(is_item=True)
            if self._quota and self._quota.left <= 0 and self._would_take_an_item():
                self._is_ended = self._has_items_left = True
            elif (attempt := await self._next()) is None:
                self._is_ended, self.progress.total = True, self._drawn
            elif attempt.entry.is_done:
                self._drawn += 1
                await self._pass(attempt)
            elif (loop.stop_when or loop.where) and await ends_before(loop, self._entry, attempt):
                self._is_ended = True
            elif self._admit(attempt):
                if attempt.entry.before and await update.is_item_current(attempt, attempt.entry):
                    await self._pass(attempt)
                elif not self._quota or await self._has_room(attempt, self._quota):
                    return attempt
            if self._run.should_yield():
                await asyncio.sleep(0)
        return None

    async def _pass(self, attempt: ItemAttempt) -> None:
        """Count an item whose success is kept."""
        self._count_kept(attempt.entry.row.ignored)
        self._report(attempt)
        if self._loop.until:
            await self._ask_until(attempt)

    def _would_take_an_item(self) -> bool:
        return self._loop.takes_items and self._drawn != self.progress.total

    async def _has_room(self, attempt: ItemAttempt, quota: Quota) -> bool:
        if self._batches and self._batches.completes(attempt):
            quota.left -= 1
        elif not await quota.take():
            self._drawn -= 1
            self._is_ended = self._has_items_left = True
        return not self._has_items_left

    def _admit(self, attempt: ItemAttempt) -> bool:
        """Number an item, and ask the guard. True means that the item must run."""
        entry, verdict, guard = attempt.entry, attempt.verdict, self._policy.max_iterations
        self._drawn += 1
        if guard is not None and self._drawn > guard and self._source.total is None:
            raise rules.past_guard("has gone on past", guard)
        self._number, attempt.item.number = entry.admit(self._number), entry.row.number
        if not verdict:
            if counter := self._source.counter:
                self._counter = entry.count(self._counter)
                attempt.scope.values[counter] = entry.row.counter
            return True
        if isinstance(verdict, InputError):
            self.progress.started += 1
            self._run.has_acted = True
            self._fail(attempt, verdict)
        else:
            entry.skip(verdict)
            self.progress.skipped += 1
            self._report(attempt)
            self._stop_unless_tolerable()
        return False

    async def _iterate(self, attempt: ItemAttempt) -> None:
        run, entry, checkpoints = self._run, attempt.entry, self._run.checkpoints
        members, quota = attempt.members or (attempt,), entry.before and self._quota
        run.has_acted = True
        if entry.row.batch and not attempt.members:  # An edit has taken `batch` away.
            await join([entry], "")
        for member in members:
            member.entry.begin()
        self.progress.started += len(members)
        if quota:
            quota.begin_check()
        try:
            if self._pacing.item_keys:
                self._pacing.evaluate_keys(attempt)
                entry.view = entry.view._replace(
                    is_silent=entry.view.is_silent or attempt.policy.silent
                )
            output = await in_context(self._context.copy(), self._handler(attempt))
            if attempt.members:
                await share_output(attempt, output)
            else:
                is_stored = output is not None and entry.view.is_kept
                entry.succeed(output, await attempt.pack(output) if is_stored else None)
        except ActionError as error:
            for member in members:
                follow(member.entry, entry)
                self._fail(member, error)
        except (asyncio.CancelledError, Suspended, Exception) as error:
            for member in members:
                member.entry.close(error)
            raise
        else:
            self.progress.failures_in_a_row = 0
            for member in members:
                self.progress.succeeded += 1
                self.progress.kept += member.entry.is_done
                self._report(member)
            if self._loop.until:
                await self._ask_until(attempt)
        finally:
            if quota:
                quota.end_check(sum(it.entry.is_done for it in members))
        # A body without an action never gives way by itself.
        if run.checkpoints == checkpoints:
            await attempt.checkpoint()

    async def _ask_until(self, attempt: ItemAttempt) -> None:
        try:
            if await ends_after(self._loop, self._body, attempt):
                self._is_ended = True
        except ActionError as error:
            self._stop(error)

    def _count_passed(self, index: ItemIndex, count: int, last: Any) -> None:
        self._drawn += count
        self._count_kept(0, count)
        if self._policy.parallel == 1:
            entry, number = self._entry, index.last_done
            self._items.previous = cache(
                lambda: ItemEntry.at(entry, index.row(number), last).result()
            )

    def _count_kept(self, ignored: int, count: int = 1) -> None:
        self.progress.started += count
        self.progress.succeeded += count
        self.progress.kept += count
        self._entry.count_ignored(ignored)

    def _fail(self, attempt: ItemAttempt, error: ActionError) -> None:
        entry, failure = attempt.entry, StepFailure.of(error, self.step)
        entry.fail(error)
        self.progress.failed += 1
        self.progress.failures_in_a_row += 1
        # The items of an inner loop have told their own causes.
        is_inner = failure.step.loop and failure.step is not self.step and not failure.is_final
        cause = f"items of '{failure.step.name}' failed" if is_inner else str(error)
        entry.log("warning", failure.with_place(f"{entry.title_with_label()} failed"), cause=cause)
        if self._first_failure is None:
            first = InputError(f"{entry.title}: {entry.row.error}")
            self._first_failure = standing_for(error, first)
        self._first_failure.retry |= error.retry
        self._report(attempt, raised_by(error))
        if isinstance(error, Mismatch):
            self._stop(error)
        self._stop_unless_tolerable()

    def _report(self, attempt: ItemAttempt, exception: BaseException | None = None) -> None:
        entry = attempt.entry
        if self._policy.parallel == 1 and entry.row.status != "skipped":
            self._items.previous = entry.result
        if self._items.cursors:
            self._items.cursors.marks.note_end(entry)
        if self._results:
            self._results.put(entry.result(), exception)
        if self._loop.description or IterationFinished in self._heard:
            entry.announce_end()

    def _stop_unless_tolerable(self) -> None:
        if self._policy.on_error == "stop" and not is_tolerable(self.progress, self._policy):
            self._stop(None)

    def _stop(self, error: ActionError | Unknowable | None) -> None:
        """Start nothing new, and let running items finish."""
        self._fatal_error = self._fatal_error or error
        if not self._is_stopped:
            self._is_ended = self._is_stopped = True
            self._workers.cancel_idle()
            self._pacing.waits.interrupt(Drained())
            if self._batches:
                self._batches.held.clear()

    def _judge(self) -> None:
        is_within = is_tolerable(self.progress, self._policy)
        if is_within or self._policy.on_error == "ignore":
            self._entry.count_ignored(self.progress.failed)
        if self._first_failure and not is_within:
            raise loop_failure(self.progress, self._policy, self._first_failure)
