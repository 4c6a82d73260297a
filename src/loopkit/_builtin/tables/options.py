"""Checks the params that the readers share."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import loopkit
from loopkit import ActionError

TAB_SPELLINGS = ("tab", r"\t")
_DELIMITER = re.compile(r'[^"\r\n\0]|tab|\\t')


def _option_problems(params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each param whose value is known and cannot be used, with the reason."""
    delimiter, encoding = params.get("delimiter"), params.get("encoding")
    columns, skip_rows = params.get("columns"), params.get("skip_rows")
    if isinstance(delimiter, str) and not _DELIMITER.fullmatch(delimiter):
        yield "delimiter", f"{delimiter!r} cannot separate cells. Give one character, or `tab`."
    if isinstance(encoding, str) and not _is_encoding(encoding):
        yield "encoding", f"'{encoding}' is unknown. Usual ones are utf-8, utf-16 and cp1252."
    if isinstance(columns, list) and ... not in columns:
        names = set(columns) - {""}
        if not names or len(names) < len(columns):
            yield "columns", "must give each column a name of its own."
    if isinstance(skip_rows, int) and not 0 <= skip_rows <= sys.maxsize:
        yield "skip_rows", f"must be a number of lines, not {skip_rows}."


def _is_encoding(name: str) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        return False
    return True


def check_options(step: loopkit.StepCheck) -> None:
    """Refuse a step whose options cannot be used, before the run."""
    for param, problem in _option_problems(step.params):
        step.refuse(f"{param} {problem}", param)


def require_usable(**options: Any) -> None:
    """Fail on a computed option that cannot be used."""
    for param, problem in _option_problems(options):
        raise ActionError(f"{param} {problem}", retry=False)
