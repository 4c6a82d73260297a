"""`sql.query`, `sql.export`, `sql.execute` and `sql.insert`, for SQLite and PostgreSQL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import loopkit
from loopkit import ActionError, Table, Template
from loopkit._builtin.sql import scanner
from loopkit._builtin.sql.address import Address, locate, possible_syntaxes
from loopkit._builtin.sql.script import writes_file
from loopkit._builtin.tables.output import check_table_write, save_table

if TYPE_CHECKING:
    from loopkit._builtin.sql.pools import ConnectionPools
    from loopkit._builtin.sql.session import Session

_Result = TypeVar("_Result")
_READING_VERBS = scanner.SELECTING_VERBS | {"explain", "show", "set", "pragma"}
_EMPTY = Address(read_only=True, is_default=True)


def _check(step: loopkit.StepCheck) -> None:
    try:
        syntaxes = possible_syntaxes(step.params.get("database"), step.databases)
    except ActionError as error:
        step.refuse(str(error), "database")
        syntaxes = possible_syntaxes(..., ())
    if isinstance(query := step.params.get("query"), Template):
        problems = []
        for syntax in syntaxes:
            try:
                scanner.check(query, syntax)
            except ActionError as error:
                problems.append(str(error))
        # Only the run knows which kind of database a name stands for, and it looks again.
        if len(problems) == len(syntaxes):
            step.refuse(problems[0], "query")


@loopkit.action("sql.query", read_only=True, check=_check)
async def query(ctx: loopkit.Context, query: Template, database: Template | None = None) -> Table:
    """Run a query, and return its rows as a table.

    Each `{{ }}` value in `query` is a bound parameter, or a quoted name with `| identifier`.
    `database` is a name from `[databases]`, a URL or an SQLite file; the default is the run's own,
    which starts empty and is kept for a resume. The rows are read to their end, and kept on disk.
    """
    return await _rows(ctx, query, database, ctx.table)


def _check_export(step: loopkit.StepCheck) -> None:
    _check(step)
    check_table_write(step)


@loopkit.action("sql.export", check=_check_export)
async def export(
    ctx: loopkit.Context,
    query: Template,
    database: Template | None = None,
    record: Template | None = None,
    filename: Template | None = None,
    format: str | None = None,
    escape_formulas: bool | None = None,
) -> dict[str, Any]:
    """Run a query, and write its rows to `record` or `filename`.

    It is sql.query and table.write in one step, so `creates` spares the query too, and the
    journal gets no rows. The data is `path` and the number of `rows`.
    """
    output = ctx.output_file(record, filename)
    rows = await _rows(ctx, query, database, partial(ctx.table, temporary=True))
    await loopkit.to_thread(save_table, ctx, output, rows, format, escape_formulas)
    return {"path": output.name, "rows": len(rows)}


async def _rows(
    ctx: loopkit.Context, query: Template, database: Template | None, spool: Callable[..., Table]
) -> Table:
    address, label = locate(ctx, database)
    statements = await loopkit.to_thread(scanner.statements_of, query, address.syntax)
    if not statements:
        raise ActionError("the query is empty. Write an SQL statement.", retry=False)
    writes = any(statement.verb not in _READING_VERBS for statement in statements)
    if ctx.dry_run:
        _refuse_writes(statements)
        address = address._replace(read_only=True)
    else:
        writes = writes or any(map(writes_file, statements))
    if address.file and not writes and not address.file.exists():
        # Reading must not leave an empty file behind, as opening it would.
        address, label = _EMPTY, f"{label} (there is no such file)"
    elif address.is_default and not ctx.dry_run and not writes:
        changes_settings = any(statement.sets_pragma for statement in statements)
        if not changes_settings and (await _pools(ctx)).default_file(ctx).is_blank:
            address = _EMPTY

    def work(session: "Session") -> Table:
        return session.query(statements, spool, writes=writes, dry_run=ctx.dry_run)

    return await _run(ctx, address, label, work, writes)


@loopkit.action("sql.execute", check=_check)
async def execute(
    ctx: loopkit.Context, query: Template, database: Template | None = None
) -> dict[str, int]:
    """Run one or more statements, as one transaction.

    `query` and `database` are as for `sql.query`. The data is `rowcount`: the number of rows that
    were inserted, updated or deleted.
    """
    address, label = locate(ctx, database)
    statements = await loopkit.to_thread(scanner.statements_of, query, address.syntax)
    return {"rowcount": await _run(ctx, address, label, lambda it: it.execute(statements))}


@loopkit.action("sql.insert", check=_check)
async def insert(
    ctx: loopkit.Context,
    table: str,
    rows: Table,
    database: Template | None = None,
    upsert_on: list[str] | str | None = None,
) -> dict[str, int]:
    """Put rows into a table that exists: all of them, or none.

    With `upsert_on`, the columns of a unique key, a row whose key is there already updates that
    row. The data is `rowcount`: the number of rows that were inserted or updated.
    """
    key = [upsert_on] if isinstance(upsert_on, str) else upsert_on or []

    def work(session: "Session") -> int:
        from loopkit._builtin.sql.insert import insert_rows

        return insert_rows(session, table, rows, key)

    return {"rowcount": await _run(ctx, *locate(ctx, database), work)}


def _refuse_writes(statements: Sequence[scanner.Statement]) -> None:
    for statement in statements:
        if statement.verb not in _READING_VERBS:
            raise ActionError(
                f"a dry run lets sql.query only read, and this one has {statement.verb.upper()}. "
                "Use sql.execute for it, which a dry run lists and leaves out.",
                retry=False,
            )


async def _run(
    ctx: loopkit.Context,
    address: Address,
    label: str,
    work: "Callable[[Session], _Result]",
    writes: bool = True,
) -> _Result:
    pools = await _pools(ctx)
    if address.is_default and not address.read_only and not ctx.dry_run:
        file = pools.default_file(ctx)
        address = address._replace(file=file.path)
        work = partial(file.run, work, writes=writes, always_reruns=ctx.always_reruns)
    return await pools.run(address, work, writes=writes, label=label, warn=ctx.warn_once)


async def _pools(ctx: loopkit.Context) -> "ConnectionPools":
    from loopkit._builtin.sql.pools import ConnectionPools

    return await ctx.resource(ConnectionPools)
