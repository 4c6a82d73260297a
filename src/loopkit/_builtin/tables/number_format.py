"""Spells a whole number as a workbook shows it, if its format makes it a code such as a zip."""

import operator
import re
from functools import cache

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)\s*(-?\d+(?:\.\d+)?)\]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_DIGITS = ("0", "#")
# Outside quotes, these make a fraction, a quantity, a power, a date or a time.
_NOT_IN_A_CODE = frozenset(".,%?@eEdDmMyYhHsS")


def is_code_format(number_format: str) -> bool:
    """Return whether a format shows at least some numbers as codes."""
    return any(map(_is_code, _sections(number_format)))


def as_code(number: int, number_format: str) -> str | None:
    """Return the text that the format shows, or None if it shows this number as a quantity."""
    tokens = next((it for it in _sections(number_format) if _applies(it, number)), [])
    if not _is_code(tokens):
        return None
    digits = list(str(number or ""))
    first = next(n for n, token in enumerate(tokens) if token in _DIGITS)
    shown = []
    for n, token in reversed(list(enumerate(tokens))):
        if token not in _DIGITS:
            shown.append(_literal(token))
        elif not digits:
            shown.append(token.strip("#"))
        else:
            shown.append("".join(digits) if n == first else digits.pop())
    return "".join(reversed(shown)).strip()


@cache
def _sections(number_format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _applies(tokens: list[str], number: int) -> bool:
    conditions = filter(None, map(_CONDITION.fullmatch, tokens))
    return all(_COMPARE[it[1]](number, float(it[2])) for it in conditions)


def _is_code(tokens: list[str]) -> bool:
    """Recognise zeros in front, as in `00000` and `"0"#`, and a dash between digits."""
    places = [n for n, token in enumerate(tokens) if token in _DIGITS]
    if not places or not _NOT_IN_A_CODE.isdisjoint(tokens):
        return False
    before_last = "".join(map(_literal, tokens[: places[-1]]))
    return "0" in before_last or "-" in "".join(map(_literal, tokens[places[0] : places[-1]]))


def _literal(token: str) -> str:
    """Return the text of a token. A colour, a condition or room for alignment has none."""
    if len(token) == 1:
        return token
    if token[0] in '"\\':
        return token[1:].removesuffix('"') if token[0] == '"' else token[1]
    return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
