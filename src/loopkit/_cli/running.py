"""The commands that check, run and resume pipelines."""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import attrs
import click

from loopkit._cli.asking import Values, set_option, with_values
from loopkit._cli.console import Console
from loopkit._cli.execution import execute, run_options, stored_secrets
from loopkit._cli.loop_options import BUDGET, CHOICE, EXPORT, KEYS, refuse_given, take, with_options
from loopkit._cli.options import run_argument
from loopkit._cli.table_input import READER, TABLE, TableInput
from loopkit._display import text
from loopkit._language.errors import PipelineError
from loopkit._language.loader import WRAPPED
from loopkit._language.secret_cells import SecretCells, cells_at
from loopkit._runtime.request import Request
from loopkit._runtime.runtime import Runtime
from loopkit._store.history import StoredRun, find_run
from loopkit._store.redo import Redo
from loopkit._store.state import default_state, run_folder
from loopkit._work.options import Options


@click.command()
@click.argument("file", type=click.Path())
@set_option("Give a variable a value. NAME alone takes a secret from the environment or a prompt.")
@click.option("--var-set", metavar="NAME", help="Take variables from a set in loopkit.toml.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, it is resumed.")
@click.option(
    "--each",
    type=TABLE,
    metavar="TABLE",
    help="Run for each row of a table, or of - for stdin. The options down to --sheet need it.",
)
@with_options(EXPORT, KEYS, CHOICE, READER, BUDGET)
@run_options
def run(
    file: str,
    values: Values,
    var_set: str | None,
    run_id: str | None,
    each: Path | None,
    budget: float | None,
    state_dir: Path | None,
    **options: Any,
) -> None:
    """Run a pipeline.

    \b
    Examples:
      loopkit run backfill.yaml --set days=30
      loopkit run export.yaml --each tenants.csv -j 8 --retries 2 -o results.csv
    """
    keys, reader = take(options, KEYS) | take(options, CHOICE), take(options, READER)
    export = take(options, EXPORT)
    if each is None:
        refuse_given(keys | reader, "needs --each TABLE")
        refuse_given(export, "needs --each TABLE. For a loop in FILE, use show --step NAME -o")

    def request(runtime: Runtime) -> Request:
        root, source = runtime._host.projects.locate(file)

        def find_envs() -> dict[str, str | None]:
            pipeline = runtime._host.projects.loader(root).load(source)
            return {name: variable.env for name, variable in pipeline.variables.items()}

        settings = Options(reopens=each is not None, budget=budget)
        request = Request(root, source, var_set=var_set, run_id=run_id, options=settings)
        if each:
            formats = runtime._host.projects.registry(root).catalog.formats
            table = TableInput(each, reader, formats, export.get("export"))
            if "key" in keys:
                keys["key"] = table.column(keys["key"], "--key")
            steps = table.pipeline(root, keys, pipeline=WRAPPED)
            request = attrs.evolve(request, source=steps, inner=source, piped=table.piped, **export)
            if table.piped:
                table.piped.is_kept = not _takes_secret_cells(request, table, runtime)
        return with_values(request, values, find_envs)

    execute(request, state_dir or _state_of(Path(file), run_id), **options)


def _takes_secret_cells(request: Request, table: TableInput, runtime: Runtime) -> bool:
    assert request.root and request.inner and request.source
    loader = runtime._host.projects.loader(request.root)
    loader.set_wrapped(loader.load(request.inner))
    wrapper = loader.load(request.source)
    paths = SecretCells(loader).in_rows(next(iter(wrapper.body)), wrapper)
    return any(cell for _, cell in cells_at(paths, dict.fromkeys(table.columns, "cell")))


def _state_of(file: Path, run_id: str | None) -> Path:
    """A named run stays where it is, which may be the state folder of where it was started."""
    state, here = default_state(file), default_state()
    if run_id and state != here and not run_folder(state, run_id).exists():
        with suppress(PipelineError), closing(StoredRun(run_folder(here, run_id))) as stored:
            if here.parent / json.loads(stored.head.request)["root"] == state.parent:
                return here
    return state


@click.command()
@run_argument
@click.option("--retry-failed", is_flag=True, help="Also reopen ignored and tolerated failures.")
@click.option("--update", is_flag=True, help="Run new rows, and what an edit has made stale.")
@click.option(
    "--redo",
    multiple=True,
    metavar="STEP",
    help="Run this step and the later ones of its list again.",
)
@click.option("--failed", is_flag=True, help="With --redo: only for the items that have failed.")
@click.option(
    "--item", "keys", multiple=True, metavar="KEY", help="With --redo: only for this key or id."
)
@set_option("Give a secret again (NAME alone asks for it), or a variable that only steers.")
@with_options(EXPORT, KEYS, BUDGET)
@run_options
def resume(
    run_id: str | None,
    retry_failed: bool,
    update: bool,
    redo: tuple[str, ...],
    failed: bool,
    keys: tuple[str, ...],
    values: Values,
    export: Path | None,
    budget: float | None,
    state_dir: Path | None,
    **common: Any,
) -> None:
    """Go on with a run from where it stopped.

    Finished work is not done again. RUN is an id or the start of one. The default is the latest
    run.

    \b
    Examples:
      loopkit resume 3fa9 --retry-failed
      loopkit resume -j 4 -o results.xlsx
      loopkit resume --update --dry-run
      loopkit resume --redo ask --failed
    """
    if len(redo) > 1:
        raise click.UsageError(
            "--redo takes one step, and also runs those after it. Name the first."
        )
    if not redo and (failed or keys):
        raise click.UsageError("--failed and --item choose the items for --redo STEP. Add that.")
    again = Redo(redo[0], failed, keys) if redo else None
    state, loop_keys = state_dir or default_state(), take(common, KEYS)

    def request(runtime: Runtime) -> Request:
        folder, _ = find_run(state.absolute(), run_id, runtime._host.warn)
        options = Options(retries_failed=retry_failed, updates=update, redo=again, budget=budget)
        request = Request(
            None, None, run_id=folder.name, keys=loop_keys, export=export, options=options
        )
        return with_values(request, values, lambda: stored_secrets(folder))

    execute(request, state, **common)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
def check(files: tuple[str, ...]) -> None:
    """Check pipelines and their children. Nothing runs.

    \b
    Example:
      loopkit check *.yaml
    """
    projects = Runtime(state_dir=default_state(), on_event=Console().listeners)._host.projects
    problems: dict[str, None] = {}
    for name in files:
        try:
            projects.check(*projects.locate(name), text.warn)
        except PipelineError as error:
            problems.update(dict.fromkeys(error.problems))
    if problems:
        raise PipelineError(*problems)
    text.say(f"No problems in {text.counted(len(files), 'file')}.")
