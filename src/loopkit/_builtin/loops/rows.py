"""The loop over the rows of a table."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import loopkit
from loopkit import ActionError, Iteration, Table

_PLAIN_YES = re.compile(r"true|t|yes|y|on|x|[+-]?[\d.,]*\d[\d.,]*(e[+-]?\d+)?")


@loopkit.loop_action("loop.rows", defaults={"as": "row"}, body_param="pipeline_column")
async def loop_rows(
    ctx: loopkit.Context,
    rows: Iterable[Any],
    pipeline_column: str | None = None,
    test_column: str | None = None,
    counter: bool | str = False,
) -> loopkit.Source:
    """Run once for each of `rows`, with the row's columns as variables.

    `pipeline_column` holds each row's child pipeline. A false cell in `test_column` skips its row,
    and one that is neither true nor false fails the step before any row. `counter` numbers the rows
    that run from 1, in the variable that it names; `true` means `gpcounter`.
    """
    total = len(rows) if isinstance(rows, Sized) else None
    columns: Iterable[str] = ()
    if pipeline_column or test_column:
        columns, rows = _columns(rows)
    pipeline, test = (_find(name, columns) for name in (pipeline_column, test_column))
    if test:
        if isinstance(rows, Iterator):  # It can be read only once.
            rows = await loopkit.to_thread(ctx.table, rows)
        await loopkit.to_thread(_refuse_unknown_words, rows, test)

    def iterations() -> Iterator[Iteration]:
        for row in rows:
            if not isinstance(row, dict) and not isinstance(row, Mapping):
                yield Iteration(row)
                continue
            runs = loopkit.is_true(row.get(test)) if test else True
            child = loopkit.as_text(row.get(pipeline)).strip() if pipeline else None
            yield Iteration(row, row, pipeline=child, skip=not runs)

    name = "gpcounter" if counter is True else counter or None
    return loopkit.Source(iterations(), total=total, counter=name)


def _refuse_unknown_words(rows: Iterable[Any], column: str) -> None:
    for number, row in enumerate(rows, 1):
        cell = row.get(column) if isinstance(row, Mapping) else None
        is_word = isinstance(cell, str) and not _PLAIN_YES.fullmatch(cell.strip().lower())
        # NaN is true to Python, and is how pandas spells an empty cell.
        if (is_word and loopkit.is_true(cell)) or cell != cell:
            raise ActionError(
                f"row {number} has '{cell}' in the test column '{column}', which is neither true "
                "nor false, so no row was run. Write yes or no. To take any text for true, use "
                f"the step key where in place of test_column, as in where: row[{column!r}]",
                retry=False,
            )


def _columns(rows: Iterable[Any]) -> tuple[Iterable[str], Iterable[Any]]:
    """Return the columns, or none for no rows; and the rows, which may have been looked at."""
    if isinstance(rows, Table) and rows.columns:
        return rows.columns, rows
    seen = rows if isinstance(rows, list) else [*itertools.islice(rows := iter(rows), 1)]
    if not all(isinstance(row, Mapping) for row in seen):
        raise ActionError("rows must be mappings to have a named column.", retry=False)
    columns = {name: None for row in seen for name in row}
    return columns, rows if seen is rows else itertools.chain(seen, rows)


def _find(name: str | None, columns: Iterable[str]) -> str | None:
    if not name or not columns:
        return name
    if (column := loopkit.find_column(name, columns)) is None:
        known = ", ".join(map(str, columns))
        raise ActionError(f"the rows have no column '{name}'. They have: {known}.", retry=False)
    return column
