"""The smallest actions: they print, fail, wait, set variables, and run a child."""

import asyncio
import math
from typing import Any

import loopkit
from loopkit import ActionError, Table


@loopkit.action("echo", read_only=True)
async def echo(ctx: loopkit.Context, output: Any = None) -> Any:
    """Print `output` on stdout, ending in one newline. It is also the step's data."""
    ctx.print(output)
    return output


@loopkit.action("fail", read_only=True)
async def fail(message: Any = "failed on purpose.", retry: bool = True) -> None:
    """Fail with `message`. With `retry: false`, no further attempt is made."""
    raise ActionError(loopkit.as_text(message).removesuffix("\n"), retry=retry)


def _check_sleep(step: loopkit.StepCheck) -> None:
    if isinstance(seconds := step.params.get("seconds"), float) and not 0 <= seconds < math.inf:
        step.refuse(_no_time(seconds), "seconds")


def _no_time(seconds: float) -> str:
    return f"seconds must be 0 or more, not {seconds:g}."


@loopkit.action("sleep", check=_check_sleep)
async def sleep(seconds: float) -> None:
    """Wait for `seconds`."""
    if not 0 <= seconds < math.inf:
        raise ActionError(_no_time(seconds), retry=False)
    await asyncio.sleep(seconds)


def _check_set(step: loopkit.StepCheck) -> None:
    for name in step.params:
        step.writes(name)


@loopkit.action("vars.set", read_only=True, check=_check_set)
async def set_vars(_ctx: loopkit.Context, **values: Any) -> None:
    """Give each variable that a param names that param's value.

    All values are read first and then written, in one piece.
    """
    _ctx.set_vars(values)


@loopkit.action("pipeline.run", read_only=True, runs_child=True)
async def run_pipeline(ctx: loopkit.Context) -> Any:
    """Run the child `pipeline` once. Its output is the step's data."""
    return await ctx.run_child()


def _check_inline(step: loopkit.StepCheck) -> None:
    columns, rows = step.params.get("columns"), step.params.get("rows")
    is_known = columns is None or (isinstance(columns, list) and ... not in columns)
    if is_known and isinstance(rows, list):
        try:
            _table(columns, [{} if row is ... else row for row in rows])
        except ActionError as error:
            step.refuse(str(error), "rows")


@loopkit.action("table.inline", read_only=True, reread=True, check=_check_inline)
async def inline_table(rows: list[Any], columns: list[str] | None = None) -> Table:
    """Make a table. Each of `rows` is a list with a cell for each of `columns`, or a mapping."""
    return _table(columns, rows)


def _table(columns: list[str] | None, rows: list[Any]) -> Table:
    if columns is None:
        columns = [*{name: None for row in rows if isinstance(row, dict) for name in row}]
    if len(set(columns)) < len(columns):
        raise ActionError("columns has one name twice. Rename one of them.", retry=False)
    full = [_row(number, row, columns) for number, row in enumerate(rows, 1)]
    return Table(lambda: full, length=len(full), columns=columns)


def _row(number: int, row: Any, columns: list[str]) -> dict[str, Any]:
    if isinstance(row, dict):
        if extra := [name for name in row if name not in columns]:
            raise ActionError(
                f"row {number} has '{extra[0]}', which is not in columns.", retry=False
            )
        return {name: row.get(name) for name in columns}
    cells = row if isinstance(row, list) else [row]
    if len(cells) != len(columns):
        raise ActionError(
            f"row {number} has {len(cells)} cells, and columns has {len(columns)} names. "
            "Give each row one cell for each column.",
            retry=False,
        )
    return dict(zip(columns, cells, strict=True))
