"""A resume warns of each edited input that finished work has used."""

import pytest

LOOP = """
    steps:
      - {name: prompt, action: file.read, params: {filename: prompt.txt}}
      - loop: [1, 2, 3]
        pause: 0
        steps:
          - %s
          - {action: probe, params: {value__ref: item}}
"""
PLUGIN = """
    import loopkit

    @loopkit.action("own")
    def own(ctx):
        return ctx.config("own")["model"]

    @loopkit.hookimpl
    def loopkit_filters():
        return {"twice": lambda n: n * 2}
"""
SETTINGS = """
    plugins = ["own.py"]
    vars = {region = "eu"}
    databases = {main = "one.db"}
    plugin.own = {model = "small"}
"""
JOB = '''
    RATE = 2

    def helper():
        return RATE

    def price():
        """Look it up."""
        return helper()

    def unused():
        return 7
'''
CALL = "{action: python.call, params: {function: 'job:price'}}"


@pytest.fixture
def warnings_after(project, interrupt):
    files = {"prompt.txt": "old", "own.py": PLUGIN, "loopkit.toml": SETTINGS, "job.py": JOB}

    async def run(step, file, old, new):
        for name, text in files.items():
            project.write(name, text)
        await interrupt(LOOP % step, 3)
        project.write(file, files[file].replace(old, new))
        project.events.clear()
        assert (await project.resume()).status == "success"
        return project.warnings

    return run


@pytest.mark.parametrize(
    ("step", "file", "old", "new", "named"),
    [
        ("params: {output__ref: steps.prompt.data}", "prompt.txt", "old", "new", "prompt.txt"),
        (CALL, "job.py", "RATE = 2", "RATE = 30", "the function job:price"),
        (CALL, "job.py", "return RATE", "return -RATE", "the function job:price"),
        ("action: own", "own.py", "def own(", "def other(", "the plugin own.py"),
        ("params: {output__ref: item | twice}", "own.py", "* 2", "* 30", "the plugin own.py"),
        ("action: own", "loopkit.toml", "small", "large", "the setting plugin.own"),
        ("params: {output__ref: region}", "loopkit.toml", "eu", "us", "the setting vars.region"),
        (
            "{action: sql.execute, params: {database: main, query: select 1}}",
            "loopkit.toml", "one.db", "two.db", "the setting databases.main",
        ),
    ],
)  # fmt: skip
async def test_an_edit_is_named_with_its_items(warnings_after, step, file, old, new, named):
    [warning] = await warnings_after(step, file, old, new)
    assert warning.startswith(named)
    assert "has changed since 3 items used it" in warning


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("job.py", "Look it up.", "Find\n\n        it."),
        ("job.py", "return 7", "return 70"),
        ("loopkit.toml", "eu", "us"),
        ("own.py", "* 2", "* 30"),
        ("prompt.txt", "old", "new"),
    ],
)
async def test_an_edit_of_what_no_finished_work_used_draws_none(warnings_after, file, old, new):
    assert await warnings_after(CALL, file, old, new) == []


async def test_a_finished_run_does_nothing_but_warns(project, probe):
    project.write("prompt.txt", "old")
    await project.run(LOOP % "{action: probe}")
    probe.take()
    await project.resume()
    assert project.warnings == []
    project.write("prompt.txt", "newer")
    project.write("p.yaml", LOOP % "{action: fail}")
    assert (await project.resume()).status == "success"
    assert [warning.split()[0] for warning in project.warnings] == ["p.yaml", "prompt.txt"]
    assert probe.take() == []


@pytest.mark.parametrize(
    ("output", "file", "old", "new"),
    [
        ("steps.own.data", "prompt.txt", "old", "newer"),
        ("region", "loopkit.toml", "eu", "us"),
        ("item | twice", "own.py", "* 2", "* 30"),
    ],
)
async def test_an_input_that_only_a_childs_output_uses(
    project, warnings_after, output, file, old, new
):
    read = "{name: own, action: file.read, params: {filename: prompt.txt}}"
    project.write("c.yaml", f"steps: [{read}]\noutput: '{{{{ {output} }}}}'")
    [warning] = await warnings_after(
        "{action: pipeline.run, params: {pipeline: c}}", file, old, new
    )
    assert "has changed since 3 items used it" in warning
