"""A child that kills its worker fails alone."""

import signal

import psutil
import pytest

CHILD = """
steps: [{name: a, action: python.call, params: {function: "jobs:%s", args: {n: "{{ n }}"}}}]
output: "{{ steps.a.data }}"
"""
JOBS = """
import os, sys, time
from pathlib import Path

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.02)

def is_isolated():
    return "distributed" not in sys.modules

def crowd(n):
    '''Items 1 and 2 crash. The others stay under way until both have done so on their own.'''
    Path(f"{n}.started").touch()
    for other in range(1, 7):
        wait_for(f"{other}.started")
    if n <= 2:
        if is_isolated():
            Path(f"{n}.found").touch()
        os._exit(3) if n == 1 else os.kill(os.getpid(), 9)
    wait_for("1.found"), wait_for("2.found")
    return n

def hold(n):
    if not is_isolated():
        os._exit(1)
    Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    wait_for("never")

def hoard(n):
    if not is_isolated():
        os._exit(1)
    held = b"x" * 600_000_000
    wait_for("never")

def relentless(n):
    os.kill(os.getppid() if is_isolated() else os.getpid(), 9)
    wait_for("never")
"""


@pytest.fixture
def loop(project):
    def write(function, **keys):
        project.write("jobs.py", JOBS)
        project.loop(CHILD % function, on_error="ignore", **keys)

    return write


@pytest.fixture
def worker(project, own_cluster):
    """One worker in the project's folder, which its nanny restarts."""
    [nanny] = own_cluster.add_workers(
        at_start=f"os.chdir({str(project.path)!r})", options=["--nanny", "--memory-limit", "500MB"]
    )
    return nanny


@pytest.fixture
def project(project):
    """Its scheduler gives up on a task at the first death, which keeps the tests quick."""
    project.environ |= {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    return project


@pytest.mark.parametrize("where", ["local", "own"])
def test_those_beside_it_succeed(project, loop, request, where):
    if where == "own":
        request.getfixturevalue("worker")
    else:
        del project.environ["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"]
    loop("crowd", end=6, parallel=6)
    rows = project.rows()
    assert [row["output"] for row in rows] == [None, None, 3, 4, 5, 6]
    assert {row["attempts"] for row in rows} == {1}
    assert "a process of its own (exit code 3)" in rows[0]["error"]
    assert "a process of its own (Killed" in rows[1]["error"]


def test_its_own_process_keeps_the_workers_memory_limit(project, loop, worker):
    loop("hoard", end=1)
    assert "passed the worker's memory limit" in project.rows()[0]["error"]


def test_one_that_still_kills_the_worker_is_given_up(project, loop, worker):
    loop("relentless", end=1)
    assert "workers kept dying" in project.rows()[0]["error"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_its_own_process_ends_with_the_caller(project, loop, worker, wait_until, number):
    loop("hold", end=1)
    caller = project.start("run", "p.yaml", "--grace", "0")
    [pid] = wait_until(lambda: project.lines("pid"))
    caller.send_signal(number)
    project.finish(caller)
    wait_until(lambda: not psutil.pid_exists(int(pid)))
