"""Recognises a last row that sums the others."""

import math
import re
from collections.abc import Iterable
from typing import Any

import attrs

from loopkit._builtin.tables.cells import kind_of, number_in

_WORD = (
    r"(?:(?:sub-?)?tota+l(?:s|e|es|t)?|totaux|sum|summ[ae]|suma|som[am]e?|(?:ins)?gesamt\w*"
    r"|endsumme|ergebnis|eindtotaal|razem|ogółem|celkem|összesen|toplam|yhteensä|i alt|jumlah"
    r"|итого?|всего|σύνολο|[合总總][计計]|합계|المجموع|all|overall|combined|together)"
)
_LABEL = re.compile(rf"\W*(?:grand )?{_WORD}\W*", re.IGNORECASE)
_IN_LABEL = re.compile(rf"\W*{_WORD}\b|.*\btotals?\W*$", re.IGNORECASE)
_COMPANY = re.compile(r"\b(S\.?A|SE|AG|B\.?V|N\.?V|GmbH|Ltd|Limited|Inc|LLC|PLC|plc|Corp|Co)\.?$")
_LONGEST_LABEL = 60
# The parts of a published total are often rounded.
_ROUNDING = 0.002


def is_named_total(cells: list[Any]) -> bool:
    """Return whether a row's label is `Total`, or a word like it, and nothing more."""
    return bool(_LABEL.fullmatch(_label(cells)))


def may_be_total(cells: list[Any]) -> bool:
    """Return whether a row's label is that of a total, or is missing. Its numbers then decide."""
    label = _label(cells)
    if not label and cells[0] != "":
        return False
    return (not label or _mentions_total(label)) and "number" in map(kind_of, cells)


@attrs.define
class _Sum:
    """One column's sum under one decimal mark. Subtotals are added up by themselves."""

    position: int
    point: str
    claimed: float
    parts: float = 0
    subtotals: float = 0
    count: int = 0

    def holds(self, tolerance: float) -> bool:
        sums = (self.parts, self.parts + self.subtotals)
        return any(math.isclose(self.claimed, it, rel_tol=tolerance) for it in sums)


def sums_up(cells: list[Any], above: Iterable[list[Any]]) -> bool:
    """Return whether a row for which `may_be_total` holds has the sum of a column."""
    sums, rows = _candidate_sums(cells), 0
    for other in above:
        rows += 1
        is_subtotal = _mentions_total(_label(other))
        for it in sums:
            if number := _number(other, it):
                it.count += 1
                if is_subtotal:
                    it.subtotals += number
                else:
                    it.parts += number
    is_named = is_named_total(cells)
    if rows == 1:
        # One equal cell, such as a year, is no sign of a total.
        equal = {it.position for it in sums if it.holds(1e-9)}
        return is_named and bool(equal) and equal == {it.position for it in sums}
    tolerance = _ROUNDING if is_named else 1e-9
    return any(it.holds(tolerance) and (is_named or it.count > 1) for it in sums)


def is_unlabelled_sum(cells: list[Any], above: Iterable[list[Any]]) -> bool:
    """Return whether an ordinary row has a sum that is unlikely to be chance.

    A column is given up once it passes its claim, so most tables cost only a few rows.
    """
    sums = [it for it in _candidate_sums(cells) if it.claimed >= 100]
    for other in above:
        for it in sums:
            if number := _number(other, it):
                it.parts, it.count = it.parts + abs(number), it.count + 1
        if not (sums := [it for it in sums if it.parts <= it.claimed * (1 + 1e-9)]):
            break
    return any(it.count > 2 and it.holds(1e-9) for it in sums)


def _candidate_sums(cells: list[Any]) -> list[_Sum]:
    return [
        _Sum(position, point, number)
        for position, cell in enumerate(cells)
        if kind_of(cell) == "number"
        for point in ".,"
        if (number := number_in(cell, point))
    ]


def _number(cells: list[Any], of: _Sum) -> float | None:
    return number_in(cells[of.position], of.point) if of.position < len(cells) else None


def _label(cells: list[Any]) -> str:
    """Return the first cell that is neither empty nor a number."""
    texts = (cell for cell in cells if kind_of(cell) not in ("empty", "number"))
    return str(next(texts, "")).strip()


def _mentions_total(label: str) -> bool:
    if len(label) > _LONGEST_LABEL or _COMPANY.search(label):
        return False
    return bool(_IN_LABEL.match(label) or _LABEL.fullmatch(label))
