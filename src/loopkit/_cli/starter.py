"""The command that writes a first project."""

import os
import shlex
from pathlib import Path

import click

from loopkit._display import text
from loopkit._language.errors import PipelineError
from loopkit._language.project import SETTINGS_FILE

_FILES = {
    SETTINGS_FILE: """\
# This file marks the project's folder, where relative paths and commands start.

# Python files with actions of your own:
# plugins = ["actions.py"]

# Variables that every pipeline has:
[vars]
greeting = "Hello"
""",
    "cities.csv": """\
city,country
Lisbon,Portugal
Nairobi,Kenya
Osaka,Japan
""",
    "main.yaml": """\
description: Greet each city in cities.csv, and gather the greetings in one file.
steps:
  - name: cities
    action: csv.read
    params: {filename: cities.csv}

  # Runs greet.yaml once for each row. The row's columns become its variables.
  - name: greet
    action: loop.rows
    params: {rows__ref: steps.cities.data, pipeline: greet}
    parallel: 2
    retries: 1
    on_error: finish

  - name: gather
    action: records.merge
    params: {step: greet, name: greeting.txt, record: greetings.txt}
""",
    "greet.yaml": """\
description: Greet one city.
vars:
  city: {required: true}
  country: the world
steps:
  - name: say
    action: echo
    params: {output: "{{ greeting }}, {{ city }} in {{ country }}!"}

  # A record is a file that is kept with the run. `loopkit records` lists them.
  - name: keep
    action: file.write
    params: {record: greeting.txt, text: "{{ steps.say.data }}\\n"}
""",
}


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write a starter project.

    DIR is made if it is missing, and is by default the working directory. No file is replaced.

    \b
    Example:
      loopkit init demo
    """
    if taken := [str(folder / name) for name in _FILES if os.path.lexists(folder / name)]:
        raise PipelineError(
            f"nothing was written, as it would replace {', '.join(taken)}. Name another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    ignore = {} if os.path.lexists(folder / ".gitignore") else {".gitignore": ".loopkit/\n"}
    for name, content in (_FILES | ignore).items():
        (folder / name).write_text(content, encoding="utf-8")
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    text.say(f"Wrote {', '.join(_FILES | ignore)}. To run it, type: {enter}loopkit run main.yaml")
