"""Rows that are read on demand, so that memory does not follow their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from loopkit._language.row_index import RowIndex

_ROWS_REMEMBERED = 256


class Table(Sequence[Any]):
    """A read-only sequence of rows, each usually a mapping from column name to cell.

    `rows` is called for each pass over the table, from any thread, and must give the same rows
    each time. Without `length`, the first `len()` costs a pass. Without `columns`, they are the
    first row's. `types` names the type of each column for which the source knows one.
    """

    def __init__(
        self,
        rows: Callable[[], Iterable[Any]],
        *,
        length: int | None = None,
        columns: Sequence[str] | None = None,
        types: Mapping[str, str] | None = None,
    ) -> None:
        self.types = types or {}
        self._rows = rows
        self._length = length
        self._columns = None if columns is None else tuple(columns)
        self._cursor: tuple[Iterator[Any], int, deque[Any]] | None = None
        self._index: Sequence[Any] | RowIndex | None = None
        self._flat: Table | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in order."""
        if self._columns is None:
            first = next(iter(self), None)
            self._columns = tuple(first) if isinstance(first, dict) else ()
        return self._columns

    def __iter__(self) -> Iterator[Any]:
        return iter(self._rows())

    def __len__(self) -> int:
        if self._length is None:
            self._length = sum(1 for _ in self)
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            wanted = range(len(self))[index]
            if wanted.step < 0:
                return [*map(self._row_at, wanted)]
            rows = partial(self._rows_at, wanted)
            return Table(rows, length=len(wanted), columns=self._columns, types=self.types)
        return self._row_at(range(len(self))[index])

    def _rows_at(self, wanted: range) -> Iterator[Any]:
        if wanted.start > len(wanted):  # Most of a pass would go to getting there.
            return map(self._row_at, wanted)
        return islice(self, wanted.start, wanted.stop, wanted.step)

    def _row_at(self, position: int) -> Any:
        """Go on from the last look-up. The first one far back costs a pass, for an index."""
        if self._index is not None:
            return self._index[position]
        cursor, self._cursor = self._cursor, None
        rows, read, recent = cursor or (iter(self), 0, deque(maxlen=_ROWS_REMEMBERED))
        if position < read - len(recent):
            every = self._rows()
            self._index = every if isinstance(every, list | tuple) else RowIndex(every)
            return self._index[position]
        if position >= read:
            recent.extend(islice(rows, position + 1 - read))
            read = position + 1
        row = recent[position - read]
        self._cursor = rows, read, recent
        return row

    def __reversed__(self) -> Iterator[Any]:
        return map(self._row_at, reversed(range(len(self))))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Table | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds its rows itself, since it may outlive what they are read from."""
        return _held_in_memory, (list(self), self.columns)

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows>"


def _held_in_memory(rows: list[Any], columns: Sequence[str]) -> Table:
    return Table(lambda: rows, length=len(rows), columns=columns)
