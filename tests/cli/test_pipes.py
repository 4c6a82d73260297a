"""Items and tables from a pipe: when work starts, and what a resume has."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

LOOPKIT = Path(sys.executable).with_name("loopkit")


@pytest.fixture
def open_pipe(project):
    """Start `each` on a pipe that stays open, and give it some lines."""
    started = []

    def start(*arguments, lines):
        process = project.start("each", "--run-id", "job", *arguments, stdin=subprocess.PIPE)
        started.append(process)
        process.stdin.write(lines)
        process.stdin.flush()
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def feed(project, *arguments, text):
    with project.start(*arguments, stdin=subprocess.PIPE) as process:
        stdout, stderr = process.communicate(text, timeout=120)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_ends_before_its_pipe_is_never_complete_without_the_rest(
    project, open_pipe, number
):
    process = open_pipe("-j", 1, "echo", lines="a\nb\nhalf")
    assert [process.stdout.readline(), process.stdout.readline()] == ["a\n", "b\n"]
    process.send_signal(number)
    process.wait()
    for _ in range(2):
        resumed = project.cli("resume")
        assert (resumed.returncode, "the input was cut short" in resumed.stderr) == (1, True)
        assert "half" not in resumed.stdout
    done = feed(project, "each", "--run-id", "job", "-k", "echo", text="a\nb\nhalfway\nc\n")
    assert (done.returncode, done.stdout) == (0, "halfway\nc\n")


def test_a_writer_that_the_same_ctrl_c_ends_has_not_finished(project):
    line = f"(echo a; exec sleep 100) | {LOOPKIT} each echo"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", line], env={"PATH": os.defpath}, **options) as shell:
        assert shell.stdout.readline() == b"a\n"
        os.killpg(shell.pid, signal.SIGINT)
        assert b"repeat the whole command" in shell.stderr.read()
    assert "cut short" in project.cli("resume").stderr


def test_a_repeat_that_died_before_its_loop_is_not_complete(project):
    feed(project, "each", "--run-id", "job", "echo", text="a\n")
    folder = project.state / "runs/job"
    (folder / "input").rename(folder / "input.part")
    with closing(sqlite3.connect(folder / "journal.db")) as journal, journal:
        journal.execute("UPDATE run SET status = 'running'")
    assert "cut short" in project.cli("resume").stderr


def test_a_run_that_stops_early_keeps_the_rest_of_its_pipe(project, open_pipe):
    process = open_pipe("--limit", 1, "-j", 1, "echo", lines="a\nb\n")
    assert "is being kept for a resume" in process.stderr.readline()
    assert process.communicate("c\n")[0] == "a\n"
    assert project.cli("resume").stdout == "b\nc\n"


def test_what_waited_for_its_turn_at_a_crash_is_printed_by_the_resume(project, open_pipe):
    script = (
        "test {} != 4 || kill -9 $PPID; while test {} = 1 -a ! -e go; do sleep 0.01; done; echo {}"
    )
    process = open_pipe(
        "-k",
        "-j",
        2,
        f"if test -e go; then echo {{}}; exit; fi; {script}",
        ":::",
        1,
        2,
        3,
        4,
        lines="",
    )
    assert (process.stdout.read(), process.wait()) == ("", -signal.SIGKILL)
    project.write("go", "")
    assert project.cli("resume").stdout == "1\n2\n3\n4\n"


@pytest.mark.usefixtures("project")
def test_a_closed_stdout_ends_an_endless_input_quietly():
    line = f"yes | {LOOPKIT} each echo | head -n 2; echo ${{PIPESTATUS[1]}}"
    env = {"PATH": os.defpath}
    done = subprocess.run(["bash", "-c", line], env=env, capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"y\ny\n141\n", b"")


def test_a_piped_table_is_kept_for_the_resume(project):
    project.write(
        "p.yaml",
        "steps: [{params: {output: '{{ n + 1 }}'}, fail_when: n == 2 and not 'ok' | exists}]",
    )
    first = feed(
        project,
        "run",
        "p.yaml",
        "--each",
        "-",
        "--format",
        "jsonl",
        text='{"n": 1}\n{"n": 2}\n{"n": 3}\n',
    )
    assert first.returncode == 1
    project.write("ok", "")
    assert project.cli("resume").stdout == "3\n4\n"


def test_a_piped_table_that_is_wrong_makes_no_run(project):
    project.write("p.yaml", "steps: []")
    refused = feed(project, "run", "p.yaml", "--each", "-", text='a,b\n1,"2\n')
    assert (refused.returncode, refused.stderr[:8], project.state.exists()) == (
        2,
        "stdin:2:",
        False,
    )


@pytest.mark.parametrize(
    ("command", "text"),
    [
        (["run", "p.yaml", "--each", "-"], "Token\nhunter2pw\n"),
        (["each", "test -e ok; : {}"], "a\n" * 3 + "postgresql://ada:hunter2pw@db/x\n"),
    ],
)
def test_input_with_a_secret_is_not_kept(project, command, text):
    fail = "{action: fail, condition: not 'ok' | exists}"
    project.write("c.yaml", f"vars: {{key: {{secret: true}}}}\nsteps: [{fail}]")
    project.write(
        "p.yaml", "steps: [{action: pipeline.run, params: {pipeline: c, set: 'key=${token}'}}]"
    )
    command = [command[0], "--run-id", "job", *command[1:]]
    assert "repeat the whole command" in feed(project, *command, text=text).stderr
    files = filter(Path.is_file, project.state.rglob("*"))
    assert not any(b"hunter2pw" in file.read_bytes() for file in files)
    project.write("ok", "")
    resumed = project.cli("resume")
    assert (resumed.returncode, "holds a secret" in resumed.stderr) == (1, True)
    assert feed(project, *command, text=text).returncode == 0


def test_what_could_not_be_printed_is_printed_by_the_resume(project):
    with Path("/dev/full").open("w") as full:
        assert project.cli("each", "-j", 1, "echo", ":::", "a", "b", stdout=full).returncode == 1
    assert project.cli("resume").stdout == "a\nb\n"


def test_a_signal_does_not_cut_an_output_short(project):
    options = {"env": {"PYTHONUNBUFFERED": "1"}, "text": False, "bufsize": 0}
    with project.start("each", "head", "-c", "{}", "/dev/zero", ":::", 10**6, **options) as process:
        first = process.stdout.read(1)
        process.terminate()
        assert len(first + process.stdout.read()) == 10**6
