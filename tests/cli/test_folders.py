"""Where runs are kept, who may read them, and which are pruned."""

import shlex
import stat
import subprocess

import pytest

import loopkit

PASSES, FAILS = "output: 1", "steps: [{action: fail}]"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_state_folder_is_closed_to_others_and_to_git(project):
    subprocess.run(["git", "init", "-q"], check=True)
    loopkit.run({"output": 1}, state_dir=project.state)
    status = subprocess.run(["git", "status", "--porcelain"], capture_output=True, check=True)
    assert (mode(project.state), status.stdout) == (0o700, b"")


def test_a_folder_that_holds_other_things_is_left_as_it_is(project):
    project.write("shared/notes.txt", "").parent.chmod(0o755)
    loopkit.run({"output": 1}, state_dir="shared")
    assert [mode(project.path / name) for name in ("shared", "shared/runs")] == [0o755, 0o700]
    assert [*project.path.rglob(".gitignore")] == [project.path / "shared/runs/.gitignore"]


def test_a_run_belongs_to_its_project_and_resumes_from_where_the_user_stands(project):
    project.write("job/loopkit.toml", "")
    project.write("job/jobs.py", "def read():\n    return open('rate.txt').read()")
    project.write("job/p.yaml", "steps: [{action: python.call, params: {function: 'jobs:read'}}]")
    home = project.write("home/rate.txt", "wrong").parent
    failed = project.cli("run", "../job/p.yaml", cwd=home)
    assert "ERROR ../job/p.yaml:1:9" in failed.stderr
    assert [*project.path.rglob(".loopkit")] == [project.path / "job/.loopkit"]
    project.write("job/rate.txt", "right")
    command = shlex.split(failed.stderr.splitlines()[-1].partition(": loopkit ")[2])
    assert project.cli(*command, cwd=home).returncode == 0


@pytest.mark.parametrize(("owner", "printed"), [("job", ""), ("other", "billed\n")])
def test_a_named_run_that_is_stored_where_the_user_stands_is_found(project, owner, printed):
    for folder in ("job", "other"):
        project.write(f"{folder}/loopkit.toml", "")
        project.write(f"{folder}/p.yaml", "steps: [{params: {output: billed}}]")
    loopkit.run(f"{owner}/p.yaml", state_dir=project.state, run_id="june")
    assert project.cli("run", "job/p.yaml", "--run-id", "june").stdout == printed


async def test_prune_counts_each_function_and_each_mapping(project):
    async with project.runtime() as runtime:
        for body in (str, abs, str, {"output": 1}, {"output": 2}):
            async with runtime.map(body, [1]) as rows:
                assert [row["status"] async for row in rows] == ["success"]
    assert "Deleted 1 run, and kept 4" in project.cli("prune", "--keep", "1").stderr


@pytest.mark.parametrize(
    ("options", "left"), [([], {"a2", "b1", "lax", "bad"}), (["--all"], {"bad", "b1"})]
)
def test_prune_counts_each_pipeline_and_spares_what_can_be_retried(project, options, left):
    lax = "steps: [{action: fail, on_error: ignore}]"
    runs = {"b1": PASSES, "lax": lax, "a1": PASSES, "a2": PASSES, "bad": FAILS}
    for run_id, text in runs.items():
        file = project.write("b/p.yaml" if run_id == "b1" else "a/p.yaml", text)
        loopkit.run(file, state_dir=project.state, run_id=run_id)
    project.cli("prune", "--keep", "1", *options)
    assert {run.name for run in project.state.glob("runs/*")} == left
