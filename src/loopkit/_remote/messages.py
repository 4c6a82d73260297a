"""What a caller and a worker send each other.

A job is JSON. The bundle and an answer are zip files, whose entry `MANIFEST` is JSON.
"""

import json
from typing import Any, TypeVar

import attrs

MANIFEST = ".loopkit.json"

_Message = TypeVar("_Message")


@attrs.frozen
class Bundle:
    """What all jobs of a run have in common, beside the project's files."""

    version: str
    root: str
    run_id: str
    max_parallel: int | None
    #: The names of the limits, and of the backends.
    limits: list[str]
    backends: list[str]
    #: The fields of the run's row.
    head: list[Any]
    version_of_rows: int
    cache: dict[str, Any]
    #: These are the run's options of the same names.
    retries_failed: bool
    updated: int
    refreshed: float
    place: str


@attrs.frozen
class Job:
    """One attempt of one child."""

    file: str
    #: The frame of its caller.
    parent: str
    depth: int
    locked: list[str]
    attempt: int
    is_silent: bool
    verbosity: str
    #: The name of the loop and the fields of the row, for each item around it, the outermost first.
    items: list[tuple[str, list[Any]]]
    #: Its records folder on the caller's machine.
    records: str
    environ: dict[str, str]
    #: The fields of each secret's row, and its text.
    secrets: list[tuple[list[Any], str]]
    #: What the codec has packed: its variables and the like.
    packed: str
    is_checking: bool
    #: For a child that goes on from earlier work: its rows by table, and its records in Base64.
    rows: dict[str, list[Any]]
    files: dict[str, str]
    #: The fields of the row of each secret that those may hold, and that the caller lacks.
    missing_secrets: list[list[Any]]
    #: After a resume, by each pipeline's file: the tokens of its steps, which an edit has kept.
    tokens: dict[str, list[str]]


@attrs.define
class Answer:
    output: str = "null"
    #: The arguments of its `ActionError`, and those of the `Place` where that began.
    error: list[Any] | None = None
    place: list[Any] | None = None
    #: Why the whole run must stop, or be suspended.
    abort: str | None = None
    suspension: str | None = None
    ignored: int = 0
    #: Each printed line as text, and each logged one as the fields of `Logged`.
    console: list[Any] = attrs.Factory(list)
    has_tables: bool = False
    hits: int = 0
    files_found: int = 0
    spent: float = 0
    #: What it has stored in a copy of the cache.
    cached: list[Any] = attrs.Factory(list)
    #: These two fields of its item's row.
    version: int = 0
    renewed: str = ""
    secrets: list[tuple[list[Any], str]] = attrs.Factory(list)
    #: The rows that it has written, by table.
    rows: dict[str, list[Any]] = attrs.Factory(dict)


def encode(message: Bundle | Job | Answer) -> bytes:
    return json.dumps(attrs.asdict(message, recurse=False)).encode()


def decode(kind: type[_Message], content: bytes) -> _Message:
    return kind(**json.loads(content))
