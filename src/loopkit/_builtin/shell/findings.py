"""What a script's words say about its values, its variables and the ways in which it can fail."""

import re
from typing import NamedTuple

import attrs

from loopkit._builtin.shell.hazards import (
    IN_ARITHMETIC,
    VALUE,
    evaluated_words,
    names_in,
    refusal,
    refuse_assignment,
    refuse_values_as_code,
)

NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_QUOTING = re.compile(r"""\\(.)|'([^']*)'|"([^"]*)\"""", re.DOTALL)
_SUBSCRIPTED = re.compile(rf"{NAME}\[")
_ASSIGNMENT = re.compile(rf"({NAME})(\[.*?\])?\+?=", re.DOTALL)
_NUMBER = re.compile(r"-?\d+|\{\d+\.\.\d+\}|\$\(\([^()]*\)\)")
_WRAPPERS = {"command", "builtin", "-p"}
_SETTERS = {"read", "getopts", "export", "readonly", "local", "declare", "typeset"}
_SETTERS |= {"mapfile", "readarray"}


def unquote(word: str) -> str:
    return _QUOTING.sub(lambda quoted: "".join(quoted.groups("")), word)


class Word(NamedTuple):
    text: str
    has_value: bool  # Of its own: a value in a nested command does not count.


@attrs.define(eq=False, repr=False)
class Findings:
    """What the lexer has found in one script."""

    text: str
    #: The text for each value's place, with `@` for a variable's name.
    references: list[str] = attrs.Factory(list)
    #: Each word that holds values, unquoted, with the number of its first. Inner words come first.
    words: list[tuple[str, int]] = attrs.Factory(list)
    #: The names that it reads as `${name}`, and as `$name`.
    braced: set[str] = attrs.Factory(set)
    unbraced: set[str] = attrs.Factory(set)
    #: The names that it sets, and those that it sets to anything but a number.
    assigned: set[str] = attrs.Factory(set)
    filled: set[str] = attrs.Factory(set)
    #: What bash would evaluate, as `names_in` returns it.
    evaluated: set[str] = attrs.Factory(set)
    #: Whether a command follows another that could fail the script, and whether it has a pipe.
    has_sequence: bool = False
    has_pipe: bool = False
    #: Where its last list of commands starts, unless that closes a block.
    last_list: int | None = None

    def note_command(self, words: list[Word]) -> None:
        """Note the variables that a simple command sets, and refuse one that would run a value."""
        start = 0
        for word in words:
            if _ASSIGNMENT.match(word.text):
                self._note_assignment(word.text)
            elif word.text not in _WRAPPERS:
                break
            start += 1
        if not (words := words[start:]):
            return
        # bash reads a subscript on to its ], past blanks and operators.
        if _SUBSCRIPTED.match(words[0].text) and VALUE in self.text:
            raise refusal(IN_ARITHMETIC)
        names = [unquote(word.text) for word in words]
        refuse_values_as_code(
            names, [n for n, word in enumerate(words) if word.has_value], self.text
        )
        self.evaluated |= names_in(" ".join(evaluated_words([word.text for word in words], names)))
        if names[0] in ("for", "select") and names[1:]:
            self._note_set(names[1], *names[3:] or ["$@"])
        elif names[:2] == ["printf", "-v"] and names[2:]:
            self._note_set(names[2], VALUE)
        elif names[0] in _SETTERS:
            for name in names[1:]:
                self._note_assignment(name)

    def _note_assignment(self, word: str) -> None:
        if not (assignment := _ASSIGNMENT.match(word)):
            self._note_set(word, VALUE)
            return
        name, subscript = assignment.groups("")
        refuse_assignment(name, subscript, word[assignment.end() :])
        self.evaluated |= names_in(subscript)
        self._note_set(name, word[assignment.end() :])

    def _note_set(self, name: str, *contents: str) -> None:
        self.assigned.add(name)
        if not all(map(_NUMBER.fullmatch, contents)):
            self.filled.add(name)
