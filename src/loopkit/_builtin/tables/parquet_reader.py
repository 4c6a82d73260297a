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
from loopkit._builtin.tables.text_file import UnchangingFile, content_error

_ROWS_AT_ONCE = 256
_BUFFER = 2**16
_ROW_NUMBERS_OF_PANDAS = re.compile(r"__index_level_\d+__")


def read_parquet(file: TableFile) -> Table:
    """Check the whole file, and return a table that streams it again on each pass."""
    source = UnchangingFile(file.path, file.name)

    @contextmanager
    def opened() -> Iterator[Any]:
        with source.open() as stream:
            try:
                yield ParquetFile(stream, buffer_size=_BUFFER, pre_buffer=False)
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                raise content_error(
                    file.name,
                    f"this is not a Parquet file that can be read ({str(error).strip()}). If it "
                    "is cut off or damaged, get it again.",
                ) from None

    with opened() as parquet:
        facts = parquet.metadata
        groups = (facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        refuse_expansion(file.name, file.path.stat().st_size, max(sum(groups), facts.num_rows))
        names = [
            it for it in parquet.schema_arrow.names if not _ROW_NUMBERS_OF_PANDAS.fullmatch(it)
        ]
    for name, times in Counter(names).most_common(1):
        if times > 1:
            raise content_error(file.name, f"the column '{name}' is repeated. Rename one.")

    def rows() -> Iterator[dict[str, Any]]:
        with opened() as parquet:
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                yield from batch.select(names).to_pylist(maps_as_pydicts="strict")

    return Table(rows, length=sum(1 for _ in rows()), columns=names)
