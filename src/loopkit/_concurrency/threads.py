"""Blocking calls, off the event loop.

The threads are daemons, unlike asyncio's and anyio's, so one that is stuck holds up no exit.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar, TypeVarTuple

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class Thread:
    """Makes calls one after another, so that they may share what belongs to one thread.

    Unless it `is_new`, that is the thread which calls `serve`.
    """

    def __init__(self, is_new: bool = True) -> None:
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        if is_new:
            threading.Thread(target=self.serve, name="loopkit", daemon=True).start()

    async def call(self, function: Callable[[], _Result]) -> _Result:
        outcome = asyncio.get_running_loop().create_future()
        self._calls.put(partial(copy_context().run, _call, function, outcome))
        result, error = await outcome
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self, last: Callable[[], object] = object) -> None:
        """End the thread, once it has made its calls and then `last`."""
        self._calls.put(last)
        self._calls.put(None)

    def serve(self) -> None:
        while call := self._calls.get():
            call()
            del call


def _call(function: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
    if outcome.cancelled():
        return
    try:
        pair: tuple[Any, BaseException | None] = function(), None
    except BaseException as error:
        pair = None, error
    with suppress(RuntimeError):  # The event loop has ended, and no one is waiting.
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, pair)


def _settle(outcome: asyncio.Future[Any], pair: object) -> None:
    if not outcome.done():
        outcome.set_result(pair)


class _Spares(list[Thread]):
    is_open = True


_spares: ContextVar[_Spares | None] = ContextVar("spare threads", default=None)


@contextmanager
def reusing_threads() -> Iterator[None]:
    """Keep threads for the next call, in this task and those that it starts."""
    _spares.set(spares := _Spares())
    try:
        yield
    finally:
        spares.is_open = False
        while spares:
            spares.pop().close()


class Abandoned(list[asyncio.Future[Any]]):
    """Within `with`, this gets a future for each abandoned call, which is done when it ends."""

    def __enter__(self) -> Self:
        self._token = _abandoned.set((*_abandoned.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # The garbage collector closes a coroutine in another context.
            _abandoned.reset(self._token)


_abandoned: ContextVar[tuple[Abandoned, ...]] = ContextVar("abandoned calls", default=())


async def to_thread(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Call a blocking function on a thread, however many are busy already.

    A call that is cancelled is abandoned: its thread runs on, and its result is dropped.
    """
    spares = _spares.get()
    thread = spares.pop() if spares else Thread()
    last: Callable[[], object] = object
    try:
        return await thread.call(partial(function, *arguments))
    except asyncio.CancelledError:
        spares, ended = None, asyncio.get_running_loop().create_future()
        last = partial(_call, object, ended)
        for calls in _abandoned.get():
            calls.append(ended)
        raise
    finally:
        if spares is not None and spares.is_open:
            spares.append(thread)
        else:
            thread.close(last)
