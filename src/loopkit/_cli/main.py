"""The `loopkit` command."""

import sys

import click

from loopkit._cli import running
from loopkit._cli.text import printable
from loopkit._language.errors import PipelineError

REFUSED = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loopkit-runtime", prog_name="loopkit")
def loopkit() -> None:
    """Run a pipeline once per row, day, tenant or number, and resume after any crash."""


for _command in (running.run, running.resume, running.check):
    loopkit.add_command(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        loopkit(prog_name="loopkit")
    except PipelineError as error:
        click.echo(printable(str(error)), err=True)
        sys.exit(REFUSED)
