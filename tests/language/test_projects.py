import pytest

import loopkit


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("\nmax_paralel = 2", "2:1: unknown key 'max_paralel'. Did you mean 'max_parallel'?"),
        ("max_parallel = 0", "1:1: max_parallel must be a whole number, 1 or more, not 0."),
        ("max_depth = 101", "1:1: max_depth must be from 1 to 100, not 101."),
        ("max_depth = true", "1:1: max_depth must be from 1 to 100, not true."),
        ("pipeline_path = 'a'", "1:1: pipeline_path must be a list of folders"),
        ("plugins = []\nplugin = 1", "2:1: plugin must be tables: [plugin.NAME], not 1."),
        ("[var_sets]\na = 1", "1:1: var_sets must be tables: [var_sets.NAME]."),
        ("[var_sets.eu]\nrun = 1", "1:1: var_sets.eu: 'run' is a reserved name."),
        ("[databases]\na = {url = 'x://me:hunter2@h'}", "1:1: databases must be a table of NAME"),
        ("[vars]\na = hunter2", "2:5: this is not readable TOML: Invalid value."),
        ("[vars]\nrun = 1", " vars: 'run' is a reserved name."),
    ],
)
async def test_a_wrong_setting_is_refused_at_its_line(project, settings, message):
    project.write("loopkit.toml", settings.encode())
    with pytest.raises(loopkit.PipelineError) as refusal:
        await project.run("steps: []")
    assert str(refusal.value).startswith(f"loopkit.toml:{message}")
    assert "hunter2" not in str(refusal.value)


async def test_project_variables_are_declared_as_a_pipelines_are(project):
    project.write("loopkit.toml", "\ufeff[vars]\na = 1\nb = {type = 'float', default = 1}\nc = 1")
    result = await project.run("vars: {c: own}\noutput: '{{ vars }}'", a="2")
    assert repr(result.output) == repr({"a": 2, "b": 1.0, "c": "own"})


@pytest.fixture
def find(project):
    """Give the output of the child that `app/jobs/p.yaml` finds by a name, or the error."""
    project.write("app/loopkit.toml", "pipeline_path = ['drafts', 'published']")
    project.state = project.path / "app/.loopkit"
    caller = """
        vars: {name: ""}
        steps: [{name: c, action: pipeline.run, params: {pipeline__ref: name}}]
        output: "{{ steps.c.data }}"
        """
    project.write("app/jobs/p.yaml", caller)
    for file in [
        "outside.yaml", "app/drafts/a.yaml", "app/published/a.yaml", "app/published/b.yml",
        "app/jobs/b.yaml", "app/jobs/own.v2.yaml", "app/lib/shared.yaml", "app/.loopkit/made.yaml",
    ]:  # fmt: skip
        project.write(file, f"output: {file}")
    for link, target in {
        "inward.yaml": "../lib/shared.yaml", "outward.yaml": "../../outside.yaml",
        "state.yaml": "../.loopkit/made.yaml", "up": "../..", "circle.yaml": "circle.yaml",
    }.items():  # fmt: skip
        (project.path / "app/jobs" / link).symlink_to(target)

    async def run(name):
        result = await project.run("app/jobs/p.yaml", name=name)
        return result.output or result.error

    return run


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("a", "drafts/a.yaml"),
        ("a.yaml", "drafts/a.yaml"),
        ("b", "published/b.yml"),
        ("b.yaml", "jobs/b.yaml"),
        ("own.v2", "jobs/own.v2.yaml"),
        ("lib/shared", "lib/shared.yaml"),
        ("../lib/shared.yaml", "lib/shared.yaml"),
        ("inward", "lib/shared.yaml"),
    ],
)
async def test_a_child_is_sought_on_the_path_and_then_beside_its_caller(find, name, file):
    assert await find(name) == f"app/{file}"


async def test_no_name_leads_out_of_the_project_or_into_the_state(project, find):
    names = ["../../outside", str(project.path / "outside"), "outward", "up/outside"]
    for name in [*names, ".loopkit/made", "state", "circle", "", "a\0", "a" * 5000, "~", "*"]:
        assert (await find(name)).startswith("Pipeline not found")


async def test_a_missing_child_gives_the_places_and_the_nearest_name(find):
    assert await find("own.v3") == (
        "Pipeline not found: 'own.v3'. Searched in app/drafts/, app/published/, app/jobs/. "
        "Did you mean 'own.v2'?"
    )


@pytest.mark.parametrize("name", ["2025", "1.5", "true"])
def test_a_child_whose_name_is_no_text_to_yaml_is_checked_too(project, name):
    project.write(f"{name}.yaml", "stpes: []")
    call = f"steps: [{{action: pipeline.run, params: {{pipeline: {name}}}}}]"
    assert f"{name}.yaml:1:1: unknown key 'stpes'" in project.problems(call)
