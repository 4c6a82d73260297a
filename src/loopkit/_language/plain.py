"""Turns what Python code returns into data that the journal can give back unchanged.

No library is imported for this: a value can be of its types only if it is loaded already.
"""

import dataclasses
import sys
from collections.abc import Iterator, KeysView, Mapping, Set, ValuesView
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import attrs

from loopkit._language.errors import InputError
from loopkit._language.table import Table
from loopkit._language.values import SCALARS, Unavailable, as_text, kind_of


def is_instance(value: Any, module: str, name: str) -> bool:
    """Say whether a value is of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any) -> Any:
    """Return a value as plain data, or raise `InputError`."""
    if type(value) in SCALARS:
        return value
    if type(value) is dict and SCALARS.issuperset(map(type, (*value, *value.values()))):
        return value.copy()
    if type(value) is list:
        return value.copy() if SCALARS.issuperset(map(type, value)) else [*map(plain, value)]
    if isinstance(value, Table):
        return value
    if isinstance(value, Mapping):
        return {_plain_key(key): plain(cell) for key, cell in value.items()}
    if isinstance(value, list | tuple | range | KeysView | ValuesView):
        return [plain(cell) for cell in value]
    if isinstance(value, Set):
        return _plain_set(value)
    if isinstance(value, Enum):
        return plain(value.value)
    return _plain_object(value)


def _plain_key(key: Any) -> Any:
    key = plain(key)
    if isinstance(key, list | dict | Table):
        raise InputError(f"{kind_of(key)} cannot be a key in plain data. Use text for the keys.")
    return key


def _plain_set(members: Set[Any]) -> Any:
    entries = [plain(member) for member in members]
    with suppress(TypeError):
        return frozenset(entries) if isinstance(members, frozenset) else set(entries)
    return sorted(entries, key=as_text)  # Its tuples have become lists, which no set can hold.


def _plain_object(value: Any) -> Any:
    if _is_missing(value):
        return None
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return _from_numpy(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, date) and not MINYEAR <= value.year <= MAXYEAR:
        raise InputError(f"a date in the year {value.year} cannot be kept. Return it as text.")
    if isinstance(value, date | time | timedelta | Decimal) or is_instance(value, "uuid", "UUID"):
        return value
    if isinstance(value, PurePath):
        return Path(value)
    if isinstance(value, Unavailable):
        value.fail()
    if (table := frame_rows(value)) is not None:
        return table
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
        if attrs.has(type(value)):
            return plain(attrs.asdict(value, recurse=False))
        if callable(getattr(value, "model_dump", None)):
            return plain(value.model_dump())
    raise _not_plain(value)


def _not_plain(value: Any) -> InputError:
    library = type(value).__module__.partition(".")[0]
    name = f"{library}." * (library in ("numpy", "pandas")) + type(value).__name__
    return InputError(
        f"a value of type {name} is not plain data, so it cannot be kept. Return text, numbers, "
        "booleans, dates, decimals, bytes, lists, mappings or dataclasses."
    )


def _is_missing(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return any(value is getattr(pandas, name, None) for name in ("NaT", "NA"))


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        is_exact = value.dtype.kind not in "mM"
        return plain(value.tolist() if is_exact else list(value))
    native = value.item()
    # NumPy turns a time that Python's own types cannot hold into a bare number.
    if value.dtype.kind in "mM" and isinstance(native, int):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        if coarse == value and not isinstance(coarse.item(), int):
            return coarse.item()
        if pandas := sys.modules.get("pandas"):
            return plain((pandas.Timestamp if value.dtype.kind == "M" else pandas.Timedelta)(value))
        raise _not_plain(value)
    if type(native) is type(value):  # A long double.
        raise _not_plain(value)
    return plain(native)


def frame_rows(frame: Any) -> Table | None:
    """Return the rows of a DataFrame, which by itself would yield its columns. Else None."""
    if is_instance(frame, "polars", "DataFrame"):
        return Table(lambda: frame.iter_rows(named=True), length=len(frame), columns=frame.columns)
    if not is_instance(frame, "pandas", "DataFrame"):
        return None
    # An index with a name is data, as after `groupby`.
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    columns = [as_text(name) for name in frame.columns]
    if len(set(columns)) < len(columns):
        raise InputError("the DataFrame has two columns of one name. Rename one of them.")
    are_floats = [kind.kind == "f" for kind in frame.dtypes]

    def rows() -> Iterator[dict[str, Any]]:
        for values in frame.itertuples(index=False, name=None):
            yield dict(zip(columns, map(_cell, values, are_floats), strict=True))

    return Table(rows, length=len(frame), columns=columns)


def series_cells(series: Any) -> list[Any] | None:
    """Return the values of a pandas Series, as the rows of its frame have them. Else None."""
    if not is_instance(series, "pandas", "Series"):
        return None
    is_float = series.dtype.kind == "f"
    return [_cell(value, is_float) for value in series]


def _cell(value: Any, is_float: bool) -> Any:
    if type(value) not in SCALARS:
        is_scalar = _is_missing(value) or is_instance(value, "numpy", "generic")
        return plain(value) if is_scalar else value
    # pandas also marks missing text with NaN.
    return None if value != value and not is_float else value
