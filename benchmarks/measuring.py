"""Installs the programs under test, and times one whole process of them."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
ENVIRONMENTS = CHECKOUT / ".bench"
LOOPKIT = shlex.quote(str(ENVIRONMENTS / "loopkit/bin"))
PEERS = shlex.quote(str(ENVIRONMENTS / "peers/bin"))

SETTINGS = {
    "no_proxy": "127.0.0.1",
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_LOGGING_LEVEL": "ERROR",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    "PREFECT_HOME": "prefect",
    "LOOPKIT_STATE_DIR": ".loopkit",
}


class Sample(NamedTuple):
    seconds: float
    megabytes: float
    first_line: str
    journal_bytes: int


def install():
    """Give each side an environment of its own, as a user would have it."""
    own = [f"{CHECKOUT}[parquet,postgres,ui]", CHECKOUT / "plugins/loopkit-http"]
    _pip("loopkit", "-c", CHECKOUT / "pins.txt", *own)
    _pip("peers", "-r", HERE / "peers/requirements.txt")


def _pip(name, *arguments):
    if not (folder := ENVIRONMENTS / name).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    quiet = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([folder / "bin/pip", "install", *quiet, *arguments], check=True)


@contextmanager
def workspace():
    """Give a new folder that holds every workload."""
    with tempfile.TemporaryDirectory() as folder:
        for part in ("project", "peers"):
            shutil.copytree(HERE / part, folder, dirs_exist_ok=True)
        yield Path(folder)


def measure(command, folder, count=None, exit_code=0, says=""):
    """Run a command, whose last line must start with `count`, the number of items that it did.

    If that line goes on with a time, the command has timed itself, to leave its start-up out.
    `says` must be on stderr.
    """
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            shlex.split(command),
            cwd=folder,
            env=os.environ | SETTINGS | {"PWD": str(folder)},
            stdout=stdout,
            stderr=stderr,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        first_line = stdout.readline()
        stdout.seek(0)
        done, *own_time = stdout.readlines()[-1].split() if count and not status else [None]
        stderr.seek(0)
        said = stderr.read()
        if process.returncode != exit_code or (count and done != str(count)) or says not in said:
            sys.exit(f"{command}\ndid not do all its work:\n{said[-3000:]}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    stored = sum(it.stat().st_size for it in folder.glob(".loopkit/runs/*/journal.db"))
    return Sample(float(own_time[0]) if own_time else seconds, megabytes, first_line, stored)
