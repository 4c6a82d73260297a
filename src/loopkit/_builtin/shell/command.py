"""Turns a command, as text or as a list, into a program's arguments and environment.

A script's values travel in the environment, where `ps` does not show them, and where functions,
`shift` and `set` cannot displace them as they would `$1`. The script's first act is to move them
into variables of its own, so that the programs it starts do not inherit them.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from loopkit import ActionError, Template, as_text
from loopkit._builtin.shell.hazards import VALUE, find_script, is_shell, script_refusal

_SH = [Template(("/bin/sh",)), Template(("-c",))]
_BRACED = re.compile(r"\$\{(\w+)")
_PLAIN_WORDS = re.compile(r"([\w./-]+)(?: [\w./:,=+@% \0-]*)?\n?")
# The shell does these itself, and a program of the same name may act otherwise.
_BUILT_IN = re.compile(
    "alias|bg|cd|command|echo|false|fc|fg|getopts|hash|jobs|kill|printf|pwd|read|test|time|true"
    "|type|ulimit|umask|unalias|wait"
)


class Command(NamedTuple):
    """What to start, and the environment variables that carry its values.

    `braced` and `unbraced` are the names that it reads as `${name}` and `$name`, and never sets.
    `shortcut` is the program and arguments that the shell would start, if that is all it would do.
    """

    arguments: list[str]
    carried: dict[str, str]
    shortcut: list[str] | None
    braced: list[str]
    unbraced: list[str]


class _Plan(NamedTuple):
    """All that follows from the literal text. `script` replaces the word at `position`."""

    braced: list[str]
    unbraced: list[str]
    position: int | None = None
    script: str = ""


def prepare(command: Template | list[Template]) -> Command:
    """Raises `ActionError` if a value cannot stand safely in its place."""
    words = [*_SH, command] if isinstance(command, Template) else command
    plan = _plan(tuple(map(_marked, words)))
    arguments = [plan.script if n == plan.position else str(word) for n, word in enumerate(words)]
    parts = () if plan.position is None else words[plan.position].parts
    values = (part.value for part in parts if isinstance(part, Template.Value))
    carried = {_carrier(n): as_text(value) for n, value in enumerate(values)}
    shortcut = _shortcut(command, carried.values()) if isinstance(command, Template) else None
    return Command(arguments, carried, shortcut, plan.braced, plan.unbraced)


def _shortcut(command: Template, values: Iterable[str]) -> list[str] | None:
    """Split text that has no shell syntax, as make does: a shell doubles the cost of a start."""
    plain = _PLAIN_WORDS.fullmatch(_marked(command))
    if not plain or _BUILT_IN.fullmatch(plain[1]):
        return None
    unused = iter(values)
    return [re.sub(VALUE, lambda _: next(unused), word) for word in plain[0].split()]


def _carrier(number: int) -> str:
    return f"_LK{number}"  # Short, since a script may take thousands and has 128 kB.


def _marked(word: Template) -> str:
    if any(isinstance(part, str) and VALUE in part for part in word.parts):
        raise ActionError("a command cannot hold a NUL character. Remove it.", retry=False)
    return "".join(part if isinstance(part, str) else VALUE for part in word.parts)


@lru_cache(maxsize=256)
def _plan(words: tuple[str, ...]) -> _Plan:
    if not words or not words[0]:
        raise ActionError("the command is empty. Name a program to run.", retry=False)
    position = find_script(words)
    if position is None:
        return _Plan(_BRACED.findall(" ".join(words)), [])
    # A program such as sudo, ssh or docker would not pass the environment on to its shell.
    if VALUE in words[position] and not is_shell(words[0]):
        raise script_refusal()
    from loopkit._builtin.shell.lexer import lex  # Its patterns would slow every start.

    found = lex(words[position])
    return _Plan(
        braced=sorted(found.braced - found.assigned),
        unbraced=sorted(found.unbraced - found.assigned),
        position=position,
        script=_script(words[position], found.references),
    )


def _script(text: str, references: list[str]) -> str:
    carriers = [_carrier(n) for n in range(len(references))]
    start, *rests = text.split(VALUE)
    if carriers:
        # All on the first line, so that the shell's messages give the author's line numbers.
        moves = " ".join(f"{name.lower()}=${name}" for name in carriers)
        start = f"{moves}; unset {' '.join(carriers)}; {start}"
    return start + "".join(
        reference.replace("@", name.lower()) + rest
        for reference, name, rest in zip(references, carriers, rests, strict=True)
    )
