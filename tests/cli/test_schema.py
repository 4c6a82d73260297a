import json
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft7Validator
from test_docs import BLOCK, PAGES, follow

from loopkit._cli.main import loopkit
from loopkit._language.document import Problems, read_yaml
from loopkit._language.params import CHILD_PARAMS
from loopkit._language.planner import PIPELINE_KEYS, RUN_ON, STEP_KEYS
from loopkit._language.project import find_root
from loopkit._language.reuse import CACHE_KEYS
from loopkit._language.staging import NAMED_LOOP_KEYS
from loopkit._language.variables import VARIABLE_KEYS

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def complaints(monkeypatch):
    @cache
    def validator(root):
        monkeypatch.chdir(root)
        schema = json.loads(CliRunner().invoke(loopkit, ["schema"]).stdout)
        return Draft7Validator(schema)

    def of(text, folder):
        pipeline = read_yaml(text, "p.yaml", Problems()).data()
        return [error.message for error in validator(find_root(folder)).iter_errors(pipeline)]

    return of


def test_the_schema_is_a_schema(project):
    Draft7Validator.check_schema(json.loads(project.cli("schema").stdout))


def project_for(folder, project):
    """An example that is a plugin to install gets a project that loads it."""
    if not (folder / "pyproject.toml").exists():
        return folder
    modules = json.dumps([str(file) for file in folder.glob("*.py")])
    return project.write(f"{folder.name}/loopkit.toml", f"plugins = {modules}").parent


def test_the_starter_and_every_example_fit_the_schema(project, complaints):
    project.cli("init")
    files = [*project.path.glob("*.yaml"), *REPOSITORY.glob("examples/**/*.yaml")]
    found = {
        file: complaints(file.read_text(), project_for(file.parent, project)) for file in files
    }
    assert len(found) >= 2 and found == {file: [] for file in files}


def test_every_pipeline_in_the_manual_fits_the_schema(project, complaints):
    found = {}
    for page, content in PAGES.items():
        folder = project.path
        if "plugins = " in content:  # The page has actions of its own.
            folder = project.write(f"{page}/loopkit.toml", "").parent
            list(follow(page, folder))
        for *_, language, text in BLOCK.findall(content):
            # One is Dask's own file, and the other shows how a slip is reported.
            if language == "yaml" and not text.startswith(("# tls.yaml", "# slip.yaml")):
                found[page, text] = complaints(text, folder)
    assert len(found) > 20 and {key: it for key, it in found.items() if it} == {}


def test_the_schema_has_each_key_of_the_language_with_a_description(project):
    schema = json.loads(CliRunner().invoke(loopkit, ["schema"]).stdout)
    parts = schema["definitions"]
    by_action = {it["if"]["properties"]["action"]["const"]: it for it in parts["step"]["allOf"]}
    for part, keys in [
        (schema, PIPELINE_KEYS),
        (parts["step"], STEP_KEYS),
        (parts["cache"], CACHE_KEYS),
        (parts["variable"]["then"], VARIABLE_KEYS),
        # The language knows this key of a named loop only to say why it is refused.
        (parts["loop"], set(NAMED_LOOP_KEYS) - {"parallel"}),
        (by_action["pipeline.run"]["then"]["properties"]["params"], CHILD_PARAMS),
    ]:
        assert [key for key in keys if not part["properties"].get(key, {}).get("description")] == []
    assert parts["step"]["properties"]["run_on"]["anyOf"][0] == {"enum": [*RUN_ON]}


@pytest.mark.parametrize(
    "text",
    [
        "output: 1",
        "lock: wait\nsteps: [{run_on: finally}, {rate: 1000/d, creates: a.txt}]",
        "steps: [{loop: [1], batch: 2, suspend_when: iteration.index > 5}, {cache: yes}]",
        "steps: [{cache: {for: 12h, files: [a, b], version__ref: run.id, ignore: output}}]",
        "steps: [{action: file.write, params: {filename: a, text: b, overwrite: true}}]",
        "steps: [{action: file.write, params: {filename: a, text: b}, overwrite: true}]",
        "steps: [{action: sleep, params: {seconds__ref: 1}}]",
        "vars: {a: 1, b: {x: 1}, c: {type: date, secret: yes, default: null}}\nsteps: []",
        "steps: [{params: {output__ref: run.id}, retries: '3', timeout: 1.50, rate: 5/s}]",
        "steps: [{loop: '${[1]}', parallel: auto, tolerate: 2%, max_iterations: null}]",
        "steps: [{loop: {a: 1}, on_error: '{{ run.id }}', silent: 'No', steps: [{notes: x}]}]",
        "steps: [{name: 7, condition: {any: [{variable: a, comparator: blank}, a > 1]}}]",
        "steps: [{action: vars.set, params: {anything: 1}}, {action: fail, params: null}]",
        "steps: [{action: loop.range, params: {start__ref: run.id, pipeline: p, set: a=1}}]",
        "steps: [{action: shell.run, params: {command: [sleep, 1], env: {A: 1}, ok_codes: [0]}}]",
        "loops: {l: {description: {en: x}, query: select 1}}\nsteps: [{in_loop: l, level: 1}]",
    ],
)
def test_the_schema_accepts_what_the_check_accepts(project, complaints, text):
    assert project.problems(text) == ""
    assert complaints(text, project.path) == []


@pytest.mark.parametrize(
    "text",
    [
        "description: no steps",
        "step: []\noutput: 1",
        "vars: {a: {type: number}}\nsteps: []",
        "steps: [{loop: [1], paralel: 4}]",
        "steps: [{retries: many}]",
        "steps: [{cache: {ttl: 12h}}]",
        "steps: [{run_on: last}]",
        "steps: [{on_error: carry_on}]",
        "steps: [{loop: text}]",
        "steps: [{action: csv.raed}]",
        "steps: [{action: sleep}]",
        "steps: [{params: {text: hi}}]",
        "steps: [{steps: [{action: sleep, params: {seconds: [1]}}]}]",
        "steps: [{action: pipeline.run, params: {}}]",
        "steps: [{action: pipeline.trigger, params: {pipeline: p, only_if: sometimes}}]",
        "steps: [{condition: {variable: a, comparator: near}}]",
        "loops: {l: {description: x, query: select 1, parallel: 2}}\nsteps: []",
    ],
)
def test_the_schema_refuses_the_usual_slips(project, complaints, text):
    assert project.problems(text) and complaints(text, project.path)
