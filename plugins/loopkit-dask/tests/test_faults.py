"""Clusters that cannot be used, and processes that die."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

NOTED = "steps: [{action: shell.run, params: {command: 'echo {{ n }} >> seen'}}]"
# Children from the fifth on note their worker, and wait for the file `go`.
HELD = """
steps:
  - {name: worker, action: python.call, params: {function: "os:getpid"}}
  - action: shell.run
    params:
      command: >-
        echo {{ n }} >> seen; [ {{ n }} -le 4 -o -e go ] ||
        { echo {{ steps.worker.data }} >> held; until [ -e go ]; do sleep 0.05; done; }
output: "{{ steps.worker.data }}"
"""
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
NO_LOOPKIT = "sys.modules.update(loopkit=None, loopkit_dask=None)"


@pytest.fixture
def held_run(project, wait_until):
    """Start twelve children, and give the caller once four have ended and four wait."""

    def start(*options, **keys):
        project.loop(HELD, end=12, **keys)
        caller = project.start("run", "p.yaml", "--json", *options)
        wait_until(lambda: len(project.lines("held")) == 4)
        return caller

    return start


def refusal(project):
    project.loop(NOTED)
    done = project.cli("run", "p.yaml")
    assert (done.returncode, project.lines("seen")) == (1, [])
    return done.stderr


@pytest.mark.parametrize("listens", [False, True])
def test_a_scheduler_that_cannot_be_reached_is_named(project, listens):
    project.environ |= IMPATIENT
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if listens:
            deaf.listen()
        project.use(address := f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
        message = refusal(project)
    # Dask reports only its last try, which may have had too little time left to be refused.
    causes = ("no answer",) if listens else ("ConnectionRefusedError", "no answer")
    assert any(f"reach the Dask scheduler at {address}: {cause}" in message for cause in causes)
    assert "Start it, or mend address" in message


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("adress = 'x'", "unknown key 'adress'. Its only key is 'address'."),
        ("address = 8786", "address must be a scheduler's"),
        ("address = ''", "address must be a scheduler's"),
        ("address = 'pigeon://127.0.0.1:1'", "unknown address scheme 'pigeon'"),
    ],
)
def test_a_wrong_setting_is_named(project, setting, expected):
    project.write("loopkit.toml", f"[plugin.dask]\n{setting}\n")
    assert expected in refusal(project)


def test_a_scheduler_without_workers_is_named(project, own_cluster):
    project.environ |= IMPATIENT
    assert f"Start one with: dask worker {own_cluster.address}" in refusal(project)


@pytest.mark.parametrize(
    ("at_start", "expected"),
    [
        (NO_LOOPKIT, "Install loopkit-runtime on every worker."),
        (
            "import importlib.metadata as m; own = m.version\n"
            "m.version = lambda name: '0.0.1' if 'loopkit' in name else own(name)",
            "a worker has loopkit 0.0.1, and the caller has",
        ),
    ],
    ids=["without loopkit", "with another release"],
)
def test_one_unfit_worker_stops_the_loop_before_any_item(
    project, own_cluster, wait_until, at_start, expected
):
    own_cluster.add_workers()
    own_cluster.add_workers(at_start=at_start)
    message = refusal(project)
    assert "the Dask worker tcp://127.0.0.1:" in message and expected in message
    wait_until(lambda: not own_cluster.leftovers())


def test_a_worker_with_another_python_is_named(project, own_cluster):
    own_cluster.add_workers(
        at_start="import distributed.versions as v; own = v.get_system_info\n"
        "v.get_system_info = lambda: own() | {'python': '3.99.0.final.0'}"
    )
    assert "has Python 3.99, and the caller has" in refusal(project)


def test_a_worker_that_breaks_logs_no_secret(project, own_cluster):
    [worker] = own_cluster.add_workers(
        at_start="import loopkit\nasync def full(*_): raise OSError('disk full')\n"
        "loopkit.Worker.run = full"
    )
    project.environ |= {"TOKEN": "opensesame"}
    project.loop("vars: {token: {secret: true, env: TOKEN}}\n" + NOTED, end=1)
    assert "failed: OSError: disk full" in project.cli("run", "p.yaml").stderr
    assert "disk full" in (log := worker.log.read_text()) and "opensesame" not in log


def test_an_inline_body_is_refused_by_the_check(project):
    project.write(
        "p.yaml", "steps: [{loop: [1], backend: dask, steps: [{action: vars.set, params: {a: 1}}]}]"
    )
    done = project.cli("run", "p.yaml")
    assert done.returncode == 2 and "a backend runs child pipelines" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_loses_no_item(project, own_cluster, held_run, wait_until, number):
    workers = {worker.pid: worker for worker in own_cluster.add_workers(2)}
    caller = held_run()
    victim = workers.pop(int(project.lines("held")[0]))
    victim.send_signal(number)
    wait_until(lambda: project.lines("held").count(str(*workers)) == 4)
    (project.path / "go").touch()
    rows = project.rows(caller)
    assert [(row["item"], row["attempts"]) for row in rows] == [(n, 1) for n in range(1, 13)]
    assert {row["output"] for row in rows[4:]} == set(workers)


def test_a_worker_that_joins_late_and_cannot_see_the_project_takes_over(
    project, own_cluster, held_run
):
    [first] = own_cluster.add_workers()
    caller = held_run()
    blind = f"own = os.path.isdir; os.path.isdir = lambda p: p != {str(project.path)!r} and own(p)"
    # Nor does a worker need this plugin.
    [late] = own_cluster.add_workers(at_start=f"{blind}; sys.modules['loopkit_dask'] = None")
    (late.folder / "work/go").touch()
    first.kill()
    assert [row["output"] for row in project.rows(caller)] == [first.pid] * 4 + [late.pid] * 8
    assert len((late.folder / "work/seen").read_text().split()) == 8


def test_an_unfit_worker_that_joins_late_says_so_for_its_children(project, own_cluster, held_run):
    [first] = own_cluster.add_workers()
    caller = held_run()
    own_cluster.add_workers(at_start=NO_LOOPKIT)
    first.kill()
    done = project.finish(caller)
    assert "8 of 12 items failed" in done.stderr and "cannot import loopkit" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_caller_leaves_nothing_and_resumes(project, cluster, held_run, wait_until, number):
    caller = held_run("--grace", "0")
    caller.send_signal(number)
    project.finish(caller)
    wait_until(lambda: not cluster.leftovers())
    wait_until(lambda: not any(worker.children() for worker in cluster.workers))
    (project.path / "go").touch()
    assert len(project.rows(project.start("resume", "--json"))) == 12
    assert sorted(map(int, project.lines("seen"))) == sorted([*range(1, 13), 5, 6, 7, 8])


def test_a_lost_scheduler_fails_the_run_at_once(project, own_cluster, held_run):
    own_cluster.add_workers()
    caller = held_run(retries=5)
    own_cluster.scheduler.kill()
    done = project.finish(caller)
    assert done.returncode == 1
    assert f"scheduler at {own_cluster.address} was lost. Resume the run" in done.stderr


@pytest.fixture
def tls_settings(tmp_path):
    """Dask's configuration as the manual gives it, with one self-signed certificate."""
    (folder := tmp_path / "tls").mkdir()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out ca.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    (folder / "cert.pem").symlink_to("ca.pem")
    manual = (Path(__file__).parents[3] / "docs/clusters.md").read_text()
    settings = manual.partition("# tls.yaml\n")[2].partition("```")[0]
    (folder / "tls.yaml").write_text(settings.replace("/etc/dask", str(folder)))
    return {"DASK_CONFIG": str(folder)}


@pytest.mark.parametrize("own_cluster", ["tls"], indirect=True)
def test_dasks_own_settings_turn_on_tls(project, own_cluster):
    own_cluster.add_workers()
    project.loop(NOTED)
    assert own_cluster.address.startswith("tls://") and len(project.rows()) == 4


def test_dask_is_not_imported_before_a_loop_uses_it(project):
    program = (
        "import loopkit, sys; loopkit.run({'steps': [{'action': 'vars.set', 'params': {'a': 1}}]});"
        "print(*sorted(name for name in sys.modules if 'dask' in name or 'distributed' in name))"
    )
    assert project.cli("-c", program, program=sys.executable).stdout == "loopkit_dask\n"


def test_a_drain_keeps_the_children_in_flight(project, cluster, held_run):
    caller = held_run("--grace", "10m")
    caller.terminate()
    assert "4 calls in flight" in next(it for it in caller.stderr if "waiting" in it)
    project.write("go", "")
    assert json.loads(project.finish(caller).stdout)["steps"]["l"]["counts"]["succeeded"] == 8
    assert len(project.rows(project.start("resume", "--json"))) == len(project.lines("seen")) == 12


def test_the_check_names_what_holds_only_for_each_worker(project):
    project.loop("steps: [{name: a, rate: 1/s, retries: 1, params: {output: a}}, {action: fail}]")
    done = project.cli("check", "p.yaml")
    assert "each worker has its own: the rate of 'a', pushback on 'a'." in done.stderr
    assert (done.returncode, "goes on to its further steps" in done.stderr) == (0, True)
