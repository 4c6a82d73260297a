"""The example convert-files, from a copy: as its README runs it, and stopped half-way."""

import os
import re
import runpy
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from example_jobs import follow_readme, killed, versions
from waiting import until


def files(folder, encoding):
    found = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_text(encoding) for file in found}


def test_each_command_prints_what_the_readme_shows(copy):
    copy("convert-files")
    follow_readme()
    assert files("out/utf8/inbox", "utf-8") == files("out/inbox", "cp1252")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_the_line_goes_on_after_a_signal_and_takes_in_a_changed_note(stop, copy, project):
    copy("convert-files")
    runpy.run_path("make_inbox.py")
    project.write("out/inbox/damaged.txt", "Mended\n")
    line = re.search(r"^\$ loopkit each (.*) \|\|", Path("README.md").read_text(), re.M)[1]
    each = ["each", "-j", 2, "--grace", 0, *shlex.split(line)]
    # This iconv writes half of a note from the subfolder, and hangs.
    script = f"""
        #!/bin/sh
        case "$*" in *old*) printf Caf; echo >> held; exec sleep 60;; esac
        exec {shutil.which("iconv")} "$@"
    """
    tools = project.write("bin/iconv", script).parent
    (tools / "iconv").chmod(0o755)
    held = project.write("out/held", "")
    path = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    with killed(process := project.start(*each, cwd="out", env=path)):
        until(lambda: held.read_text() == "\n\n")
        process.send_signal(stop)
        assert process.wait(60) == (130 if stop == signal.SIGINT else -stop)
    before = versions("out/utf8/inbox/*.txt")
    assert len(before) == 6 and not versions("out/utf8/inbox/old orders/*.txt")

    changed = project.write("out/inbox/note 1.txt", "Changed\n")
    del before[Path("out/utf8/inbox", changed.name)]
    assert project.cli(*each, cwd="out").returncode == 0
    assert files("out/utf8/inbox", "utf-8") == files("out/inbox", "cp1252")
    assert before.items() <= versions("out/utf8/inbox/*.txt").items()
