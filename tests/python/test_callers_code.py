"""A caller's functions, generators and decorators behave as they do without loopkit."""

import asyncio
import contextvars
import functools
import sqlite3
import uuid
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated

import anyio
import pydantic
import pytest
from pydantic import Field, PositiveInt

import loopkit
from loopkit.testing import call

TENANT = contextvars.ContextVar("tenant", default="nobody")


async def mapped(*arguments, column="output", **keys):
    async with loopkit.Runtime() as runtime, runtime.map(*arguments, **keys) as rows:
        return [row[column] for row in sorted([r async for r in rows], key=lambda r: r["index"])]


@pytest.mark.parametrize("keys", [{}, {"parallel": 2}, {"retries": 1, "timeout": 60}])
async def test_each_item_starts_from_the_callers_context(project, keys):
    async def work(name):
        before = TENANT.get()
        TENANT.set(name)
        await asyncio.sleep(0)
        return before, TENANT.get()

    def names():
        for name in "abcde":
            token = TENANT.set("source")
            yield name
            TENANT.reset(token)

    TENANT.set("caller")
    assert await mapped(work, names(), **keys) == [("caller", name) for name in "abcde"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("key", "statuses"),
    [
        ("where", ["skipped", "success", "success"]),
        ("stop_when", ["success"]),
        ("until", ["success", "success"]),
        ("fail_when", ["success", "failure", "failure"]),
    ],
)
async def test_a_function_as_a_condition_has_pythons_truth(project, key, statuses, is_async):
    async def same(word):
        await asyncio.sleep(0)
        return word

    keys = {key: same if is_async else str, "on_error": "ignore"}
    assert await mapped(str, ["", "NO", "0"], column="status", **keys) == statuses


async def test_an_async_key_is_awaited(project):
    async def first_letter(word):
        return word[0]

    async with project.runtime() as runtime:
        for items in (["ab"], ["ac"]):
            async with runtime.map(str, items, key=first_letter, run_id="r") as rows:
                assert [row["output"] async for row in rows] == ["ab"]


@pytest.mark.parametrize(("seconds", "error"), [(1, None), (20, "TimeoutError")])
async def test_a_source_may_hold_a_cancel_scope(project, probe, seconds, error):
    tasks = set()

    @loopkit.loop_action("pages")
    async def pages():
        try:
            with anyio.fail_after(30):
                for number in range(9):
                    tasks.add(asyncio.current_task())
                    yield number
        finally:
            tasks.add(asyncio.current_task())

    project.plugins.append(pages)
    body = f"[{{action: probe, params: {{seconds: {seconds}}}}}]"
    result = await project.run(f"steps: [{{name: l, action: pages, parallel: 3, steps: {body}}}]")
    assert (result.error, result.steps["l"].counts["failed"], len(tasks)) == (error, 0, 1)


async def test_ids_match_whole_and_may_be_uuids(project):
    async with project.runtime() as runtime:
        await runtime.run({"output": 1}, run_id="order-12")
        for find in (runtime.result, runtime.resume):
            with pytest.raises(loopkit.PipelineError, match="there is no run 'order-1'"):
                await find("order-1")
        await runtime.run({"output": 2}, run_id=uuid.UUID(int=1))
        assert (await runtime.result(uuid.UUID(int=1))).output == 2
        with pytest.raises(loopkit.PipelineError, match="must be text or a UUID, not a number"):
            await runtime.run({"output": 3}, run_id=7)


async def test_an_open_runtime_cannot_be_entered_again(project):
    async with loopkit.Runtime() as runtime:
        with pytest.raises(RuntimeError, match="open already"):
            await runtime.__aenter__()
        assert (await runtime.run({"output": 1})).output == 1


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


def doubled(function):
    @functools.wraps(function)
    async def wrapper(*arguments, **named):
        return 2 * await function(*arguments, **named)

    return wrapper


async def test_decorators_hold(project):
    @doubled
    @loopkit.action("one")
    @passing_through
    async def one():
        return 1

    class App:
        @property
        def user(self):
            raise RuntimeError("no request is under way")

        @loopkit.action("three")
        @passing_through
        async def three(self):
            return 3

    project.plugins += [one, App()]
    result = await project.run("steps: [{name: a, action: one}, {name: b, action: three}]")
    assert [step.data for step in result.steps.values()] == [2, 3]


class User(pydantic.BaseModel):
    user_id: int = Field(0, alias="userId")
    token: str


@dataclass
class Line:
    count: PositiveInt


@loopkit.action("limited")
async def limited(
    amount: PositiveInt | None = None,
    amounts: list[Annotated[float, Field(le=20)]] = Field(default_factory=list),  # noqa: B008
    size: int = Field(5, lt=10),
    words: Annotated[list[str] | None, pydantic.BeforeValidator(str.split)] = None,
    line: Line | None = None,
    user: User | None = None,
):
    return [amount, amounts, size, words, user and user.user_id]


async def test_pydantic_defaults_and_validators_hold(project):
    assert await call(limited) == [None, [], 5, None, None]
    given = {"amount": "7", "amounts": ["12,5"], "size": 9, "words": "a b"}
    for user in ({"userId": 3, "token": ""}, {"user_id": 3, "token": ""}):
        assert await call(limited, **given, user=user) == [7, [12.5], 9, ["a", "b"], 3]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"amount": -5}, "greater than 0"),
        ({"amount": 1.5}, "not a whole number"),
        ({"amounts": [1, 21]}, "less than or equal to 20"),
        ({"size": 10}, "less than 10"),
        ({"line": {"count": 0}}, "greater than 0"),
        ({"user": {"userId": 1}}, "is refused: token: Field required.$"),
    ],
)
async def test_pydantic_constraints_hold(project, params, cause):
    with pytest.raises(loopkit.PipelineError, match=cause):
        await call(limited, **params)


async def test_call_draws_and_judges_a_loops_items_as_a_run_does(project):
    @loopkit.loop_action("ids", defaults={"pause": 600, "max_iterations": 2})
    def ids(query: str):
        with closing(sqlite3.connect(":memory:")) as database:
            yield from (row[0] or object() for row in database.execute(query))

    assert await call(ids, query="values (1), (2)") == [1, 2]
    with pytest.raises(loopkit.ActionError, match="not plain data"):
        await call(ids, query="values (0)")
    with pytest.raises(loopkit.ActionError, match="max_iterations"):
        await call(ids, query="values (1), (2), (3)")
    with pytest.raises(sqlite3.OperationalError):
        await call(ids, query="nonsense")
