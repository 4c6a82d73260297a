"""The commands that would run an argument as code, however well it is quoted."""

import re
from collections.abc import Iterable, Sequence

from loopkit import ActionError

VALUE = "\0"  # Marks a value's place in a command's text, which cannot hold this character.

IN_ARITHMETIC = (
    "in shell arithmetic, which would evaluate it. Calculate inside the braces, as in "
    "{{ n + 1 }}, or write {{ n | int | trusted }}"
)

_SHELL = re.compile(r"(?:.*/)?(?:ba|da|k|z)?sh")
_OPTION = re.compile(r"[-+][-a-zA-Z]*")
_OPTION_FOR_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")
_OPTION_WITH_ARGUMENT = re.compile(r"[-+][a-zA-Z]*[oO]")
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
# bash evaluates what stands between the brackets of a name such as a[…].
_TAKE_NAMES = {"read", "unset", "local", "declare", "typeset"}
_TAKE_NAME_AFTER_V = {"printf", "test", "[", "[["}


def refusal(where: str) -> ActionError:
    return ActionError(f"a value cannot stand {where}.", retry=False)


def is_shell(program: str) -> bool:
    return bool(_SHELL.fullmatch(program))


def find_script(words: Sequence[str]) -> int | None:
    """Find the word that is the script of a `sh -c`, also behind a program such as `xargs`."""
    shell = next((n for n, word in enumerate(words) if is_shell(word)), len(words))
    for n in range(shell + 1, len(words)):
        if not _OPTION.fullmatch(words[n]) and not _OPTION_WITH_ARGUMENT.fullmatch(words[n - 1]):
            return n if any(map(_OPTION_FOR_SCRIPT.fullmatch, words[shell:n])) else None
    return None


def script_refusal() -> ActionError:
    return refusal(
        "in the script of another shell, which would parse it. Pass it after the script, as in "
        """sh -c 'echo "$1"' sh {{ name }}"""
    )


def refuse_values_as_code(words: Sequence[str], with_value: Iterable[int]) -> None:
    """Judge a simple command by its unquoted words, and the places of those that hold a value."""
    program, script = words[0], find_script(words)
    is_only_values = not "".join(words).strip(VALUE + " \t\n")
    for n in with_value:
        if is_only_values:
            raise refusal(
                "as the whole command. Write the program's name in the pipeline, or give a list "
                'such as ["{{ program }}", "{{ file }}"]. If the value is shell code that you '
                "trust, write {{ code | trusted }}"
            )
        if n == script:
            raise script_refusal()
        if program in ("eval", "trap", "alias"):
            raise refusal(
                f"in the code of {program}, which would parse it. Set a variable first, as in "
                'file={{ name }}, and write "$file" inside single quotes'
            )
        if program == "let" or (program == "[[" and _COMPARISONS & {*words[n - 1 : n + 2]}):
            raise refusal(IN_ARITHMETIC)
        if (program in _TAKE_NAMES and VALUE in words[n].partition("=")[0]) or (
            program in _TAKE_NAME_AFTER_V and words[n - 1] == "-v"
        ):
            raise refusal("as the name of a shell variable. Write a fixed name")
