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

    `pipeline_column` holds each row's child pipeline. A false cell in `test_column` skips its row.
    `counter` numbers the rows that run from 1, in the variable that it names; `true` means
    `gpcounter`.
    """
    total = len(rows) if isinstance(rows, Sized) else None
    columns: Iterable[str] = ()
    if pipeline_column or test_column:
        columns, rows = _columns(rows)
    pipeline, test = (_find(name, columns) for name in (pipeline_column, test_column))

    def iterations() -> Iterator[Iteration]:
        has_warned = False
        for row in rows:
            if not isinstance(row, dict) and not isinstance(row, Mapping):
                yield Iteration(row)
                continue
            runs = loopkit.is_true(cell := row.get(test)) if test else True
            if test and runs and not has_warned and _is_unusual(cell):
                has_warned = True
                ctx.warn_once(
                    f"the test column '{test}' holds '{cell}', which counts as true, so its row "
                    "runs. To skip a row, write no, false or 0."
                )
            child = loopkit.as_text(row.get(pipeline)).strip() if pipeline else None
            yield Iteration(row, row, pipeline=child, skip=not runs)

    name = "gpcounter" if counter is True else counter or None
    return loopkit.Source(iterations(), total=total, counter=name)


def _is_unusual(cell: Any) -> bool:
    return isinstance(cell, str) and not _PLAIN_YES.fullmatch(cell.strip().lower())


def _columns(rows: Iterable[Any]) -> tuple[Iterable[str], Iterable[Any]]:
    """Give the columns, or none for no rows at all; and the rows, which may have been looked at."""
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
