"""Real schedulers, workers and callers, each a process that can use only loopback."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent
HTTP_ON_LOOPBACK = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
ON_LOOPBACK = ["--host", "127.0.0.1", *HTTP_ON_LOOPBACK]

GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            with open(os.path.join(os.path.dirname(__file__), "strays"), "a") as strays:
                print(event, arguments[1], file=strays)
            raise PermissionError("only loopback is allowed")

sys.addaudithook(guard)
exec(os.environ.get("AT_START", ""))
"""


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


@pytest.fixture(name="wait_until")
def wait_until_fixture():
    return wait_until


@pytest.fixture(scope="session")
def environ(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(GUARD)
    (site / "strays").touch()
    own = {k: v for k, v in os.environ.items() if not k.startswith(("DASK_", "LOOPKIT_"))}
    yield own | {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), own.get("PYTHONPATH")]))}
    assert (site / "strays").read_text() == ""


class Cluster:
    """`dask scheduler` and `dask worker`, each in an empty folder of its own."""

    def __init__(self, folder, environ, protocol):
        self.folder, self.environ, self.protocol = folder, environ, protocol
        self.processes = []

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        # The scheduler has no use for loopkit.
        self.scheduler = self._start(
            ["scheduler", "--port", "0", "--scheduler-file", file],
            "sys.modules.update(loopkit=None, loopkit_dask=None)",
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count=1, at_start="", options=("--no-nanny",)):
        arguments = ["worker", self.address, "--nthreads", "1", *options]
        workers = [self._start(arguments, at_start) for _ in range(count)]
        for worker in workers:
            wait_until(lambda log=worker.log: "Registered to" in log.read_text())
        return workers

    def _start(self, arguments, at_start):
        folder = self.folder / str(len(self.processes))
        for inner in ("work", "tmp"):
            (folder / inner).mkdir(parents=True)
        with (folder / "log").open("w") as log:
            process = psutil.Popen(
                [BIN / "dask", *arguments, "--protocol", self.protocol, *ON_LOOPBACK],
                cwd=folder / "work",
                env=self.environ | {"AT_START": at_start, "TMPDIR": str(folder / "tmp")},
                stdout=log,
                stderr=log,
            )
        process.folder, process.log = folder, folder / "log"
        self.processes.append(process)
        return process

    def leftovers(self):
        """Give what runs have left on the scheduler and on the workers' disks."""
        from distributed import Client

        def held(dask_scheduler):
            plugins = [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
            return [*dask_scheduler.tasks, *(name for name in plugins if "loopkit" in name)]

        with Client(self.address, set_as_default=False) as client:
            return [*client.run_on_scheduler(held), *self.folder.glob("*/tmp/loopkit-*")]

    def close(self):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()


@contextmanager
def started(folder, environ, protocol="tcp"):
    cluster = Cluster(folder, environ, protocol)
    try:
        cluster.start_scheduler()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory, environ):
    with started(tmp_path_factory.mktemp("cluster"), environ) as cluster:
        cluster.workers = cluster.add_workers(2)
        yield cluster


@pytest.fixture
def cluster(shared_cluster, project):
    """Two workers, which the project is set to use, and which a test must leave alive."""
    project.use(shared_cluster.address)
    return shared_cluster


@pytest.fixture
def own_cluster(request, tmp_path_factory, project):
    """A scheduler without workers, which the project is set to use."""
    protocol = getattr(request, "param", "tcp")
    if protocol == "tls":
        project.environ |= request.getfixturevalue("tls_settings")
    with started(tmp_path_factory.mktemp("cluster"), project.environ, protocol) as cluster:
        project.use(cluster.address)
        yield cluster


class Project:
    def __init__(self, folder, environ):
        self.path, self.temporary = folder / "project", folder / "tmp"
        self.environ = environ | {"TMPDIR": str(self.temporary)}
        self.processes = []
        self.path.mkdir()
        self.temporary.mkdir()

    def write(self, name, text):
        (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def use(self, address):
        self.write("loopkit.toml", f'[plugin.dask]\naddress = "{address}"\n')

    def loop(self, child, end=4, **keys):
        """Write p.yaml, which runs `child` for each `n` on Dask and gives the result rows."""
        step = {"name": "l", "action": "loop.range", "as": "n", "backend": "dask", "parallel": 4}
        step |= keys | {"params": {"start": 1, "end": end, "pipeline": "child"}}
        self.write("child.yaml", child)
        self.write("p.yaml", json.dumps({"steps": [step], "output": "{{ steps.l.data }}"}))

    def start(self, *arguments, program=BIN / "loopkit"):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = psutil.Popen(
            [program, *arguments], cwd=self.path, env=self.environ, text=True, **pipes
        )
        self.processes.append(process)
        return process

    def finish(self, process):
        stdout, stderr = process.communicate(timeout=120)
        assert "Traceback" not in stderr and "distributed" not in stderr, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def cli(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def rows(self, process=None):
        """Give the output of a run that must succeed, by default a new one of p.yaml."""
        done = self.finish(process or self.start("run", "p.yaml", "--json"))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["output"]

    def lines(self, name):
        file = self.path / name
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def project(tmp_path, environ):
    yield (project := Project(tmp_path, environ))
    for process in project.processes:
        with process, suppress(psutil.NoSuchProcess):
            process.kill()
