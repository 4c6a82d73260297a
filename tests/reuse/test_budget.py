"""`spend` and a budget: what counts, and when a run stops."""

import pytest

import loopkit

ASK = """
    steps:
      - name: ask
        action: probe
        params: {value: "{{ item }}", seconds: 1}
        loop: [1, 2, 3, 4, 5]
        pause: 0
        spend: output * 10
"""


async def run(project, text, **keys):
    async with project.runtime() as runtime:
        return await runtime.run(project.write("p.yaml", text), **keys)


async def test_it_stops_before_the_next_call_and_a_resume_keeps_the_budget(project, probe):
    result = await run(project, ASK, budget=30)
    assert (result.status, result.error) == ("suspended", "it has spent 30, and its budget is 30.")
    assert probe.take() == [1, 2]
    assert (await project.resume()).status == "suspended" and probe.take() == []
    assert (await project.resume(budget=101)).status == "success" and probe.take() == [3, 4, 5]


async def test_a_hit_spends_nothing_and_a_refused_answer_does(project, probe):
    keys = "        cache: true\n        fail_when: output == 3\n        retries: 9\n"
    await run(project, ASK + keys, budget=30)
    assert probe.take() == [1, 2]
    result = await run(project, ASK + keys, budget=60)
    assert probe.take() == [3, 3] and result.error == "it has spent 60, and its budget is 60."


async def test_calls_that_wait_for_a_slot_do_not_pass_it(project, probe):
    await run(project, f"{ASK}        parallel: 5\n", budget=30, max_parallel=1)
    assert probe.take() == [1, 2]


async def test_fractions_add_up(project, probe):
    text = ASK.replace("output * 10", "0.1").replace(
        "loop: [1, 2, 3, 4, 5]", "loop__ref: range(12)"
    )
    await run(project, text, budget=1)
    assert len(probe.take()) == 10


async def test_a_spend_that_fails_loses_no_answer_and_lifts_no_budget(project, probe, edit):
    result = await run(project, ASK.replace("output * 10", "output.tokens"), budget=1000)
    assert "so the budget cannot hold" in result.error and probe.take() == [1]
    edit("p.yaml", "output.tokens", "output")
    assert (await project.resume()).status == "success" and probe.take() == [2, 3, 4, 5]


def test_a_map_takes_both(project):
    calls = []
    with pytest.raises(loopkit.RunFailed, match="spent 6"):
        loopkit.map(
            lambda it: calls.append(it) or {"n": it}, [2, 4, 6], spend=lambda it: it["n"], budget=5
        )
    assert calls == [2, 4]


async def test_a_budget_that_could_not_hold_is_refused(project, probe):
    with pytest.raises(loopkit.InvalidError, match="no step has the key spend"):
        await run(project, ASK.replace("spend", "notes"), budget=5)
    with pytest.raises(loopkit.InvalidError, match="budget: nan"):
        await run(project, ASK, budget=float("nan"))
    assert "spend is for the step that makes the call" in project.problems(
        "steps: [{spend: 1, steps: [{action: probe}]}]"
    )
    project.write(
        "child.yaml", "vars: {spent: {default: 0, shared: true}}\nsteps: [{action: probe}]"
    )
    assert "each child has its own" in project.problems("""
        vars: {spent: 0}
        steps:
          - action: loop.range
            params: {start: 1, end: 2, pipeline: child}
            suspend_when: spent > 5
    """)


@pytest.mark.parametrize(("cache", "keys"), [("true", 2), ("false", 1)])
async def test_only_a_cached_step_gets_a_new_key_after_a_refused_answer(
    project, probe, cache, keys
):
    await project.run(f"""
        steps:
          - {{action: probe, params: {{fails: 1}}, fail_when: true, retries: 2, cache: {cache}}}
    """)
    assert probe.keys[0] == probe.keys[1] and len(set(probe.keys)) == keys


async def test_a_retry_that_gets_a_cached_result_says_so(project, probe):
    await project.run("""
        steps:
          - retries: 1
            steps: [{name: ask, action: probe, cache: true}, {action: fail}]
    """)
    assert any("a retry gets the cached result of 'ask' again" in it for it in project.warnings)
