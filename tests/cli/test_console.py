import json
import os
import re
import shlex
import weakref

import pytest

from loopkit import Logged, LoopStarted, Progress
from loopkit._cli.console import Console
from loopkit._display.causes import Causes
from loopkit._display.loops import Loops
from loopkit._display.progress import plain_line
from loopkit._display.text import duration

FAILING = """
    steps:
      - name: send
        action: loop.range
        params: {start: 1, end: %d}
        %s
        steps:
          - action: fail
            params: {message: "{{ 'no route' if item %% 3 else 'refused' }}"}
            condition: not ('mended' | exists)
"""


def last_command(done):
    return shlex.split(done.stderr.splitlines()[-1].partition(": loopkit ")[2])


@pytest.mark.parametrize("flags", [[], ["-q"]])
def test_past_twenty_failures_are_summed_up_by_message_with_an_example(project, flags):
    project.write("p.yaml", FAILING % (90, ""))
    done = project.cli("run", "p.yaml", *flags)
    assert done.stderr.count("WARNING") == 20
    assert done.stderr.splitlines()[-5:-1] == [
        "  60 x no route",
        "       first: p.yaml:7:9: item 1 of 'send' (1)",
        "  30 x refused",
        "       first: p.yaml:7:9: item 3 of 'send' (3)",
    ]
    assert ("send  90 items: 90 failed" in done.stderr) != bool(flags)
    assert project.cli("logs").stdout.count("WARNING") == 90


def test_lines_about_retries_are_capped_and_counted(project):
    project.write("p.yaml", FAILING % (90, "retries: 1\n        retry_delay: 0"))
    done = project.cli("run", "p.yaml")
    assert done.stderr.count("is tried again") == 20 and "70 more lines" in done.stderr


@pytest.mark.parametrize(
    ("key", "flags", "code"),
    [("", ["-q"], 1), ("on_error: ignore", [], 0), ("tolerate: 5", ["--state-dir", "a b"], 0)],
)
def test_the_last_line_is_the_command_that_does_the_failed_items(project, key, flags, code):
    project.write("p.yaml", FAILING % (3, key))
    done = project.cli("run", "p.yaml", *flags)
    assert done.returncode == code
    assert ("3 failures ignored or tolerated" in done.stderr) == (code == 0)
    project.write("mended", "")
    again = project.cli(*last_command(done))
    assert again.returncode == 0 and again.stderr.endswith("send  3 items: 3 succeeded\n")


def test_the_way_to_resume_names_a_secret_that_must_be_given_again(project):
    project.write("p.yaml", "vars: {token: {secret: true}, n: 1}\nsteps: [{action: fail}]")
    done = project.cli("run", "p.yaml", "--set", "token=hunter2", "--set", "n=2")
    assert done.stderr.endswith(" --set token\n") and "hunter2" not in done.stderr


def test_resuming_a_successful_run_says_that_nothing_was_done(project):
    project.write("p.yaml", "steps: [{params: {output: hi}}]")
    assert re.fullmatch(
        r"p succeeded in .* \(run a\)\n", project.cli("run", "p.yaml", "--run-id=a").stderr
    )
    again = project.cli("resume")
    assert (again.returncode, again.stdout) == (0, "") and "nothing was done" in again.stderr


@pytest.mark.parametrize(("key", "flags"), [("silent", []), ("normal", ["-q"])])
def test_a_quiet_success_leaves_stderr_empty(project, key, flags):
    project.write("p.yaml", f"steps: [{{loop: [a], verbosity: {key}, params: {{output: hi}}}}]")
    done = project.cli("run", "p.yaml", *flags)
    assert (done.stdout, done.stderr) == ("hi\n", "")


def test_control_characters_never_reach_stderr(project):
    project.write(
        "p.yaml",
        r"""
        steps:
          - {params: {output: "printed\e[2J"}}
          - name: "step\e[2J"
            loop: ["item\x9b", "\u202e"]
            pause: 0
            on_error: finish
            action: fail
            params: {message: "bad\e]0;title\a\rERROR forged\nERROR forged"}
        """,
    )
    with project.start("run", "p.yaml", "--json", text=False) as process:
        stdout, stderr = process.communicate()
    assert json.loads(stdout)["status"] == "failure"
    assert not re.search("[\x00-\x09\x0b-\x1f\x9b\u202e]|^ERROR forged", stderr.decode(), re.M)
    assert rb"printed\x1b[2J" in stderr and rb"bad\x1b]0;title\x07" in stderr


@pytest.mark.parametrize(
    ("closed", "flags", "code"), [("stdout", [], 141), ("stdout", ["--json"], 0), ("stderr", [], 0)]
)
def test_only_a_closed_stdout_that_is_printed_to_cancels_the_run(project, closed, flags, code):
    project.write("p.yaml", "steps: [{params: {output: hi}}, {action: fail, on_error: ignore}]")
    reader, writer = os.pipe()
    os.close(reader)
    done = project.cli("run", "p.yaml", *flags, **{closed: writer})
    os.close(writer)
    assert done.returncode == code and "Broken" not in (done.stderr or "")


def test_a_dry_run_lists_what_it_leaves_out_and_writes_nothing(project):
    project.write(
        "p.yaml",
        """
        steps:
          - {name: make, action: shell.run, params: {command: "touch {{ item }}"}, loop: [a, b]}
          - {action: fail, params: {message: stop}}
        """,
    )
    done = project.cli("run", "p.yaml", "--dry-run")
    assert re.findall(r"would run shell.run .*touch (\w)", done.stdout) == ["a", "b"]
    assert "The dry run of p failed" in done.stderr and "resume" not in done.stderr
    assert "make  2 items: 2 would run" in done.stderr
    assert [file.name for file in project.path.iterdir()] == ["p.yaml"]


def test_the_console_hears_nothing_that_comes_for_each_item():
    assert Console().listeners.keys() == {Logged, LoopStarted}


def started(loops, step, now=0, nested=False, **counts):
    loops.add(LoopStarted("run", step, progress := Progress(**counts), nested, "normal"), now)
    return progress


def test_a_plain_line_has_counts_rate_and_time_left_and_sums_up_nested_loops():
    loops = Loops()
    top = started(loops, "tenants", total=2000)
    for _ in range(100):
        started(loops, "pages", 1, nested=True, succeeded=2, failed=1, finished=True)
    top.succeeded, top.kept, top.failed, top.retrying = 1090, 1000, 10, 3
    assert plain_line(loops.active(10)) == (
        "tenants: 1,100/2,000 (55%), 10 failed, 3 retrying, 10/s, 1 min 30 s left; "
        "pages: 300 done in 100 nested loops, 100 failed"
    )
    top.finished = True
    assert loops.active(11) == []


def test_the_rate_follows_a_change_of_pace():
    loops = Loops()
    top = started(loops, "l")
    for second in range(1, 200):
        top.succeeded += 100 if second < 100 else 2
        [reading] = loops.active(second)
    assert reading.rate == 2


def test_the_rate_of_slow_items_is_steady_between_them_and_falls_in_a_stall():
    loops = Loops()
    top = started(loops, "l")
    top.succeeded = 1
    assert [loops.active(now)[0].rate for now in (60, 90, 119, 660)] == [1 / 60] * 3 + [1 / 600]


@pytest.mark.parametrize("nested", [True, False])
def test_finished_loops_are_not_kept(nested):
    class Watched(Progress):
        pass

    loops, alive = Loops(), weakref.WeakSet()
    for _ in range(1000):
        alive.add(progress := Watched(succeeded=1))
        loops.add(LoopStarted("run", "l", progress, nested, "normal"), 0)
        progress.finished = True
    assert len(alive) < 30
    assert sum(reading.done for reading in loops.all()) + loops.forgotten == 1000


def test_a_common_cause_is_found_among_any_number_of_rare_ones():
    causes = Causes()
    for number in range(20_000):
        cause = "common" if number >= 10_000 and number % 10 == 0 else f"rare: code {number}"
        causes.add(cause, f"item {number}", str)
    first, *others = causes.commonest(20_000)
    assert (first.message, first.example, first.count) == ("common", "item 10000", 1000)
    assert len(others) < 1000 and causes.total == 20_000


@pytest.mark.parametrize(
    ("seconds", "spelt"),
    [
        (0.25, "250 ms"),
        (0.9999, "1.0 s"),
        (59.7, "1 min 00 s"),
        (3725, "1 h 02 min"),
        (9e4, "1 d 1 h"),
    ],
)
def test_a_duration_has_the_units_that_suit_it(seconds, spelt):
    assert duration(seconds) == spelt


def test_stdout_is_utf8_where_the_environment_says_ascii(project):
    project.write("p.yaml", "steps: [{params: {output: Società}}]")
    assert project.cli("run", "p.yaml", env={"PYTHONIOENCODING": "ascii"}).stdout == "Società\n"
