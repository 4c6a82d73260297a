"""Look-ups in a large value give what they give in a small one, without a pass for each."""

from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopkit
from loopkit._language import javascript, javascript_values
from loopkit._language.values import ColumnFinder, PositionalRow

THING = object()
ROWS = [
    PositionalRow(n=n, at=datetime.fromtimestamp(n, UTC), price=Decimal(n), others=[Path(), THING])
    for n in range(700)
]
PLACES = st.integers(-700, 699)
SLICES = st.builds(slice, st.none() | PLACES, st.none() | PLACES, st.sampled_from([1, 3, -2]))


class Counted(loopkit.Table):
    def __init__(self, rows):
        super().__init__(self._each, length=len(rows))
        self.rows, self.read = rows, 0

    def _each(self):
        for row in self.rows:
            self.read += 1
            yield row


@given(st.lists(PLACES | SLICES, max_size=8))
@settings(max_examples=60)
def test_a_table_answers_as_a_list_does(indexes):
    table = Counted(ROWS)
    for index in indexes:
        assert table[index] == ROWS[index]
    assert [*reversed(table)] == ROWS[::-1]
    assert table[0]["column1"] == 0 and table[0]["others"][1] is THING


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("{{ t[item * 311 % 700].n }}", lambda n: n * 311 % 700),
        ("{{ t[-1].n - t[item].n }}", lambda n: 699 - n),
        ("{{ (t | last).n + (t | reverse | first).n }}", lambda n: 2 * 699),
        ("{{ t[item:item + 2] | sum('n') }}", lambda n: 2 * n + 1),
        ("{{ (t | flat)[item * 7].output }}", lambda n: n * 7),
        ("${ t[item * 311 % 700].n + t.at(-1).n }", lambda n: n * 311 % 700 + 699),
    ],
)
async def test_the_items_of_a_loop_share_a_few_passes(written, value):
    results = ({"n": n, "item": n, "output": n, "status": "", "error": None} for n in range(700))
    table = Counted([*results])
    loop = {"name": "l", "loop": [*range(100)], "pause": 0, "steps": [], "output": written}
    async with loopkit.Runtime() as runtime:
        result = await runtime.run({"vars": {"t": None}, "steps": [loop]}, vars={"t": table})
    assert [row["output"] for row in result.steps["l"].data] == [*map(value, range(100))]
    assert table.read <= 5 * 700


NAMES = st.sampled_from(["a b", "A_B", "ab", "a-b (1)", "ab (2)", "c (1)", "C (2)", "c", "d"])


@given(st.lists(NAMES), st.lists(NAMES))
def test_a_key_is_found_in_a_large_mapping_as_in_a_row(keys, names):
    def outcome(find, name):
        try:
            return find(name, mapping)
        except loopkit.ActionError:
            return "ambiguous"

    mapping, finder = dict.fromkeys([*keys, *range(300)]), ColumnFinder()
    for name in names:
        assert outcome(finder.find, name) == outcome(loopkit.find_column, name)


LARGE = {
    "rows": [{"n": n, "big": 2**60 + n} for n in range(150)],
    "table": loopkit.Table(lambda: iter(range(150))),
    "prices": {f"k{n}": [n] for n in range(150)},
    "numbered": {n: -n for n in range(150)},
    "mixed": {1.5: "a", None: "b", "7": "c", **{n: n for n in range(150)}},
}
USES = [
    "X[i]", "X[i + 1]", "X['k' + i]", "X[1.5]", "X['']", "X.length", "X.at?.(-i)", "i in X",
    "X.slice?.(i, i + 20)", "X.map?.((_, n) => n)[i]", "Object.keys(X).length", "X", "[X][0][i]",
    "Array.isArray(X)", "X.hasOwnProperty(i)", "X.reverse?.()[i]", "({...X})[i]", "'' + X",
    "(X[i] = 5, X[i])", "(delete X[i], X[i])", "X instanceof Array", "X.constructor.name",
    "(() => { try { return X[i + 3] } catch { return 'caught' } })()",
    "Array.from({length: 30}, (_, n) => X[n * 37 % 150])",
]  # fmt: skip


@given(
    st.lists(st.tuples(st.sampled_from(USES), st.sampled_from([*LARGE])), min_size=1, max_size=3),
    st.integers(-2, 160),
)
@settings(max_examples=300)
def test_a_script_cannot_tell_that_it_has_only_part_of_a_value(uses, index):
    code = f"[{', '.join(use.replace('X', name) for use, name in uses)}]"
    in_parts = javascript.evaluate(LARGE | {"i": index}, code)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(javascript_values, "_FEW_ENTRIES", 1000)
        assert in_parts == javascript.evaluate(LARGE | {"i": index}, code)
