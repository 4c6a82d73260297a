"""No process outlives its attempt or its run, and the system's limits only slow a run down.

A process under test holds the FIFO `alive` open, so the FIFO's end shows that all are gone.
"""

import asyncio
import json
import os
import select
import signal
import subprocess
import sys

import pytest

import loopkit

LINGER = "exec 3> alive; sleep 60 & echo $! > sleeper; echo >&3"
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


def run_in_new_process(project, steps, prelude="", **options):
    project.write("p.yaml", json.dumps({"steps": steps}))
    program = f"""{prelude}
import loopkit
result = loopkit.run("p.yaml")
assert result.status == "success", result.error
"""
    return subprocess.Popen([sys.executable, "-c", program], cwd=project.path, **options)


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


async def cancel_once_alive(project, alive, command):
    async with project.runtime() as runtime:
        steps = [{"action": "shell.run", "params": {"command": command}}]
        task = asyncio.create_task(runtime.run({"steps": steps}))
        assert await asyncio.to_thread(alive) == b"\n"
        task.cancel()
        await asyncio.wait([task])
    assert task.cancelled() and alive() == b""


CLEANS_UP = "trap 'seq 3 | sort -r; touch cleaned; exit' TERM; echo >&3; while :; do :; done"


@pytest.mark.parametrize("shape", ["%s", "(%s) & wait"], ids=["the command", "its child"])
async def test_a_cancelled_command_cleans_up_and_what_it_wrote_is_logged(
    project, alive, monkeypatch, shape
):
    # A run that waited out this time would not end.
    monkeypatch.setattr("loopkit._builtin.processes.termination._SECONDS_TO_CLEAN_UP", 3600)
    await cancel_once_alive(project, alive, f"exec 3> alive; echo begun; {shape % CLEANS_UP}")
    assert (project.path / "cleaned").exists()
    assert project.logged("debug")[0].endswith(":\nbegun\n3\n2\n1")


async def test_a_command_that_ignores_sigterm_is_killed(project, alive):
    await cancel_once_alive(project, alive, f"trap '' TERM; {LINGER}; wait")


async def test_a_background_process_cleans_up_at_the_end_of_the_run(project):
    command = f"mkfifo up; (exec 3> up; {CLEANS_UP}) & read -r < up"
    await project.run(
        json.dumps({"steps": [{"action": "shell.run", "params": {"command": command}}]})
    )
    assert (project.path / "cleaned").exists()


def wait_for_state(pid, is_stopped):
    for _ in range(5000):
        state = subprocess.check_output(["ps", "-o", "stat=", "-p", pid], text=True)
        if state.strip().startswith("T") == is_stopped:
            return
    pytest.fail(f"the process stayed in the state {state}")


def test_ctrl_z_stops_and_continues_the_whole_group(project, alive, holder):
    with run_in_new_process(project, [holder], process_group=0) as host:
        try:
            assert alive() == b"\n"
            sleeper = (project.path / "sleeper").read_text().strip()
            for _ in range(2):
                os.killpg(host.pid, signal.SIGTSTP)
                wait_for_state(sleeper, is_stopped=True)
                os.killpg(host.pid, signal.SIGCONT)
                wait_for_state(sleeper, is_stopped=False)
            os.killpg(host.pid, signal.SIGTSTP)
            wait_for_state(sleeper, is_stopped=True)
        finally:
            os.killpg(host.pid, signal.SIGKILL)
    assert alive() == b""


def test_commands_go_on_if_the_host_does_not_stop_on_ctrl_z(project):
    prelude = "import signal; signal.signal(signal.SIGTSTP, lambda *_: None)"
    command = "cat; trap 'exit 0' CONT; kill -s TSTP -- -$PPID; while :; do :; done"
    step = {"action": "shell.run", "params": {"command": command, "stdin": "x"}, "timeout": 60}
    with run_in_new_process(project, [step], prelude, process_group=0) as host:
        assert host.wait() == 0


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
