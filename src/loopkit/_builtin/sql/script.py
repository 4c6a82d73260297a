"""Arranges a step's statements so that all of them are kept, or none."""

from collections.abc import Sequence
from typing import NamedTuple

from loopkit import ActionError
from loopkit._builtin.sql.scanner import ROW_CHANGING_VERBS, Statement
from loopkit._builtin.sql.syntax import POSTGRESQL, Syntax

# Inside a transaction SQLite refuses these, or ignores them without a word.
_OUTSIDE_PRAGMAS = frozenset(
    {"foreign_keys", "journal_mode", "synchronous", "temp_store", "page_size", "auto_vacuum"}
)
_STORED_PRAGMAS = frozenset(
    {"user_version", "application_id", "schema_version", "default_cache_size", "incremental_vacuum"}
)
_FILE_FORMAT_PRAGMAS = frozenset({"journal_mode", "page_size", "auto_vacuum", "encoding"})
_CONTROLS = {
    "begin": "begin",
    "start": "begin",
    "commit": "commit",
    "end": "commit",
    "rollback": "rollback",
    "abort": "rollback",
}
_SAVEPOINT = Statement("savepoint loopkit_script", verb="savepoint")
_ROLLBACK = Statement("rollback to savepoint loopkit_script", verb="rollback")


class Script(NamedTuple):
    #: Settings that must come before the transaction.
    before: Sequence[Statement]
    body: Sequence[Statement]
    #: What must wait until the transaction has ended.
    after: Sequence[Statement]
    #: The words that follow BEGIN, or None if the body runs without a transaction.
    mode: str | None


def arrange(statements: Sequence[Statement], syntax: Syntax) -> Script:
    """Raises `ActionError` if the statements cannot be one transaction."""
    if syntax is not POSTGRESQL:
        _refuse_earlier_steps_counters(statements)
    start = 0
    while start < len(statements) - 1 and statements[start].verb == "pragma":
        start += 1
    before = [it for it in statements[:start] if it.pragma not in _STORED_PRAGMAS]
    body = [it for it in statements[:start] if it.pragma in _STORED_PRAGMAS]
    body += statements[start:]
    after: list[Statement] = []
    while len(body) > 1 and _needs_no_transaction(body[-1]):
        after.insert(0, body.pop())
    # VACUUM, CREATE DATABASE and others refuse to be in a transaction, and alone need none.
    if len(body) == 1 and body[0].verb not in {*ROW_CHANGING_VERBS, *_CONTROLS, "do"}:
        return Script(before, body, after, None)
    for statement in body:
        if statement.verb == "pragma" and _needs_no_transaction(statement):
            raise ActionError(
                f"PRAGMA {statement.pragma} does not work in the middle of a transaction, and the "
                "query is one. Put it first or last.",
                retry=False,
            )
    return Script(before, _with_savepoints(body), after, _mode(body, syntax))


def writes_file(statement: Statement) -> bool:
    """Return whether this is a PRAGMA that sets something in the database's file."""
    return statement.sets_pragma and statement.pragma in _STORED_PRAGMAS | _FILE_FORMAT_PRAGMAS


def _needs_no_transaction(statement: Statement) -> bool:
    is_setting = statement.sets_pragma and statement.pragma in _OUTSIDE_PRAGMAS
    return is_setting or statement.verb == "detach" or statement.pragma == "wal_checkpoint"


def _control(statement: Statement) -> str | None:
    """Return `begin`, `commit` or `rollback` for any spelling of one."""
    if statement.words[:2] == ("prepare", "transaction"):
        raise ActionError(
            "PREPARE TRANSACTION would leave a transaction to another step. Write COMMIT.",
            retry=False,
        )
    control = _CONTROLS.get(statement.verb)
    return control if control and {"to", "prepared"}.isdisjoint(statement.words) else None


def _with_savepoints(statements: Sequence[Statement]) -> list[Statement]:
    """Turn the script's own transactions into parts of one, where a ROLLBACK undoes its part."""
    body: list[Statement] = []
    part_start, is_open = 0, False
    for statement in statements:
        control = _control(statement)
        if not control:
            body.append(statement)
            continue
        if control == "begin" and is_open:
            raise ActionError(
                "the query has a BEGIN inside a transaction. Remove it, or use SAVEPOINT.",
                retry=False,
            )
        if control == "rollback":
            body.insert(part_start, _SAVEPOINT)
            body.append(_ROLLBACK)
        part_start = len(body)
        is_open = control == "begin" or statement.words[-2:] == ("and", "chain")
    if is_open:
        raise ActionError(
            "the query begins a transaction and does not end it, so nothing was run. "
            "A transaction cannot span steps: add COMMIT, or leave BEGIN out.",
            retry=False,
        )
    return body


def _mode(statements: Sequence[Statement], syntax: Syntax) -> str:
    modes = {
        " ".join(word for word in statement.words[1:] if word not in ("transaction", "work"))
        for statement in statements
        if _control(statement) == "begin"
    }
    if syntax is not POSTGRESQL:
        return "exclusive" if "exclusive" in modes else ""
    if len(modes) > 1:
        raise ActionError(
            "the query is one transaction, so each BEGIN in it must have the same options. "
            "Put the others in steps of their own.",
            retry=False,
        )
    return modes.pop() if modes else ""


def _refuse_earlier_steps_counters(statements: Sequence[Statement]) -> None:
    """SQLite keeps these for a connection, so they would tell of whichever step had it last."""
    for statement in statements:
        # In a trigger, a view or a default, the call is made later.
        if statement.verb != "create" and (counter := _counter_in(statement.words)):
            raise ActionError(
                f"{counter}() knows only of earlier statements in its own step. Put the "
                "statement that it asks about in this query, or use RETURNING or rowcount.",
                retry=False,
            )
        if statement.verb in ROW_CHANGING_VERBS:
            return


def _counter_in(words: Sequence[str]) -> str | None:
    for counter in ("last_insert_rowid", "changes"):
        if counter in words and f" {counter} ( )" in " ".join(words):
            return counter
    return None
