import sys

import pytest


def test_a_file_may_have_5_mb_and_no_more(project):
    text = "steps: []\n#".ljust(5 * 1024 * 1024, "x")
    assert project.problems(text) == ""
    assert "passes the limit of 5 MB" in project.problems(text + "x")


async def test_a_file_may_be_100_levels_deep_and_no_more(project):
    def nested(levels):
        return f"output: {'[' * (levels - 1)}'{{{{ 1 }}}}'{']' * (levels - 1)}"

    assert (await project.run(nested(100))).status == "success"
    for text in (nested(101), "[" * 1_000_000, f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a"):
        assert "the limit of 100 levels" in project.problems(text)


async def test_steps_nest_as_deep_as_a_file_may(project):
    text = "steps: " + "[{loop: [1], steps: " * 48 + "[{params: {output: deep}}]" + "}]" * 48
    assert ((await project.run(text)).status, project.printed) == ("success", ["deep"])


def test_aliases_count_as_what_they_expand_to(project):
    def doubling(times):
        lists = (f"  - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(times))
        return "output:\n  - &a0 x\n" + "".join(lists)

    assert project.problems(doubling(10)) == ""
    assert "p.yaml:19:17: this passes the limit of 500,000 nodes" in project.problems(doubling(60))


async def test_a_mapping_that_holds_itself_meets_the_same_limit(evaluate):
    circle = []
    circle.append(circle)
    assert "the limit of 100 levels" in await evaluate(circle)


async def test_range_gives_100_000_numbers_and_then_points_to_loop_range(evaluate):
    assert await evaluate("{{ range(100000) | length }}") == 100_000
    for bounds in ("100001", "10 ** 30", "0, -100001, -1"):
        assert "100,000 numbers. Use loop.range" in await evaluate(f"{{{{ range({bounds}) }}}}")


@pytest.mark.parametrize(
    "written",
    [
        "{{ 'x' * 10 ** 12 }}",
        "{{ 10 ** 9 * [1] }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ (-2) ** (10 ** 400) }}",
        "{% set n = namespace(a=9) %}{% for _ in range(99) %}{% set n.a = n.a * n.a %}{% endfor %}",
    ],
)
async def test_arithmetic_that_would_fill_the_machine_is_refused(evaluate, written):
    assert "limited to results of" in await evaluate(written)


async def test_ordinary_arithmetic_is_untouched(evaluate):
    written = "{{ ['ab' * 2, 2 ** 100, 2 ** -1, 1 ** (10 ** 9), 0 * 10 ** 30, 1.5 * 2] }}"
    assert await evaluate(written) == ["abab", 2**100, 0.5, 1, 0, 3.0]


@pytest.mark.parametrize(
    "inner", ["(" * 500 + "1" + ")" * 500, "1 + " * 5000 + "1", "a" + ".a" * 5000], ids=len
)
async def test_an_expression_too_deep_to_compile_is_refused(evaluate, inner):
    assert "too deep or too long" in await evaluate(f"{{{{ {inner} }}}}")


def calls_to_check(project, text):
    """Count function calls, which unlike seconds are the same on every machine."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        project.problems(text)
    finally:
        sys.setprofile(None)
    return count


def test_misspelt_names_are_not_each_compared_with_every_name(project):
    def misspelt(count):
        steps = (f"- {{name: s{n}, condition: steps.unknown_thing}}\n" for n in range(count))
        return "steps:\n" + "".join(steps)

    assert calls_to_check(project, misspelt(800)) < 2.5 * calls_to_check(project, misspelt(400))
