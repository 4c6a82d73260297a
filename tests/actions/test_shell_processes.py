"""No process outlives its attempt or its run, and the system's limits only slow a run down.

A process under test holds the FIFO `alive` open, so the FIFO's end shows that all are gone.
"""

import asyncio
import json
import os
import select
import subprocess
import sys

import pytest

import loopkit

LINGER = "exec 3> alive; sleep 60 & echo >&3"
HOLDERS = {
    # Its input comes only once loopkit has finished starting it, and has told the watchdog.
    "command": {"action": "shell.run", "params": {"command": f"cat; {LINGER}; wait", "stdin": "x"}},
    "worker": {"action": "python.call", "params": {"function": "hold:linger", "in": "process"}},
}


@pytest.fixture
def alive(project):
    """Give a function that waits for the FIFO's next byte, or for b"" at its end."""
    project.write(
        "hold.py", f"import os\ndef linger(): os.system({f'cd {project.path}; {LINGER}; wait'!r})"
    )
    os.mkfifo(project.path / "alive")
    fifo = os.open(project.path / "alive", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([fifo], [], [], 20)[0], "the processes did not start, or did not end"
        return os.read(fifo, 1)

    yield read
    os.close(fifo)


@pytest.fixture(params=HOLDERS)
def holder(request):
    return HOLDERS[request.param]


def run_in_new_process(project, steps, prelude=""):
    project.write("p.yaml", json.dumps({"steps": steps}))
    program = f"""{prelude}
import loopkit
result = loopkit.run("p.yaml")
assert result.status == "success", result.error
"""
    return subprocess.Popen([sys.executable, "-c", program], cwd=project.path)


async def test_cancelling_a_run_kills_the_whole_group(project, alive, holder):
    async with loopkit.Runtime(project.path) as runtime:
        task = asyncio.create_task(runtime.run({"steps": [holder]}))
        assert await asyncio.to_thread(alive) == b"\n"
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and alive() == b""


async def test_a_timeout_kills_the_whole_group_while_the_run_goes_on(project):
    os.mkfifo(project.path / "alive")
    steps = [
        {**HOLDERS["command"], "level": 1, "timeout": 0.3, "on_error": "ignore"},
        {"action": "shell.run", "params": {"command": "cat alive"}, "level": 1, "timeout": 20},
    ]
    assert (await project.run(json.dumps({"steps": steps}))).status == "success"


def test_kill_9_of_loopkit_kills_the_whole_group(project, alive, holder):
    with run_in_new_process(project, [holder]) as host:
        try:
            assert alive() == b"\n"
        finally:
            host.kill()
    assert alive() == b""


def test_kill_9_of_loopkit_spares_a_group_that_it_has_let_go():
    program = """
import asyncio, os, sys
from loopkit._builtin.processes.watchdog import Watchdog

async def main(let_go, kept):
    watchdog = Watchdog()
    watchdog.add(let_go)
    watchdog.remove(let_go)
    watchdog.add(kept)
    os.kill(os.getpid(), 9)

asyncio.run(main(*sys.argv[1:]))
"""
    options = {"stdin": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen("cat", **options) as let_go, subprocess.Popen("cat", **options) as kept:
        subprocess.run([sys.executable, "-c", program, str(let_go.pid), str(kept.pid)])
        assert kept.wait(timeout=20) == -9
    assert let_go.returncode == 0


async def test_a_background_process_serves_later_steps_and_ends_with_the_run(project, alive):
    commands = [f"{LINGER}; echo $! > pid", "kill -s 0 $(cat pid)"]
    steps = [{"action": "shell.run", "params": {"command": command}} for command in commands]
    assert (await project.run(json.dumps({"steps": steps}))).status == "success"
    assert (alive(), alive()) == (b"\n", b"")


@pytest.mark.parametrize("files_taken", [0, 35])
def test_past_the_limit_on_open_files_commands_wait(project, files_taken):
    prelude = f"""
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
taken = [os.dup(0) for _ in range({files_taken})]
"""
    params = {"command": "echo >> ran"}
    step = {"action": "shell.run", "params": params, "loop__ref": "range(100)", "parallel": 100}
    with run_in_new_process(project, [step], prelude) as host:
        assert host.wait() == 0
    assert (project.path / "ran").read_text() == "\n" * 100


async def test_commands_run_where_the_system_has_no_pidfd(project, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    result = await project.run("steps: [{action: shell.run, params: {command: echo no; exit 4}}]")
    assert "exit code 4: no" in result.error


async def test_a_run_gives_back_every_open_file(project):
    steps = [
        {"action": "shell.run", "params": {"command": "sleep 60 & cat", "stdin": "x"}},
        {"action": "python.call", "params": {"function": "os:getpid", "in": "process"}},
        {"action": "shell.run", "params": {"command": ["no-such-program"]}},
    ]
    before = os.listdir("/dev/fd")  # noqa: PTH208
    assert "no-such-program" in (await project.run(json.dumps({"steps": steps}))).error
    assert len(os.listdir("/dev/fd")) <= len(before)  # noqa: PTH208
