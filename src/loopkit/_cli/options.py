"""The options and arguments that several commands share."""

from pathlib import Path

import click

from loopkit._store.history import run_names
from loopkit._store.state import default_state

state_option = click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where runs are kept.  [default: $LOOPKIT_STATE_DIR, else .loopkit in the project]",
)


def _complete_run(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    state = ctx.params.get("state_dir") or default_state()
    return [name for name in run_names(state) if name.startswith(start)]


run_argument = click.argument(
    "run_id", metavar="[RUN]", required=False, shell_complete=_complete_run
)
