"""The action `python.call`."""

import inspect
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import loopkit
from loopkit._builtin.python.function import Function, split_reference

_LOADED = time.time()


def _check(step: loopkit.StepCheck) -> None:
    if isinstance(reference := step.params["function"], str):
        try:
            split_reference(reference)
        except loopkit.ActionError as error:
            step.refuse(str(error), "function")


@loopkit.action("python.call", check=_check)
async def python_call(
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
        from loopkit._builtin.processes.supervisor import Supervisor
        from loopkit._builtin.python.pool import Pool

        # Its file spares this process the import, but a cache must also know what that uses.
        file = ctx.project / f"{split_reference(function)[0].replace('.', '/')}.py"
        await loopkit.to_thread(ctx.depends_on, function if ctx.is_cached else file)
        supervisor = await ctx.resource(Supervisor)
        pool = await ctx.resource(Pool, supervisor, ctx.import_module, ctx.project)
        result = await pool.call(function, keywords, ctx.mask)
        if ctx.is_cached:
            await loopkit.to_thread(_depend_on_edited_modules, ctx)
        return result

    known = await ctx.resource(_known_functions)
    if function not in known:
        known[function] = await loopkit.to_thread(
            Function.find, function, ctx.import_module, ctx.project
        )
    found = known[function]
    ctx.depends_on(function)
    result = (
        found.call(keywords) if found.is_async else await loopkit.to_thread(found.call, keywords)
    )
    return await found.finish(result) if inspect.isawaitable(result) else result


def _depend_on_edited_modules(ctx: loopkit.Context) -> None:
    """A worker may have loaded a later version of a module than the one that this process has."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        with suppress(OSError):
            if file.startswith(f"{ctx.project}/") and Path(file).stat().st_mtime > _LOADED:
                ctx.depends_on(Path(file))


@asynccontextmanager
async def _known_functions() -> AsyncIterator[dict[str, Function]]:
    yield {}


def _own_copy(value: Any) -> Any:
    """Copy lists, sets and mappings, which other iterations and later attempts share."""
    if type(value) in (str, int, float):
        return value
    if isinstance(value, dict | Mapping):
        return {key: _own_copy(cell) for key, cell in value.items()}
    if isinstance(value, list | Iterator):
        return [_own_copy(cell) for cell in value]
    return value.copy() if isinstance(value, set) else value
