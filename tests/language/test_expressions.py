from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

VALUES = {
    "n": 7,
    "digits": "007",
    "nothing": None,
    "day": date(2025, 1, 31),
    "moment": datetime(2025, 1, 31, 9, 30, tzinfo=UTC),
    "price": Decimal("1.10"),
    "row": {"items": 3, "keys": "k", "Order ID": "A1"},
    "code": "{{ 7 * 7 }} ${1 + 1}",
}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("{{ n }}", 7),
        ("{{ digits }}", "007"),
        ("{{ '12' }}", "12"),
        ("{{ price }}", Decimal("1.10")),
        ("{{ (n, [day]) }}", [7, [date(2025, 1, 31)]]),
        ("{{ n if false }}", None),
        ("{{ n }}\n", "7\n"),
        (" {{ n }}", " 7"),
        ("{{ n }}{{ n }}", "77"),
        ("{% if n %}{{ n }}{% endif %}", "7"),
        ("<{{ nothing }}{{ n if false }}|{{ true }}|{{ price }}>", "<|true|1.10>"),
        ("{{ day }} {{ moment }}", "2025-01-31 2025-01-31T09:30:00+00:00"),
        ("{{ [day, none, 'é'] }} {{ {'a': false} }}", '["2025-01-31", null, "é"] {"a": false}'),
        ("{{ 'a' ~ true ~ nothing ~ [1] }}", "atrue[1]"),
        ("{% set a %}{{ true }}{{ none }}{% endset %}{{ a }}", "true"),
        ("{{ code }}!", "{{ 7 * 7 }} ${1 + 1}!"),
        ("{{ [row.items, row.keys, row.order_id] }}", [3, "k", "A1"]),
        ("{{ row.items() | first }}", ["items", 3]),
        ("{{ 'a b'.split() }}", ["a", "b"]),
        ("{{ vars.n }}", 7),
        ("{{ absent | default(1) }} {{ absent is defined }}", "1 false"),
        ("$${n} costs ${{ n }}", "${n} costs $7"),
        ("{{ '${n}' }}{% raw %}{{ n }}${n}{% endraw %}", "${n}{{ n }}${n}"),
        ("{{ n }}{# note #}\r\n{# open", "7\r\n{# open"),
        ("{${n}}", "{7}"),
        ({"{{ digits }}": ["{{ n }}"]}, {"007": [7]}),
    ],
)
async def test_one_expression_keeps_its_type_and_longer_text_spells_it(evaluate, written, value):
    assert repr(await evaluate(written, **VALUES)) == repr(value)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("digit", "unknown name 'digit'. Did you mean 'digits'?"),
        ("[digit]", "unknown name 'digit'."),
        ("digit is none", "unknown name 'digit'."),
        ("digit | trusted", "unknown name 'digit'."),
        ("row.item", "there is no key or column 'item'. Did you mean 'items'?"),
        ("nothing.a", "null has no 'a'."),
        ("digits | abs", "use | int or | float"),
        ("day + 1", "add_days"),
        ("nothing > 1", "One value is null"),
        ("1 / 0", "division by zero"),
        ("''.__class__", "unsafe"),
        ("'{0.__class__}'.format(n)", "unsafe"),
        ("row.update(a=1)", "unsafe"),
        ("secret('LOOPKIT_TEST_UNSET')", "the environment variable LOOPKIT_TEST_UNSET is not set"),
        ("'03/04/2025' | date", "'03/04/2025' could be 2025-03-04 or 2025-04-03."),
        ("'1' | date('%d%d')", "'1' does not fit the format %d%d."),
        ("day | add_days('some')", "'some' is not a number."),
        ("'{' | from_json", "'{' is not JSON"),
    ],
)
async def test_a_wrong_expression_fails_with_its_cause(evaluate, expression, cause):
    for written in (f"{{{{ {expression} }}}}", f"in text {{{{ {expression} }}}}"):
        outcome = await evaluate(written, **VALUES)
        assert outcome.startswith("error: ") and cause in outcome


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("[1, 2] | product('ab')", [[1, "a"], [1, "b"], [2, "a"], [2, "b"]]),
        ("[1] | product([2], [3])", [[1, 2, 3]]),
        ("[1, 2] | zip(['a', 'b'])", [[1, "a"], [2, "b"]]),
        ("'{\"a\": [1.5, null]}' | from_json", {"a": [1.5, None]}),
        ("[day, price] | tojson", '["2025-01-31", 1.1]'),
        ("'4 Mar 2025' | date", date(2025, 3, 4)),
        ("'03/04/2025' | date('%d/%m/%Y')", date(2025, 4, 3)),
        ("moment | date", date(2025, 1, 31)),
        ("day | strftime('%d.%m.%y')", "31.01.25"),
        ("'2025-03-04T10:20' | strftime('%H%M')", "1020"),
        ("day | add_days(29)", date(2025, 3, 1)),
        ("'2025-03-01' | add_days('-1')", date(2025, 2, 28)),
        ("moment | add_days(1)", datetime(2025, 2, 1, 9, 30, tzinfo=UTC)),
        ("'2025-03-04T00:30+02:00' | str_to_utc_str('%d %H:%M')", "03 22:30"),
        ("'2025-03-04T00:30' | str_to_utc_str('%d %H:%M%z')", "04 00:30+0000"),
        ("'2025-03-04T00:30:00Z' | str_to_utc_str(format='%H')", "00"),
        ("'in/a.tar.gz' | stem", "a.tar"),
        ("['here', 'gone', '', none] | map('exists')", [True, False, False, False]),
        ("'a\"b' | identifier", '"a""b"'),
        ("n | trusted", 7),
        ("range(5) | batch(2)", [[0, 1], [2, 3], [4]]),
        ("range(5) | select('odd') | length", 2),
        ("range(5) | select('odd') | last", 3),
        ("'abc' | last", "c"),
        ("[] | last | default(0)", 0),
    ],
)
async def test_each_filter(project, evaluate, expression, value):
    project.write("here", "")
    assert await evaluate(f"{{{{ {expression} }}}}", **VALUES) == value


async def test_a_lazy_filter_streams_into_a_loop(project):
    result = await project.run("""
        steps:
          - loop__ref: range(100000) | product(range(100000))
            stop_when: iteration.index > 2
            pause: 0
            params: {output__ref: item}
        """)
    assert (result.status, project.printed) == ("success", ["[0, 0]", "[0, 1]"])


async def test_a_column_is_not_taken_for_a_function_with_a_like_name(project):
    await project.run("""
        steps:
          - action: loop.rows
            params: {rows: [{Range: 2, date: 2025-03-04, number: "7", Set: a}]}
            steps:
              - params: {output: "{{ range(Range) | list }} {{ NUMBER }}"}
              - params: {output: "${new Date(date).getUTCDate() + Number(number) + Set}"}
        """)
    assert project.printed == ["[0, 1] 7", "11a"]
