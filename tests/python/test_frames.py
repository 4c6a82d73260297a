"""A DataFrame as the items of `map`: which cells count, and what a repeat says of old results."""

import pandas
import pytest

import loopkit
from loopkit._store.bytecode import keys_read

pytestmark = pytest.mark.usefixtures("project")


def test_the_column_that_a_map_has_made_makes_no_call_new(capsys):
    def total(row):
        print("paid")
        return row["price"] * row.get("units", 1)

    frame = pandas.DataFrame({"price": [10, 20]})
    for _ in range(2):
        frame["total"] = loopkit.map(total, frame, cache=True)
    assert capsys.readouterr().out.count("paid") == 2
    assert loopkit.map(total, frame.assign(units=[3, 4]), cache=True) == [30, 80]
    assert loopkit.map(lambda row: len(row), frame, cache=True) == [2, 2]


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ("x = 1; return x + row['a'] + row.get('b') + row.get('c', 0)", ["a", "b", "c"]),
        ("return f'{row[\"a\"]}'.upper()", ["a"]),
        ("return 1", []),
        ("return row['a'], row", None),
        ("return row[name]", None),
        ("return row['a' + name]", None),
        ("return row.get('a' + name)", None),
        ("return row.get('a' if name else 'b')", None),
        ("return row.pop('a')", None),
        ("return 'a' in row", None),
        ("return (row or name)['a']", None),
        ("row['a'] = 1", None),
        ("return lambda: row", None),
        ("return '{row[a]}'.format(**locals())", None),
    ],
)
def test_only_cells_that_are_named_outright_are_known(body, keys):
    made = {}
    exec(f"def function(row, name=''): {body}", made)
    assert keys_read(made["function"].__code__, "row") == keys


def test_a_series_gives_what_the_rows_of_its_frame_do():
    frame = pandas.DataFrame({"text": ["a", None], "n": pandas.array([1, None], "Int64")})
    assert loopkit.map(repr, frame["text"]) == ["'a'", "None"]
    assert loopkit.map(repr, frame["n"]) == ["1", "None"]


def test_each_repeat_warns_of_results_from_before_an_edit(capsys):
    def call(factor, **keys):
        made = {}
        exec(f"def times(n): return n * {factor}", made)
        outputs = loopkit.map(made["times"], [1], run_id="r", **keys)
        return outputs, "give update=True" in capsys.readouterr().err

    assert [call(2), call(3), call(3)] == [([2], False), ([2], True), ([2], True)]
    assert [call(3, update=True), call(3)] == [([3], False)] * 2
    assert [call(4, rerun=True)[0], call(4)] == [[4], ([4], False)]


def test_a_row_that_has_changed_under_its_key_is_kept_with_a_warning(capsys):
    def price(row):
        return row["price"]

    frame = pandas.DataFrame({"id": [1, 2], "price": [10, 20]})
    loopkit.map(price, frame, run_id="r", key="id")
    frame.loc[0, "price"] = 99
    assert loopkit.map(price, frame, run_id="r", key="id") == [10, 20]
    assert "1 of the items of 'map' have other content" in capsys.readouterr().err
    assert loopkit.map(price, frame, run_id="r", key="id", update=True) == [99, 20]
