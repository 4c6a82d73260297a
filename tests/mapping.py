"""Runs a function for a few items, for the tests of steps."""

from pathlib import Path

import pytest

import loopkit


async def outputs(project, function, items=(1,), run_id="r", limits=None, **keys):
    runtime = loopkit.Runtime(
        project.path,
        state_dir=run_id and project.state,
        limits=limits,
        plugins=project.plugins,
        on_event=project.events.append,
    )
    keys = {"retry_delay": 0, "run_id": run_id, "ordered": True} | keys
    async with runtime, runtime.map(function, items, **keys) as rows:
        return [row["output"] async for row in rows]


async def failure(*arguments, **keys):
    with pytest.raises(loopkit.RunFailed) as caught:
        await outputs(*arguments, **keys)
    return caught.value


def fail_once(name="broken"):
    if not Path(name).exists():
        Path(name).touch()
        raise ConnectionError("the line dropped")
