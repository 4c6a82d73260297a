import asyncio
import contextlib
import sqlite3
import sys
import threading
from pathlib import Path

import pytest

import loopkit
import loopkit.testing

MINE = """
    import loopkit

    @loopkit.action("%s")
    async def mine(output=None):
        return "%s"
"""
CALL = "steps: [{name: a, action: %s}]\noutput: '{{ steps.a.data }}'"


@pytest.fixture
def install(project, monkeypatch):
    """Make a module an installed plugin, as pip would."""
    names = []

    def install(name, source):
        project.write(f"site/{name}.py", source)
        project.write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        project.write(f"site/{name}-1.dist-info/entry_points.txt", f"[loopkit]\n{name} = {name}\n")
        monkeypatch.syspath_prepend(project.path / "site")
        names.append(name)

    yield install
    for name in names:
        sys.modules.pop(name, None)


async def test_a_clash_names_both_plugins_until_the_project_chooses(project, install):
    install("north", MINE % ("geo.find", "north"))
    install("south", MINE % ("geo.find", "south"))
    problem = project.problems(CALL % "geo.find")
    assert "north" in problem and "south" in problem
    assert (await project.run("output: 1")).status == "success"
    project.write("loopkit.toml", 'plugins = ["south"]')
    assert (await project.run(CALL % "geo.find")).output == "south"


async def test_a_projects_action_replaces_a_built_in_for_that_project_alone(project):
    project.write("mine.py", MINE % ("echo", "mine"))
    project.write("loopkit.toml", 'plugins = ["mine.py"]')
    path = sys.path.copy()
    assert (await project.run(CALL % "echo")).output == "mine"
    project.write("loopkit.toml", "")
    assert (await project.run(CALL % "echo")).output is None
    assert sys.path == path


@pytest.mark.parametrize("source", ["raise SystemExit(1)", "import no_such_module", "def ("])
async def test_a_broken_plugin_costs_one_warning(project, install, source):
    install("cracked", source)
    assert (await project.run("output: 1")).output == 1
    [warning] = project.warnings
    assert "'cracked'" in warning


async def test_hooks_give_filters_and_hear_events_and_a_misspelt_one_is_named(project):
    project.write("hooks.py", """
        import loopkit

        @loopkit.hookimpl
        def loopkit_filters():
            return {"shout": str.upper}

        @loopkit.hookimpl
        def loopkit_event(event):
            if isinstance(event, loopkit.RunFinished):
                print(event.status)
    """)  # fmt: skip
    project.write("typo.py", "import loopkit\n@loopkit.hookimpl\ndef loopkit_evnt(event): pass")
    project.write("loopkit.toml", 'plugins = ["typo.py", "hooks.py"]')
    assert (await project.run("output: \"{{ 'a' | shout }}\"")).output == "A"
    assert project.printed == ["success"]
    assert "loopkit_evnt" in project.warnings[0]


async def test_two_projects_can_each_have_a_module_of_one_name(project):
    for name in ("a", "b"):
        project.write(f"{name}/work.py", f"def who(): return '{name}'")
        project.write(f"{name}/p.yaml", CALL % "python.call, params: {function: 'work:who'}")
    async with loopkit.Runtime() as runtime:
        assert [(await runtime.run(Path(name, "p.yaml"))).output for name in "aba"] == [*"aba"]
    assert "work" not in sys.modules


async def test_plain_functions_run_as_many_at_once_as_parallel_says(project):
    everyone = threading.Barrier(120, timeout=60)
    project.plugins.append(loopkit.action("meet")(lambda: everyone.wait()))
    result = await project.run("steps: [{action: meet, loop: '{{ range(120) }}', parallel: 120}]")
    assert result.status == "success"


async def test_a_plain_generator_keeps_to_one_thread_and_is_closed(project):
    closed = threading.Event()

    @loopkit.loop_action("loop.cursor")
    def cursor():
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            try:
                yield from database.execute("values (1), (2), (3), (4)")
            finally:
                database.execute("select 1")
                closed.set()

    project.plugins.append(cursor)
    await project.run(
        "steps: [{action: loop.cursor, until: 'item[0] == 3',"
        " steps: [{params: {output: '{{ item[0] }}'}}]}]"
    )
    assert project.printed == ["1", "2", "3"]
    assert closed.wait(60)


async def test_a_resource_outlives_the_timeout_of_the_step_that_opened_it(project, clock):
    story = []

    @contextlib.asynccontextmanager
    async def pool(settings):
        story.append("opening")
        await asyncio.sleep(5)
        if len(story) == 1:
            raise OSError("refused")
        yield settings["size"]
        story.append("closed")

    @loopkit.action("use")
    async def use(ctx):
        return await ctx.resource(pool, ctx.config("pool"))

    project.plugins.append(use)
    project.write("loopkit.toml", "[plugin.pool]\nsize = 4")
    result = await project.run(CALL % "use, timeout: 3, retries: 5, retry_delay: 0")
    assert (result.output, story) == (4, ["opening", "opening", "closed"])


async def test_a_resource_that_fails_to_close_fails_the_run(project):
    @contextlib.asynccontextmanager
    async def batch():
        yield
        raise OSError("not sent")

    @loopkit.action("use")
    async def use(ctx):
        await ctx.resource(batch)

    project.plugins.append(use)
    assert "not sent" in (await project.run(CALL % "use")).error


async def test_a_context_works_from_a_thread(project):
    @loopkit.action("busy")
    def busy(ctx):
        ctx.set_vars({"n": ctx.vars["n"] + 1})
        ctx.log.info("n was %d", 1)
        ctx.print({"a": 1})
        (ctx.records / "note").write_text("x")

    project.plugins.append(busy)
    result = await project.run("vars: {n: 1}\nsteps: [{action: busy}]\noutput: '{{ n }}'")
    assert (result.output, project.printed, project.logged()) == (2, ['{"a": 1}'], ["n was 1"])
    assert (project.state / "runs" / result.id / "records/note").exists()


async def test_an_action_that_changes_a_literal_param_does_so_for_itself_alone(project):
    @loopkit.action("grow")
    async def grow(numbers: list[int]):
        numbers.append(1)
        return len(numbers)

    project.plugins.append(grow)
    result = await project.run(CALL % "grow, params: {numbers: []}, loop: [1, 2], pause: 0")
    assert [row["output"] for row in result.output] == [1, 1]


async def test_testing_call_converts_checks_and_raises_as_a_step_would(project):
    @loopkit.loop_action(
        "loop.upto", check=lambda step: step.params["n"] < 0 and step.refuse("negative")
    )
    async def upto(ctx: loopkit.Context, n: int):
        for number in range(n):
            yield ctx.attempt / (2 - number)

    assert await loopkit.testing.call(upto, n="2") == [0.5, 1]
    with pytest.raises(ZeroDivisionError):
        await loopkit.testing.call(upto, n=3)
    for wrong in ("{{ 1 }}", -1):
        with pytest.raises(loopkit.PipelineError):
            await loopkit.testing.call(upto, n=wrong)


async def test_a_test_can_give_an_action_settings_and_variables(project):
    @loopkit.action("greet")
    def greet(ctx, name):
        return f"{ctx.config('shop')['greeting']} {name} from {ctx.vars['town']}"

    @loopkit.action("own")
    def own(settings, vars):
        return settings + vars

    given = {"settings": {"shop": {"greeting": "Hi"}}, "vars": {"town": "{{ Lyon }}"}}
    assert await loopkit.testing.call(greet, name="Ada", **given) == "Hi Ada from {{ Lyon }}"
    assert await loopkit.testing.call(own, settings=1, vars=2) == 3
