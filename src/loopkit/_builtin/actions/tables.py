"""The actions that read and write tables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import loopkit
from loopkit import ActionError, Table, TableFile, Template
from loopkit._builtin.tables import formats
from loopkit._builtin.tables.csv_writer import with_all_columns
from loopkit._builtin.tables.options import check_options
from loopkit._builtin.tables.output import check_table_write, save_table, written_name


def _file(ctx: loopkit.Context, filename: Template, format: str | None = None) -> TableFile:
    return ctx.formats.file(ctx.path(filename), str(filename), ctx.warn_once, format)


@loopkit.action("table.read", read_only=True, reread=True, check=check_options)
def table_read(
    ctx: loopkit.Context,
    filename: Template,
    format: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | int | None = None,
    columns: list[str] | None = None,
    skip_rows: int | None = None,
    all_rows: bool | None = None,
) -> Table:
    """Read a table, in the format that the suffix of `filename` names.

    That is `.csv`, `.tsv`, `.jsonl` or `.json`, each also with `.gz`; `.xlsx`; `.parquet`; or a
    plugin's. Any other file is read as CSV, unless `format` gives the suffix. The other params are
    those of csv.read and xlsx.read, and are refused for a format that has no use for them.
    """
    return ctx.formats.read(
        _file(ctx, filename, format),
        encoding=encoding,
        delimiter=delimiter,
        sheet=sheet,
        columns=columns,
        skip_rows=skip_rows,
        all_rows=all_rows,
    )


@loopkit.action("csv.read", read_only=True, reread=True, check=check_options)
def csv_read(
    ctx: loopkit.Context,
    filename: Template,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    columns: list[str] | None = None,
    skip_rows: int = 0,
    trim: bool = True,
    unescape_formulas: bool = True,
    all_rows: bool = False,
) -> Table:
    """Read a CSV file as a table of text.

    The whole file is checked first, and its rows are then streamed. The separator (comma,
    semicolon, tab or bar) and the header are found unless you give `delimiter`, or `columns` for
    a file that has no header. `skip_rows` leaves out that many lines at the top, and
    `trim: false` keeps the spaces round each cell. Notes and a total at the end are left out,
    unless `all_rows` is true. The `'` that `csv.write` puts before a formula is taken off,
    unless `unescape_formulas` is false.
    """
    return formats.read_delimited(
        _file(ctx, filename),
        delimiter,
        encoding,
        columns,
        skip_rows,
        trim,
        unescape_formulas,
        all_rows,
    )


@loopkit.action("xlsx.read", read_only=True, reread=True, check=check_options)
def xlsx_read(
    ctx: loopkit.Context,
    filename: Template,
    sheet: str | int | None = None,
    columns: list[str] | None = None,
    skip_rows: int = 0,
    all_rows: bool = False,
) -> Table:
    """Read one sheet of a workbook as a table.

    `sheet` is a name, or a position from 1; the default is the first visible sheet that is not
    empty. Numbers, dates and booleans keep their types. A cell that holds an error fails the step.
    `columns`, `skip_rows` and `all_rows` are as for csv.read.
    """
    return formats.read_sheet(_file(ctx, filename), sheet, columns, skip_rows, all_rows)


@loopkit.action("json.read", read_only=True, reread=True, check=check_options)
def json_read(ctx: loopkit.Context, filename: Template, encoding: str = "utf-8") -> Any:
    """Read a JSON file as a value, or a JSON Lines file as a table.

    A name that ends in `.jsonl` or `.ndjson` means one row on each line. Every line is checked
    first, and the rows are then streamed. Numbers keep all their digits.
    """
    return formats.read_value(_file(ctx, filename), encoding)


@loopkit.action("table.write", check=check_table_write)
def table_write(
    ctx: loopkit.Context,
    rows: Table,
    record: Template | None = None,
    filename: Template | None = None,
    format: str | None = None,
    escape_formulas: bool | None = None,
) -> dict[str, Any]:
    """Write rows to `record` or `filename`, in the format that its suffix names.

    The formats are those of table.read, and `format` stands for the suffix. Types are kept where
    the format has them. `escape_formulas` is as for csv.write. The data is `path` and the number
    of `rows`.
    """
    output, table = ctx.output_file(record, filename), with_all_columns(rows)
    save_table(ctx, output, table, format, escape_formulas)
    return {"path": output.name, "rows": len(table)}


def own_format(known: loopkit.Formats, name: str, own: Sequence[str]) -> str:
    """Return which of `own` suffixes a name has, or else the first. Refuses another format's."""
    suffix = known.suffix_of(name) or own[0] + ".gz" * name.lower().endswith(".gz")
    if suffix not in own:
        raise ActionError(
            f"{name} has the suffix of another format. Name it {own[0]}, or write it with "
            "table.write.",
            retry=False,
        )
    return suffix


def _check_own_format(own: Sequence[str], step: loopkit.StepCheck) -> None:
    if written := written_name(step):
        try:
            own_format(step.formats, written[1], own)
        except ActionError as error:
            step.refuse(str(error), written[0])


@loopkit.action("csv.write", check=partial(_check_own_format, formats.CSV_SUFFIXES))
def csv_write(
    ctx: loopkit.Context,
    rows: Table,
    record: Template | None = None,
    filename: Template | None = None,
    escape_formulas: bool = True,
) -> dict[str, Any]:
    """Write rows as a CSV file, to `record` or `filename`.

    The header has every column that any row has. Text that a spreadsheet would run gets a `'` in
    front, unless `escape_formulas` is false. A name that ends in `.gz` is compressed, and the
    suffix of another format is refused. The data is `path` and the number of `rows`.
    """
    output = ctx.output_file(record, filename)
    format, table = (
        own_format(ctx.formats, output.name, formats.CSV_SUFFIXES),
        with_all_columns(rows),
    )
    save_table(ctx, output, table, format, escape_formulas)
    return {"path": output.name, "rows": len(table)}


@loopkit.action("json.write", check=partial(_check_own_format, formats.JSON_SUFFIXES))
def json_write(
    ctx: loopkit.Context,
    rows: Table,
    record: Template | None = None,
    filename: Template | None = None,
) -> dict[str, Any]:
    """Write rows as a JSON array, to `record` or `filename`.

    A name that ends in `.jsonl` or `.ndjson` gets one row on each line instead, and one that ends
    in `.gz` is compressed. The data is `path` and the number of `rows`.
    """
    output = ctx.output_file(record, filename)
    format = own_format(ctx.formats, output.name, formats.JSON_SUFFIXES)
    with output as temporary:
        count = formats.write_json(
            ctx.formats.file(temporary, output.name, ctx.warn_once, format), rows
        )
    return {"path": output.name, "rows": count}
