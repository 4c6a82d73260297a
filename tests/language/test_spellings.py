from datetime import UTC, date, datetime

import pytest

import loopkit


@pytest.fixture
def supply(project):
    async def run(declaration, value):
        return (await project.run(f"vars: {{v: {declaration}}}\noutput: ${{v}}", v=value)).output

    return run


@pytest.mark.parametrize(
    ("declaration", "given", "value"),
    [
        ("{type: int}", " 007 ", 7),
        ("{type: int}", "1,234,567", 1234567),
        ("{type: int}", "1 234", 1234),
        ("{type: int}", "−3", -3),
        ("{type: int}", 7.0, 7),
        ("{type: int}", "9007199254740993", 9007199254740993),
        ("{type: int}", "", None),
        ("{type: float}", "12,5", 12.5),
        ("{type: float}", "0,125", 0.125),
        ("{type: float}", "1,234.5", 1234.5),
        ("{type: float}", "1.234,5", 1234.5),
        ("{type: float}", "1'234.5", 1234.5),
        ("{type: float}", "1e3", 1000.0),
        ("{type: float}", 2, 2.0),
        ("{type: bool}", "Yes", True),
        ("{type: bool}", "off", False),
        ("{type: bool}", 0, False),
        ("{type: str}", 7, "7"),
        ("{type: str}", date(2025, 3, 4), "2025-03-04"),
        *[
            ("{type: date}", text, date(2025, 3, 4))
            for text in [
                "2025-03-04", "2025/3/4", "20250304", "4 Mar 2025", "04-MAR-2025",
                "March 4th, 2025", "Tue, 4 March 2025", "2025-03-04 00:00:00",
            ]
        ],
        ("{type: date}", "13.04.2025", date(2025, 4, 13)),
        ("{type: date}", "4/13/2025", date(2025, 4, 13)),
        ("{type: date, format: '%d/%m/%Y'}", "03/04/2025", date(2025, 4, 3)),
        ("{type: date, format: '%d/%m/%Y'}", "2025-04-03", date(2025, 4, 3)),
        ("{type: datetime}", "4 Mar 2025 12:05 am", datetime(2025, 3, 4, 0, 5)),
        ("{type: datetime}", "4 Mar 2025 1:05 PM UTC", datetime(2025, 3, 4, 13, 5, tzinfo=UTC)),
        ("{type: datetime}", date(2025, 3, 4), datetime(2025, 3, 4)),
        ("{type: list}", '[1, "a"]', [1, "a"]),
        ("{type: dict}", '{"a": 1}', {"a": 1}),
        ("10", "3", 3),
        ("10", "2,5", 2.5),
        ("{default: false}", "TRUE", True),
        ("'10'", "3", "3"),
        ("null", "007", "007"),
        ("10", [1], [1]),
    ],
)  # fmt: skip
async def test_a_spelling_with_one_reading_is_accepted(supply, declaration, given, value):
    assert repr(await supply(declaration, given)) == repr(value)


@pytest.mark.parametrize(
    ("declaration", "given", "cause"),
    [
        ("10", "many", "is not a number"),
        ("10", "1,234", "could be 1234 or 1.234"),
        ("10", "1e999", "is too large"),
        ("true", "maybe", "is not a boolean"),
        ("{type: int}", "1.5", "is not a whole number"),
        ("{type: int}", "1.000", "could be 1000 or 1"),
        *[("{type: float}", text, "is not a number") for text in ["nan", "1_0", "1,2,3", "5%"]],
        ("{type: date}", "03/04/2025", "could be 2025-03-04 or 2025-04-03. Give a format"),
        ("{type: date}", "4 Mar 25", "is not a date"),
        ("{type: date}", "2025-02-30", "is not a date"),
        ("{type: date}", "2025-03-04 10:00", "has a time of day"),
        ("{type: date, format: '%d/%m/%Y'}", "04/13/2025", "does not fit the format"),
        ("{type: date, format: '%d%d'}", "0101", "does not fit the format"),
        ("{type: datetime}", "4 Mar 2025 25:00 pm", "has no such time of day"),
        ("{type: list}", "a,b", "is not a list. Write it as JSON"),
        ("{type: dict}", "[1]", "is not a mapping"),
    ],
)
async def test_a_refusal_names_the_variable_and_the_value(supply, declaration, given, cause):
    with pytest.raises(loopkit.PipelineError) as refusal:
        await supply(declaration, given)
    assert f"p.yaml:1:8: the variable 'v': '{given}' {cause}" in str(refusal.value)


async def test_a_secret_that_does_not_fit_is_not_shown(supply):
    with pytest.raises(loopkit.PipelineError, match=r"the secret 'v' is not of type int\.$"):
        await supply("{type: int, secret: true}", "hunter2")


async def test_defaults_are_converted_and_may_build_on_earlier_ones(project, monkeypatch):
    monkeypatch.setenv("LOOPKIT_TEST_DAYS", "2")
    result = await project.run("""
        vars:
          days: {default: 1, env: LOOPKIT_TEST_DAYS}
          first: {type: date, default: 4 Mar 2025}
          last: "{{ first | add_days(days) }}"
          sizes: {small: 1, large: 2}
        output: ["{{ last }}", "{{ sizes }}"]
        """)
    assert result.output == [date(2025, 3, 6), {"small": 1, "large": 2}]


async def test_a_required_variable_without_a_value_refuses_the_run(project):
    with pytest.raises(loopkit.PipelineError, match="the variable 'v' is required"):
        await project.run("vars: {v: {required: true}}\nsteps: []")
