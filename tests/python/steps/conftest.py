import asyncio

import pytest
from mapping import failure, outputs

from loopkit import step


@pytest.fixture
def paid():
    """The calls that were really made. Steps only add to it, so it is no part of their code."""
    return []


@pytest.fixture
def ocr(paid):
    @step
    async def ocr(page):
        paid.append(page)
        await asyncio.sleep(0)
        return f"text of {page}"

    return ocr


@pytest.fixture(params=["resume", "retry", "retry without a journal"])
def twice(request, project):
    """Runs a function that fails once, and then again in some way. Gives its output."""

    async def run(function, **keys):
        if request.param == "resume":
            assert "the line dropped" in str(await failure(project, function, **keys))
            return (await outputs(project, function, **keys))[0]
        run_id = "r" if request.param == "retry" else None
        return (await outputs(project, function, retries=1, run_id=run_id, **keys))[0]

    return run
