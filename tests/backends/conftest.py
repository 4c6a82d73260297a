import tempfile

import pytest
from near import Near


@pytest.fixture
def far_folder(project, tmp_path_factory, monkeypatch):
    """The worker's working directory, which also takes its temporary files."""
    folder = tmp_path_factory.mktemp("far")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture(autouse=True)
def near(project, far_folder):
    project.plugins.append(backend := Near(project.path))
    return backend
