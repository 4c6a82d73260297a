"""The action `shell.run`."""

import errno
import os
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any

import loopkit
from loopkit import ActionError, Template, as_text
from loopkit._builtin.processes.process import Process
from loopkit._builtin.processes.supervisor import Supervisor
from loopkit._builtin.shell.command import Command, prepare

_OUTPUT_LIMIT_MB = 64
_RESERVED = ("vars", "steps", "iteration", "run")
_LINES_IN_ERROR = 20
_CHARACTERS_IN_ERROR = 10_000
_REMEDIES: dict[int | None, str] = {
    errno.ENOENT: "Check its name and PATH, and that each argument is an item of its own.",
    errno.EACCES: "Make it executable with chmod +x.",
    errno.ENOEXEC: "Start a script with a line such as #!/bin/sh.",
    errno.E2BIG: "Linux allows 128 kB for a command, a value or an entry of 'env'. "
    "Pass long text as 'stdin', or in a file.",
}


def _check(step: loopkit.StepCheck) -> None:
    command, env = step.params["command"], step.params.get("env") or {}
    if isinstance(command, list):
        command = [w if isinstance(w, Template) else Template((as_text(w),)) for w in command]
    elif not isinstance(command, Template):
        return
    try:
        braced = prepare(command).braced
        if isinstance(env, Mapping):
            _refuse_lost_variables(braced, {*step.variables, step.item_name, *_RESERVED}, env)
    except ActionError as error:
        step.refuse(str(error), "command")


@loopkit.action("shell.run", check=_check)
async def shell_run(
    ctx: loopkit.Context,
    command: Annotated[Template | list[Template], Template.JINJA_ONLY],
    env: dict[str, Any] | None = None,
    cwd: Template | None = None,
    stdin: Any = None,
    ok_codes: list[int] | None = None,
) -> dict[str, Any]:
    """Run a command, and give its exit code and output.

    `command` is text for `sh`, or a list of a program and its arguments. A `{{ }}` value in the
    text is data, bare or in quotes: the shell never parses it. `env` adds environment variables.
    `cwd` is the folder to run in, by default the project. `stdin` is the command's input, by
    default none. An exit code that is not in `ok_codes`, by default `[0]`, fails the attempt.

    The data has `exit_code`, and `stdout` and `stderr` without their last newline.
    """
    prepared, env = prepare(command), env or {}
    _mind_variables(ctx, prepared, env)
    folder = ctx.project if cwd is None else ctx.path(cwd)
    added = _environment(env, folder)
    supervisor = await ctx.resource(Supervisor)

    def start() -> Process:
        if prepared.shortcut:
            with suppress(OSError):  # The shell may know better, or else it says what is wrong.
                return start_program(prepared.shortcut, added)
        return start_program(prepared.arguments, added | prepared.carried)

    def start_program(arguments: list[str], added: dict[str, str]) -> Process:
        return supervisor.start(
            arguments,
            cwd=folder,
            env={**os.environ, **added} if added else None,
            stdin=DEVNULL if stdin is None else PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )

    try:
        async with supervisor.use(start) as process:
            await _finish(process, stdin)
    except (OSError, ValueError) as error:
        raise _start_error(error, prepared.arguments[0], folder) from None

    stdout, stderr = _take_text(process.stdout), _take_text(process.stderr)
    if process.exit_code not in (ok_codes or [0]):
        said = _last_lines(stderr) or _last_lines(stdout)
        raise ActionError(f"the command {process.describe_end()}{f': {said}' if said else '.'}")
    return {"exit_code": process.exit_code, "stdout": stdout, "stderr": stderr}


def _refuse_lost_variables(
    braced: Iterable[str], variables: Container[object], env: Container[str]
) -> None:
    for name in braced:
        if name in variables and name not in env:
            raise ActionError(_unseen(f"${{{name}}}", name), retry=False)


def _mind_variables(ctx: loopkit.Context, command: Command, env: Container[str]) -> None:
    """Catch what the check could not: a row's columns become variables only now."""
    _refuse_lost_variables(command.braced, ctx.vars, env)
    for name in command.unbraced:
        if name in ctx.vars and name not in env and name not in os.environ:
            ctx.warn_once(_unseen(f"${name}", name))


def _unseen(written: str, name: str) -> str:
    return (
        f"{written} in a command belongs to the shell, which does not know the pipeline's "
        f"variable '{name}'. Write {{{{ {name} }}}}, or pass it in 'env'."
    )


def _environment(env: Mapping[str, Any], folder: Path) -> dict[str, str]:
    for name in env:
        if not name or "=" in name:
            raise ActionError(
                f"'{name}' cannot name an environment variable. Write env as {{NAME: value}}.",
                retry=False,
            )
    # Programs such as make trust PWD, and only a shell would correct it.
    moved = {} if os.environ.get("PWD") == str(folder) else {"PWD": str(folder)}
    return moved | {name: as_text(value) for name, value in env.items()}


def _start_error(error: OSError | ValueError, program: str, folder: Path) -> ActionError:
    if not isinstance(error, OSError):
        message = (
            "a value, an argument or 'env' holds a character that no program can be given, such "
            "as NUL. Pass such data as 'stdin'."
        )
    elif error.filename == folder:
        message = f"cannot run in the folder {folder}: {error.strerror}. Mend 'cwd'."
    else:
        message = f"cannot start '{program}': {error.strerror}."
        if error.errno not in _REMEDIES:
            return ActionError(message)
        message += f" {_REMEDIES[error.errno]}"
    return ActionError(message, retry=False)


async def _finish(process: Process, stdin: Any) -> None:
    def flooded() -> bool:
        return max(len(process.stdout), len(process.stderr)) > _OUTPUT_LIMIT_MB * 2**20

    if stdin is not None:
        data = stdin if isinstance(stdin, bytes) else as_text(stdin).encode(errors="replace")
        process.send(data, last=True)
    await process.wait(until=flooded)
    if flooded():
        stream = "stdout" if len(process.stdout) > len(process.stderr) else "stderr"
        raise ActionError(
            f"the command wrote more than the limit of {_OUTPUT_LIMIT_MB} MB to {stream}. "
            "Redirect its output to a file.",
            retry=False,
        )


def _take_text(output: bytearray) -> str:
    text = output.decode(errors="backslashreplace")
    output.clear()  # A background process may keep the Process alive for the whole run.
    return text.removesuffix("\n")


def _last_lines(output: str) -> str:
    """Give the end of the output in whole lines: half of a secret would not be masked."""
    output = output.rstrip()
    if len(output) > _CHARACTERS_IN_ERROR:
        _, _, output = output[-_CHARACTERS_IN_ERROR:].partition("\n")
        output = output or f"(its last line has more than {_CHARACTERS_IN_ERROR:,} characters)"
    return "\n".join(output.split("\n")[-_LINES_IN_ERROR:])
