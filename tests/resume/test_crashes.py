"""Real processes, which die at every commit in turn, at random moments, and of a full disk."""

import json
import random
import resource
import signal
import subprocess
import sys
from collections import Counter

import pytest

NOTE = '''
import asyncio, os, time
import loopkit

@loopkit.action("note")
async def note(ctx, text: str, fails: int = 0, seconds: float = 0):
    """Leave a trace outside the journal."""
    with open(ctx.project / "notes", "a") as notes:
        notes.write(f"{text}#{ctx.attempt} {ctx.idempotency_key}\\n")
    await asyncio.sleep(seconds)
    if ctx.attempt <= fails:
        raise RuntimeError("once more")
    return text

def pay(text):
    with open(FOLDER + "/notes", "a") as notes:
        notes.write(f"{text}\\n")
    return text

FOLDER = os.path.dirname(__file__)

@loopkit.step
def plain_part(text):
    return pay(f"plain {text}")

@loopkit.step
async def part(text):
    return pay(f"part {text}")

@loopkit.step
async def parts(text):
    both = await asyncio.gather(part(f"{text}a"), part(f"{text}b"))
    return [*both, await asyncio.to_thread(plain_part, text)]

@loopkit.action("in_steps")
async def in_steps(ctx, text: str):
    found = await parts(text)
    if ctx.attempt == 1:
        raise RuntimeError("once more")
    return [*found, await part(text)]

@loopkit.action("stuck")
def stuck():
    print("stuck", flush=True)
    time.sleep(600)

@loopkit.action("stubborn")
async def stubborn():
    print("stubborn", flush=True)
    while True:
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            print("cancelled", flush=True)
'''

# Forks for each run, since starting Python hundreds of times would take minutes.
SWEEP = """
import json, os, shutil, sys
from contextlib import contextmanager
from pathlib import Path
import loopkit
from loopkit._store.database import Database

def attempt(folder, commits):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    def count():
        nonlocal commits
        if (commits := commits - 1) == 0:
            os._exit(9)
    write, transaction = Database.write, Database.transaction
    def counted_write(*arguments):
        write(*arguments)
        count()
    @contextmanager
    def counted_transaction(database):
        with transaction(database) as connection:
            yield connection
        count()
    Database.write, Database.transaction = counted_write, counted_transaction
    result = loopkit.run(folder / "p.yaml", run_id="r", state_dir=folder / "state")
    records = folder / "state/runs/r/records"
    files = {str(f.relative_to(records)): f.read_text() for f in records.rglob("*.txt")}
    notes = (folder / "notes").read_text().splitlines()
    (folder / "found").write_text(json.dumps([result.status, result.output, files, notes]))
    os._exit(0)

for commits in range(1, 1000):
    folder = Path(shutil.copytree("project", f"copy{commits}")).resolve()
    is_whole = attempt(folder, commits)
    assert is_whole or attempt(folder, -1)
    print((folder / "found").read_text(), flush=True)
    if is_whole:
        break
"""

PARENT = """
    vars: {total: {default: 0, shared: true}, label: ""}
    steps:
      - {action: vars.set, params: {label: shop}}
      - name: shops
        loop: [a, b]
        as: shop
        parallel: %d
        steps:
          - {action: vars.set, params: {total: "{{ total + 100 }}"}}
          - name: days
            action: loop.rows
            params: {rows: [{day: 1}, {day: 2}, {day: 2}], pipeline: day, counter: n}
            where: iteration.index != 3 or shop == 'a'
            parallel: %d
            retries: 1
            retry_delay: 0
          - {name: all, action: records.merge, params: {step: days, name: day.txt,
             record: "{{ shop }}.txt"}}
          - {action: vars.set, params: {total: "{{ total + item.output }}"},
             loop__ref: steps.days.data, where: item.output, pause: 0}
        output: "{{ steps.days.counts }}"
      - {action: note, params: {text: "end {{ total }}"}}
    output: "{{ [total, label, steps.shops.data | map(attribute='output') | list] }}"
"""
CHILD = """
    vars: {own: {default: 0, shared: true}}
    steps:
      - {action: vars.set, params: {own: "{{ own + day }}", name: "{{ label }} {{ shop }}{{ n }}"}}
      - {action: file.write, params: {record: day.txt, text: "{{ name }} {{ own }}"}}
      - {action: note, params: {text: "{{ name }}", fails: "{{ 1 if n == 2 else 0 }}"}}
    output: "{{ own }}"
"""


@pytest.fixture(autouse=True)
def plugin(project):
    for folder in ("", "project/"):
        project.write(f"{folder}loopkit.toml", 'plugins = ["note.py"]')
        project.write(f"{folder}note.py", NOTE)


@pytest.mark.parametrize("wide", [1, 2])
def test_a_crash_at_any_commit_resumes_to_the_same_result(project, wide):
    project.write("project/p.yaml", PARENT % (wide, wide))
    project.write("project/day.yaml", CHILD)
    sweep = subprocess.run(
        [sys.executable, "-c", SWEEP], capture_output=True, text=True, check=False
    )
    assert sweep.returncode == 0, sweep.stderr
    *resumed, unbroken = map(json.loads, sweep.stdout.splitlines())
    counts = [
        {"total": 3, "started": 3 - n, "succeeded": 3 - n, "failed": 0, "skipped": n}
        for n in (0, 1)
    ]
    assert unbroken[:2] == ["success", [208, "shop", counts]]
    assert len(unbroken[2]) == 7 and "shop b2 2" in unbroken[2].values()
    assert len(resumed) > 20
    once = Counter(note.rpartition(" ")[0] for note in unbroken[3])
    for *result, notes in resumed:
        assert result == unbroken[:3]
        repeated = Counter(note.rpartition(" ")[0] for note in notes) - once
        assert len({text.partition("#")[0] for text in repeated}) <= wide * wide
        assert len({(note.partition("#")[0], note.rpartition(" ")[2]) for note in notes}) == 6


IN_STEPS = """
    steps:
      - {name: top, action: in_steps, params: {text: top}, retries: 1, retry_delay: 0}
      - name: items
        loop: [x, y]
        pause: 0
        retries: 1
        retry_delay: 0
        steps: [{name: inner, action: in_steps, params: {text: "{{ item }}"}}]
        output: "{{ steps.inner.data }}"
    output: "{{ [steps.top.data] + steps.items.data | map(attribute='output') | list }}"
"""


def test_a_crash_at_any_commit_repeats_only_the_steps_of_a_function_that_were_in_flight(project):
    project.write("project/p.yaml", IN_STEPS)
    sweep = subprocess.run(
        [sys.executable, "-c", SWEEP], capture_output=True, text=True, check=False
    )
    assert sweep.returncode == 0, sweep.stderr
    *resumed, unbroken = map(json.loads, sweep.stdout.splitlines())
    outputs = [[f"part {it}a", f"part {it}b", f"plain {it}", f"part {it}"] for it in ("top", *"xy")]
    assert unbroken[:2] == ["success", outputs] and len(unbroken[3]) == 12
    assert len(resumed) > 15
    for *result, notes in resumed:
        assert (result, {*notes}) == (unbroken[:3], {*unbroken[3]})
        assert len(notes) <= 13  # One of two that `gather` runs may not have had its commit.


def notes_of(project):
    file = project.path / "notes"
    return (
        [line.partition("#")[0] for line in file.read_text().splitlines()] if file.exists() else []
    )


WIDE = """
    vars: {n: {default: 0, shared: true}}
    steps:
      - loop: "{{ range(1500) }}"
        parallel: 8
        steps:
          - {action: note, params: {text: "a{{ item }}", seconds: "{{ item % 3 / 1000 }}"}}
          - {action: vars.set, params: {n: "{{ n + 1 }}"}}
          - {action: note, params: {text: "b{{ item }}"}}
          - params: {output: "{{ '.' * 200 }}"}
    output: "{{ n }}"
"""


def test_kill_9_loses_nothing_and_repeats_only_steps_in_flight(project):
    project.write("p.yaml", WIDE)
    dice, repeats = random.Random(9), 0
    for _ in range(6):
        with project.start("run", "p.yaml", "--run-id", "r") as process:
            for _ in range(dice.randint(1, 60)):
                assert process.stdout.readline() == "." * 200 + "\n"
            process.kill()
        assert process.returncode == -signal.SIGKILL
        notes = notes_of(project)
        assert len(notes) - len(set(notes)) - repeats <= 8
        repeats = len(notes) - len(set(notes))
    result = json.loads(project.cli("resume", "--json").stdout)
    notes = notes_of(project)
    assert (result["output"], len(set(notes))) == (1500, 3000)
    assert len(notes) - 3000 - repeats <= 8


def test_a_full_disk_fails_the_run_with_its_cause_and_it_resumes(project):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    project.write("p.yaml", WIDE)
    full = project.cli("run", "p.yaml", preexec_fn=little_room)
    assert (full.returncode, "journal.db cannot be written" in full.stderr) == (1, True)
    assert "loopkit resume" in full.stderr
    assert json.loads(project.cli("resume", "--json").stdout)["output"] == 1500
    assert len(notes_of(project)) <= 3008


def test_a_state_folder_that_cannot_be_made_is_refused_with_its_cause(project):
    project.write("p.yaml", "steps: [{params: {output: ran}}]")
    refused = project.cli("run", "p.yaml", "--state-dir", "p.yaml/state")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "cannot be written: Not a directory" in refused.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_runs_no_handler_and_waits_for_no_thread(project, number, code):
    project.write("p.yaml", "steps: [{action: stuck}, {run_on: always, params: {output: handler}}]")
    with project.start("run", "p.yaml", "--grace", "0") as process:
        assert process.stdout.readline() == "stuck\n"
        process.send_signal(number)
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, stdout, "loopkit resume" in stderr) == (code, "", True)
    assert json.loads(project.cli("show", "--json").stdout)["status"] == "cancelled"


def test_a_second_ctrl_c_exits_though_an_action_will_not_stop(project):
    project.write("p.yaml", "steps: [{action: stubborn}]")
    with project.start("run", "p.yaml", "--grace", "10m") as process:
        assert process.stdout.readline() == "stubborn\n"
        process.send_signal(signal.SIGINT)
        assert "To stop now" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert (process.stdout.readline(), process.wait(timeout=60)) == ("cancelled\n", 130)


def test_a_signal_that_lands_on_another_thread_wakes_the_run(project):
    source = '''
        import select, signal, sys, threading, time

        def main_frame():
            return sys._current_frames()[threading.main_thread().ident]

        def loop_is_asleep():
            """Whether it waits in its selector, with no timer and no event that would wake it."""
            frame = main_frame()
            if frame.f_code.co_name != "select" or frame.f_locals["timeout"] not in (None, -1):
                return False
            has_event = select.select([frame.f_locals["self"]], [], [], 0)[0]
            return not has_event and main_frame() is frame

        def stuck():
            sys.setswitchinterval(600)  # So this thread runs only while the main one is blocked.
            while not loop_is_asleep():
                time.sleep(0)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
            threading.Event().wait()
    '''
    project.write("job.py", source)
    project.write("p.yaml", "steps: [{action: python.call, params: {function: 'job:stuck'}}]")
    assert project.cli("run", "p.yaml", "--grace", "0").returncode == 143
