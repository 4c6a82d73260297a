"""The items and the keys of a function that `start` runs, as its journal holds them."""

import asyncio
import json
import sys
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import ActionError, InputError, InvalidError
from loopkit._language.reader import invalid_value
from loopkit._language.rebuild import Shape, Unkeepable
from loopkit._language.results import PLAIN_DATA
from loopkit._language.rules import to_items
from loopkit._language.table import Table
from loopkit._runtime.map import Items, name_of
from loopkit._store.codec import why_unavailable
from loopkit._store.fingerprint import hash_of
from loopkit._store.journal import Journal
from loopkit._store.settings import spell_settings

_ITEMS_AT_ONCE = 200
_FUNCTION = "$function"
_OTHER_VALUES = "the one that was given is bound to other values"


class Job:
    """Without `items`, it has the stored ones. They are rebuilt as the function's argument says."""

    def __init__(self, function: Any, items: Items | None, keys: Mapping[str, Any]) -> None:
        if keys.get("record_values") is False:
            raise InvalidError(
                "start stores its items, which record_values=False forbids. Use runtime.map."
            )
        self._function, self._given, self._is_batched = function, items, bool(keys.get("batch"))
        self._keys = {key: it for key, it in keys.items() if key != "rerun"}  # That is for once.
        self._shape = Shape(Any, {})
        with suppress(Unkeepable):  # An item of that class is refused in its turn.
            self._shape = Shape.of(function, of_item=True)
        self._table: Table | None = None
        #: The items of an earlier process, if these replace them.
        self.replaced: Table | None = None

    def items(self) -> Table:
        """The first process gets them as a later one would."""
        table, rebuild = self._table, partial(self._shape.rebuild, is_entry=self._is_batched)
        assert table is not None
        return Table(lambda: map(rebuild, table), length=len(table), columns=())

    async def read(self, journal: Journal) -> None:
        """Draw all items, so that a bad one is refused before the run exists."""
        job = (json.loads(journal.head.request) or {}).get("job")
        stored = job and journal.codec.unpack(job["items"])
        if self._given is None:
            cause = (
                await to_thread(why_unavailable, stored) if journal.secrets.are_missing else None
            )
            if cause:
                raise InputError(
                    "its items hold a secret, which is never stored. Give them to start again, "
                    f"with run_id='{journal.codec.run_id}'."
                )
            self._table = stored
            return
        parts: list[Table] = []
        async for chunk in self._chunks():
            parts.append(journal.codec.scratch.store(chunk))
            await asyncio.sleep(0)
        self._table = Table(lambda: chain(*parts), length=sum(map(len, parts)), columns=())
        self.replaced = stored

    async def _chunks(self) -> AsyncIterator[list[Any]]:
        try:
            source = to_items(self._given)
        except ValueError as error:
            raise invalid_value("items", self._given, error) from None
        chunk, number = [], 0
        async for item in source if isinstance(source, AsyncIterable) else _drawn(source):
            number += 1
            try:
                chunk.append(self._shape.keep(item, self._is_batched))
            except (ActionError, ValueError, RecursionError) as error:
                cause = str(error).partition(". Return")[0].removesuffix(".")
                raise InputError(
                    f"item {number} cannot be stored: {cause}. Give start items that are "
                    f"{PLAIN_DATA}, and that fit the function's annotation."
                ) from None
            if len(chunk) == _ITEMS_AT_ONCE:
                yield chunk
                chunk = []
        yield chunk

    def pack(self, journal: Journal) -> dict[str, str]:
        """This blocks."""
        assert self._table is not None
        self._table, spelt = journal.codec.store(self._table), partial(_spelt, journal.head.salt)
        return {
            "function": json.dumps(spelt(self._function)),
            "items": journal.codec.pack(self._table),
            "keys": json.dumps(self._keys, default=spelt),
        }


async def _drawn(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _spelt(salt: str, value: Any) -> Any:
    if callable(value):
        return {_FUNCTION: name_of(value), "bound": _bound(value, salt)}
    return dict(value) if isinstance(value, Mapping) else str(value)


def _bound(function: Any, salt: str) -> str:
    """Switches, times and tallies say how the work goes, and not for whom it is.

    A deploy may give a client a new address or key, and its runs must still go on.
    """
    return hash_of(spell_settings(function, (bool, float, list, set), with_clients=False), salt)


def find_functions(packed: str, functions: Sequence[Any], salt: str) -> Any:
    """Unpack a job's function or its keys. Raises `InvalidError` for a function that is missing."""

    def found(entry: dict[str, Any]) -> Any:
        if (name := entry.get(_FUNCTION)) is None:
            return entry
        if not (named := [it for it in functions if callable(it) and name_of(it) == name]):
            raise InvalidError(f"it needs the function {name}, which is not among those given.")
        same = [it for it in named if _bound(it, salt) == entry["bound"]]
        if not same or any(it != same[0] for it in same):
            cause = "several of those given could be it" if same else _OTHER_VALUES
            raise InvalidError(
                f"it needs the function {name}, and {cause}. To choose one, give it to "
                "runtime.start, with the run's id."
            )
        return same[0]

    return json.loads(packed, object_hook=found)


def functions_in_modules(packed: str) -> Iterator[Any]:
    """Yield those in some keys that stand at the top level of a module which is loaded."""
    entries: list[dict[str, Any]] = []
    json.loads(packed, object_hook=entries.append)
    for module, _, name in (it.get(_FUNCTION, "").partition(":") for it in entries):
        if callable(function := getattr(sys.modules.get(module), name, None)):
            yield function
