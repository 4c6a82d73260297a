"""`python.call` in pipelines, on a thread and in a process."""

import json
import os
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

import loopkit.testing
from loopkit._builtin.python.action import python_call

WORK = """
import asyncio, dataclasses, decimal, functools, logging, os, pathlib, sys, threading
import loopkit

@dataclasses.dataclass
class Price:
    day: object
    amount: decimal.Decimal

    @staticmethod
    def free():
        return 0

def price(day):
    return Price(day, decimal.Decimal("1.50"))

async def later(n):
    await asyncio.sleep(0)
    return n * 3

wrapped = lambda n: later(n)

@functools.wraps(later)
def decorated(**args):
    return later(**args)

async def handed_on(n):
    return later(n)

def views():
    return {"a": 1}.keys()

def leak(key):
    print("printed", key)
    logging.warning("logged %s", key)
    os.write(2, key[:5].encode())
    os.write(1, key[5:].encode())

def waits_to_be_seen():
    print("working")
    return open("seen").read()

def items(table):
    return [row["item"] for row in table]

def grow(seen):
    seen["list"].append(1)
    return len(seen["list"])

def divide(by):
    return 1 / by  # the line at fault

def count_try():
    with pathlib.Path(__file__).with_name("tries").open("a") as tries:
        tries.write(".")

def broken():
    count_try()
    return len(5)

def refuses():
    count_try()
    raise loopkit.ActionError("no use trying again", retry=False)

def exits():
    sys.exit(3)

async def exits_later():
    sys.exit(4)

def stops():
    next(iter(()))

def lock():
    return threading.Lock()

everyone = threading.Barrier(200)

def meet():
    return everyone.wait(timeout=20)

def pid(die=False):
    return os._exit(9) if die else os.getpid()

def hang():
    threading.Event().wait()

def chat():
    print("noise")
    os.system("echo more noise; cat")
    return "answer"

number = 5
"""


@pytest.fixture(autouse=True)
def _work(project):
    project.write("work.py", WORK)


@pytest.fixture(params=["thread", "process"])
def where(request):
    return request.param


def pipeline(function, where="thread", args=None, **keys):
    params = {"function": function, "args": args, "in": where}
    step = {"name": "it", "action": "python.call", "params": params, **keys}
    return json.dumps({"vars": {"seen": {"default": {"list": []}}}, "steps": [step]})


async def data_of(project, *call, **keys):
    result = await project.run(pipeline(*call, **keys))
    assert result.status == "success", result.error
    return result.steps["it"].data


@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (
            "work:price",
            {"day": "{{ '2024-06-30' | date }}"},
            {"day": date(2024, 6, 30), "amount": Decimal("1.50")},
        ),
        ("work:later", {"n": 4}, 12),
        ("work:wrapped", {"n": 4}, 12),
        ("work:decorated", {"n": 4}, 12),
        ("work:handed_on", {"n": 4}, 12),
        ("work:views", None, ["a"]),
        ("work:Price.free", None, 0),
        ("urllib.parse:unquote", {"string": "a%20b"}, "a b"),
    ],
)
async def test_the_result_is_the_data(project, where, function, args, expected):
    assert await data_of(project, function, where, args) == expected


async def test_a_worker_returns_values_in_their_own_types(project):
    project.write(
        "kinds.py",
        """
        import enum, pathlib, uuid, numpy as np
        Colour = enum.Enum("Colour", "RED")
        def values():
            return [np.int64(1), np.True_, pathlib.Path("a"), uuid.UUID(int=1), {1}, Colour.RED]
        """,
    )

    @loopkit.action("test.compare")
    async def compare(ctx):
        there = await python_call(ctx, "kinds:values", in_="process")
        here = ctx.import_module("kinds").values()
        return there == here and [*map(type, there)] == [*map(type, here)]

    assert await loopkit.testing.call(compare) is True


async def test_a_module_in_a_folder_imports_its_neighbours(project, where):
    project.write(
        "jobs/daily.py", "import helpers\nfrom . import rate\nf = lambda: helpers.N * rate.N"
    )
    project.write("jobs/rate.py", "N = 2")
    project.write("helpers.py", "N = 3")
    assert await data_of(project, "jobs.daily:f", where) == 6


async def test_a_module_of_the_project_may_have_a_standard_name(project, where):
    project.write("json.py", WORK)
    assert (await data_of(project, "json:price", where, {"day": 1}))["day"] == 1


async def test_a_table_reaches_the_function(project, where):
    steps = [
        {"name": "t", "params": {"output": "x"}, "loop": [1, 2, 3], "pause": 0},
        {
            "name": "it",
            "action": "python.call",
            "params": {
                "function": "work:items",
                "args": {"table": "{{ steps.t.data }}"},
                "in": where,
            },
        },
    ]
    result = await project.run(json.dumps({"steps": steps}))
    assert result.steps["it"].data == [1, 2, 3]


@pytest.mark.parametrize("seen", ["{{ seen }}", {"list": []}])
async def test_a_function_cannot_change_what_other_iterations_see(project, seen):
    rows = await data_of(project, "work:grow", "thread", {"seen": seen}, loop=[1, 2], pause=0)
    assert [row["output"] for row in rows] == [1, 1]


async def test_200_blocking_calls_run_at_once(project):
    rows = await data_of(project, "work:meet", loop__ref="range(200)", parallel=200)
    assert sorted(row["output"] for row in rows) == list(range(200))


async def test_a_worker_serves_call_after_call(project):
    rows = await data_of(project, "work:pid", "process", loop=[1, 2, 3], pause=0)
    [worker] = {row["output"] for row in rows}
    assert worker != os.getpid()


async def test_a_worker_that_dies_fails_its_attempt_and_no_other(project):
    keys = {"loop__ref": "range(6)", "parallel": 3, "on_error": "ignore"}
    rows = await data_of(project, "work:pid", "process", {"die": "{{ item == 1 }}"}, **keys)
    assert [row["status"] for row in rows] == ["success", "failure", *["success"] * 4]
    assert "work:pid ended with exit code 9" in rows[1]["error"]


def test_a_stuck_function_does_not_hold_the_process(project, where):
    project.write("p.yaml", pipeline("work:hang", where, timeout=0.5))
    done = project.cli("run", "p.yaml")
    assert done.returncode == 1 and "timed out" in done.stderr


def test_what_a_worker_prints_goes_to_stderr(project):
    project.write("p.yaml", pipeline("work:chat", "process"))
    done = project.cli("run", "p.yaml", "-q")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "noise\nmore noise\n")


@pytest.mark.parametrize("lines", [1, 5000])
async def test_what_a_worker_prints_or_logs_is_masked(project, capsys, lines):
    params = {"function": "work:leak", "args": {"key": "{{ key }}"}, "in": "process"}
    steps = [{"action": "python.call", "params": params}]
    text = json.dumps({"vars": {"key": {"secret": True}}, "steps": steps})
    await project.run(text, key="\n".join(f"hunter2-the-line-{n}" for n in range(lines)))
    assert capsys.readouterr().err == "printed ***\nWARNING:root:logged ***\n***"


def test_what_a_worker_prints_is_seen_while_it_works(project):
    os.mkfifo(project.path / "seen")
    project.write("p.yaml", pipeline("work:waits_to_be_seen", "process", timeout=60))
    with project.start("run", "p.yaml", "-q") as run:
        assert run.stderr.readline() == "working\n" and run.poll() is None
        project.write("seen", "")
    assert run.returncode == 0


SCRIPT = """
import dataclasses, os, sys, loopkit

@dataclasses.dataclass
class Place:
    pid: int
    argument: str

def place():
    return Place(os.getpid(), sys.argv[1])

def main():
    params = {"function": "__main__:place", "in": "process"}
    result = loopkit.run({"steps": [{"name": "it", "action": "python.call", "params": params}]})
    data = result.steps["it"].data
    print(result.error or (data["pid"] != os.getpid(), data["argument"]))

"""
GUARDED = SCRIPT + "if __name__ == '__main__':\n    main()"


@pytest.mark.parametrize(
    ("script", "start", "expected"),
    [
        (GUARDED, ["app/job.py"], "(True, 'given')"),
        ("from . import sibling" + GUARDED, ["-m", "app.job"], "(True, 'given')"),
        (SCRIPT + "main()", ["app/job.py"], "would start the run again"),
        (SCRIPT + "if __name__ == '__main__': pass\nmain()", ["app/job.py"], "run again"),
        ("", ["-c", GUARDED], "has no file"),
    ],
    ids=["script", "module", "no guard", "outside the guard", "no file"],
)
def test_a_function_of_the_calling_script_in_a_process(project, script, start, expected):
    project.write("app/job.py", script)
    project.write("app/sibling.py", "")
    command = [sys.executable, *start, "given", *["more than one argument holds"] * 5000]
    assert expected in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        ("work:divide", {"by": 0}, "ZeroDivisionError: division by zero"),
        ("work:divide", {"bye": 0}, "'args' do not fit work:divide"),
        ("work:exits", None, "SystemExit(3)"),
        ("work:exits_later", None, "SystemExit(4)"),
        ("work:stops", None, "StopIteration"),
        ("work:lock", None, "plain data"),
        ("work:devide", None, "Did you mean 'divide'?"),
        ("work:number", None, "no function: its type is int"),
        ("wrok:divide", None, "Did you mean 'work'?"),
        ("needy:f", None, "importing 'needy' failed: ModuleNotFoundError: No module named 'gone'"),
    ],
)
async def test_a_failure_gives_its_cause(project, where, function, args, message):
    project.write("needy.py", "import gone")
    assert message in (await project.run(pipeline(function, where, args))).error


@pytest.mark.parametrize(("function", "tries"), [("work:broken", "..."), ("work:refuses", ".")])
async def test_an_exception_is_retried_unless_it_says_otherwise(project, where, function, tries):
    await project.run(pipeline(function, where, retries=2, retry_delay=0))
    assert (project.path / "tries").read_text() == tries


def test_the_log_has_the_traceback_and_the_console_does_not(project, where):
    project.write("p.yaml", pipeline("work:divide", where, {"by": 0}))
    console = project.cli("run", "p.yaml").stderr
    assert "ZeroDivisionError" in console and "the line at fault" not in console
    assert "the line at fault" in project.cli("logs").stdout


@pytest.mark.parametrize("function", ["work", "work.divide", "work.py:divide", "a/b:c", "work:"])
def test_the_check_refuses_a_reference_of_another_form(project, function):
    assert "module:name" in project.problems(pipeline(function))
