"""Secrets that nobody declared where they first turn up, and the forms in which they return."""

import base64
import sqlite3
from contextlib import closing
from urllib.parse import quote, quote_plus

import pytest

import loopkit

TOKEN = "sk-live+AbCdEfGh/IjKl MnOp=QrStUvWxYz0123456789"
CHILD = """
    vars: {token: {secret: true}, tenant: ""}
    steps: [{action: probe, params: {value: "{{ tenant }} {{ token }}"}}]
"""


def stored(project):
    return b"".join(file.read_bytes() for file in project.state.rglob("*") if file.is_file())


@pytest.fixture
def tenants(project):
    project.write("child.yaml", CHILD)
    project.write("tenants.csv", "Tenant,API key\nacme,hunter2-a\nglobex,hunter2-g\n")
    with closing(sqlite3.connect(project.path / "t.db")) as database, database:
        database.execute("create table t (tenant, api_key)")
        database.execute("insert into t values ('acme', 'hunter2-a'), ('globex', 'hunter2-g')")


CSV = "{name: t, action: csv.read, params: {filename: tenants.csv}}"
QUERY = "{name: t, action: sql.query, params: {database: t.db, query: select * from t}}"
SET = "{token: '{{ item.api_key }}', tenant__ref: item.tenant}"
RUN = f"action: pipeline.run, params: {{pipeline: child, set: {SET}}}"
OTHER_SETS = [
    "'token=${api_key.trim()}'",
    """{token__ref: "'%s' % row.get('API key')"}""",
    """{token__ref: "vars['API key']"}""",
]
NAMED = "loops: {l: {description: d, database: t.db, query: select * from t}}"


def rows(params):
    return f"{{name: l, action: loop.rows, params: {{rows__ref: steps.t.data, {params}}}}}"


@pytest.mark.parametrize(
    "pipeline",
    [
        f"steps: [{CSV}, {rows('pipeline: child, set: {token__ref: api_key | trim}')}]",
        f"steps: [{QUERY}, {rows('pipeline: child, set: {token__ref: row.api_key}')}]",
        f"steps: [{CSV}, {rows('pipeline__ref: name, set: {token__ref: api_key}')}]",
        f"steps: [{CSV}, {rows('pipeline: middle')}]",
        *(f"steps: [{CSV}, {rows(f'pipeline: child, set: {it}')}]" for it in OTHER_SETS),
        f"steps: [{QUERY}, {{loop__ref: steps.t.data, {RUN}}}]",
        f"steps: [{CSV}, {{loop__ref: steps.t.data, steps: [{{{RUN}}}]}}]",
        f"{NAMED}\nsteps: [{{in_loop: l, {RUN}}}]",
    ],
)
async def test_a_cell_that_a_child_takes_is_never_stored_and_resumes(
    project, probe, tenants, pipeline
):
    step = "{action: pipeline.run, params: {pipeline: child, set: 'token=${api_key}'}}"
    project.write("middle.yaml", f"steps: [{step}]")
    project.write("loopkit.toml", "vars = {name = 'child'}")
    probe.failing = {"globex hunter2-g"}
    assert "no globex ***" in (await project.run(pipeline)).error
    assert b"hunter2" not in stored(project)
    probe.failing = set()
    assert (await project.resume()).error is None
    assert probe.take() == ["acme hunter2-a", *["globex hunter2-g"] * 2]
    assert b"hunter2" not in stored(project)


async def test_a_finished_loop_can_be_read_on_resume_but_for_its_secrets(project, probe, tenants):
    probe.failing = {"stop"}
    steps = f"{CSV}, {rows('pipeline: child, set: {token__ref: api_key}')}"
    reads = "{{ steps.l.data | map(attribute='item.COLUMN') | join(' ') }}"
    pipeline = f'steps: [{steps}, {{action: probe, params: {{value: stop}}}}]\noutput: "{reads}"'
    await project.run(pipeline.replace("COLUMN", "api_key"))
    probe.failing = set()
    assert "this item holds a secret" in (await project.resume()).error
    project.write("p.yaml", pipeline.replace("COLUMN", "tenant"))
    result = await project.resume()
    assert (result.output, result.steps["l"].data[0]["item"]["API key"]) == ("acme globex", "***")


@pytest.mark.parametrize("more", ["", ", record_values: false"])
async def test_a_row_stored_before_its_cell_was_a_secret_is_the_same_row(
    project, probe, tenants, more
):
    project.write("child.yaml", CHILD.replace("{secret: true}", "''"))
    probe.failing = {"globex hunter2-g"}
    loop = rows("pipeline: child, set: {token__ref: api_key}")[:-1] + more + "}"
    await project.run(f"steps: [{CSV}, {loop}]")
    project.write("child.yaml", CHILD)
    await project.resume()
    assert probe.take() == ["acme hunter2-a", *["globex hunter2-g"] * 2]
    assert probe.keys[1] == probe.keys[2]


URL = "postgresql://app:hunter2%40x@db.invalid/shop"


@pytest.mark.parametrize(
    ("head", "value", "given"),
    [
        ("vars: {db: {env: DB}}", "{{ db }}", {}),
        ("vars: {db: ''}", "{{ db }}", {"db": URL}),
        (f"vars: {{db: '{URL}'}}", "{{ db }}", {}),
        ("", URL, {}),
        ("", "{{ steps.t.data[0].url }}", {}),
    ],
)
async def test_a_database_password_is_never_stored_and_resumes(
    project, probe, monkeypatch, head, value, given
):
    if "env" in head:
        monkeypatch.setenv("DB", URL)
    project.write("t.jsonl", f'{{"url": "{URL}"}}')
    probe.failing = {URL}
    pipeline = f"""
        {head}
        steps:
          - {{name: t, action: json.read, params: {{filename: t.jsonl}}}}
          - {{action: probe, params: {{value: "{{{{ item }}}}"}}, loop: ["{value}"]}}
    """
    assert "app:***@db" in (await project.run(pipeline, **given)).error
    probe.failing = set()
    assert (await project.resume(vars=given)).error is None
    assert (probe.take(), b"hunter2" in stored(project)) == ([URL] * 2, False)


IN_URL = "{action: probe, params: {value: 'postgresql://{{ tenant }}:{{ api_key }}@db/shop'}}"


@pytest.mark.parametrize(
    "pipeline",
    [
        f"vars: {{tenant: acme, api_key: {{env: KEY}}}}\nsteps: [{IN_URL}]",
        f"steps: [{QUERY}, {rows('')[:-1]}, steps: [{IN_URL}]}}]",
        f"steps: [{CSV}, {rows('pipeline: child')}]",
    ],
)
async def test_what_goes_into_a_url_as_its_password_is_never_stored(
    project, probe, tenants, monkeypatch, pipeline
):
    monkeypatch.setenv("KEY", "hunter2-a")
    project.write("child.yaml", f"steps: [{IN_URL}]")
    probe.failing = {"postgresql://acme:hunter2-a@db/shop"}
    assert "acme:***@db" in (await project.run(pipeline)).error
    probe.failing = set()
    assert (await project.resume()).error is None
    assert (probe.calls[0] == probe.calls[1], b"hunter2" in stored(project)) == (True, False)


async def test_a_resume_asks_for_a_password_and_takes_a_new_one(project, probe):
    probe.failing = {URL}
    await project.run("vars: {db: ''}\nsteps: [{action: probe, params: {value__ref: db}}]", db=URL)
    with pytest.raises(loopkit.PipelineError, match=r"the password in 'db'.* --set db "):
        await project.resume()
    await project.resume(vars={"db": URL.replace("hunter2", "renewed")})
    assert probe.take()[1] == URL.replace("hunter2", "renewed")


async def test_a_url_that_text_only_mentions_makes_no_secret(project):
    text = "Try postgresql://user:password@localhost/db, with your password."
    result = await project.run(f"steps: [{{name: a, action: fail, params: {{message: '{text}'}}}}]")
    assert result.error == text.replace(":password@", ":***@")


@pytest.mark.parametrize(
    "form",
    [
        quote(TOKEN),
        quote(TOKEN, safe=""),
        quote_plus(TOKEN),
        *(base64.b64encode(f"{user}:{TOKEN}".encode()).decode() for user in ("a", "ab", "abc")),
        base64.b64encode(f"{TOKEN}:".encode()).decode(),
        TOKEN[:15],
        TOKEN[8:21],
        TOKEN[-20:],
    ],
)
async def test_an_encoded_or_cut_secret_is_masked(project, form):
    step = "{action: fail, params: {message: 'refused {{ said }}.'}}"
    project.write("said", form)
    read = "{name: r, action: file.read, params: {filename: said}}"
    steps = f"[{read}, {step.replace('said', 'steps.r.data')}]"
    result = await project.run(f"vars: {{t: {{secret: true}}}}\nsteps: {steps}", t=TOKEN)
    assert "***" in result.error and len(result.error) < len("refused ***.") + 10


async def test_each_of_many_secrets_is_masked(project):
    keys = [f"key-{n}-{'x' * (n % 7)}" for n in range(500)]
    step = "{params: {output: 'a {{ keys | join }} z'}}"
    await project.run(f"vars: {{keys: {{secret: true}}}}\nsteps: [{step}]", keys=keys)
    assert project.printed == [f"a {'***' * 500} z"]


async def test_each_line_of_a_secret_is_masked(project):
    pipeline = "vars: {key: {secret: true}}\nsteps: [{params: {output: 'a {{ key[-9:] }}'}}]"
    await project.run(pipeline, key="top line\nab/cd/ef\n")
    assert project.printed == ["a ***"]


async def test_data_with_reread_is_not_left_in_the_runs_folder(project):
    project.write("child.yaml", "output: \"{{ 'nee' ~ 'dle' }}\"")
    result = await project.run("""
        steps:
          - {name: q, reread: true, action: sql.query, params: {query: "select 'nee' || 'dle' n"}}
          - {name: s, reread: true, action: shell.run, params: {command: printf nee; echo dle}}
          - {name: c, reread: true, action: pipeline.run, params: {pipeline: child}}
        output: "{{ [steps.q.data[0].n, steps.s.data.stdout, steps.c.data] | unique | length }}"
    """)
    assert (result.output, b"needle" in stored(project)) == (1, False)


@pytest.mark.parametrize(("handed", "warns"), [("", True), (", set: token", False)])
async def test_a_column_that_is_named_after_a_secret_draws_a_warning(project, handed, warns):
    project.write("child.yaml", "vars: {token: {secret: true, default: unset}}\nsteps: []")
    await project.run(f"""
        steps:
          - action: loop.rows
            params: {{rows: [{{token: t0k3n}}], pipeline: child{handed}}}
    """)
    assert any("no column fills a secret" in it for it in project.warnings) == warns
