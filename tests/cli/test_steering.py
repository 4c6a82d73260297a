"""Signals, and the commands that steer a run, on real processes."""

import json
import signal
import subprocess
import sys

import pytest
from waiting import until

LOOP = """
    steps:
      - name: l
        loop__ref: range(6)
        parallel: 2
        action: shell.run
        params:
          command: "echo {{ item }} >> began; until test -e go -o ! -e began; do sleep 0.02; done"
      - {run_on: always, params: {output: always}}
      - {run_on: finally, params: {output: finally}}
"""
EMBEDDED = """
    import loopkit
    try:
        print(loopkit.run("p.yaml", state_dir=".loopkit").status)
    except KeyboardInterrupt:
        print("interrupted")
"""


def began(project):
    file = project.path / "began"
    return sorted(map(int, file.read_text().split())) if file.exists() else []


def read_until(stream, text):
    return next(line for line in stream if text in line)


def counts(project):
    return json.loads(project.cli("show", "r", "--json").stdout)["steps"]["l"]["counts"]


@pytest.fixture
def start(project):
    """Start a command, and end it with the test."""
    processes = []

    def start(*arguments):
        processes.append(project.start(*arguments))
        return processes[-1]

    project.write("p.yaml", LOOP)
    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run(project, start):
    """The run `r`, with two commands in flight."""
    process = start("run", "p.yaml", "--run-id", "r", "--grace", "10m")
    until(lambda: len(began(project)) == 2)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_keeps_what_is_in_flight_and_a_watcher_has_the_code(project, start, run, number):
    watcher = start("watch")
    read_until(watcher.stderr, "l: 0/6 (0%)")
    run.send_signal(number)
    read_until(run.stderr, "waiting up to 600 s for 2 calls in flight")
    project.write("go", "")
    assert (run.stdout.read(), run.wait(), watcher.wait()) == ("finally\n", *[128 + number] * 2)
    assert "6 items: 2 succeeded, 4 not started" in watcher.stderr.read()
    assert (project.cli("resume").stdout, began(project)) == ("always\nfinally\n", [*range(6)])


def test_a_second_signal_stops_the_calls_and_still_cleans_up(project, run):
    run.terminate()
    read_until(run.stderr, "To stop now")
    run.terminate()
    assert (run.stdout.read(), run.wait(), counts(project)["succeeded"]) == ("finally\n", 143, 0)


def test_ctrl_c_at_a_terminal_says_that_it_waits(project, terminal):
    project.write("p.yaml", LOOP)
    screen = terminal("run", "p.yaml", "--run-id", "r")
    until(lambda: len(began(project)) == 2)
    screen.type(b"\x03")
    screen.wait_for("waiting for 2 calls in flight. To stop now, press Ctrl-C again.", "draining")
    project.write("go", "")
    assert (screen.finish(), counts(project)["succeeded"]) == (130, 2)


def test_the_bars_say_what_holds_the_run_back(project, terminal):
    project.write("loopkit.toml", '[limits.crm]\nparallel = 1\nrate = "5/s"')
    project.write("p.yaml", LOOP.replace("parallel: 2", "parallel: 4\n        limit: crm"))
    line = "held back by the limit 'crm': 1 at once, 5/s, 3 waiting"
    screens = [terminal("run", "p.yaml")]
    screens[0].wait_for(line)
    screens.append(terminal("watch"))
    screens[1].wait_for("0/6", line)
    project.write("go", "")
    assert [it.finish() for it in screens] == [0, 0]


def test_adjust_holds_now_and_for_a_resume_and_suspend_waits(project, start, run):
    assert "'l' of the run r now has parallel: 3." in project.cli("adjust", "-j", "3").stderr
    until(lambda: len(began(project)) == 3)
    suspend = start("suspend")
    read_until(suspend.stderr, "Waiting for 3 calls")
    assert suspend.poll() is None
    project.write("go", "")
    assert (suspend.wait(), counts(project)["succeeded"], run.wait()) == (0, 3, 3)
    (project.path / "go").unlink()
    resumed = start("run", "p.yaml", "--run-id", "r")
    read_until(resumed.stderr, "'l' keeps what it was given earlier: parallel: 3")
    until(lambda: began(project) == [*range(6)])


def test_cancel_drains_and_a_second_one_stops(project, start, run):
    first = start("cancel", "r")
    read_until(first.stderr, "Waiting for 2 calls")
    second = project.cli("cancel")
    assert (second.returncode, first.wait(), run.wait()) == (0, 0, 143)
    assert "p was cancelled (run r)" in second.stderr


def test_the_default_is_the_run_that_is_running(project, run):
    project.write("other.yaml", "steps: []")
    project.cli("run", "other.yaml")
    assert "of the run r now has rate: 5/s" in project.cli("adjust", "--rate", "5/s").stderr


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ([], "Give -j N, --rate R or both."),
        (["-j", "0"], "1 or more"),
        (["-j2", "--step=k"], "'k'"),
    ],
)
def test_a_wrong_adjustment_is_refused(project, run, options, problem):
    done = project.cli("adjust", *options)
    assert (done.returncode, problem in done.stderr) == (2, True)


@pytest.mark.parametrize(("end", "word", "code"), [("kill", "died", 1), ("go", "succeeded", 0)])
def test_a_run_that_is_not_running_is_said_not_to_be(project, run, end, word, code):
    _ = run.kill() if end == "kill" else project.write("go", "")
    run.wait()
    for command in (["suspend"], ["cancel"], ["adjust", "-j2"], ["watch"]):
        done = project.cli(*command)
        assert ("not running" in done.stderr, word in done.stderr) == (True, True)
        assert done.returncode == (code if command == ["watch"] else 2)


def test_a_request_that_is_not_answered_is_taken_back(project, start, run):
    run.send_signal(signal.SIGSTOP)
    for process in [start("cancel"), start("watch")]:
        assert ("does not answer" in process.stderr.read(), process.wait()) == (True, 2)
    run.send_signal(signal.SIGCONT)
    project.cli("adjust", "-j2").check_returncode()
    project.write("go", "")
    assert run.wait() == 0


def test_each_is_suspended_by_failures_in_a_row(project):
    condition = "iteration.failures_in_a_row >= 2"
    done = project.cli("each", "-j1", "--suspend-when", condition, "false", ":::", *"abcd")
    assert (done.returncode, "2 failed, 2 not started" in done.stderr) == (3, True)


@pytest.mark.parametrize("how", ["suspend", "ctrl-c"])
def test_a_run_in_a_program_can_be_suspended_and_drained(project, start, how):
    program = project.write("program.py", EMBEDDED)
    with subprocess.Popen([sys.executable, program], stdout=subprocess.PIPE, text=True) as process:
        try:
            until(lambda: len(began(project)) == 2)
            if how == "suspend":
                read_until(start("suspend").stderr, "Waiting")
            else:
                process.send_signal(signal.SIGINT)
                read_until(start("logs", "--follow").stdout, "waiting up to 5 s")
        finally:
            project.write("go", "")
        assert process.stdout.read().split()[1] == (
            "suspended" if how == "suspend" else "interrupted"
        )
    assert began(project) == [0, 1]


HELD = "echo {} >> began; until test -e go -o ! -e began; do sleep 0.02; done; sleep 0.{}; echo {}"


@pytest.fixture
def each(project):
    """`each` between two open pipes, with two commands in flight and half a line read."""
    options = "--run-id", "r", "-j", "3", "--grace", "10m"
    with project.start("each", *options, HELD, stdin=subprocess.PIPE) as process:
        print("1\n2\n3", end="", file=process.stdin, flush=True)
        until(lambda: len(began(project)) == 2)
        yield process
        process.kill()


def test_ctrl_c_that_ends_both_neighbours_loses_no_call_and_takes_no_half_input(project, each):
    each.send_signal(signal.SIGINT)
    read_until(each.stderr, "waiting")
    each.stdin.close()
    each.stdout.close()
    project.write("go", "")
    assert (each.wait(), "2 succeeded" in each.stderr.read()) == (130, True)
    resumed = project.cli("resume")
    assert (resumed.returncode, resumed.stdout, began(project)) == (1, "1\n2\n", [1, 2])
    assert "cut short" in resumed.stderr


def test_suspend_says_that_it_waits_for_the_rest_of_a_pipe(project, start, each):
    suspend = start("suspend")
    read_until(suspend.stderr, "Waiting")
    project.write("go", "")
    read_until(suspend.stderr, "keeps the rest of its piped input")
    each.stdin.close()
    assert (suspend.wait(), each.wait(), project.cli("resume").stdout) == (0, 3, "3\n")
