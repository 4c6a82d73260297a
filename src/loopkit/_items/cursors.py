"""Draws a loop action's items, and has it go on from a cursor after a crash or a failure."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextvars import copy_context
from typing import Any

from loopkit._calls import gate
from loopkit._calls.retry import delay_after
from loopkit._concurrency.drawing import END, Drawn, InTask, OnThread, next_in
from loopkit._items.marks import Marks
from loopkit._language.actions import Iteration, item_of
from loopkit._language.errors import ActionError, InputError, as_failure
from loopkit._language.plain import plain
from loopkit._language.sandbox import MISSING
from loopkit._store.fingerprint import fingerprint
from loopkit._store.item_entry import ItemEntry
from loopkit._store.item_index import KeyOf
from loopkit._store.loop_entry import LoopEntry
from loopkit._work.attempt import Attempt

Drawer = Iterator[Any] | OnThread | InTask


class Cursors:
    """The items up to a restored cursor come from the journal. `reopen` calls the action again."""

    def __init__(
        self, attempt: Attempt, drawer: Drawer, reopen: Callable[[], Awaitable[Drawer]]
    ) -> None:
        assert isinstance(attempt.entry, LoopEntry)
        self._attempt, self._entry, self.marks = attempt, attempt.entry, Marks(attempt.entry)
        self._drawer: Drawer | None = drawer
        self._reopen, self._context = reopen, copy_context()
        self._known = self._entry.items_before_cursor()
        self.key_of: KeyOf | None = None
        #: The mark from which the source has last started, and how often it has failed from there.
        self._start, self._failures = self.marks.sure, 0
        #: What it may give once more: the items after that mark, and those that have its cursor.
        self._repeated, self._overlap = Counter[str](), Counter[str]()
        #: The fingerprint and the cursor of the last item, unless that is from the journal.
        self._drawn: tuple[str, Any] | None = None

    async def draw(self) -> Drawn:
        for old, has_cursor in self._known:
            if has_cursor:
                self._overlap[content := await self._content(old)] += 1
                self._start.items[content] += 1
            return old, None
        while True:
            drawn, error = await self._next()
            if error:
                if not await self._may_retry(error):
                    return END, error
            elif drawn is END or not await self._is_repeated(drawn):
                return drawn, None

    def note_item(self, item: ItemEntry) -> None:
        """Call this with the entry of what was last drawn."""
        if self._drawn:
            self.marks.note_item(item, *self._drawn)

    async def _next(self) -> Drawn:
        try:
            self._drawer = drawer = self._drawer or await self._reopen()
        except ActionError as error:
            return END, error
        return (
            next_in(self._context, drawer) if isinstance(drawer, Iterator) else await drawer.draw()
        )

    async def _content(self, drawn: Any) -> str:
        key = await self.key_of(drawn, 0) if self.key_of else MISSING
        return fingerprint(item_of(drawn) if key is MISSING else [key])

    async def _is_repeated(self, drawn: Any) -> bool:
        try:
            cursor = plain(drawn.cursor) if type(drawn) is Iteration else None
        except InputError as error:
            raise InputError(f"the cursor of '{self._attempt.step.name}': {error}") from None
        may_be_retried = self._attempt.policy.retries and self._entry.uses_cursor
        content = await self._content(drawn) if may_be_retried or cursor is not None else ""
        self._drawn = content, cursor
        is_of_start = cursor is not None and cursor == self._start.cursor
        seen = self._overlap if is_of_start and self._overlap[content] else self._repeated
        if is_repeated := seen[content] > 0:
            seen[content] -= 1
        return is_repeated

    async def _may_retry(self, error: BaseException) -> bool:
        """Only an action that reads its cursor can go on where it was."""
        attempt, retries = self._attempt, self._attempt.policy.retries
        if not (isinstance(error, Exception) and self._entry.uses_cursor) or attempt.is_cancelled():
            return False
        self._failures = self._failures + 1 if self._start is self.marks.sure else 1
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
        self._drawer, self._start = None, self.marks.sure
        self._repeated, self._overlap = self.marks.since.copy(), self._start.items.copy()
        return True
