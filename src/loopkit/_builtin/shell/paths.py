"""Refuses an empty value that would turn a path into its folder, or into the root."""

import re
from collections.abc import Iterable, Sequence

from loopkit import ActionError
from loopkit._builtin.shell.hazards import VALUE

# A path may also start after an option's name, a host or a variable's name.
_EMPTY_SEGMENT = re.compile(
    r"(?:^|^-\w|^[^/]*[=:@])\0+/|/\0+(?:/|:/|\Z)|^[^/]*://(?:.*/\0+[?#]|\0+[:?#])", re.DOTALL
)
_SUBSTITUTION = re.compile(r"(?:^|^-e|[;\s{=/\d$])s/.*/.*/", re.DOTALL)
_SUBSTITUTES = re.compile(r"\b(?:g?sed|perl|rename)\b")


def refuse_empty_segments(
    words: Iterable[tuple[str, int]], values: Sequence[str], command: str
) -> None:
    """Each word comes with the number of its first value. A value is judged in its first word."""
    judged: set[int] = set()
    for word, first in words:
        start, *rests = word.split(VALUE)
        numbers = range(first, first + len(rests))
        filled = start + "".join(
            ("x" if n in judged else values[n] or VALUE) + rest
            for n, rest in zip(numbers, rests, strict=True)
        )
        judged.update(numbers)
        # In sed's s/old/new/, slashes make no path.
        if _EMPTY_SEGMENT.search(filled) and not (
            _SUBSTITUTION.search(word) and _SUBSTITUTES.search(command)
        ):
            raise ActionError(
                f"a value in '{word.replace(VALUE, '{{ … }}')}' is empty, so the path would lead "
                "to another place. Mend the value, or skip such items with 'where'. If it is "
                "meant, join the text inside the braces, as in {{ 'out/' ~ name }}.",
                retry=False,
            )
