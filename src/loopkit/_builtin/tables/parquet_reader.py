"""Reads a Parquet file, a few rows at a time."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from loopkit import Table, TableFile
from loopkit._builtin.tables.expansion import refuse_expansion
from loopkit._builtin.tables.text_file import (
    CELL_LIMIT,
    CELL_TOO_LONG,
    UnchangingFile,
    content_error,
)

_ROWS_AT_ONCE, _MOST_BYTES_AT_ONCE = 256, 2**30
_BUFFER = 2**16
_UNNAMED_INDEX = re.compile(r"\A__index_level_(\d+)__\Z")


def read_parquet(file: TableFile) -> Table:
    """Check the whole file, and return a table that streams it again on each pass."""
    source = UnchangingFile(file.path, file.name)

    @contextmanager
    def opened() -> Iterator[Any]:
        with source.open() as stream:
            try:
                yield ParquetFile(
                    stream, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
                )
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                raise content_error(
                    file.name,
                    f"this is not a Parquet file that can be read ({str(error).strip()}). If it "
                    "is cut off or damaged, get it again.",
                ) from None

    size = file.path.stat().st_size
    with opened() as parquet:
        facts, schema = parquet.metadata, parquet.schema_arrow
        groups = [facts.row_group(n).total_byte_size for n in range(facts.num_row_groups)]
        counters = dict(_counters(schema))
    refuse_expansion(file.name, size, max(sum(groups), facts.num_rows))
    # Each row may repeat a value that is as large as its whole group.
    at_once = min(max(_MOST_BYTES_AT_ONCE // max([1, *groups]), 1), _ROWS_AT_ONCE)
    kept = [n for n, field in enumerate(schema) if not _is_row_number(field)]
    names = [_UNNAMED_INDEX.sub(r"index_\1", schema.names[n]) for n in kept]
    for name, times in Counter([*names, *counters]).most_common(1):
        if times > 1:
            raise content_error(file.name, f"the column '{name}' is repeated. Rename one.")

    def rows() -> Iterator[dict[str, Any]]:
        expanded = number = 0
        with opened() as parquet:
            for batch in parquet.iter_batches(at_once, use_threads=False):
                refuse_expansion(file.name, size, expanded := expanded + batch.nbytes)
                for row in (
                    batch.select(kept).rename_columns(names).to_pylist(maps_as_pydicts="strict")
                ):
                    if batch.nbytes > CELL_LIMIT and any(map(_is_too_long, row.values())):
                        raise content_error(f"{file.name}, row {number + 1}", CELL_TOO_LONG)
                    yield (
                        row | {name: it[number] for name, it in counters.items()}
                        if counters
                        else row
                    )
                    number += 1

    return Table(rows, length=sum(1 for _ in rows()), columns=[*names, *counters])


def _is_row_number(field: Any) -> bool:
    return bool(_UNNAMED_INDEX.fullmatch(field.name) and pyarrow.types.is_integer(field.type))


def _counters(schema: Any) -> Iterator[tuple[str, range]]:
    """Yield each named index that pandas has stored as a range, and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            yield str(index["name"]), range(index["start"], 2**63 * index["step"], index["step"])


def _is_too_long(cell: Any) -> bool:
    return isinstance(cell, str | bytes) and len(cell) > CELL_LIMIT
