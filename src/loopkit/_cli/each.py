"""`run --each`: its options, and the table that they describe."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from loopkit._kernel.run import Options
from loopkit._language.errors import ActionError, suggest
from loopkit._language.table import Table
from loopkit._language.values import find_column
from loopkit._runtime.each import TABLE_STEP, over_table, quoted, read_step
from loopkit._runtime.request import Request
from loopkit._runtime.runtime import Runtime
from loopkit._store.records import stored_path

_FORMATS = {".xlsx": "xlsx", ".xlsm": "xlsx", ".xls": "xlsx", ".ods": "xlsx"}
_FORMATS |= dict.fromkeys((".jsonl", ".ndjson", ".json"), "json")
_READER_PARAMS = {
    "csv": ("encoding", "delimiter", "columns", "skip_rows", "all_rows"),
    "xlsx": ("sheet", "columns", "skip_rows", "all_rows"),
    "json": ("encoding",),
}
_LOOP_KEYS = ("parallel", "retries", "on_error", "key")


def _parallel(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value not in (None, "auto") and not (value and value.isdecimal() and int(value)):
        raise click.BadParameter("give a whole number, 1 or more, or auto.")
    return value


_OPTIONS: dict[str, dict[str, Any]] = {
    "-j --parallel": {"metavar": "N", "callback": _parallel, "help": "rows at once, or auto."},
    "--retries": {"type": click.IntRange(0), "metavar": "N", "help": "further attempts for a row."},
    "--on-error": {
        "type": click.Choice(["stop", "finish", "ignore"]),
        "help": "what a failed row does.",
    },
    "--key": {"metavar": "COLUMN", "help": "what a resume knows a row by."},
    "--encoding": {"metavar": "NAME", "help": "the file's encoding, such as cp1252."},
    "--delimiter": {"metavar": "CHAR", "help": "what separates the cells, or tab."},
    "--columns": {"metavar": "A,B", "help": "the names, for a table without a header."},
    "--skip-rows": {"type": click.IntRange(0), "metavar": "N", "help": "rows to ignore on top."},
    "--all-rows": {"is_flag": True, "default": None, "help": "keep totals and notes as rows."},
    "--sheet": {"metavar": "NAME", "help": "the sheet, by its name or position."},
}


def each_options(command: Callable[..., None]) -> Callable[..., None]:
    for names, traits in reversed(_OPTIONS.items()):
        traits = traits | {"help": f"With --each: {traits['help']}"}
        command = click.option(*names.split(), **traits)(command)
    return click.option(
        "--each",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="TABLE",
        help="Run once for each row of a CSV, xlsx or JSON Lines file.",
    )(command)


def take_options(options: dict[str, Any], table: Path | None) -> dict[str, Any]:
    """Take this module's options out of a command's. Refuses those that cannot apply."""
    names = [names.split()[-1][2:].replace("-", "_") for names in _OPTIONS]
    given = {name: value for name in names if (value := options.pop(name)) is not None}
    for name in given:
        option = "-j" if name == "parallel" else f"--{name.replace('_', '-')}"
        if table is None:
            raise click.UsageError(f"{option} needs --each TABLE.")
        if name not in (*_LOOP_KEYS, *_READER_PARAMS[_format(table)]):
            raise click.UsageError(f"{option} does not apply to a file such as {table.name}.")
    return given


def _format(table: Path) -> str:
    return _FORMATS.get(table.suffix.lower(), "csv")


def wrapper(table: Path, options: dict[str, Any], root: Path, runtime: Runtime) -> dict[str, Any]:
    params = {name: value for name, value in options.items() if name not in _LOOP_KEYS}
    params["filename"] = stored_path(table.parent.resolve() / table.name, root)
    if "columns" in params:
        params["columns"] = [name.strip() for name in params["columns"].split(",")]
    read = read_step(f"{_format(table)}.read", params)
    keys = {name: value for name, value in options.items() if name in _LOOP_KEYS}
    if "key" in keys:
        _check_key(keys["key"], asyncio.run(_peek(runtime, root, read)))
        keys["key"] = f"row[{quoted(keys['key'])}]"
    return over_table(read, keys)


async def _peek(runtime: Runtime, root: Path, read: dict[str, Any]) -> Any:
    """Return the table, or None. Nobody hears of it."""
    request = Request(root, {"steps": [read]}, is_unheard=True, options=Options(is_dry=True))
    return (await runtime._start(request).result()).steps[TABLE_STEP].data


def _check_key(key: str, rows: Any) -> None:
    """A table that cannot be read is left for the run to report."""
    columns = rows.columns if isinstance(rows, Table) else ()
    if isinstance(rows, list):
        columns = tuple({name: None for row in rows if isinstance(row, dict) for name in row})
    try:
        if columns and find_column(key, columns) is None:
            raise ActionError(f"the table has no column '{key}'.{suggest(key, columns)}")
    except ActionError as error:
        raise click.BadParameter(str(error), param_hint="--key") from None
