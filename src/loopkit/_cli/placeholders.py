"""Turns the command of `loopkit each`, with its `{}` and the like, into templates."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import click

from loopkit._language.errors import ActionError, nearest
from loopkit._language.reuse import TARGET
from loopkit._language.values import find_column
from loopkit._runtime.each import quoted

_NO_SUFFIX = " | regex_replace({})".format(quoted(r"(?<=[^/.])\.[^/.]+\Z"))
_PARTS_OF_PATH = {
    "": "",
    ".": _NO_SUFFIX,
    "/": " | basename",
    "//": " | dirname",
    "/.": f" | basename{_NO_SUFFIX}",
}
_BRACES = re.compile(r"\{\{([^{}]*)\}\}|\{([^{}]*)\}")
# Jinja, or loopkit's own reading of `$${`, would change these.
_NOT_LITERAL = re.compile(r"\{(?=[{%#]|\Z)|\$(?=\$+(?:\{|\Z))")
_AWK_WORDS = ("print", "printf", "next", "exit", "getline")


class _Value(NamedTuple):
    """An expression, with `@` for the item if it is of one. In a batch, each item has its own."""

    expression: str
    is_of_item: bool


class Placeholders:
    """`columns` is None where the items are lines."""

    def __init__(self, columns: Sequence[str] | None, is_batch: bool, has_target: bool) -> None:
        self._columns, self._is_batch, self._has_target = columns, is_batch, has_target
        self.item = "item" if columns is None else "row"

    def command(self, words: Sequence[str]) -> str | list[str]:
        """Return the param of `shell.run`. Without any placeholder, the item comes last."""
        is_text = is_shell_text(words)
        if not any(map(self.are_in, words)):
            words = [f"{words[0].rstrip()} {{}}"] if is_text else [*words, "{}"]
        if is_text:
            return "".join(self._for_each_item([part], str) for part in self._parts(words[0]))
        parts = [[*self._parts(word)] for word in words]
        if self._is_batch:  # A list could not grow with the batch.
            return " ".join(self._for_each_item(it or [""], shlex.quote) for it in parts)
        return [self._for_each_item(it, str) for it in parts]

    def text(self, written: str, option: str) -> str:
        """Return the template of one value, such as a path."""
        parts = [*self._parts(written)]
        if any(it == _Value(TARGET, False) for it in parts):
            raise click.BadParameter("{target} is for the command.", param_hint=option)
        if self._is_batch and any(isinstance(it, _Value) and it.is_of_item for it in parts):
            cause = "a batch has many items, and makes one file. Name it by {#}."
            raise click.BadParameter(cause, param_hint=option)
        return self._for_each_item(parts, str)

    def are_in(self, written: str) -> bool:
        return any(isinstance(part, _Value) for part in self._parts(written))

    def _for_each_item(self, parts: list[str | _Value], quote: Callable[[str], str]) -> str:
        repeats = self._is_batch and any(isinstance(it, _Value) and it.is_of_item for it in parts)
        name = "one" if repeats else self.item
        text = "".join(
            _literal(quote(part))
            if isinstance(part, str)
            else f"{{{{ {name * part.is_of_item}{part.expression} }}}}"
            for part in parts
        )
        between = "{% if not loop.last %} {% endif %}"
        return f"{{% for one in {self.item} %}}{text}{between}{{% endfor %}}" if repeats else text

    def _parts(self, written: str) -> Iterator[str | _Value]:
        at = 0
        for found in _BRACES.finditer(written):
            if found[1] is not None:
                self._refuse_jinja(found[1].strip())
            elif value := self._value(found[2], written[: found.start()]):
                yield from filter(None, [written[at : found.start()], value])
                at = found.end()
        yield from filter(None, [written[at:]])

    def _value(self, name: str, before: str) -> _Value | None:
        if name in _PARTS_OF_PATH:
            return _Value(self._whole_item(name) + _PARTS_OF_PATH[name], True)
        # These are the shell's `${name}` and curl's `%{name}`, and braces round code.
        if before.endswith(("$", "%")) or name != name.strip():
            is_set = name in os.environ or re.search(rf"\b{re.escape(name)}\b", before)
            if before.endswith("$") and name in (self._columns or ()) and not is_set:
                raise click.UsageError(
                    f"${{{name}}} is the shell's. For the cell, write {{{name}}}."
                )
            return None
        if name == "#":
            return _Value("iteration.index", False)
        if name == TARGET and self._has_target:
            return _Value(TARGET, False)
        if column := self._column(name):
            return _Value(f"[{quoted(column)}]", True)
        if name == TARGET:
            raise click.UsageError("{target} is the file to make. Name that with --creates PATH.")
        is_word = re.fullmatch(r"\w[\w -]*", name) and name not in _AWK_WORDS
        if is_word and (close := _near_miss(name, self._columns or ())):
            raise click.UsageError(
                f"the table has no column '{name}'. Did you mean {{{close}}}? To keep these braces "
                f"as they are, write {{ {name} }}."
            )
        return None

    def _whole_item(self, name: str) -> str:
        """A row with one cell stands for that cell."""
        columns = self._columns or ()
        if len(columns) > 1 and name:
            cause = f"{{{name}}} is for a path, and a row has several cells."
            raise click.UsageError(f"{cause} Name one, as in {{{columns[0]}}}.")
        return f"[{quoted(columns[0])}]" if len(columns) == 1 else ""

    def _column(self, name: str) -> str | None:
        try:
            return find_column(name, self._columns or ()) if name.strip("-_") else None
        except ActionError as error:
            raise click.UsageError(str(error)) from None

    def _refuse_jinja(self, name: str) -> None:
        if name == self.item or self._column(name):
            right = "{}" if name == self.item else f"{{{name}}}"
            raise click.UsageError(
                f"{{{{ {name} }}}} is for a pipeline's file. Here, write {right}."
            )


def is_shell_text(words: Sequence[str]) -> bool:
    return len(words) == 1 and bool(re.search(r"\s", words[0]))


def _near_miss(name: str, columns: Sequence[str]) -> str | None:
    """In a short name, two swapped letters are too large a share for `nearest`."""
    shuffled = (
        it for it in columns if len(name) > 2 and sorted(str(it).lower()) == sorted(name.lower())
    )
    return next(shuffled, None) or nearest(name, columns, cutoff=0.75)


def _literal(text: str) -> str:
    return _NOT_LITERAL.sub(lambda found: f"{{% raw %}}{found[0]}{{% endraw %}}", text)
