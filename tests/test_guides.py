"""Follows the guides to plugins and embedding as a reader would.

A block after "In `NAME`:" or "Add to `NAME`:" goes into that file, and each command in a console
block must print what the block shows.
"""

import dataclasses
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import loopkit

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = {name: (DOCS / f"{name}.md").read_text() for name in ("plugins", "embedding")}

BLOCK = re.compile(r"^(?:(?:In|Add to) `(\S+)`:\n\n)?```(\w+)\n(.*?)^```$", re.M | re.S)


def shell(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    own = {name: value for name, value in os.environ.items() if name != "LOOPKIT_STATE_DIR"}
    env = own | {"PATH": path, **variables}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def follow(guide, folder):
    """Write the guide's files in order. Yields each command in its turn, and what it must print."""
    for name, language, text in BLOCK.findall(GUIDES[guide]):
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M)
        else:
            assert name, f"this block is in no file, so nothing runs it:\n{text}"
            with (folder / name).open("a") as file:
                file.write(text)


@pytest.mark.parametrize("guide", GUIDES)
def test_each_command_prints_what_the_guide_shows(guide, tmp_path):
    shown, printed = [], []
    for command, output in follow(guide, tmp_path):
        shown.append((command, output))
        printed.append((command, shell(command, tmp_path)))
    assert printed == shown
    assert len(shown) == GUIDES[guide].count("\n$ ")


def test_the_guides_plugin_installs_and_serves_another_project(tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    source.mkdir()
    elsewhere.mkdir()
    list(follow("plugins", source))
    shell("python -m pip install --no-index --no-build-isolation --no-deps -t ../site .", source)
    (source / "greet.yaml").rename(elsewhere / "greet.yaml")
    printed = shell("loopkit run greet.yaml", elsewhere, PYTHONPATH=str(tmp_path / "site"))
    assert printed.startswith("Hello, Ada!")


def members(public):
    if attrs.has(public) or dataclasses.is_dataclass(public) or inspect.isfunction(public):
        yield from inspect.signature(public).parameters
    if inspect.isclass(public):
        yield from vars(public)


@pytest.mark.parametrize("name", sorted(set(loopkit.__all__) - {"Worker"}))
def test_each_public_name_is_in_a_guide_with_its_members(name):
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "".join(GUIDES.values()), re.S))
    names = {name, *members(getattr(loopkit, name))}
    missing = names - set(re.findall(r"\w+", code))
    assert not {it for it in missing if not it.startswith("_")}
