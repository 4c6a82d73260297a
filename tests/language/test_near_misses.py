"""What was plainly meant for something, and would do nothing, is refused."""

import pytest

import loopkit

CHILD = "vars: {who: '', currency: EUR}\nsteps: [{params: {output: '{{ who }} {{ currency }}'}}]"
ROWS = "rows: [{who: ann, curency: JPY}, {who: bob, curency: GBP}]"
RUN = "{action: pipeline.run, params: {pipeline: child}}"


@pytest.mark.parametrize(
    "pipeline",
    [
        f"steps: [{{action: loop.rows, on_error: ignore, params: {{{ROWS}, pipeline: child}}}}]",
        f"""
        vars: {{currency: USD}}
        steps: [{{action: loop.rows, parallel: 2, params: {{{ROWS}, pipeline: child}}}}]
        """,
        f"""
        vars: {{currency: "{{{{ 'EUR' }}}}"}}
        steps:
          - action: loop.rows
            tolerate: 5
            params: {{{ROWS}}}
            steps: [{{params: {{output: "{{{{ currency }}}}"}}}}]
        """,
        f"steps: [{{action: loop.rows, params: {{{ROWS}}}, steps: [{RUN}]}}]",
        "steps: [{action: pipeline.run, params: {pipeline: child, set: {curency: JPY}}}]",
        "steps: [{action: pipeline.run, params: {pipeline: guarded, set: curency=JPY}}]",
    ],
)
async def test_a_name_that_nearly_matches_a_default_fails_the_run(project, pipeline):
    project.write("child.yaml", CHILD)
    project.write("guarded.yaml", CHILD.replace("EUR", "{env: CURRENCY, default: EUR}"))
    result = await project.run(pipeline)
    assert "'currency' would keep its default" in result.error
    assert "declare 'curency' under vars" in result.error
    assert project.printed == []


@pytest.mark.parametrize(
    ("child", "more", "given", "currency"),
    [
        (CHILD.replace("who: ''", "who: '', curency: ''"), "", {}, "EUR"),
        (CHILD + "\noutput: '{{ row.curency }}'", "", {}, "EUR"),
        (CHILD, ", set: {currency: CHF}", {}, "CHF"),
        (CHILD, "", {"currency": "CHF"}, "CHF"),
    ],
)
async def test_a_column_that_is_meant_passes(project, child, more, given, currency):
    project.write("child.yaml", child)
    step = f"{{action: loop.rows, params: {{{ROWS}, pipeline: child{more}}}}}"
    await project.run(f"vars: {{currency: EUR}}\nsteps: [{step}]", **given)
    assert project.printed == [f"ann {currency}", f"bob {currency}"]


async def test_two_swapped_letters_are_a_near_miss_in_a_short_name_too(project):
    project.write("child.yaml", "vars: {env: staging}\noutput: 1")
    result = await project.run(f"steps: [{RUN.replace('child', 'child, set: evn=prod')}]")
    assert "'env' would keep its default" in result.error


async def test_a_column_finds_the_variable_of_a_child_in_the_body(project):
    project.write("child.yaml", CHILD)
    rows = "[{WHO: ann, Currency: JPY}]"
    await project.run(f"steps: [{{action: loop.rows, params: {{rows: {rows}}}, steps: [{RUN}]}}]")
    assert project.printed == ["ann JPY"]


@pytest.mark.parametrize("use", ["comment", "comment | default('')", "row.comment"])
async def test_the_bare_name_of_a_repeated_column_is_ambiguous(project, use):
    result = await project.run(f"""
        steps:
          - action: loop.rows
            params: {{rows: [{{Comment (1): a, Comment (2): b}}]}}
            steps: [{{params: {{output: "{{{{ {use} }}}}"}}}}]
    """)
    assert "could be the column 'Comment (1)' or 'Comment (2)'" in result.error


async def test_a_given_value_beats_a_column_also_after_a_resume(project, probe):
    probe.failing = {"large Corolla"}
    pipeline = """
        vars: {model: small}
        steps:
          - action: loop.rows
            params: {rows: [{model: Corolla}]}
            steps: [{action: probe, params: {value: "{{ model }} {{ row.model }}"}}]
    """
    await project.run(pipeline, model="large")
    await project.resume()
    assert probe.take() == ["large Corolla"] * 2


async def test_rows_that_feed_nothing_draw_one_warning(project):
    project.write("child.yaml", "vars: {file: sample.txt}\noutput: '{{ file }}'")
    rows = "[{a.txt: b.txt}, {a.txt: c.txt}]"
    await project.run(f"steps: [{{action: loop.rows, params: {{rows: {rows}, pipeline: child}}}}]")
    [warning] = project.warnings
    assert "uses no column of its rows (a.txt), so 'file' keeps its default" in warning


@pytest.mark.parametrize("rows", ["rows", "rows | select"])
async def test_an_unknown_word_in_a_test_column_fails_before_any_row(project, probe, rows):
    pipeline = f"""
        vars: {{rows: []}}
        steps:
          - action: loop.rows
            params: {{rows__ref: {rows}, test_column: send}}
            steps: [{{action: probe, params: {{value: "{{{{ send }}}}"}}}}]
    """
    result = await project.run(pipeline, rows=[{"send": "yes"}, {"send": "nein"}])
    assert "row 2 has 'nein' in the test column 'send'" in result.error
    assert probe.take() == []
    await project.run(pipeline, rows=[{"send": word} for word in ("X", "no", "", "2")])
    assert probe.take() == ["X", "2"]


async def test_ref_works_at_any_depth(project):
    result = await project.run("""
        vars: {n: 7}
        steps: [{name: a, params: {output: {list: [{n__ref: n + 1}], "{{ 'm__ref' }}": n}}}]
    """)
    assert result.steps["a"].data == {"list": [{"n": 8}], "m__ref": "n"}


ADD = "{action: vars.set, params: {total: '{{ total + item }}'}"
RUN_CHILD = "{action: pipeline.run, params: {pipeline: p}}"


@pytest.mark.parametrize(
    ("step", "is_lost"),
    [
        (f"{ADD}, loop: [1]}}", True),
        (f"{{loop: [1], steps: [{ADD}}}, {{params: {{output: done}}}}]}}", True),
        (f"{{loop: [1], steps: [{{steps: [{ADD}}}]}}]}}", True),
        (f"{{loop: [1], steps: [{ADD}, loop: [2]}}], output: '{{{{ total }}}}'}}", True),
        (f"{{loop: [1], steps: [{ADD}}}], output: '{{{{ total }}}}'}}", False),
        (f"{{loop: [1], steps: [{ADD}}}], until: total > 3}}", False),
        (f"{{loop: [1], steps: [{ADD}}}, {{params: {{output: '${{vars}}'}}}}]}}", False),
        (f"{{loop: [1], steps: [{ADD}}}, {{action: reads_vars}}]}}", False),
        (f"{{loop: [1], steps: [{ADD}}}, {{action: probe}}]}}", True),
        (f"{{loop: [1], steps: [{ADD}}}, {RUN_CHILD}]}}", False),
        (f"{ADD}}}", False),
    ],
)
def test_a_write_that_ends_unread_with_its_item_is_refused(project, probe, step, is_lost):
    project.plugins.append(loopkit.action("reads_vars")(lambda ctx: ctx.vars["total"]))
    steps = f"steps: [{step}, {{params: {{output: '{{{{ total }}}}'}}}}]"
    problems = project.problems(f"vars: {{total: 0}}\n{steps}")
    assert "shared: true" in problems if is_lost else problems == ""
    assert project.problems(f"vars: {{total: {{default: 0, shared: true}}}}\n{steps}") == ""


@pytest.mark.parametrize(
    ("more", "is_lost"),
    [("}", False), (", stop_when: last > 0}", True), (f"}}, {RUN_CHILD}", True)],
)
def test_a_lost_write_is_refused_only_if_something_would_miss_it(project, more, is_lost):
    step = f"{{action: vars.set, params: {{last__ref: item}}, loop: [1]{more}"
    assert ("shared: true" in project.problems(f"vars: {{last: 0}}\nsteps: [{step}]")) == is_lost


@pytest.mark.parametrize(
    "text",
    [
        "description:\xa0Greet\nsteps:\n  - params: {output: hello}",
        "steps:\n  -\xa0params: {output: hello}",
        "steps:\n\xa0\xa0- params: {output: hello}",
        "steps:\n  - params: {output: {greeting:\xa0hello}}",
    ],
)
def test_a_no_break_space_is_named(project, text):
    assert "(U+00A0)" in project.problems(text)


@pytest.mark.parametrize(
    ("settings", "cause"), [("max_depth =\xa03", "(U+00A0)"), ("```toml\n```", "Markdown fence")]
)
def test_what_came_along_with_pasted_settings_is_named(project, settings, cause):
    project.write("loopkit.toml", settings)
    assert cause in project.problems("output: 1")


def test_a_no_break_space_in_a_value_stays(project):
    assert project.problems("steps:\n  - params:\n      output: Prix\xa0:\xa010") == ""


def test_the_name_self_is_refused_with_its_place(project):
    assert project.problems('steps:\n  - loop: "{{ self }}"').startswith("p.yaml:2:11: Jinja")


def test_settings_for_no_plugin_are_refused(project):
    project.write("actions.py", "def settings(ctx):\n    return ctx.config('crm')")
    project.write("p.yaml", "output: 1")
    settings = 'plugins = ["actions.py"]\n[plugin.crm]\n[plugin.actions]\n[plugin.dask]\n'
    project.write("loopkit.toml", settings)
    assert project.cli("check", "p.yaml").returncode == 0
    project.write("loopkit.toml", f"{settings}[plugin.crmm]")
    for command in ("check", "run"):
        refused = project.cli(command, "p.yaml")
        assert (refused.returncode, "[plugin.crmm] is for no plugin" in refused.stderr) == (2, True)
