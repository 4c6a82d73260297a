"""Finds the JavaScript in a string, so that Jinja can parse the rest."""

import re
from typing import NamedTuple

_OPENER = re.compile(r"\$\$\{(?!\{)|\$\{|\{\{|\{%|\{#|\r")
_JINJA_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|%\}|[{}'"]""", re.DOTALL)
_RAW_START = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}")
_RAW_END = re.compile(r"\{%[-+]?\s*endraw\s*[-+]?%\}")
_OBJECT_LITERAL = re.compile(r"""\{\s*(\w+|"[^"]*"|'[^']*')\s*:|\{\s*\.\.\.""")
_SCRIPT_TOKEN = re.compile(
    r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/|/\*|[\w$]+|\+\+|--|\S""",
    re.DOTALL,
)
_REGEX_REST = re.compile(r"(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/")
_BEFORE_REGEX = frozenset([*"(,=:[!&|?{;+-*%<>~^", "return", "typeof"])
_BACKTICK_TOKEN = re.compile(r"\\.|`|\$\{", re.DOTALL)


class Piece(NamedTuple):
    """JavaScript, or literal text that Jinja would misread."""

    text: str
    is_script: bool


def has_expression(text: str) -> bool:
    return "{{" in text or "{%" in text or "${" in text


def split(text: str, javascript: bool) -> tuple[str, dict[str, Piece]]:
    """Return Jinja source in which a made-up name stands for each piece. May raise `ValueError`."""
    source: list[str] = []
    pieces: dict[str, Piece] = {}
    last_comment_end = text.rfind("#}")
    position = 0
    while opener := _OPENER.search(text, position):
        start, token, end = opener.start(), opener[0], opener.end()
        piece = None
        if token == "${":
            is_jinja = text.startswith("{", end) and not _OBJECT_LITERAL.match(text, end)
            if is_jinja or (not javascript and text.startswith("{", end)):
                end = start + 1
            elif javascript:
                end = _script_end(text, end)
                piece = Piece(text[start + 2 : end - 1].strip(), is_script=True)
            else:
                piece = Piece(token, is_script=False)
        elif token == "{#" and last_comment_end >= end:
            end = text.index("#}", end) + 2
        elif _RAW_START.match(text, start):
            closer = _RAW_END.search(text, end)
            end = closer.end() if closer else len(text)
        elif token in ("{{", "{%"):
            end = _jinja_end(text, end)
        else:
            piece = Piece(token.removeprefix("$"), is_script=False)
        if piece is None:
            source.append(text[position:end])
        else:
            name = f"_piece_{len(pieces)}_"
            pieces[name] = piece
            # A brace at the end of the text would join those that follow it.
            before = text[position:start]
            if before.endswith("{"):
                pieces[f"{name}brace"] = Piece("{", is_script=False)
                before = f"{before[:-1]}{{{{ {name}brace }}}}"
            source.append(f"{before}{{{{ {name} }}}}")
        position = end
    return "".join(source) + text[position:], pieces


def expression_end(text: str, start: int) -> int:
    """Find the end of the Jinja tag or the JavaScript that opens at `start`."""
    return (_script_end if text[start] == "$" else _jinja_end)(text, start + 2)


def _jinja_end(text: str, position: int) -> int:
    """Find the end of a Jinja tag. An unclosed one takes the rest, and Jinja reports it."""
    depth = 0
    for token in _JINJA_TOKEN.finditer(text, position):
        if token[0] in ("'", '"'):
            break
        if token[0] == "{":
            depth += 1
        elif token[0] in ("}", "%}"):
            if depth == 0:
                return token.end() + (token[0] == "}")
            depth -= 1
    return len(text)


def _script_end(text: str, position: int) -> int:
    """Find the brace that closes `${`, past strings, comments, patterns and nested braces."""
    closers, previous = ["}"], "("
    while closers:
        in_backticks = closers[-1] == "`"
        match = (_BACKTICK_TOKEN if in_backticks else _SCRIPT_TOKEN).search(text, position)
        if match is None or match[0] in ("'", '"', "/*"):
            cause = "${ has no closing brace, or a quote in it is open."
            raise ValueError(f"{cause} For the text ${{ itself, write $${{.")
        token, position = match[0], match.end()
        if token == closers[-1]:
            closers.pop()
        elif token in ("{", "${", "`"):
            closers.append("`" if token == "`" else "}")
        elif token == "/" and previous in _BEFORE_REGEX:
            pattern = _REGEX_REST.match(text, position)
            token, position = ("pattern", pattern.end()) if pattern else (token, position)
        if not token.startswith(("//", "/*")):
            previous = token[-1] if token == "${" else token
    return position
