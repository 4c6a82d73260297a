"""`sql.export`, and the types with which a query's rows reach a Parquet file."""

import textwrap
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from postgres import postgres, postgres_url  # noqa: F401

EXPORT = """
      - action: sql.export
        params:
          database: db
          query: select * from t where id = {{ item }}
          filename: out/{{ item }}.parquet
"""
TWO_STEPS = """
      - name: rows
        action: sql.query
        params: {database: db, query: "select * from t where id = {{ item }}"}
        cache: %s
      - action: table.write
        params: {rows__ref: steps.rows.data, filename: "out/{{ item }}.parquet"}
"""


@pytest.mark.parametrize("body", [EXPORT, TWO_STEPS % False, TWO_STEPS % True])
async def test_files_of_one_query_have_one_schema(postgres, project, body):  # noqa: F811
    postgres.look("""
        create table t (
            id bigint, at timestamptz, cents numeric(12, 2), rate numeric, j jsonb,
            tags int[], "$" uuid
        );
        insert into t (id) values (1);
        insert into t values (2, now(), 1.5, 0.12345, '{"a": 1}', '{}', gen_random_uuid());
        insert into t values (3, now(), 7, 3, '"b"', '{4}', null)
    """)
    for _ in range(2):
        loop = "steps:\n  - loop: [0, 1, 2, 3]\n    pause: 0\n    steps:"
        assert (await project.run(loop + body)).status == "success"
        [schema] = {pq.read_schema(file) for file in (project.path / "out").iterdir()}
        assert [*map(str, schema.types)] == [
            "int64", "timestamp[us, tz=UTC]", "decimal128(12, 2)", "decimal128(38, 18)", "string",
            "list<element: int64>", "string",
        ]  # fmt: skip
    read = pq.read_table("out").to_pydict()
    assert read["rate"] == [None, Decimal("0.12345"), 3]
    assert (read["j"], read["tags"]) == ([None, '{"a": 1}', '"b"'], [None, [], [4]])


async def test_a_cell_that_does_not_fit_its_type_is_not_changed(postgres, project):  # noqa: F811
    query = "select 0.12345678901234567891 as n, 'infinity'::date as day"
    await postgres.step("sql.export", query=query, filename="o.parquet")
    assert pq.read_table("o.parquet").to_pylist() == [
        {"n": Decimal("0.12345678901234567891"), "day": "infinity"}
    ]


async def test_creates_spares_the_query_and_the_journal_gets_no_rows(project):
    text = textwrap.dedent("""
        steps:
          - action: sql.export
            creates: out.csv
            params: {query: "select 'tele' || 'scope' as word", filename: "{{ target }}"}
    """)
    await project.run(text)
    assert (await project.run(text.replace("select", "broken"))).status == "success"
    assert (project.path / "out.csv").read_text().split() == ["word", "telescope"]
    assert not any(b"telescope" in it.read_bytes() for it in project.state.rglob("journal*"))


async def test_a_column_of_nulls_has_no_type(project):
    await project.run(
        "steps: [{action: sql.export, params: {query: select null n, filename: o.parquet}}]"
    )
    assert str(pq.read_schema("o.parquet").types[0]) == "null"
