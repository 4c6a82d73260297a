"""Opens a loop's source, whether it is a value, a query or a loop action."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sized
from contextlib import AsyncExitStack
from typing import Any

import attrs

from loopkit._kernel import attempts
from loopkit._kernel.scope import Scope
from loopkit._kernel.threads import OwnThread
from loopkit._language.actions import Source
from loopkit._language.plan import Call, Loop, Step
from loopkit._language.reading import misfit
from loopkit._language.rules import to_items
from loopkit._store.rows import StepRow

END: Any = object()


async def open_source(
    loop: Loop, step: Step, scope: Scope, row: StepRow, exits: AsyncExitStack
) -> Source:
    """Give a source whose `items` is an iterator, sync or async, and whose `total` is known."""
    call, thread = loop.source, None
    if not isinstance(call, Call):
        given = call(scope)
    elif loop.adapt:
        # A query's result stays as it first was.
        if not row.source:
            result = await attempts.call_action(call, step, scope, row)
            row.source = scope.run.codec.pack(result)
        given = loop.adapt(scope.run.restore(row.source))
    else:
        if not call.signature.is_async:
            thread = OwnThread()
            exits.callback(thread.close)
        given = await attempts.call_action(call, step, scope, row, thread)
    source = given if isinstance(given, Source) else Source(given)
    try:
        items = to_items(source.items)
    except ValueError as error:
        raise misfit("the loop's items", source.items, error) from None
    total = len(items) if source.total is None and isinstance(items, Sized) else source.total
    if thread and isinstance(items, Iterator):
        exits.callback(thread.send, getattr(items, "close", object))
        items = _drawn_on(thread, items)
    if isinstance(items, AsyncIterable):
        items = aiter(items)
        if hasattr(items, "aclose"):
            exits.push_async_callback(items.aclose)
    else:
        items = iter(items)
    return attrs.evolve(source, items=items, total=total)


async def _drawn_on(thread: OwnThread, items: Iterator[Any]) -> AsyncIterator[Any]:
    while (item := await thread.call(lambda: next(items, END))) is not END:
        yield item
