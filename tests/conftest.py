import asyncio
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import forked
import pytest
from hypothesis import HealthCheck, settings

import loopkit
from loopkit._concurrency.threads import Thread

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def _environment():
    return {name: value for name, value in os.environ.items() if name != "LOOPKIT_STATE_DIR"}


class Project:
    """A project in a temporary folder, run in this process or through the command line."""

    def __init__(self, path, capsys):
        self.path = path
        self.state = path / ".loopkit"
        self.plugins = []
        self.events = []
        self._capsys = capsys
        self._printed = ""

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = (textwrap.dedent(content[1:]) if content[:1] == "\n" else content).encode()
        file.write_bytes(content)
        return file

    def runtime(self):
        return loopkit.Runtime(
            self.path, plugins=self.plugins, state_dir=self.state, on_event=self.events.append
        )

    async def run(self, pipeline, /, **variables):
        """Run a pipeline's name, or its text as p.yaml."""
        if ":" in pipeline:
            pipeline = self.write("p.yaml", textwrap.dedent(pipeline)).name
        async with self.runtime() as runtime:
            return await runtime.run(pipeline, vars=variables)

    async def resume(self, **options):
        async with self.runtime() as runtime:
            return await runtime.resume(**options)

    def problems(self, text):
        """Give the text of the check's refusal, or none."""
        file = self.write("p.yaml", textwrap.dedent(text))
        projects = self.runtime()._host.projects
        try:
            projects.loader(projects.root).load(file)
        except loopkit.PipelineError as error:
            return str(error)
        return ""

    @property
    def printed(self):
        """The lines that runs in this process have printed."""
        self._printed += self._capsys.readouterr().out
        return self._printed.splitlines()

    def logged(self, *levels):
        found = (event for event in self.events if isinstance(event, loopkit.Logged))
        return [event.message for event in found if not levels or event.level in levels]

    @property
    def warnings(self):
        return self.logged("warning")

    def start(self, *arguments, env=None, **options):
        """Start the command line, and give the process."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(
            [Path(sys.executable).with_name("loopkit"), *map(str, arguments)],
            **{
                "cwd": self.path,
                "env": _environment() | (env or {}),
                "text": True,
                **pipes,
                **options,
            },
        )

    def cli(self, *arguments, **options):
        """Run the command line. Any option, even `env={}`, gets it an interpreter of its own."""
        if options:
            with self.start(*arguments, **options) as process:
                try:
                    stdout, stderr = process.communicate(timeout=120)
                finally:
                    process.kill()
            done = subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
        else:
            done = forked.run([*map(str, arguments)], self.path, _environment())
        assert "Traceback (most recent call last)" not in (done.stderr or "")
        return done


@pytest.fixture
def project(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)


@pytest.fixture
async def clock(monkeypatch):
    """Make time virtual: it stands still, and jumps to the next timer when all else waits.

    Calling the fixture gives the seconds so far. Commands and sockets are not waited for.
    """
    loop, now, threads = asyncio.get_running_loop(), 0.0, 0
    select, call = loop._selector.select, Thread.call

    def select_or_jump(timeout):
        nonlocal now
        if timeout is None or (threads and timeout):
            return select(None)
        ready = select(0)
        now += 0 if ready else timeout
        return ready

    async def counted(*arguments):
        nonlocal threads
        threads += 1
        try:
            return await call(*arguments)
        finally:
            threads -= 1

    monkeypatch.setattr(loop, "time", lambda: now)
    monkeypatch.setattr(loop._selector, "select", select_or_jump)
    monkeypatch.setattr(Thread, "call", counted)
    return loop.time


class Probe:
    """The action `probe`, which notes its calls, takes `seconds`, and fails for chosen values."""

    def __init__(self):
        self.calls, self.times, self.keys = [], [], []
        self.failing = set()
        self.running = self.most = 0

    @loopkit.action("probe")
    async def probe(self, ctx, value=None, seconds: float = 0, fails: int = 0):
        self.calls.append(value)
        self.times.append(round(asyncio.get_running_loop().time(), 6))
        self.keys.append(ctx.idempotency_key)
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            await asyncio.sleep(seconds)
        finally:
            self.running -= 1
        if ctx.attempt <= fails or str(value) in self.failing:
            raise RuntimeError(f"no {value}")
        return value

    def take(self):
        """Give the values of the calls since the last time."""
        calls, self.calls = self.calls, []
        return calls


@pytest.fixture
def probe(project, clock):
    project.plugins.append(found := Probe())
    return found
