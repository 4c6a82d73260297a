import re
import subprocess

import pytest

PIPELINE = """
    steps:
      - name: tenants
        loop: [1, 2, 3, 4]
        parallel: 4
        retries: 1
        retry_delay: 600
        on_error: finish
        steps:
          - {name: pages, loop: [a, b], pause: 0, steps: []}
          - {action: fail, params: {message: no route, retry: false}, condition: item == 2}
          - {action: fail, params: {message: busy}, condition: item == 3}
          - {action: wait, condition: item == 4}
"""
PRINTING = """
    steps:
      - name: outer
        loop: [1]
        steps:
          - {action: wait}
          - action: loop.range
            params: {start: 1, end: 300}
            steps:
              - params: {output: "line {{ item }}"}
              - {action: fail, on_error: ignore, condition: item % 100 == 0}
              - {action: python.call, params: {function: "own:talk"}, condition: item == 150}
          - {action: wait, params: {name: end}}
"""
COLOUR = re.compile(rb"\x1b\[[\d;]*m")


def test_a_bar_shows_done_failed_retrying_rate_and_time_left(project, gate, terminal):
    project.write("p.yaml", PIPELINE)
    run = terminal("run", "p.yaml")
    *_, bar, nested, cause = run.wait_for("retrying", "left")
    assert re.fullmatch(r"tenants +━+─+ +2/4 \(50%\) +1 failed +1 retrying +\S+/\w+ +.+ left", bar)
    assert (nested, cause) == ("pages    8 done in 4 nested loops", "1 x no route")
    assert COLOUR.search(run.raw)


def test_ctrl_c_takes_the_bars_away_and_ends_with_the_way_to_resume(project, gate, terminal):
    project.write("p.yaml", PIPELINE)
    run = terminal("run", "p.yaml", "--run-id", "night", "--grace", "0")
    run.wait_for("retrying")
    run.type(b"\x03")
    assert run.finish() == 130
    assert run.lines[-1] == "To go on from here: loopkit resume night"
    assert not re.search(r"[━─]|\^C|retrying", "".join(run.lines)) and not run.screen.cursor.hidden


def test_prints_and_warnings_scroll_above_the_bars_whole_and_in_order(project, gate, terminal):
    project.write("p.yaml", PRINTING)
    project.write("own.py", "def talk():\n    print('from', 'a thread')")
    run = terminal("run", "p.yaml")
    run.wait_for("0/1")
    gate()
    lines = run.wait_for("line 300", "300 done", "3 x")
    gate("end")
    expected = []
    for number in range(1, 301):
        expected += [f"line {number}", *["WARNING"] * (number % 100 == 0)]
        expected += ["from a thread"] * (number == 150)
    assert run.finish() == 0
    for shown in (lines, run.lines):
        assert [re.sub(r"(?<=WARNING).*", "", line) for line in shown[:304]] == expected
    assert run.lines[304].startswith("p succeeded")


def test_a_piped_stdout_gets_only_what_is_printed(project, gate, terminal):
    project.write("p.yaml", "steps: [{loop: [1], steps: [{action: wait}, {params: {output: hi}}]}]")
    run = terminal("run", "p.yaml", stdout=subprocess.PIPE)
    run.wait_for("0/1")
    gate()
    assert run.finish() == 0 and run.process.stdout.read() == "hi\n"


def test_no_color_leaves_the_bars_and_takes_every_colour(project, gate, terminal):
    project.write("p.yaml", PIPELINE)
    run = terminal("run", "p.yaml", "--grace", "0", env={"NO_COLOR": "1"})
    run.wait_for("━─", "WARNING")
    run.type(b"\x03")
    assert run.finish() == 130 and not COLOUR.search(run.raw)


def test_the_bars_fit_a_small_terminal_that_knows_only_ascii(project, gate, terminal):
    steps = (f"  - {{name: l{n}, level: 1, loop: [1], action: wait}}\n" for n in range(9))
    project.write("p.yaml", f"steps:\n{''.join(steps)}")
    run = terminal("run", "p.yaml", columns=24, lines=8, env={"PYTHONIOENCODING": "ascii"})
    bars = [f"l{n}  ---------  0/1 (0%)" for n in range(3)]
    assert run.wait_for("more") == ["", *bars, "and 6 more"]


@pytest.mark.parametrize(
    ("verbosity", "flags", "env"),
    [("normal", ["-q"], {}), ("silent", [], {}), ("normal", [], {"TERM": "dumb"})],
)
def test_there_are_no_bars_where_none_are_wanted(project, gate, terminal, verbosity, flags, env):
    body = "[{action: python.call, params: {function: 'own:talk'}}, {action: wait}]"
    project.write("own.py", "import os\ndef talk():\n    os.write(1, b'started\\n')")
    project.write("p.yaml", f"steps: [{{loop: [1], verbosity: {verbosity}, steps: {body}}}]")
    project.write("later.yaml", "steps: [{loop: [1], action: wait}]")
    run = terminal("run", "p.yaml", *flags, env=env, stdout=subprocess.PIPE)
    assert run.process.stdout.readline() == "started\n"
    # Bars come after a delay, which is over once a run that began later shows its own.
    terminal("run", "later.yaml").wait_for("0/1")
    gate()
    assert run.finish() == 0 and b"\x1b" not in run.raw


def test_off_a_terminal_progress_is_a_plain_line(project, gate):
    project.write("p.yaml", "steps: [{name: slow, loop: [1, 2], pause: 0, action: wait}]")
    with project.start("run", "p.yaml") as process:
        line = process.stderr.readline()
        gate()
        assert line == "slow: 0/2 (0%)\n" and process.wait() == 0
