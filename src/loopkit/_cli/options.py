"""What several commands share: options, arguments, and the project at hand."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import click

from loopkit._language.catalog import Catalog
from loopkit._language.project import shown_path
from loopkit._runtime.projects import Projects
from loopkit._store.history import run_names
from loopkit._store.state import default_state

state_option = click.option(
    "--state-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where runs are kept.  [default: $LOOPKIT_STATE_DIR, else .loopkit in the project]",
)


def state_words(state: Path) -> list[str]:
    """Return what a command that is shown to the user needs, to find this state folder."""
    is_usual = state == default_state() and not os.environ.get("LOOPKIT_STATE_DIR")
    return [] if is_usual else ["--state-dir", shown_path(state)]


def _complete_run(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    state = ctx.params.get("state_dir") or default_state()
    return [name for name in run_names(state) if name.startswith(start)]


run_argument = click.argument(
    "run_id", metavar="[RUN]", required=False, shell_complete=_complete_run
)


def installed(warn: Callable[[str], None]) -> Catalog:
    """Load the plugins of the project that the working directory is in."""
    projects = Projects(None, (), default_state(), warn)
    # What a plugin prints as it is imported is no part of a listing.
    with redirect_stdout(sys.stderr):
        return projects.registry(projects.root).catalog
