"""What plugins put round calls, and what they hear."""

import asyncio

import pytest

import loopkit


class Plugin:
    def __init__(self, function):
        self.function = function

    @loopkit.hookimpl
    def loopkit_middleware(self):
        return self.function


async def test_it_stands_round_each_attempt_of_actions_and_steps_in_order(project, clock):
    seen = []

    def noting(name):
        async def note(attempt, call_next):
            seen.append((name, attempt.step, attempt.action.rpartition(".")[2], attempt.number))
            assert attempt.path.startswith(".l.1.s") and attempt.run_id == "r"
            return await call_next(attempt)

        return Plugin(note)

    @loopkit.step(retries=1)
    async def inner():
        return 1 // (len(seen) > 4)

    @loopkit.action("outer")
    async def outer():
        return await inner()

    project.plugins += [noting("first"), Plugin(None), noting("second"), outer]
    async with project.runtime() as runtime:
        loop = {"name": "l", "loop": [1], "steps": [{"name": "s", "action": "outer"}]}
        assert (await runtime.run({"steps": [loop]}, run_id="r")).status == "success"
    calls = [("s", "outer", 1), ("inner", "inner", 1), ("inner", "inner", 2)]
    assert seen == [(name, *call) for call in calls for name in ("first", "second")]


async def test_it_gets_the_exception_itself_and_can_mask_or_replace_it(project, probe):
    async def mend(attempt, call_next):
        try:
            return await call_next(attempt)
        except RuntimeError as error:
            return [attempt.mask(str(error)) == "no ***", "hunter2" in str(error)]

    project.plugins.append(Plugin(mend))
    text = """
        vars: {token: {secret: true}}
        steps: [{name: s, action: probe, params: {value: "{{ token }}", fails: 1}}]
    """
    assert (await project.run(text, token="hunter22")).steps["s"].data == [True, True]


async def test_one_that_waits_does_not_split_a_write_to_a_shared_variable(project, clock):
    async def wait(attempt, call_next):
        await asyncio.sleep(1)
        return await call_next(attempt)

    project.plugins.append(Plugin(wait))
    text = """
        vars: {n: {default: 0, shared: true}}
        steps: [{action: vars.set, params: {n: "{{ n + 1 }}"}, loop: [1, 2, 3], parallel: 3}]
        output: "{{ n }}"
    """
    assert (await project.run(text)).output == 3


async def test_a_plugin_can_hear_some_types_of_event(project):
    heard = []

    class Listener:
        @loopkit.hookimpl
        def loopkit_listeners(self):
            return {loopkit.StepFinished: heard.append}

    project.plugins.append(Listener())
    project.write("child.yaml", "steps: [{name: inner, action: vars.set}]")
    await project.run("steps: [{name: s, action: pipeline.run, params: {pipeline: child}}]")
    assert [it.path for it in heard] == [".s.0.inner", ".s"]


class Wrapping:
    @loopkit.hookimpl(wrapper=True)
    def loopkit_event(self, event):
        return (yield)


@pytest.mark.parametrize("plugin", [Plugin("no function"), Wrapping()])
async def test_a_hook_that_cannot_work_is_left_out_with_a_warning(project, plugin):
    project.plugins.append(plugin)
    assert (await project.run("steps: []")).status == "success"
    assert "were left out" in project.warnings[0]
