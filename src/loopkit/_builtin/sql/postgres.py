"""What is particular to PostgreSQL, through psycopg 3: streaming, cancelling and resetting."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import psycopg
import sqlalchemy
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from sqlalchemy.exc import DisconnectionError

from loopkit._builtin.sql import postgres_types
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import ROW_CHANGING_VERBS, Statement
from loopkit._builtin.sql.session import ROWS_PER_FETCH, Rows, Session
from loopkit._builtin.sql.syntax import POSTGRESQL
from loopkit._builtin.sql.values import Adapter, Column, refusal

_CANCEL_SECONDS = 2
# The scanner counts on the first, and psycopg on the others.
_SETTINGS = "set standard_conforming_strings = on; set datestyle = iso; set extra_float_digits = 3"
# Text that the server could misread as a date, a time or a number. An ISO date is not such text.
_DOUBTFUL = re.compile(r"(?s)\d{6}\Z|(?!\d{4}-\d\d-\d\d\Z).*?\d(?:[:,]|\W{1,3}\w{1,9}\W{1,3})\d")
_CAST = re.compile(r"(?i)\$(\d+)\s+(?:::|as\b)\s*(\w+)")
_ADVICE = {
    r"could not determine data type of parameter": "Give the value a type: {{ value }}::text.",
    r'syntax error at or near "\$\d|there is no parameter \$\d|bind message supplies': (
        "A value cannot stand there. For a name, add | identifier; for a typed value, write "
        "{{ value }}::date. CREATE, ALTER and SET take no other values, but for | trusted ones."
    ),
}
_COLUMNS = """
    select attrelid::regclass::text, attname, atttypid, atttypmod from pg_catalog.pg_attribute
    where attrelid = coalesce(to_regclass($1), to_regclass($2)) and attnum > 0 and not attisdropped
    order by attnum
"""
# COPY passes over rules, overrides an identity, and calls triggers at other times.
_IS_PLAIN_TABLE = """
    select bool_and(
        relkind in ('r', 'p') and not relhasrules and not relrowsecurity
        and not exists (
            select from pg_catalog.pg_trigger where tgrelid = class.oid and not tgisinternal)
        and not exists (
            select from pg_catalog.pg_attribute where attrelid = class.oid and attidentity = 'a'))
    from pg_catalog.pg_class as class where class.oid = $1::text::regclass
        or class.oid in (select relid from pg_catalog.pg_partition_tree($1::text::regclass))
"""
_TYPE = """
    select typbasetype, typtypmod, typcategory::text, coalesce(rngsubtype, typelem)
    from pg_catalog.pg_type left join pg_catalog.pg_range on rngtypid = oid where oid = $1::oid
"""


class PostgresSession(Session):
    syntax = POSTGRESQL

    @staticmethod
    def engine(address: Address, **options: Any) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(
            sqlalchemy.make_url(str(address.url)).set(drivername="postgresql+psycopg"),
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
        sqlalchemy.event.listen(engine, "connect", lambda it, _: postgres_types.set_loaders(it))
        sqlalchemy.event.listen(engine, "checkout", _set_up)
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
        found = self._driver.execute(_COLUMNS, (exact, exact.lower())).fetchall()
        columns = [
            Column(column, self._adapter(oid, modifier), postgres_types.reads_text(oid))
            for _, column, oid, modifier in found
        ]
        return (found[0][0], columns) if found else None

    def can_copy(self, table: str) -> bool:
        return bool(self.send(_IS_PLAIN_TABLE, (table,)).scalar())

    def copy(self, target: str, rows: Iterable[Sequence[Any]]) -> bool:
        self._raise_if_stopped()
        try:
            with self._driver.cursor() as cursor, cursor.copy(f"copy {target} from stdin") as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.OperationalError:
            raise
        except (psycopg.Error, UnicodeError):
            return False
        return True

    def reset(self) -> None:
        self._driver.rollback()
        self._driver.execute("discard all")

    def _begin(self, mode: str, writes: bool) -> None:
        self.send(f"begin {mode}")

    def _leaves_state(self, statement: Statement) -> bool:
        # DISCARD ALL leaves a library loaded, the seed set, and a setting of the user's own empty.
        is_call = not {"set_config", "setseed"}.isdisjoint(statement.words)
        return is_call or statement.verb in ("set", "load")

    def _adapt(self, value: Any) -> Any:
        return postgres_types.adapt(value)

    def _adapter(self, oid: int, modifier: int = -1) -> Adapter:
        return postgres_types.adapter(oid, modifier, lambda it: self.send(_TYPE, (it,)).one())

    def _bind(self, statement: Statement) -> list[Any]:
        """Also judge text that is not stored, by the type that the server would read it as."""
        values = super()._bind(statement)
        if not values:
            return values
        stored = self._columns_for(statement)
        casts = {int(number) - 1: kind.lower() for number, kind in _CAST.findall(statement.text)}
        others = [index for index in range(len(values)) if index in casts or index not in stored]
        if statement.verb in ROW_CHANGING_VERBS:
            for index in others:
                values[index] = postgres_types.as_literal(values[index])
        if doubtful := [index for index in others if _is_doubtful(values[index])]:
            types = self._parameter_types(statement.text, values)
            for index in doubtful:
                is_cut = casts.get(index) == "date" and isinstance(values[index], str)
                adapt = postgres_types.day_of if is_cut else self._adapter(types[index])
                try:
                    values[index] = adapt(values[index])
                except ValueError as error:
                    raise refusal(values[index], error) from None
        return values

    def _parameter_types(self, text: str, values: list[Any]) -> list[int]:
        """Ask the server which type it would read each parameter as."""
        self._raise_if_stopped()
        transformer = Transformer(self._driver)
        transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
        result = self._driver.pgconn.prepare(b"", text.encode(), transformer.types)
        if result.status == ExecStatus.COMMAND_OK:
            result = self._driver.pgconn.describe_prepared(b"")
        if result.status != ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        return [result.param_type(index) for index in range(result.nparams)]

    def _command(self, statement: Statement) -> None:
        self._change_rows(statement)

    def _change_rows(self, statement: Statement) -> int:
        with self.send(statement.text, tuple(self._bind(statement))) as result:
            return result.rowcount

    def _rows(self, statement: Statement) -> Rows:
        # A server-side cursor would take only a plain SELECT, and give it a worse plan.
        self._raise_if_stopped()
        size = ROWS_PER_FETCH if psycopg.capabilities.has_stream_chunked() else 1
        values = self._bind(statement)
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
            yield [
                (result.fname(n).decode(), postgres_types.name_of(result.ftype(n), result.fmod(n)))
                for n in range(result.nfields)
            ]
            while rows:
                yield from rows
                self._raise_if_stopped()
                rows = list(islice(stream, ROWS_PER_FETCH))


def _set_up(driver: psycopg.Connection[Any], *_: object) -> None:
    """Runs before each step, so it also finds a connection that the server has dropped."""
    try:
        driver.execute(_SETTINGS)
    except psycopg.OperationalError as error:
        raise DisconnectionError(str(error)) from error


def _is_doubtful(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_doubtful, value))
    return isinstance(value, str) and bool(_DOUBTFUL.match(value))
