"""Turns what a source gives into items, each with its scope and its entry."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from itertools import count, islice
from types import CoroutineType
from typing import Any

import attrs

from loopkit._concurrency.drawing import END, Drawn, InTask, OnThread, next_in
from loopkit._items.cursors import Cursors
from loopkit._items.sources import OpenSource
from loopkit._language.actions import Iteration, item_of
from loopkit._language.errors import InputError, Mismatch
from loopkit._language.plan import Body, Child, Loop
from loopkit._language.sandbox import MISSING
from loopkit._store.entry import Visibility
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import Candidate, KeyOf
from loopkit._work import variables
from loopkit._work.attempt import Attempt
from loopkit._work.scope import Item, LoopRun, Scope

_PASSED_AT_ONCE = 32
_COUNTERS = (range, type(iter(range(0))), count)


@attrs.define(eq=False, repr=False)
class ItemAttempt(Attempt):
    entry: ItemEntry = attrs.field(default=None)
    item: Item = attrs.field(default=None)
    #: True or a reason if it is to be skipped, or the error that fails it before it starts.
    verdict: bool | str | InputError = False
    key: Any = MISSING
    #: For a batch, its items. The first has the same entry.
    members: Sequence["ItemAttempt"] = ()


class Items:
    """`position` counts the items that have been drawn from the source."""

    def __init__(
        self, loop: Loop, attempt: Attempt, opened: OpenSource, shared: LoopRun, view: Visibility
    ) -> None:
        self.position, self.opened = 0, opened
        self.previous: Callable[[], dict[str, Any]] | None = None
        #: Says whether an item at a position has succeeded. It then needs no scope, and `on_passed`
        #: gets the number of such items, and the last of them.
        self.is_done: Callable[[Any, int], bool] | None = None
        self.on_passed: Callable[[int, Any], None]
        self._loop, self._attempt, self._shared, self._view = loop, attempt, shared, view
        self._path, self._lacks_secrets = attempt.entry.path, attempt.run.secrets.are_missing
        self._is_async = isinstance(opened.drawer, OnThread | InTask | Cursors)
        self.cursors = opened.drawer if isinstance(opened.drawer, Cursors) else None
        if self.cursors and loop.key:
            self.cursors.key_of = self.key_of
        self._context, self._has_columns = copy_context(), False
        self.are_hidden = view.hidden is not None
        self._turn = attempt.scope.item.turn if attempt.scope.item else None
        # A number that the loop counts is no secret, and as one would be masked in all output.
        self._has_cells = not isinstance(opened.source.items, _COUNTERS)
        self._secret_paths = attempt.run.secret_cells.in_item(
            attempt.step, attempt.scope.owner.pipeline
        )

    @property
    def needs_listing(self) -> bool:
        """Whether a resume might take an item that was never reached for another, by its key."""
        can_list = self.opened.again and self.opened.source.total and self._view.is_kept
        return bool(can_list and (self._loop.key or self._loop.is_live))

    async def next(self) -> ItemAttempt | None:
        drawer: Any = self.opened.drawer
        drawn, error = await drawer.draw() if self._is_async else next_in(self._context, drawer)
        if self.is_done:
            drawn, error = await self._pass_over(self.is_done, drawn, error)
        if error:
            raise self._attempt.failure(error)
        if drawn is END:
            return None
        self.position += 1
        attempt = self.enter(drawn, self.position)
        if self._loop.key:
            await self._read_key(attempt)
        if self._lacks_secrets:
            self._attempt.run.secrets.recognise(attempt.item.value)
        if self._view.is_kept or self._loop.key:
            attempt.entry.describe(attempt.key)
        if self._loop.is_live and type(drawn) is Iteration:
            attempt.entry.keep_iteration(drawn)
        if self.cursors:
            self.cursors.note_item(attempt.entry)
        return attempt

    async def _pass_over(
        self, is_done: Callable[[Any, int], bool], drawn: Any, error: BaseException | None
    ) -> Drawn:
        """Draw on to the first item that is not done."""
        drawer: Any = self.opened.drawer
        counted, last = self.position, None
        try:
            while drawn is not END and is_done(value := item_of(drawn), self.position + 1):
                self.position, last = self.position + 1, value
                if self.position - counted == _PASSED_AT_ONCE:
                    self.on_passed(_PASSED_AT_ONCE, last)
                    counted = self.position
                    if self._attempt.run.should_yield():
                        await asyncio.sleep(0)
                drawn, error = (
                    await drawer.draw() if self._is_async else next_in(self._context, drawer)
                )
        finally:
            if self.position > counted:
                self.on_passed(self.position - counted, last)
        return drawn, error

    def enter(self, drawn: Any, position: int) -> ItemAttempt:
        """Raises `Mismatch` for columns that no item could have."""
        outer, value, columns, child = self._attempt, drawn, None, None
        run, step, owner, verdict = outer.run, outer.step, outer.scope.owner, False
        if type(drawn) is Iteration:
            value, columns, child, verdict = drawn.item, drawn.vars, drawn.pipeline, drawn.skip  # type: ignore[assignment]
            self._has_columns = columns is not None
        item = Item(value, columns, child, self._shared, position, self.previous, self._turn)
        entry = ItemEntry(outer.entry, step, self._path, position, value, self._view)
        if self.are_hidden:
            entry.hide(value, columns)
        work, values, paths = step.work, outer.scope.values.copy(), self._secret_paths
        steps = outer.scope.steps.copy() if type(work) is Body else outer.scope.steps
        scope = Scope(
            owner, values, steps, item, 1, outer.scope.error, entry, outer.scope.is_retried
        )
        attempt = ItemAttempt(
            run, scope, outer.deadline, outer.depth, step, outer.policy, entry, item, verdict
        )
        try:
            plan = variables.feed(values, item, owner.pipeline, owner.locked, run)
            if type(work) is Child:
                if work.name is None:
                    name = child or (work.pipeline and work.pipeline(scope))
                    paths = run.secret_cells.in_item(step, owner.pipeline, name)
            elif plan and plan.near_misses:
                given = self._shared.item_name, self._shared.source.counter
                variables.refuse_near_misses(plan, "column", values, given, owner.pipeline, owner)
        except Mismatch:
            raise
        except InputError as error:
            attempt.verdict = verdict or error
        if paths and self._has_cells:
            variables.learn_cells(paths, (value, columns), run)
        return attempt

    async def _read_key(self, attempt: ItemAttempt) -> None:
        if self._loop.key and not isinstance(attempt.verdict, InputError):
            try:
                key = self._loop.key(attempt.scope)
                attempt.key = attempt.as_result(
                    await key if isinstance(key, CoroutineType) else key
                )
            except InputError as error:
                attempt.verdict = attempt.verdict or error

    async def key_of(self, drawn: Any, position: int) -> Any:
        """Return the key that an item would have, or `MISSING`."""
        if self._has_columns and isinstance(drawn, Mapping):  # The journal holds the item alone.
            drawn = Iteration(drawn, drawn)
        with suppress(Mismatch):
            await self._read_key(attempt := self.enter(drawn, position))
            return attempt.key
        return MISSING

    async def scan(self, first: int, key_of: KeyOf | None = None) -> AsyncIterator[Candidate]:
        """Yield the source's items from a position on, without drawing them."""
        assert self.opened.again is not None
        rest = islice(await self.opened.again(), first - 1, None)
        for position in range(first, 2**62):
            drawn, error = next_in(self._context, rest)
            if error:
                raise self._attempt.failure(error)
            if drawn is END:
                return
            key = await key_of(drawn, position) if key_of else MISSING
            yield Candidate(position, item_of(drawn), key)
            if self._attempt.run.should_yield():
                await asyncio.sleep(0)
