import pytest

import loopkit


@pytest.fixture
def evaluate(project):
    """Give the value of some text as a pipeline's output, or the error after "error: "."""

    async def run(written, /, **variables):
        pipeline = {"vars": dict.fromkeys(variables), "output": written}
        try:
            async with loopkit.Runtime(project.path) as runtime:
                result = await runtime.run(pipeline, vars=variables)
        except loopkit.PipelineError as error:
            return f"refused: {str(error).removeprefix('<pipeline>: ')}"
        if result.status == "success":
            return result.output
        return f"error: {result.error.removeprefix('<pipeline>: ')}"

    return run
