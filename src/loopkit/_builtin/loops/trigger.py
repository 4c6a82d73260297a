"""The loop that triggers a pipeline for each row, if the statuses in the rows allow it."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import loopkit
from loopkit import ActionError, Iteration, Table

_COLUMNS = ("status", "pipelineRunID", "startTime", "endTime", "error", "logs")
_ONE_RUN = Table(lambda: [{}], length=1)
_NEVER_REACHED = "the loop had stopped before this row."

_Condition = Literal[
    "always", "all_succeeded", "all_failed", "all_finished", "any_succeeded", "any_failed"
]


def _reshape(ctx: loopkit.Context, results: Table, total: int) -> Table:
    def rows() -> Iterator[dict[str, Any]]:
        for row in results:
            if row["status"] == "skipped":  # It may have been tried before a resume.
                row = {**row, "run_id": None, "started": None, "ended": None}
            logs = ctx.log_of(row["run_id"]) if row["run_id"] else []
            cells = row["status"], row["run_id"], row["started"], row["ended"], row["error"], logs
            yield dict(zip(_COLUMNS, cells, strict=True))
        for _ in range(total - len(results)):
            yield dict(
                zip(_COLUMNS, ("skipped", None, None, None, _NEVER_REACHED, []), strict=True)
            )

    return Table(rows, length=total, columns=_COLUMNS)


@loopkit.loop_action(
    "pipeline.trigger",
    defaults={"as": "row", "on_error": "finish", "max_iterations": 10_000},
    reshape=_reshape,
)
async def trigger(
    ctx: loopkit.Context,
    rows: Table = _ONE_RUN,
    only_if: _Condition = "always",
    max_triggers: int | None = None,
) -> loopkit.Source:
    """Run the child `pipeline` for each of `rows`, or once. It gets only `var_set` and `set`.

    `only_if` looks at the whole `status` column, and skips every row unless it holds. Rows past
    `max_triggers` are skipped. The data has a row for each input row, with `status`,
    `pipelineRunID`, `startTime`, `endTime`, `error` and `logs`. A child that fails also fails
    the run, unless the step has `on_error`, or a later step or `output` reads that data.
    """
    if max_triggers is not None and max_triggers < 0:
        raise ActionError(f"max_triggers must be 0 or more, not {max_triggers}.", retry=False)
    total = len(rows)
    is_met = only_if == "always" or await loopkit.to_thread(_holds, only_if, rows)
    allowed = (total if max_triggers is None else min(total, max_triggers)) if is_met else 0
    reason = f"past max_triggers ({max_triggers})." if is_met else f"only_if {only_if} is not met."
    if is_met and allowed < total:
        ctx.log.warning(f"{total - allowed:,} of {total:,} rows are skipped, as they are {reason}")
    iterations = (
        Iteration(row, row if isinstance(row, Mapping) else None, skip=index >= allowed and reason)
        for index, row in enumerate(rows)
    )
    defaults = {"on_error": "ignore"} if ctx.is_result_used else {}
    return loopkit.Source(
        iterations, total=total, guarded=allowed, defaults=defaults, isolated=True
    )


def _holds(condition: _Condition, rows: Table) -> bool:
    statuses = set()
    for number, row in enumerate(rows, 1):
        names = row if isinstance(row, Mapping) else ()
        if (column := loopkit.find_column("status", names)) is None:
            found = f" It has: {', '.join(map(str, names))}." if names else ""
            raise ActionError(
                f"only_if {condition} judges the column 'status', which row {number} does not "
                f"have.{found} Give rows that have it, or leave out only_if.",
                retry=False,
            )
        statuses.add(loopkit.as_text(row[column]).strip().lower())
    quantity, _, outcome = condition.partition("_")
    wanted = {"succeeded": {"success"}, "failed": {"failure"}}.get(outcome, {"success", "failure"})
    return statuses <= wanted if quantity == "all" else bool(statuses & wanted)
