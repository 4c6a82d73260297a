"""Runs a runtime on a thread of its own, while the caller's thread waits and hears Ctrl-C."""

import asyncio
import contextvars
import signal
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from loopkit._concurrency.crossing import Outcome, outcome_of, result_of
from loopkit._runtime.runtime import Runtime
from loopkit._work.options import DEFAULT_GRACE

_Result = TypeVar("_Result")
_SECONDS_BETWEEN_TICKS, _DRAWN_AHEAD = 0.1, 100


class Waiter:
    """The event loop is its own, so it also works where one is running, as in a notebook."""

    def __init__(self, runtime: Runtime, grace: float = DEFAULT_GRACE) -> None:
        self._runtime, self._grace = runtime, grace
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._outcome: Future[Outcome] = Future()

    async def draw(self, items: Iterator[Any]) -> AsyncIterator[Any]:
        """Draw on the caller's thread: a cursor may belong to it, and a wait stops no item."""
        loop, has_news, drawn = asyncio.get_running_loop(), asyncio.Event(), deque[Outcome]()
        has_ended = False

        def draw_one() -> None:
            nonlocal has_ended
            try:
                drawn.append((None if has_ended else next(items), None))
            except Exception as error:
                drawn.append((None, error))
                has_ended = True
            if len(drawn) == 1:
                with suppress(RuntimeError):  # The run has ended meanwhile.
                    loop.call_soon_threadsafe(has_news.set)

        for taken in count():
            # Many at once, since each change of thread takes longer than a quick item.
            for _ in range(0 if taken % _DRAWN_AHEAD else _DRAWN_AHEAD):
                self._jobs.put(draw_one)
            while not drawn:
                has_news.clear()
                await has_news.wait()
            item, error = drawn.popleft()
            if isinstance(error, StopIteration):
                return
            yield result_of((item, error))

    def wait(
        self, work: Callable[[], Awaitable[_Result]], tick: Callable[[], object] = object
    ) -> _Result:
        """Return what `work` gives within the runtime's block. `tick` is called now and then."""
        arguments = asyncio.run, self._main(work)
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=arguments, daemon=True
        )
        thread.start()
        try:
            while not self._outcome.done():
                with suppress(Empty):
                    self._jobs.get(timeout=_SECONDS_BETWEEN_TICKS)()
                tick()
        except BaseException:  # Ctrl-C
            try:
                self._interrupt_and_wait()
            except KeyboardInterrupt:
                self._interrupt_and_wait()
            raise
        thread.join()
        return result_of(self._outcome.result())  # type: ignore[no-any-return]

    async def _main(self, work: Callable[[], Awaitable[Any]]) -> None:
        async def within_block() -> Any:
            async with self._runtime:
                return await work()

        self._loop.set_result(asyncio.get_running_loop())
        self._outcome.set_result(await outcome_of(within_block()))
        self._jobs.put(object)

    def _interrupt_and_wait(self) -> None:
        with suppress(RuntimeError):
            self._loop.result().call_soon_threadsafe(self._interrupt)
        self._outcome.result()

    def _interrupt(self) -> None:
        for live in self._runtime._host.runs:
            live.interrupt(signal.SIGINT, self._grace, "interrupt it again")
