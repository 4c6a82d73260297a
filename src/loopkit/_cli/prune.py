"""The command that deletes old runs and cached results."""

import json
import math
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import click

from loopkit._cli import text
from loopkit._cli.options import state_option
from loopkit._language.errors import PipelineError
from loopkit._language.policy import to_age
from loopkit._store import queries
from loopkit._store.cache import CACHE_FILE, Cache
from loopkit._store.history import StoredRun, list_runs
from loopkit._store.state import RunLock, default_state, new_run_id

_PRUNED = ".pruned-"


def _age(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else to_age(value)
    except ValueError as error:
        raise click.BadParameter(f"{value!r} {error}.") from None


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    metavar="N",
    help="How many runs of each pipeline to keep.",
)
@click.option(
    "--all", "any_status", is_flag=True, help="Also count and delete those with work left."
)
@click.option("--cache", is_flag=True, help="Delete cached results.")
@click.option(
    "--older-than", "age", callback=_age, metavar="AGE", help="Only what is older, as in 30d."
)
@state_option
def prune(
    keep: int | None, any_status: bool, cache: bool, age: float | None, state_dir: Path | None
) -> None:
    """Delete old runs, or cached results.

    A run's records go with it. A run with failures left to retry stays, and one that is running
    is never deleted.

    \b
    Examples:
      loopkit prune --keep 10
      loopkit prune --older-than 30d --keep 1
      loopkit prune --cache --older-than 30d
    """
    of_runs = keep is not None or (age is not None and not cache)
    if not of_runs and (any_status or not cache):
        raise click.UsageError(
            "Give --keep N or --older-than AGE to delete runs, or --cache for cached results."
        )
    state, before = state_dir or default_state(), math.inf if age is None else time.time() - age
    if of_runs:
        _prune_runs(state, keep or 0, before, any_status)
    if cache:
        with closing(Cache(state / CACHE_FILE)) as store:
            gone, left = store.prune(before, text.warn)
        text.say(f"Deleted {text.counted(gone, 'cached result')}, and kept {left:,}.")


def _prune_runs(state: Path, keep: int, before: float, any_status: bool) -> None:
    found, kept, removed = list_runs(state, text.warn), Counter[object](), 0
    for info in (info for info in found if info.status != "running"):
        with _held(state / "runs" / info.id) as run:
            if run and (any_status or (run.head.status == "success" and not run.head.ignored)):
                if kept[pipeline := _pipeline_of(run)] < keep or _last_active(run) >= before:
                    kept[pipeline] += 1
                else:
                    # One move takes it out of the history, so a crash cannot leave half of it.
                    run.close()
                    run.folder.rename(run.folder.with_name(f"{_PRUNED}{new_run_id()}"))
                    removed += 1
    for folder in state.glob(f"runs/{_PRUNED}*"):
        with suppress(FileNotFoundError):  # Another prune has got there first.
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    text.say(f"Deleted {text.counted(removed, 'run')}, and kept {len(found) - removed:,}.")


@contextmanager
def _held(folder: Path) -> Iterator[StoredRun | None]:
    """Open a run and keep others from resuming it. Returns None if it is running, or has gone."""
    with ExitStack() as exits:
        run = None
        with suppress(PipelineError, FileNotFoundError):
            exits.callback(RunLock(folder).release)
            run = exits.enter_context(closing(StoredRun(folder)))
        yield run


def _last_active(run: StoredRun) -> float:
    with suppress(PipelineError), run.database.explaining_damage():
        return run.head.ended or max(run.head.started, queries.last_work(run.database))
    return run.head.started


def _pipeline_of(run: StoredRun) -> object:
    """A pipeline is known by its file, or else by its command, function or whole mapping."""
    request = json.loads(run.head.request) or {}
    source = None if request.get("printing") else request.get("inner") or request.get("source")
    source = source or request.get("body")
    return run.head.pipeline, request.get("root"), source
