"""Follows each page of the manual as a reader would, in an empty folder.

A block is a file if "In `NAME`:" or "Add to `NAME`:" stands above it, or if its first line is the
comment "# NAME". A console block shows all that its commands print on stdout, and may show lines
of stderr. Each command must succeed, unless it ends in `|| echo "exit code $?"` to show its code.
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
from click.testing import CliRunner

import loopkit
from loopkit._cli.actions import actions

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page.read_text() for page in ROOT.glob("docs/*.md")}

GUIDES = "plugins", "writing-loops", "hooks", "embedding", "functions", "services"

BLOCK = re.compile(r"^(?:(In|Add to) `(\S+)`:\n\n)?```(\w+)\n(.*?)^```$", re.M | re.S)
OWN_NAME = re.compile(r"# (\S+\.\w+)\n")
BY_CHANCE = re.compile(r"\b[0-9a-f]{12}\b|[\d.]+ m?s\b")
SHOWS_CODE = ' || echo "exit code $?"'


def shell(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    own = {name: value for name, value in os.environ.items() if name != "LOOPKIT_STATE_DIR"}
    env = own | {"PATH": path, **variables}
    strict = ["bash", "-eo", "pipefail", "-c", command]
    return subprocess.run(strict, cwd=folder, env=env, capture_output=True, text=True, timeout=120)


def follow(page, folder):
    """Write the page's files in order. Yields each command in its turn, and what it must print."""
    for verb, name, language, text in BLOCK.findall(PAGES[page]):
        if language == "console":
            yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M)
        elif name := name or (OWN_NAME.match(text) or ["", ""])[1]:
            (folder / name).parent.mkdir(exist_ok=True)
            with (folder / name).open("a" if verb == "Add to" else "w") as file:
                file.write(text)
        else:
            assert language not in ("yaml", "python"), f"nothing runs this block:\n{text}"


def lines(text):
    return BY_CHANCE.sub("…", text).splitlines()


@pytest.mark.parametrize("page", sorted(name for name in PAGES if "```console" in PAGES[name]))
def test_each_command_prints_what_the_page_shows(page, tmp_path):
    count = 0
    for command, shown in follow(page, tmp_path):
        done, count = shell(command, tmp_path), count + 1
        on_stdout = [line for line in lines(shown) if line not in lines(done.stderr)]
        assert (done.returncode, lines(done.stdout)) == (0, on_stdout), f"{command}\n{done.stderr}"
        assert "||" not in command.removesuffix(SHOWS_CODE), f"a code is hidden: {command}"
    assert count == PAGES[page].count("\n$ ")


def test_the_readmes_two_lines_work(tmp_path):
    command, call, *rest = BLOCK.findall((ROOT / "README.md").read_text())
    assert {language for _, _, language, _ in rest} == {"sh"}
    given = "import loopkit\nclassify, reviews = str.upper, ['good', 'bad']\n"
    (tmp_path / "label.py").write_text(f"{given}{call[-1]}print(labels)")
    done = shell(f"touch a.log\n{command[-1]}ls *.gz; python label.py", tmp_path)
    assert done.stdout == "a.log.gz\n['GOOD', 'BAD']\n", done.stderr


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+)\.md\)", (ROOT / "README.md").read_text())
    assert set(listed) == PAGES.keys()


def test_no_page_has_an_example_that_is_never_run():
    with_code = {name for name in PAGES if re.search("```(yaml|python)", PAGES[name])}
    assert {name for name in with_code if "```console" not in PAGES[name]} == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_each_link_leads_to_a_file_and_a_heading():
    patterns = ["*.md", "docs/*.md", "examples/**/README.md", "plugins/*/README.md"]
    broken = []
    for page in (page for pattern in patterns for page in ROOT.glob(pattern)):
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []


def test_the_page_of_actions_is_what_their_signatures_say(project):
    """With UPDATE_GOLDEN=1 this writes the page anew."""

    def printed(*arguments):
        return CliRunner().invoke(actions, arguments, catch_exceptions=False).stdout

    names = re.findall(r"^([\w.]+)\(", printed(), re.M)
    page = PAGES["actions"].partition("\n## ")[0]
    for name in names:
        manual, _, params = printed(name).partition("\n\n")[2].partition("Params:\n")
        table, _, notes = params.partition("\n\n")
        rows = [re.split(r" {2,}", row.strip().replace(" | ", ", ")) for row in table.splitlines()]
        cells = "".join(f"| `{param}` | {kind} | {default} |\n" for param, default, kind in rows)
        page += f"\n## {name}\n\n{manual}"
        page += cells and f"| Param | Type | |\n| --- | --- | --- |\n{cells}"
        page += notes and f"\n{notes}"
    if os.environ.get("UPDATE_GOLDEN"):
        (ROOT / "docs/actions.md").write_text(page)
    assert "echo" in names and page == PAGES["actions"]


def test_the_guides_plugin_installs_and_serves_another_project(tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    source.mkdir()
    elsewhere.mkdir()
    list(follow("plugins", source))
    install = "python -m pip install --no-index --no-build-isolation --no-deps -t ../site ."
    shell(install, source).check_returncode()
    (source / "greet.yaml").rename(elsewhere / "greet.yaml")
    printed = shell("loopkit run greet.yaml", elsewhere, PYTHONPATH=str(tmp_path / "site"))
    assert printed.stdout.startswith("Hello, Ada!")


def members(public):
    if attrs.has(public) or dataclasses.is_dataclass(public) or inspect.isfunction(public):
        yield from inspect.signature(public).parameters
    if inspect.isclass(public):
        yield from vars(public)


@pytest.mark.parametrize("name", loopkit.__all__)
def test_each_public_name_is_in_a_guide_with_its_members(name):
    guides = "".join(PAGES[it] for it in GUIDES)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", guides, re.S))
    names = {name, *members(getattr(loopkit, name))}
    missing = names - set(re.findall(r"\w+", code))
    assert not {it for it in missing if not it.startswith("_")}
