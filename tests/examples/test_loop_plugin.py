"""The example plugin, built and installed as its users would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/loop-plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment variables under which Python finds the plugin."""
    site = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--no-deps", f"--target={site}"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    return {"PYTHONPATH": str(site)}


def test_its_own_tests_pass(installed, tmp_path):
    shutil.copytree(EXAMPLE / "tests", tmp_path / "tests")
    command = [sys.executable, "-m", "pytest", "tests"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | installed, check=True)


def test_a_broken_run_resumes_at_the_window_that_failed(installed, project):
    shutil.copy(EXAMPLE / "export.yaml", project.path)
    assert "unknown action 'loop.windows'" in project.cli("run", "export.yaml").stderr
    outage = project.write("outage", "")
    broken = project.cli("run", "export.yaml", env=installed)
    assert broken.returncode == 1 and "the source is down" in broken.stderr
    outage.unlink()
    resumed = project.cli("resume", env=installed)
    assert (resumed.returncode, resumed.stdout) == (0, "Exported 2025-01-11 to 2025-01-20\n")
    assert f"\n{broken.stdout}exit code 1\n" in (EXAMPLE / "README.md").read_text()
    assert broken.stdout.count("Exported") == 3
