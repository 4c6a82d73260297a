"""Every file gets the same types, also for an hour with no rows, or only nulls in a column."""

import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "placed": pa.timestamp("us", "UTC"),
        "amount": pa.decimal128(12, 2),
        "shipped": pa.timestamp("us", "UTC"),
    }
)


def write(rows, path):
    pq.write_table(pa.Table.from_pylist(list(rows), SCHEMA), path)
