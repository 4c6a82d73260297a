"""Runs a coroutine of one event loop for code that cannot simply await it."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from loopkit._concurrency.threads import Thread

_Result = TypeVar("_Result")
Work = Coroutine[Any, Any, _Result]
Outcome = tuple[Any, BaseException | None]
"""A result or an exception. A future would replace some exceptions with others."""


async def outcome_of(work: Work[Any]) -> Outcome:
    try:
        return await work, None
    except GeneratorExit:
        raise
    except BaseException as error:
        return None, error


def result_of(outcome: Outcome) -> Any:
    result, error = outcome
    if error is not None:
        raise error
    return result


def _submit(loop: asyncio.AbstractEventLoop, work: Work[Any]) -> Future[Outcome]:
    try:
        return asyncio.run_coroutine_threadsafe(both := outcome_of(work), loop)
    except RuntimeError:  # The event loop has ended.
        both.close()
        work.close()
        raise asyncio.CancelledError from None


async def on_loop(loop: asyncio.AbstractEventLoop, work: Work[_Result]) -> _Result:
    """Await work that must run on another event loop."""
    return result_of(await asyncio.wrap_future(_submit(loop, work)))  # type: ignore[no-any-return]


def from_thread(
    loop: asyncio.AbstractEventLoop, work: Callable[[Thread], Work[_Result]]
) -> _Result:
    """Block until some work has ended on an event loop. It can have calls made on this thread."""
    here = Thread(is_new=False)
    future = _submit(loop, work(here))
    future.add_done_callback(lambda _: here.close())
    here.serve()
    if future.cancelled():
        raise asyncio.CancelledError
    return result_of(future.result())  # type: ignore[no-any-return]


def without_waiting(work: Work[_Result], refusal: Callable[[], Exception]) -> _Result:
    """Run work to its end from within the event loop. Where it would wait, `refusal` is raised."""
    try:
        awaited = work.send(None)
        while True:
            if awaited is None:
                awaited = work.send(None)
            else:
                awaited._asyncio_future_blocking = False
                awaited = work.throw(refusal())
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
