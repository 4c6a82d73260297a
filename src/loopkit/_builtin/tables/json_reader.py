"""Reads JSON and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from loopkit import Table, exact_number
from loopkit._builtin.tables.text_file import CELL_LIMIT, CELL_TOO_LONG, TextFile, content_error


class _BadObject(Exception):
    """An object is valid JSON, but cannot be a row."""


def read_json(file: TextFile) -> Any:
    """Return the file's one value."""
    advice = "Mend it; or, if the file holds one value on each line, name it .jsonl."
    return _parse(file.text(), file.name, None, advice)


def read_json_lines(file: TextFile) -> Table:
    """Check every line, and return a table that streams them again on each pass."""
    advice = "Put one whole value on each line; or, if the file is a single value, name it .json."
    length = 0
    columns: dict[str, None] = {}
    for number, line in _lines(file):
        row = _parse(line, file.name, number, advice)
        length += 1
        if isinstance(row, dict) and not row.keys() <= columns.keys():
            columns.update(dict.fromkeys(row))
    return Table(
        lambda: (_PLAIN.decode(line) for _, line in _lines(file)),
        length=length,
        columns=list(columns),
    )


def _lines(file: TextFile) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.lines(), 1):
        if line := line.strip():
            yield number, line


def _checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _BadObject(f"the key '{key}' is repeated in one object. Remove or rename one.")
    for value in mapping.values():
        if type(value) is str and len(value) > CELL_LIMIT:
            raise _BadObject(CELL_TOO_LONG)
    return mapping


_CHECKING = json.JSONDecoder(parse_float=exact_number, object_pairs_hook=_checked_object)
_PLAIN = json.JSONDecoder(parse_float=exact_number)


def _parse(text: str, name: str, line: int | None, advice: str) -> Any:
    try:
        return _CHECKING.decode(text)
    except json.JSONDecodeError as error:
        line = line or error.lineno
        ends_early = error.pos >= len(text.rstrip()) > 0 or error.msg.startswith("Unterminated")
        cause = ", and may be cut off" if ends_early else ""
        message = f"this is not valid JSON ({error.msg}: column {error.colno}){cause}. {advice}"
    except _BadObject as error:
        message = str(error)
    except RecursionError:
        message = "the value is nested too deeply to be read. Flatten it."
    except ValueError:
        message = "a number has too many digits to be read. Put it in quotes."
    raise content_error(f"{name}:{line}" if line else name, message)
