"""The items and the keys of a function that `start` runs, as its journal holds them."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from typing import Any

from loopkit._language.errors import ActionError, InputError, InvalidError
from loopkit._language.reader import invalid_value
from loopkit._language.rebuild import Shape, Unkeepable
from loopkit._language.results import PLAIN_DATA
from loopkit._language.rules import to_items
from loopkit._language.table import Table
from loopkit._runtime.map import Items, name_of
from loopkit._store.code import outline_fingerprint
from loopkit._store.codec import Codec
from loopkit._store.journal import Journal

_ITEMS_AT_ONCE = 200
_FUNCTION = "$function"


class Job:
    """Without `items`, it has the stored ones. They are rebuilt as the function's argument says."""

    def __init__(self, function: Any, items: Items | None, keys: Mapping[str, Any]) -> None:
        if keys.get("record_values") is False:
            raise InvalidError(
                "start stores its items, which record_values=False forbids. Use runtime.map."
            )
        self._given, self._keys, self._is_batched = items, keys, bool(keys.get("batch"))
        self._shape = Shape(Any, {})
        with suppress(Unkeepable):  # An item of that class is refused in its turn.
            self._shape = Shape.of(function, of_item=True)
        self._table: Table | None = None

    def items(self) -> Table:
        """The first process gets them as a later one would."""
        table, rebuild = self._table, partial(self._shape.rebuild, is_entry=self._is_batched)
        assert table is not None
        return Table(lambda: map(rebuild, table), length=len(table), columns=())

    async def read(self, journal: Journal) -> None:
        """Draw all items, so that a bad one is refused before the run exists."""
        if self._given is None or self._table is not None:
            return
        parts: list[Table] = []
        async for chunk in self._chunks():
            parts.append(journal.codec.scratch.store(chunk))
            await asyncio.sleep(0)
        self._table = Table(lambda: chain(*parts), length=sum(map(len, parts)), columns=())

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

    def pack(self, codec: Codec, stored: Mapping[str, Any] | None) -> dict[str, str]:
        """This blocks."""
        if self._table is None and stored:
            self._table = codec.unpack(stored["items"])
        assert self._table is not None
        self._table = codec.store(self._table)
        return {"items": codec.pack(self._table), "keys": json.dumps(self._keys, default=_spelt)}


async def _drawn(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _spelt(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return {_FUNCTION: name_of(value), "outline": outline_fingerprint(value)}


def unpack_keys(job: Mapping[str, str], functions: Sequence[Any]) -> dict[str, Any]:
    """Raises `InvalidError` for a key whose function is not given, and is not in its module."""

    def found(entry: dict[str, Any]) -> Any:
        if (name := entry.get(_FUNCTION)) is None:
            return entry
        module, _, path = name.partition(":")
        known = [*functions]
        with suppress(AttributeError, KeyError):
            own = reduce(getattr, path.split("."), sys.modules[module])
            known += [own] if isinstance(own, type) or "." not in path else []
        return choose(known, name, lambda it: outline_fingerprint(it) == entry["outline"])

    return json.loads(job["keys"], object_hook=found)  # type: ignore[no-any-return]


def choose(functions: Sequence[Any], name: str, has_outline: Callable[[Any], bool]) -> Any:
    """Raises `InvalidError` unless just one of the functions is the stored one."""
    found = [it for it in functions if name_of(it) == name and has_outline(it)]
    if not found:
        raise InvalidError(f"it needs the function {name}, which is not among those given.")
    if any(it != found[0] for it in found):
        raise InvalidError(f"it needs the function {name}, and several of those given could be it.")
    return found[0]
