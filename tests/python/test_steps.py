"""Functions that are marked as steps."""

import asyncio
import dataclasses
import functools
import importlib
import inspect
import os
import sqlite3
import sys
import threading
import uuid
from pathlib import Path

import pytest

import loopkit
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
