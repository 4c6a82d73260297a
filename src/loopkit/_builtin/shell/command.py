"""Turns a command, as text or as a list, into a program's arguments and environment.

A script's values travel in the environment, where `ps` does not show them, and where functions,
`shift` and `set` cannot displace them as they would `$1`. The script's first act is to move them
into variables of its own, so that the programs it starts do not inherit them.
"""

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from loopkit import ActionError, Template, as_text
from loopkit._builtin.shell import strict
from loopkit._builtin.shell.hazards import VALUE, find_script, is_shell, script_refusal

if TYPE_CHECKING:
    from loopkit._builtin.shell.findings import Findings

_BRACED = re.compile(r"\$\{(\w+)")
_LOGIN = re.compile(r"(://[^\s:/@]*:(?=\S+@)|[?&]password=)[^\s@&]+")
_PLAIN_WORDS = re.compile(r"([\w./-]+)(?: [\w./:,=+@% \0-]*)?\n?")
# The shell does these itself, and a program of the same name may act otherwise.
_BUILT_IN = re.compile(
    "alias|bg|cd|command|echo|false|fc|fg|getopts|hash|jobs|kill|printf|pwd|read|test|time|true"
    "|type|ulimit|umask|unalias|wait"
)
_CHARACTERS_IN_ARGUMENT = 30_000  # Linux allows 128 kB, and a character takes up to four bytes.
_CHARACTERS_IN_TITLE = 80


class Command(NamedTuple):
    """What to start."""

    arguments: list[str]
    #: The environment variables that carry the script's values.
    carried: dict[str, str]
    #: The program and arguments that the shell would start, if that is all it would do.
    shortcut: list[str] | None
    #: The names that it reads as `${name}` and `$name`, and never sets.
    braced: list[str]
    unbraced: list[str]
    #: What the lexer found in its script, if it has one.
    found: "Findings | None"


class _Plan(NamedTuple):
    """All that follows from the literal text. `script` replaces the word at `position`."""

    braced: list[str]
    unbraced: list[str]
    position: int | None = None
    script: str = ""
    found: "Findings | None" = None


def prepare(command: Template | list[Template], ok_codes: Iterable[int] = ()) -> Command:
    """Raises `ActionError` if a value cannot stand safely in its place."""
    if isinstance(command, Template):
        words, shell = [command], strict.shell()
        plan = _plan_text(_marked(command), frozenset(ok_codes) - {0})
    else:
        words, shell = command, ()
        plan = _plan_list(tuple(map(_marked, words)))
    values = [_values(word) for word in words]
    if any("" in own for own in values):
        _refuse_empty_segments(words, values, plan)
    arguments = [_filled(word) for word in words]
    carried: dict[str, str] = {}
    if plan.position is not None:
        carried = {_env_name(n): value for n, value in enumerate(values[plan.position])}
        arguments[plan.position] = _move_long_script_to_env(plan.script, carried)
    shortcut = None
    if shell:
        shortcut = _split_without_shell(words[0], values[0])
        arguments = [*shell, *arguments, shell[0].rpartition("/")[2]]  # Its name in messages.
    return Command(arguments, carried, shortcut, plan.braced, plan.unbraced, plan.found)


def as_argument(value: Any) -> str:
    """Return a value's text. Bytes reach the program unchanged."""
    return os.fsdecode(value) if isinstance(value, bytes) else as_text(value)


def title(command: Template | list[Template], mask: Callable[[str], str]) -> str:
    """Name a command for the log, without its values, which may be made from a secret."""
    words = [command] if isinstance(command, Template) else command
    text = " ".join(mask(" ".join(map(_marked, words))).replace(VALUE, "{{ … }}").split())
    text = _LOGIN.sub(r"\1***", text) if "://" in text else text
    return f"'{text[:_CHARACTERS_IN_TITLE]}{'…' * (len(text) > _CHARACTERS_IN_TITLE)}'"


def _values(word: Template) -> list[str]:
    return [as_argument(part.value) for part in word.parts if not isinstance(part, str)]


def _filled(word: Template) -> str:
    return "".join(p if isinstance(p, str) else as_argument(p.value) for p in word.parts)


def _marked(word: Template) -> str:
    if any(isinstance(part, str) and VALUE in part for part in word.parts):
        raise ActionError("a command cannot hold a NUL character. Remove it.", retry=False)
    return "".join(part if isinstance(part, str) else VALUE for part in word.parts)


def _refuse_empty_segments(words: list[Template], values: list[list[str]], plan: _Plan) -> None:
    from loopkit._builtin.shell.paths import refuse_empty_segments

    marked = [_marked(word) for word in words]
    whole = " ".join(marked)
    for n, (word, own) in enumerate(zip(marked, values, strict=True)):
        if "" in own:
            parts = plan.found.words if plan.found and n == plan.position else [(word, 0)]
            refuse_empty_segments(parts, own, whole)


def _split_without_shell(command: Template, values: Iterable[str]) -> list[str] | None:
    """Split text that has no shell syntax, as make does: a shell doubles the cost of a start."""
    plain = _PLAIN_WORDS.fullmatch(_marked(command))
    if not plain or _BUILT_IN.fullmatch(plain[1]):
        return None
    unused = iter(values)
    return [re.sub(VALUE, lambda _: next(unused), word) for word in plain[0].split()]


def _env_name(number: int) -> str:
    return f"_LK{number}"


def _move_long_script_to_env(script: str, carried: dict[str, str]) -> str:
    """Move into `carried` a script that its thousands of values make too long for an argument."""
    if len(script) <= _CHARACTERS_IN_ARGUMENT or not carried:
        return script
    starts = range(0, len(script), _CHARACTERS_IN_ARGUMENT)
    pieces = {f"_LKS{at}": script[at : at + _CHARACTERS_IN_ARGUMENT] for at in starts}
    carried |= pieces
    return f'eval "unset {" ".join(pieces)}; ${"$".join(pieces)}"'


@lru_cache(maxsize=256)
def _plan_text(text: str, ok_codes: frozenset[int]) -> _Plan:
    return _plan_script(text, 0, lambda found: strict.make_strict(found, ok_codes))


@lru_cache(maxsize=256)
def _plan_list(words: tuple[str, ...]) -> _Plan:
    if not words or not words[0]:
        raise ActionError("the command is empty. Name a program to run.", retry=False)
    position = find_script(words)
    if position is None:
        return _Plan(_BRACED.findall(" ".join(words)), [])
    # A program such as sudo, ssh or docker would not pass the environment on to its shell.
    if VALUE in words[position] and not is_shell(words[0]):
        raise script_refusal()
    return _plan_script(words[position], position, lambda found: found.text)


def _plan_script(text: str, position: int, to_run: Callable[["Findings"], str]) -> _Plan:
    from loopkit._builtin.shell.lexer import lex  # Its patterns would slow every start.

    found = lex(text)
    return _Plan(
        braced=sorted(found.braced - found.assigned),
        unbraced=sorted(found.unbraced - found.assigned),
        position=position,
        script=_script(to_run(found), found.references),
        found=found,
    )


def _script(text: str, references: list[str]) -> str:
    carriers = [_env_name(n) for n in range(len(references))]
    start, *rests = text.split(VALUE)
    if carriers:
        # All on the first line, so that the shell's messages give the author's line numbers.
        moves = " ".join(f"{name.lower()}=${name}" for name in carriers)
        start = f"{moves}; unset {' '.join(carriers)}; {start}"
    return start + "".join(
        reference.replace("@", name.lower()) + rest
        for reference, name, rest in zip(references, carriers, rests, strict=True)
    )
