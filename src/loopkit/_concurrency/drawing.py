"""Draws a loop's items from one place, whichever worker asks for the next.

A generator may hold what belongs to a task, a thread or a context, such as a cancel scope, a
database connection or a tracing span.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import Thread

END: Any = object()

Drawn = tuple[Any, BaseException | None]
"""An item or `END`, or else what the source raised. So a worker's own cancellation stays apart."""


def next_in(context: Context, items: Iterator[Any]) -> Drawn:
    try:
        return context.run(next, items, END), None
    except BaseException as error:
        return END, error


class OnThread:
    """Draws a plain iterator on the thread that made it."""

    def __init__(self, items: Iterator[Any], thread: Thread) -> None:
        self._items, self._thread, self._context = items, thread, copy_context()

    async def draw(self) -> Drawn:
        return await self._thread.call(partial(next_in, self._context, self._items))

    async def close(self) -> None:
        self._thread.close(self._close)

    def _close(self) -> None:
        with suppress(Exception):
            self._context.run(getattr(self._items, "close", object))


class InTask:
    """Draws an async iterator in a task of its own. With `is_own`, it also closes it there."""

    def __init__(self, items: AsyncIterator[Any], is_own: bool) -> None:
        self._items, self._is_own = items, is_own
        self._is_wanted = asyncio.Event()
        self._drawn: asyncio.Queue[Drawn] = asyncio.Queue()
        self._is_closing = self._is_serving = False
        self._task = asyncio.create_task(self._serve())

    async def draw(self) -> Drawn:
        if self._drawn.empty():
            self._is_wanted.set()
        return await self._drawn.get()

    async def _serve(self) -> None:
        self._is_serving = True
        try:
            while not self._is_closing:
                item = await self._next()
                self._is_wanted.clear()
                self._drawn.put_nowait((item, None))
        except BaseException as error:
            self._drawn.put_nowait((END, None if isinstance(error, StopAsyncIteration) else error))
        self._is_serving = False
        if self._is_own and hasattr(self._items, "aclose"):
            await self._items.aclose()

    async def _next(self) -> Any:
        try:
            await self._is_wanted.wait()
        except asyncio.CancelledError as cancellation:
            # It comes from a timeout or a task group that the generator holds, which knows why.
            if self._is_closing or not inspect.isasyncgen(self._items):
                raise
            return await self._items.athrow(cancellation)
        return await anext(self._items)

    async def close(self) -> None:
        """Raises what the source raised as it was closed."""
        self._is_closing = True
        if self._is_serving:
            self._task.cancel()
        await wait_shielded(self._task)
