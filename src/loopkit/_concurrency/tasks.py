"""What asyncio's tasks need added: a wait that outlasts a cancellation, and contexts of items."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class _Wait(asyncio.Future[None]):
    """Tells of its task's cancellation at once, before any other task has had a turn."""

    on_cancel: Callable[[], object]

    def cancel(self, msg: Any = None) -> bool:
        if is_cancelled := super().cancel(msg):
            self.on_cancel()
        return is_cancelled

    def end(self, _: object) -> None:
        if not self.done():
            self.set_result(None)


async def wait_shielded(
    task: asyncio.Task[_Result], on_cancel: Callable[[], object] = object
) -> _Result:
    """Await a task that must not be cut short. A cancellation is raised once it has ended."""
    wait = _Wait()
    wait.on_cancel = on_cancel
    task.add_done_callback(wait.end)
    try:
        await wait
    except asyncio.CancelledError:
        from anyio import CancelScope

        if not wait.cancelled():
            on_cancel()
        # A host that uses anyio would otherwise cancel this wait again in every turn.
        with CancelScope(shield=True):
            while not task.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # The cancellation takes its place, and asyncio need not report it.
        raise
    return task.result()


@types.coroutine
def in_context(context: Context, work: Awaitable[_Result]) -> Generator[Any, Any, _Result]:
    """Await work with these context variables, at a small part of the cost of a task."""
    # `next` ends without raising `StopIteration`, which would cost more than all the rest.
    result: list[_Result] = []
    steps = _keeping(result, work)
    awaited = context.run(next, steps, None)
    while not result:
        thrown = None
        try:
            yield awaited
        except BaseException as error:
            thrown = error
        if thrown is None:
            awaited = context.run(next, steps, None)
        else:
            with suppress(StopIteration):
                awaited = context.run(steps.throw, thrown)
    return result[0]


@types.coroutine
def _keeping(result: list[Any], work: Any) -> Generator[Any, Any, None]:
    result.append((yield from work))


@types.coroutine
def next_turn() -> Generator[None, None, None]:
    """As `asyncio.sleep(0)`, at half its cost."""
    yield
