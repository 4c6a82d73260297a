"""Finds any row of a stream by its position, from a copy that is on disk once it is large."""

import io
import pickle
import threading
import weakref
from array import array
from collections.abc import Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any

_BYTES_IN_MEMORY = 1 << 20
_ROWS_IN_A_PAGE = 16
_COPIED = (str, int, float, type(None), dict, list, tuple, bytes, date, time, timedelta, Decimal)


class RowIndex:
    """The file has no name, and goes with this object."""

    def __init__(self, rows: Iterable[Any]) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        #: What is not plain data stays in memory, since a copy of it might not be the same.
        self._others: dict[int, Any] = {}
        self._starts = array("q", [0])
        rest = iter(rows)
        while page := [*islice(rest, _ROWS_IN_A_PAGE)]:
            _Writer(self._file, self._others).dump(page)
            self._starts.append(self._file.tell())

    def __getitem__(self, position: int) -> Any:
        page, place = divmod(position, _ROWS_IN_A_PAGE)
        with self._lock:
            start = self._file.seek(self._starts[page])
            content = self._file.read(self._starts[page + 1] - start)
        return _Reader(io.BytesIO(content), self._others).load()[place]


class _Writer(pickle.Pickler):
    def __init__(self, file: Any, others: dict[int, Any]) -> None:
        super().__init__(file)
        self._others = others

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, _COPIED):
            return None
        self._others[id(value)] = value
        return id(value)


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any, others: dict[int, Any]) -> None:
        super().__init__(file)
        self._others = others

    def persistent_load(self, key: int) -> Any:
        return self._others[key]
