"""The options that are keys of a run's loop, and the file for its table."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from loopkit._language.policy import CONVERTERS, to_amount
from loopkit._runtime.export import STDOUT

Command = Callable[..., None]
Declared = Mapping[str, Mapping[str, Any]]
"""The traits of some options, by their spellings. The last of those is the Python name."""


def _key(_: click.Context, option: click.Parameter, value: str | None) -> Any:
    if value is None:
        return None
    try:
        CONVERTERS[option.name or ""](value)
    except ValueError as error:
        raise click.BadParameter(f"{value!r} {str(error).partition('. ')[0]}.") from None
    return value


def _budget(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else to_amount(value)
    except ValueError as error:
        raise click.BadParameter(f"{value!r} {error}.") from None


def _target(_: click.Context, __: click.Parameter, value: str | None) -> Path | None:
    if value is not None and (not value or value.endswith("/")):
        raise click.BadParameter("name a file, such as out.csv.")
    return None if value is None else STDOUT if value == "-" else Path(value).absolute()


KEYS: Declared = {
    "-j --parallel parallel": {"metavar": "N", "callback": _key, "help": "Items at once, or auto."},
    "--retries retries": {
        "metavar": "N",
        "callback": _key,
        "help": "Further attempts for an item.",
    },
    "--on-error on_error": {
        "type": click.Choice(["stop", "finish", "ignore"]),
        "help": "What a failed item does.",
    },
    "--rate rate": {"metavar": "R", "callback": _key, "help": "Most attempts, as in 5/s or 100/m."},
    "--timeout timeout": {
        "metavar": "TIME",
        "callback": _key,
        "help": "For an attempt: 30, or 5m.",
    },
    "--tolerate tolerate": {
        "metavar": "N",
        "callback": _key,
        "help": "Failures to allow: 3, or 2%.",
    },
}
CHOICE: Declared = {
    "--where where": {"metavar": "CONDITION", "help": "Run only these items, as in 'size > 3'."},
    "--suspend-when suspend_when": {
        "metavar": "CONDITION",
        "help": "As in 'iteration.failures_in_a_row >= 20'.",
    },
    "--key key": {"metavar": "COLUMN", "help": "What a resume knows a row by."},
}
BUDGET: Declared = {
    "--budget budget": {
        "metavar": "AMOUNT",
        "callback": _budget,
        "help": "Suspend once the steps' spend adds up to this.",
    }
}
EXPORT: Declared = {
    "-o --output export": {
        "metavar": "FILE",
        "callback": _target,
        "help": "Write the items and their outputs as a table, such as out.csv or out.xlsx.",
    }
}


def with_options(*groups: Declared) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for names, traits in reversed([it for group in groups for it in group.items()]):
            command = click.option(*names.split(), **traits)(command)
        return command

    return decorate


def take(options: dict[str, Any], group: Declared) -> dict[str, Any]:
    """Take a group's options out of a command's, and return those that were given."""
    names = [names.split()[-1] for names in group]
    return {name: value for name in names if (value := options.pop(name)) is not None}


def refuse_given(given: Mapping[str, Any], need: str) -> None:
    for name in given:
        option = {"parallel": "-j", "export": "-o"}.get(name, f"--{name.replace('_', '-')}")
        raise click.UsageError(f"{option} {need}.")
