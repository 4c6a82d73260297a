"""Text from data that meets a number is read as one, or fails."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest

import loopkit

VALUES = {
    "twelve": "12",
    "price": "12,50",
    "either": "1,200",
    "word": "n/a",
    "dash": "-",
    "blank": "",
    "nothing": None,
    "exact": Decimal("0.1"),
    "day": date(2025, 3, 4),
    "rows": [{"n": "9"}, {"n": "10"}],
}


def evaluate(expression):
    pipeline = {"vars": dict.fromkeys(VALUES), "output": f"{{{{ {expression} }}}}"}
    return loopkit.run(pipeline, vars=VALUES)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("price | float", 12.5),
        ("'1.234,5' | float", 1234.5),
        ("' 007 ' | int", 7),
        ("3.9 | int", 3),
        ("true | int", 1),
        ("'ff' | int(base=16)", 255),
        ("word | int(0)", 0),
        ("blank | float(default=none)", None),
        ("rows | map(attribute='n') | map('int') | sum", 19),
        ("twelve * 2", 24),
        ("2 * price", 25.0),
        ("twelve * price", 150.0),
        ("[twelve + 1, 1 - twelve, twelve / 8, twelve // 5, twelve % 5]", [13, -11, 1.5, 2, 2]),
        ("twelve ** 2", 144),
        ("exact + 0.2", Decimal("0.3")),
        ("exact * price", Decimal("1.250")),
        ("twelve + twelve", "1212"),
        ("'-' * 3", "---"),
        ("'0' * twelve", "000000000000"),
        ("2 * ('a' ~ 1) * 2", "a1a1a1a1"),
        ("[('-' + '=') * 2, 'a' | upper * 2, 2 * 3]", ["-=-=", "AA", 6]),
        ("[exact, 0.5, price] | sum", Decimal("13.1")),
        ("rows | sum(attribute='n')", 19),
        ("[0 > 1 > 1 / 0, [1] | select('lt', 2) | list if 1 < 2 < 3]", [False, [1]]),
        ("'48.858370100000002' | from_json", 48.8583701),
        ("'123456789012345.09' | from_json | string", "123456789012345.09"),
        ("[0] * 2", [0, 0]),
        ("'%03d' % 7", "007"),
        ("[twelve == 12, twelve != 12, twelve > 9, 9 < twelve <= 12]", [True, False, True, True]),
        ("[word == 12, blank == 0, nothing == 0, twelve == '012']", [False] * 4),
        ("exact == 0.1", True),
        ("[day == '2025-03-04', day < '5 Mar 2025']", [True, True]),
        ("[twelve in [11, 12], 12 in ['12.0'], twelve in range(20)]", [True] * 3),
        ("[twelve in {12: 0}, 12 in {'12': 0}, 12 in 'a12']", [True] * 3),
        ("[word in [1], twelve not in [12], '012' in ['12']]", [False] * 3),
        ("rows | selectattr('n', 'gt', 9) | list", [{"n": "10"}]),
        ("rows | selectattr('n', 'in', [9]) | list", [{"n": "9"}]),
        ("[twelve is even, twelve is odd, twelve is divisibleby 4]", [True, False, True]),
        ("[1, 2] | zip('ab') | list", [[1, "a"], [2, "b"]]),
        ("'[12345678901234567.89, 0.10]' | from_json", [Decimal("12345678901234567.89"), 0.1]),
        ("'[12345678901234567.89]' | from_json | tojson", "[12345678901234567.89]"),
    ],
)
def test_what_has_one_reading_gives_it(project, expression, value):
    result = evaluate(expression)
    assert (result.error, result.output) == (None, value)
    assert type(result.output) is type(value)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("word | float", "'n/a' is not a number"),
        ("blank | int", "give the filter a default"),
        ("nothing | float", "null is not a number"),
        ("price | int", "is not a whole number"),
        ("either | float", "could be 1200 or 1.2"),
        ("missing | int(0)", "unknown name 'missing'"),
        ("word * 2", "'n/a' is not a number"),
        ("dash * 2", "'-' is not a number"),
        ("blank + 1", "'' is not a number"),
        ("either < 500", "could be 1200 or 1.2"),
        ("either == 1200", "could be 1200 or 1.2"),
        ("either in [1200]", "could be 1200 or 1.2"),
        ("word > 1", "'n/a' is not a number"),
        ("missing == 1", "unknown name 'missing'"),
        ("missing in [1]", "unknown name 'missing'"),
        ("[1, 2, 3] | zip([1, 2])", "these have 3 and 2 entries"),
        ("[1, 2, 3] | map('abs') | zip([1, 2])", "different lengths"),
        ("'1e99999' | from_json", "limit of 4,000 digits"),
    ],
)
def test_the_rest_fails_with_its_cause(project, expression, cause):
    assert cause in evaluate(expression).error


@pytest.mark.parametrize(
    ("name", "comparator", "value", "outcome"),
    [
        ("price", "less_than", 100, True),
        ("twelve", "greater_than", "9", True),
        ("word", "less_than", "z", True),
        ("word", "equal", 5, False),
        ("either", "less_than", 500, "could be 1200 or 1.2"),
        ("either", "less_than", "500", "could be 1200 or 1.2"),
        ("either", "equal", 1200, "could be 1200 or 1.2"),
        ("word", "greater_than", 500, "'n/a' is not a number"),
        ("nothing", "less_than", 500, "null is not a number"),
        ("day", "less_than", "soon", "'soon' is not a date"),
    ],
)
def test_a_rule_never_orders_a_number_by_its_letters(project, name, comparator, value, outcome):
    rule = {"variable": name, "comparator": comparator, "value": value}
    pipeline = {"vars": dict.fromkeys(VALUES), "steps": [{"name": "a", "condition": rule}]}
    result = loopkit.run(pipeline, vars=VALUES)
    if isinstance(outcome, str):
        assert outcome in result.error
    else:
        assert result.steps["a"].status == ("success" if outcome else "skipped")


@pytest.mark.parametrize(("price", "error"), [("12.50", None), ("12,50", "could be 1200 or 1.2")])
def test_a_point_beside_a_decimal_comma_may_mark_thousands(project, price, error):
    step = {"action": "loop.rows", "params": {"rows": [{"n": "1.200", "p": price}]}, "steps": []}
    result = loopkit.run({"vars": {"n": 0}, "steps": [step]})
    assert error in result.error if error else result.status == "success"


def test_javascript_gets_a_long_decimal_as_a_number(project):
    pipeline = {"vars": {"n": None}, "output": "${ n + 1 }"}
    assert loopkit.run(pipeline, vars={"n": Decimal("0.50000000000000000001")}).output == 1.5


def test_json_keeps_all_digits_and_half_a_character():
    text = loopkit.as_text([Decimal("0.12345678901234567890123"), "cut \ud83d", "é"])
    assert text == '[0.12345678901234567890123, "cut \\ud83d", "é"]'
    assert json.loads(text, parse_float=loopkit.exact_number)[0] == Decimal(text[1:26])


@pytest.mark.parametrize("text", ["2025-03-04+09:00", "1701011200123"])
def test_no_other_character_is_taken_for_the_t_before_a_time(text):
    with pytest.raises(ValueError, match="is not a date"):
        loopkit.convert(text, datetime)


def test_a_plugin_reads_text_as_a_typed_variable_does():
    assert loopkit.convert("1.000,25", Decimal) == Decimal("1000.25")
    with pytest.raises(ValueError, match="could be 2025-03-04 or 2025-04-03"):
        loopkit.convert("03/04/2025", date)
