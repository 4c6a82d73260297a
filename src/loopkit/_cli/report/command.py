"""The `report` command."""

import sys
from pathlib import Path

import click

from loopkit._cli.options import run_argument, state_option
from loopkit._cli.report.content import render
from loopkit._display.text import say, warn
from loopkit._language.errors import PipelineError
from loopkit._store.history import open_run
from loopkit._store.state import default_state


@click.command()
@run_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    metavar="FILE",
    help="Where it goes, or - for stdout.  [default: a redirected stdout, else report-RUN.html]",
)
@state_option
def report(run_id: str | None, output: str | None, state_dir: Path | None) -> None:
    """Write a run as one HTML page that loads nothing.

    \b
    Example:
      loopkit report -o last-night.html
    """
    with open_run(state_dir or default_state(), run_id, warn) as (run, path):
        page = render(run, path)
    if output == "-" or (output is None and not sys.stdout.isatty()):
        click.echo(page, nl=False)
        return
    output = output or f"report-{run.id}{path}.html"
    try:
        Path(output).write_bytes(page)
    except OSError as error:
        raise PipelineError(
            f"{output} cannot be written: {error.strerror}. Name another file with -o."
        ) from None
    say(f"Wrote the report of {run.id}{path} to {output}")
