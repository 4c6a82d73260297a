"""`shell.run`: a command whose values stay values."""

import errno
import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any

import loopkit
from loopkit import ActionError, Template, as_text
from loopkit._builtin.processes import Process, Processes, describe_end
from loopkit._builtin.shell.script import Script, compile_script

_OUTPUT_LIMIT_MB = 64
_RESERVED = ("vars", "steps", "iteration", "run")
_LINES_IN_ERROR = 20
_CHARACTERS_IN_ERROR = 10_000


def _check(step: loopkit.StepCheck) -> None:
    command, env = step.params.get("command"), step.params.get("env") or {}
    try:
        if isinstance(command, Template):
            braced = _script_of(command).braced
        elif isinstance(command, list):
            _refuse_empty(command)
            texts = (word for word in command if isinstance(word, str))
            braced = [name for text in texts for name in compile_script((text,)).braced]
        else:
            return
        if isinstance(env, Mapping):
            _refuse_lost_variables(braced, {*step.variables, step.item_name, *_RESERVED}, env)
    except ActionError as error:
        step.refuse(str(error), "command")


@loopkit.action("shell.run", check=_check)
async def run(
    ctx: loopkit.Context,
    command: Annotated[Template | list[str], Template.JINJA_ONLY],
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
    added = _environment(env or {})
    if isinstance(command, Template):
        script = _script_of(command)
        if script.braced or script.unbraced:
            _mind_variables(ctx, script, added)
        values = (as_text(part.value) for part in command.parts if not isinstance(part, str))
        added.update(zip(script.carriers, values, strict=True))
        command = ["/bin/sh", "-c", script.text]
    _refuse_empty(command)
    folder = ctx.project if cwd is None else ctx.path(cwd)

    processes = await ctx.resource(Processes)
    async with processes.slots:
        process = await _start(processes, command, added, folder, piped=stdin is not None)
        await _finish(process, stdin)

    assert process.exit_code is not None
    stdout, stderr = _take_text(process.stdout), _take_text(process.stderr)
    if process.exit_code not in (ok_codes or [0]):
        said = _last_lines(stderr) or _last_lines(stdout)
        raise ActionError(f"the command {describe_end(process.exit_code)}{said and ': '}{said}")
    return {"exit_code": process.exit_code, "stdout": stdout, "stderr": stderr}


def _script_of(command: Template) -> Script:
    return compile_script(tuple(part if isinstance(part, str) else None for part in command.parts))


def _refuse_empty(command: list[Any]) -> None:
    if not command or command[0] == "":
        raise ActionError("the command is empty. Name a program to run.", retry=False)


def _refuse_lost_variables(
    braced: Iterable[str], variables: Container[object], env: Container[str]
) -> None:
    for name in braced:
        if name in variables and name not in env:
            raise ActionError(_unseen(f"${{{name}}}", name), retry=False)


def _mind_variables(ctx: loopkit.Context, script: Script, env: Container[str]) -> None:
    """Catch what the check could not: a row's columns become variables only now."""
    _refuse_lost_variables(script.braced, ctx.vars, env)
    for name in script.unbraced:
        if name in ctx.vars and name not in env and name not in os.environ:
            ctx.warn_once(_unseen(f"${name}", name))


def _unseen(written: str, name: str) -> str:
    return (
        f"{written} in a command belongs to the shell, which does not know the pipeline's "
        f"variable '{name}'. Write {{{{ {name} }}}}, or pass it in 'env'."
    )


def _environment(env: Mapping[str, Any]) -> dict[str, str]:
    for name in env:
        if not name or "=" in name:
            raise ActionError(
                f"'{name}' cannot be the name of an environment variable. Write env as "
                "{NAME: value}.",
                retry=False,
            )
    return {name: as_text(value) for name, value in env.items()}


async def _start(
    processes: Processes, arguments: list[str], added: dict[str, str], folder: Path, *, piped: bool
) -> Process:
    def start() -> Process:
        return processes.start(
            arguments,
            cwd=folder,
            env={**os.environ, **added} if added else None,
            stdin=PIPE if piped else DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
        )

    try:
        return await processes.when_possible(start)
    except UnicodeEncodeError as error:
        raise ActionError(
            f"the command or its env holds a character that {error.encoding} cannot encode.",
            retry=False,
        ) from None
    except ValueError:
        raise ActionError(
            "a value, an argument or 'env' holds a NUL character, which no program can be given. "
            "Pass such data as 'stdin'.",
            retry=False,
        ) from None
    except OSError as error:
        raise _start_error(error, arguments[0], folder) from None


def _start_error(error: OSError, program: str, folder: Path) -> ActionError:
    if not os.access(f"{folder}/.", os.X_OK):
        message = f"cannot run in the folder {folder}: {error.strerror}. Mend 'cwd'."
    elif error.errno == errno.E2BIG:
        message = (
            "the command, a value in it or its env is longer than the system allows (on Linux, "
            "128 kB each). Pass long text as 'stdin', or in a file."
        )
    else:
        remedies: dict[int | None, str] = {
            errno.ENOENT: " Check its name and PATH, and that each argument is an item of its own.",
            errno.EACCES: " Make it executable with chmod +x.",
            errno.ENOEXEC: " Start a script with a line such as #!/bin/sh.",
        }
        message = f"cannot start the program '{program}': {error.strerror}."
        if error.errno not in remedies:
            return ActionError(message)
        message += remedies[error.errno]
    return ActionError(message, retry=False)


async def _finish(process: Process, stdin: Any) -> None:
    """Feed a command and wait for its end. If that is cut short, kill its process group."""

    def flooded() -> bool:
        return max(len(process.stdout), len(process.stderr)) > _OUTPUT_LIMIT_MB * 2**20

    try:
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
    except BaseException:
        process.kill()
        raise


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
