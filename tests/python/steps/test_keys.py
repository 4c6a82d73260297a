"""The keys of a marked function, and what it may not do."""

import asyncio
import dataclasses
import sqlite3
import threading
from pathlib import Path

import pytest
from mapping import fail_once, failure, outputs

from loopkit import step


async def test_the_last_exception_is_raised_as_it_is(project, clock):
    raised = []

    @step(retries=5, retry_on=(TimeoutError, ConnectionError), timeout=10)
    async def ask():
        raised.append([ConnectionError(), None, KeyError("price")][len(raised)])
        await asyncio.sleep(0 if raised[-1] else 600)
        raise raised[-1]

    async def work(_):
        return await ask()

    assert (await failure(project, work)).__cause__ is raised[-1]
    assert len(raised) == 3 and 13 <= clock() < 14


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_timeout_is_a_timeout_error(project, is_async):
    release = threading.Event()
    stuck = step(timeout=0.01)(asyncio.sleep if is_async else release.wait)

    async def work(_):
        with pytest.raises(TimeoutError, match="timed out after"):
            await (stuck(600) if is_async else asyncio.to_thread(stuck, 600))
        return "caught"

    assert await outputs(project, work) == ["caught"]
    release.set()


async def test_a_caller_can_cancel_a_step_which_is_then_not_retried(project, clock, paid):
    @step(retries=3)
    async def slow():
        paid.append(1)
        await asyncio.sleep(600)

    async def work(_):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(), 5)
        return clock()

    assert (await outputs(project, work), paid) == ([5], [1])


async def test_steps_draw_on_a_limit_and_its_wait_counts_towards_no_timeout(project, clock):
    @step(limit="llm", cost=lambda text: len(text))
    async def ask(model, text):
        return round(clock())

    async def work(text):
        return await ask("big", text)

    keys = {"limits": {"llm": {"cost": "6/m"}}, "parallel": 3, "max_parallel": 1, "timeout": 5}
    assert await outputs(project, work, ["abc", "d", "e"], **keys) == [0, 30, 40]


async def test_a_rate_holds_over_all_items(project, clock):
    @step(rate="1/s")
    async def ask():
        return round(clock())

    async def work(_):
        return await ask()

    assert await outputs(project, work, range(3), parallel=3) == [0, 1, 2]


async def test_a_limit_that_the_caller_holds_is_refused(project):
    async def work(_):
        await step(limit="llm")(asyncio.sleep)(0)

    error = await failure(project, work, limit="llm", limits={"llm": {"parallel": 1}})
    assert "only on the innermost calls" in str(error)


async def test_a_cached_step_is_shared_by_runs_until_what_counts_changes(project, paid):
    @step(cache={"files": lambda path: path}, ignore=["client"])
    async def read(client, path: Path) -> str:
        paid.append(1)
        return path.read_text()

    async def work(_):
        return await read(object(), Path("a.txt"))

    for text, run_id, calls in [("one", "a", 1), ("one", "b", 1), ("two", "c", 2)]:
        project.write("a.txt", text)
        assert await outputs(project, work, range(3), run_id, parallel=3) == [text] * 3
        assert len(paid) == calls
    await outputs(project, work, run_id="d", refresh=True)
    assert len(paid) == 3


@pytest.mark.parametrize("hides", ["gather", "group"])
async def test_a_suspension_stops_between_steps_though_the_caller_hides_it(
    project, ocr, paid, hides
):
    asked, suspended = asyncio.Event(), asyncio.Event()

    @step
    async def first():
        asked.set()
        await suspended.wait()

    async def work(_):
        await first()
        if hides == "gather":
            return str(*await asyncio.gather(ocr(1), return_exceptions=True))
        async with asyncio.TaskGroup() as group:
            task = group.create_task(ocr(1))
        return task.result()

    async with project.runtime() as runtime:
        handle = await runtime.start(work, items=[1])
        await asked.wait()
        asyncio.get_running_loop().call_soon(suspended.set)
        assert ((await handle.suspend()).status, paid) == ("suspended", [])
        suspended.clear()
        [handle] = await runtime.recover([work])
        assert (await handle.result()).steps["map"].data[0]["output"] == "text of 1"


async def test_a_step_has_its_own_attempts_and_idempotency_key(project):
    seen = []

    @step(retries=1, retry_delay=0)
    async def charge(ctx, amount):
        seen.append((ctx.attempt, ctx.idempotency_key))
        fail_once()

    async def work(_, ctx):
        await charge(ctx, 1)
        await charge(ctx, 1)
        seen.append((ctx.attempt, ctx.idempotency_key))

    await outputs(project, work)
    attempts, keys = zip(*seen, strict=True)
    assert attempts == (1, 2, 1, 1) and keys[0] == keys[1] and len({*keys}) == 3


async def test_a_step_cannot_set_variables(project):
    @step
    async def note(ctx):
        ctx.set_vars({"n": 1})

    async def work(_, ctx):
        await note(ctx)

    assert "a step cannot set variables" in str(await failure(project, work))


async def test_an_argument_that_cannot_be_kept_is_refused_before_the_call(project, paid):
    @step(retries=3)
    async def ask(text, options, log=paid.append):
        log(text)

    async def work(_):
        await ask("fine", {})
        await ask("hi", {"client": threading.Lock()})

    message = str(await failure(project, work, retries=3))
    assert "the argument 'options' of the step 'ask'" in message
    assert 'ignore=["options"]' in message and paid == ["fine"]


@dataclasses.dataclass
class Session:
    connection: sqlite3.Connection


@pytest.mark.parametrize("kind", [sqlite3.Connection, list[Session] | None, None])
async def test_a_result_that_cannot_be_kept_is_refused_and_early_if_that_shows(project, paid, kind):
    async def connect():
        paid.append(1)
        return threading.Lock()

    connect.__annotations__ = {"return": kind} if kind else {}

    async def work(_):
        await step(retries=3)(connect)()

    message = str(await failure(project, work))
    assert "the step 'connect'" in message and "Return text, numbers" in message
    assert ("Connection" in message, paid) == ((True, []) if kind else (False, [1]))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"retrys": 1}, "Did you mean 'retries'"),
        ({"retries": -1}, "less than 0"),
        ({"rate": "fast"}, "is not a rate"),
        ({"retry_on": ["KeyError"]}, "exception types"),
        ({"ignore": ["delai"]}, "Did you mean 'delay'"),
        ({"cost": 2}, "Name one with limit"),
        ({"cache": "12h"}, "cache takes True"),
        ({"cache": {"for": "soon"}}, "such as 12h"),
    ],
)
def test_a_wrong_key_is_refused_at_once(keys, message):
    with pytest.raises(TypeError, match=message):
        step(**keys)(asyncio.sleep)


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="Return a list"):
        step(lambda: (yield))
