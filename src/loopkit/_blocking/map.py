"""`map`: a function for each item, in one line."""

from collections.abc import Awaitable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, Unpack, overload

from loopkit._blocking.waiting import Waiter
from loopkit._concurrency.channel import Channel
from loopkit._language.errors import InputError, InvalidError
from loopkit._language.results import Results
from loopkit._runtime.arguments import AnyPath, AnyPipeline, read_grace
from loopkit._runtime.functions import Frame, Function, Item, ItemsOf, Output
from loopkit._runtime.keys import GapKeys, RunKeys, WholeKeys
from loopkit._runtime.map import name_of
from loopkit._runtime.runtime import Runtime
from loopkit._runtime.step import current_calls
from loopkit._store.cache import CACHE_FILE, Cache
from loopkit._store.state import default_state
from loopkit._work.options import DEFAULT_GRACE


class _OwnKeys(WholeKeys, RunKeys, total=False):
    progress: bool
    grace: float
    project: AnyPath | None
    plugins: Iterable[object]
    state_dir: AnyPath | None
    limits: Mapping[str, Mapping[str, Any]] | None


class _Keys(_OwnKeys, total=False):
    on_error: Literal["stop", "finish"]


class _KeysWithGaps(_OwnKeys, GapKeys, total=False):
    pass


@overload
def map(
    function: Function[dict[str, Any], Any], items: Frame, **keys: Unpack[_KeysWithGaps]
) -> list[Any]: ...
@overload
def map(
    function: Function[Item, Awaitable[Output]], items: ItemsOf[Item], **keys: Unpack[_Keys]
) -> list[Output]: ...
@overload
def map(
    function: Function[Item, Output], items: ItemsOf[Item], **keys: Unpack[_Keys]
) -> list[Output]: ...
@overload
def map(
    function: Function[Item, Awaitable[Output]], items: ItemsOf[Item], **keys: Unpack[_KeysWithGaps]
) -> list[Output | None]: ...
@overload
def map(
    function: Function[Item, Output], items: ItemsOf[Item], **keys: Unpack[_KeysWithGaps]
) -> list[Output | None]: ...
@overload
def map(
    function: Function[list[Item], Any],
    items: ItemsOf[Item] | Frame,
    *,
    batch: int,
    **keys: Unpack[_KeysWithGaps],
) -> list[Any]: ...
@overload
def map(
    function: AnyPipeline,
    items: ItemsOf[Any] | Frame,
    *,
    batch: int | None = None,
    **keys: Unpack[_KeysWithGaps],
) -> list[Any]: ...
def map(function: Any, items: Any, **keys: Any) -> list[Any]:
    """Call a function with each item, and return the outputs in the order of the items.

    It takes the keys of `Runtime.map` and the arguments of `Runtime`. An item that is skipped, or
    whose failure is let pass, gives None, and a loop that fails raises `RunFailed`. With `run_id`
    or `cache`, the state is kept in the project's `.loopkit`. A terminal or a notebook shows a
    bar, unless `progress` is false. At an interrupt, the calls in flight get `grace` seconds.
    """
    from loopkit._blocking.display import Display

    project, state = keys.pop("project", None), keys.pop("state_dir", None)
    is_kept = state is not None or keys.get("run_id") is not None or bool(keys.get("cache"))
    state = Path(state or default_state(folder=project and Path(project))).absolute()
    is_typed = is_kept and callable(function) and not keys.get("creates")
    typed = _results_of(function) if is_typed else None
    around = None if is_kept or project or keys.get("limits") else current_calls()
    display = Display(keys.pop("progress", True))
    runtime = Runtime(
        project,
        plugins=keys.pop("plugins", ()),
        state_dir=state if is_kept else None,
        on_event=display.listeners,
        limits=keys.pop("limits", None),
    )
    # A step may ask for the cache, though the map does not.
    runtime._host.cache = Cache(state / CACHE_FILE)
    waiter = Waiter(runtime, read_grace(keys.pop("grace", DEFAULT_GRACE)))
    is_batched = bool(keys.get("batch"))
    items = waiter.draw(items) if isinstance(items, Iterator) else items

    async def outputs() -> list[Any]:
        found: list[Any] = []
        async with runtime._map(function, items, keys, Channel(), typed, around) as rows:
            async for row in rows:
                found += [None] * (row["index"] - len(found))
                if row["status"] == "success":
                    output = row["output"]
                    found[row["index"] - 1] = typed.rebuild(output, is_batched) if typed else output
        return found

    with closing(display):
        found = waiter.wait(outputs, display.tick)
    display.tell_of_failures()
    return found


def _results_of(function: Any) -> Results:
    try:
        return Results(function, f"the function '{name_of(function).partition(':')[2]}'")
    except InputError as error:
        raise InvalidError(str(error)) from None
