"""What a call ran on, in the short form that the journal holds for each finished one."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from loopkit._language.actions import Action
from loopkit._language.plan import Call
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._store.exact import Incomparable, Speller
from loopkit._store.fingerprint import SIMPLE, fingerprint, hash_of
from loopkit._store.inputs import InputKind, Needs
from loopkit._store.journal import Journal

_MOST_PARTS = 1000
_CODE, _VALUES = 8, 16
UNKNOWN_CODE = "?" * _CODE
_BY_PARAMS, _BY_SOURCES = "=", "~"
# Only the cache goes by these.
_UNSTORED = (InputKind.TODAY, InputKind.PROJECT, InputKind.PATH, InputKind.OUTPUT, InputKind.CODE)


class Stamp(NamedTuple):
    code: str
    #: Whether `values` stands for the params, and not for what they were worked out from.
    is_exact: bool
    values: str
    #: The kind, the name and the short fingerprint of each other input.
    needs: list[list[str]]

    @classmethod
    def read(cls, text: str) -> "Stamp":
        """Empty text, as in format 1, gives a stamp without `code`."""
        end = _CODE + 1 + _VALUES
        needs = json.loads(text[end:] or "[]")
        return cls(text[:_CODE], text[_CODE:].startswith(_BY_PARAMS), text[_CODE + 1 : end], needs)

    def names(self, kind: InputKind) -> list[str]:
        return [name for own, name, _ in self.needs if own == kind]


class Stamps:
    """A secret does not count, so that one which is replaced makes no work stale."""

    def __init__(self, journal: Journal, speller: Speller) -> None:
        self._secrets, self._salt, self._speller = journal.secrets, journal.head.salt, speller
        #: For each variable, its last value, and the fingerprint of that.
        self._last: dict[str, tuple[Any, str]] = {}
        self._code_of = cache(self._short_code)
        self._packed = lru_cache(maxsize=256)(self._pack)

    def code(self, action: Action, is_whole: bool) -> str | None:
        return action.name if action.is_installed else self._speller.code(action.function, is_whole)

    def of_params(self, call: Call, params: Mapping[str, Any]) -> str | None:
        """Return None for params that are large, or cannot be read twice."""
        if not (SIMPLE.issuperset(map(type, params.values())) or _is_small([*params.values()])):
            return None
        try:
            text = self._speller.spell(params)
        except Incomparable:
            return None
        return f"{self._code_of(call)}{_BY_PARAMS}{self._hash(text)}"

    def of_sources(self, call: Call, variables: Mapping[str, Any]) -> str:
        values = {name: self.of_variable(name, it) for name, it in variables.items()}
        text = self._speller.spell([call.digest, values])
        return f"{self._code_of(call)}{_BY_SOURCES}{self._hash(text)}"

    def of_variable(self, name: str, value: Any) -> str:
        """A large value that all items use is hashed once."""
        if name not in self._last or self._last[name][0] is not value:
            try:
                text = self._speller.spell(value)
            except Incomparable:
                text = fingerprint(value)
            self._last[name] = value, self._hash(text)
        return self._last[name][1]

    def _short_code(self, call: Call) -> str:
        code = self.code(call.action, is_whole=False)
        return self.short(code)[:_CODE] if code else UNKNOWN_CODE

    def _hash(self, text: str) -> str:
        return hash_of(self._secrets.mask_whole(text), self._salt)[:_VALUES]

    def short(self, content: str | None) -> str:
        return _short(content or "", self._salt)

    def of_needs(self, needs: Needs, redact: Callable[[str], str]) -> str:
        """Return what to add to a stamp."""
        kept = tuple(it for it in needs.items() if it[0][0] not in _UNSTORED)
        if any(kind in (InputKind.FILE, InputKind.RECORD) for kind, _ in needs):
            kept = tuple(it for it in kept if redact(it[0][1]) == it[0][1])
        return self._packed(kept) if kept else ""

    def _pack(self, needs: tuple[tuple[tuple[str, str], str | None], ...]) -> str:
        return json.dumps([[*key, self.short(it)] for key, it in needs], separators=(",", ":"))


@lru_cache(maxsize=256)
def _short(content: str, salt: str) -> str:
    return fingerprint(content, salt)[:_VALUES]


def _is_small(parts: list[Any]) -> bool:
    for part in parts:
        if (kind := type(part)) in SIMPLE:
            continue
        if kind is Template:
            parts += [it.value for it in part.parts if type(it) is not str]
        elif isinstance(part, dict | list | tuple | set):
            if len(parts) + len(part) > _MOST_PARTS:
                return False
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, Table | Iterator):
            return False
    return True
