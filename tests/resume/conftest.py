import subprocess
import sys
from pathlib import Path

import pytest

import loopkit


@pytest.fixture
def interrupt(project, probe):
    """Run a pipeline until the probe fails for some values, and then let those pass."""

    async def run(text, *failing, **variables):
        probe.failing = {str(value) for value in failing}
        assert (await project.run(text, **variables)).status == "failure"
        probe.failing = set()
        return probe.take()

    return run


@pytest.fixture
def refused(project, probe):
    """Resume, and require a refusal that runs nothing and leaves the run as it was shown."""

    async def state():
        async with project.runtime() as runtime:
            result = await runtime.result((await runtime.runs())[0].id)
        steps = {name: (step.status, step.counts) for name, step in result.steps.items()}
        return result.status, result.error, result.ended, steps

    async def resume(pattern):
        before = await state()
        with pytest.raises(loopkit.PipelineError, match=pattern):
            await project.resume()
        assert (probe.take(), await state()) == ([], before)

    return resume


@pytest.fixture
def runner(tmp_path):
    """The process that runs the random pipelines."""
    script = [sys.executable, Path(__file__).with_name("random_runner.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script, cwd=tmp_path, text=True, **pipes) as process:
        yield process
