"""Prints a loop's result rows, or its items, one at a time."""

import json
import shlex
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from loopkit._builtin.tables.csv_writer import write_csv
from loopkit._cli.options import installed
from loopkit._display import text
from loopkit._language.errors import ActionError, PipelineError, suggest
from loopkit._language.values import as_text
from loopkit._runtime.export import check_target, export, files_read
from loopkit._runtime.request import stored_definitions
from loopkit._store.codec import RESULT_COLUMNS
from loopkit._store.history import StoredRun
from loopkit._store.rows import StepRow


def print_rows(run: StoredRun, path: str, name: str, status: str | None, as_json: bool) -> None:
    _, loops = _loops(run, path, name)
    rows = (row for loop in loops for row in run.iterations(loop, status))
    if as_json:
        _print_json(rows)
    else:
        _print_csv(rows, RESULT_COLUMNS, "For the text as it is, use --format jsonl.")


def write_table(run: StoredRun, path: str, name: str, status: str | None, target: Path) -> None:
    _loops(run, path, name)
    formats = installed(text.warn).formats
    root, _, _ = stored_definitions(json.loads(run.head.request), run.codec, run.folder.parents[1])
    check_target(target, formats, files_read(run.database, root))
    try:
        export(run, lambda: _loops(run, path, name)[1], target, formats, text.warn, status)
    except ActionError as error:
        text.say(str(error))
        sys.exit(1)


def print_items(run: StoredRun, path: str, name: str, status: str | None, as_json: bool) -> None:
    first, loops = _loops(run, path, name)
    if run.hides_items(first):
        raise PipelineError(
            f"'{name}' ran with record_values: false, so its items were not kept. To run those "
            f"that failed again, type: loopkit resume {run.id} --retry-failed"
        )
    if any(run.holds_secret_items(loop, status) for loop in _loops(run, path, name)[1]):
        raise PipelineError(
            f"items of '{name}' hold a secret, which was not kept, so they would come back with "
            f"*** in them. To run those that failed again, type: loopkit resume {run.id} "
            "--retry-failed"
        )
    items = (_as_row(row["item"]) for loop in loops for row in run.iterations(loop, status))
    if as_json:
        _print_json(items)
    else:
        _print_table(items, [_as_row(row["item"]) for row in islice(run.iterations(first), 1)])


def _print_table(items: Iterable[dict[Any, Any]], examples: list[dict[Any, Any]]) -> None:
    """Without items, the header is that of the examples."""
    # The header needs a pass of its own, and a live run would differ in a second one.
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
        columns, is_exact = dict[str, Any](), True
        for item in items:
            cells = {as_text(column): as_text(cell) for column, cell in item.items()}
            is_exact = is_exact and item == cells
            columns.update(cells)
            spool.write(f"{json.dumps(cells)}\n")
        spool.seek(0)
        header = columns or [name for example in examples for name in example]
        _print_csv(map(json.loads, spool), header, "--each takes it off again.")
    if not is_exact:
        text.warn(
            "--each reads a CSV file as text, and these items hold more than that. To keep them "
            "as they are, use --format jsonl."
        )


def _as_row(item: Any) -> dict[Any, Any]:
    return item if isinstance(item, dict) else {"item": item}


def _print_json(rows: Iterable[Any]) -> None:
    sys.stdout.writelines(f"{text.json_line(row)}\n" for row in rows)


def _print_csv(rows: Iterable[dict[str, Any]], columns: Iterable[str], advice: str) -> None:
    if sys.stdout.isatty():
        rows = ({name: text.printable(as_text(it)) for name, it in row.items()} for row in rows)
    if write_csv(sys.stdout, rows, list(columns)):
        text.warn(f"text that a spreadsheet would run as a formula has a ' in front. {advice}")


def _loops(run: StoredRun, path: str, name: str) -> tuple[StepRow, Iterator[StepRow]]:
    """Return the first run of a loop step, and all of them. Raises `PipelineError` for none."""
    loops = (step for step in run.steps_named(path, name) if step.counts)
    if first := next(loops, None):
        return first, chain([first], loops)
    frame, names = run.frame_with(path, name), run.loop_names(path)
    hint = suggest(name, set(names) - {name}) or " No loop has started in it."
    if frame is None:
        raise PipelineError(f"the run {run.id}{path} has no step '{name}'.{hint}")
    if (owner := run.owner(frame)) != path:
        command = f"loopkit show {run.id}{owner} --step {shlex.quote(name)}"
        raise PipelineError(f"'{name}' is a step of a child. Name the child, as in: {command}")
    raise PipelineError(f"'{name}' has no rows, as it is not a loop or did not start.{hint}")
