"""What a resume makes of a late timer, a deleted folder, a lost log and a power cut."""

import asyncio
import os
import shutil

import pytest

import loopkit

HANGS = """
    steps:
      - {name: first, params: {output: first}}
      - name: rows
        loop: [a, b]
        steps:
          - {name: before, params: {output: before}}
          - name: group
            steps:
              - {name: dump, action: python.call, params: {function: "job:hang"}}
              - {name: after, params: {output: after}}
      - {name: last, params: {output: last}}
"""


def statuses(project):
    lines = (line.lstrip("│├└─ ").split("  ") for line in project.cli("show").stdout.splitlines())
    cells = ([cell.strip() for cell in line if cell.strip()] for line in lines)
    return {line[0]: line[1] for line in cells if len(line) > 1}


@pytest.fixture
def hanging(project):
    """A process that is in the middle of the step `dump`."""
    project.write("p.yaml", HANGS)
    project.write(
        "job.py", "import time\ndef hang():\n print('hang', flush=True)\n time.sleep(600)"
    )
    with project.start("run", "p.yaml", "--run-id", "r") as process:
        while process.stdout.readline() not in ("hang\n", ""):
            pass
        yield process
        process.kill()


def test_show_names_the_step_in_flight_and_those_not_reached(project, hanging):
    left = {"before": "success", "after": "not reached", "last": "not reached"}
    assert statuses(project).items() >= (left | {"dump": "running"}).items()
    hanging.kill()
    hanging.wait()
    assert statuses(project).items() >= (left | {"dump": "interrupted"}).items()


@pytest.mark.parametrize("file", ["journal.db", "journal.db-wal"])
def test_a_journal_that_has_lost_its_work_does_not_start_again(project, hanging, file):
    hanging.kill()
    hanging.wait()
    project.write(f".loopkit/runs/r/{file}", b"")
    for command in (["resume", "r"], ["run", "p.yaml", "--run-id", "r"]):
        refused = project.cli(*command)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "has lost work that was done" in refused.stderr


def test_a_journal_that_lacks_its_last_process_is_refused_until_that_is_accepted(project):
    project.write("p.yaml", "steps: [{action: fail, condition: not ('mended' | exists)}]")
    project.cli("run", "p.yaml", "--run-id", "r")
    older = (journal := project.state / "runs/r/journal.db").read_bytes()
    project.cli("resume")
    journal.write_bytes(older)
    project.write("mended", "")
    assert "delete .loopkit/runs/r/starts" in project.cli("resume").stderr
    (project.state / "runs/r/starts").unlink()
    assert project.cli("resume").returncode == 0


async def test_a_run_whose_folder_is_deleted_fails(project):
    project.plugins.append(loopkit.action("tidy")(lambda: shutil.rmtree(project.state)))
    result = await project.run("steps: [{action: tidy}]")
    assert (result.status, "was deleted" in result.error) == ("failure", True)


@pytest.mark.parametrize("target", ["record", "filename"])
@pytest.mark.parametrize("left", [b"", b"\0" * 6])
async def test_a_file_that_lacks_its_bytes_is_written_again(
    project, probe, interrupt, target, left
):
    await interrupt("""
        steps:
          - loop: [a, b]
            pause: 0
            steps:
              - {action: probe, params: {value: "pay {{ item }}"}}
              - {action: file.write, params: {TARGET: "{{ item }}.txt", text: "paid {{ item }}"}}
          - {action: probe, params: {value: end}}
    """.replace("TARGET", target), "end")  # fmt: skip
    [file] = project.path.rglob("b.txt")
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    file.write_bytes(left)
    os.utime(file, ns=times)
    assert (await project.resume()).status == "success"
    assert (file.read_text(), probe.take()) == ("paid b", ["end"])


async def test_a_result_that_came_in_time_beats_a_timer_that_fired_late(
    project, clock, monkeypatch
):
    @loopkit.action("suspended")
    async def suspended():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: clock() + 5)
        for _ in range(5):  # A result takes some turns of the event loop to arrive.
            await asyncio.sleep(0)
        return "in time"

    project.plugins.append(suspended)
    result = await project.run("steps: [{name: s, action: suspended, timeout: 2}]")
    assert result.steps["s"].data == "in time"


async def test_a_file_that_a_person_has_made_shorter_is_left_alone(project, interrupt):
    write = '{action: file.write, params: {filename: c.txt, text: "mode = wrong\\n"}}'
    await interrupt(f"steps: [{write}, {{action: probe}}]", None)
    os.utime(file := project.write("c.txt", "right"), (2**32, 2**32))
    await project.resume()
    assert file.read_text() == "right"
