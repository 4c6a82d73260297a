import inspect
import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

import loopkit._builtin
from loopkit._cli.main import loopkit as group
from loopkit._language.actions import action_of

BUILT_INS = sorted(
    action.name for member in vars(loopkit._builtin).values() if (action := action_of(member))
)
EVERY_BUILT_IN = """
    steps:
      - {action: vars.set, params: {n: 2}}
      - {action: sleep, params: {seconds: 0}}
      - {action: fail, on_error: ignore}
      - {name: t, action: table.inline, params: {columns: [n], rows: [[1], [2]]}}
      - {action: csv.write, params: {rows__ref: steps.t.data, filename: t.csv}}
      - {action: json.write, params: {rows__ref: steps.t.data, filename: t.json}}
      - {name: csv, action: csv.read, params: {filename: t.csv}}
      - {name: json, action: json.read, params: {filename: t.json}}
      - {name: xlsx, action: xlsx.read, params: {filename: t.csv}, on_error: ignore}
      - {action: table.write, params: {rows__ref: steps.t.data, filename: other.xlsx}}
      - {action: table.read, params: {filename: other.xlsx}}
      - {action: loop.dates, params: {start: 2025-01-01, end: 2025-01-01}, steps: []}
      - {name: text, action: file.read, params: {filename: t.csv}}
      - {name: files, action: files.list, params: {pattern: t.*}}
      - {name: days, action: files.by_date, params: {pattern: "%Y%m%d", count: 2}}
      - {action: sql.execute, params: {database: d.db, query: create table t (n)}}
      - {action: sql.insert, params: {database: d.db, table: t, rows__ref: steps.t.data}}
      - {name: sql, action: sql.query, params: {database: d.db, query: select sum(n) s from t}}
      - {action: sql.export, params: {database: d.db, query: select 1 n, filename: e.csv}}
      - {name: shell, action: shell.run, params: {command: "echo {{ n }}"}}
      - name: python
        action: python.call
        params: {function: "textwrap:dedent", args: {text: " x"}, in: process}
      - {name: rows, action: loop.rows, params: {rows__ref: steps.t.data, pipeline: child}}
      - {action: records.merge, params: {step: rows, name: n.txt, record: all.txt}}
      - {action: loop.range, params: {start: 1, end: 1, pipeline: child}}
      - {action: pipeline.trigger, params: {pipeline: child}}
      - {action: pipeline.run, params: {pipeline: child}}
      - {name: records, action: records.list}
      - action: echo
        params:
          output: >-
            {{ steps.csv.data }} {{ steps.json.data }} {{ steps.text.data | length }}
            {{ steps.files.data | length }} {{ steps.days.data | length }} {{ steps.sql.data }}
            {{ steps.shell.data.stdout }} {{ steps.python.data }} {{ steps.records.data | length }}
            {{ 'workbook' in steps.xlsx.error }}
"""


def invoke(capsys, *arguments):
    """Run a command in this process, and give its stdout."""
    group.main(arguments, "loopkit", standalone_mode=False)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", group.list_commands(None))
def test_the_help_of_each_command_has_an_example_that_parses(project, capsys, name):
    project.write("tenants.csv", "")
    examples = re.findall(rf"^ +loopkit {name}\b([^>|\n]*)", invoke(capsys, name, "--help"), re.M)
    assert examples
    for example in examples:
        group.get_command(click.Context(group), name).make_context(name, shlex.split(example))


def test_version_is_that_of_the_distribution(project):
    assert project.cli("--version").stdout.split()[-1] == version("loopkit-runtime")


@pytest.mark.parametrize(("typed", "meant"), [("resmue", "resume"), ("p.yaml", "run p.yaml")])
def test_an_unknown_command_leads_to_the_one_that_was_meant(project, typed, meant):
    done = project.cli(typed)
    assert done.returncode == 2 and f"Did you mean '{meant}'?" in done.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("re", ["resume", "records", "report"]),
        ("show n", ["night"]),
        ("actions loop.ro", ["loop.rows"]),
    ],
)
def test_the_shell_completes_commands_runs_and_actions(project, line, offered):
    for name in ("night", "day"):
        (project.state / "runs" / name).mkdir(parents=True)
    words = {"COMP_WORDS": f"loopkit {line}", "COMP_CWORD": str(len(line.split()))}
    done = project.cli(env={"_LOOPKIT_COMPLETE": "bash_complete", **words})
    assert done.stdout.split() == [f"plain,{word}" for word in offered]


def test_a_run_imports_neither_rich_nor_the_other_commands(project):
    project.write("p.yaml", "steps: [{loop: [1]}]")
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
        "from loopkit._cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "run", "p.yaml", "--state-dir", project.state]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    others = ("report", "history", "show", "actions", "schema", "starter", "frame")
    assert "loopkit._cli.running" in loaded
    assert not loaded & {"rich", *(f"loopkit._cli.{name}" for name in others)}


def test_actions_lists_every_action_with_its_params(project, capsys):
    listing = invoke(capsys, "actions")
    assert {*BUILT_INS} <= {*re.findall(r"^([\w.]+)\(", listing, re.M)}
    assert "loop.range(start, end?, step?, pipeline?)" in listing


def test_an_action_is_described_from_its_signature(project):
    project.write("loopkit.toml", 'plugins = ["mine.py", "missing.py"]')
    project.write(
        "mine.py",
        '''
        from typing import Literal
        import loopkit
        print("loading")

        @loopkit.action("greet")
        def greet(names: list[str], tone: Literal["warm", "dry"] = "dry", in_: int | None = None):
            """Greet some people."""
        ''',
    )
    done = project.cli("actions", "greet")
    assert (
        done.stdout
        == inspect.cleandoc("""
        greet

        Greet some people.

        Params:
          names  required        list of text
          tone   default: "dry"  warm | dry
          in     optional        integer
    """)
        + "\n"
    )
    assert "missing.py" in done.stderr
    assert json.loads(project.cli("schema").stdout)["definitions"]["action"]["enum"].count("greet")
    unknown = project.cli("actions", "gret")
    assert unknown.returncode == 2 and "Did you mean 'greet'?" in unknown.stderr


def test_the_source_of_every_built_in_works_as_a_project_plugin(project, capsys):
    sources = {
        f"my_{n}.py": invoke(capsys, "actions", it, "--source") for n, it in enumerate(BUILT_INS)
    }
    for (file, source), name in zip(sources.items(), BUILT_INS, strict=True):
        assert f'"{name}"' in source
        project.write(file, source)
    project.write("loopkit.toml", f"plugins = {json.dumps([*sources])}")
    child = "steps: [{action: file.write, params: {record: n.txt, text: x}}]"
    project.write("child.yaml", child)
    project.write("p.yaml", EVERY_BUILT_IN)
    assert {*re.findall(r"action: ([\w.]+)", EVERY_BUILT_IN + child)} == {*BUILT_INS}
    done = project.cli("run", "p.yaml")
    assert "plugin" not in done.stderr
    assert done.stdout == (
        '[{"n": "1"}, {"n": "2"}] [{"n": 1}, {"n": 2}] 6 2 2 [{"s": 3}] 2 x 6 true\n'
    ), done.stderr


def test_the_source_of_a_module_in_a_package_works_outside_it(project):
    project.write("pack/__init__.py", "")
    project.write("pack/words.py", "HELLO = 'hello'")
    project.write(
        "pack/plugin.py",
        """
        import loopkit
        from . import words
        from .words import HELLO

        @loopkit.action("greet")
        def greet(ctx):
            ctx.print(HELLO + words.HELLO)
        """,
    )
    project.write("loopkit.toml", 'plugins = ["pack.plugin"]')
    project.write("mine.py", project.cli("actions", "greet", "--source").stdout)
    project.write("loopkit.toml", 'plugins = ["mine.py"]')
    project.write("p.yaml", "steps: [{action: greet}]")
    assert project.cli("run", "p.yaml").stdout == "hellohello\n"


def test_the_starter_project_runs_as_it_is(project):
    assert "cd 'my demo' && loopkit run main.yaml" in project.cli("init", "my demo").stderr
    folder = project.path / "my demo"
    done = project.cli("run", "main.yaml", cwd=folder)
    assert done.returncode == 0 and "WARNING" not in done.stderr
    [merged] = folder.glob(".loopkit/runs/*/records/greetings.txt")
    assert merged.read_text().splitlines()[::2] == [
        "Hello, Lisbon in Portugal!",
        "Hello, Osaka in Japan!",
    ]


def test_init_replaces_no_file(project):
    ignore, main = project.write(".gitignore", "mine"), project.write("main.yaml", "mine")
    refused = project.cli("init")
    assert refused.returncode == 2 and "main.yaml" in refused.stderr
    assert {*project.path.iterdir()} == {ignore, main} and main.read_text() == "mine"
    main.unlink()
    assert project.cli("init").returncode == 0 and ignore.read_text() == "mine"
