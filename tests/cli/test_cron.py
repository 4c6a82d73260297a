"""`lock`, and the options of `runs` and `prune` that a schedule needs."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

import loopkit


@pytest.fixture
def holder(project, gate):
    """Write p.yaml with some `lock`, and start the run `first`, which waits for the gate."""
    started = []

    def start(mode):
        project.write(
            "p.yaml", f"{{lock: {mode}, steps: [{{params: {{output: in}}}}, {{action: wait}}]}}"
        )
        started.append(process := project.start("run", "p.yaml", "--run-id", "first"))
        assert process.stdout.readline() == "in\n"
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def listed(project, *options):
    return json.loads(project.cli("runs", "--json", *options).stdout)


@pytest.mark.parametrize(("mode", "code"), [("skip", 0), ("fail", 2)])
@pytest.mark.parametrize(
    "options", [[], ["--run-id", "first"], ["--state-dir", "other"], ["--each", "t.csv"]]
)
def test_a_second_run_does_nothing_and_names_the_first(project, holder, mode, code, options):
    project.write("t.csv", "a\nx\n")
    holder(mode)
    second = project.cli("run", "p.yaml", *options)
    assert (second.returncode, second.stdout, "the run first holds" in second.stderr) == (
        code,
        "",
        True,
    )
    assert len(listed(project)) == 1


def test_the_lock_dies_with_its_holder_and_a_waiting_run_goes_on(project, holder, gate):
    first = holder("wait")
    with project.start("run", "p.yaml") as second:
        assert "the run first holds the lock of p, so this one waits" in second.stderr.readline()
        assert len(listed(project)) == 1
        first.kill()
        assert second.stdout.readline() == "in\n"
        with project.start("resume", "first") as resumed:
            assert "waits" in resumed.stderr.readline()
            gate()
    assert (second.returncode, resumed.returncode) == (0, 0)


def test_a_waiting_run_can_be_cancelled_and_a_dry_one_does_not_wait(project, holder):
    holder("wait")
    with project.start("run", "p.yaml") as second:
        second.stderr.readline()
        second.terminate()
    assert (second.returncode, len(listed(project))) == (143, 1)
    assert project.cli("run", "p.yaml", "--dry-run").returncode == 0


def test_a_parent_is_refused_and_not_skipped_for_a_childs_lock(project, holder):
    project.write("parent.yaml", "steps: [{action: pipeline.run, params: {pipeline: p}}]")
    holder("skip")
    assert project.cli("run", "parent.yaml").returncode == 2


@pytest.mark.parametrize(
    ("mode", "statuses"), [("skip", {"success", "skipped"}), ("wait", {"success"})]
)
async def test_the_runs_of_one_program_do_not_overlap(project, probe, mode, statuses):
    pipeline = {"lock": mode, "steps": [{"action": "probe", "params": {"seconds": 5}}]}
    async with loopkit.Runtime(project.path, plugins=[probe]) as runtime:
        results = await asyncio.gather(*(runtime.run(pipeline) for _ in range(3)))
    assert ({it.status for it in results}, probe.most) == (statuses, 1)


@pytest.fixture
def history(project):
    project.write("a.yaml", "steps: [{loop: [1, 2], pause: 0}]")
    project.write("b.yaml", "steps: [{loop: [1, 2, 3], action: fail}]")
    for name in ("a1", "a2", "b1", "a3"):
        project.cli("run", f"{name[0]}.yaml", "--run-id", name)


@pytest.mark.usefixtures("history")
def test_runs_are_chosen_and_counted(project):
    assert [it["id"] for it in listed(project, "--pipeline", "a.yaml", "-n", 2)] == ["a3", "a2"]
    [failed] = listed(project, "--status", "failure", "-n", 1)
    assert (failed["id"], failed["counts"]["total"], failed["counts"]["failed"]) == ("b1", 3, 1)
    assert "1 failed, 2 not started" in project.cli("runs").stdout


@pytest.mark.usefixtures("history")
@pytest.mark.parametrize(
    ("options", "left"),
    [([], "a3 b1"), (["--keep", 2], "a3 b1 a2"), (["--all"], "a3"), (["--cache"], "a3 b1 a2 a1")],
)
def test_prune_takes_an_age(project, options, left):
    for name in ("a1", "a2", "b1"):
        with (
            closing(sqlite3.connect(project.state / f"runs/{name}/journal.db")) as journal,
            journal,
        ):
            journal.execute("UPDATE run SET started = started - 9e5, ended = ended - 9e5")
    assert project.cli("prune", "--older-than", "10d", *options).returncode == 0
    assert " ".join(it["id"] for it in listed(project)) == left


def test_an_age_that_may_mean_months_is_refused(project):
    assert project.cli("prune", "--older-than", "1M").returncode == 2


def test_prune_can_be_quiet_but_not_about_a_folder_that_is_missing(project):
    said = project.cli("prune", "--keep", 1, "-q").stderr
    assert "there is no state folder" in said and "Deleted" not in said


async def test_a_time_may_have_a_unit(project, probe, clock):
    result = await project.run("steps: [{action: probe, params: {seconds: 9999}, timeout: 1.5m}]")
    assert "timed out after 90 s" in result.error and clock() == 90


async def test_a_clean_up_learns_how_the_run_stands(project, probe):
    last = "{run_on: finally, params: {output: '{{ run.status }}'}}"
    for first in "{action: probe}", "{action: fail}", "{loop: [1], suspend_when: true}":
        await project.run(f"steps: [{first}, {last}]")
    assert project.printed == ["running", "failure", "suspended"]


def test_from_the_root_a_path_keeps_its_slash(project):
    file = project.write("slip.yaml", "steps: [{paralel: 2}]")
    assert project.cli("check", file, cwd="/").stderr.startswith(f"{file}:1:")
