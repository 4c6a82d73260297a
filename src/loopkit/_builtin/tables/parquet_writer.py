"""Writes a table as Parquet. A first pass finds a type that holds all cells of each column."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetWriter

from loopkit import Table, TableFile, as_text

_BYTES_AT_ONCE, _CELLS_AT_ONCE = 2**20, 50_000
_LARGEST_EXACT_FLOAT = 2**53
_TYPES = {
    bool: pyarrow.bool_(),
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    bytes: pyarrow.binary(),
    date: pyarrow.date32(),
    datetime: pyarrow.timestamp("us"),
    UTC: pyarrow.timestamp("us", "UTC"),
    time: pyarrow.time64("us"),
    timedelta: pyarrow.duration("us"),
}
_JSON = "json"
_NAMED = {
    **{kind.__name__: _TYPES[kind] for kind in (bool, int, float, bytes, date, datetime)},
    "datetime_utc": _TYPES[UTC],
    # As Spark has it. The scale of the cells at hand would differ from file to file.
    "decimal": pyarrow.decimal128(38, 18),
    "str": pyarrow.string(),
    _JSON: pyarrow.string(),
}
_REFUSALS = (pyarrow.ArrowException, OverflowError, TypeError, ValueError)


def write_parquet(file: TableFile, rows: Table) -> None:
    columns = {name: _Column(_named(rows.types.get(name, ""))) for name in rows.columns}
    rows = _with_json_as_text(rows)
    for batch in _batches(rows):
        for name, column in columns.items():
            column.add([cell for row in batch if (cell := row.get(name)) is not None])
    types = {name: column.type() for name, column in columns.items()}
    for name, column in columns.items():
        if types[name] is None and column.is_worth_a_warning():
            file.warn(f"{file.name}: no one type holds the column '{name}', so it is text.")
    schema = pyarrow.schema(
        [(as_text(name), pyarrow.string() if it is None else it) for name, it in types.items()]
    )
    # The least and the greatest cell of each row group stay in memory, and text can be long.
    unmeasured = None, _NAMED["str"], _TYPES[bytes]
    measured = [as_text(name) for name, it in types.items() if it not in unmeasured]
    with (
        file.path.open("wb") as stream,
        ParquetWriter(stream, schema, write_statistics=measured) as writer,
    ):
        for batch in _batches(rows):
            arrays = [_array([row.get(name) for row in batch], it) for name, it in types.items()]
            writer.write_batch(pyarrow.record_batch(arrays, schema=schema))


def _named(name: str) -> Any:
    """Return the type that a name in `Table.types` stands for, or None."""
    if entry := re.fullmatch(r"list\[(.+)\]", name):
        kind = _named(entry[1])
        return None if kind is None else pyarrow.list_(kind)
    if sizes := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", name):
        digits, scale = map(int, sizes.groups())
        if scale <= digits <= 38:
            return pyarrow.decimal128(digits, scale)
    return _NAMED.get(name.partition("(")[0])


def _with_json_as_text(rows: Table) -> Table:
    """Its shape may differ from cell to cell, and from file to file."""
    if not (names := [name for name, kind in rows.types.items() if kind == _JSON]):
        return rows

    def spelt(row: Any) -> Any:
        return row | {it: as_text([row[it]])[1:-1] for it in names if row.get(it) is not None}

    return Table(lambda: map(spelt, rows), columns=rows.columns)


def _batches(rows: Table) -> Iterator[list[Any]]:
    """Each becomes a row group, and is as large as it can be without taking much memory."""
    rest, most = iter(rows), max(_CELLS_AT_ONCE // max(len(rows.columns), 1), 1)
    while True:
        batch, size = [], 0
        for row in islice(rest, most):
            batch.append(row)
            size += sum(map(_size, row.values()))
            if size > _BYTES_AT_ONCE:
                break
        if not batch:
            return
        yield batch


def _size(cell: Any) -> int:
    if type(cell) in (str, bytes):
        return len(cell)
    if isinstance(cell, list | dict):
        return sum(map(_size, cell.values() if isinstance(cell, dict) else cell))
    return 8


def _array(cells: list[Any], kind: Any) -> Any:
    if kind is None:
        cells = [cell if cell is None or type(cell) is str else as_text(cell) for cell in cells]
    return pyarrow.array(cells, pyarrow.string() if kind is None else kind)


class _Column:
    """pyarrow's own guess would cut a datetime to a date, or make a number of a boolean."""

    def __init__(self, declared: Any) -> None:
        #: The type that its source has named, while all cells fit that.
        self._declared = declared
        self._kinds: set[Any] = set()
        self._largest = self._whole_digits = self._scale = 0
        #: The type of its lists or mappings, or False if they have none in common.
        self._nested: Any = None

    def add(self, cells: list[Any]) -> None:
        try:
            if self._declared is not None:
                pyarrow.array(cells, self._declared)
        except _REFUSALS:
            self._declared = None
        kinds = set(map(type, cells))
        if any(issubclass(kind, datetime | time) for kind in kinds):
            kinds = set(map(_kind_of_time, cells))
        self._kinds |= kinds
        if int in kinds:
            self._largest = max(self._largest, *(abs(it) for it in cells if type(it) is int))
        if Decimal in kinds:
            self._add_decimals([it for it in cells if type(it) is Decimal])
        if kinds & {list, dict} and self._nested is not False:
            self._nested = self._nested_type(cells)

    def _add_decimals(self, cells: list[Decimal]) -> None:
        for cell in cells:
            if isinstance(exponent := cell.as_tuple().exponent, int):
                self._scale = max(self._scale, -exponent)
                self._whole_digits = max(self._whole_digits, cell.adjusted() + 1)
            else:
                self._kinds.add(str)

    def _nested_type(self, cells: list[Any]) -> Any:
        try:
            array = pyarrow.array(cells)
            types = [array.type] if self._nested is None else [self._nested, array.type]
            schemas = [pyarrow.schema([("cell", it)]) for it in types]
            common = pyarrow.unify_schemas(schemas).types[0]
        except _REFUSALS:
            return False
        # A struct would give each mapping the keys of all the others.
        is_same = all(_count_keys(it) in (0, _count_keys(common)) for it in types)
        return common if is_same and repr(array.to_pylist()) == repr(cells) else False

    def type(self) -> Any:
        """Return the type that holds every cell, or None for text."""
        kinds = self._kinds
        if self._declared is not None:
            return self._declared
        if not kinds:  # As text, it would turn that column of the files read with it into text.
            return pyarrow.null()
        if kinds == {int, float} and self._largest <= _LARGEST_EXACT_FLOAT:
            return _TYPES[float]
        if kinds <= {int, Decimal} and (Decimal in kinds or self._largest >= 2**63):
            digits = max(self._whole_digits, Decimal(self._largest).adjusted() + 1) + self._scale
            return pyarrow.decimal128(38, self._scale) if digits <= 38 else None
        if kinds in ({list}, {dict}):
            is_fit = self._nested is not False and "struct<>" not in str(self._nested)
            return self._nested if is_fit else None
        return _TYPES.get(next(iter(kinds))) if len(kinds) == 1 else None

    def is_worth_a_warning(self) -> bool:
        """Text, a path and the like are text in any format."""
        return not self._kinds.isdisjoint((*_TYPES, Decimal, list, dict))


def _kind_of_time(cell: Any) -> Any:
    if isinstance(cell, datetime) and not getattr(cell, "nanosecond", 0):
        return UTC if cell.tzinfo else datetime
    return str if isinstance(cell, time) and cell.tzinfo else type(cell)


def _count_keys(kind: Any) -> int:
    fields = [kind.field(n) for n in range(kind.num_fields)]
    own = len(fields) if pyarrow.types.is_struct(kind) else 0
    return own + sum(_count_keys(it.type) for it in fields)
