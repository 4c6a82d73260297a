"""What is particular to PostgreSQL, through psycopg 3: streaming, cancelling, and its types."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any

import psycopg
import sqlalchemy
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format, TransactionStatus
from psycopg.types.multirange import MultirangeInfo
from psycopg.types.numeric import Int4
from psycopg.types.range import RangeInfo
from psycopg.types.string import TextLoader

from loopkit import as_text
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import Statement
from loopkit._builtin.sql.session import ROWS_PER_FETCH, Column, Rows, Session
from loopkit._builtin.sql.syntax import POSTGRESQL

_CANCEL_SECONDS = 2
_READ_AS_TEXT = ("uuid", "time", "timetz", "interval", "inet", "cidr", "record")
_INT4 = range(-(2**31), 2**31)
_ADVICE = {
    r"could not determine data type of parameter": "Give the value a type: {{ value }}::text.",
    r'syntax error at or near "\$\d|there is no parameter \$\d|bind message supplies': (
        "A value cannot stand there. For a name, add | identifier; for a typed value, write "
        "{{ value }}::date. CREATE, ALTER and SET take no other values, but for | trusted ones."
    ),
}
_COLUMNS = """
    select attrelid::regclass::text as relation, attname as name, typcategory::text as category,
           coalesce(nullif(typbasetype, 0), atttypid) = any('{json,jsonb}'::regtype[]) as is_json
    from pg_attribute join pg_type on pg_type.oid = atttypid
    where attrelid = coalesce(to_regclass($1), to_regclass($2)) and attnum > 0 and not attisdropped
    order by attnum
"""


class PostgresSession(Session):
    syntax = POSTGRESQL

    @staticmethod
    def engine(address: Address, **options: Any) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            sqlalchemy.make_url(str(address.url)).set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            use_native_hstore=False,
            # With RawCursor, text goes to the server as it is: $1 is a value, and % is just a sign.
            paramstyle="numeric_dollar",
            connect_args={
                "cursor_factory": psycopg.RawCursor,
                # A prepared statement fails once another step has altered its table.
                "prepare_threshold": None,
                "client_encoding": "utf8",
                "fallback_application_name": "loopkit",
            },
            **options,
        )
        sqlalchemy.event.listen(engine, "connect", _set_up)
        return engine

    @staticmethod
    def explain(error: BaseException) -> str | None:
        if not isinstance(error, psycopg.Error):
            return None
        said = (error.diag.message_primary or str(error), error.diag.message_detail)
        advice = (text for pattern, text in _ADVICE.items() if re.match(pattern, str(said[0])))
        sentences = filter(None, [*said, next(advice, error.diag.message_hint)])
        return " ".join(" ".join(text.split()).rstrip(".?") + "." for text in sentences)

    @property
    def in_transaction(self) -> bool:
        return bool(self._driver.info.transaction_status != TransactionStatus.IDLE)

    def interrupt(self) -> None:
        with suppress(psycopg.Error):  # The server is out of reach, so nothing more can be done.
            self._driver.cancel_safe(timeout=_CANCEL_SECONDS)

    def columns_of(self, name: Sequence[str]) -> tuple[str, list[Column]] | None:
        exact = ".".join('"' + part.replace('"', '""') + '"' for part in name)
        found = self.send(_COLUMNS, (exact, exact.lower())).all()
        columns = [_column(row.name, row.category, row.is_json) for row in found]
        return (found[0].relation, columns) if found else None

    def _begin(self) -> None:
        self.send("begin")

    def _begin_reading(self) -> None:
        self.send("begin read only")

    def _command(self, statement: Statement) -> None:
        self._change_rows(statement)

    def _change_rows(self, statement: Statement) -> int:
        with self.send(statement.text, tuple(map(_adapt, statement.values))) as result:
            return result.rowcount

    def _rows(self, statement: Statement) -> Rows:
        # A server-side cursor would take only a plain SELECT, and give it a worse plan.
        self._heed_stop()
        size = ROWS_PER_FETCH if psycopg.capabilities.has_stream_chunked() else 1
        values = tuple(map(_adapt, statement.values))
        with (
            self._driver.cursor() as cursor,
            closing(cursor.stream(statement.text, values, size=size)) as stream,
        ):
            try:
                rows = list(islice(stream, 1))
            except psycopg.ProgrammingError as error:
                if error.sqlstate or "didn't produce a result" not in str(error):
                    raise
                rows = []
            # A stream without rows tells nothing of its columns, but the server still knows them.
            result = cursor.pgresult if rows else self._driver.pgconn.describe_prepared(b"")
            yield [result.fname(number).decode() for number in range(result.nfields)]
            while rows:
                yield from rows
                self._heed_stop()
                rows = list(islice(stream, ROWS_PER_FETCH))


class _MomentLoader(Loader):
    """Gives text for what Python has no date for, such as `infinity`."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, Format.TEXT) or TextLoader
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> Any:
        try:
            return self._load(data)
        except psycopg.DataError:
            return bytes(data).decode()


def _set_up(driver: psycopg.Connection[Any], _: object) -> None:
    for kind in psycopg.adapters.types:
        if kind.name in _READ_AS_TEXT or isinstance(kind, RangeInfo | MultirangeInfo):
            driver.adapters.register_loader(kind.oid, TextLoader)
    for name in ("date", "timestamp", "timestamptz"):
        driver.adapters.register_loader(name, _MomentLoader)
    # The scanner counts on the first, and psycopg on the second.
    driver.execute("set standard_conforming_strings = on; set datestyle = iso")
    driver.commit()


def _adapt(value: Any) -> Any:
    if type(value) is int and value in _INT4:
        return Int4(value)  # As a literal is. psycopg's smallint would overflow in 200 * 200.
    if value is None or isinstance(value, str | bytes | int | float | Decimal | date):
        return value
    if isinstance(value, Sequence) and not _holds_mapping(value):
        return _array(value)
    return as_text(value)


def _holds_mapping(value: Any) -> bool:
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return any(map(_holds_mapping, value)) if is_list else isinstance(value, Mapping)


def _array(cells: Sequence[Any]) -> list[Any]:
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds <= {list, tuple}:
        return [cell and _array(cell) for cell in cells]
    if len(kinds) == 1 and dict not in kinds:
        return list(cells)
    # psycopg takes no list of mixed types. As text, the server reads it as the place needs.
    return [None if cell is None else as_text(cell) for cell in cells]


def _column(name: str, category: str, is_json: bool) -> Column:
    def adapt(cell: Any) -> Any:
        if cell is None or (cell == "" and category != "S"):
            return None
        if is_json:
            return cell if isinstance(cell, str) else as_text([cell])[1:-1]
        if isinstance(cell, list | tuple):
            return _array(cell) if category == "A" else as_text(cell)
        # SQLite and spreadsheets give 1 and 0 for a boolean, which the server reads only as text.
        return as_text(cell) if category in "BS" else _adapt(cell)

    return Column(name, adapt)
