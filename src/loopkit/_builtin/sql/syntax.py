"""How each database cuts SQL into tokens, and how it spells a name and a parameter."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from loopkit import ActionError

HOLE = "\0"
"""Stands for a value in the text. Neither database takes this character in SQL."""

_LETTER = r"(?:[A-Za-z_]|[^\0-\x7f])"
_WORD = rf"(?:{_LETTER}|[0-9$\0])++"
_COMMENT_EDGE = r"/\*|\*/"


class Token(NamedTuple):
    """`kind` is `blank` (comments too), `quoted`, `parameter`, `word` or `sign`."""

    kind: str
    text: str


class Syntax(NamedTuple):
    """`pattern` matches one token, in a group that is named for its kind."""

    pattern: str
    name_quote: str
    placeholder: str
    longest_name: int | None
    list_test: str

    def tokens(self, text: str) -> Iterator[Token]:
        """Cut up any text. A quote or comment that is never closed runs to the end."""
        match_at, start = re.compile(self.pattern, re.VERBOSE | re.DOTALL).match, 0
        while match := match_at(text, start):
            kind, end = str(match.lastgroup), match.end()
            if kind == "nesting":
                kind, end = "blank", _end_of_nesting_comment(text, start)
            yield Token(kind, text[start:end])
            start = end

    def folded(self, name: str) -> str:
        """Return the form in which two names are equal if the database takes them for one."""
        return name if self is POSTGRESQL else lower_ascii(name)

    def quoted(self, name: str) -> str:
        """Spell any text as one name."""
        if not name or HOLE in name:
            raise ActionError("an SQL name cannot be empty or hold a NUL character.", retry=False)
        if self.longest_name and len(name.encode(errors="replace")) > self.longest_name:
            raise ActionError(
                f"the database would cut the name '{name}' to {self.longest_name} bytes, and "
                "could then mistake it for another. Use a shorter name.",
                retry=False,
            )
        return (
            self.name_quote + name.replace(self.name_quote, self.name_quote * 2) + self.name_quote
        )


def lower_ascii(name: str) -> str:
    """Both databases leave other letters as they are."""
    return name.encode(errors="replace").lower().decode()


def _end_of_nesting_comment(text: str, start: int) -> int:
    depth = 0
    for edge in re.compile(_COMMENT_EDGE).finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)


SQLITE = Syntax(
    pattern=rf"""
        (?P<blank> [ \t\n\r\f\ufeff]+ | --[^\n]* | /\*.*?(?:\*/|\Z) )
      | (?P<quoted> '[^']*'? | "[^"]*"? | `[^`]*`? | \[[^\]]*\]? )
      | (?P<parameter> \?[0-9]* | [:@$\#]{_WORD} | \$ )
      | (?P<word> {_WORD} )
      | (?P<sign> . )
    """,
    # SQLite reads "name" as text if there is no such column. It never does so with `name`.
    name_quote="`",
    placeholder="?",
    longest_name=None,
    list_test="in (select value from json_each({{ list }}))",
)

# After E, a backslash escapes, also in the further pieces that follow on new lines.
_ESCAPED = r"'(?:[^'\\]|\\.?|'')*+'?"
_NEW_LINE = r"(?:[ \t\f]|--[^\n\r]*+)*+[\n\r](?:[ \t\n\r\f]|--[^\n\r]*+)*+"

POSTGRESQL = Syntax(
    pattern=rf"""
        (?P<blank> [ \t\n\r\f]+ | --[^\n\r]* )
      | (?P<nesting> /\* )
      | (?P<quoted> '[^']*'? | "[^"]*"? | [Ee]{_ESCAPED}(?:{_NEW_LINE}{_ESCAPED})*+
            | (?P<tag>\$(?:{_LETTER}(?:{_LETTER}|[0-9])*+)?\$) .*? (?:(?P=tag)|\Z) )
      | (?P<parameter> \$[0-9]+ )
      | (?P<word> {_WORD} )
      | (?P<sign> . )
    """,
    name_quote='"',
    placeholder="${number}",
    longest_name=63,
    list_test="= any({{ list }})",
)
