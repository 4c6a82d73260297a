"""A large shared value is neither gone through nor stored again for each item."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loopkit
from loopkit._language import params

WRITES = [
    "{{ x + [item] }}", "{{ vars.x + [{'n': item}] + [1.5] }}", "{{ x + [x | length] }}",
    "{{ x + [item] if item > 1 else x }}", "{{ x + [vars | length] }}", "{{ x + item }}",
    "{{ x ~ item }}", "{{ x }}-{{ item }}", "{{ x + 'a' }}", "{{ x ~ x | length }}", "{{ x }}",
    "{{ x | combine({'k' ~ item % 2: item}) }}", "{{ dict(x, a=[item]) }}",
    "{{ x | combine({'a': {'b' ~ item: 1}}, recursive=true) }}", "{{ x + [iteration.index] }}",
    "${ [...x, item] }", "${ [...x, item][0] }", "${ x.concat([item], [')']) }", "${ x + item }",
    "${ x.concat([1]).slice(1) }", "${ ({...x, a: item}) }", "${ {...x, ['k' + item]: 1} }",
    "${ x + item - 1 }", "${ [...x, x.length] }",
]  # fmt: skip


def outcome(default, writes):
    steps = [{"action": "vars.set", "params": {"x": it}} for it in writes]
    # Each item's first attempt is taken back, and each has a look at the value as it then is.
    steps.append({"action": "fail", "condition": "iteration.attempt == 1"})
    loop = {"loop": [1, 2, 3], "pause": 0, "steps": steps, "retries": 1, "retry_delay": 0}
    pipeline = {
        "vars": {"x": {"default": default, "shared": True}},
        "steps": [loop | {"name": "l", "output": "{{ x }}"}],
    }

    async def run():
        try:
            async with loopkit.Runtime() as runtime:
                result = await runtime.run(pipeline)
        except loopkit.PipelineError as error:
            return str(error)
        return result.status, repr([row["output"] for row in result.steps["l"].data])

    return asyncio.run(run())


@given(
    st.sampled_from([[], [0], "", "12", {}, {"a": {"c": 1}}, 5, None]),
    st.lists(st.sampled_from(WRITES), min_size=1, max_size=2),
)
@settings(max_examples=150)
def test_an_addition_gives_what_the_whole_expression_does(default, writes):
    quick = outcome(default, writes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(params, "without_old_value", lambda *_: None)
        assert quick == outcome(default, writes)


@pytest.mark.parametrize("write", ["{{ x + [item] }}", "${ [...x, item] }"])
async def test_an_addition_leaves_the_old_entries_alone(write):
    pipeline = {
        "vars": {"x": {"default": [{"name": "a"}], "shared": True}, "first": "{{ x[0] }}"},
        "steps": [{"action": "vars.set", "params": {"x": write}, "loop": [1, 2], "pause": 0}],
        "output": "{{ x[0] is sameas first }} {{ x | length }}",
    }
    async with loopkit.Runtime() as runtime:
        result = await runtime.run(pipeline)
    assert result.output == "true 3"


@pytest.mark.parametrize(
    "step",
    [
        "{action: loop.range, params: {start: 1, end: 20, pipeline: c}, on_error: finish}",
        "{action: pipeline.run, params: {pipeline: c}, loop__ref: 'range(1, 21)', pause: 0}",
        "{steps: [{action: pipeline.run, params: {pipeline: c}}], loop__ref: 'range(1, 21)'}",
    ],
)
async def test_children_share_one_copy_of_what_they_saw(project, probe, interrupt, step):
    project.write(
        "c.yaml",
        """
        steps:
          - {action: probe, params: {value__ref: item}}
          - {action: probe, params: {value: "{{ page[:2] }}"}}
        """,
    )
    await interrupt(f"""
        vars: {{page: {{default: "", shared: true}}}}
        steps:
          - {{action: vars.set, params: {{page: "{{{{ 'ab' * 50000 }}}}"}}}}
          - {step}
          - {{action: vars.set, params: {{page: later}}, run_on: always}}
    """, 7)  # fmt: skip
    assert (await project.resume()).status == "success"
    assert {it for it in probe.calls if isinstance(it, str)} == {"ab"}
    [file] = project.state.glob("runs/*/journal.db")
    with closing(sqlite3.connect(file)) as journal:
        assert journal.execute("SELECT count(*) FROM chunks").fetchone() == (1,)
    assert file.stat().st_size < 600_000


@pytest.mark.parametrize(
    "child",
    [
        "output: '{{ x }}'",
        "output: '{{ vars.x }}'",
        "steps: [{name: s, action: pipeline.run, params: {pipeline: d}}]\noutput: ${steps.s.data}",
        "steps: [{name: s, action: peek}]\noutput: ${steps.s.data}",
    ],
)
async def test_a_child_sees_a_growing_list_however_it_reads_it(project, child):
    project.write("c.yaml", child)
    project.write("d.yaml", "output: '{{ x }}'")
    project.write("helper.py", "def read(ctx): return ctx.vars['x']")
    project.write("peek.py", """
        import loopkit, helper
        @loopkit.action("peek")
        def peek(ctx): return helper.read(ctx)
    """)  # fmt: skip
    project.plugins.append("peek.py")
    result = await project.run("""
        vars: {x: {default: [], shared: true}}
        steps:
          - name: l
            loop: [1, 2]
            pause: 0
            steps:
              - {action: vars.set, params: {x: "{{ x + [item] }}"}}
              - {name: c, action: pipeline.run, params: {pipeline: c}}
            output: "{{ steps.c.data }}"
    """)
    assert [row["output"] for row in result.steps["l"].data] == [[1], [1, 2]]
