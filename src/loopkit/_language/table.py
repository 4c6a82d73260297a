"""Rows that are read on demand, so that memory does not follow their number."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

_ROWS_REMEMBERED = 256


class Table(Sequence[Any]):
    """A read-only sequence of rows, each usually a mapping from column name to cell.

    `rows` is called for each pass over the table, from any thread, and must give the same rows
    each time. Without `length`, the first `len()` costs a pass. Without `columns`, they are the
    first row's.
    """

    def __init__(
        self,
        rows: Callable[[], Iterable[Any]],
        *,
        length: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        self._rows = rows
        self._length = length
        self._columns = None if columns is None else tuple(columns)
        self._cursor: tuple[Iterator[Any], int, deque[Any]] | None = None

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
                return list(self)[index]
            return Table(
                lambda: islice(self, wanted.start, wanted.stop, wanted.step),
                length=len(wanted),
                columns=self._columns,
            )
        return self._row_at(range(len(self))[index])

    def _row_at(self, position: int) -> Any:
        # Going on from the last look-up keeps `table[n]` in a loop linear in all.
        cursor, self._cursor = self._cursor, None
        if cursor is None or position < cursor[1] - len(cursor[2]):
            cursor = iter(self), 0, deque(maxlen=_ROWS_REMEMBERED)
        rows, read, recent = cursor
        if position >= read:
            recent.extend(islice(rows, position + 1 - read))
            read = position + 1
        row = recent[position - read]
        self._cursor = rows, read, recent
        return row

    def __reversed__(self) -> Iterator[Any]:
        return iter(list(self)[::-1])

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
