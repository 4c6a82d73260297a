import itertools
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

import loopkit

BIG = 2**53 + 1
VALUES = {
    "n": 7,
    "big": BIG,
    "wide": 2**40,
    "day": date(2025, 1, 31),
    "price": Decimal("1.10"),
    "row": {"id": BIG, "steps": {"a": 1}, "Order ID": "A1", "$bigint": "x"},
    "code": "'); throw 1; ('${n}",
    "JSON": 1,
}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${n * 2}", 14),
        ("${n / 2} ${n / 7}", "3.5 1"),
        ("${ day }", date(2025, 1, 31)),
        ("${price}", Decimal("1.10")),
        ("${day.slice(0, 4)}", "2025"),
        ("${[null, undefined, n > 1]}", [None, None, True]),
        ("${row.absent}", None),
        ("${new Set([1, 1])} ${new Map([['a', 1]])}", '[1] {"a": 1}'),
        ("${code + ''}", "'); throw 1; ('${n}"),
        ("${'{{ n }}'}", "{{ n }}"),
        ("${JSON + 1}", 2),
        ("${row.steps.a} ${'steps.b'}", "1 steps.b"),
        ("${row['Order ID']} ${row?.steps?.a} ${row['Order ' + 'ID']}", "A1 1 A1"),
        ("${Object.keys(row).length} ${row.hasOwnProperty('id')}", "4 true"),
        ("${({...row})}", VALUES["row"]),
        ("${vars.n + 1}", 8),
        ("{% for i in [1, 2] %}${i * n} {% endfor %}", "7 14 "),
    ],
)
async def test_values_cross_both_ways(evaluate, written, value):
    assert await evaluate(written, **VALUES) == value


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ('\'}\' + "}\\""', '}}"'),
        ("`}${n}${`${'}'}`}\\``", "}7}`"),
        ("{a: {b: n}}.a.b", "7"),
        ("[1].map(x => { return x + 1 })[0]", "2"),
        ("/[/}]\\/}/.test('}/}')", "true"),
        ("'a\\'b'.replace(/* } */ /'/g, '')", "ab"),
        ("n / 7 + '/'", "1/"),
        ("(x => x++ / 2)(n)", "3.5"),
        ("n // }\n", "7"),
    ],
)
async def test_the_closing_brace_is_the_one_that_javascript_means(evaluate, code, text):
    assert await evaluate(f"<${{{code}}}/}}>", n=7) == f"<{text}/}}>"


async def test_no_integer_is_cut_or_rounded_on_its_way(evaluate):
    written = ["${big}", "${row.id}", "${big + 1n}", "${'' + big}", "${wide + 1}", "${big > n}"]
    assert await evaluate(written, **VALUES) == [BIG, BIG, BIG + 1, str(BIG), 2**40 + 1, True]
    assert "write 1n for 1" in await evaluate("${big + 1}", **VALUES)


@pytest.mark.parametrize("code", ["1 +", "let a = 1", "1; 2", "1], [2", "'a", "/a", "007"])
async def test_the_check_finds_a_syntax_error(evaluate, code):
    assert (await evaluate(f"${{{code}}}")).startswith("refused: ")


def test_the_check_runs_nothing(project):
    assert project.problems("output: ${(() => { throw 1 })()}") == ""


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("absent", "unknown name 'absent'"),
        ("absent + 1", "absent is not defined"),
        ("0 / 0", "the result is NaN"),
        ("() => 1", "the result is a function"),
        ("import('os')", "the result is a promise"),
        ("(function f() { return f() })()", "call stack"),
        ("(() => { for (;;) try { for (;;); } catch {} })()", "the limit of 1 s"),
        ("'x'.repeat(1e8)", "the limit of 64 MB"),
        ("Array.from({length: 99}, () => new Uint8Array(1e6)).length", "the limit of 64 MB"),
    ],
)
async def test_a_script_fails_with_its_cause(evaluate, code, cause):
    outcome = await evaluate(f"${{{code}}}")
    assert outcome.startswith("error: ") and cause in outcome


async def test_a_script_has_no_host_and_leaves_nothing_behind(evaluate):
    names = ["std", "os", "require", "process", "print", "console", "fetch", "given", "left"]
    written = ["${globalThis.left = 1}", *(f"${{typeof {name}}}" for name in names)]
    assert await evaluate(written) == [1, *["undefined"] * len(names)]


async def test_only_what_a_script_names_crosses_to_it(project):
    result = await project.run("""
        steps:
          - {name: l, loop: [1, 2, 3], pause: 0, steps: [], output: "{{ 'x' * 15000000 }}"}
        output: ${[steps.l.counts.succeeded, run.pipeline]}
        """)
    assert result.output == [3, "p"]
    assert not list(project.state.glob("runs/*/records"))


async def test_a_table_past_the_limit_is_refused_before_it_is_read_whole(project):
    endless = loopkit.Table(lambda: itertools.repeat({"cell": "x" * 10**6}), length=10**9)
    pipeline = {"steps": [{"name": "t", "action": "endless"}], "output": "${[...steps.t.data]}"}
    plugin = loopkit.action("endless", reread=True)(lambda: endless)
    async with loopkit.Runtime(plugins=[plugin]) as runtime:
        assert "the limit of 64 MB" in (await runtime.run(pipeline)).error


@pytest.mark.parametrize(
    ("step", "loaded"),
    [
        ({"params": {"output": "{{ n + 1 }} ${n}"}}, "[]"),
        ({"params": {"output": "${n + 1}"}}, "['quickjs']"),
        ({"action": "sql.query", "params": {"query": "select 1"}}, "['sqlalchemy']"),
    ],
)
def test_an_engine_is_imported_only_by_a_pipeline_that_uses_it(project, step, loaded):
    script = f"""if True:
        import sys, loopkit
        assert loopkit.run({{"vars": {{"n": 1}}, "steps": [{step!r}]}}).status == "success"
        print(sorted(sys.modules.keys() & {{"quickjs", "sqlalchemy"}}))"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines()[-1] == loaded
