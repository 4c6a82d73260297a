"""Blocking calls, off the event loop. No thread of these keeps the process from ending."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


async def to_thread(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call a blocking function on a thread, however many are busy already.

    A call that is cancelled is abandoned: its thread runs on, and its result is dropped.
    """
    from anyio import CapacityLimiter
    from anyio.to_thread import run_sync

    limiter = CapacityLimiter(math.inf)
    return await run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)


async def to_the_end(
    task: asyncio.Task[_Result], on_cancel: Callable[[], object] = lambda: None
) -> _Result:
    """Await a task that must not be cut short. A cancellation is raised once it has ended."""
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        from anyio import CancelScope

        on_cancel()
        # A host that uses anyio would otherwise cancel this wait again in every turn.
        with CancelScope(shield=True):
            while not task.done():
                try:
                    await asyncio.wait([task])
                except asyncio.CancelledError:
                    continue
        if not task.cancelled():
            task.exception()  # The cancellation takes its place, and asyncio need not report it.
        raise
    return task.result()


class OwnThread:
    """One thread for a series of calls, since a generator may hold what belongs to its thread."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="loopkit source", daemon=True).start()

    def send(self, function: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._calls.put((future, function))
        return future

    async def call(self, function: Callable[[], _Result]) -> _Result:
        return await asyncio.wrap_future(self.send(function))

    def close(self) -> None:
        """End the thread, once it has made the calls that were sent."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            future, function = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
