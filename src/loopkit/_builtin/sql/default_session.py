"""A step's use of the default database. It has one connection, which a step cannot close."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy

from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.scanner import Statement
from loopkit._builtin.sql.script import Script
from loopkit._builtin.sql.sqlite import SQLiteSession, connect

# How to read each pragma that changes what later statements do.
_PRAGMAS = {
    name: f"pragma {name}"
    for name in (
        "foreign_keys",
        "ignore_check_constraints",
        "legacy_alter_table",
        "max_page_count",
        "query_only",
        "recursive_triggers",
        "reverse_unordered_selects",
        "trusted_schema",
        "writable_schema",
    )
} | {"case_sensitive_like": "select 'a' not like 'A'"}
# A commit survives kill -9, and costs neither an fsync nor a lock.
_FILE_PRAGMAS = ("locking_mode = exclusive", "journal_mode = wal", "synchronous = normal")
_HEADER_PRAGMAS = ("schema_version", "user_version", "application_id")
_ROW_CHANGES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


class Settings(NamedTuple):
    """What PRAGMA and ATTACH have made of a connection."""

    pragmas: dict[str, int]
    #: The file of each attached database, which is empty for one in memory.
    attached: dict[str, str]


class DefaultSession(SQLiteSession):
    """A PRAGMA or an ATTACH lasts for the run, as a table does, if its step succeeds."""

    #: The settings that the step started with, if it has a statement that can change them.
    earlier_settings: Settings | None = None
    _has_succeeded = False

    @staticmethod
    def engine(address: Address, **options: Any) -> sqlalchemy.Engine:
        def create() -> sqlite3.Connection:
            connection = connect(address)
            _set_file_pragmas(connection)
            return connection

        return sqlalchemy.create_engine("sqlite://", creator=create, **options)

    def settings(self) -> Settings:
        execute = self._driver.execute
        pragmas = {name: execute(query).fetchone()[0] for name, query in _PRAGMAS.items()}
        files = {name: file for _, name, file in execute("pragma database_list")}
        return Settings(pragmas, {name: files[name] for name in files.keys() - {"main", "temp"}})

    def apply(self, settings: Settings) -> None:
        """Set the pragmas, and attach each database that is not attached yet."""
        for name in settings.attached.keys() - self.settings().attached.keys():
            self._driver.execute("attach ? as ?", (settings.attached[name], name))
        for name, value in settings.pragmas.items():
            self._driver.execute(f"pragma {name} = {value}")

    @contextmanager
    def on_write(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call back if the block succeeds, and has changed more than temporary or attached data."""
        tables: set[str] = set()

        def note(action: int, table: str, _column: str, schema: str, _trigger: str) -> int:
            # SQLite also reports a change of its own tables when it only loads a module.
            if action in _ROW_CHANGES and schema == "main" and table != "sqlite_master":
                tables.add(table)
            return sqlite3.SQLITE_OK

        header, changes = self._header(), self._driver.total_changes
        self._driver.set_authorizer(note)
        try:
            yield
        finally:
            self._driver.set_authorizer(None)
        if (tables and self._driver.total_changes != changes) or self._header() != header:
            callback()

    def reset(self) -> None:
        super().reset()
        if not self.needs_cleanup:
            return
        # SQLite drops all that is temporary when this setting changes.
        [store] = self._driver.execute("pragma temp_store").fetchone()
        self._driver.execute(f"pragma temp_store = {(store + 1) % 3}")
        self._driver.execute(f"pragma temp_store = {store}")
        if self.earlier_settings and not self._has_succeeded:
            for name in self.settings().attached.keys() - self.earlier_settings.attached.keys():
                self._driver.execute("detach ?", (name,))
            self.apply(Settings(self.earlier_settings.pragmas, {}))
        _set_file_pragmas(self._driver)

    @contextmanager
    def _running(
        self, script: Script, writes: bool = True, dry_run: bool = False
    ) -> Iterator[Sequence[Statement]]:
        statements = [*script.before, *script.body, *script.after]
        if any(it.verb in ("pragma", "attach", "detach") for it in statements):
            self.earlier_settings = self.settings()
        with super()._running(script, writes, dry_run) as body:
            yield body
        self._has_succeeded = True

    def _header(self) -> list[tuple[int]]:
        return [self._driver.execute(f"pragma main.{name}").fetchone() for name in _HEADER_PRAGMAS]


def _set_file_pragmas(connection: sqlite3.Connection) -> None:
    for pragma in _FILE_PRAGMAS:
        connection.execute(f"pragma main.{pragma}").fetchall()
