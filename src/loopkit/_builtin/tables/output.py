"""What the actions that write tables have in common."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import loopkit
from loopkit import Table, TableFile

_GZIP_LEVEL = 6  # As the gzip command has it. Python's 9 takes several times as long.


@contextmanager
def text_writer(file: TableFile) -> Iterator[TextIO]:
    """Open a file for UTF-8 text, which is written with its line ends as they are."""
    import gzip

    with file.path.open("wb") as raw:
        # Without a name and a time in the header, equal rows make equal files.
        is_packed = file.suffix.endswith(".gz")
        binary: Any = gzip.GzipFile("", "wb", _GZIP_LEVEL, raw, mtime=0) if is_packed else raw
        with io.TextIOWrapper(binary, "utf-8", newline="") as stream:
            yield stream


def save_table(
    ctx: loopkit.Context,
    output: loopkit.OutputFile,
    rows: Table,
    format: str | None,
    escape_formulas: bool | None,
) -> None:
    with output as temporary:
        file = ctx.formats.file(temporary, output.name, ctx.warn_once, format)
        ctx.formats.write(file, rows, escape_formulas=escape_formulas)
