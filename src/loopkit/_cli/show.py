"""The command that shows one run."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import click

from loopkit._cli.loop_options import EXPORT, with_options
from loopkit._cli.options import run_argument, state_option
from loopkit._cli.results import print_items, print_rows, write_table
from loopkit._display import text
from loopkit._language.statuses import Status
from loopkit._language.table import Table
from loopkit._language.values import as_text
from loopkit._store import queries
from loopkit._store.history import StoredRun, open_run
from loopkit._store.rows import IterationRow, StepRow
from loopkit._store.state import default_state

_ROWS_BY_DEPTH = (20, 5, 3, 3)


@click.command()
@run_argument
@click.option("--json", "as_json", is_flag=True, help="Print the run as one JSON object.")
@click.option("--step", metavar="NAME", help="Print the result rows of this loop.")
@click.option(
    "--status",
    type=click.Choice(get_args(Status)),
    metavar="S",
    help="With --step: only rows with this status, such as failure.",
)
@click.option(
    "--format", "form", type=click.Choice(["csv", "jsonl"]), help="With --step.  [default: csv]"
)
@click.option("--items", is_flag=True, help="With --step: only the items, as a table for --each.")
@with_options(EXPORT)
@state_option
def show(
    run_id: str | None,
    as_json: bool,
    step: str | None,
    status: str | None,
    form: str | None,
    items: bool,
    export: Path | None,
    state_dir: Path | None,
) -> None:
    """Show a run as a tree, or the rows of one of its loops.

    RUN is an id or the start of one. The default is the latest run.

    \b
    Examples:
      loopkit show 3fa9
      loopkit show --step each -o results.xlsx
      loopkit show --step each --status failure --items > failed.csv
    """
    if step is None and (status or form or items or export):
        raise click.UsageError(
            "--status, --format, --items and -o are for a loop. Add --step NAME."
        )
    if export and (form or items):
        raise click.UsageError("-o has items and outputs, in the format that its suffix names.")
    if step is not None and as_json:
        raise click.UsageError("--json is for a whole run. With --step, write --format jsonl.")
    with open_run(state_dir or default_state(), run_id, text.warn) as (run, path):
        if step is not None and export:
            write_table(run, path, step, status, export)
        elif step is not None:
            (print_items if items else print_rows)(run, path, step, status, form == "jsonl")
        elif as_json:
            print(text.result_json(run.result(path)))
        else:
            print(*_heading(run, path), "", *_drawn(_steps(run, path, 0)), sep="\n")


def _heading(run: StoredRun, path: str) -> Iterator[str]:
    result = run.result(path)
    parent = run.info(run.parent(path)) if path else None
    facts = {
        "run": result.id,
        "pipeline": text.one_line(result.pipeline),
        "parent": parent and f"{parent.id} ({text.one_line(parent.pipeline)})",
        "status": text.painted(result.status, result.status, sys.stdout),
        "started": text.local_time(result.started),
        "took": text.time_taken(result),
        "ignored": not path and run.head.ignored and text.counted(run.head.ignored, "failure"),
        "cache": not path and run.head.hits and text.counted(run.head.hits, "hit"),
        "spent": not path and run.head.spent and f"{run.head.spent:,.12g}",
        "output": result.output is not None and _value(result.output, 200),
        "error": text.one_line(result.error or "", 1000),
    }
    return text.aligned(
        [(name, fact) for name, fact in facts.items() if isinstance(fact, str) and fact]
    )


class _Node(NamedTuple):
    """A line of the tree, and the lines below it."""

    name: str
    status: str = ""
    took: str = ""
    note: str = ""
    error: str = ""
    below: "tuple[_Node, ...]" = ()


def _drawn(nodes: Sequence[_Node], margin: str = "") -> Iterator[str]:
    rows = [
        (it.name, text.painted(it.status, it.status, sys.stdout), it.took, it.note) for it in nodes
    ]
    for node, line in zip(nodes, text.aligned(rows), strict=True):
        is_last = node is nodes[-1]
        yield f"{margin}{'└─' if is_last else '├─'} {line}"
        yield from _drawn(node.below, margin + ("   " if is_last else "│  "))


def _node(
    run: StoredRun, row: StepRow | IterationRow, name: str, notes: list[str], below: list[_Node]
) -> _Node:
    has_ended = row.started and row.ended >= row.started
    took = text.duration(row.ended - row.started) if has_ended else ""
    if row.attempts > 1:
        notes = [*notes, f"{row.attempts} attempts"]
    # An error is shown where it began, and not on each level that it passed through.
    if row.error and not any(it.error and row.error.endswith(it.error) for it in below):
        notes = [*notes, text.one_line(row.error)]
    return _Node(name, run.status(row.status), took, "  ".join(notes), row.error, tuple(below))


def _steps(run: StoredRun, frame: str, depth: int) -> list[_Node]:
    nodes: list[_Node] = []
    if depth >= len(_ROWS_BY_DEPTH):
        return []
    for step in run.steps_with_those_left(frame):
        notes, below = [], []
        if counts := run.counts(step):
            notes, below = [text.outcomes(counts)], _iterations(run, step, counts, depth)
        elif child := queries.iteration_at(run.database, f"{step.path}.0"):
            notes = [_child(run, child)] if child.child else []
            below = _steps(run, child.path, depth + 1)
        nodes.append(_node(run, step, text.one_line(step.name), notes, below))
    return nodes


def _iterations(run: StoredRun, step: StepRow, counts: dict[str, int], depth: int) -> list[_Node]:
    """Only the first failed item and the first unfinished one are opened, to keep it short.

    If there is neither, it is the first with steps in Python, which no file would tell of.
    """
    rows, nodes = run.sample(step, _ROWS_BY_DEPTH[depth]), []
    to_open = [row for row in rows if row.status not in ("success", "skipped")]
    to_open = to_open or [row for row in rows if queries.has_calls(run.database, row.path)]
    opened = {row.status == "failure": row for row in reversed(to_open)}.values()
    for row in rows:
        item = run.codec.unpack(row.key or row.item)
        notes = [_child(run, row)] if row.child else []
        notes += [] if item is None else [_value(item, 60)]
        below = _steps(run, row.path, depth + 1) if row in opened else []
        nodes.append(_node(run, row, f"item {row.position}", notes, below))
    if (rest := counts["started"] + counts["skipped"] - len(rows)) > 0:
        nodes.append(_Node(f"{rest:,} more"))
    return nodes


def _child(run: StoredRun, row: IterationRow) -> str:
    return text.printable(f"{text.one_line(row.child)} as {run.id}{row.path}")


def _value(value: Any, width: int) -> str:
    return text.one_line(repr(value) if isinstance(value, Table) else as_text(value), width)
