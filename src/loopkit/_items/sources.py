"""A loop's two ends: its source, be it a value, a query or a loop action, and its data."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sized
from contextlib import AsyncExitStack
from functools import cached_property
from typing import Any, NamedTuple

import attrs

from loopkit._calls.actions import call_action
from loopkit._calls.context import Context
from loopkit._calls.dry_run import evaluate_arguments
from loopkit._concurrency.drawing import InTask, OnThread
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._items.cursors import Cursors, Drawer
from loopkit._language.actions import Source
from loopkit._language.plan import Call, Loop
from loopkit._language.reader import invalid_value
from loopkit._language.rules import to_items
from loopkit._language.table import Table
from loopkit._store.loop_entry import LoopEntry
from loopkit._work.attempt import Attempt, scalars_in
from loopkit._work.scope import Scope
from loopkit._work.variables import learn_cells


class OpenSource(NamedTuple):
    #: With its `total`, if it has one.
    source: Source
    drawer: Drawer | Cursors
    #: Returns the same items once more, if that is safe.
    again: Callable[[], Awaitable[Iterable[Any]]] | None
    #: Whether the items of an earlier process stay, though the source may have lost them.
    keeps_old_items: bool


async def open_source(
    loop: Loop, attempt: Attempt, entry: LoopEntry, exits: AsyncExitStack
) -> OpenSource:
    shared, call, known = attempt.scope.owner.shared.keys(), loop.source, 0
    names = attempt.first_seen(
        entry, shared if "vars" in loop.uses.names else shared & loop.uses.names
    )
    opener = _Opener(loop, attempt, names, exits)

    def is_same(inputs: Any) -> bool:
        both = [loop.source_digest, inputs]
        return inputs is not None and entry.is_unchanged("source", entry.journal.fingerprint(both))

    if isinstance(call, Call) and loop.adapt:
        is_unchanged = entry.is_unchanged("source", loop.source_digest)
        given = loop.adapt(await _query(call, loop, attempt, entry, names, is_unchanged))
    elif loop.is_live:
        is_unchanged = is_same(opener.arguments)
        known = entry.restore_cursor(is_unchanged and not attempt.step.reread)
        given = await opener.evaluate()
    else:
        given = await opener.evaluate()
        is_unchanged = is_same(_volatile_inputs(loop, names, given))
    source = given if isinstance(given, Source) else Source(given)
    items = _items_of(source)
    is_reiterable = isinstance(items, list | tuple | range | Table)

    async def again() -> Iterable[Any]:
        anew = items if is_reiterable else await _Opener(loop, attempt, names).evaluate()
        return _items_of(anew)  # type: ignore[no-any-return]

    async def reopen() -> Drawer:
        await opener.close()
        return opener.drawer(_items_of(await opener.evaluate()))

    try:
        if source.total is None and isinstance(items, Sized):
            source = attrs.evolve(source, total=known + len(items))
    except Exception as error:
        raise attempt.failure(error) from None
    drawer: Drawer | Cursors = opener.drawer(items)
    can_repeat = is_reiterable or (loop.is_repeatable and isinstance(drawer, Iterator))
    if isinstance(call, Call) and call.signature.context and not call.action.is_builtin:
        drawer = Cursors(attempt, opener.open, reopen)
    keeps_old_items = is_unchanged and not attempt.step.reread
    return OpenSource(source, drawer, again if can_repeat and not known else None, keeps_old_items)


def _items_of(given: Any) -> Any:
    items = given.items if isinstance(given, Source) else given
    try:
        return to_items(items)
    except ValueError as error:
        raise invalid_value("the loop's items", items, error) from None


class _Opener:
    """Evaluates a source, and closes it with `exits`. Without those, its items are only read."""

    def __init__(
        self, loop: Loop, attempt: Attempt, names: Scope, exits: AsyncExitStack | None = None
    ) -> None:
        self._source, self._attempt, self._names = loop.source, attempt, names
        self._thread: Thread | None = None
        self._is_drawn = exits is not None
        self.open: Drawer = iter(())
        if exits is not None:
            exits.push_async_callback(self.close)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        assert isinstance(self._source, Call)
        return evaluate_arguments(self._source, self._names, self._attempt)

    async def evaluate(self) -> Any:
        if not isinstance(call := self._source, Call):
            return call(self._names)
        arguments = self.arguments.copy()
        if self._is_drawn and not call.signature.is_async:
            self._thread = Thread()
        return await call_action(call, None, self._attempt, arguments, self._thread)

    def drawer(self, items: Any) -> Drawer:
        try:
            if isinstance(items, AsyncIterable):
                # What a caller of `map` gave is the caller's to close.
                self.open = InTask(aiter(items), is_own=isinstance(self._source, Call))
            elif self._thread and isinstance(items, Iterator):
                self.open = OnThread(items, self._thread)
            else:
                self.open = iter(items)
        except Exception as error:
            raise self._attempt.failure(error) from None
        return self.open

    async def close(self) -> None:
        drawer, self.open = self.open, iter(())
        try:
            if isinstance(drawer, OnThread | InTask):
                await drawer.close()
        except Exception as error:
            raise self._attempt.failure(error) from None
        finally:
            if self._thread:
                self._thread.close()


def _volatile_inputs(loop: Loop, names: Scope, given: Any) -> Any:
    """Return what an expression reads, if it also looks at the world and its value is not kept."""
    uses, rereads = loop.uses, names.owner.pipeline.rereads(loop.uses.steps)
    is_stream = given.total is None if isinstance(given, Source) else isinstance(given, Iterator)
    if uses.is_volatile and "iteration" not in uses.names and (rereads or is_stream):
        data = [names.steps[name]["data"] for name in sorted(rereads & names.steps.keys())]
        return [scalars_in(names, uses.names), data]
    return None


async def _query(
    call: Call, loop: Loop, attempt: Attempt, entry: LoopEntry, names: Scope, is_unchanged: bool
) -> Any:
    """A query's result stays as it first was, unless it held secrets, which are not stored."""
    assert loop.adapt is not None
    if is_unchanged and (rows := entry.stored_query()) is not None:
        return rows
    run = attempt.run
    rows = await call_action(call, None, attempt, evaluate_arguments(call, names, attempt))
    if paths := run.secret_cells.in_item(attempt.step, names.owner.pipeline):
        await to_thread(learn_cells, paths, loop.adapt(rows), run)
    return await entry.keep_query(rows)


async def reshape(loop: Loop, attempt: Attempt, entry: LoopEntry) -> None:
    """Let a loop action make the step's data from the result table."""
    if isinstance(loop.source, Call) and (make := loop.source.action.reshape):
        result, codec = entry.result, entry.journal.codec
        arguments = Context(attempt, None), result["data"], result["counts"]["total"]
        await attempt.checkpoint()
        try:
            result["data"] = await to_thread(lambda: codec.store(make(*arguments)))
        except Exception as error:
            raise attempt.failure(error) from None
        entry.keep_data(codec.pack(result["data"]))
