"""Splits text such as `shop=${Branch}, limit=500` before any value goes into it."""

import re
from collections.abc import Iterator

from loopkit._language.splitting import expression_end

_NAME = re.compile(r"\s*(\w(?:[\w -]*\w)?)\s*(=|,|\n|\Z)[ \t]*")
_MARK = re.compile(r"""\$\$\{|\$\{|\{\{|\{%|[,\n'"]""")
_GAP = re.compile(r"[\s,]*")
_REMEDY = "Write name=value pairs between commas, and quote a value that holds a comma."


def split_assignments(text: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each name, the source of its value, and whether that was quoted.

    A bare name forwards the variable of that name. Raises `ValueError`.
    """
    position, seen = 0, set()
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        start = _NAME.match(text, position)
        if start is None:
            raise ValueError(f"'{text[position:][:40]}' starts with no name. {_REMEDY}")
        if (name := start[1]) in seen:
            raise ValueError(f"'{name}' is set twice. Keep one.")
        seen.add(name)
        if start[2] != "=":
            position = start.end()
            yield name, f"{{{{ {name if name.isidentifier() else f'vars[{name!r}]'} }}}}", False
        elif text.startswith(("'", '"'), start.end()):
            end = _value_end(text, start.end() + 1, text[start.end()])
            position = _value_end(text, end + 1, ",\n")
            if end == len(text) or text[end + 1 : position].strip():
                raise ValueError(f"the quotes of '{name}' must close where its value ends.")
            yield name, text[start.end() + 1 : end], True
        else:
            position = _value_end(text, start.end(), ",\n")
            yield name, text[start.end() : position].strip(), False


def _value_end(text: str, position: int, closers: str) -> int:
    while mark := _MARK.search(text, position):
        if mark[0] in closers:
            return mark.start()
        is_expression = mark[0] in ("${", "{{", "{%")
        position = expression_end(text, mark.start()) if is_expression else mark.end()
    return len(text)
