"""The commands that check, run and resume pipelines."""

import json
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import attrs
import click

from loopkit._cli import text
from loopkit._cli.asking import Values, set_option, with_values
from loopkit._cli.console import Console
from loopkit._cli.each import each_options, take_options, wrapper
from loopkit._cli.execution import execute, stored_secrets
from loopkit._cli.options import run_argument, state_option
from loopkit._kernel.run import Options
from loopkit._language.errors import PipelineError
from loopkit._runtime.request import Request
from loopkit._runtime.runtime import Runtime
from loopkit._store.history import StoredRun, find_run
from loopkit._store.redo import Redo
from loopkit._store.state import default_state, run_folder


def _common_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--limit",
            type=click.IntRange(0),
            metavar="N",
            help="Start at most N more items of each loop, and then suspend.",
        ),
        click.option("--refresh", is_flag=True, help="Make cached calls anew, and store them."),
        click.option("--dry-run", is_flag=True, help="Run only what reads, and list the rest."),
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
@set_option("Give a variable a value. NAME alone takes a secret from the environment or a prompt.")
@click.option("--var-set", metavar="NAME", help="Take variables from a set in loopkit.toml.")
@click.option("--run-id", metavar="ID", help="Name the run. If it exists, it is resumed.")
@each_options
@_common_options
def run(
    file: str,
    values: Values,
    var_set: str | None,
    run_id: str | None,
    each: Path | None,
    state_dir: Path | None,
    **options: Any,
) -> None:
    """Run a pipeline.

    \b
    Examples:
      loopkit run backfill.yaml --set days=30
      loopkit run export.yaml --each tenants.csv -j 8 --retries 2
    """
    for_each = take_options(options, each)

    def request(runtime: Runtime) -> Request:
        root, source = runtime._projects.locate(file)

        def find_envs() -> dict[str, str | None]:
            pipeline = runtime._projects.loader(root).load(source)
            return {name: variable.env for name, variable in pipeline.variables.items()}

        settings = Options(reopens=each is not None)
        request = Request(root, source, var_set=var_set, run_id=run_id, options=settings)
        if each:
            steps = wrapper(each, for_each, root, runtime)
            request = attrs.evolve(request, source=steps, inner=source)
        return with_values(request, values, find_envs)

    execute(request, state_dir or _state_of(Path(file), run_id), **options)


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
    "--item", "keys", multiple=True, metavar="KEY", help="With --redo: only for this item."
)
@set_option("Give a secret again (NAME alone asks for it), or with --update any variable.")
@_common_options
def resume(
    run_id: str | None,
    retry_failed: bool,
    update: bool,
    redo: tuple[str, ...],
    failed: bool,
    keys: tuple[str, ...],
    values: Values,
    state_dir: Path | None,
    **common: Any,
) -> None:
    """Go on with a run from where it stopped.

    Finished work is not done again. RUN is an id or the start of one. The default is the latest
    run.

    \b
    Examples:
      loopkit resume 3fa9 --retry-failed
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
    state = state_dir or default_state()

    def request(runtime: Runtime) -> Request:
        folder, _ = find_run(state.absolute(), run_id, runtime._warn)
        options = Options(retries_failed=retry_failed, updates=update, redo=again)
        request = Request(None, None, run_id=folder.name, options=options)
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
    projects = Runtime(state_dir=default_state(), on_event=Console().listeners)._projects
    problems: dict[str, None] = {}
    for name in files:
        try:
            root, file = projects.locate(name)
            problems.update(dict.fromkeys(projects.registry(root).stray_settings))
            projects.loader(root).load(file)
        except PipelineError as error:
            problems.update(dict.fromkeys(error.problems))
    if problems:
        raise PipelineError(*problems)
    text.say(f"No problems in {text.counted(len(files), 'file')}.")
