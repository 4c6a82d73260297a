"""`python.call`: a user's function, on a thread, in a process, or awaited."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Literal

import loopkit
from loopkit._builtin.python import function as python_function


def _check(step: loopkit.StepCheck) -> None:
    if isinstance(reference := step.params.get("function"), str):
        try:
            python_function.split(reference)
        except loopkit.ActionError as error:
            step.refuse(str(error), "function")


@loopkit.action("python.call", check=_check)
async def call(
    ctx: loopkit.Context,
    function: str,
    args: dict[str, Any] | None = None,
    in_: Literal["thread", "process"] = "thread",
) -> Any:
    """Call a Python function, and give its result.

    `function` is `module:name`, and the module is looked for in the project first. `args` are
    its keyword arguments. `in` is `thread`, or `process` for work that needs a processor to
    itself or must be stopped by a timeout. An async function is awaited.

    The data is what the function returns, which must be plain data.
    """
    keywords = _own_copy(args or {})
    if in_ == "process":
        from loopkit._builtin.python.pool import open_pool

        pool = await ctx.resource(open_pool, ctx.project)
        return await pool.call(ctx, function, keywords)

    found = await ctx.resource(_functions_found)
    if function not in found:
        found[function] = await loopkit.to_thread(
            python_function.find, function, ctx.import_module, str(ctx.project)
        )
    if inspect.iscoroutinefunction(found[function]):
        result = python_function.call(function, found[function], keywords)
    else:
        result = await loopkit.to_thread(python_function.call, function, found[function], keywords)
    if inspect.isawaitable(result):
        with python_function.exit_as_failure(function):
            return await result
    return result


@asynccontextmanager
async def _functions_found() -> AsyncIterator[dict[str, Callable[..., Any]]]:
    yield {}


def _own_copy(value: Any) -> Any:
    """Copy lists and mappings, which other iterations and later attempts share."""
    if isinstance(value, Mapping):
        return {key: _own_copy(cell) for key, cell in value.items()}
    if isinstance(value, list | Iterator):
        return [_own_copy(cell) for cell in value]
    return value
