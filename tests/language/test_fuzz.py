"""Seeded searches for input that gives a traceback, or lets a value become code."""

import json
import os
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import loopkit
from loopkit._language.assignments import split_assignments
from loopkit._language.coerce import TYPES
from loopkit._language.planner import PIPELINE_KEYS, STEP_KEYS
from loopkit._language.variables import VARIABLE_KEYS
from loopkit._runtime.request import Request
from loopkit._store.item_entry import ItemEntry
from loopkit._work.run import Options, Run

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))

FRAGMENTS = [
    "{{", "}}", "{%", "%}", "{#", "#}", "${", "$${", "{", "}", "$", "'", '"', "`", "\\", "/", "*",
    "(", ")", "[", "]", ",", "=", ".", "?.", "|", "-", "\n", "\r", " ", " ", "v", "v", "1", "é",
    "{{ v }}", "${v}", "${v + ''}", "{% raw %}", "{% endraw %}", "{% if v %}", "{% endif %}",
    "a=", "b=", "steps", "_piece_0_",
]  # fmt: skip
HOSTILE = "{{ 6 * 111 }}${6 * 111}, z=1'\"`\n{% x %}\\"
EXPRESSIONS = [
    "item", "row", "v", "w", "vars", "steps", "run", "iteration", "output", "steps.a.data",
    "steps.a", "none", "[1, 2]", "{'a': 1}", "[{'v': 1}]", "range(2)", "range", "1 / 0", "-1",
    "0.001", "[1] | map('abs')", "[0] | map('date')", "v | trusted", "v | identifier", "'a'.upper",
    "run.today", "run.started", "'nan' | float", "10 ** 400", "'\\ud800'", "'\\x00'", "{(1, 2): 3}",
    "'a'.encode()", "(-1) ** 0.5", "namespace()", "{'a': 1}.keys()", "{none: 1}", "[[v]]", "self",
    "steps.a.data.x", "[steps.a.data]", "v * 2", "v < 1", "v in [1]", "v | int", "v | zip([1])",
]  # fmt: skip
SCALARS = [
    None, True, False, 0, 1, 2, -1, 0.001, "", "a", "b", "v", "child", "auto", "50%", "9999/s",
    "ignore", "finish", "always", "failure", "int", "date", "list", "blank", "equal", "%d", "v=1",
    "v", "steps", "select 1 as v", "${v + 1}", "${steps}", "${item}", "{{", "local",
]  # fmt: skip
PARAMS = {
    "echo": ["output"],
    "fail": ["message"],
    "vars.set": ["v"],
    "table.inline": ["rows"],
    "loop.rows": ["rows"],
    "loop.range": ["start", "end"],
    "pipeline.run": ["pipeline"],
    "pipeline.trigger": ["pipeline"],
}
OTHER_PARAMS = ["set", "var_set", "clear_vars", "counter", "test_column", "rows", "columns", "w"]
PLAUSIBLE = {
    "name": ["a", "b", "c"],
    "pipeline": ["child"],
    "rows": [[{"v": 1}, {"v": "x", "w": None}]],
    "loop": [[1, 2], {"a": 1}],
    "start": [1],
    "end": [2],
    "in_loop": ["l"],
}


class Documents(random.Random):
    """Makes pipelines that are nearly right, since those get furthest."""

    def value(self, key=None, depth=0):
        chance = self.random()
        if key in PLAUSIBLE and chance < 0.7:
            return self.choice(PLAUSIBLE[key])
        kind = self.choices(range(6), [6, 8, 1, 1, 1, 1] if depth < 2 else [1, 1, 0, 0, 0, 0])[0]
        if kind < 3:
            expression = f"{{{{ {self.choice(EXPRESSIONS)} }}}}"
            return [self.choice(SCALARS), expression, f"v={expression}"][kind]
        if kind == 3:
            return [self.value(depth=depth + 1) for _ in range(self.randrange(3))]
        if kind == 4:
            return self.mapping(["v", "any", "all", "<<", "{{ v }}", "{{ [1] }}"], 2, depth + 1)
        return {"variable": "v", "comparator": "less_than", "value": self.value(depth=2)}

    def mapping(self, keys, most, depth=0):
        return {key: self.value(key, depth) for key in self.sample(keys, self.randint(0, most))}

    def step(self, depth):
        action = self.choice(list(PARAMS))
        params = {key: self.value(key) for key in PARAMS[action]}
        params |= self.mapping(OTHER_PARAMS, self.choice([0, 0, 1]))
        step = {"action": action, "params": params}
        if action.startswith("loop.") or self.random() < 0.2:
            step = step if action.startswith("loop.") else {}
            step["steps"] = [self.step(depth + 1)] if depth < 2 else []
        if not action.startswith("loop.") and self.random() < 0.5:
            step["loop"] = self.value("loop")
        return step | self.mapping(STEP_KEYS, self.choice([0, 1, 2]))

    def pipeline(self, is_dry):
        declared = self.choice([1, "x", None, self.mapping(VARIABLE_KEYS, 2)])
        pipeline = {"vars": {"v": declared}, "steps": [{"name": "a"}, self.step(0)]}
        if is_dry:  # A dry run leaves this step out, and so does not know its data.
            pipeline["steps"][0] |= {"action": "sleep", "params": {"seconds": 0}}
        if self.random() < 0.1:
            pipeline["loops"] = {"l": {"description": "d", "query": "select 1"}}
            pipeline["loops"]["l"] |= self.mapping([*STEP_KEYS, "database"], 1)
            pipeline["steps"].append({"in_loop": "l"})
        return pipeline | self.mapping(PIPELINE_KEYS, self.choice([0, 0, 1]))

    def text(self, is_dry):
        text = json.dumps(self.pipeline(is_dry), indent=self.choice([None, 1]))
        if self.random() < 0.1:
            cut = self.randrange(len(text))
            marks = [*FRAGMENTS, "&a ", "*a", "? ", ": ", "- ", "!", "\t", "\n---\n", "%", "\x85"]
            text = text[:cut] + self.choice(marks) + text[cut + self.randrange(3) :]
        return text

    def fragments(self):
        return "".join(self.choices(FRAGMENTS, k=self.randint(1, 8)))


@pytest.fixture(autouse=True)
def crashes(monkeypatch):
    """Each exception that loopkit did not expect, which it turns into a run's failure."""
    found, crash = [], Run.crash
    monkeypatch.setattr(Run, "crash", lambda run, error: (found.append(error), crash(run, error)))
    yield found
    assert found == []


async def outcome(runtime, pipeline, **variables):
    """Give the result, or None for a refusal."""
    try:
        return await runtime.run(pipeline, vars=variables)
    except loopkit.PipelineError:
        return None


async def test_a_fault_in_loopkit_would_be_noticed(project, monkeypatch, crashes):
    monkeypatch.setattr(ItemEntry, "succeed", None)
    result = await project.run("steps: [{loop: [1, 2], parallel: 2}]")
    assert (result.status, type(crashes.pop())) == ("failure", TypeError)
    assert "Traceback" in project.cli("logs").stdout


@pytest.mark.parametrize("is_dry", [False, True])
async def test_any_document_is_refused_or_runs_to_a_result(project, clock, crashes, is_dry):
    project.write("child.yaml", "vars: {v: 0}\noutput: '{{ vars }}'")
    runtime, ran = await loopkit.Runtime(project.path).__aenter__(), 0
    for seed in range(ROUNDS):
        file = project.write("p.yaml", Documents(seed).text(is_dry))
        try:
            request = Request(project.path, file, options=Options(is_dry=is_dry))
            with suppress(loopkit.PipelineError):
                await runtime._host.start(request).result()
                ran += 1
            if crashes:
                raise crashes.pop()
        except Exception as error:
            error.add_note(f"seed {seed}: {file.read_text()}")
            raise
    await runtime.__aexit__()
    assert ran > ROUNDS / 10


async def test_no_text_evaluates_the_value_that_goes_into_it(project):
    rendered = 0
    async with loopkit.Runtime(project.path) as runtime:
        for seed in range(ROUNDS):
            text = Documents(seed).fragments()
            result = await outcome(runtime, {"vars": {"v": ""}, "output": text}, v=HOSTILE)
            if result and result.status == "success":
                rendered += HOSTILE in str(result.output)
                assert "666" not in str(result.output), text
                assert "{" in text or result.output == text
    assert rendered > ROUNDS / 20


async def test_a_value_in_set_text_changes_nothing_but_its_own_place(project):
    project.write("child.yaml", "output: '{{ vars }}'")
    compared = 0
    async with loopkit.Runtime(project.path) as runtime:
        for seed in range(ROUNDS):
            text = "a=" + Documents(seed).fragments()
            params = {"pipeline": "child", "set": text, "clear_vars": True}
            pipeline = {"vars": {"v": ""}, "steps": [{"action": "pipeline.run", "params": params}]}
            tame = await outcome(runtime, pipeline, v="TAME")
            if tame and "TAME" in str(expected := tame.steps["step_1"].data):
                wild = await outcome(runtime, pipeline, v=HOSTILE)
                assert wild.steps["step_1"].data == {
                    name: value.replace("TAME", HOSTILE) if isinstance(value, str) else value
                    for name, value in expected.items()
                }, text
                compared += 1
    assert compared > ROUNDS / 30


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a=1, b=007,c = x y ,", {"a": 1, "b": "007", "c": "x y"}),
        ("a='1', b=\"x, y\", c=it's, d=", {"a": "1", "b": "x, y", "c": "it's", "d": ""}),
        ("a=x=y\nv\n", {"a": "x=y", "v": 7}),
        ("a=${[v, ','].join('')}, b={{ [v, 1] | max }}", {"a": "7,", "b": 7}),
        ("a='{{ v | default('x') }}, ${v}'", {"a": "7, 7"}),
        ("{{ {'a': v} }}\n", {"a": 7}),
    ],
)
async def test_set_text_is_split_at_its_own_commas_only(project, text, values):
    project.write("child.yaml", "output: '{{ vars }}'")
    params = {"pipeline": "child", "set": text, "clear_vars": True}
    step = {"action": "pipeline.run", "params": params}
    result = await project.run(json.dumps({"vars": {"v": 7}, "steps": [step]}))
    assert result.steps["step_1"].data == values


@given(st.dictionaries(st.from_regex(r"[a-z]+", fullmatch=True), st.text("ab ,=\n'", max_size=9)))
def test_any_quoted_value_comes_out_of_set_text_whole(values):
    text = ", ".join(f'{name}="{value}"' for name, value in values.items())
    assert {name: value for name, value, _ in split_assignments(text)} == values


@given(st.sampled_from(list(TYPES)), st.text("0123456789 ,.-+/:'eTZmarp²٣[", max_size=24))
def test_any_text_is_read_as_its_type_or_refused_in_our_words(kind, text):
    try:
        value, cause = TYPES[kind](text), None
    except ValueError as error:
        value, cause = None, str(error)
    assert cause.startswith(("is ", "could be", "has ")) if cause else type(value).__name__ == kind
