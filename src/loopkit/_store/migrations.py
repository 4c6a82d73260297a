"""Makes a new journal's tables, and brings an older journal up to this format.

Nothing else knows an older format. A row class gets new fields only at its end and with defaults,
so that an older row can be read as it is.
"""

import json
import sqlite3
from pathlib import PurePath
from typing import Any

from loopkit._store.rows import (
    APPLICATION_ID,
    FORMAT,
    INDEXES,
    LAYOUTS,
    FileRow,
    InputRow,
    OutlineRow,
    WriteRow,
)

_NEW_IN_FORMAT_2 = (WriteRow, FileRow, InputRow, OutlineRow)
_COLUMNS_OF_FORMAT_2 = {
    "run": ("renewed", "hits", "spent"),
    "steps": ("version", "ran_on"),
    "iterations": ("keyed_on", "version", "ran_on", "batch", "renewed"),
    "secrets": ("replaced_by",),
}
_NUMBERS = {"hits": "INTEGER DEFAULT 0", "version": "INTEGER DEFAULT 0", "spent": "REAL DEFAULT 0"}

_FROM_FORMAT_1 = (
    *(LAYOUTS[kind].create for kind in _NEW_IN_FORMAT_2),
    *(f"CREATE {INDEXES[name]}" for name in ("files_of_owner", "writes_in_order", "problems")),
    "ALTER TABLE steps RENAME COLUMN source TO saw",
    "ALTER TABLE iterations RENAME COLUMN received TO saw",
    *(
        f"ALTER TABLE {table} ADD COLUMN {name} " + _NUMBERS.get(name, "TEXT DEFAULT ''")
        for table, names in _COLUMNS_OF_FORMAT_2.items()
        for name in names
    ),
    # The digest of the whole step is all that is known of its source and its `until`.
    """UPDATE steps SET saw = '{"source":"' || digest || '","until":"' || digest || '"'
        || CASE saw WHEN '' THEN '' ELSE ',"query":' || saw END || '}'
        WHERE counts != '' OR saw != ''""",
    # Only the last value of a shared variable is known, and not which step wrote it.
    """INSERT INTO writes SELECT frame, row_number() OVER (), frame, '', name, 'set',
        '{"is":' || value || '}', 0 FROM shared""",
    "DROP TABLE shared",
)


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Must be called in a transaction, so that a crash leaves the journal as it was."""
    if version == 0:
        for layout in LAYOUTS.values():
            connection.execute(layout.create)
        for index in INDEXES.values():
            connection.execute(f"CREATE {index}")
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    elif version == 1:
        for statement in _FROM_FORMAT_1:
            connection.execute(statement)
        connection.executemany(LAYOUTS[OutlineRow].replace, _outlines_of_format_1(connection))
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def adapt_reader(connection: sqlite3.Connection, version: int) -> None:
    """Let an older journal be read without a write to it: the tables that it lacks are empty."""
    if version == 1:
        connection.execute("PRAGMA temp_store = MEMORY")
        for kind in _NEW_IN_FORMAT_2:
            connection.execute(LAYOUTS[kind].create.replace("TABLE", "TEMP TABLE", 1))


def _outlines_of_format_1(connection: sqlite3.Connection) -> list[tuple[str, str, str]]:
    """Work out each pipeline's steps from their rows, as far as the run has reached them."""
    [(top, request, digests)] = connection.execute("SELECT pipeline, request, digests FROM run")
    connection.create_function("route", 1, lambda frame: ".".join(frame.split(".")[1::2]))
    found = connection.execute(
        """SELECT DISTINCT route(frame), coalesce(child, ''), token, name, steps.position,
            counts != '' FROM steps LEFT JOIN iterations
            ON loop = rtrim(rtrim(frame, '0123456789'), '.') AND loop || '.' || number = frame
            AND number = CAST(substr(frame, length(rtrim(frame, '0123456789')) + 1) AS INTEGER)
            WHERE steps.position != 0 ORDER BY length(route(frame)), steps.position"""
    ).fetchall()
    is_wrapped = json.loads(request)["inner"] is not None
    files = {PurePath(file).stem: file for file in json.loads(digests)}
    outlines: dict[str, tuple[str, list[Any]]] = {"": (top, [])}
    bodies = {"": outlines[""][1]}
    for route, child, token, name, order, is_loop in found:
        if child:
            file = "" if child == top and not is_wrapped else files.get(child, f"<{child}>")
            body = outlines.setdefault(file, (child, []))[1]
        else:
            body = bodies.get(route, [])
        if not (step := next((it for it in body if it["token"] == token), None)):
            step = {"token": token, "own_token": token, "name": name, "order": order, "body": []}
            body.append(step | {"stage": order, "kind": "loop" if is_loop else ""})
        bodies[f"{route}.{token}".lstrip(".")] = step["body"]
    return [(file, name, json.dumps(steps)) for file, (name, steps) in outlines.items()]
