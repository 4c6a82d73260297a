"""Draws a loop action's items, and knows where it would go on after a crash or a failure."""

from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from typing import Any

from loopkit._concurrency.drawing import END, Drawn, InTask, OnThread, next_in
from loopkit._kernel import gate
from loopkit._kernel.attempt import Attempt
from loopkit._kernel.retry import delay_after
from loopkit._language.actions import Iteration
from loopkit._language.errors import ActionError, InputError, as_failure
from loopkit._language.plain import plain
from loopkit._language.sandbox import MISSING
from loopkit._store.fingerprint import fingerprint
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import KeyOf
from loopkit._store.loop_entry import LoopEntry

Drawer = Iterator[Any] | OnThread | InTask


class Cursors:
    """The first `known` items come from the journal. `reopen` calls the action again."""

    def __init__(
        self, attempt: Attempt, drawer: Drawer, known: int, reopen: Callable[[], Awaitable[Drawer]]
    ) -> None:
        assert isinstance(attempt.entry, LoopEntry)
        self._attempt, self._entry = attempt, attempt.entry
        self._drawer: Drawer | None = drawer
        self._reopen, self._context, self._failures = reopen, copy_context(), 0
        self._known = self._entry.items_before_cursor(known) if known else None
        #: The last item that has had a cursor, with that; and the one that the journal has.
        self._latest: tuple[ItemEntry, Any] | None = None
        self._kept: tuple[ItemEntry, Any] | None = None
        #: For each item that has not finished, the `_latest` from before it.
        self._open: OrderedDict[ItemEntry, tuple[ItemEntry, Any] | None] = OrderedDict()
        self._is_stuck = False
        self.key_of: KeyOf | None = None
        #: The items since the last cursor, and those of them that a retry has yet to pass over.
        self._since, self._repeated = Counter[str](), Counter[str]()

    async def draw(self) -> Drawn:
        if self._known and (old := next(self._known, None)):
            return old, None
        self._known = None
        while True:
            drawn, error = await self._next()
            if error:
                if not await self._may_retry(error):
                    return END, error
            elif drawn is END or not await self._is_repeated(drawn):
                return drawn, None

    async def _next(self) -> Drawn:
        try:
            self._drawer = drawer = self._drawer or await self._reopen()
        except ActionError as error:
            return END, error
        return (
            next_in(self._context, drawer) if isinstance(drawer, Iterator) else await drawer.draw()
        )

    async def _is_repeated(self, drawn: Any) -> bool:
        """A source that is tried again gives once more what it gave since its last cursor."""
        is_iteration, is_repeated = type(drawn) is Iteration, False
        if self._attempt.policy.retries and self._entry.uses_cursor:
            key = await self.key_of(drawn, 0) if self.key_of else MISSING
            content = fingerprint(
                [key] if key is not MISSING else drawn.item if is_iteration else drawn
            )
            if is_repeated := self._repeated[content] > 0:
                self._repeated[content] -= 1
            else:
                self._since[content] += 1
        if is_iteration and drawn.cursor is not None:
            try:
                self._entry.cursor = plain(drawn.cursor)
            except InputError as error:
                raise InputError(f"the cursor of '{self._attempt.step.name}': {error}") from None
            self._since, self._failures = +self._repeated, 0
        return is_repeated

    async def _may_retry(self, error: BaseException) -> bool:
        """Only an action that reads its cursor can go on where it was."""
        attempt, retries = self._attempt, self._attempt.policy.retries
        if not (isinstance(error, Exception) and self._entry.uses_cursor) or attempt.is_cancelled():
            return False
        self._failures += 1
        if self._failures > retries or not (failure := as_failure(error)).retry:
            return False
        gate.suspend_if_far_off(attempt, failure)
        delay = delay_after(failure, attempt.policy, self._failures)
        self._entry.log(
            "info",
            f"the source of '{attempt.step.name}' failed attempt {self._failures} of "
            f"{retries + 1}, and goes on from its cursor in {gate.seconds(delay)}: {failure}",
            cause=f"tried again: {failure}",
        )
        await gate.sleep(attempt, delay)
        self._drawer, self._repeated = None, self._since.copy()
        return True

    def note_item(self, item: ItemEntry, drawn: Any) -> None:
        """The cursor of a loop whose items are hidden could give them away."""
        if self._is_stuck or item.view.hidden is not None:
            return
        self._open[item] = self._latest
        if type(drawn) is Iteration and drawn.cursor is not None:
            self._latest = item, self._entry.cursor

    def note_end(self, item: ItemEntry) -> None:
        """A failed item has not finished, so no later cursor is kept."""
        if item.row.status == "failure":
            self._is_stuck = True
        elif item in self._open:
            del self._open[item]
            safe = next(iter(self._open.values()), self._latest)
            if safe and safe is not self._kept:
                self._kept = safe
                self._entry.keep_cursor(safe[0].row.position, safe[1])
