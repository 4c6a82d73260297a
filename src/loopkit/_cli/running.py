"""The commands that check, run and resume pipelines."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import click

from loopkit._cli import text
from loopkit._cli.console import Console
from loopkit._cli.execution import execute
from loopkit._cli.options import run_argument, state_option
from loopkit._kernel.run import Options
from loopkit._language.errors import PipelineError
from loopkit._language.library import PINNED, Library
from loopkit._runtime.engine import Engine
from loopkit._runtime.request import Request, relative_if_inside
from loopkit._store.history import find_run
from loopkit._store.state import default_state

_READERS = {".xlsx": "xlsx", ".xlsm": "xlsx", ".xls": "xlsx", ".ods": "xlsx"}
_READERS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")


def _assignments(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs)}


def _set_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--set", "values", multiple=True, metavar="K=V", callback=_assignments, help=help
    )


def _common_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--max-parallel", type=click.IntRange(1), metavar="N", help="Most actions at once."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout."),
        click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors."),
        click.option(
            "-v", "--verbose", is_flag=True, help="Also show debug lines, and each child."
        ),
        state_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path())
@_set_option("Give a variable a value.")
@click.option("--var-set", metavar="NAME", help="Take variables from a set in loopkit.toml.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, it is resumed.")
@click.option(
    "--each",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="TABLE",
    help="Run once for each row of a CSV, xlsx or JSON Lines file.",
)
@click.option("-j", "--parallel", metavar="N", help="With --each: rows at once, or auto.")
@click.option(
    "--retries",
    type=click.IntRange(0),
    metavar="N",
    help="With --each: further attempts for a row.",
)
@click.option(
    "--on-error",
    type=click.Choice(["stop", "finish", "ignore"]),
    help="With --each: what a failed row does.",
)
@click.option("--key", metavar="COLUMN", help="With --each: what a resume knows a row by.")
@click.option("--dry-run", is_flag=True, help="Run only what reads, and list the rest.")
@_common_options
def run(
    file: str,
    values: dict[str, str],
    var_set: str | None,
    run_id: str | None,
    each: Path | None,
    parallel: str | None,
    retries: int | None,
    on_error: str | None,
    key: str | None,
    dry_run: bool,
    **common: Any,
) -> None:
    """Run a pipeline.

    \b
    Examples:
      loopkit run backfill.yaml --set days=30
      loopkit run export.yaml --each tenants.csv -j 8 --retries 2
    """
    keys = {"parallel": parallel, "retries": retries, "on_error": on_error}
    keys["key"] = key and f"{{{{ row[{json.dumps(key, ensure_ascii=False)}] }}}}"
    keys = {name: value for name, value in keys.items() if value is not None}
    if keys and not each:
        raise click.UsageError("-j, --retries, --on-error and --key need --each TABLE.")
    if parallel and parallel != "auto" and not (parallel.isdecimal() and int(parallel)):
        raise click.BadParameter("give a whole number, 1 or more, or auto.", param_hint="-j")

    def request(engine: Engine) -> Request:
        root, source = engine.locate(file)
        options = Options(is_dry=dry_run)
        request = Request(
            root, source, vars=values, var_set=var_set, run_id=run_id, options=options
        )
        if each:
            return attrs.evolve(request, source=_for_each_row(each, root, keys), inner=source)
        return request

    execute(request, **common)


def _for_each_row(table: Path, root: Path, keys: dict[str, Any]) -> dict[str, Any]:
    # As a quoted string in an expression, no part of the name can be taken for one.
    name = json.dumps(
        relative_if_inside(table.parent.resolve() / table.name, root), ensure_ascii=False
    )
    form = _READERS.get(table.suffix.lower(), "csv")
    params: dict[str, Any] = {"filename__ref": name}
    if form == "csv":
        params["unescape_formulas"] = True
    rows = {"rows__ref": "steps.table.data", "pipeline": PINNED}
    return {
        "steps": [
            {"name": "table", "action": f"{form}.read", "params": params},
            {"name": "each", "action": "loop.rows", "params": rows, **keys},
        ]
    }


@click.command()
@run_argument
@click.option("--retry-failed", is_flag=True, help="Also reopen ignored and tolerated failures.")
@_set_option("Give a secret again.")
@_common_options
def resume(run_id: str | None, retry_failed: bool, values: dict[str, str], **common: Any) -> None:
    """Go on with a run from where it stopped.

    Finished work is not done again. RUN is an id or the start of one. The default is the latest
    run.

    \b
    Example:
      loopkit resume 3fa9 --retry-failed
    """

    def request(engine: Engine) -> Request:
        folder, _ = find_run(engine.state, run_id, engine.warn)
        options = Options(retries_failed=retry_failed)
        return Request(None, None, vars=values, run_id=folder.name, options=options)

    execute(request, **common)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
def check(files: tuple[str, ...]) -> None:
    """Check pipelines and their children. Nothing runs.

    \b
    Example:
      loopkit check *.yaml
    """
    engine = Engine(None, (), default_state(), Console().listeners)
    problems: dict[str, None] = {}
    for name in files:
        try:
            root, file = engine.locate(name)
            Library(engine.registry(root).toolbox, engine.state).load(file)
        except PipelineError as error:
            problems.update(dict.fromkeys(error.problems))
    if problems:
        raise PipelineError(*problems)
    text.say(f"No problems in {text.counted(len(files), 'file')}.")
