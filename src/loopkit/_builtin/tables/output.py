"""What the actions that write tables have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import loopkit
from loopkit._builtin.tables.csv_writer import write_csv


@contextmanager
def open_text(output: loopkit.OutputFile) -> Iterator[TextIO]:
    """Open the output for UTF-8 text, which is written with its line ends as they are."""
    try:
        with output as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
            yield stream
    except UnicodeEncodeError as error:
        raise loopkit.ActionError(
            f"{output.name}: the text holds {error.object[error.start]!a}, which is only half of "
            "a character and cannot be written. Mend the text where it comes from.",
            retry=False,
        ) from None


def save_csv(
    ctx: loopkit.Context,
    output: loopkit.OutputFile,
    rows: Iterable[Mapping[Any, Any]],
    columns: Sequence[Any],
    escape_formulas: bool,
) -> int:
    """Write the rows, with tabs if the name ends in `.tsv`, and return their number."""
    separator = "\t" if output.path.suffix.lower() == ".tsv" else ","
    with open_text(output) as stream:
        written = write_csv(
            stream, rows, columns, separator=separator, escape_formulas=escape_formulas
        )
    if written.escaped:
        ctx.warn_once(
            "text that a spreadsheet would run as a formula was written with a ' in front. "
            "To write it as it is, set `escape_formulas: false`."
        )
    return written.rows
