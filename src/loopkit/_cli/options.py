"""The options and arguments that several commands share."""

from pathlib import Path

import click

state_option = click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where runs are kept.  [default: $LOOPKIT_STATE_DIR, else .loopkit in the project]",
)
