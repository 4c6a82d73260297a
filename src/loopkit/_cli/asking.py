"""`--set`: values from the command line, and secrets from the environment or a prompt."""

import os
import sys
from collections.abc import Callable, Mapping

import attrs
import click

from loopkit._language.errors import PipelineError
from loopkit._runtime.request import Request

Values = dict[str, str | None]
"""None stands for a name that was given alone."""


def set_option(help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Values:
        parts = [text.partition("=") for text in given]
        return {name.strip(): value if sign else None for name, sign, value in parts}

    return click.option(
        "--set", "values", multiple=True, metavar="NAME[=VALUE]", callback=parse, help=help
    )


def with_values(
    request: Request, values: Values, find_envs: Callable[[], Mapping[str, str | None]]
) -> Request:
    """`find_envs` returns the `env` of each variable that has one."""
    asked = frozenset(name for name, value in values.items() if value is None)
    envs = find_envs() if asked else {}
    secrets = {name: _secret(name, envs.get(name)) for name in values if name in asked}
    return attrs.evolve(request, vars=values | secrets, secret_names=asked)


def _secret(name: str, env: str | None) -> str:
    places = [*dict.fromkeys(filter(None, [env, name, name.upper()]))]
    for place in places:
        if os.environ.get(place):
            return os.environ[place]
    if sys.stdin is None or not sys.stdin.isatty():
        raise PipelineError(
            f"--set {name} takes a secret from the environment or a prompt, but there is no "
            f"terminal to ask at. Set {' or '.join(places)}. For a value that is no secret, write "
            "--set NAME=VALUE."
        )
    return str(click.prompt(name, hide_input=True, err=True))
