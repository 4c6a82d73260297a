"""`map`: the one-step pipelines that run a function or a pipeline for each item."""

import inspect
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sized
from functools import cache, partial
from pathlib import Path
from typing import Any

from loopkit._calls.context import Context
from loopkit._concurrency.threads import to_thread
from loopkit._language.actions import Action, Iteration, Source
from loopkit._language.errors import ActionError, InputError, describe, standing_for, suggest
from loopkit._language.loader import WRAPPED
from loopkit._language.plain import frame_rows, is_instance
from loopkit._language.policy import ITEM_CONDITIONS, LOOP_KEYS
from loopkit._language.reader import Expr
from loopkit._language.results import Results
from loopkit._language.reuse import TARGET
from loopkit._language.rules import to_items
from loopkit._language.signature import item_parameter, signature_of
from loopkit._language.table import Table
from loopkit._store.bytecode import keys_read

Items = Iterable[Any] | AsyncIterable[Any]

MAP_STEP = "map"

_FRAMES = ("pandas", "polars")
_KEYS = (*LOOP_KEYS, "fail_when", "spend", "rerun", "cache", "creates", "retry_on", "in")


class _AsTheyAre:
    """Stands in for `Results`, where outputs are not rebuilt."""

    def keep(self, value: Any) -> Any:
        return value

    def rebuild(self, data: Any, is_entry: bool = False) -> Any:
        return data


def over_function(
    function: Callable[..., Any],
    items: Callable[[], Items],
    keys: Mapping[str, Any],
    typed: Results | None = None,
) -> Any:
    is_async, (before, after) = inspect.iscoroutinefunction(function), _beside_item(function)
    wants_context = "ctx" in before + after
    wants_target = bool(keys.get("creates")) and TARGET in after
    results, is_batched = typed or _AsTheyAre(), bool(keys.get("batch"))
    is_in_process = _is_in_process(function, keys.get("in_", keys.get("in")), wants_context)

    async def call(item: Any) -> Any:
        return await function(item)

    async def call_any(ctx: Any, item: Any, target: Any = None) -> Any:
        given, more = (ctx, item) if before else (item,), {"ctx": ctx} if "ctx" in after else {}
        bound = partial(function, *given, **more, **{TARGET: Path(target)} if target else {})
        if is_in_process:
            result = await _call_in_process(ctx, bound)
        else:
            result = bound() if is_async else await to_thread(bound)
            result = await result if inspect.isawaitable(result) else result
        return results.keep(_as_entries(result) if is_batched else result)

    is_bare = is_async and not (
        wants_context or wants_target or is_in_process or typed or is_batched
    )
    step = {
        "action": Action(name_of(function), call if is_bare else call_any),
        "params": {
            "item": Expr(_item if is_batched else _argument(function, items)),
            **({TARGET: "{{ target }}"} if wants_target else {}),
        },
        "loop": Expr(lambda _: items()),
        "pause": 0,
    }
    keys = {key: it for key, it in keys.items() if key not in ("in", "in_")}
    name = keys.get("as_") or keys.get("as") or "item"
    if isinstance(column := keys.get("key"), str) and column.isidentifier() and column != name:
        keys["key"] = f"{name}.{column}"
    return _pipeline(step, keys, results)


def _argument(function: Any, items: Callable[[], Items]) -> Callable[[Any], Any]:
    """Of a DataFrame's row, a function gets only the cells that it is known to read.

    The column that is made of its outputs would else make each row another call.
    """
    code, item = getattr(function, "__code__", None), item_parameter(function)
    if not (code and item) or (keys := keys_read(code, item.name)) is None:
        return _item
    is_frame = cache(lambda: any(is_instance(items(), it, "DataFrame") for it in _FRAMES))

    def cells(scope: Any) -> Any:
        row = scope.item.value
        return {key: row[key] for key in keys if key in row} if is_frame() else row

    return cells


def _as_entries(output: Any) -> Any:
    """An array or a frame has an entry for each item of a batch, as a list has."""
    is_array = is_instance(output, "numpy", "ndarray") and output.ndim
    if is_array or is_instance(output, "pandas", "Series") or isinstance(output, Iterator):
        return [*output]
    return output if (rows := frame_rows(output)) is None else [*rows]


def _is_in_process(function: Callable[..., Any], place: Any, wants_context: bool) -> bool:
    if place not in (None, "thread", "process"):
        raise TypeError(f"map() takes 'thread' or 'process' for in_, not {place!r}.")
    if place == "process" and wants_context:
        raise TypeError("map() cannot give ctx to a function in another process.")
    if place == "process" and "<" in (name := name_of(function)):
        raise TypeError(
            f"map() cannot send {name} to another process. Define it with def, at the top level of "
            "a module."
        )
    return bool(place == "process")


async def _call_in_process(ctx: Context, bound: Callable[[], Any]) -> Any:
    python_call = ctx._run.loader.catalog.action("python.call").function
    return await python_call(ctx, f"{__name__}:apply", {"bound": bound}, "process")


def apply(bound: Callable[[], Any]) -> Any:
    return bound()


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}:{named.__qualname__}"


def _beside_item(function: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Return the names of the arguments before the item, and of those after it."""
    if (item := item_parameter(function)) is None:
        return [], []
    names = [*signature_of(function).parameters]
    place = names.index(item.name)
    return names[:place], names[place + 1 :]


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
        if isinstance(source, list | tuple | range | Table):  # A resume may go over these twice.
            return Source(Table(lambda: map(row, source), length=total))
        return Source(map(row, source), total=total)

    action = Action("map", rows, is_loop=True, reread=True)
    step = {"action": action, "params": {"pipeline": WRAPPED}}
    return _pipeline(step, keys, _AsTheyAre())


def _pipeline(
    step: dict[str, Any], keys: Mapping[str, Any], results: Results | _AsTheyAre
) -> dict[str, Any]:
    for spelt, value in keys.items():
        if (key := spelt.removesuffix("_")) not in _KEYS:
            raise TypeError(f"map() has no key '{spelt}'.{suggest(key, _KEYS)}")
        if key == "in":
            raise TypeError("map() takes in_ only with a function.")
        if key == "retry_on":  # No pipeline can spell it, so its request has it.
            continue
        if callable(value) and key in (*ITEM_CONDITIONS, "key", "fail_when", "spend"):
            is_entry = key == "until" and bool(keys.get("batch"))
            value = _applied(key, value, partial(results.rebuild, is_entry=is_entry))
        elif key in ("creates", "limit", "cost") or (key == "cache" and isinstance(value, Mapping)):
            value = _of_item(key, value)
        if value is not None:
            step[key] = value
    return {"steps": [{"name": MAP_STEP, **step}]}


def _item(scope: Any) -> Any:
    return scope.item.value


def _of_item(key: str, value: Any) -> Any:
    """Let a function of the item stand for a path or a value."""
    if isinstance(value, Mapping) and key == "cache":
        ignored = value.get("ignore") or ()
        if "item" in ([ignored] if isinstance(ignored, str) else ignored):
            raise TypeError("map() cannot ignore the whole item, or all calls would be equal.")
        return {name.removesuffix("_"): _of_item(name, it) for name, it in value.items()}
    if not callable(value):
        return value
    if inspect.iscoroutinefunction(value):
        raise TypeError(f"map() takes a plain function for {key}, not an async one.")

    def evaluate(scope: Any) -> Any:
        try:
            return value(_item(scope))
        except Exception as error:
            raise _key_failure(key, error) from None

    return Expr(evaluate)


def _applied(key: str, function: Callable[[Any], Any], rebuilt: Callable[[Any], Any]) -> Expr:
    """A condition that is a function is judged by Python's truth, so the text "no" is true."""

    async def evaluate(scope: Any) -> Any:
        try:
            is_of_output = key in ("until", "fail_when", "spend")
            answer = function(rebuilt(scope.lookup("output")) if is_of_output else _item(scope))
            answer = await answer if inspect.isawaitable(answer) else answer
            return answer if key in ("key", "spend") else bool(answer)
        except Exception as error:
            raise _key_failure(key, error) from None

    return Expr(evaluate)


def _key_failure(key: str, error: Exception) -> ActionError:
    return standing_for(error, InputError(f"{key} raised {describe(error)}", retry=True))
