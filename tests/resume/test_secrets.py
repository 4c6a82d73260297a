import pytest

import loopkit

SECRET = 'hunter2 "é\\x'
USES = """
    vars: {token: {secret: true, env: API_TOKEN}}
    steps:
      - {name: header, params: {output: {auth: "Bearer {{ token }}", "{{ token }}": [1]}}}
      - {action: vars.set, params: {copy: "<{{ token }}>"}}
      - loop: ["{{ token }}", other]
        pause: 0
        action: probe
        params: {value: "{{ item }} {{ steps.header.data.auth }} {{ copy }}"}
    output: "{{ [token] }}"
"""


def stored(project):
    return b"".join(file.read_bytes() for file in project.state.rglob("*") if file.is_file())


async def test_a_secret_has_no_way_out(project, probe, monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    probe.failing = {f"other Bearer {SECRET} <{SECRET}>"}
    failed = await project.run(USES)
    probe.failing = set()
    result = await project.resume()
    assert (result.output, probe.calls[-1]) == (["***"], f"other Bearer {SECRET} <{SECRET}>")
    tables = [
        list(step.data) for run in (failed, result) for step in run.steps.values() if step.counts
    ]
    assert "hunter2" not in repr([failed, result, tables, project.events, project.printed])
    assert b"hunter2" not in stored(project)


async def test_a_changed_secret_is_announced_once_and_takes_its_place(project, probe, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "first-one")
    probe.failing = {"other Bearer first-one <first-one>", "other Bearer second <second>"}
    await project.run(USES)
    probe.take()
    monkeypatch.delenv("API_TOKEN")
    with pytest.raises(
        loopkit.PipelineError, match="Set API_TOKEN, or add --set token to be asked"
    ):
        await project.resume()
    for _ in range(2):
        await project.resume(vars={"token": "second"})
    assert probe.take() == ["other Bearer second <second>"] * 2
    assert sum("secret 'token' has changed" in line for line in project.warnings) == 1


async def test_a_childs_missing_secret_undoes_no_finished_step(project, probe, monkeypatch):
    project.write("child.yaml", """
        steps:
          - {name: a, action: probe, params: {value: "{{ secret('PIN') }}"}}
          - {action: probe, params: {value: "b{{ steps.a.data }}"}}
    """)  # fmt: skip
    monkeypatch.setenv("PIN", "9876")
    probe.failing = {"b9876"}
    await project.run("steps: [{action: pipeline.run, params: {pipeline: child}, retries: 0}]")
    probe.__init__()
    monkeypatch.delenv("PIN")
    assert "'PIN' is never stored" in (await project.resume()).error
    assert (await project.resume(vars={"PIN": "9876"})).status == "success"
    assert probe.take() == ["b9876"]


async def test_a_typed_secret_is_hidden_as_a_number_and_in_its_refusal(project, probe):
    text = "vars: {pin: {secret: true, type: int}}\n"
    text += "steps: [{name: a, params: {output__ref: pin}}, {action: probe}]"
    with pytest.raises(loopkit.PipelineError) as refusal:
        await project.run(text, pin="12x45")
    assert "12x45" not in str(refusal.value)
    probe.failing = {"None"}
    result = await project.run(text, pin="987654321")
    assert (result.steps["a"].data, project.printed) == ("***", ["***"])
    assert b"987654321" not in stored(project)


async def test_a_database_password_is_a_secret(project):
    project.write("loopkit.toml", '[databases]\nmain = "postgresql://me:p%40ss-word@127.0.0.1/x"')
    await project.run("steps: [{params: {output: p@ss-word or p%40ss-word}}]")
    assert project.printed == ["*** or ***"]


async def test_record_values_false_reaches_children_errors_and_keys(project, probe):
    project.write("t.csv", "card,holder\n4111-1111,Ann Lee\n5500-0004,Bo Wu")
    project.write("child.yaml", """
        steps:
          - {action: sleep, params: {seconds: 0}, loop: ["{{ card }}"]}
          - {action: fail, params: {message: "{{ card }} of {{ name }}"},
             condition: card > '5' and not 'ok' | exists}
    """)  # fmt: skip
    result = await project.run("""
        steps:
          - {name: t, action: csv.read, params: {filename: t.csv}}
          - name: l
            action: loop.rows
            params: {rows__ref: steps.t.data, pipeline: child, set: {name: "{{ holder | upper }}"}}
            record_values: false
            key: card
    """)
    assert result.error == "item 2 of 'l': *** of ***"
    project.write("ok", "")
    project.write("t.csv", "card,holder\n5500-0004,Bo Wu\n4111-1111,Ann Lee")
    result = await project.resume()
    assert [row["item"] for row in result.steps["l"].data] == [None, None]
    seen = stored(project) + repr(project.events).encode()
    assert not any(text in seen for text in (b"4111-1111", b"5500-0004", b"BO WU", b"Ann Lee"))


async def test_a_secret_is_known_after_tojson(project):
    text = "vars: {word: {secret: true}}\nsteps: [{params: {output__ref: '[word] | tojson'}}]"
    await project.run(text, word="pa&ss<word>")
    assert project.printed == ['["***"]']


async def test_a_hidden_item_does_not_hide_an_index_or_an_exit_code(project):
    result = await project.run("""
        steps: [{loop: [1], record_values: false, action: shell.run, params: {command: exit 1}}]
        """)
    assert result.error == "item 1 of 'step_1': the command ended with exit code 1."
