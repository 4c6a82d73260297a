"""`step`: makes each call of a function a part of the run that it happens in."""

import asyncio
import functools
import inspect
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from loopkit._calls.caller import CALLER
from loopkit._concurrency.crossing import from_thread, on_loop, without_waiting
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._kernel.nested import NestedCalls
from loopkit._language.errors import InputError
from loopkit._runtime.keys import StepKeys
from loopkit._runtime.step_function import Calls, StepFunction
from loopkit._store.code import ALSO_COUNTS

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPENING = threading.Lock()


@overload
def step(function: _Function, /, **keys: Unpack[StepKeys]) -> _Function: ...
@overload
def step(**keys: Unpack[StepKeys]) -> Callable[[_Function], _Function]: ...
def step(function: Any = None, /, **keys: Any) -> Any:
    """Mark a plain or async function, so that no finished call of it is paid for twice.

    Called within an item or an action, its result is journaled before it returns, and a resume or
    a retry of the caller gets that back. A call is known by its name, its arguments other than
    those in `ignore`, and which of its equals it is. Outside a run it is an ordinary call.
    """
    if function is None:
        return partial(step, **keys)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(step(function.__func__, **keys))
    marked = StepFunction(function, keys)

    async def awaited(*positional: Any, **named: Any) -> Any:
        if (calls := current_calls()) is None:
            return await function(*positional, **named)
        results, request = marked.results, marked.request(calls, positional, named)
        work = partial(marked.awaited, positional, named)
        if threading.get_ident() == calls.thread:
            request.work = work
            return results.rebuild(await calls.call(request))
        loop = asyncio.get_running_loop()
        request.work = lambda: on_loop(loop, work())
        return results.rebuild(await on_loop(calls.loop, calls.call(request)))

    def called(*positional: Any, **named: Any) -> Any:
        if (calls := current_calls()) is None:
            return function(*positional, **named)
        if marked.may_be_async and asyncio._get_running_loop():  # It could not be run here.
            return awaited(*positional, **named)
        results, request = marked.results, marked.request(calls, positional, named)
        work = partial(marked.called, positional, named)

        async def work_on(thread: Thread) -> Any:
            # The caller's thread may own its arguments, but cannot be abandoned at a timeout.
            result = await (to_thread if "timeout" in marked.keys else thread.call)(work)
            return await result if inspect.isawaitable(result) else result

        def call_on(thread: Thread) -> Any:
            request.work = partial(work_on, thread)
            return calls.call(request)

        if threading.get_ident() != calls.thread:
            return results.rebuild(from_thread(calls.loop, call_on))
        refusal = partial(_cannot_wait, marked.name)
        if not marked.keys.keys().isdisjoint(("timeout", "rate", "limit")):
            raise refusal()
        request.work, request.holds_event_loop = partial(_at_once, work), True
        return results.rebuild(without_waiting(calls.call(request), refusal))

    wrapper = functools.wraps(function)(awaited if marked.is_async else called)
    setattr(wrapper, ALSO_COUNTS, [marked.version])
    return wrapper


def current_calls() -> Calls | None:
    """Returns None outside a run. A dry run has nothing to keep, and no limits."""
    if (caller := CALLER.get()) is None or caller.has_returned:
        return None
    if caller.steps is None and not (options := caller.attempt.run.options).is_dry:
        # Only a retry of its own could get back what a map without a journal has.
        if options.around and not caller.attempt.scope.is_retried:
            return options.around  # type: ignore[no-any-return]
        with _OPENING:
            caller.steps = caller.steps or NestedCalls(caller)
    return caller.steps  # type: ignore[no-any-return]


async def _at_once(work: Callable[[], Any]) -> Any:
    return work()


def _cannot_wait(name: str) -> Exception:
    return InputError(
        f"the step '{name}' is a plain function, and cannot wait for a limit or a timeout while "
        f"async code calls it. Make it async, or call it as: await loopkit.to_thread({name}, …)"
    )
