"""The commands that list runs, their logs and their records."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import attrs
import click

from loopkit._cli.options import run_argument, state_option
from loopkit._display import text
from loopkit._language.errors import PipelineError, suggest
from loopkit._language.loader import SUFFIXES
from loopkit._language.project import shown_path
from loopkit._store import queries
from loopkit._store.history import StoredRun, open_run, read_runs
from loopkit._store.rows import LogRow
from loopkit._store.state import default_state, is_held

_SECONDS_BETWEEN_LOOKS = 0.1
_STATUSES = ("running", "success", "failure", "suspended", "cancelled", "interrupted")
_HALF_WRITTEN = ".loopkit-*.tmp"


@click.command()
@click.option("--pipeline", metavar="NAME", help="Only the runs of this pipeline.")
@click.option("--status", type=click.Choice(_STATUSES), metavar="S", help="Only these, as failure.")
@click.option("-n", "most", type=click.IntRange(0), metavar="N", help="Only the newest N.")
@click.option("--json", "as_json", is_flag=True, help="Print the runs as a JSON array.")
@state_option
def runs(
    pipeline: str | None,
    status: str | None,
    most: int | None,
    as_json: bool,
    state_dir: Path | None,
) -> None:
    """List the runs, newest first.

    \b
    Example:
      loopkit runs --pipeline nightly --status failure -n 5
    """
    state = state_dir or default_state()
    if pipeline and pipeline.endswith(SUFFIXES):
        pipeline = Path(pipeline).stem
    # To count the items of a run that has not ended takes a while, so that is for those shown.
    every = read_runs(state, text.warn, lambda it: (it.info(), it.head.ended and _details(it)))
    found = [it for it in every if pipeline in (None, it[0].pipeline)]
    found = [it for it in found if status in (None, it[0].status)]
    shown = [(run, *(known or _details_in(state / "runs" / run.id))) for run, known in found[:most]]
    if as_json:
        print(text.json_line([attrs.asdict(run) | {"counts": counts} for run, counts, _ in shown]))
    elif not every:
        text.say(f"There are no runs in {shown_path(state)}. Start one with: loopkit run FILE")
    elif not found:
        names = {run.pipeline for run, _ in every}
        hint = suggest(pipeline, names) if pipeline and pipeline not in names else ""
        text.say(f"No run matches.{hint}")
    else:
        rows = [("RUN", "PIPELINE", "STATUS", "STARTED", "TOOK", "ITEMS", "")]
        for run, counts, command in shown:
            painted = text.painted(run.status, run.status, sys.stdout)
            times = text.local_time(run.started), text.time_taken(run)
            items = text.outcomes(counts).partition(": ")[2] or "none" if counts else ""
            rows.append((run.id, text.one_line(run.pipeline), painted, *times, items, command))
        print(*text.aligned(rows), sep="\n")


def _details_in(folder: Path) -> tuple[dict[str, int] | None, str]:
    with suppress(PipelineError), closing(StoredRun(folder)) as run:
        return _details(run)
    return None, ""


def _details(run: StoredRun) -> tuple[dict[str, int] | None, str]:
    """Return its counts and its command."""
    with suppress(PipelineError, ValueError), run.database.explaining_damage():
        return run.total_counts(), text.one_line(command_of(run), 60)
    return None, ""


def command_of(run: StoredRun) -> str:
    """Return the command of a run of `each`."""
    stored = json.loads(run.head.request) or {}
    return run.codec.unpack(stored["source"])["description"] if stored.get("printing") else ""


@click.command()
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the run ends.")
@state_option
def logs(run_id: str | None, follow: bool, state_dir: Path | None) -> None:
    """Print the log of a run and its children.

    RUN is an id or the start of one. The default is the latest run.

    \b
    Example:
      loopkit logs --follow
    """
    with open_run(state_dir or default_state(), run_id, text.warn) as (run, path):
        after = 0
        while True:
            # Asked first, so that the last read comes after the last write.
            goes_on = follow and is_held(run.folder) and _is_under_way(run, path)
            for after, row in queries.log_of(run.database, path, after):  # noqa: B007, B020
                print(_entry(row, "" if row.frame == path else f"[{run.id}{row.frame}] "))
            if not goes_on:
                return
            sys.stdout.flush()
            time.sleep(_SECONDS_BETWEEN_LOOKS)


def _is_under_way(run: StoredRun, path: str) -> bool:
    row = queries.iteration_at(run.database, path)
    return not path or (row is not None and row.status == "running")


def _entry(row: LogRow, source: str) -> str:
    when = datetime.fromtimestamp(row.time).isoformat(" ", "milliseconds")
    level = text.painted(f"{row.level.upper():7}", row.level, sys.stdout)
    return f"{when} {level} {text.indented(source + row.message)}"


@click.command()
@run_argument
@click.option(
    "--copy-to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also copy them into this folder, over any files of the same name.",
)
@state_option
def records(run_id: str | None, copy_to: Path | None, state_dir: Path | None) -> None:
    """List the records of a run and its children.

    RUN is an id or the start of one. The default is the latest run.

    \b
    Example:
      loopkit records 3fa9 --copy-to results
    """
    with open_run(state_dir or default_state(), run_id, text.warn) as (run, path):
        folder, mask = run.records(path), run.mask_name
    if copy_to:
        if copy_to.resolve().is_relative_to(run.folder.resolve()):
            raise PipelineError(f"{copy_to} is inside the run. Choose a folder outside it.")
        _copy(folder, copy_to)
    name = None
    for name in files_in(folder):
        print(text.printable(mask(str(name))).replace("\n", r"\n"))
    if name is None:
        text.say(f"The run {run.id}{path} has no records.")


def files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        files = (Path(parent, name).relative_to(folder) for name in sorted(names))
        yield from (file for file in files if not file.match(_HALF_WRITTEN))


def _copy(folder: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for name in files_in(folder):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # A live run deletes those of a child that it retries.
            shutil.copyfile(folder / name, target / name)
            shutil.copystat(folder / name, target / name)
