"""A loop's two ends: its source, be it a value, a query or a loop action, and its data."""

from collections.abc import AsyncIterable, Iterator, Sized
from contextlib import AsyncExitStack
from typing import Any

import attrs

from loopkit._concurrency.drawing import InTask, OnThread
from loopkit._concurrency.threads import Thread, to_thread
from loopkit._kernel import attempts, context, variables
from loopkit._kernel.scope import Instance, LoopResult, Scope
from loopkit._language.actions import Source
from loopkit._language.errors import InputError
from loopkit._language.plan import Call, Loop, Step
from loopkit._language.policy import Policy
from loopkit._language.reader import invalid_value
from loopkit._language.rules import to_items
from loopkit._store.rows import StepRow


async def open_source(
    loop: Loop, step: Step, scope: Scope, row: StepRow, exits: AsyncExitStack
) -> tuple[Source, Iterator[Any] | OnThread | InTask]:
    """Return a source with its `total` if it has one, and what its items are drawn from."""
    call, thread = loop.source, None
    if not isinstance(call, Call):
        given = call(scope)
    elif loop.adapt:
        given = loop.adapt(await _query(call, loop, step, scope, row))
    else:
        if not call.signature.is_async:
            thread = Thread()
            exits.callback(thread.close)
        given = await attempts.call_action(call, step, scope, row, thread)
    source = given if isinstance(given, Source) else Source(given)
    try:
        items = to_items(source.items)
    except ValueError as error:
        raise invalid_value("the loop's items", source.items, error) from None
    try:
        if source.total is None and isinstance(items, Sized):
            source = attrs.evolve(source, total=len(items))
        drawer: OnThread | InTask
        if isinstance(items, AsyncIterable):
            # What a caller of `map` gave is the caller's to close.
            drawer = InTask(aiter(items), is_own=isinstance(call, Call))
        elif thread and isinstance(items, Iterator):
            drawer = OnThread(items, thread)
        else:
            return source, iter(items)
    except Exception as error:
        raise attempts.as_failure(error, scope) from None
    exits.push_async_callback(_close, drawer, scope)
    return source, drawer


async def _query(call: Call, loop: Loop, step: Step, scope: Scope, row: StepRow) -> Any:
    """A query's result stays as it first was, unless it held secrets, which are not stored."""
    assert loop.adapt is not None
    run = scope.run
    if not row.source or not run.codec.can_unpack(row.source):
        rows = await attempts.call_action(call, step, scope, row)
        if paths := run.secret_cells.in_item(step, scope.instance.pipeline):
            await to_thread(variables.learn_cells, paths, loop.adapt(rows), run)
        row.source = await to_thread(run.codec.pack, rows)
    return run.restore(row.source)


async def _close(drawer: OnThread | InTask, scope: Scope) -> None:
    try:
        await drawer.close()
    except Exception as error:
        raise attempts.as_failure(error, scope) from None


def check_guards(loop: Loop, source: Source, policy: Policy, instance: Instance) -> None:
    length = source.total if source.guarded is None else source.guarded
    if length and policy.max_iterations is not None and length > policy.max_iterations:
        raise past_guard(f"has {length:,} items, which is more than", policy.max_iterations)
    instance.operations += (source.total or 0) * loop.operations
    most = instance.pipeline.max_operations
    if loop.operations and most is not None and instance.operations > most:
        raise InputError(
            f"this loop takes the pipeline to {instance.operations:,} operations (rows times "
            f"steps), and max_operations is {most:,}. Raise it, or set it to null."
        )


def past_guard(what: str, guard: int) -> InputError:
    cause = f"this loop {what} its max_iterations of {guard:,}."
    return InputError(f"{cause} If it is meant to be that long, raise the guard or set it to null.")


async def reshape(loop: Loop, step: Step, scope: Scope, row: StepRow, result: LoopResult) -> None:
    """Let a loop action make the step's data from the result table."""
    if isinstance(loop.source, Call) and (make := loop.source.action.reshape):
        arguments = context.Context(scope, step, row), result["data"], result["counts"]["total"]
        await scope.settle()
        try:
            result["data"] = await to_thread(lambda: scope.run.codec.store(make(*arguments)))
        except Exception as error:
            raise attempts.as_failure(error, scope) from None
        row.data = scope.run.codec.pack(result["data"])
