"""The action `shell.run`."""

import errno
import os
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING, Annotated, Any

import loopkit
from loopkit import ActionError, Template, as_text
from loopkit._builtin.shell.command import Command, as_argument, prepare, title
from loopkit._builtin.shell.hazards import refuse_code_in_arithmetic
from loopkit._builtin.shell.output import LIMIT_MB, CapturedOutput
from loopkit._builtin.shell.strict import how_to_relax, unset_variable

if TYPE_CHECKING:
    from loopkit._builtin.processes.process import Process
    from loopkit._builtin.shell.findings import Findings

_RESERVED = ("vars", "steps", "iteration", "run")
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
    print_: bool = False,
    reads: Any = None,
) -> dict[str, Any]:
    """Run a command, and return its exit code and output.

    `command` is text for `bash -euo pipefail`, or a list of a program and its arguments. A `{{ }}`
    value in the text is data, bare or in quotes: the shell never parses it. `env` adds environment
    variables. `cwd` is the folder to run in, by default the project. `stdin` is the command's
    input, by default none. An exit code that is not in `ok_codes`, by default `[0]`, fails the
    attempt. With `print`, what the command has written is printed, whole, when it ends.
    Under `cache`, the content counts of each file that a value in `reads` names.

    The data has `exit_code`, and `stdout` and `stderr` without their last newline. A stream that
    is not UTF-8 is in `stdout_bytes` or `stderr_bytes` instead.
    """
    from loopkit._builtin.processes.supervisor import Supervisor

    prepared, env = prepare(command, ok_codes or ()), env or {}
    _check_variables(ctx, prepared, env)
    if found := prepared.found:
        values = map(as_argument, [*prepared.carried.values(), *env.values(), stdin])
        refuse_code_in_arithmetic(found.evaluated, found.filled | env.keys(), values)
    folder = ctx.project if cwd is None else ctx.path(cwd)
    if ctx.is_cached:
        for file in _files_among(reads, folder):
            ctx.path(Template((file,)))
    added = _environment(env, folder)
    data = None if stdin is None else _as_input(stdin)
    supervisor = await ctx.resource(Supervisor)

    def start() -> "Process":
        if prepared.shortcut:
            with suppress(OSError):  # The shell may know better, or else it says what is wrong.
                return start_program(prepared.shortcut, added)
        return start_program(prepared.arguments, added | prepared.carried)

    def start_program(arguments: list[str], added: dict[str, str]) -> "Process":
        return supervisor.start(
            arguments,
            cwd=folder,
            env={**os.environ, **added} if added else None,
            stdin=DEVNULL if stdin is None else PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )

    process = None
    try:
        async with supervisor.use(start) as process:
            await _finish(process, data)
    except (OSError, ValueError) as error:
        raise _start_error(error, prepared.arguments[0], folder) from None
    finally:
        if process:
            stdout = CapturedOutput(ctx, "stdout", process.stdout, print_)
            stderr = CapturedOutput(ctx, "stderr", process.stderr, print_)
            if print_:
                ctx.write(stdout.bytes, stderr.bytes)
            for stream in (stdout, stderr):
                if stream.masked:
                    stream.log(title(command, ctx.mask))

    # A list's shell has only the options that it names.
    script = found if isinstance(command, Template) else None
    return _result(process, stdout, stderr, ok_codes or [0], script)


def _files_among(value: Any, folder: Path) -> Iterator[str]:
    if isinstance(value, list | dict):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _files_among(entry, folder)
    elif os.path.isfile(file := folder / as_argument(value)):  # noqa: PTH113
        yield str(file)


def _result(
    process: "Process",
    stdout: CapturedOutput,
    stderr: CapturedOutput,
    ok_codes: list[int],
    script: "Findings | None",
) -> dict[str, Any]:
    """Return the data of a command that has ended, or raise its failure."""
    code = process.exit_code
    assert code is not None
    unset = unset_variable(script, stderr.masked) if script and code else ""
    if code in ok_codes and not unset:
        return {"exit_code": code, **stdout.data(), **stderr.data()}
    said = stderr.last_lines() or stdout.last_lines()
    message = f"the command {process.describe_end()}{f': {said}' if said else '.'}"
    if script and (remedy := unset or how_to_relax(script, code)):
        message += f"\n{remedy}"
    raise ActionError(message)


def _refuse_lost_variables(
    braced: Iterable[str], variables: Container[object], env: Container[str]
) -> None:
    for name in braced:
        if name in variables and name not in env:
            raise ActionError(_shell_variable_message(f"${{{name}}}", name), retry=False)


def _check_variables(ctx: loopkit.Context, command: Command, env: Container[str]) -> None:
    """Catch what the check could not: a row's columns become variables only now."""
    _refuse_lost_variables(command.braced, ctx.vars, env)
    for name in command.unbraced:
        if name in ctx.vars and name not in env and name not in os.environ:
            ctx.warn_once(_shell_variable_message(f"${name}", name))


def _shell_variable_message(written: str, name: str) -> str:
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
    return moved | {name: as_argument(value) for name, value in env.items()}


def _start_error(error: OSError | ValueError, program: str, folder: Path) -> ActionError:
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        message = (
            f"the command holds {error.object[error.start]!a}, which the locale's encoding lacks. "
            "Run loopkit with LC_ALL=C.UTF-8."
        )
    elif not isinstance(error, OSError):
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


async def _finish(process: "Process", stdin: bytes | None) -> None:
    def is_over_limit() -> bool:
        return max(len(process.stdout), len(process.stderr)) > process.limit

    process.limit = LIMIT_MB * 2**20
    if stdin is not None:
        process.send(stdin, last=True)
    await process.wait(until=is_over_limit)
    if is_over_limit():
        stream = "stdout" if len(process.stdout) > len(process.stderr) else "stderr"
        raise ActionError(
            f"the command wrote more than the limit of {LIMIT_MB} MB to {stream}. "
            "Redirect its output to a file.",
            retry=False,
        )


def _as_input(value: Any) -> bytes:
    try:
        return (
            value if isinstance(value, bytes) else as_text(value).encode(errors="surrogateescape")
        )
    except UnicodeEncodeError:
        raise ActionError(
            "'stdin' holds half of a character, which UTF-8 cannot write. Mend the text, or pass "
            "it through tojson.",
            retry=False,
        ) from None
