"""A loop's two ends: its source, be it a value, a query or a loop action, and its data."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sized
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

import attrs

from loopkit._concurrency.drawing import InTask, OnThread
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._kernel.actions import call_action
from loopkit._kernel.attempt import Attempt, scalars_in
from loopkit._kernel.context import Context
from loopkit._kernel.dry_run import evaluate_arguments
from loopkit._kernel.scope import Scope
from loopkit._kernel.variables import learn_cells
from loopkit._language.actions import Source
from loopkit._language.plan import Call, Loop
from loopkit._language.reader import invalid_value
from loopkit._language.rules import to_items
from loopkit._language.table import Table
from loopkit._store.loop_entry import LoopEntry


class OpenSource(NamedTuple):
    #: With its `total`, if it has one.
    source: Source
    drawer: Iterator[Any] | OnThread | InTask
    #: Returns the same items once more, if that is safe.
    again: Callable[[], Awaitable[Iterable[Any]]] | None
    #: Whether the items of an earlier process stay, though the source may have lost them.
    keeps_old_items: bool


async def open_source(
    loop: Loop, attempt: Attempt, entry: LoopEntry, exits: AsyncExitStack
) -> OpenSource:
    shared, call, thread = attempt.scope.owner.shared.keys(), loop.source, None
    names = attempt.first_seen(
        entry, shared if "vars" in loop.uses.names else shared & loop.uses.names
    )
    if isinstance(call, Call) and loop.adapt:
        is_unchanged = entry.is_unchanged("source", loop.source_digest)
        given = loop.adapt(await _query(call, loop, attempt, entry, names, is_unchanged))
    else:
        if isinstance(call, Call) and not call.signature.is_async:
            exits.callback((thread := Thread()).close)
        given, arguments = await _evaluate(loop, attempt, names, thread)
        inputs = arguments if loop.is_live else _volatile_inputs(loop, names, given)
        is_unchanged = inputs is not None and entry.is_unchanged(
            "source", entry.journal.fingerprint([loop.source_digest, inputs])
        )
    source = given if isinstance(given, Source) else Source(given)
    try:
        items = to_items(source.items)
    except ValueError as error:
        raise invalid_value("the loop's items", source.items, error) from None
    is_reiterable = isinstance(items, list | tuple | range | Table)

    async def again() -> Iterable[Any]:
        anew = items if is_reiterable else (await _evaluate(loop, attempt, names, None))[0]
        return to_items(anew.items if isinstance(anew, Source) else anew)  # type: ignore[no-any-return]

    drawer: Iterator[Any] | OnThread | InTask
    try:
        if source.total is None and isinstance(items, Sized):
            source = attrs.evolve(source, total=len(items))
        if isinstance(items, AsyncIterable):
            # What a caller of `map` gave is the caller's to close.
            drawer = InTask(aiter(items), is_own=isinstance(call, Call))
        else:
            drawer = (
                OnThread(items, thread) if thread and isinstance(items, Iterator) else iter(items)
            )
    except Exception as error:
        raise attempt.failure(error) from None
    if isinstance(drawer, OnThread | InTask):
        exits.push_async_callback(_close, drawer, attempt)
    can_repeat = is_reiterable or (loop.is_repeatable and isinstance(drawer, Iterator))
    keeps_old_items = is_unchanged and not attempt.step.reread
    return OpenSource(source, drawer, again if can_repeat else None, keeps_old_items)


async def _evaluate(
    loop: Loop, attempt: Attempt, names: Scope, thread: Thread | None
) -> tuple[Any, dict[str, Any]]:
    """Return what the source gives, and the arguments of its action."""
    if not isinstance(loop.source, Call):
        return loop.source(names), {}
    arguments = evaluate_arguments(loop.source, names, attempt)
    return await call_action(loop.source, None, attempt, arguments.copy(), thread), arguments


def _volatile_inputs(loop: Loop, names: Scope, given: Any) -> Any:
    """Return what an expression reads, if it also looks at the world and its value is not kept."""
    uses, rereads = loop.uses, names.owner.pipeline.rereads(loop.uses.steps)
    is_stream = given.total is None if isinstance(given, Source) else isinstance(given, Iterator)
    if uses.is_volatile and "iteration" not in uses.names and (rereads or is_stream):
        data = [names.steps[name]["data"] for name in sorted(rereads & names.steps.keys())]
        return [scalars_in(names, uses.names), data]
    return None


async def _query(
    call: Call, loop: Loop, attempt: Attempt, entry: LoopEntry, names: Scope, is_unchanged: bool
) -> Any:
    """A query's result stays as it first was, unless it held secrets, which are not stored."""
    assert loop.adapt is not None
    if is_unchanged and (rows := entry.stored_query()) is not None:
        return rows
    run = attempt.run
    rows = await call_action(call, None, attempt, evaluate_arguments(call, names, attempt))
    if paths := run.secret_cells.in_item(attempt.step, names.owner.pipeline):
        await to_thread(learn_cells, paths, loop.adapt(rows), run)
    return await entry.keep_query(rows)


async def _close(drawer: OnThread | InTask, attempt: Attempt) -> None:
    try:
        await drawer.close()
    except Exception as error:
        raise attempt.failure(error) from None


async def reshape(loop: Loop, attempt: Attempt, entry: LoopEntry) -> None:
    """Let a loop action make the step's data from the result table."""
    if isinstance(loop.source, Call) and (make := loop.source.action.reshape):
        result, codec = entry.result, entry.journal.codec
        arguments = Context(attempt, None), result["data"], result["counts"]["total"]
        await attempt.checkpoint()
        try:
            result["data"] = await to_thread(lambda: codec.store(make(*arguments)))
        except Exception as error:
            raise attempt.failure(error) from None
        entry.keep_data(codec.pack(result["data"]))
