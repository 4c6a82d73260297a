"""The shell that runs a command's text, its strict options, and how to relax them."""

import os
import re
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loopkit._builtin.shell.findings import Findings

_CUT_OFF = 141  # 128 + SIGPIPE
_STOPPED_EARLY = "the script stopped before its last command"
_COMPLAINT_ABOUT_NAME = re.compile(r"^(?:ba)?sh: (?:[^:\n]*: )?\$?(\w+): ([^:\n]*)$", re.MULTILINE)


@cache
def shell() -> tuple[str, ...]:
    """Return the program and options that go before a script."""
    import shutil

    if bash := shutil.which("bash", path=os.pathsep.join([*os.get_exec_path(), os.defpath])):
        # Without --norc and -p, bash would first run ~/.bashrc under ssh, and code from BASH_ENV
        # and other environment variables.
        return bash, "--norc", "-p", "-euo", "pipefail", "-c"
    return "/bin/sh", "-eu", "-c"


def make_strict(found: "Findings", ok_codes: Collection[int]) -> str:
    """Return the script without the gaps through which bash would let an early failure pass.

    `ok_codes` are those other than 0. All goes on the author's own lines, so that the shell's
    messages give their numbers.
    """
    script = found.text
    if "pipefail" not in shell():
        return script
    if ok_codes and found.has_sequence:
        # Otherwise `ok_codes` would take a script that stopped half-way for a success.
        if (last := found.last_list) is not None:
            script = f"{script[:last]}trap - ERR; {script[last:]}"
        failure = next((code for code in range(125, 0, -1) if code not in ok_codes), 125)
        complain = f'echo "{_STOPPED_EARLY}, with exit code $_lk" >&2; exit {failure}'
        script = f"set -E; trap '_lk=$?; [[ $- != *e* ]] || {{ {complain}; }}' ERR; {script}"
    if "$(" in script or "`" in script:  # As in sh. bash has had the option since 4.4.
        script = f"shopt -s inherit_errexit 2>&- || :; {script}"
    return script


def unset_variable(found: "Findings", stderr: str) -> str:
    """Return the remedy, if the shell's last words were about a variable that the script reads."""
    for name, words in _COMPLAINT_ABOUT_NAME.findall(stderr[-1000:]):
        # bash may speak another language, and then only the name tells.
        is_unset = words in ("unbound variable", "parameter not set") or name not in found.assigned
        if is_unset and re.search(rf"\$(?:\{{#?)?{name}\b(?!:?\?)", found.text):
            return (
                f"An unset variable fails a script. Write ${{{name}:-}} if it may be unset, or "
                "start with set +u."
            )
    return ""


def how_to_relax(found: "Findings", exit_code: int) -> str:
    """Name the other strict options that may have failed the script, with the way round each."""
    text, remedies = found.text, []
    if exit_code <= 0 or re.search(rf"\bexit {exit_code}(?:[\s;}})]|fi|done|esac)*\Z", text):
        return ""
    if found.has_pipe and "pipefail" in shell() and not re.search(r"\+\w*o pipefail", text):
        if exit_code == _CUT_OFF:
            return (
                "A command in a pipe was cut off because the next one, such as head, stopped "
                "reading. To allow that, start with set +o pipefail."
            )
        remedies.append(
            "A pipe fails if any of its commands does. To judge only the last, start with "
            "set +o pipefail."
        )
    if found.has_sequence and not re.search(r"\bset \+\w*e", text):
        remedies.append(
            "A script stops at the first command that fails. Put || true after one that may "
            "fail, or start with set +e."
        )
    return " ".join(remedies)
