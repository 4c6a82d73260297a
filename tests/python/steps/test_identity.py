"""Which calls of a marked function count as the same, and so are made once."""

import asyncio
import dataclasses
import functools
import importlib
import inspect
import os
import sqlite3
import sys
import threading
from pathlib import Path

import pytest
from mapping import fail_once, failure, outputs

from loopkit import step


async def test_outside_a_run_it_is_an_ordinary_call(paid):
    @step(retries=3, cache=True, limit="none such")
    def parse(anything: object, /, strict: bool = False) -> threading.Lock:
        """Its manual."""
        paid.append(anything)
        raise KeyError(strict)

    with pytest.raises(KeyError):
        parse(paid)
    assert (len(paid), parse.__doc__) == (1, "Its manual.")
    assert [*inspect.signature(parse).parameters] == ["anything", "strict"]
    assert inspect.iscoroutinefunction(step(asyncio.sleep))
    assert not inspect.iscoroutinefunction(parse)


async def test_a_call_is_known_by_its_arguments_and_not_by_its_order(twice, ocr, paid):
    async def work(_):
        pages = [3, 1, 2] if Path("broken").exists() else [1, 2]
        texts = await asyncio.gather(*[ocr(page=it) if it > 1 else ocr(it) for it in pages])
        fail_once()
        return texts

    assert await twice(work) == ["text of 3", "text of 1", "text of 2"]
    assert paid == [1, 2, 3]


async def test_equal_calls_are_each_made_once_and_keep_their_own_results(twice, paid):
    @step
    async def draw():
        paid.append(1)
        return len(paid)

    async def work(_):
        drawn = [await draw(), *await asyncio.gather(draw(), draw())]
        fail_once()
        return [*drawn, await draw()]

    assert await twice(work) == [1, 2, 3, 4]


async def test_arguments_of_other_types_make_other_calls(twice, paid):
    @step
    async def show(value):
        paid.append(value)
        return repr(value)

    values = [1, 1.0, True, "1", [1], (1,), {1}, Path("1"), b"1"]

    async def work(_):
        shown = [await show(it) for it in values[:: -1 if Path("broken").exists() else 1]]
        fail_once()
        return shown

    assert await twice(work) == [*map(repr, reversed(values))]
    assert len(paid) == len(values)


async def test_a_call_that_the_caller_has_tried_again_is_not_made_once_more(twice, paid):
    @step
    async def flaky():
        paid.append(1)
        fail_once("flaked")
        return "ok"

    async def work(_):
        try:
            result = await flaky()
        except ConnectionError:
            result = await flaky()
        fail_once()
        return result

    assert (await twice(work), len(paid)) == ("ok", 2)


async def test_a_step_that_gather_has_left_running_is_kept(twice, paid, clock):
    @step
    async def slow():
        paid.append("slow")
        await asyncio.sleep(60)
        return 1

    @step
    async def quick():
        await asyncio.sleep(1)
        fail_once()
        return 2

    @step
    async def later(n):
        paid.append("later")
        return n

    async def chain():
        return await later(await slow())

    async def work(_):
        return await asyncio.gather(chain(), quick())

    assert (await twice(work), paid) == ([1, 2], ["slow", "later"])


async def test_a_nested_step_is_kept_while_the_one_around_it_is_not(twice, ocr, paid):
    @step
    async def chapter(pages):
        paid.append("chapter")
        texts = [await ocr(page) for page in pages]
        fail_once()
        return texts

    async def work(_):
        return await chapter([1, 2])

    assert await twice(work) == ["text of 1", "text of 2"]
    assert paid == ["chapter", 1, 2, "chapter"]


async def test_a_plain_step_runs_on_the_thread_of_its_caller(twice, paid):
    @step(ignore="connection")
    def add(connection, n):
        paid.append(n)
        return connection.execute("SELECT ? + 1", [n]).fetchone()[0]

    @step(ignore=["connection"], retries=1, retry_delay=0)
    def add_twice(connection, n):
        fail_once("flaked")
        return add(connection, add(connection, n))

    def work(n):
        connection = sqlite3.connect(":memory:")
        result = add_twice(connection, n)
        connection.close()
        fail_once()
        return result

    assert (await twice(work), paid) == (3, [1, 2])


async def test_plain_and_async_code_can_call_each_others_steps(twice, ocr, paid):
    @step(retries=1, retry_delay=0)
    def upper(text):
        fail_once("flaked")
        paid.append(text)
        return text.upper()

    async def work(n):
        texts = upper("a"), await asyncio.to_thread(lambda: asyncio.run(ocr(n)))
        fail_once()
        return [*texts, await asyncio.to_thread(upper, "b")]

    assert (await twice(work), paid) == (["A", "text of 1", "B"], ["a", 1, "b"])


async def test_a_plain_step_that_would_wait_on_the_event_loop_is_refused(project, paid):
    @step(rate="1/s")
    def ask():
        paid.append(1)

    async def work(_):
        ask()

    assert "await loopkit.to_thread(ask" in str(await failure(project, work)) and not paid


async def test_a_method_is_known_by_the_settings_of_its_object(twice, paid):
    class Model:
        def __init__(self, name):
            self.name, self.client, self.calls = name, threading.Lock(), 0

        @step
        async def ask(self, text):
            self.calls += 1
            paid.append(self.name)
            return f"{self.name}: {text}"

        @step
        @classmethod
        async def kind(cls):
            paid.append("kind")
            return cls.__name__

    models = [Model("big"), Model("small")]

    async def work(_):
        answers = [await it.ask("hi") for it in models] + [await Model.kind()]
        models.reverse()
        fail_once()
        return answers

    assert await twice(work) == ["small: hi", "big: hi", "Model"]
    assert paid == ["big", "small", "kind"]


async def test_functions_from_one_def_are_told_apart(twice, paid):
    def asker(model):
        @step
        async def ask():
            paid.append(model)
            return model

        return ask

    async def work(_):
        answers = [await asker(it)() for it in ("ba" if Path("broken").exists() else "ab")]
        fail_once()
        return answers

    assert (await twice(work), paid) == (["b", "a"], ["a", "b"])


async def test_what_the_caller_does_to_a_result_does_not_reach_a_retry(twice):
    @step
    async def listing():
        return [1]

    async def work(_):
        (found := await listing()).append(2)
        fail_once()
        return found

    assert await twice(work) == [1, 2]


async def test_each_item_has_its_own_calls(project, ocr, paid):
    async def work(_):
        return await ocr(1)

    assert await outputs(project, work, [1, 1, 2], parallel=3) == ["text of 1"] * 3
    assert paid == [1, 1, 1]


@dataclasses.dataclass
class Config:
    model: str


class Client:
    def __init__(self, setting):
        self.setting, self.asked, self.last = setting, [], None

    def choose(self, setting):
        self.setting = setting

    @step
    async def ask(self):
        self.asked.append(1)
        self.last = os.urandom(4).hex()
        return f"{self.setting} {self.last}"


def tagged(tag, wraps):
    def decorate(function):
        async def wrapper():
            return f"{tag} {await function()}"

        return functools.wraps(function)(wrapper) if wraps else wrapper

    return decorate


async def chance():
    return os.urandom(4).hex()


async def other_chance():
    return os.urandom(4).hex()


@step
async def spread(x, /, **more):
    return f"{x} {await chance()}"


@pytest.mark.parametrize(
    "make",
    [
        lambda name: Client(name).ask,
        lambda name: Client({"model": [name]}).ask,
        lambda name: Client(Config(name)).ask,
        lambda name: step(tagged(name, wraps=True)(chance)),
        lambda name: step(tagged("", wraps=False)(chance if name == "a" else other_chance)),
        lambda name: functools.partial(spread, name, x=1),
    ],
)
async def test_calls_that_only_look_alike_keep_their_own_results(twice, make):
    seen = []

    async def work(_):
        calls = {name: make(name) for name in ("ba" if seen else "ab")}
        seen.append({name: [await call(), await call()] for name, call in calls.items()})
        fail_once()

    await twice(work)
    assert seen[0] == seen[1]


async def test_a_tally_on_self_does_not_count_for_the_cache(project):
    class Model:
        calls = 0

        @step(cache=True)
        async def ask(self, n):
            self.calls += 1

    await outputs(project, (model := Model()).ask, [1, 1, 1])
    assert model.calls == 1


async def test_the_settings_of_an_installed_application_count_too(twice, project, monkeypatch):
    code = """
        import os, loopkit

        class Client:
            def __init__(self, model):
                self.model = model

            @loopkit.step
            async def ask(self):
                return os.urandom(4).hex()

        def asker(model):
            async def ask():
                return model + os.urandom(4).hex()
            return loopkit.step(ask)
    """
    monkeypatch.syspath_prepend(project.write("site-packages/shop_app.py", code).parent)
    monkeypatch.delitem(sys.modules, "shop_app", raising=False)
    app, seen = importlib.import_module("shop_app"), []

    async def work(_):
        order = "ba" if seen else "ab"
        seen.append({it: [await app.Client(it).ask(), await app.asker(it)()] for it in order})
        fail_once()

    await twice(work)
    assert seen[0] == seen[1]
