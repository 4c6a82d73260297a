"""How values cross to JavaScript and back. A large one crosses only as far as it is looked at."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from loopkit._language.table import Table
from loopkit._language.values import PositionalRow, as_text, jsonable

MAX_BYTES = 64 * 1024 * 1024
TOO_LARGE = f"it passed the limit of {MAX_BYTES >> 20} MB. Use python.call for large data"

MARK = f"\uffff{os.urandom(8).hex()}"
"""No data holds this. It marks a part, and names the global in which a script asks for more."""

# The engine cuts integers to 32 bits, so values cross as JSON. That would round those past 53
# bits, so they cross as text behind this mark, and are BigInts there.
BIG = "\uffffbigint"

# A part is a proxy. A look at what it lacks throws, and the script is then run again with that,
# since the engine cannot call Python under a time limit.
REVIVER = """(key, value) => {
  if (typeof value == "string" && value.startsWith(BIG)) return BigInt(value.slice(7));
  if (!value?.[MARK]) return value;
  const [number, length, known, absent] = value[MARK], isList = length != null;
  const ask = (key) => { globalThis[MARK] ??= JSON.stringify([number, key]); throw 0 };
  const has = (key) => {
    if (typeof key == "symbol") ask(null);
    if (Object.hasOwn(known, key)) return true;
    if (!isList) return !absent.includes(key) && ask(key);
    if (/^(0|[1-9][0-9]*)$/.test(key)) return key < length && ask(+key);
    return !["length", "at", "slice", "constructor"].includes(key) && ask(null);
  };
  const traps = {
    has: (empty, key) => has(key) || key in empty,
    get: (empty, key) => has(key) ? known[key] : isList && key == "length" ? length : empty[key],
  };
  const all = new Proxy(traps, {get: (_, trap) => traps[trap] ?? (() => ask(null))});
  return new Proxy(isList ? [] : {}, all);
}""".replace("BIG", json.dumps(BIG)).replace("MARK", json.dumps(MARK))

_FEW_ENTRIES = 100
_MOST_REQUESTS = 8
_MOST_GUESSES = 4
_LAST = re.compile(r"-\s*1\b")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")


class Given:
    """The values of one evaluation. `paths` are the dotted names in its code."""

    def __init__(self, values: Mapping[str, Any], paths: list[list[str]], code: str) -> None:
        self._parts: list[_Part] = []
        self._requests = 0
        self._keys: set[int | str] = {-1} if _LAST.search(code) else set()
        self._values = self._reachable(values, [path for path in paths if path[0] in values])
        # The script's other values are most likely what it looks up, and a request costs a run.
        for part in self._parts:
            part.guess(islice(self._keys, _MOST_GUESSES))

    def as_json(self) -> str:
        return json.dumps(self._values, default=self._spelt)

    def _spelt(self, value: Any) -> Any:
        return value.content if isinstance(value, _Part) else float(value)

    def add(self, request: str) -> None:
        """Add what the script has asked for. One that keeps asking gets all."""
        number, key = json.loads(request)
        self._requests += 1
        if self._requests < _MOST_REQUESTS:
            self._parts[number].add(key, 2 ** (self._requests - 1))
            return
        for part in self._parts:
            part.add(None, 0)

    def _reachable(self, value: Any, paths: list[list[str]]) -> Any:
        """Return as much of a value as the paths can reach: a loop's counts without its rows."""
        value = value.aliases() | value if isinstance(value, PositionalRow) else value
        if isinstance(value, Mapping) and all(path and path[0] in value for path in paths):
            return {
                key: self._reachable(value[key], [path[1:] for path in paths if path[0] == key])
                for key in {path[0] for path in paths}
            }
        return self._in_parts(value)

    def _in_parts(self, value: Any) -> Any:
        if type(value) in (int, str):
            self._keys.add(value)
        if isinstance(value, dict | list | Table) and len(value) > _FEW_ENTRIES:
            self._parts.append(part := _Part(len(self._parts), value))
            return part
        if isinstance(value, Mapping):
            return {as_text(key): self._in_parts(entry) for key, entry in value.items()}
        return [*map(self._in_parts, value)] if isinstance(value, list) else _whole(value)


class _Part:
    """`content` is what crosses of a large value."""

    def __init__(self, number: int, value: Any) -> None:
        self._value, self._known, self._absent = value, dict[str, Any](), list[str]()
        length = None if isinstance(value, dict) else len(value)
        self.content: Any = {MARK: [number, length, self._known, self._absent]}

    def guess(self, keys: Iterable[int | str]) -> None:
        value = self._value
        for key in keys:
            if isinstance(value, dict) and key in value:
                self.add(str(key), 1)
            elif not isinstance(value, dict) and isinstance(key, int) and -1 <= key < len(value):
                self.add(key % len(value), 1)

    def add(self, key: int | str | None, count: int) -> None:
        """Add `count` entries of a list, or one of a mapping. Without a key, add all."""
        value = self._value
        if isinstance(key, int):
            entries = _whole(value[key : key + count])
            self._known.update((str(at), entry) for at, entry in enumerate(entries, key))
        elif key is not None and (keys := _keys_spelt(key, value)) is not None:
            self._known.update((key, _whole(value[it])) for it in keys)
            self._absent += [] if keys else [key]
        else:
            self.content = _whole(value)


def _keys_spelt(text: str, mapping: dict[Any, Any]) -> list[Any] | None:
    """Return the key that is spelt so, if any. None means that only a look at each can tell."""
    spellings = [text, int(text)] if _WHOLE_NUMBER.fullmatch(text) else [text]
    keys = [key for key in spellings if key in mapping]
    is_clear = len(keys) == 1 or (not keys and {str, int}.issuperset(map(type, mapping)))
    return keys if is_clear else None


def _whole(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {as_text(key): _whole(entry) for key, entry in value.items()}
    if isinstance(value, Table | list):
        rows, room = [], MAX_BYTES // 2
        for row in value:
            rows.append(_whole(row))
            if (room := room - len(str(rows[-1]))) < 0:
                raise ValueError(f"JavaScript failed: {TOO_LARGE}.")
        return rows
    value = jsonable(value)
    return f"{BIG}{value}" if type(value) is int and abs(value) > 2**53 else value


def returned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: returned(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [returned(entry) for entry in value]
    return int(value[len(BIG) :]) if isinstance(value, str) and value.startswith(BIG) else value
