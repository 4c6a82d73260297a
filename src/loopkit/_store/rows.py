"""The journal's tables, and a class for the rows of each. `docs/journal.md` describes the format.

No column is null, since `sqlite3` binds None several times as slowly as text or a number.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Final, NamedTuple

import attrs

FORMAT = 2
APPLICATION_ID = 0x4C504B54  # "LPKT"
NULL = "null"


class Resume:
    """What a resume does with a step. Not an enum, whose members `sqlite3` binds slowly."""

    #: Takes its result as it is.
    REUSE: Final = "keep"
    #: Goes on with the part of it that is unfinished.
    CONTINUE: Final = "continue"
    #: Runs it as if it had not started, but its loops keep what succeeded.
    RERUN: Final = "again"
    #: Forgets it.
    RESET: Final = "afresh"
    #: Runs it, or those of its parts, that are no longer up to date.
    CHECK: Final = "check"
    #: Resets it and the later steps of its list.
    REDO: Final = "redo"
    #: Continues it, as a part of it is to be redone, and checks the steps after it.
    REOPENED: Final = "reopened"
    #: Runs it only for its data, which is needed and was not stored. No row holds this.
    REREAD: Final = "reread"


CALL = "~"
"""Follows the name in the token of a call of a function that is marked as a step."""
IS_CALL = f"instr(token, '{CALL}')"

GONE = 0
"""The position of a step or an item that its pipeline or source no longer has."""


@attrs.define(eq=False, repr=False)
class RunRow:
    pipeline: str
    salt: str
    started: float
    today: str
    request: str = NULL
    digests: str = "{}"
    status: str = "running"
    ended: float = 0
    output: str = NULL
    error: str = ""
    ignored: int = 0
    renewed: str = ""
    hits: int = 0
    spent: float = 0

    @property
    def path(self) -> str:
        return ""


@attrs.define(eq=False, repr=False)
class StepRow:
    frame: str
    token: str
    name: str
    position: int
    digest: str
    started: float
    status: str = "running"
    resume: str = Resume.RESET
    ended: float = 0
    attempts: int = 0
    data: str = NULL
    error: str = ""
    ignored: int = 0
    writes: str = ""
    counts: str = ""
    saw: str = ""
    version: int = 0
    ran_on: str = ""

    @property
    def path(self) -> str:
        return f"{self.frame}.{self.token}"


@attrs.define(eq=False, repr=False)
class IterationRow:
    loop: str
    number: int
    position: int
    item: str = NULL
    key: str = ""
    counter: int = 0
    status: str = "running"
    started: float = 0
    ended: float = 0
    attempts: int = 0
    output: str = NULL
    error: str = ""
    ignored: int = 0
    until: str = ""
    child: str = ""
    saw: str = ""
    keyed_on: str = ""
    version: int = 0
    ran_on: str = ""
    batch: str = ""
    renewed: str = ""

    @property
    def path(self) -> str:
        return f"{self.loop}.{self.number}"


@attrs.define(eq=False, repr=False)
class WriteRow:
    owner: str
    number: int
    frame: str
    step: str
    name: str
    kind: str
    change: str
    withdrawn: int = 0


@attrs.define(eq=False, repr=False)
class LogRow:
    frame: str
    time: float
    level: str
    message: str


@attrs.define(eq=False, repr=False)
class SecretRow:
    id: str
    hash: str
    name: str
    env: str
    replaced_by: str = ""


@attrs.define(eq=False, repr=False)
class ChunkRow:
    owner: str
    number: int
    rows: str


@attrs.define(eq=False, repr=False)
class FileRow:
    hash: str
    owner: str
    name: str
    writer: str = ""
    path: str = ""
    is_record: int = 0
    size: int = 0
    modified: float = 0
    ends_in_zero: int = 0
    version: int = 0


@attrs.define(eq=False, repr=False)
class InputRow:
    owner: str
    kind: str
    name: str
    fingerprint: str
    frame: str
    users: str
    stamp: str = ""
    copy: str = ""


@attrs.define(eq=False, repr=False)
class OutlineRow:
    file: str
    name: str
    steps: str


class Layout(NamedTuple):
    """How the rows of one class are created, read and written."""

    table: str
    create: str
    select: str
    replace: str
    values: Any
    #: Says whether a list of rows can be written by the next two, which bind fewer values.
    are_usual: Callable[[Iterable[Any]], bool]
    replace_usual: str
    usual_values: Any


def _layout(kind: Any, table: str, key: str | None, rare: str = "") -> Layout:
    """The `rare` columns have their defaults in most rows."""
    types = {str: "TEXT", int: "INTEGER", float: "REAL"}
    fields = attrs.fields(kind)
    columns = ", ".join(f"{field.name} {types[field.type]}" for field in fields)
    ending = f", PRIMARY KEY ({key})) WITHOUT ROWID" if key else ")"
    usual = [it.name for it in fields if it.name not in rare.split()]
    defaults = {it.name: it.default for it in fields if it.name not in usual}
    places = ", ".join(repr(defaults[it.name]) if it.name in defaults else "?" for it in fields)
    is_default = (*defaults.values(),).__eq__
    rare_values = attrgetter(*defaults) if rare else None
    return Layout(
        table,
        f"CREATE TABLE {table} ({columns}{ending}",
        f"SELECT * FROM {table}",
        f"REPLACE INTO {table} VALUES ({', '.join('?' * len(fields))})",
        attrgetter(*(field.name for field in fields)),
        lambda rows: rare_values is not None and all(map(is_default, map(rare_values, rows))),
        f"REPLACE INTO {table} VALUES ({places})",
        attrgetter(*usual),
    )


_RARE_IN_ITEMS = "key counter error ignored until saw keyed_on batch renewed"

LAYOUTS: dict[type, Layout] = {
    RunRow: _layout(RunRow, "run", "salt"),
    StepRow: _layout(StepRow, "steps", "frame, token", "error ignored counts saw"),
    IterationRow: _layout(IterationRow, "iterations", "loop, number", _RARE_IN_ITEMS),
    WriteRow: _layout(WriteRow, "writes", "owner, number"),
    LogRow: _layout(LogRow, "log", None),
    SecretRow: _layout(SecretRow, "secrets", "id"),
    ChunkRow: _layout(ChunkRow, "chunks", None),
    FileRow: _layout(FileRow, "files", "hash"),
    InputRow: _layout(InputRow, "inputs", "owner, kind, name"),
    OutlineRow: _layout(OutlineRow, "outlines", "file"),
}

IS_PROBLEM = "(status != 'running' AND status != 'success' AND status != 'skipped' OR ignored)"
"""An iteration has failed, was stopped, or has let a failure pass."""

INDEXES = {
    # These three are partial, so that the usual row costs no entry in them.
    "moved": "INDEX moved ON iterations (loop, position, number) WHERE position != number",
    "problems": f"INDEX problems ON iterations (loop, number) WHERE {IS_PROBLEM}",
    "log_of_child": "INDEX log_of_child ON log (frame) WHERE frame != ''",
    "chunk": "UNIQUE INDEX chunk ON chunks (owner, number)",
    "files_of_owner": "INDEX files_of_owner ON files (owner)",
    "writes_in_order": "INDEX writes_in_order ON writes (frame, name, kind = 'add', number)",
}


def within(column: str) -> str:
    """Return SQL for a path at or below `?1`. Each character of a token sorts above `/`."""
    return f"{column} >= ?1 AND {column} < ?1 || '/'"
