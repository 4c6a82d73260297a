"""The built-in actions: a plugin like any other, found through its entry point."""

# ruff: noqa: F401
from loopkit._builtin.actions.basics import echo, fail, inline_table, run_pipeline, set_vars, sleep
from loopkit._builtin.actions.files import file_read, file_write, files_by_date, files_list
from loopkit._builtin.actions.records import records_list, records_merge
from loopkit._builtin.actions.tables import (
    csv_read,
    csv_write,
    json_read,
    json_write,
    table_read,
    table_write,
    xlsx_read,
)
from loopkit._builtin.loops.dates import loop_dates
from loopkit._builtin.loops.range import loop_range
from loopkit._builtin.loops.rows import loop_rows
from loopkit._builtin.loops.trigger import trigger
from loopkit._builtin.python.action import python_call
from loopkit._builtin.shell.action import shell_run
from loopkit._builtin.sql.actions import execute, export, insert, query
from loopkit._builtin.tables.formats import loopkit_formats
