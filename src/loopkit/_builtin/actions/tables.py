"""The actions that read and write tables: CSV, workbooks and JSON."""

from typing import Any

import loopkit
from loopkit import Table, Template
from loopkit._builtin.tables.csv_writer import columns_of
from loopkit._builtin.tables.json_reader import LINES_SUFFIXES, read_json, read_json_lines
from loopkit._builtin.tables.options import TAB_SPELLINGS, check_options, require_usable
from loopkit._builtin.tables.output import open_text, save_csv
from loopkit._builtin.tables.text_file import TextFile, read_bytes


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
    from loopkit._builtin.tables.csv_reader import read_csv

    require_usable(delimiter=delimiter, encoding=encoding, columns=columns, skip_rows=skip_rows)
    table = read_csv(
        TextFile(ctx.path(filename), str(filename), encoding),
        ctx.warn_once,
        delimiter="\t" if delimiter in TAB_SPELLINGS else delimiter,
        columns=columns,
        skip_rows=skip_rows,
        trim=trim,
        unescape_formulas=unescape_formulas,
        all_rows=all_rows,
    )
    if not table.columns:
        ctx.warn_once(f"{filename}: the file is empty, without even a header.")
    return table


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
    from loopkit._builtin.tables.workbook import read_workbook

    require_usable(columns=columns, skip_rows=skip_rows)
    content = read_bytes(ctx.path(filename), str(filename))
    return read_workbook(content, str(filename), sheet, ctx.warn_once, columns, skip_rows, all_rows)


@loopkit.action("json.read", read_only=True, reread=True, check=check_options)
def json_read(ctx: loopkit.Context, filename: Template, encoding: str = "utf-8") -> Any:
    """Read a JSON file as a value, or a JSON Lines file as a table.

    A name that ends in `.jsonl` or `.ndjson` means one row on each line. Every line is checked
    first, and the rows are then streamed. Numbers keep all their digits.
    """
    require_usable(encoding=encoding)
    path = ctx.path(filename)
    file = TextFile(path, str(filename), encoding)
    return read_json_lines(file) if path.suffix.lower() in LINES_SUFFIXES else read_json(file)


@loopkit.action("csv.write", check=loopkit.OutputFile.check)
def csv_write(
    ctx: loopkit.Context,
    rows: Table,
    record: Template | None = None,
    filename: Template | None = None,
    escape_formulas: bool = True,
) -> dict[str, Any]:
    """Write rows as a CSV file, to `record` or `filename`.

    The header has every column that any row has. Text that a spreadsheet would run gets a `'` in
    front, unless `escape_formulas` is false. The data is `path` and the number of `rows`.
    """
    output = ctx.output_file(record, filename)
    count = save_csv(ctx, output, rows, columns_of(rows), escape_formulas)
    return {"path": output.name, "rows": count}


@loopkit.action("json.write", check=loopkit.OutputFile.check)
def json_write(
    ctx: loopkit.Context,
    rows: Table,
    record: Template | None = None,
    filename: Template | None = None,
) -> dict[str, Any]:
    """Write rows as a JSON array, to `record` or `filename`.

    A name that ends in `.jsonl` or `.ndjson` gets one row on each line instead. The data is `path`
    and the number of `rows`.
    """
    output = ctx.output_file(record, filename)
    as_lines = output.path.suffix.lower() in LINES_SUFFIXES
    count = 0
    with open_text(output) as stream:
        for count, row in enumerate(rows, 1):
            # On its own, a row that is text or null would not be spelt as JSON.
            text = loopkit.as_text([row])[1:-1]
            stream.write(f"{text}\n" if as_lines else f"{',' if count > 1 else '['}\n  {text}")
        if not as_lines:
            stream.write("\n]\n" if count else "[]\n")
    return {"path": output.name, "rows": count}
