"""Runs an action without a pipeline, for the tests of a plugin."""

import functools
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

import attrs

from loopkit._language.actions import Source, action_of
from loopkit._language.errors import ActionError
from loopkit._language.policy import default_policy
from loopkit._language.reader import literal
from loopkit._language.rules import to_items
from loopkit._language.signature import signature_of
from loopkit._runtime.runtime import Runtime

__all__ = ["call"]

_EMPTY_BODY = {"steps": [], "pause": 0, "rate": "1000000/s", "backend": "local"}


async def call(function: Callable[..., Any], /, **params: Any) -> Any:
    """Call an action as a step would, and give its data; or give a loop action's items, as a list.

    The params are converted and checked as in a pipeline, and a wrong one raises `PipelineError`.
    `ctx` is that of a run in the working directory's project, whose records are then deleted.
    Unless the action has a param of that name, `vars` gives the run's variables, and `settings`
    a mapping for each `[plugin.NAME]`.
    Whatever the action raises is raised, and a result or an item that a run would refuse raises
    `ActionError`.
    """
    action = action_of(function)
    if action is None:
        raise TypeError(f"{function!r} is not marked with @loopkit.action or @loopkit.loop_action")
    default_policy(action.defaults)
    own = {name.removesuffix("_") for name in signature_of(function).parameters}
    given = {it: params.pop(it) for it in ("vars", "settings") if it in params.keys() - own}
    variables, settings = given.get("vars", {}), given.get("settings", {})
    watcher = _Watcher(action.is_loop)
    step = {
        "name": "call",
        "action": attrs.evolve(action, function=watcher.wrap(function), body_param=None),
        "params": {name.removesuffix("_"): literal(value) for name, value in params.items()},
        **(_EMPTY_BODY if action.is_loop else {}),
    }
    async with Runtime() as runtime:
        runtime._host.projects.settings = dict(settings)
        runtime._host.projects.registry(runtime._host.projects.root).stray_settings.clear()
        pipeline = {"vars": dict.fromkeys(variables), "steps": [step]}
        result = await runtime.run(pipeline, vars=variables)
    if result.status != "success":
        raise watcher.raised or ActionError(result.error or "", retry=False)
    return watcher.items if action.is_loop else result.steps["call"].data


class _Watcher:
    """Notes an action's exception and items, and leaves it to the run where its code runs."""

    def __init__(self, is_loop: bool) -> None:
        self.raised: Exception | None = None
        self.items: list[Any] = []
        self._is_loop = is_loop

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def called(**arguments: Any) -> Any:
            with self._noting():
                result = function(**arguments)
            return self._awaited(result) if inspect.isawaitable(result) else self._watched(result)

        async def called_on_loop(**arguments: Any) -> Any:
            return await called(**arguments)

        is_async = inspect.iscoroutinefunction(function)
        return functools.wraps(function)(called_on_loop if is_async else called)

    async def _awaited(self, awaitable: Any) -> Any:
        with self._noting():
            result = await awaitable
        return self._watched(result)

    def _watched(self, result: Any) -> Any:
        if not self._is_loop:
            return result
        source = result if isinstance(result, Source) else Source(result)
        try:
            items = to_items(source.items)
        except ValueError:  # The run says what is wrong with them.
            return result
        total = len(items) if source.total is None and isinstance(items, Sized) else source.total
        is_async = isinstance(items, AsyncIterable)
        drawn = self._drawn_async(items) if is_async else self._drawn(items)
        return attrs.evolve(source, items=drawn, total=total)

    def _drawn(self, items: Iterable[Any]) -> Iterator[Any]:
        with self._noting():
            for item in items:
                self.items.append(item)
                yield item

    async def _drawn_async(self, items: AsyncIterable[Any]) -> AsyncIterator[Any]:
        with self._noting():
            async for item in items:
                self.items.append(item)
                yield item

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.raised = error
            raise
