"""The `loopkit` command."""

import codecs
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from loopkit._display.text import discard, printable, say
from loopkit._language.errors import PipelineError, suggest
from loopkit._language.loader import SUFFIXES

FAILED = 1
REFUSED = 2

# The module of each command, which has it under the same name. `--help` keeps this order.
_MODULES = {
    "each": "each",
    "run": "running",
    "resume": "running",
    "watch": "steering",
    "suspend": "steering",
    "cancel": "steering",
    "adjust": "steering",
    "check": "running",
    "runs": "history",
    "show": "show",
    "logs": "history",
    "records": "history",
    "report": "report.command",
    "ui": "ui.command",
    "prune": "prune",
    "actions": "actions",
    "schema": "schema",
    "init": "starter",
}


class _Loopkit(click.Group):
    """Imports a command only when it is asked for, so that none slows the start of another."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"loopkit._cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not args[0].startswith("-") and not ctx.resilient_parsing:
            is_file = args[0].endswith(SUFFIXES)
            hint = f" Did you mean 'run {args[0]}'?" if is_file else suggest(args[0], _MODULES)
            ctx.fail(printable(f"No such command '{args[0]}'.{hint}"))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """Turn each way in which a command can end into its message and exit code."""
        try:
            super().invoke(ctx)
            print(end="", flush=True)
        except PipelineError as error:
            say(str(error))
            ctx.exit(REFUSED)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:  # The reader has all that it wants.
            discard(sys.stdout)
        except OSError as error:
            say(f"{error.filename or 'the output'}: {error.strerror or error}.")
            discard(sys.stdout)
            ctx.exit(FAILED)


@click.group(cls=_Loopkit, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="loopkit-runtime", prog_name="loopkit")
def loopkit() -> None:
    """Run something once per row, file, day or tenant, and resume after any crash.

    \b
    Examples:
      find . -name '*.log' | loopkit each -j 8 gzip {}
      loopkit init demo && cd demo && loopkit run main.yaml
    """


def main() -> None:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # The process was started with it closed.
            setattr(sys, name, stream := Path(os.devnull).open("w"))  # noqa: SIM115
        if hasattr(stream, "reconfigure"):
            # ASCII is what a bare environment, such as cron's, gives. Escapes would spoil the data.
            is_bare = name == "stdout" and codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding="utf-8" if is_bare else None, errors="backslashreplace")
    loopkit(prog_name="loopkit")
