"""The blocking `map`, the order of rows, and the exceptions that come back."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
import traceback
from datetime import date
from pathlib import Path

import pandas
import pytest

import loopkit

pytestmark = pytest.mark.usefixtures("project")


def test_outputs_are_in_the_order_of_the_items_with_none_for_those_left_out(project, capsys):
    later = threading.Event()

    def work(n):
        later.wait() if n == 1 else later.set()
        return 12 // n

    keys = {"parallel": 4, "on_error": "ignore", "where": lambda n: n != 3}
    assert loopkit.map(work, iter([1, 0, 3, 4]), **keys) == [12, None, None, 3]
    assert "1 item failed, and gave None. First, item 2" in capsys.readouterr().err
    assert not project.state.exists()


def test_without_state_items_and_outputs_are_any_objects():
    lock = threading.Lock()
    assert loopkit.map(lambda it: (it,), [lock]) == [(lock,)]
    assert loopkit.map(str, []) == []


async def test_it_works_where_an_event_loop_runs_and_within_itself():
    assert loopkit.map(lambda n: sum(loopkit.map(abs, range(n))), [3, 4], parallel=2) == [3, 6]


def test_an_iterator_is_drawn_on_the_callers_thread_and_no_further_than_needed():
    connection = sqlite3.connect(":memory:")
    endless = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    rows = connection.execute(endless)
    assert loopkit.map(sum, rows, stop_when=lambda row: row[0] == 300) == [*range(300)]
    assert next(rows)[0] < 500
    connection.close()


def test_an_item_does_not_wait_for_the_next_to_be_drawn():
    done = threading.Event()

    def items():
        yield 1
        yield int(done.wait(60))

    assert loopkit.map(lambda n: done.set() or n, items()) == [1, 1]


def test_a_source_that_fails_has_its_earlier_items_run():
    with pytest.raises(loopkit.RunFailed) as caught:
        loopkit.map((seen := []).append, (2 // n for n in (1, 2, 0)))
    assert seen == [2, 1] and type(caught.value.__cause__) is ZeroDivisionError


def test_a_run_id_or_a_cache_keeps_state_in_the_project(project):
    paid = []

    def work(n):
        paid.append(n)
        return n

    project.write("inner/loopkit.toml", "")
    for keys in [{"run_id": "r"}, {"cache": True}, {"cache": True, "project": "inner"}]:
        assert loopkit.map(work, [1, 2], **keys) == [1, 2]
        assert loopkit.map(work, (n for n in [3, 2, 1]), **keys) == [3, 2, 1]
    assert paid == [1, 2, 3] * 3 and (project.path / "inner/.loopkit/cache.db").exists()


def test_a_cached_step_has_the_projects_cache_in_any_map(project):
    paid = []

    @loopkit.step(cache=True)
    def ask(n):
        paid.append(n)

    for _ in range(2):
        loopkit.map(ask, [1, 2])
    assert paid == [1, 2] and not [*project.state.glob("runs/*")]


def test_stale_results_of_an_edited_function_draw_a_warning(capsys):
    def made(factor):
        return lambda n, factor=factor: n * factor

    assert loopkit.map(made(2), [1], run_id="r") == loopkit.map(made(3), [1], run_id="r") == [2]
    assert "unless you give update=True" in capsys.readouterr().err
    assert loopkit.map(made(3), [1], run_id="r", update=True) == [3]


def test_it_runs_a_pipeline_for_each_row_of_a_frame(project):
    project.write("double.yaml", "vars: {n: 0}\nsteps: []\noutput: '{{ n * 2 }}'")
    assert loopkit.map("double", pandas.DataFrame({"n": [1, 2]})) == [2, 4]


def deep_inside(row):
    return row["price"]


async def test_a_failed_row_has_its_exception_and_the_first_is_the_cause():
    rows_seen = []

    async def read(runtime):
        keys = {"on_error": "finish", "fail_when": lambda price: price < 0}
        async with runtime.map(deep_inside, [{"price": 1}, {}, 5, {"price": -1}], **keys) as rows:
            async for row in rows:
                rows_seen.append(row)

    async with loopkit.Runtime() as runtime:
        with pytest.raises(loopkit.RunFailed) as caught:
            await read(runtime)
    fine, missing, wrong, refused = (row.exception for row in rows_seen)
    assert fine is None and missing is caught.value.__cause__ and type(wrong) is TypeError
    assert isinstance(refused, loopkit.ActionError)
    assert "deep_inside" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        (ConnectionResetError(), 3),
        (ExceptionGroup("", [KeyError(), ConnectionError()]), 3),
        (loopkit.ActionError("slow down", retry_after=0), 3),
        (loopkit.ActionError("no"), 1),
        (KeyError(), 1),
    ],
)
def test_retry_on_chooses_what_is_retried(project, error, calls):
    made = []

    @loopkit.action("work")
    def work(item=None):
        made.append(1)
        raise error

    for body in (work, {"steps": [{"action": "work"}]}):
        with pytest.raises(loopkit.RunFailed) as caught:
            loopkit.map(
                body, [1], plugins=[work], retries=2, retry_delay=0, retry_on=(ConnectionError,)
            )
        assert caught.value.__cause__ is error
    assert len(made) == 2 * calls


async def test_ordered_rows_wait_for_a_slow_item_in_bounded_memory(clock):
    started = []

    async def work(n):
        started.append(n)
        await asyncio.sleep(60 if n == 0 else 0.001)
        return len(started)

    async with (
        loopkit.Runtime() as runtime,
        runtime.map(work, range(3000), parallel=10, ordered=True) as rows,
    ):
        found = [row async for row in rows]
    assert [row["item"] for row in found] == [*range(3000)] and found[0]["output"] < 1010


async def test_ordered_rows_do_not_hold_up_a_batch_that_needs_more_items():
    async with (
        loopkit.Runtime() as runtime,
        runtime.map(
            list, range(2000), batch=2, where=lambda n: n % 1999 == 0, ordered=True
        ) as rows,
    ):
        assert [row["item"] async for row in rows] == [*range(2000)]


IN_PROCESSES = """
    import dataclasses, functools, os, sys, loopkit

    @dataclasses.dataclass
    class Found:
        n: int
        is_elsewhere: bool

    @loopkit.step
    def paid(n):
        print("paid", n, file=open("log", "a"))
        return n

    def work(n, parent) -> Found:
        paid(n)
        if n == 2 and not os.path.exists("mended"):
            raise KeyError("price")
        return Found(n, os.getppid() == parent)

    if __name__ == "__main__":
        for _ in range(2):
            try:
                own = functools.partial(work, parent=os.getpid())
                print(loopkit.map(own, [1, 2], in_="process", run_id="r"))
            except loopkit.RunFailed as error:
                print(repr(error.__cause__), open("mended", "w").close())
        print(*open("log").read().split())
"""


def test_processes_have_steps_exceptions_and_classes_of_the_script(project):
    script = [sys.executable, project.write("script.py", IN_PROCESSES)]
    assert subprocess.check_output(script, text=True, timeout=120).splitlines() == [
        "KeyError('price') None",
        "[Found(n=1, is_elsewhere=True), Found(n=2, is_elsewhere=True)]",
        "paid 1 paid 2",
    ]


@pytest.mark.parametrize("items", ["in/*.pdf", b"ab", Path("in")])
async def test_text_or_a_path_is_refused_as_items(items):
    with pytest.raises(loopkit.InvalidError, match="not text or a path"):
        loopkit.map(repr, items)
    async with loopkit.Runtime() as runtime:
        with pytest.raises(loopkit.InvalidError, match="not text or a path"):
            await runtime.start(repr, items=items)


def test_a_function_that_cannot_reach_a_process_is_refused():
    with pytest.raises(TypeError, match="top level of a module"):
        loopkit.map(lambda n: n, [1], in_="process")


def test_a_step_in_a_process_that_the_function_forks_is_an_ordinary_call(project):
    script = """
        import multiprocessing, loopkit

        @loopkit.step
        def double(n):
            return 2 * n

        def work(n):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(double, [n])

        print(loopkit.map(work, [4]))
    """
    command = [sys.executable, "-W", "ignore", project.write("script.py", script)]
    assert subprocess.check_output(command, text=True, timeout=120) == "[8]\n"


async def test_ctx_may_stand_before_the_item_or_after_it(project):
    def first(ctx, day: date):
        return [day.day, ctx.attempt]

    async def last(day: date, ctx):
        return [day.day, ctx.attempt]

    async with project.runtime() as runtime:
        for function in first, last:
            handle = await runtime.start(function, items=[date(2025, 3, 4)])
            assert (await handle.result()).steps["map"].data[0]["output"] == [4, 1]
    assert loopkit.map(first, [date(2025, 3, 5)]) == [[5, 1]]
    assert loopkit.map(lambda ctx, end="!": ctx + end, ["an item"]) == ["an item!"]
