from datetime import date

import pytest

VALUES = {
    "n": 9,
    "digits": "10",
    "word": "apple",
    "spaces": "  ",
    "nothing": None,
    "empty": [],
    "flag": True,
    "day": date(2025, 3, 4),
    "row": {"id": "007"},
    "Order ID": "A1",
}


@pytest.fixture
def holds(project):
    async def ask(condition, **variables):
        variables = variables or VALUES
        pipeline = {"vars": dict.fromkeys(variables), "steps": [{"condition": condition}]}
        async with project.runtime() as runtime:
            result = await runtime.run(pipeline, vars=variables)
        return {"success": True, "skipped": False}[result.steps["step_1"].status]

    return ask


def rule(variable, comparator, *value, **keys):
    keys |= {"value": value[0]} if value else {}
    return {"variable": variable, "comparator": comparator, **keys}


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (True, True),
        (False, False),
        (0, False),
        ("no", False),
        ("On", True),
        ("n > 3", True),
        ("n > 3 and\n  not flag\n", False),
        ("'{{' in word", False),
        ("{{ n > 30 }}", False),
        ("{{ n > 30 }}\n", False),
        ("{% if n > 30 %}yes{% endif %}", False),
        ("${n > 3 && word.startsWith('a')}", True),
        ("nothing", False),
        ("empty", False),
        ("[1, 2] | select('gt', 5)", False),
        (rule("n", "less_than", "10"), True),
        (rule("digits", "greater_than", "9"), True),
        (rule("digits", "less_or_equal", 10), True),
        (rule("digits", "greater_or_equal", "10,5"), False),
        (rule("digits", "equal", "10.0"), True),
        (rule("row.id", "equal", 7), True),
        (rule("n", "equal", "{{ n }}", qualifier="is"), True),
        (rule("n", "equal", 9, qualifier="not"), False),
        (rule("${n}", "equal", 9), True),
        (rule("word", "less_than", "banana"), True),
        (rule("word", "equal", "Apple"), False),
        (rule("flag", "equal", "yes"), True),
        (rule("day", "greater_than", "28 Feb 2025"), True),
        (rule("Order ID", "equal", "A1"), True),
        *[(rule(name, "blank"), True) for name in ("spaces", "nothing", "empty")],
        (rule("n", "blank"), False),
        (rule("word", "blank", qualifier="not"), True),
        ({"any": [rule("n", "blank"), {"all": ["n > 3", True]}]}, True),
        ({"any": ["flag", "absent"]}, True),
        ({"all": ["flag", rule("n", "blank")]}, False),
    ],
    ids=str,
)
async def test_each_form_of_condition(holds, condition, expected):
    assert await holds(condition) is expected


async def test_text_is_false_only_for_the_listed_words_and_zeros(holds):
    for text in ["", " ", "0", "0.0", "-0", "00", "0,00", " False ", "F", "no", "N", "OFF", "None"]:
        assert not await holds("text", text=text)
    for text in ["1", "0.1", "true", "nope", "0 0", "[]", "-"]:
        assert await holds("text", text=text)


@pytest.mark.parametrize(
    "condition",
    ["firm > 1", "'${firm}'", "'${firm > 1}'", "{variable: firm, comparator: blank}"],
)
async def test_a_condition_on_the_item_points_to_where(project, condition):
    result = await project.run(f"steps: [{{loop: [1], as: firm, condition: {condition}}}]")
    assert result.error == (
        "p.yaml:1:42: unknown name 'firm'. A condition is checked once, before any item. "
        "To choose among items, use where."
    )


@pytest.mark.parametrize("retries", [0, 1])
async def test_until_and_fail_when_read_the_steps_of_their_iteration(project, retries):
    result = await project.run(f"""
        steps:
          - action: loop.range
            params: {{start: 1}}
            steps: [{{name: page, params: {{output__ref: item}}}}]
            fail_when: steps.page.data > 5
            until: steps.page.data == 2
            retries: {retries}
        """)
    assert (result.error, project.printed) == (None, ["1", "2"])
