"""The one-step pipelines behind `map`: they run a function or a pipeline once for each item."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sized
from functools import partial
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._language.actions import Action, Iteration, Source
from loopkit._language.errors import InputError, describe, suggest
from loopkit._language.loader import WRAPPED
from loopkit._language.policy import ITEM_CONDITIONS, LOOP_KEYS
from loopkit._language.reader import Expr
from loopkit._language.rules import to_items
from loopkit._language.signature import parameters_of

Items = Iterable[Any] | AsyncIterable[Any]

_KEYS = (*LOOP_KEYS, "fail_when")


def over_function(function: Callable[..., Any], items: Items, keys: Mapping[str, Any]) -> Any:
    is_async, wants_context = inspect.iscoroutinefunction(function), _takes_context(function)

    async def call(item: Any) -> Any:
        return await function(item)

    async def call_any(ctx: Any, item: Any) -> Any:
        bound = partial(function, item, **{"ctx": ctx} if wants_context else {})
        result = bound() if is_async else await to_thread(bound)
        return await result if inspect.isawaitable(result) else result

    step = {
        "action": Action("map", call if is_async and not wants_context else call_any),
        "params": {"item": Expr(_item)},
        "loop": Expr(lambda _: items),
        "pause": 0,
    }
    return _pipeline(step, keys)


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def _takes_context(function: Callable[..., Any]) -> bool:
    try:
        return "ctx" in list(parameters_of(function))[1:]
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return False


def over_pipeline(items: Items, keys: Mapping[str, Any]) -> Any:
    def row(item: Any) -> Iteration:
        return Iteration(item, {"row": item, **item} if isinstance(item, Mapping) else None)

    async def rows() -> Source:
        if isinstance(items, str | bytes | Mapping):
            raise InputError("map takes an iterable of rows, not one row or text.")
        source = to_items(items)
        total = len(source) if isinstance(source, Sized) else None
        if isinstance(source, AsyncIterable):
            return Source((row(item) async for item in source), total=total)
        return Source(map(row, source), total=total)

    step = {"action": Action("map", rows, is_loop=True), "params": {"pipeline": WRAPPED}}
    return _pipeline(step, keys)


def _pipeline(step: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    for spelt, value in keys.items():
        if (key := spelt.removesuffix("_")) not in _KEYS:
            raise TypeError(f"map() has no key '{spelt}'.{suggest(key, _KEYS)}")
        if callable(value) and key in (*ITEM_CONDITIONS, "key", "fail_when"):
            value = _applied(key, value)
        if value is not None:
            step[key] = value
    return {"steps": [{"name": "map", **step}]}


def _item(scope: Any) -> Any:
    return scope.item.value


def _applied(key: str, function: Callable[[Any], Any]) -> Expr:
    """A condition that is a function is judged by Python's truth, so the text "no" is true."""

    async def evaluate(scope: Any) -> Any:
        try:
            is_of_output = key in ("until", "fail_when")
            answer = function(scope.lookup("output") if is_of_output else _item(scope))
            answer = await answer if inspect.isawaitable(answer) else answer
            return answer if key == "key" else bool(answer)
        except Exception as error:
            raise InputError(f"{key} raised {describe(error)}", retry=True) from None

    return Expr(evaluate)
