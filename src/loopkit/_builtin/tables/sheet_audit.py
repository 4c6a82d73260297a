"""Looks in a sheet's own XML for what calamine would misread without a word.

It returns an error cell, and a formula that was never calculated, as empty. It returns every number
as a float, without the zeros that its format puts in front, and a date before 1900 as a time of
day. And it sets memory aside for the whole rectangle round the cells, so that one far cell can end
the process.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

from loopkit._builtin.tables.number_format import as_code, is_code_format
from loopkit._builtin.tables.package import STYLES, sheet_part
from loopkit._builtin.tables.text_file import content_error

_FLOAT_DIGITS = 15
_SMALL_AREA = 4_000_000
_MOST_AREA_PER_CELL = 50


class Audit(NamedTuple):
    """By line: cells to replace, with their true values, and each style's first negative number."""

    corrections: dict[int, list[tuple[int, str | int]]]
    negatives: dict[int, list[int]]


def audit_sheet(archive: ZipFile, title: str, place: Callable[[int], str], skip: int) -> Audit:
    """Refuse a sheet that cannot be read truly, and return the cells that need care."""
    code_formats = _code_formats(archive)
    audit = Audit({}, {})
    styles_of_negatives = set()
    filled = height = width = 0
    for line, position, cell in _cells(archive, title):
        filled, height, width = filled + 1, max(height, line), max(width, position + 1)
        if line <= skip:
            continue
        content = {_local(child.tag): child.text or "" for child in cell}
        kind, style, value = cell.get("t", "n"), cell.get("s", "0"), content.get("v", "")
        if kind == "e":
            raise content_error(
                place(line),
                f"the cell {_address(line, position)} holds the error {value}. "
                "Mend its formula, or clear it.",
            )
        if "f" in content and not value and kind not in ("str", "inlineStr"):
            raise content_error(
                place(line),
                f"the formula in {_address(line, position)} was never calculated. "
                "Open the workbook in a spreadsheet, and save it again.",
            )
        if kind != "n" or not value:
            continue
        needs_care = style in code_formats or len(value) > _FLOAT_DIGITS
        if needs_care and (exact := _exact(value, code_formats.get(style, ""))):
            audit.corrections.setdefault(line, []).append((position, exact))
        if value.startswith("-") and style not in styles_of_negatives:
            styles_of_negatives.add(style)
            audit.negatives.setdefault(line, []).append(position)
    if height * width > max(_SMALL_AREA, filled * _MOST_AREA_PER_CELL):
        raise content_error(
            place(height),
            f"the sheet reaches to {_address(height, width - 1)}, but is nearly empty. "
            "Delete the stray cells far from the table.",
        )
    return audit


def _cells(archive: ZipFile, title: str) -> Iterator[tuple[int, int, Element]]:
    """Yield the line, position and element of each cell that has content."""
    line = 0
    with archive.open(sheet_part(archive, title)) as stream:
        for _, row in iterparse(stream):
            if _local(row.tag) != "row":
                continue
            line, position = int(row.get("r", line + 1)), -1
            for cell in row:
                address = cell.get("r")
                position = _position(address.rstrip("0123456789")) if address else position + 1
                if len(cell):
                    yield line, position, cell
            row.clear()


def _code_formats(archive: ZipFile) -> dict[str, str]:
    """Return the format of each style that shows a number as a code, such as `00000-0000`."""
    if STYLES not in archive.namelist():
        return {}
    styles = fromstring(archive.read(STYLES))
    formats = {
        entry.get("numFmtId"): code
        for entry in styles.iterfind("{*}numFmts/{*}numFmt")
        if is_code_format(code := entry.get("formatCode", ""))
    }
    return {
        str(n): formats[style.get("numFmtId")]
        for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if style.get("numFmtId") in formats
    }


def _exact(value: str, code_format: str) -> str | int | None:
    """Return a code's text, or a whole number that a float cannot hold. Else return None."""
    is_whole = value.removeprefix("-").isdecimal()
    is_code = code_format and (number := float(value)) >= 0 and number.is_integer()
    if is_code and (code := as_code(int(value if is_whole else number), code_format)):
        return code
    return int(value) if is_whole and len(value) > _FLOAT_DIGITS else None


def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _position(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def _address(line: int, position: int) -> str:
    letters = ""
    while position >= 0:
        position, letter = position // 26 - 1, position % 26
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{line}"
