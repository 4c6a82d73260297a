"""Turns a command's literal text into a script that takes its values from outside.

Values travel in the environment, where `ps` does not show them, and where functions, `shift` and
`set` cannot displace them as they would `$1`. The script's first act is to move them into
variables of its own, so that the programs it starts do not inherit them.
"""

from functools import lru_cache
from typing import NamedTuple

from loopkit import ActionError
from loopkit._builtin.shell.lexer import VALUE, lex


class Script(NamedTuple):
    """Text for `sh -c`, and the environment variables that must carry its values, in order.

    `braced` and `unbraced` are the names that it reads as `${name}` and `$name`, and never sets.
    """

    text: str
    carriers: list[str]
    braced: list[str]
    unbraced: list[str]


@lru_cache(maxsize=256)
def compile_script(parts: tuple[str | None, ...]) -> Script:
    """Make the script for literal parts, among which None stands for a value.

    Raises `ActionError` if a value cannot stand safely in its place.
    """
    if any(part and VALUE in part for part in parts):
        raise ActionError("a command cannot hold a NUL character. Remove it.", retry=False)
    text = "".join(VALUE if part is None else part for part in parts)
    found = lex(text)
    carriers = [f"LOOPKIT_VALUE_{n}" for n in range(len(found.references))]
    # All on the first line, so that the shell's messages give the author's line numbers.
    moves = "".join(f"{name.lower()}=${name}; unset {name}; " for name in carriers)
    start, *rests = text.split(VALUE)
    filled = "".join(
        reference.replace("@", name.lower()) + rest
        for reference, name, rest in zip(found.references, carriers, rests, strict=True)
    )
    return Script(
        f"{moves} {start}{filled}",  # Without the space, sh would take a leading - for an option.
        carriers,
        braced=sorted(found.braced - found.assigned),
        unbraced=sorted(found.unbraced - found.assigned),
    )
