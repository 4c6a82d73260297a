"""The command that deletes old runs and cached results."""

from pathlib import Path

import click

from loopkit._cli.options import state_option
from loopkit._display import text
from loopkit._language.policy import to_age
from loopkit._store.prune import Pruning
from loopkit._store.state import default_state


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
@click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors.")
@state_option
def prune(
    keep: int | None,
    any_status: bool,
    cache: bool,
    age: float | None,
    quiet: bool,
    state_dir: Path | None,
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
    if not (pruning := Pruning(keep, age, any_status, cache)).is_complete:
        raise click.UsageError(
            "Give --keep N or --older-than AGE to delete runs, or --cache for cached results."
        )
    if not (state := state_dir or default_state()).exists():
        text.warn(f"there is no state folder {state}. Prune in the project, or give --state-dir.")
    pruned = pruning.apply(state, text.warn)
    if pruned.runs is not None and not quiet:
        text.say(f"Deleted {text.counted(len(pruned.runs), 'run')}, and kept {pruned.runs_left:,}.")
    if pruned.results and not quiet:
        gone, left = pruned.results
        text.say(f"Deleted {text.counted(gone, 'cached result')}, and kept {left:,}.")
