"""The one executor: runs a body once for each item of a source, as a policy says."""

import asyncio
import json
import math
import reprlib
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack
from fractions import Fraction
from time import time
from typing import Any

from loopkit._kernel import attempts, context, rehearsal, remote, sources, variables
from loopkit._kernel.events import IterationFinished, LoopStarted, Progress
from loopkit._kernel.failures import Failure
from loopkit._kernel.matching import EarlierRows
from loopkit._kernel.pool import Pool
from loopkit._kernel.replay import forget_iteration
from loopkit._kernel.scope import Item, Scope
from loopkit._kernel.threads import to_thread
from loopkit._language.actions import Iteration, Source
from loopkit._language.errors import ActionError, Fault
from loopkit._language.plan import Call, Child, Loop, Step
from loopkit._language.policy import PER_ITEM_KEYS, Policy, default_policy
from loopkit._language.rules import backend_problems, parallel_problems
from loopkit._language.sandbox import Unknowable
from loopkit._language.values import as_text, plain
from loopkit._store import reading
from loopkit._store.codec import canonical
from loopkit._store.history import COUNTS
from loopkit._store.rows import GONE, NULL, IterationRow, StepRow

_LABEL_WIDTH = 160


class LoopResult(dict[str, Any]):
    """What `steps.NAME` is for a loop. `path` leads to its rows in the journal."""

    path: str | None = None


class Execution:
    """One run of one loop step. It fills in `result`, also when it fails."""

    def __init__(self, step: Step, scope: Scope, row: StepRow, result: dict[str, Any]) -> None:
        assert step.loop is not None
        self.policy = Policy()
        self._step, self._scope, self._row, self._result = step, scope, row, result
        self._loop: Loop = step.loop
        self._run = scope.run
        self._path = row.path
        self._progress = Progress()
        self._pool = Pool(scope.run, self._work)
        self._stream = None if scope.path else scope.run.options.stream
        self._earlier: EarlierRows | None = None
        self._previous: Item | None = None
        self._position = self._number = self._counter = 0
        self._is_ended = self._is_stopped = self._is_exhausted = False
        self._first_failure: ActionError | None = None
        self._breakage: ActionError | None = None

    async def run(self) -> None:
        """Raises `Failure` if the loop fails, even if `on_error` lets the pipeline go on."""
        try:
            async with AsyncExitStack() as exits:
                self._source = await sources.open_source(
                    self._loop, self._step, self._scope, self._row, exits
                )
                self._prepare(self._source)
                if self.policy.backend and self._source.total != 0:
                    await remote.connect(self.policy.backend, self._scope)
                if self._scope.resumes:
                    self._earlier = earlier = EarlierRows(self._run, self._path)
                    self._number, self._counter = earlier.last_number, earlier.last_counter
                    exits.callback(earlier.close)
                await self._pool.run(min(self.policy.parallel, self._source.total or math.inf))  # type: ignore[arg-type]
                await self._settle_unmatched()
        except (ActionError, Unknowable, ExceptionGroup):
            raise
        except Exception as error:
            raise attempts.as_failure(error, self._scope) from None
        finally:
            self._publish()
        await self._reshape()
        self._judge()

    def _prepare(self, source: Source) -> None:
        step, loop, scope = self._step, self._loop, self._scope
        self._progress.total = source.total
        self._item_keys = {
            key: expr
            for key, expr in step.policy.items()
            if key in PER_ITEM_KEYS and not expr.is_literal
        }
        keys = {key: expr for key, expr in step.policy.items() if key not in self._item_keys}
        defaults = {**loop.defaults, **source.defaults}
        policy = rehearsal.policy(default_policy(defaults), keys, scope)
        self._name = loop.item_name.evaluate(scope)
        problems = [*backend_problems(step.work)] if policy.backend else []
        if policy.parallel > 1:
            problems += parallel_problems(loop, self._name, scope.instance.pipeline.variables)
        if problems:
            raise Fault(problems[0][1])
        self._check_guards(source, policy)
        self.policy = policy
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
            is_nested, verbosity = scope.item is not None, scope.setting.verbosity
            scope.tell(LoopStarted(scope.run_id, step.name, self._progress, is_nested, verbosity))

    def _check_guards(self, source: Source, policy: Policy) -> None:
        length = source.total if source.guarded is None else source.guarded
        if length and policy.max_iterations is not None and length > policy.max_iterations:
            raise _past_guard(f"has {length:,} items, which is more than", policy.max_iterations)
        instance = self._scope.instance
        instance.operations += (source.total or 0) * self._loop.operations
        most = instance.pipeline.max_operations
        if self._loop.operations and most is not None and instance.operations > most:
            raise Fault(
                f"this loop takes the pipeline to {instance.operations:,} operations (rows times "
                f"steps), and max_operations is {most:,}. Raise it, or set it to null."
            )

    async def _work(self) -> None:
        """Be one worker: draw an item, wait for its turn, run it, and go on to the next."""
        pool, task, pause = self._pool, asyncio.current_task(), 0.0
        while not self._is_ended:
            if task and task.cancelling():  # An action has swallowed it.
                raise asyncio.CancelledError
            pool.idle.add(task)
            if pool.is_taken:
                await pool.wait_for_turn()
            pool.is_taken, scope = True, None
            try:
                scope = await self._draw()
            except ActionError as error:
                self._stop(error)
            finally:
                pool.end_turn(has_item=scope is not None)
            if scope and pause:
                await self._pause(pause)
            if scope and self.policy.rate:
                await self._run.pacers[self._step].wait(self.policy.rate)
            pool.idle.discard(task)
            if scope and not self._is_stopped:
                pause = await self._iterate(scope)
        # The worker that is next in the queue must also learn that the loop has ended.
        pool.end_turn(has_item=False)

    async def _pause(self, seconds: float) -> None:
        if "pause" not in self._step.policy and self._run.is_first(self._step):
            message = (
                f"'{self._step.name}' waits {seconds:g} s between items. For none, set pause: 0."
            )
            self._scope.log("info", message)
        await asyncio.sleep(seconds)

    async def _draw(self) -> Scope | None:
        """Give the scope of the next item that must run. The ones before it get their rows."""
        items: Iterator[Any] | AsyncIterator[Any] = self._source.items  # type: ignore[assignment]
        while not self._is_ended:
            if self._stream and self._stream.is_full:
                await self._stream.wait_for_room()
            try:
                if isinstance(items, Iterator):
                    entry = next(items, sources.END)
                else:
                    entry = await anext(items, sources.END)
            except (Exception, asyncio.CancelledError) as error:
                raise attempts.as_failure(error, self._scope) from None
            if entry is sources.END:
                self._is_ended = self._is_exhausted = True
            elif scope := await self._admit(entry):
                return scope
            elif self._run.is_out_of_breath():
                await asyncio.sleep(0)
        return None

    async def _admit(self, entry: Any) -> Scope | None:
        loop, skip = self._loop, entry.skip if type(entry) is Iteration else False
        self._position += 1
        item, scope, problem = self._enter(entry)
        old = await self._earlier.take(item.row) if self._earlier else None
        if old is None:
            self._number += 1
            item.row.number = self._number
        elif await self._adopt(item, scope, old):
            return None
        row = item.row
        scope.path = f"{self._path}.{row.number}"
        if old is None and loop.stop_when and not problem and rehearsal.ask(loop.stop_when, scope):
            self._is_ended = True
            return None
        guard = self.policy.max_iterations
        if guard is not None and self._position > guard and self._source.total is None:
            raise _past_guard("has gone on past", guard)
        try:
            if problem and not skip:
                raise problem
            if loop.where and not skip and not scope.resumes:
                skip = not rehearsal.ask(loop.where, scope)
        except ActionError as error:
            self._progress.started += 1
            self._fail(item, scope, error)
            return None
        if skip:
            row.status, row.error = "skipped", scope.clean(skip) if isinstance(skip, str) else ""
            scope.save(row)
            self._progress.skipped += 1
            self._report(item, scope)
            self._stop_if_beyond_allowance()
            return None
        if counter := self._source.counter:
            if not row.counter:
                row.counter = self._counter = self._counter + 1
            scope.values[counter] = row.counter
        return scope

    def _enter(self, entry: Any) -> tuple[Item, Scope, ActionError | None]:
        """Make an item's scope and row. Also give what is wrong with its columns or its key."""
        outer, setting, problem = self._scope, self._setting, None
        value, columns, pipeline = (
            (entry.item, entry.vars, entry.pipeline)
            if type(entry) is Iteration
            else (entry, None, None)
        )
        row = IterationRow(self._path, 0, self._position)
        item = Item(
            value, columns, pipeline, row, self._name, self._source, self.policy.backend,
            outer.values, outer.item, self._previous,
        )  # fmt: skip
        if setting.hidden is not None:
            setting = setting._replace(hidden=(*setting.hidden, value, columns))
        instance, is_inline = outer.instance, not isinstance(self._step.work, Child)
        scope = Scope(
            self._run, instance, "", outer.values.copy(), outer.steps.copy(), item, setting,
            1, outer.nesting,
        )  # fmt: skip
        codec = self._run.codec
        if setting.is_kept:
            row.item = codec.pack(value)
        try:
            scope.values.update(
                variables.of_item(item, instance.pipeline, instance.guarded, scope, is_inline)
            )
            if self._loop.key:
                row.key = codec.pack(self._loop.key(scope))
        except Fault as error:
            problem = error
        if setting.hidden is not None:
            row.item, row.key = codec.conceal(row.item), row.key and codec.conceal(row.key)
        return item, scope, problem

    async def _adopt(self, item: Item, scope: Scope, old: IterationRow) -> bool:
        """Give an item the row that it had. True means that it needs nothing more."""
        new, item.row = item.row, old
        if old.position != new.position:
            old.position = new.position
            scope.save(old)
        if old.status == "success" and not (old.ignored and self._run.options.retries_failed):
            self._count_kept(old)
            self._ask_until(item, scope)
            self._report(item, scope)
            return True
        if old.item != new.item and canonical(old.item) != canonical(new.item):
            await forget_iteration(scope, old)
            old.item, old.attempts, old.child = new.item, 0, ""
        scope.resumes = old.attempts > 0
        return False

    def _count_kept(self, row: IterationRow) -> None:
        progress = self._progress
        progress.started += 1
        progress.succeeded += 1
        progress.kept += 1
        self._scope.ignored += row.ignored

    async def _iterate(self, scope: Scope) -> float:
        """Run one item, and give the pause that follows it."""
        item, policy, progress = scope.item, self.policy, self._progress
        assert item is not None
        row = item.row
        row.status, row.started, row.attempts = "running", time(), 1
        row.output, row.error, row.until = NULL, "", ""
        scope.save(row)
        progress.started += 1
        try:
            if self._item_keys:
                policy = rehearsal.policy(policy, self._item_keys, scope)
                scope.setting = scope.setting._replace(
                    is_silent=scope.setting.is_silent or policy.silent
                )
            output = await attempts.run_attempts(self._step, scope, policy, row, progress)
            row.output = await attempts.pack(output, scope)
        except ActionError as error:
            self._fail(item, scope, error)
        except asyncio.CancelledError as cancellation:
            scope.close(row, cancellation)
            raise
        else:
            item.output, row.ignored = output, scope.ignored
            self._scope.ignored += scope.ignored
            scope.close(row, None)
            progress.succeeded += 1
            self._ask_until(item, scope)
            self._report(item, scope)
        # A body without an action never gives way by itself.
        if self._run.is_out_of_breath():
            await scope.settle()
        return policy.pause

    def _ask_until(self, item: Item, scope: Scope) -> None:
        """The answer is saved, since it may rest on shared variables that have moved on."""
        if self._loop.until is None:
            return
        if not item.row.until:
            asked = scope.fork(scope.values | {"output": item.result(self._run)["output"]})
            try:
                item.row.until = as_text(rehearsal.ask(self._loop.until, asked))
            except ActionError as error:
                self._stop(Fault(scope.clean(str(error))))
            scope.save(item.row)
        self._is_ended |= item.row.until == "true"

    def _fail(self, item: Item, scope: Scope, error: ActionError) -> None:
        row, failure = item.row, Failure.of(error, self._step)
        item.output, row.ignored = None, scope.ignored
        scope.close(row, error)
        self._progress.failed += 1
        what = f"item {row.position} of '{self._step.name}'{self._label(item, scope)} failed"
        scope.log("warning", failure.placed(what), cause=str(error))
        if self._first_failure is None:
            self._first_failure = ActionError(
                f"item {row.position} failed: {row.error}", retry=False
            )
        self._first_failure.retry |= error.retry
        self._report(item, scope)
        self._stop_if_beyond_allowance()

    def _label(self, item: Item, scope: Scope) -> str:
        if scope.setting.hidden is not None:
            return ""
        try:
            text = as_text(
                self._run.codec.unpack(item.row.key) if item.row.key else plain(item.value)
            )
        except Fault:
            text = reprlib.repr(item.value)
        # Cut only after masking, which would not know half of a secret.
        text = scope.clean(text)
        return f" ({text[:_LABEL_WIDTH]}{'…' if len(text) > _LABEL_WIDTH else ''})"

    def _report(self, item: Item, scope: Scope) -> None:
        row = item.row
        if self.policy.parallel == 1 and row.status != "skipped":
            self._previous, item.previous = item, None
        if self._stream:
            self._stream.put(item.result(self._run))
        if self._loop.description:
            scope.log(
                "info", f"'{self._step.name}'{self._label(item, scope)}: {row.status}", quiet=True
            )
        if IterationFinished in self._run.audience.hears:
            name, error = self._step.name, row.error or None
            scope.tell(IterationFinished(scope.run_id, name, row.position, row.status, error))

    def _allowance(self, total: int | None) -> float:
        """Give the number of failures that do not count."""
        if not isinstance(self.policy.tolerate, Fraction):
            return self.policy.tolerate
        if total is None:
            return math.inf
        return math.floor(self.policy.tolerate * (total - self._progress.skipped))

    def _stop_if_beyond_allowance(self) -> None:
        failed = self._progress.failed
        if (
            failed
            and self.policy.on_error == "stop"
            and failed > self._allowance(self._source.total)
        ):
            self._stop(None)

    def _stop(self, breakage: ActionError | None) -> None:
        """Start nothing new, and let running iterations finish."""
        self._breakage = self._breakage or breakage
        if not self._is_stopped:
            self._is_ended = self._is_stopped = True
            self._pool.dismiss_idle()

    async def _settle_unmatched(self) -> None:
        """Items that are gone leave the table. A success that the loop did not reach stays."""
        for row in self._earlier.unmatched() if self._earlier else ():
            if row.position != GONE and (self._is_exhausted or row.status != "success"):
                row.position = GONE
                self._run.journal.save(row)
            elif row.position != GONE:
                self._count_kept(row)
            if self._run.is_out_of_breath():
                await asyncio.sleep(0)

    def _publish(self) -> None:
        progress = self._progress
        rows = progress.started + progress.skipped
        progress.total = rows if progress.total is None else progress.total
        progress.is_finished = True
        if self._scope.resumes:
            rows = reading.count_present(self._run.journal.database, self._path)
        self._result["counts"] = counts = {name: getattr(progress, name) for name in COUNTS}
        self._result["data"] = table = self._run.codec.results(self._path, rows)
        self._row.counts, self._row.data = json.dumps(counts), self._run.codec.pack(table)
        if isinstance(self._result, LoopResult):
            self._result.path = self._path

    async def _reshape(self) -> None:
        source = self._loop.source
        if isinstance(source, Call) and (reshape := source.action.reshape):
            ctx, total = context.Context(self._scope, self._step, self._row), self._progress.total
            await self._scope.settle()
            try:
                table = await to_thread(
                    lambda: self._run.codec.store(reshape(ctx, self._result["data"], total or 0))
                )
            except Exception as error:
                raise attempts.as_failure(error, self._scope) from None
            self._result["data"], self._row.data = table, self._run.codec.pack(table)

    def _judge(self) -> None:
        progress, first = self._progress, self._first_failure
        if self._breakage:
            raise Failure(self._breakage, self._step, is_final=True)
        if self._position == 0:
            message = f"'{self._step.name}' has nothing to do: its list is empty"
            self._scope.log("info", message, cause=message)
        is_tolerated = progress.failed <= self._allowance(progress.total)
        if is_tolerated or self.policy.on_error == "ignore":
            self._scope.ignored += progress.failed
        if first and not is_tolerated:
            more = f"{progress.failed:,} of {progress.started:,} items failed. First, "
            raise ActionError(f"{more if progress.failed > 1 else ''}{first}", first.retry)


def _past_guard(what: str, guard: int) -> Fault:
    return Fault(
        f"this loop {what} its max_iterations of {guard:,}. Raise that, or set it to null."
    )
