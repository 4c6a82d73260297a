"""The commands that check, run and resume pipelines."""

import asyncio
import json
import os
import resource
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

import attrs
import click

from loopkit._cli.console import Console
from loopkit._cli.options import state_option
from loopkit._cli.text import result_json
from loopkit._kernel.run import Options
from loopkit._language.errors import PipelineError
from loopkit._language.library import PINNED, Library
from loopkit._runtime.engine import Engine
from loopkit._runtime.request import Request, relative_if_inside
from loopkit._store.history import RunResult, find_run
from loopkit._store.state import default_state

_READERS = {".xlsx": "xlsx", ".xlsm": "xlsx", ".xls": "xlsx", ".ods": "xlsx"}
_READERS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")
_MOST_OPEN_FILES = 65_536


def _assignments(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write it as NAME=VALUE.")
    return {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}


def _common_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--max-parallel", type=click.IntRange(1), help="Most actions at once."),
        click.option("--json", "as_json", is_flag=True, help="Print only the result on stdout."),
        click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors."),
        click.option("-v", "--verbose", is_flag=True, help="Show the whole log, and each child."),
        state_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("file", type=click.Path())
@click.option(
    "--set",
    "values",
    multiple=True,
    metavar="K=V",
    callback=_assignments,
    help="Give a variable a value.",
)
@click.option("--var-set", metavar="NAME", help="Take variables from a set in loopkit.toml.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, it is resumed.")
@click.option(
    "--each",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="TABLE",
    help="Run once for each row of a CSV, xlsx or JSON Lines file.",
)
@click.option("-j", "--parallel", metavar="N", help="With --each: rows at once, or auto.")
@click.option("--retries", type=click.IntRange(0), help="With --each: further attempts for a row.")
@click.option(
    "--on-error",
    type=click.Choice(["stop", "finish", "ignore"]),
    help="With --each: what a failed row does.",
)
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
    dry_run: bool,
    **common: Any,
) -> None:
    """Run a pipeline.

    \b
    Example:
      loopkit run export.yaml --each tenants.csv -j 8 --retries 2
    """
    keys = {"parallel": parallel, "retries": retries, "on_error": on_error}
    keys = {key: value for key, value in keys.items() if value is not None}
    if keys and not each:
        raise click.UsageError("-j, --retries and --on-error are for --each. Add --each TABLE.")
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

    _execute(request, **common)


def _for_each_row(table: Path, root: Path, keys: dict[str, Any]) -> dict[str, Any]:
    # As a quoted string in an expression, no part of the name can be taken for one.
    name = json.dumps(
        relative_if_inside(table.parent.resolve() / table.name, root), ensure_ascii=False
    )
    reader = f"{_READERS.get(table.suffix.lower(), 'csv')}.read"
    rows = {"rows__ref": "steps.table.data", "pipeline": PINNED}
    return {
        "steps": [
            {"name": "table", "action": reader, "params": {"filename__ref": name}},
            {"name": "each", "action": "loop.rows", "params": rows, **keys},
        ]
    }


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--retry-failed", is_flag=True, help="Also reopen ignored and tolerated failures.")
@click.option(
    "--set",
    "values",
    multiple=True,
    metavar="K=V",
    callback=_assignments,
    help="Give a secret again.",
)
@_common_options
def resume(run_id: str | None, retry_failed: bool, values: dict[str, str], **common: Any) -> None:
    """Go on with a run, by default the latest. Finished work is not done again.

    \b
    Example:
      loopkit resume 3fa9 --retry-failed
    """

    def request(engine: Engine) -> Request:
        folder, _ = find_run(engine.state, run_id, engine.warn)
        options = Options(retries_failed=retry_failed)
        return Request(None, None, vars=values, run_id=folder.name, options=options)

    _execute(request, **common)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
def check(files: tuple[str, ...]) -> None:
    """Check pipelines and the children that they name. Nothing runs.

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
    click.echo(f"No problems in {len(files)} file{'s' * (len(files) > 1)}.", err=True)


def _execute(
    make_request: Callable[[Engine], Request],
    max_parallel: int | None,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    state_dir: Path | None,
) -> NoReturn:
    console, stdout = Console(quiet, verbose), sys.stdout
    engine = Engine(None, (), state_dir or default_state(), console.listeners)
    _allow_many_open_files()
    with redirect_stdout(sys.stderr if as_json else stdout):
        request = make_request(engine)
        verbosity = "children" if verbose else "normal"
        options = attrs.evolve(request.options, max_parallel=max_parallel, verbosity=verbosity)
        result, signals = asyncio.run(_run(engine, attrs.evolve(request, options=options)))
    if result.status == "cancelled" and not signals:
        _end_quietly()
    where = f" --state-dir {shlex.quote(str(state_dir))}" if state_dir else ""
    console.close(result, None if options.is_dry else f"loopkit resume {result.id}{where}")
    if as_json:
        _print_result(result, stdout)
    sys.exit(128 + signals[0] if result.status == "cancelled" else int(result.status != "success"))


async def _run(engine: Engine, request: Request) -> tuple[RunResult, list[int]]:
    launch, signals = engine.start(request), list[int]()
    loop = asyncio.get_running_loop()

    # Not the event loop's handlers, which could not end an action that never gives way.
    def on_signal(number: int, _: object) -> None:
        if signals and number == signal.SIGINT:
            os._exit(128 + number)
        signals.append(number)
        loop.call_soon_threadsafe(launch.cancel)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)
    try:
        return await engine.finish(launch), signals
    finally:
        await engine.close()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)


def _print_result(result: RunResult, stdout: TextIO) -> None:
    print(result_json(result), file=stdout, flush=True)


def _end_quietly() -> NoReturn:
    """Exit as a command does whose stdout was closed, and leave Python nothing to complain of."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(128 + signal.SIGPIPE)


def _allow_many_open_files() -> None:
    """Hundreds of commands or connections at once pass the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
