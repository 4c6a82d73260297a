"""The queries behind the page's tables, held against a plain walk over the same rows."""

import json
import tracemalloc
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopkit._store import search
from loopkit._store.database import Database
from loopkit._store.rows import GONE, IterationRow, LogRow, StepRow
from loopkit._store.search import Search, fold, has_status

TEXTS = [
    "Zürich",
    "zurich",
    "МОСКВА, Ёлка",
    "Łódź",
    'a "b" c:\\temp',
    "x\x1ey",
    "line\nnew",
    "😀 ok",
]
WORDS = ["", "ZURICH", "zür", "елка москва", "lodz", 'c:\\temp "b"', "nnew", "u00", "😀", "#2", "y"]
STATUSES = ["success", "failure", "running", "cancelled"]

CONTENT = st.tuples(
    st.sampled_from(TEXTS), st.sampled_from(STATUSES), st.integers(0, 3), st.booleans()
)


@st.composite
def loop(draw, path, most):
    """Its items have moved or gone, as after a resume."""
    contents = draw(st.lists(CONTENT, max_size=most))
    numbers = range(1, len(contents) + 1)
    positions = draw(st.one_of(st.just(numbers), st.permutations([GONE, *numbers])))
    return [
        IterationRow(
            path,
            number,
            position,
            item="1" if is_in_error else json.dumps(text),
            error=text if is_in_error else "",
            status=status,
            started=1,
            ended=1 + seconds * (1 + number / 100),
        )
        for number, position, (text, status, seconds, is_in_error) in zip(
            numbers, positions, contents, strict=False
        )
    ]


def journal(rows):
    database = Database(None)
    database.open_to_write()
    for row in rows:
        database.write({type(row): [row]})
    return database


def paths(pages):
    return list(dict.fromkeys(chain.from_iterable(pages)))


@given(st.data(), st.sampled_from(WORDS), st.sampled_from(["", *STATUSES]), st.booleans())
def test_it_finds_what_a_walk_over_all_rows_does(data, text, status, is_reversed):
    outer = data.draw(loop(".a", 7))
    inner = {row: data.draw(loop(f"{row.path}.b", 5)) for row in outer}
    database = journal([*outer, *chain(*inner.values())])

    def present(rows):
        rows = sorted(rows, key=lambda row: row.position, reverse=is_reversed)
        return [row for row in rows if row.position != GONE]

    def is_wanted(row, around="1"):
        whole = fold(f"{json.loads(row.item)} {row.error} {json.loads(around)}")
        has_text = row.position == 2 if text == "#2" else all(map(whole.count, fold(text).split()))
        return has_text and status in ("", row.status)

    wanted = {
        ("a",): [row for row in present(outer) if is_wanted(row)],
        ("a", "b"): [
            it for row in present(outer) for it in present(inner[row]) if is_wanted(it, row.item)
        ],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "_STRETCH", 3)
        patch.setattr(search, "_FIRST_STRETCH", 1)
        patch.setattr(search, "_LOOPS_AT_ONCE", 2)
        for route, rows in wanted.items():
            found = Search(database, "", route, text, is_reversed)
            assert paths(found.in_order(has_status(status))) == [row.path for row in rows]


def test_the_slowest_come_first_through_any_number_of_rounds(monkeypatch):
    monkeypatch.setattr(search, "_SLOWEST_AT_ONCE", 3)
    times = [5, 1, 9, 7, 3, 8, 2, 6, 4, 10]
    rows = [
        IterationRow(".a", n, n, status="success", started=1.8e9, ended=1.8e9 + seconds / 7)
        for n, seconds in enumerate(times, 1)
    ]
    found = paths(Search(journal(rows), "", ("a",)).slowest_first("true"))
    assert [times[int(path[3:]) - 1] for path in found] == sorted(times, reverse=True)


def test_huge_rows_are_read_a_few_at_a_time():
    database = journal(
        [IterationRow(".a", n, n, item=f'"{"x" * 50_000} {n}."') for n in range(1, 801)]
    )
    tracemalloc.start()
    found = paths(Search(database, "", ("a",), "777.").in_order("true"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [".a.777"] and peak < 15_000_000


def test_steps_and_logs_are_read_only_when_it_goes_deeper():
    rows = [IterationRow(".a", n, n, item='"shop"') for n in (1, 2, 3)]
    rows += [
        StepRow(".a.1", "s", "s", 1, "", 1, data=json.dumps("Öl")),
        LogRow(".a.3", 1, "info", "Öl"),
    ]
    rows += [
        IterationRow(".a", 4, 4, item='"shop"', status="success", ignored=1),
        IterationRow(".a.4.b", 1, 1, status="failure", error="Öl"),
    ]
    found = Search(journal(rows), "", ("a",), "ol shop")
    assert paths(found.in_order("true")) == []
    assert found.go_deeper() and paths(found.in_order("true")) == [".a.1", ".a.3", ".a.4"]
