"""Each quick way for usual input gives what the general way does."""

import asyncio
import os
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopkit
from loopkit._builtin.tables import csv_rows
from loopkit._language import coerce
from loopkit._language.errors import Place
from loopkit._language.expressions import Compiler
from loopkit._language.filters import standard_filters
from loopkit._language.reader import literal
from loopkit._language.sandbox import MISSING
from loopkit._language.values import PositionalRow
from loopkit._language.variables import Variable, plan_feed
from loopkit._store.database import Database
from loopkit._store.records import real_path
from loopkit._store.rows import IterationRow


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Exception as error:
        return type(error), str(error)


@given(
    st.from_regex(r"[+-]?[0-9]{1,20}([.,][0-9]{0,20})?", fullmatch=True)
    | st.from_regex(r"[0-9]{4}-[01][0-9]-[0-3][0-9]", fullmatch=True)
)
@settings(max_examples=500)
def test_a_usual_cell_is_read_as_it_is_with_a_space_after_it(text):
    for read in (coerce.to_int, coerce.to_float, coerce.to_number, coerce.to_date):
        assert outcome(read, text) == outcome(read, f"{text} ")


CELLS = ["", " ", "a", "12", "1.5", "yes", "2025-01-02", "[1]", 1, 1.0, True, None, [1], {"a": 1}]
CELLS += [date(2025, 1, 2), datetime(2025, 1, 2, 3), Decimal(2)]
TYPES = [*coerce.TYPES.items(), (None, None), (None, coerce.to_number), (None, coerce.to_bool)]


@given(st.lists(st.tuples(st.sampled_from(TYPES), st.sampled_from(CELLS)), min_size=1, max_size=3))
@settings(max_examples=500)
def test_a_row_feeds_each_variable_what_that_would_make_of_its_cell(columns):
    declared = {
        f"v{n}": Variable(f"v{n}", Place(""), literal(None), kind, convert=convert)
        for n, ((kind, convert), _) in enumerate(columns)
    }
    row = {name: cell for name, (_, cell) in zip(declared, columns, strict=True)}
    expected = outcome(lambda: {name: declared[name].fit(cell) for name, cell in row.items()})
    feed = plan_feed(row, declared, (), (), ())
    assert outcome(feed.values, row) == outcome(feed.values, PositionalRow(row)) == expected


class Names:
    def lookup(self, name):
        return {"n": 3, "x": 1.5, "s": "12", "row": {"A b": [1, 2], "n": None}}.get(name, MISSING)

    def known_names(self):
        return ["n", "row"]


OPERANDS = st.sampled_from(["n", "x", "s", "row", "row.a_b", "row.n", "gone", "2", "'a'", "range"])
FORMS = [
    "(%s + %s)", "(%s * %s)", "(%s // %s)", "(%s < %s)", "(%s ~ %s)", "(%s if %s)", "[%s, %s]",
    "%s[%s]", "(%s | default(%s))", "(%s | join(%s))", "(%s is defined and %s)", "%s(%s)",
    "(%s | map('string') | list + [%s])", "%s.get(%s)", "(%s is divisibleby(%s))",
]  # fmt: skip
EXPRESSIONS = st.recursive(
    OPERANDS,
    lambda inner: st.builds(lambda form, *two: form % two, st.sampled_from(FORMS), inner, inner),
    max_leaves=4,
)


@given(st.lists(EXPRESSIONS.map("{{ %s }}".__mod__) | st.sampled_from(["it's ", "${n + 1}"])))
@settings(max_examples=200)
def test_text_without_a_statement_gives_what_it_does_within_one(parts):
    compiler, text = Compiler(standard_filters(Path()), {}), "".join(["-", *parts])
    plain, within = (
        outcome(compiler.compile(it, True).as_template(Place("")), Names())
        for it in (text, f"{{% if true %}}{text}{{% endif %}}")
    )
    assert plain == within


@given(
    st.lists(st.sampled_from(["a", "bcd", ",", "\t", " ", '"', "\n", "\r\n", "\r", "\0", "\x85"])),
    st.builds(csv_rows.Dialect, st.sampled_from(",\t "), st.booleans(), bare_quotes=st.booleans()),
)
@settings(max_examples=1000)
def test_a_line_without_quotes_is_split_as_the_parser_splits_it(pieces, dialect):
    def rows():
        lines = [it.decode() for it in "".join(pieces).encode().splitlines(keepends=True)]
        return [(line, type(it), it) for line, it in csv_rows.split(lines, dialect, 1)]

    quick = outcome(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_rows, "CELL_LIMIT", 0)
        assert quick == outcome(rows)


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    top = tmp_path_factory.mktemp("links")
    (top / "run/a/a").mkdir(parents=True)
    (top / "run/file").touch()
    for link, target in {"way": "run", "run/out": "..", "run/a/out": "gone", "run/in": "a"}.items():
        (top / link).symlink_to(target)
    return top / "way"


@given(st.lists(st.sampled_from(["a", "out", "in", "file", "new", "..", ".", "/"]), max_size=4))
@settings(max_examples=300)
def test_a_path_in_a_run_is_resolved_as_any_other(linked, parts):
    path = linked.joinpath(*parts)
    assert real_path(path, linked, os.path.realpath(linked)) == os.path.realpath(path)


@given(st.lists(st.sets(st.sampled_from(attrs.fields(IterationRow)[3:]), max_size=2), max_size=3))
def test_rows_come_back_whichever_of_their_columns_are_usual(changes):
    rows = [
        IterationRow(".a", n, n, **{it.name: it.type(7) for it in fields})
        for n, fields in enumerate(changes)
    ]
    (database := Database(None)).open_to_write()
    database.write({IterationRow: rows})
    assert [*map(attrs.astuple, database.rows(IterationRow))] == [*map(attrs.astuple, rows)]


@given(
    st.lists(st.integers(0, 45), min_size=1, max_size=3),
    st.sampled_from(["", "del items[20]", "items.insert(35, 99)", "items.reverse()"]),
    st.sampled_from([{}, {"parallel": 3}, {"key": "item % 50"}, {"where": "item % 7"}]),
)
@settings(max_examples=25)
def test_a_resume_that_passes_over_items_ends_as_one_that_tells_of_each(
    tmp_path_factory, failing, edit, keys
):
    async def run(folder, on_event):
        items, calls = [*range(46)], []

        @loopkit.action("items", read_only=True, reread=True)
        async def source():
            return items

        @loopkit.action("work")
        async def work(item, previous):
            calls.append((item, previous))
            if item in failing and [it for it, _ in calls].count(item) == 1:
                raise ValueError
            return item * 2

        previous = (
            "{{ iteration.previous and [iteration.previous.item, iteration.previous.output] }}"
        )
        params = {"item": "{{ item }}", "previous": None if "parallel" in keys else previous}
        steps = [{"action": "work", "params": params}]
        steps.append({"action": "vars.set", "params": {"sum": "{{ sum + item }}"}})
        loop = {"name": "l", "loop__ref": "steps.s.data", "pause": 0, "on_error": "finish"}
        pipeline = {
            "vars": {"sum": {"default": 0, "shared": True}},
            "steps": [
                {"name": "s", "action": "items"},
                loop | keys | {"steps": steps, "output": "{{ item }}"},
            ],
            "output": "{{ sum }} {{ steps.l.data | map(attribute='output') | list }}",
        }
        async with loopkit.Runtime(
            plugins=[source, work], state_dir=folder, on_event=on_event
        ) as it:
            await it.run(pipeline)
            exec(edit, {"items": items})
            result = await it.resume()
        return result.status, result.output, result.steps["l"].counts, sorted(calls, key=repr)

    quick, heard = (asyncio.run(run(tmp_path_factory.mktemp("state"), it)) for it in (None, id))
    assert quick == heard and quick[0] == "success"
