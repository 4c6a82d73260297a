import os
import shutil
import sys
from pathlib import Path

import pytest
from example_jobs import EXAMPLES


@pytest.fixture
def copy(project, monkeypatch):
    """Gives a function that makes the working directory a copy of an example."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("LOOPKIT_STATE_DIR", raising=False)
    ignored = shutil.ignore_patterns(".loopkit", "out")
    return lambda job: shutil.copytree(
        EXAMPLES / job, project.path, ignore=ignored, dirs_exist_ok=True
    )
