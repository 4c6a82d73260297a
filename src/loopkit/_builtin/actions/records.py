"""The actions that list and join what a run and its children recorded."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

import loopkit
from loopkit import ActionError, Table, Template
from loopkit._builtin.actions.files import matching_files
from loopkit._builtin.actions.tables import own_format
from loopkit._builtin.tables.csv_writer import with_all_columns
from loopkit._builtin.tables.formats import CSV_SUFFIXES
from loopkit._builtin.tables.output import save_table

_BLOCK = 2**16
_MOST_WARNINGS = 20
_LINES = ("", ".json", ".jsonl", ".ndjson")
_EVERYTHING = Template(("**",))


@loopkit.action("records.list", read_only=True)
def records_list(ctx: loopkit.Context, pattern: Template = _EVERYTHING) -> Table:
    """List the records of this run and its children that match a glob `pattern`.

    A child's records are under `CHILD/*/`. Each row has `path`, which any reading action takes,
    `size` in bytes, and the `run_id` of the run that wrote it.
    """
    _refuse_outside("pattern", str(pattern))
    folder = ctx.records_of(ctx.run_id)
    rows = (
        {
            "path": _name_of(ctx, folder / file),
            "size": status.st_size,
            "run_id": ctx.owner_of(folder / file),
        }
        for file, status in matching_files(folder, pattern)
    )
    return ctx.table(rows, ["path", "size", "run_id"])


def _check_merge(step: loopkit.StepCheck) -> None:
    loopkit.OutputFile.check(step)
    name = step.params.get("step")
    if isinstance(name, str) and name not in step.steps:
        known = f" Choose from: {', '.join(sorted(step.steps))}." if step.steps else ""
        step.refuse(f"there is no step '{name}' whose records could be merged.{known}", "step")


@loopkit.action("records.merge", check=_check_merge)
def records_merge(
    ctx: loopkit.Context,
    step: str,
    name: str,
    record: Template | None = None,
    filename: Template | None = None,
    escape_formulas: bool = True,
) -> dict[str, Any]:
    """Join the record `name` of each successful child of the loop `step`, in input order.

    The result goes to `record` or `filename`. Tables are joined by column name, and written as
    table.write does. Text and JSON are joined line by line. The data is
    `path` and the number of `files` joined. It fails if no child has the record.
    """
    _refuse_outside("name", name)
    output = ctx.output_file(record, filename)
    parts = _parts(ctx, step, name, output)
    source, target = (ctx.formats.suffix_of(it) for it in (name, output.name))
    are_lines = source in _LINES and (
        target in _LINES or (not source and target in (".csv", ".tsv"))
    )
    if are_lines and not any(it.lower().endswith(".gz") for it in (name, output.name)):
        files = _join_lines(parts, output)
    elif source:
        files = _join_tables(ctx, parts, output, escape_formulas)
    else:
        raise ActionError(
            f"records such as {name} are joined as lines of text, which cannot make {output.name}. "
            "Write them as tables, such as .csv.",
            retry=False,
        )
    return {"path": output.name, "files": files}


def _refuse_outside(param: str, path: str) -> None:
    if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
        raise ActionError(
            f"{param} '{path}' leads out of the records folder. Write it from that folder, "
            "without '..'.",
            retry=False,
        )


def _name_of(ctx: loopkit.Context, path: Path) -> str:
    return str(path).removeprefix(f"{ctx.project}/")


def _parts(
    ctx: loopkit.Context, step: str, name: str, output: loopkit.OutputFile
) -> Iterator[Path]:
    """Yield the record of each successful child that has it."""
    started = succeeded = children = without = 0
    for row in ctx.iterations(step):
        started += row["status"] != "skipped"
        succeeded += row["status"] == "success"
        # The first item of a batch has the child.
        if row["status"] != "success" or row["run_id"] is None:
            continue
        children += 1
        if (path := ctx.records_of(row["run_id"]) / name).is_file():
            yield path
        else:
            without += 1
    if succeeded and not children:
        raise ActionError(
            f"the loop '{step}' runs no child pipeline, so its items have no records of "
            "their own. Move its body into a pipeline, and name that with `pipeline`.",
            retry=False,
        )
    if children and without == children:
        raise ActionError(
            f"none of the {children:,} successful children of '{step}' wrote a record '{name}'. "
            "Give as `name` what their step has as `record`.",
            retry=False,
        )
    if started and not children:
        raise ActionError(
            f"no child of '{step}' succeeded, so there is no record '{name}' to merge.", retry=False
        )
    if not started and output.path.is_file() and output.path.stat().st_size:
        raise ActionError(
            f"'{step}' ran no child, so there is no record '{name}' to merge, and {output.name} is "
            "left as it is. If that is to be expected, give this step the `condition` "
            f"`steps.{step}.counts.succeeded > 0`.",
            retry=False,
        )
    if without:
        ctx.warn_once(
            f"{without:,} of the {children:,} successful children of '{step}' wrote no record "
            f"'{name}', and add nothing."
        )


def _join_lines(parts: Iterable[Path], output: loopkit.OutputFile) -> int:
    files = 0
    with output as temporary, temporary.open("wb") as joined:
        for part in parts:
            files += 1
            with part.open("rb") as stream:
                block, last = stream.read(_BLOCK).removeprefix(codecs.BOM_UTF8), b"\n"
                while block:
                    joined.write(block)
                    block, last = stream.read(_BLOCK), block
            if not last.endswith(b"\n"):
                joined.write(b"\n")
    return files


def _join_tables(
    ctx: loopkit.Context, parts: Iterable[Path], output: loopkit.OutputFile, escape_formulas: bool
) -> int:
    import pickle
    import tempfile

    files = length = 0
    columns: list[str] = []
    warnings: list[str] = []
    # The header is known only after the last part, so the rows wait in a file that has no name.
    with tempfile.TemporaryFile(dir=ctx.records) as waiting:
        for part in parts:
            files += 1
            file = ctx.formats.file(part, _name_of(ctx, part), warnings.append)
            if file.suffix in CSV_SUFFIXES:
                # Unless its guard is taken off, a formula would get a second one.
                options = {"trim": False, "unescape_formulas": escape_formulas, "all_rows": True}
                table = ctx.formats.read(file, **options)
            else:
                table = with_all_columns(ctx.formats.read(file))
            names = dict(zip(table.columns, _merged_names(table.columns, columns), strict=True))
            for row in table:
                pickle.dump({names[name]: cell for name, cell in row.items()}, waiting)
            length += len(table)
            del warnings[_MOST_WARNINGS:]

        def rows() -> Iterator[Any]:
            waiting.seek(0)
            return (pickle.load(waiting) for _ in range(length))

        format = ctx.formats.suffix_of(output.name) or own_format(
            ctx.formats, output.name, CSV_SUFFIXES
        )
        escapes = escape_formulas if format in CSV_SUFFIXES else None
        save_table(ctx, output, Table(rows, length=length, columns=columns), format, escapes)
    for warning in warnings:
        ctx.warn_once(warning)
    return files


def _merged_names(own: Sequence[str], merged: list[str]) -> list[str]:
    """Return the merged column for each of a part's own, and add those that are new to `merged`."""
    taken, known = set(own), set(merged)
    names = []
    for column in own:
        name: str | None = column
        if column not in known:
            name = loopkit.find_column(column, known - taken)
        if name is None:
            merged.append(name := column)
        taken.add(name)
        names.append(name)
    return names
