"""The commands that would run an argument or a variable as code, however well it is quoted."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import pairwise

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
_DECLARE = {"local", "declare", "typeset", "export", "readonly"}
_TAKE_CODE = {"eval", "trap", "alias", "compgen", "complete"}
_EXPANDED_VARIABLES = {"BASH_ENV", "PS4"}
_INTEGER_VARIABLES = {"RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS"}
# These can hold a value though the script sets none of them. See `names_in` for "$".
_FILLED_BY_SHELL = {"$", "_", "REPLY", "OPTARG", "MAPFILE", "BASH_REMATCH"}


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


def refuse_values_as_code(words: Sequence[str], with_value: Iterable[int], text: str) -> None:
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
        if program in _TAKE_CODE or (program in ("mapfile", "readarray") and "-C" in words[:n]):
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
        if program in _DECLARE and _declares_array_from_text(words[n], text):
            raise refusal(
                f"as a whole array after {program}, which would parse it. Write a=({{{{ name }}}})"
            )


def _declares_array_from_text(word: str, script: str) -> bool:
    name, _, content = word.partition("=")
    name = re.escape(name.removesuffix("+"))
    is_array = rf"\b{name}(?:\+?=\(|\[)|(?: -\w*[aA]|mapfile|readarray)[^;\n]* {name}\b"
    return not content.startswith("(") and bool(re.search(is_array, script))


def refuse_assignment(name: str, subscript: str, content: str) -> None:
    if VALUE in subscript:
        raise refusal(IN_ARITHMETIC)
    if name in _EXPANDED_VARIABLES and VALUE in content:
        raise refusal(f"in {name}, which bash would parse. Write fixed text")


def evaluated_words(written: Sequence[str], words: Sequence[str]) -> Iterator[str]:
    """Yield what bash may evaluate in a simple command. `words` are those `written`, unquoted."""
    program, *arguments = words
    varying = [word for word in arguments if word.startswith(("$", "`", VALUE))]
    if program == "let":
        yield from arguments
    elif program in _TAKE_NAMES:
        options = "".join(word for word in arguments if word.startswith("-"))
        if program in _DECLARE and ("i" in options or "n" in options):
            yield from (word for word in arguments if not word.startswith("-"))
            yield VALUE * ("n" in options)  # Whatever is assigned through it.
        names = (word.partition("=")[0] for word in arguments)
        yield from (name for name in names if "$" in name or "[" in name)
    elif program == "wait" or (program == "printf" and arguments[1:] and arguments[0] in varying):
        yield from varying[:1]  # It may be an option that takes a name, as in -vNAME.
    if program not in _TAKE_NAME_AFTER_V:
        return
    for before, word in pairwise(words):
        if before == "-v" and ("$" in word or "[" in word):
            yield word
        elif program == "[[" and _COMPARISONS & {before, word}:
            yield before if word in _COMPARISONS else word
        elif program in ("test", "[") and before in varying and word in varying:
            yield word  # The one before it may be -v.
    if program in ("test", "["):
        yield from (word for word in written if word.startswith("$"))  # It may split into two.


def names_in(expression: str) -> set[str]:
    """Return the variables in text that bash evaluates.

    "$" stands for any other source of text, and "[" for a subscript that such text goes into.
    """
    expression = re.sub(r"\$\{#[^}]*\}|\[[@*]\]", "", expression)
    names = set(re.findall(r"[A-Za-z_]\w*", expression))
    if re.search(r"[`\0]|\$\{?[\d@*!]|\$\((?!\()", expression):
        names.add("$")
    if re.search(r"\w\[[^\]]*\$", expression):
        names.add("[")
    return names


def refuse_code_in_arithmetic(evaluated: Set[str], filled: Set[str], values: Iterable[str]) -> None:
    """Refuse values that bash would run, if they can reach a variable that it evaluates.

    bash reads such a variable's text as arithmetic, and runs the commands in a subscript there.
    """
    if not (evaluated & _FILLED_BY_SHELL or (evaluated | _INTEGER_VARIABLES) & filled):
        return
    text = "".join(values)
    if re.search(r"\$[({]|`", text) and ("[" in evaluated or re.search(r"\w\[", text)):
        raise ActionError(
            "a value holds text such as a[$(…)], which bash would run if it reached the "
            "command's arithmetic, subscripts or variable names. Pass a number as {{ n | int }}, "
            "and other text to a command that does not calculate.",
            retry=False,
        )
