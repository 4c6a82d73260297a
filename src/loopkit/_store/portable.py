"""Packs a result so that another run can unpack it, with nothing of this run's journal."""

from itertools import islice
from typing import Any

from loopkit._language.errors import InputError
from loopkit._language.table import Table
from loopkit._language.values import SCALARS
from loopkit._store.codec import Codec, pack_types, unpack_types
from loopkit._store.fingerprint import fingerprint

MOST_BYTES = 100_000_000

_TOO_LARGE = f"it passes the limit of {MOST_BYTES // 10**6} MB"
_ROWS_AT_ONCE = 100
_NO_TABLE = SCALARS | {dict, list}  # These spare most values the slow test for one.


class PortableCodec(Codec):
    """A table holds its rows, and a secret's placeholder is its hash with `salt`.

    Both ways raise `InputError`: for a value that is too large, and for a secret that is not known.
    """

    def __init__(self, journals: Codec, salt: str) -> None:
        super().__init__(journals.run_id, journals.database, journals.secrets)
        self.salt = salt
        self._hashes: dict[str, str] = {}
        self._ids: dict[str, str] = {}

    def pack(self, value: Any) -> str:
        if len(text := super().pack(value)) > MOST_BYTES:
            raise InputError(_TOO_LARGE)
        return text

    def _tagged(self, value: Any) -> Any:
        if type(value) in _NO_TABLE or not isinstance(value, Table):
            return super()._tagged(value)
        rest, chunks, size = iter(value), [], 0
        while rows := list(islice(rest, _ROWS_AT_ONCE)):
            chunks.append(self.pack(rows))
            if (size := size + len(chunks[-1])) > MOST_BYTES:
                raise InputError(_TOO_LARGE)
        columns = super()._tagged([*value.columns])
        table = {"$": "rows", "columns": columns, "length": len(value), "chunks": chunks}
        return table | pack_types(value.columns, value.types)

    def _sealed(self, value: Any) -> dict[str, Any] | None:
        if sealed := super()._sealed(value):
            sealed["parts"] = self._renamed(sealed["parts"], self._hashes)
        return sealed

    def _untagged(self, entry: dict[str, Any], with_replacements: bool = False) -> Any:
        match entry.get("$"):
            case None:
                return entry
            case "rows":
                for chunk in (chunks := entry["chunks"]):  # Each of its secrets must be known.
                    self.unpack(chunk)
                return Table(
                    lambda: (row for chunk in chunks for row in self.unpack(chunk)),
                    length=entry["length"],
                    columns=entry["columns"],
                    types=unpack_types(entry),
                )
            case "secret":
                entry["parts"] = self._renamed(entry["parts"], self._ids)
        return super()._untagged(entry)

    def _renamed(self, parts: list[Any], names: dict[str, str]) -> list[Any]:
        for row, text in self.secrets.known(len(self._hashes)):
            self._hashes[row.id] = name = fingerprint(text, self.salt)
            self._ids[name] = row.id
        try:
            return [it if isinstance(it, str) else (names[it[0]], it[1]) for it in parts]
        except KeyError:
            raise InputError("it holds a secret that this run does not have") from None
