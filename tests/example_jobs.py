"""What the tests of the examples share."""

import csv
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


@contextmanager
def killed(process):
    with process:
        try:
            yield
        finally:
            process.kill()


def shell(command, code=0):
    strict = ["bash", "-eo", "pipefail", "-c", command]
    done = subprocess.run(strict, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, f"{command}\n{done.stdout}{done.stderr}"
    return done


def rows(file):
    return list(csv.reader(Path(file).read_text(encoding="utf-8").splitlines()))[1:]


def versions(pattern):
    """What changes if a file is written again."""
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in Path().glob(pattern)}


def follow_readme():
    """Run the README's console blocks in one shell, and require the stdout that they show."""
    shown = "".join(re.findall(r"```console\n(.*?)```", Path("README.md").read_text(), re.S))
    commands = re.findall(r"^\$ (.*)", shown, re.M)
    script = "".join(f"cat <<'END'\n$ {command}\nEND\n{command}\n" for command in commands)
    assert commands and shell(script).stdout == shown
