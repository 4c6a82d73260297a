"""The built-in formats. Each imports its library only when it is used."""

from typing import Any

import loopkit
from loopkit import Format, Table, TableFile
from loopkit._builtin.tables.csv_writer import write_csv
from loopkit._builtin.tables.json_reader import read_json, read_json_lines
from loopkit._builtin.tables.options import TAB_SPELLINGS, require_usable
from loopkit._builtin.tables.output import text_writer
from loopkit._builtin.tables.text_file import TextFile, content_error, read_bytes

CSV_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
JSON_SUFFIXES = (".json", ".json.gz", *LINES_SUFFIXES)


@loopkit.hookimpl
def loopkit_formats() -> dict[str, Format]:
    return {
        **dict.fromkeys(CSV_SUFFIXES, Format(read_delimited, write_delimited)),
        **dict.fromkeys(JSON_SUFFIXES, Format(_read_rows, write_json)),
        ".xlsx": Format(read_sheet, _write_sheet),
        **dict.fromkeys((".xlsm", ".xls", ".ods"), Format(read_sheet)),
        ".parquet": Format(_read_parquet, _write_parquet),
    }


def read_delimited(
    file: TableFile,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    columns: list[str] | None = None,
    skip_rows: int = 0,
    trim: bool = True,
    unescape_formulas: bool = True,
    all_rows: bool = False,
) -> Table:
    from loopkit._builtin.tables.csv_reader import read_csv

    require_usable(delimiter=delimiter, encoding=encoding, columns=columns, skip_rows=skip_rows)
    table = read_csv(
        TextFile(file.path, file.name, encoding, file.suffix),
        file.warn,
        delimiter="\t" if delimiter in TAB_SPELLINGS else delimiter,
        columns=columns,
        skip_rows=skip_rows,
        trim=trim,
        unescape_formulas=unescape_formulas,
        all_rows=all_rows,
    )
    if not table.columns:
        file.warn(f"{file.name}: the file is empty, without even a header.")
    return table


def write_delimited(file: TableFile, rows: Table, escape_formulas: bool = True) -> None:
    separator = "\t" if file.suffix.startswith(".tsv") else ","
    with text_writer(file) as stream:
        escaped = write_csv(
            stream, rows, rows.columns, separator=separator, escape_formulas=escape_formulas
        )
    if escaped:
        file.warn(
            "text that a spreadsheet would run as a formula was written with a ' in front. For "
            "the text as it is, write .xlsx or .jsonl, or give the step `escape_formulas: false`."
        )


def read_value(file: TableFile, encoding: str = "utf-8") -> Any:
    """Return a JSON file's value, or the rows of JSON Lines."""
    require_usable(encoding=encoding)
    text = TextFile(file.path, file.name, encoding, file.suffix)
    return read_json_lines(text) if file.suffix in LINES_SUFFIXES else read_json(text)


def _read_rows(file: TableFile, encoding: str = "utf-8") -> Table:
    rows = read_value(file, encoding)
    if isinstance(rows, Table):
        return rows
    if not isinstance(rows, list):
        raise content_error(
            file.name, "this is not a list of rows. For any other value, use json.read."
        )
    columns = {name: None for row in rows if isinstance(row, dict) for name in row}
    return Table(lambda: rows, length=len(rows), columns=[*columns])


def write_json(file: TableFile, rows: Table) -> int:
    as_lines, count = file.suffix in LINES_SUFFIXES, 0
    with text_writer(file) as stream:
        for count, row in enumerate(rows, 1):
            # On its own, a row that is text or null would not be spelt as JSON.
            text = loopkit.as_text([row])[1:-1]
            stream.write(f"{text}\n" if as_lines else f"{',' if count > 1 else '['}\n  {text}")
        if not as_lines:
            stream.write("\n]\n" if count else "[]\n")
    return count


def read_sheet(
    file: TableFile,
    sheet: str | int | None = None,
    columns: list[str] | None = None,
    skip_rows: int = 0,
    all_rows: bool = False,
) -> Table:
    from loopkit._builtin.tables.workbook import read_workbook

    require_usable(columns=columns, skip_rows=skip_rows)
    content = read_bytes(file.path, file.name)
    return read_workbook(content, file.name, sheet, file.warn, columns, skip_rows, all_rows)


def _write_sheet(file: TableFile, rows: Table) -> None:
    from loopkit._builtin.tables.workbook_writer import write_workbook

    write_workbook(file, rows)


def _read_parquet(file: TableFile) -> Table:
    _require_pyarrow(file)
    from loopkit._builtin.tables.parquet_reader import read_parquet

    return read_parquet(file)


def _write_parquet(file: TableFile, rows: Table) -> None:
    _require_pyarrow(file)
    from loopkit._builtin.tables.parquet_writer import write_parquet

    write_parquet(file, rows)


def _require_pyarrow(file: TableFile) -> None:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError:
        raise content_error(
            file.name,
            "Parquet needs loopkit's extra `parquet`. Install that, or just: pip install pyarrow",
        ) from None
