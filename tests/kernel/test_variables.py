from datetime import date

import pytest

import loopkit

CALL = """steps: [{name: c, action: pipeline.run, params: {pipeline: child}}]
output: '{{ steps.c.data }}'
"""


def rows_through(project, child, rows, parent_vars="{}"):
    project.write("child.yaml", child)
    return project.run(f"""
        vars: {parent_vars}
        steps: [{{name: l, action: loop.rows, params: {{rows: {rows}, pipeline: child}}}}]
        output: "{{{{ steps.l.data[0].output }}}}"
    """)


async def test_a_shared_variable_is_exact_at_any_concurrency(project, probe):
    project.write("loopkit.toml", "max_parallel = 3")
    result = await project.run("""
        vars: {n: {default: 0, shared: true}}
        steps:
          - loop: "{{ range(200) }}"
            parallel: 50
            steps:
              - {action: probe, params: {seconds: "{{ item % 3 }}"}}
              - {action: vars.set, params: {n: "{{ n + 1 }}"}}
        output: "{{ n }}"
    """)
    assert result.output == 200


async def test_vars_set_reads_all_before_it_writes(project):
    result = await project.run("""
        vars: {a: 1, b: 2}
        steps: [{action: vars.set, params: {a__ref: b, b__ref: a, ctx: 3}}]
        output: "{{ vars }}"
    """)
    assert result.output == {"a": 2, "b": 1, "ctx": 3}


async def test_an_item_hides_a_shared_variable_in_a_sequential_loop_only(project):
    text = """
        vars: {n: {default: 0, shared: true}}
        steps: [{loop: [5], as: n, parallel: %d, params: {output__ref: n}},
           {params: {output__ref: n}}]
    """
    await project.run(text % 1)
    assert project.printed == ["5", "0"]
    assert "is shared" in project.problems(text % 2)


async def test_a_child_cannot_change_its_parents_shared_variable(project):
    project.write("child.yaml", "steps: [{action: vars.set, params: {n: 9}}]\noutput: '{{ n }}'")
    result = await project.run("""
        vars: {n: {default: 1, shared: true}}
        steps: [{name: c, action: pipeline.run, params: {pipeline: child}}]
        output: "{{ [n, steps.c.data] }}"
    """)
    assert result.output == [1, 9]


async def test_a_childs_own_declaration_wins_over_a_project_value_that_nobody_changed(project):
    project.write("loopkit.toml", '[vars]\nshop = "lyon"')
    project.write("child.yaml", "vars: {shop: own}\noutput: '{{ shop }}'")
    assert (await project.run(CALL)).output == "own"
    assert (await project.run(CALL, shop="nice")).output == "nice"
    assert (await project.run(CALL, shop="lyon")).output == "lyon"


async def test_a_childs_env_beats_its_default_and_yields_to_its_parent(project, monkeypatch):
    monkeypatch.setenv("SHOP_DAY", "4 Mar 2025")
    project.write("child.yaml", "vars: {day: {type: date, env: SHOP_DAY}}\noutput: '{{ day }}'")
    assert (await project.run(CALL)).output == date(2025, 3, 4)
    assert (await project.run(f"vars: {{day: 2020-01-01}}\n{CALL}")).output == date(2020, 1, 1)


@pytest.mark.parametrize("mark", ["secret: true", "env: NOT_SET_HERE", "shared: true"])
async def test_a_column_replaces_no_protected_variable(project, mark):
    child = f"vars: {{mode: {{default: kept, {mark}}}}}\noutput: \"{{{{ mode == 'kept' }}}}\""
    assert (await rows_through(project, child, "[{mode: column, Mode: too}]")).output is True


async def test_a_column_replaces_neither_an_inherited_secret_nor_a_reserved_name(project):
    child = "output: \"{{ [token == 'kept', run.pipeline, row.run] }}\""
    secret = "{token: {default: kept, secret: true}}"
    result = await rows_through(project, child, "[{token: column, run: 5}]", secret)
    assert result.output == [True, "child", 5]


async def test_a_column_named_like_the_item_feeds_it_only_if_it_is_declared(project):
    assert (await rows_through(project, "output: '{{ row }}'", "[{row: 4}]")).output == {"row": 4}
    assert (
        await rows_through(project, "vars: {row: 0}\noutput: '{{ row }}'", "[{row: 4}]")
    ).output == 4


async def test_a_near_miss_is_announced_once(project):
    await rows_through(project, "vars: {customer: x}\noutput: 1", "[{custmer: a}, {custmer: b}]")
    [warning] = project.warnings
    assert "'customer'" in warning and "'custmer'" in warning


async def test_set_text_is_split_before_values_go_in(project):
    project.write("child.yaml", "output: '{{ vars }}'")
    result = await project.run("""
        vars: {tricky: "a, b=c", kept: 7}
        steps:
          - name: c
            action: pipeline.run
            params: {pipeline: child, clear_vars: true, set: "x=${tricky}, n=500, code=007, kept"}
    """)
    assert result.steps["c"].data == {"x": "a, b=c", "n": 500, "code": "007", "kept": 7}


async def test_a_top_level_run_lists_every_variable_that_it_refuses(project):
    with pytest.raises(loopkit.PipelineError) as refusal:
        await project.run("vars: {days: 1}\noutput: 1", days="many", dyas=2)
    assert len(refusal.value.problems) == 2
    assert not project.state.exists()


@pytest.mark.parametrize(("name", "cause"), [("token", "secret"), ("steps", "reserved")])
async def test_vars_set_cannot_write_a_secret_or_a_reserved_name(project, name, cause):
    project.write("child.yaml", f"steps: [{{action: vars.set, params: {{{name}: x}}}}]")
    result = await project.run(f"vars: {{token: {{secret: true, default: hunter2}}}}\n{CALL}")
    assert cause in result.error


async def test_set_finds_a_variable_in_another_spelling(project):
    project.write("child.yaml", "vars: {order_id: 0, rate: 1}\noutput: '{{ [order_id, rate] }}'")
    result = await project.run(CALL.replace("child}", "child, set: {Order ID: '7'}}"))
    assert result.output == [7, 1]
