"""What the actions that write tables have in common."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import loopkit
from loopkit import ActionError, Table, TableFile, Template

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


def written_name(step: loopkit.StepCheck) -> tuple[str, str] | None:
    """Return the param that names the file, and the end of that name, if it has a suffix."""
    loopkit.OutputFile.check(step)
    for param in ("record", "filename"):
        match step.params.get(param):
            case Template(parts=[str(name)]):
                return param, name
            # After a value, `.gz` may be only the end of a suffix.
            case Template(parts=[*_, str(end)]) if "." in end.lower().removesuffix(".gz"):
                return param, f"…{end}"
    return None


def check_table_write(step: loopkit.StepCheck) -> None:
    format = step.params.get("format")
    if (written := written_name(step)) and format is not ...:
        try:
            step.formats.check_writing(written[1], format)
        except ActionError as error:
            step.refuse(str(error), written[0])
