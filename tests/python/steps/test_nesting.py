"""Marked functions within other steps, decorators, maps and middleware."""

import asyncio
import functools
import os
import uuid
from pathlib import Path

import pytest
from mapping import fail_once, failure, outputs

import loopkit
from loopkit import step


async def test_what_an_inner_step_declares_counts_for_a_cache_and_an_update_around_it(project):
    def make(version):
        @step(cache={"files": lambda path: path, "version": version})
        async def read(path):
            return path.read_text() + os.environ["ENDING"]

        @step
        async def around(path):
            return await read(path)

        async def work(name):
            text = await around(Path(name))
            fail_once()
            return text

        return work

    with pytest.MonkeyPatch.context() as patch:
        for text, version in [("one", "!"), ("two", "!"), ("two", "?")]:
            project.write("a.txt", text)
            patch.setenv("ENDING", version)
            for keys in ({"cache": True, "run_id": uuid.uuid4()}, {"update": True}):
                found = await outputs(project, make(version), ["a.txt"], retries=1, **keys)
                assert found == [text + version]


async def test_a_plain_decorator_may_run_an_async_function_hand_it_on_or_add_arguments(twice, paid):
    def decorated(call):
        async def ask(connection, n):
            paid.append(n)
            return n

        return step(functools.wraps(ask)(lambda n: call(ask("connection", n))))

    runs, hands_on = decorated(asyncio.run), decorated(lambda coroutine: coroutine)

    async def work(_):
        found = [await asyncio.to_thread(runs, 1), await hands_on(2)]
        fail_once()
        return found

    assert (await twice(work), paid) == ([1, 2], [1, 2])
    assert await asyncio.to_thread(runs, 3) == 3


async def test_the_steps_of_a_map_within_an_item_are_that_items(twice, ocr, paid):
    def work(_):
        texts = loopkit.map(ocr, [1, 2], parallel=2)
        fail_once()
        return texts

    assert (await twice(work), sorted(paid)) == (["text of 1", "text of 2"], [1, 2])


async def test_a_call_whose_secret_is_lost_is_made_again_and_no_other(project, ocr, paid):
    @step
    async def login(ctx):
        paid.append("login")
        ctx.add_secret(token := os.urandom(8).hex())
        return token

    async def work(_, ctx):
        found = len(await login(ctx)), await ocr(1)
        fail_once()
        return found

    await failure(project, work)
    assert (await outputs(project, work), paid) == ([[16, "text of 1"]], ["login", 1, "login"])


async def test_middleware_that_calls_twice_pays_once(project, ocr, paid):
    class Twice:
        @loopkit.hookimpl
        def loopkit_middleware(self):
            async def twice(attempt, call_next):
                if attempt.step == "map":
                    await call_next(attempt)
                return await call_next(attempt)

            return twice

    project.plugins.append(Twice())
    for run_id in ("r", None):
        await outputs(project, ocr, run_id=run_id)
    assert paid == [1, 1]
