"""What Python code returns comes back from the journal as it was."""

import copy
import dataclasses
import enum
import gc
import json
import pickle
import sqlite3
import uuid
from datetime import datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pydantic
import pytest

import loopkit

ID = uuid.UUID(int=1)
SECOND_HALF_PAST_TWO = datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
NANOS = pd.Timestamp("2025-01-02 03:04:05.123456789", tz="Asia/Tokyo")


class Colour(enum.Enum):
    RED = "red"


class Model(pydantic.BaseModel):
    id: uuid.UUID
    tags: set[Colour]


@dataclasses.dataclass
class Record:
    file: Path


SAME = [
    Path("out/a.txt"), ID, time(9, 30), timedelta(days=-1, microseconds=5), {1, "a"},
    frozenset({ID}), SECOND_HALF_PAST_TWO, NANOS, pd.Timedelta(1001), {ID: Decimal("1.50")},
]  # fmt: skip
CHANGED = [
    (Colour.RED, "red"),
    ([np.int64(5), np.bool_(True), np.float32(0.5), np.str_("a")], [5, True, 0.5, "a"]),
    (np.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
    (np.array(["2025-01-02", "NaT"], "datetime64[ns]"), [datetime(2025, 1, 2), None]),
    (np.datetime64("2025-01-02T00:00:00.000000001"), pd.Timestamp("2025-01-02 00:00:00.000000001")),
    ([pd.NaT, pd.NA], [None, None]),
    ({(2, 1), (1, 2)}, [[1, 2], [2, 1]]),
    (Model(id=ID, tags={Colour.RED}), {"id": ID, "tags": {"red"}}),
    (Record(Path("a")), {"file": Path("a")}),
]


async def stored(project, value):
    """Return the rows of a first call and of its repeat."""
    found, values = [], [value]
    async with project.runtime() as runtime:
        for _ in range(2):
            calls = runtime.map(lambda _: values.pop(), [1], run_id="r", on_error="ignore")
            async with calls as rows:
                found += [row async for row in rows]
            if found[0]["error"]:
                break
    return found


@pytest.mark.parametrize(("value", "kept"), [*((it, it) for it in SAME), *CHANGED])
async def test_a_result_is_the_same_from_the_journal_and_can_be_written_out(project, value, kept):
    first, again = await stored(project, value)
    assert first["output"] == kept
    assert again["output"] == kept
    assert type(again["output"]) is type(kept)
    if isinstance(kept, datetime):
        assert (str(again["output"].tzinfo), again["output"].fold) == (str(kept.tzinfo), kept.fold)
    assert json.loads(loopkit.as_text([again["output"]])) == json.loads(loopkit.as_text([kept]))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (pd.Series([1]), "pandas.Series is not plain data"),
        (np.longdouble(1), "numpy.longdouble is not plain data"),
        (pd.Timestamp(np.datetime64("12000-01-01")), "the year 12000"),
    ],
)
async def test_what_could_not_be_read_back_is_refused(project, value, cause):
    assert cause in (await stored(project, value))[0]["error"]


def test_a_set_is_written_and_looped_over_in_order(project):
    step = {"loop__ref": "names", "pause": 0, "params": {"output": "{{ item }} {{ names }}"}}
    loopkit.run({"vars": {"names": None}, "steps": [step]}, vars={"names": {10, 9}})
    assert project.printed == ["9 [9, 10]", "10 [9, 10]"]


@pytest.mark.parametrize("body", [dict, {"output": "{{ row }}"}])
async def test_a_data_frame_gives_its_rows(project, body):
    frame = pd.DataFrame(
        {"who": ["ann", "bob"], "town": ["Gent", None], "n": [1, 2], "day": [NANOS, pd.NaT]}
    ).set_index("who")
    async with project.runtime() as runtime, runtime.map(body, frame) as rows:
        assert [row["output"] async for row in rows] == [
            {"who": "ann", "town": "Gent", "n": 1, "day": NANOS},
            {"who": "bob", "town": None, "n": 2, "day": None},
        ]


async def test_a_data_frame_as_a_result_is_a_table(project):
    first, again = await stored(project, pd.DataFrame({"n": [1, 2]}).convert_dtypes())
    assert loopkit.as_text(first["output"]) == '[{"n": 1}, {"n": 2}]'
    assert (again["output"], again["output"].columns) == ([{"n": 1}, {"n": 2}], ("n",))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_result_with_a_loop_can_be_copied(project, clone):
    result = loopkit.run({"steps": [{"name": "l", "loop": [1, 2], "pause": 0, "steps": []}]})
    assert clone(result) == result
    assert clone(result).steps["l"].data.columns[:2] == ("index", "item")


def test_a_private_database_is_closed_once_its_tables_are_let_go(project):
    step = {"name": "q", "action": "sql.query", "params": {"query": "select 1"}, "reread": True}
    table = loopkit.run({"steps": [step]}).steps["q"].data
    connection = table.database._connection
    assert len(list(table)) == 1
    del table
    gc.collect()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        connection.execute("select 1")


def test_a_table_keeps_its_columns_in_a_run_with_a_secret(project):
    step = {"name": "t", "action": "table.inline", "params": {"rows": [], "columns": ["a"]}}
    result = loopkit.run({"vars": {"t": {"secret": True, "default": "hunter2"}}, "steps": [step]})
    assert result.steps["t"].data.columns == ("a",)
