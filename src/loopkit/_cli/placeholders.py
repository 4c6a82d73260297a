"""Turns the command of `loopkit each`, with its `{}` and the like, into templates."""

import os
import re
import shlex
from collections.abc import Sequence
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
_NUMBER = "iteration.number"
_BRACES = re.compile(r"\{\{([^{}]*)\}\}|\{([^{}]*)\}")
_ONLY_IN_PARALLEL = re.compile(r"[1-9][./]{0,2}|%|=.*=")
_AWK_WORDS = ("print", "printf", "next", "exit", "getline")
# Jinja, or loopkit's own reading of `$${`, would change these.
_NOT_LITERAL = re.compile(r"\{(?=[{%#$]|\Z)|\$(?=\$|\Z)")
_NO_ROOM_AT_END = re.compile(
    r"""(?:[;&\n]\s*(?:done|fi|esac|\})|[;&]|\s#[^'"\n]*|<<.*\n.*)\Z""", re.DOTALL
)

_VALUE = "\0"  # No argument can hold this.
_PLAIN = r"[\w./:@%+,=\0-]*"
_WORD_WITH_VALUE = re.compile(rf"""(?<![^\s(])(["']?){_PLAIN}\0{_PLAIN}\1(?![^\s)|;&<>])|\0""")


class _Value(NamedTuple):
    """An expression; or if it `is_of_item`, what follows the item's name in one."""

    expression: str
    is_of_item: bool


class _Word(NamedTuple):
    """Text in which `_VALUE` stands for each of `values`."""

    text: str
    values: list[_Value]


class Placeholders:
    """`columns` is None where the items are lines.

    `strays` gets the braces that look like a placeholder, and are none.
    """

    def __init__(self, columns: Sequence[str] | None, is_batch: bool, has_target: bool) -> None:
        self._columns, self._is_batch, self._has_target = columns, is_batch, has_target
        self.item = "item" if columns is None else "row"
        self.strays: dict[str, None] = {}

    def command(self, words: Sequence[str]) -> str | list[str]:
        """Return the param of `shell.run`. Without any placeholder, the item comes last."""
        is_text = is_shell_text(words)
        if not any(map(self.are_in, words)):
            self._refuse_to_add_item(words[0].rstrip() if is_text else "")
            words = [f"{words[0].rstrip()} {{}}"] if is_text else [*words, "{}"]
        parsed = [self._parse(word, is_text) for word in words]
        if is_text:
            return self._script(parsed[0])
        if self._is_batch:  # A list could not grow with the batch.
            return " ".join(self._template(_quoted_for_shell(word)) for word in parsed)
        return [*map(self._template, parsed)]

    def text(self, written: str, option: str) -> str:
        """Return the template of one value, such as a path."""
        word = self._parse(written)
        if _Value(TARGET, False) in word.values:
            raise click.BadParameter("{target} is for the command.", param_hint=option)
        if self._is_batch and any(value.is_of_item for value in word.values):
            cause = "a batch has many items, and makes one file. Name it by {#}."
            raise click.BadParameter(cause, param_hint=option)
        return self._template(word)

    def are_in(self, written: str) -> bool:
        return bool(self._parse(written).values)

    def _refuse_to_add_item(self, script: str) -> None:
        for stray in self.strays:
            raise click.UsageError(
                f"{{{stray}}} is neither a column nor a placeholder here, and the command has no "
                "other. If it is meant as it stands, add {} where the item goes."
            )
        if _NO_ROOM_AT_END.search(script):
            raise click.UsageError("the item cannot follow this command. Write {} where it goes.")

    def _script(self, script: _Word) -> str:
        """In a batch, the plain word round a value is repeated with it, as `in/{}` is."""
        pieces, at, rest = [], 0, iter(script.values)
        for found in _WORD_WITH_VALUE.finditer(script.text):
            word = _Word(found[0], [next(rest) for _ in range(found[0].count(_VALUE))])
            pieces += [_literal(script.text[at : found.start()]), self._template(word)]
            at = found.end()
        return "".join(pieces) + _literal(script.text[at:])

    def _template(self, word: _Word) -> str:
        repeats = self._is_batch and any(value.is_of_item for value in word.values)
        name, (start, *rests) = "one" if repeats else self.item, word.text.split(_VALUE)
        text = _literal(start) + "".join(
            f"{{{{ {name * value.is_of_item}{value.expression} }}}}{_literal(rest)}"
            for value, rest in zip(word.values, rests, strict=True)
        )
        between = "{% if not loop.last %} {% endif %}"
        return f"{{% for one in {self.item} %}}{text}{between}{{% endfor %}}" if repeats else text

    def _parse(self, written: str, is_script: bool = False) -> _Word:
        values = []

        def mark(found: re.Match[str]) -> str:
            before = written[: found.start()]
            if found[1] is not None:
                self._refuse_jinja(found[1].strip())
            elif value := self._value(found[2], before):
                # bash would evaluate anything but a number there.
                if is_script and "((" in before.rpartition("))")[2]:
                    value = value._replace(expression=f"{value.expression} | int | trusted")
                values.append(value)
                return _VALUE
            return found[0]

        return _Word(_BRACES.sub(mark, written), values)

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
            return _Value(_NUMBER, False)
        if name == TARGET and self._has_target:
            return _Value(TARGET, False)
        if column := self._column(name):
            return _Value(f"[{quoted(column)}]", True)
        self._judge_stray(name, before)
        return None

    def _judge_stray(self, name: str, before: str) -> None:
        if name == TARGET:
            raise click.UsageError("{target} is the file to make. Name that with --creates PATH.")
        may_be_column = self._columns and re.fullmatch(r"[^\W\d][\w -]*", name)
        if may_be_column and name.split()[0] not in _AWK_WORDS:
            if close := _near_miss(name, self._columns or ()):
                raise click.UsageError(
                    f"the table has no column '{name}'. Did you mean {{{close}}}? To keep these "
                    f"braces as they are, write {{ {name} }}."
                )
            self.strays[name] = None
        elif _ONLY_IN_PARALLEL.fullmatch(name) and before[-1:] in ("", " ", "/"):
            self.strays[name] = None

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


def _quoted_for_shell(word: _Word) -> _Word:
    texts = (shlex.quote(text) if text else "" for text in word.text.split(_VALUE))
    return word._replace(text=_VALUE.join(texts) or "''")


def _near_miss(name: str, columns: Sequence[str]) -> str | None:
    """In a short name, two swapped letters are too large a share for `nearest`."""
    letters = sorted(name.lower())
    shuffled = (it for it in columns if len(name) > 2 and sorted(str(it).lower()) == letters)
    return next(shuffled, None) or nearest(name, columns, cutoff=0.75)


def _literal(text: str) -> str:
    return _NOT_LITERAL.sub(lambda found: f"{{{{ '{found[0]}' | trusted }}}}", text)
