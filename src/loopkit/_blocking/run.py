"""`run`: one pipeline, in one line."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from loopkit._blocking.waiting import Waiter
from loopkit._runtime.arguments import AnyPath, AnyPipeline
from loopkit._runtime.keys import RunKeys
from loopkit._runtime.runtime import Runtime
from loopkit._store.history import RunResult


def run(
    pipeline: AnyPipeline,
    *,
    var_set: str | None = None,
    project: AnyPath | None = None,
    plugins: Iterable[object] = (),
    state_dir: AnyPath | None = None,
    limits: Mapping[str, Mapping[str, Any]] | None = None,
    **keys: Unpack[RunKeys],
) -> RunResult:
    """Run a pipeline, and block until it ends. The arguments are `Runtime`'s and its `run`'s."""
    on_event = keys.pop("on_event", None)
    runtime = Runtime(
        project, plugins=plugins, state_dir=state_dir, on_event=on_event, limits=limits
    )
    return Waiter(runtime).wait(lambda: runtime.run(pipeline, var_set=var_set, **keys))
