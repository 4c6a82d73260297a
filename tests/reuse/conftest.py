import sys
import weakref

import pytest

import loopkit


@pytest.fixture(autouse=True)
def no_stale_bytecode(monkeypatch):
    """Python would miss an edit that comes within a second and keeps a module's size."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@pytest.fixture
def paid(project):
    """Give the words that commands have added to the file `paid` since the last time."""

    def take():
        file = project.path / "paid"
        words = file.read_text().split() if file.exists() else []
        file.unlink(missing_ok=True)
        return words

    return take


@pytest.fixture
def edit(project):
    def replace(name, old, new):
        text = (project.path / name).read_text()
        assert old in text
        project.write(name, text.replace(old, new))

    return replace


@pytest.fixture
def probe(project, probe):
    """The probe keeps notes, which would count as its code. A weak reference hides them."""
    hidden = weakref.ref(probe)

    @loopkit.action("probe")
    async def call(ctx, value=None, seconds: float = 0, fails: int = 0):
        return await hidden().probe(ctx, value, seconds, fails)

    project.plugins.append(call)
    return probe
