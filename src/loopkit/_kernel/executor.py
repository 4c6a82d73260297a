"""The one executor: runs a body once for each item of a source, as a policy says."""

import asyncio
import json
from contextlib import AsyncExitStack
from contextvars import copy_context
from time import time
from types import CoroutineType
from typing import Any

from loopkit._concurrency.drawing import END, InTask, OnThread, next_in
from loopkit._concurrency.tasks import in_context
from loopkit._events import LoopStarted, Progress
from loopkit._kernel import attempts, rehearsal, remote, sources, variables
from loopkit._kernel.failures import Failure
from loopkit._kernel.matching import EarlierRows
from loopkit._kernel.pool import Pool
from loopkit._kernel.replay import forget_iteration
from loopkit._kernel.run import CANCELLED_BY_CODE
from loopkit._kernel.scope import Item, LoopResult, LoopRun, Scope
from loopkit._kernel.stream import MOST_WAITING
from loopkit._kernel.tally import Tally
from loopkit._language.actions import Iteration, Source
from loopkit._language.conditions import Condition
from loopkit._language.errors import ActionError, InputError, Mismatch
from loopkit._language.expressions import Evaluate
from loopkit._language.plan import Body, Child, Loop, Step
from loopkit._language.policy import PER_ITEM_KEYS, Policy, default_policy
from loopkit._language.rules import backend_problems, parallel_problems
from loopkit._language.sandbox import Unknowable
from loopkit._language.values import as_text
from loopkit._store import queries
from loopkit._store.history import COUNTS
from loopkit._store.rows import GONE, NULL, IterationRow, StepRow


class Execution:
    """One run of one loop step. It fills in `result`, also when it fails."""

    def __init__(
        self, step: Step, loop: Loop, scope: Scope, row: StepRow, result: LoopResult
    ) -> None:
        self.policy = Policy()
        self._step, self._loop, self._scope, self._run = step, loop, scope, scope.run
        self._row, self._result = row, result
        self._path = result.path = row.path
        self._progress = Progress()
        self._pool = Pool(scope.run, self._work)
        self._stream = None if scope.path else scope.run.options.stream
        self._earlier: EarlierRows | None = None
        self._position = self._number = self._counter = self._unadmitted = 0
        self._context, self._source_context = copy_context(), copy_context()
        self._is_ended = self._is_stopped = False
        self._breakage: ActionError | Unknowable | None = None

    async def run(self) -> None:
        """Raises `ActionError` if the loop fails, even if `on_error` lets the pipeline go on."""
        step, scope = self._step, self._scope
        try:
            async with AsyncExitStack() as exits:
                source, self._items = await sources.open_source(
                    self._loop, step, scope, self._row, exits
                )
                await self._prepare(source)
                if scope.resumes:
                    self._earlier = earlier = EarlierRows(self._run, self._path)
                    self._number, self._counter = earlier.last_number, earlier.last_counter
                    exits.callback(earlier.close)
                await self._pool.run(
                    min(self.policy.parallel, source.total or self.policy.parallel)
                )
                self._account_for_items()
                if self._earlier:
                    await self._settle_unmatched(self._earlier)
        except ActionError as error:
            self._breakage = error
        finally:
            self._publish()
        if isinstance(self._breakage, Unknowable):
            raise self._breakage
        await sources.reshape(self._loop, step, scope, self._row, self._result)
        if self._breakage:
            raise Failure(self._breakage, step, is_final=True)
        if self._position == 0:
            message = f"'{step.name}' has nothing to do: its list is empty"
            scope.log("info", message, cause=message)
        self._tally.judge()

    async def _prepare(self, source: Source) -> None:
        step, loop, scope = self._step, self._loop, self._scope
        self._source, self._progress.total = source, source.total
        self._is_async = isinstance(self._items, OnThread | InTask)
        self._item_keys = {
            key: expr
            for key, expr in step.policy.items()
            if key in PER_ITEM_KEYS and not expr.is_literal
        }
        keys = {key: expr for key, expr in step.policy.items() if key not in self._item_keys}
        defaults = default_policy({**loop.defaults, **source.defaults})
        self.policy = policy = rehearsal.policy(defaults, keys, scope)
        name = loop.item_name.evaluate(scope)
        self._shared = LoopRun(
            step.name, name, source, policy.backend, self._progress, scope.values, scope.item
        )
        self._secret_paths = self._run.secret_cells.in_item(step, scope.instance.pipeline)
        problems = [*backend_problems(step.work)] if policy.backend else []
        if policy.parallel > 1:
            problems += parallel_problems(loop, name, scope.instance.pipeline.variables)
        if problems:
            raise InputError(problems[0][1])
        sources.check_guards(loop, source, policy, scope.instance)
        if policy.backend and source.total != 0:
            await remote.connect(policy.backend, scope)
        self._tally = Tally(step, scope, policy, self._progress, self._stream)
        outer = scope.setting
        scope.setting = outer._replace(verbosity=policy.verbosity or outer.verbosity)
        self._setting = scope.setting._replace(
            is_kept=self._stream.is_kept if self._stream else True,
            is_silent=outer.is_silent or policy.silent,
            hidden=outer.hidden if policy.record_values else outer.hidden or (),
        )
        self._row.counts = json.dumps(dict.fromkeys(COUNTS, 0) | {"total": source.total})
        scope.save(self._row)
        if loop.description:
            scope.log("info", f"'{step.name}' ({loop.description}): {source.total:,} values")
        if LoopStarted in self._run.audience.hears:
            nested, verbosity = scope.item is not None, scope.setting.verbosity
            scope.tell(LoopStarted(scope.run_id, step.name, self._progress, nested, verbosity))

    async def _work(self) -> None:
        """Be one worker: draw an item, wait until it may start, run it, and go on to the next."""
        pool, task, pause = self._pool, asyncio.current_task(), 0.0
        assert task is not None
        try:
            while not self._is_ended:
                # An action may have swallowed the cancellation.
                if task.cancelling() and self._scope.is_cancelled():
                    raise asyncio.CancelledError
                pool.idle.add(task)
                if pool.is_taken:
                    await pool.wait_for_turn()
                pool.is_taken, item = True, None
                try:
                    item = await self._draw()
                except (ActionError, Unknowable) as error:
                    self._stop(error)
                finally:
                    pool.end_turn(item is not None)
                if item and pause:
                    await self._pause(pause)
                if item and self.policy.rate:
                    await self._run.pacers[self._step].wait(self.policy.rate)
                pool.idle.discard(task)
                if item and not self._is_stopped:
                    pause = await self._iterate(*item)
        except Exception as error:
            self._run.crash(error)
        # The worker that is next in the queue must also learn that the loop has ended.
        pool.end_turn(False)

    async def _pause(self, seconds: float) -> None:
        if "pause" not in self._step.policy and self._run.is_first(self._step):
            waits = f"'{self._step.name}' waits {seconds:g} s between items."
            self._scope.log("info", f"{waits} For no wait, set pause: 0.")
        await asyncio.sleep(seconds)

    async def _draw(self) -> tuple[Item, Scope] | None:
        """Return the next item that must run. The ones before it get their rows."""
        items: Any = self._items
        loop = self._loop
        while not self._is_ended:
            if self._stream and len(self._stream.rows) >= MOST_WAITING:
                await self._stream.wait_for_room()
            if self._is_async:
                entry, error = await items.draw()
            else:
                entry, error = next_in(self._source_context, items)
            if error:
                raise attempts.as_failure(error, self._scope)
            if entry is END:
                self._is_ended, self._progress.total = True, self._position
                break
            item, scope, verdict = self._enter(entry)
            if loop.key and not isinstance(verdict, InputError):
                fault = await self._read_key(loop.key, item, scope)
                verdict = verdict or fault
            old = await self._earlier.take(item.row, item.value) if self._earlier else None
            if not (old and await self._adopt(item, scope, old)):
                if loop.stop_when and await self._stops(loop.stop_when, item, scope, verdict):
                    break
                if loop.where and not verdict and not scope.resumes:
                    verdict = await self._ask_where(loop.where, scope)
                if self._admit(item, scope, verdict):
                    return item, scope
            if self._run.is_out_of_breath():
                await asyncio.sleep(0)
        return None

    def _enter(self, entry: Any) -> tuple[Item, Scope, Any]:
        """Make an item's row and scope. Also return its reason to be skipped, or its fault."""
        outer, setting, run = self._scope, self._setting, self._run
        self._position += 1
        row = IterationRow(self._path, 0, self._position)
        value, columns, child = entry, None, None
        verdict: Any = None
        if type(entry) is Iteration:
            value, columns, child, verdict = entry.item, entry.vars, entry.pipeline, entry.skip
        item = Item(value, columns, child, row, self._shared, self._tally.previous)
        if setting.hidden is not None:
            setting = setting._replace(hidden=(*setting.hidden, value, columns))
        instance, values, work = outer.instance, outer.values.copy(), self._step.work
        steps = outer.steps.copy() if type(work) is Body else outer.steps
        scope = Scope(run, instance, "", values, steps, item, setting, 1, outer.nesting)
        paths = self._secret_paths
        try:
            plan = variables.feed(values, item, instance.pipeline, instance.guarded, run)
            if type(work) is Child:
                if work.name is None:
                    name = child or (work.pipeline and work.pipeline(scope))
                    paths = run.secret_cells.in_item(self._step, instance.pipeline, name)
            elif plan and plan.near_misses:
                given = self._shared.item_name, self._source.counter
                variables.refuse_near_misses(
                    plan, "column", values, given, instance.pipeline, instance
                )
        except Mismatch:
            raise
        except InputError as error:
            verdict = verdict or error
        if paths:
            variables.learn_cells(paths, (value, columns), run)
        if setting.is_kept:
            row.item = run.codec.pack(value)
        if setting.hidden is not None:
            row.item = run.codec.conceal(row.item)
        return item, scope, verdict

    async def _read_key(self, evaluate: Evaluate, item: Item, scope: Scope) -> InputError | None:
        codec = self._run.codec
        try:
            key = evaluate(scope)
            packed = codec.pack(await key if isinstance(key, CoroutineType) else key)
        except InputError as error:
            return error
        item.row.key = packed if scope.setting.hidden is None else codec.conceal(packed)
        return None

    async def _adopt(self, item: Item, scope: Scope, old: IterationRow) -> bool:
        """Return an item the row that it had. True means that it needs nothing more."""
        new, item.row = item.row, old
        if old.position != new.position or old.key != new.key:
            old.position, old.key = new.position, new.key
            scope.save(old)
        if old.status == "success" and not (old.ignored and self._run.options.retries_failed):
            self._tally.kept(old)
            self._tally.tell(item, scope, is_new=False)
            if self._loop.until:
                await self._ask_until(item, scope)
            return True
        fingerprint = self._run.codec.fingerprint
        if old.item != new.item and fingerprint(old.item) != fingerprint(new.item):
            await forget_iteration(scope, old)
            old.attempts, old.child = 0, ""
        old.item = new.item
        scope.resumes = old.attempts > 0
        return False

    async def _stops(self, stop_when: Condition, item: Item, scope: Scope, verdict: Any) -> bool:
        is_asked = not item.row.number and not isinstance(verdict, InputError)
        if is_asked and await rehearsal.ask(stop_when, scope):
            self._is_ended, self._unadmitted = True, 1
            return True
        return False

    async def _ask_where(self, where: Condition, scope: Scope) -> bool | InputError:
        """Return whether the item is skipped, or its fault."""
        try:
            return not await rehearsal.ask(where, scope)
        except InputError as error:
            return error

    def _admit(self, item: Item, scope: Scope, verdict: Any) -> bool:
        """Number an item, and ask the guard. True means that the item must run."""
        row, guard = item.row, self.policy.max_iterations
        if not row.number:
            row.number = self._number = self._number + 1
        if guard is not None and self._position > guard and self._source.total is None:
            raise sources.past_guard("has gone on past", guard)
        scope.path = f"{self._path}.{row.number}"
        if verdict and isinstance(verdict, InputError):
            self._progress.started += 1
            self._tally.failed(item, scope, verdict)
        elif verdict:
            self._tally.skipped(item, scope, verdict)
        else:
            if counter := self._source.counter:
                if not row.counter:
                    row.counter = self._counter = self._counter + 1
                scope.values[counter] = row.counter
            return True
        self._stop_unless_tolerable()
        return False

    async def _iterate(self, item: Item, scope: Scope) -> float:
        """Run one item, and give the pause that follows it."""
        policy, row, commits_asked = self.policy, item.row, self._run.commits_asked
        row.status, row.started, row.attempts = "running", time(), 1
        row.output, row.error, row.until = NULL, "", ""
        scope.save(row)
        self._progress.started += 1
        try:
            if self._item_keys:
                policy = rehearsal.policy(policy, self._item_keys, scope)
                is_silent = scope.setting.is_silent or policy.silent
                scope.setting = scope.setting._replace(is_silent=is_silent)
            work = attempts.run(self._step, scope, policy, row)
            item.output = await in_context(self._context.copy(), work)
            if item.output is not None and scope.setting.is_kept:
                row.output = await attempts.pack(item.output, scope)
        except ActionError as error:
            self._tally.failed(item, scope, error)
            if isinstance(error, Mismatch):
                self._stop(error)
            self._stop_unless_tolerable()
        except asyncio.CancelledError as cancellation:
            scope.close(row, cancellation)
            raise
        else:
            self._tally.succeeded(item, scope)
            if self._loop.until:
                await self._ask_until(item, scope)
        # A body without an action never gives way by itself.
        if self._run.commits_asked == commits_asked:
            await scope.settle()
        return policy.pause

    async def _ask_until(self, item: Item, scope: Scope) -> None:
        """The answer is saved, since it may rest on shared variables that have moved on."""
        if self._loop.until and not item.row.until:
            asked = scope.fork(scope.values | {"output": item.result(self._run)["output"]})
            try:
                item.row.until = as_text(await rehearsal.ask(self._loop.until, asked))
            except ActionError as error:
                self._stop(InputError(scope.clean(str(error))))
            scope.save(item.row)
        self._is_ended |= item.row.until == "true"

    def _stop_unless_tolerable(self) -> None:
        if self.policy.on_error == "stop" and not self._tally.is_tolerable:
            self._stop(None)

    def _stop(self, breakage: ActionError | Unknowable | None) -> None:
        """Start nothing new, and let running iterations finish."""
        self._breakage = self._breakage or breakage
        if not self._is_stopped:
            self._is_ended = self._is_stopped = True
            self._pool.dismiss_idle()

    def _account_for_items(self) -> None:
        """A worker that is cancelled ends without a word, and must not pass for a finished one."""
        if self._scope.is_cancelled():
            raise asyncio.CancelledError
        progress = self._progress
        ended = progress.succeeded + progress.failed + progress.skipped + self._unadmitted
        if not self._is_stopped and (ended < self._position or not self._is_ended):
            self._stop(InputError(f"not every item has ended. The loop was {CANCELLED_BY_CODE}"))

    async def _settle_unmatched(self, earlier: EarlierRows) -> None:
        """Items that are gone leave the table. A success that the loop did not reach stays."""
        has_seen_all, lost = self._position == self._progress.total, 0
        for row in earlier.unmatched():
            if row.position != GONE and (has_seen_all or row.status != "success"):
                lost += row.status == "success"
                row.position = GONE
                self._run.journal.save(row)
            elif row.position != GONE:
                self._tally.kept(row)
            if self._run.is_out_of_breath():
                await asyncio.sleep(0)
        if lost and self._number > earlier.last_number and not self._loop.key:
            self._scope.log(
                "warning",
                f"{lost:,} of the items of '{self._step.name}' that had succeeded are no longer in "
                "its source, and others are new. An item whose content has changed counts as new, "
                "and has run again. To know items by one column, give the loop a key.",
            )

    def _publish(self) -> None:
        progress, codec = self._progress, self._run.codec
        rows = progress.started + progress.skipped
        progress.total = rows if progress.total is None else progress.total
        progress.finished = True
        if self._scope.resumes:
            rows = queries.count_present(self._run.journal.database, self._path)
        self._result["counts"] = counts = {name: getattr(progress, name) for name in COUNTS}
        self._result["data"] = table = codec.results(self._path, rows)
        self._row.counts, self._row.data = json.dumps(counts), codec.pack(table)
