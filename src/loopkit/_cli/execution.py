"""Runs a request as this process's one job: its streams, its signals and its exit code."""

import asyncio
import gc
import resource
import shlex
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path
from time import time
from typing import NoReturn

import attrs
import click

from loopkit._cli.console import Console
from loopkit._cli.exits import drain_on_signals, exit_code
from loopkit._cli.main import FAILED
from loopkit._cli.options import state_option, state_words
from loopkit._display import text
from loopkit._language.errors import PipelineError
from loopkit._language.policy import to_seconds
from loopkit._language.project import STARTING_FOLDER
from loopkit._runtime.export import STDOUT
from loopkit._runtime.live_run import LiveRun
from loopkit._runtime.request import Request
from loopkit._runtime.runtime import Runtime
from loopkit._store.database import FILE_NAME
from loopkit._store.history import RunResult, StoredRun
from loopkit._store.redacting_streams import redacting_streams
from loopkit._store.rows import SecretRow
from loopkit._store.secrets import envs_of
from loopkit._work.options import DEFAULT_GRACE

_MOST_OPEN_FILES = 65_536


def _seconds(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else to_seconds(value)
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a time, such as 30 or 5m.") from None


def run_options(command: Callable[..., None]) -> Callable[..., None]:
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
        click.option(
            "--grace",
            callback=_seconds,
            metavar="TIME",
            help=f"For the actions in flight after a signal.  [default: {DEFAULT_GRACE} s]",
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


def execute(
    make_request: Callable[[Runtime], Request],
    state: Path,
    limit: int | None,
    refresh: bool,
    dry_run: bool,
    max_parallel: int | None,
    grace: float | None,
    as_json: bool,
    quiet: bool,
    verbose: bool,
) -> NoReturn:
    console = Console(quiet, verbose)
    runtime = Runtime(state_dir=state, on_event=console.listeners)
    where = state_words(state)
    STARTING_FOLDER.set(str(Path.cwd()))
    _allow_many_open_files()
    # What is loaded stays to the end, and a wide loop keeps many objects alive: looking through
    # either for garbage as often as Python does would take a fifth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        request = make_request(runtime)
    if as_json and request.export == STDOUT:
        raise click.UsageError("--json and -o - would both write to stdout. Give -o a file.")
    is_stdout_taken = as_json or request.export == STDOUT
    with redirect_stdout(sys.stderr if is_stdout_taken else sys.stdout):
        verbosity = "children" if verbose else "normal"
        options = attrs.evolve(
            request.options,
            max_parallel=max_parallel,
            verbosity=verbosity,
            is_dry=dry_run,
            limit=limit,
            grace=DEFAULT_GRACE if grace is None else grace,
            refreshed=time() if refresh else 0,
        )
        options = attrs.evolve(options, print=text.say) if is_stdout_taken else options
        request = attrs.evolve(request, options=options, enters_project=True)
        try:
            result, handle = asyncio.run(_run(runtime, request, console, grace))
        finally:
            console.stop_display()
    if result.status == "cancelled" and not handle.signal:  # Its stdout was closed.
        text.discard(sys.stdout)
        sys.exit(128 + signal.SIGPIPE)
    if result.status == "cancelled":
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # Ctrl-C has ended the reader too.
            text.discard(sys.stdout)
    ignored = 0 if options.is_dry else handle.ignored
    if handle.had_work:
        console.sum_up(result, ignored, handle.savings, options.is_dry)
    elif result.status == "success" and not quiet:
        text.say(f"The run {result.id} has succeeded already, so nothing was done.")
    if handle.unexported:
        command = ["loopkit", "show", result.id, "--step", handle.unexported, *where]
        text.say(
            f"The run is whole. To write its table elsewhere: {shlex.join(command)} -o out.csv"
        )
    can_go_on = result.started and not options.is_dry and (handle.folder / FILE_NAME).exists()
    if result.status != "success" and can_go_on and handle.needs_repeat:
        text.say(f"To go on from here, repeat the whole command with: --run-id {result.id}")
    elif (result.status != "success" or ignored) and can_go_on and not handle.needs_repeat:
        where += ["--budget", "MORE"] * handle.savings.is_over_budget
        _say_how_to_resume(result, request, ignored, stored_secrets(handle.folder), where)
    if as_json:
        try:
            print(text.result_json(result), flush=True)
        except BrokenPipeError:
            text.discard(sys.stdout)
    is_unwritten = handle.unexported is not None and result.status != "cancelled"
    sys.exit(FAILED if is_unwritten else exit_code(result, handle.signal))


def stored_secrets(folder: Path) -> dict[str, str]:
    """Return the `env` of each variable of a run that is a secret or holds a password."""
    try:
        with closing(StoredRun(folder)) as run, run.database.explaining_damage():
            return envs_of(run.database.rows(SecretRow))
    except PipelineError:  # The run tells of its journal's trouble.
        return {}


def _say_how_to_resume(
    result: RunResult, request: Request, ignored: int, secrets: Collection[str], where: list[str]
) -> None:
    is_finished = result.status == "success"
    retries = is_finished or request.options.retries_failed
    command = ["loopkit", "resume", result.id, *["--retry-failed"] * retries, *where]
    command += [word for name in request.vars if name in secrets for word in ("--set", name)]
    lead = "To try the failures again" if is_finished else "To go on from here"
    aside = " (add --retry-failed for the ignored failures)" if ignored and not retries else ""
    text.say(f"{lead}{aside}: {shlex.join(command)}")


async def _run(
    runtime: Runtime, request: Request, console: Console, grace: float | None
) -> tuple[RunResult, LiveRun]:
    try:
        async with runtime:
            handle = runtime._host.start(request)
            console.holds = handle.holds
            drain_on_signals(handle, grace)
            with redacting_streams(handle.redact):
                return await handle.result(), handle
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)


def _allow_many_open_files() -> None:
    """Hundreds of commands or connections at once pass the usual limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
