"""Runs an action without a pipeline, for the tests of a plugin."""

import functools
import inspect
from collections.abc import AsyncIterable, Callable
from typing import Any

from loopkit._kernel.threads import to_thread
from loopkit._language.actions import Action, Source, action_of
from loopkit._language.errors import ActionError
from loopkit._language.policy import default_policy
from loopkit._language.reading import literal
from loopkit._language.rules import to_items
from loopkit._runtime.runtime import Runtime

__all__ = ["call"]


async def call(function: Callable[..., Any], /, **params: Any) -> Any:
    """Call an action as a step would, and give its data; or give a loop action's items, as a list.

    The params are converted and checked as in a pipeline, and a wrong one raises `PipelineError`.
    `ctx` is that of a run in the working directory's project, whose records are then deleted.
    Whatever the action raises is raised.
    """
    action = action_of(function)
    if action is None:
        raise TypeError(f"{function!r} is not marked with @loopkit.action or @loopkit.loop_action")
    default_policy(action.defaults)
    raised: list[Exception] = []
    items: list[Any] = []

    @functools.wraps(function)
    async def watched(**arguments: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(function):
                result = await function(**arguments)
            else:
                result = await to_thread(functools.partial(function, **arguments))
            return items.extend(await _drawn(result)) if action.is_loop else result
        except Exception as error:
            raised.append(error)
            raise

    step = {
        "name": "call",
        "action": Action(action.name, watched, runs_child=action.runs_child, check=action.check),
        "params": {name.removesuffix("_"): literal(value) for name, value in params.items()},
    }
    async with Runtime() as runtime:
        result = await runtime.run({"steps": [step]})
    if result.status != "success":
        raise raised[0] if raised else ActionError(result.error or "", retry=False)
    return items if action.is_loop else result.steps["call"].data


async def _drawn(given: Any) -> list[Any]:
    items = to_items(given.items if isinstance(given, Source) else given)
    return [item async for item in items] if isinstance(items, AsyncIterable) else list(items)
