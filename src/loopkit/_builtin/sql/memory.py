"""The SQLite database in memory. It lives in one connection, which a step cannot close."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from loopkit._builtin.sql.scanner import Statement
from loopkit._builtin.sql.script import Script
from loopkit._builtin.sql.sqlite import SQLiteSession

# How to read each pragma that changes what later statements do.
_SETTINGS = {
    name: f"pragma {name}"
    for name in (
        "foreign_keys",
        "ignore_check_constraints",
        "journal_mode",
        "legacy_alter_table",
        "max_page_count",
        "query_only",
        "recursive_triggers",
        "reverse_unordered_selects",
        "trusted_schema",
        "writable_schema",
    )
} | {"case_sensitive_like": "select 'a' not like 'A'"}


class MemorySession(SQLiteSession):
    """A PRAGMA or an ATTACH lasts for the run, as a table does, if its step succeeds."""

    #: The settings and the attached databases to go back to, until the step has succeeded.
    _earlier: tuple[dict[str, object], set[str]] | None = None

    def reset(self) -> None:
        super().reset()
        if not self.is_spoilt:
            return
        # SQLite drops all that is temporary when this setting changes.
        [store] = self._driver.execute("pragma temp_store").fetchone()
        self._driver.execute(f"pragma temp_store = {(store + 1) % 3}")
        self._driver.execute(f"pragma temp_store = {store}")
        if self._earlier:
            settings, attached = self._earlier
            for name in self._attached() - attached:
                self._driver.execute("detach ?", (name,))
            for name, value in settings.items():
                self._driver.execute(f"pragma {name} = {value}")

    @contextmanager
    def _running(
        self, script: Script, writes: bool = True, dry_run: bool = False
    ) -> Iterator[Sequence[Statement]]:
        if any(it.verb in ("pragma", "attach") for it in [*script.before, *script.body]):
            settings = {name: self.send(question).scalar() for name, question in _SETTINGS.items()}
            self._earlier = settings, self._attached()
        with super()._running(script, writes, dry_run) as body:
            yield body
        self._earlier = None

    def _attached(self) -> set[str]:
        return {name for _, name, _ in self._driver.execute("pragma database_list")} - {"temp"}
