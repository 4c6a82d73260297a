"""Plain data as JSON text that gives every type back, with placeholders for secrets."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeGuard

from loopkit._language.errors import InputError
from loopkit._language.plain import plain
from loopkit._language.sandbox import UNKNOWN
from loopkit._language.table import Table
from loopkit._language.values import SCALARS, Unavailable, in_order
from loopkit._store import queries, scalars
from loopkit._store.database import Database
from loopkit._store.rows import NULL, ChunkRow, IterationRow
from loopkit._store.secret_forms import may_hold_password
from loopkit._store.secrets import MASK, Secrets

RESULT_COLUMNS = (
    "index", "item", "status", "attempts", "output", "error", "run_id", "started", "ended",
)  # fmt: skip

SECRET_MARK = '{"$":"secret"'
"""A packed value holds a secret if it holds this."""
UNKNOWN_MARK = '{"$":"unknown"}'

_TAG = "$"
_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT, _NO_TYPES = frozenset({str}), frozenset[type]()
_CHUNK_BYTES = 64 * 1024
_LARGE_VALUE = 500
_from_seconds = datetime.fromtimestamp  # Looking this up takes a quarter as long as the call.

# `json.dumps` makes one of these for each call, which takes longer than to encode a row.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)


class StoredTable(Table):
    """A table whose rows are in a journal. `reference` is all that it takes to find them."""

    database: Database
    reference: dict[str, Any]


def pack_types(columns: Sequence[str], types: Mapping[str, str]) -> dict[str, list[str]]:
    return {"types": [types.get(it, "") for it in columns]} if types else {}


def unpack_types(table: Mapping[str, Any]) -> dict[str, str]:
    pairs = zip(table["columns"], table["types"], strict=True) if "types" in table else ()
    return {column: name for column, name in pairs if name}


class StoredValue:
    """Is packed as a reference to a value in the journal, and unpacked as that value."""

    def __init__(self, id: str) -> None:
        self.id = id


class Codec:
    """Packs values for one run's journal, and unpacks them."""

    def __init__(self, run_id: str, database: Database, secrets: Secrets) -> None:
        self.run_id = run_id
        self.database = database
        self.secrets = secrets
        self.has_tables = False
        self._from_json = json.JSONDecoder(object_hook=self._untagged).decode

    def pack(self, value: Any) -> str:
        """Raises `InputError` for what is not plain data. A table is copied into the journal."""
        if value is None:
            return NULL
        try:
            if type(value) is int and not self.secrets.forms:
                return str(value)
            text = "".join(_encode(self._tagged(value), 0))
            if not may_hold_password(text):
                return text
            known = len(self.secrets.forms)
            self.secrets.add_passwords(plain(value))
            return text if len(self.secrets.forms) == known else self.pack(value)
        except (RecursionError, ValueError) as error:
            raise InputError(f"this value is too deep or too long to keep: {error}") from None

    def unpack(self, text: str) -> Any:
        return None if text == NULL else self._from_json(text)

    def unpack_all(self, texts: Iterable[str]) -> list[Any]:
        """Unpack many values at once, which takes a fraction of the time."""
        text = f"[{','.join(texts)}]"
        values: list[Any] = self._from_json(text) if f'"{_TAG}"' in text else json.loads(text)
        return values

    def unpack_partly(self, text: str, cause: str | None = None) -> Any:
        """Unpack a value, with an `Unavailable` for each part whose secret is missing."""
        try:
            return self.unpack(text)
        except InputError:
            return json.loads(text, object_hook=partial(self._untagged_or_unavailable, cause))

    def unpack_with_replacements(self, text: str) -> Any:
        """Unpack a value as it would be made now, with the new value of each replaced secret."""
        return json.loads(text, object_hook=partial(self._untagged, with_replacements=True))

    def can_unpack(self, text: str) -> bool:
        """Say whether this process has each secret that a packed value holds."""
        return not self.secrets.are_missing or not why_unavailable(self.unpack_partly(text))

    @cached_property
    def scratch(self) -> "Codec":
        """A codec whose tables go to a private file, which the system deletes with the process."""
        database = Database(None)
        database.open_to_write()
        return Codec(self.run_id, database, self.secrets)

    def _tagged(self, value: Any) -> Any:
        kind, has_secrets = type(value), bool(self.secrets.forms)
        if kind is dict:
            if _TAG in value or not _TEXT.issuperset(map(type, value)):
                return self._pairs(value)
            if has_secrets and any(map(self.secrets.split, value)):
                return self._pairs(value)
            ready = _NO_TYPES if has_secrets else _JSON_SCALARS
            if ready.issuperset(map(type, value.values())):
                return value
            return {key: it if type(it) in ready else self._tagged(it) for key, it in value.items()}
        if kind is list:
            if not has_secrets and _JSON_SCALARS.issuperset(map(type, value)):
                return value
            return [self._tagged(entry) for entry in value]
        if has_secrets and (sealed := self._sealed(value)):
            return sealed
        if kind in _JSON_SCALARS:
            return value
        if kind in SCALARS:
            return _spelt(value)
        if value is UNKNOWN:
            return {_TAG: "unknown"}
        if kind is StoredValue:
            return {_TAG: "value", "id": value.id}
        if isinstance(value, Table):
            return self.store(value).reference
        if type(value := plain(value)) is not kind:
            return self._tagged(value)
        if kind in (set, frozenset):
            return {_TAG: kind.__name__, "members": self._tagged(in_order(value))}
        return _spelt(value)

    def _pairs(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        return {
            _TAG: "mapping",
            "pairs": [self._tagged([*pair]) for pair in plain(mapping).items()],
        }

    def _sealed(self, value: Any) -> dict[str, Any] | None:
        kind = type(value)
        if kind is str or kind is bytes or isinstance(value, Path):
            parts = self.secrets.split(os.fsdecode(value))
        elif kind.__name__ in ("int", "float", "UUID") and str(value) in self.secrets.forms:
            parts = self.secrets.split(str(value))
        else:
            return None
        if not parts:
            return None
        name = "path" if isinstance(value, Path) else kind.__name__.lower()
        return {_TAG: "secret", "type": "binary" if kind is bytes else name, "parts": parts}

    def _untagged(self, entry: dict[str, Any], with_replacements: bool = False) -> Any:
        match entry.get(_TAG):
            case None:
                return entry
            case "mapping":
                keys = (key for key, _ in entry["pairs"] if isinstance(key, Unavailable))
                return (
                    missing if (missing := next(keys, None)) is not None else dict(entry["pairs"])
                )
            case "secret":
                text = self.secrets.join(entry["parts"], with_replacements)
                return text if text == MASK else scalars.READERS[entry["type"]](text)
            case "table":
                return self._table(entry, lambda: self._stored_rows(entry["id"]), entry["columns"])
            case "value":
                return self._stored_value(entry["id"])
            case "loop":
                return self.results(entry["path"], entry["length"])
            case "hidden":
                return None
            case "unknown":
                return UNKNOWN
            case "set":
                return set(entry["members"])
            case "frozenset":
                return frozenset(entry["members"])
            case name:
                return scalars.read(name, entry)

    def holds(self, rows: Iterable[Any]) -> TypeGuard[StoredTable]:
        return isinstance(rows, StoredTable) and rows.database is self.database

    def store(
        self,
        rows: Iterable[Any],
        columns: Sequence[str] | None = None,
        types: Mapping[str, str] | None = None,
    ) -> StoredTable:
        """Copy rows into the journal, a chunk at a time, unless they are in it already."""
        if self.holds(rows):
            return rows
        owner, remaining, length, size = os.urandom(8).hex(), iter(rows), 0, 1
        while chunk := list(islice(remaining, size)):
            text = self.pack(chunk)
            self.database.write({ChunkRow: [ChunkRow(owner, length, text)]})
            length += len(chunk)
            size = max(1, min(size * 8, size * _CHUNK_BYTES // len(text)))
        if columns is None and isinstance(rows, Table):
            columns, types = rows.columns, types or rows.types
        names = None if columns is None else list(columns)
        reference = {_TAG: "table", "id": owner, "length": length, "columns": names}
        reference |= pack_types(names or (), types or {})
        return self._table(reference, lambda: self._stored_rows(owner), names)

    def store_once(self, value: Any) -> Any:
        """Return a small value as it is, and a `StoredValue` for a large one."""
        if len(text := self.pack(value)) < _LARGE_VALUE:
            return value
        id = self.secrets.hash(text)
        if not self.database.committed("SELECT 1 FROM chunks WHERE owner = ?", id):
            self.database.write({ChunkRow: [ChunkRow(id, 0, text)]})
        return StoredValue(id)

    @cached_property
    def _stored_value(self) -> Callable[[str], Any]:
        rows = partial(self.database.rows, ChunkRow, "owner = ?")
        return lru_cache(maxsize=4)(lambda id: self.unpack(rows(id)[0].rows))

    def _stored_rows(self, owner: str) -> Iterator[Any]:
        read = 0
        while chunks := self.database.rows(ChunkRow, "owner = ? AND number = ?", owner, read):
            rows = self.unpack(chunks[0].rows)
            read += len(rows)
            yield from rows

    def results(self, loop: str, length: int) -> StoredTable:
        """Return a loop's result table."""
        return self._table(
            {_TAG: "loop", "path": loop, "length": length},
            lambda: map(self.result, queries.in_order(self.database, loop)),
            RESULT_COLUMNS,
        )

    def result(self, row: IterationRow) -> dict[str, Any]:
        cause = "this item holds a secret, which is never stored. Take it from the loop's source."
        item = self.unpack_partly(row.item, cause)
        return result_row(self.run_id, row, item, self.unpack_partly(row.output))

    def _untagged_or_unavailable(self, cause: str | None, entry: dict[str, Any]) -> Any:
        try:
            return self._untagged(entry)
        except InputError as error:
            return Unavailable(cause or str(error))

    def _table(
        self,
        reference: dict[str, Any],
        rows: Callable[[], Iterable[Any]],
        columns: Sequence[str] | None,
    ) -> StoredTable:
        table = StoredTable(
            rows, length=reference["length"], columns=columns, types=unpack_types(reference)
        )
        table.database, table.reference = self.database, reference
        self.has_tables = True
        return table


def _spelt(scalar: Any) -> dict[str, str]:
    name, fields = scalars.spell(scalar)
    return {_TAG: name, **fields}


def why_unavailable(value: Any) -> str | None:
    """Name the missing secret in what `unpack_partly` returned, if any part of it lacks one."""
    if isinstance(value, Table):
        try:
            deque(value, maxlen=0)
        except InputError as error:
            return str(error)
    elif isinstance(value, dict | list):
        causes = map(why_unavailable, value.values() if isinstance(value, dict) else value)
        return next(filter(None, causes), None)
    return value.cause if isinstance(value, Unavailable) else None


def canonical(packed: str) -> str:
    """Spell a packed value so that the order of its keys makes no difference."""
    if "{" not in packed:
        return packed
    return json.dumps(json.loads(packed, object_hook=_without_zone), sort_keys=True)


def _without_zone(entry: dict[str, Any]) -> dict[str, Any]:
    """A moment is the same item whatever its zone is called."""
    if _TAG in entry:
        entry.pop("zone", None)
    return entry


def from_timestamp(seconds: float) -> datetime | None:
    return _from_seconds(seconds, UTC) if seconds else None


def result_row(run_id: str, row: IterationRow, item: Any, output: Any) -> dict[str, Any]:
    return {
        "index": row.position,
        "item": item,
        "status": row.status,
        "attempts": row.attempts,
        "output": output,
        "error": row.error or None,
        "run_id": run_id + row.path if row.child else None,
        "started": _from_seconds(row.started, UTC) if row.started else None,
        "ended": _from_seconds(row.ended, UTC) if row.ended else None,
    }
