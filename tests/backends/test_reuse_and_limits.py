"""The cache, updates and limits, for children on a worker."""

import io
import json
import zipfile

import pytest
from near import LOOP, NEAR, column, with_manifest

PAYING = """
    steps:
      - {name: fetch, action: shell.run, params: {command: "echo fetch-{{ n }} >> paid"}}
      - {name: part, action: file.write, params: {record: part, text__ref: n}}
      - {name: ask, action: shell.run, cache: true, params: {command: "echo v1-{{ n }} >> paid"}}
      - {name: all, action: records.list}
    output: "{{ steps.all.data | length }}"
"""


def take_paid(folder):
    words = (folder / "paid").read_text().split()
    (folder / "paid").write_text("")
    return words


def on_another_machine(bundle):
    cache = json.loads(zipfile.ZipFile(io.BytesIO(bundle)).read(".loopkit.json"))["cache"]
    return with_manifest(bundle, cache=cache | {"identity": ["elsewhere", 1, 1]})


@pytest.mark.parametrize("is_far", [False, True])
async def test_workers_use_and_fill_the_callers_cache(project, near, far_folder, is_far):
    project.write("child.yaml", PAYING)
    near.edit_bundle = on_another_machine if is_far else near.edit_bundle
    await project.run(NEAR)
    take_paid(far_folder)
    await project.run(NEAR.replace("end: 3", "end: 4"))
    assert [it for it in take_paid(far_folder) if "v1" in it] == ["v1-4"]
    await project.run(LOOP % "local")
    assert take_paid(project.path) == ["fetch-1", "fetch-2", "fetch-3"]


@pytest.mark.parametrize("is_far", [False, True])
async def test_a_cached_step_of_a_function_uses_the_callers_cache_too(project, near, is_far):
    step = "import os, loopkit\n@loopkit.step(cache=True)\ndef f(): return os.urandom(8).hex()"
    project.write("jobs.py", step)
    call = "{name: f, action: python.call, params: {function: 'jobs:f'}}"
    project.write("child.yaml", f"steps: [{call}]\noutput: '{{{{ steps.f.data }}}}'")
    near.edit_bundle = on_another_machine if is_far else near.edit_bundle
    first, second = [column(await project.run(NEAR), "output") for _ in range(2)]
    assert first == second and first[0]


async def test_a_cache_that_is_too_large_to_send_is_refused(project, near, monkeypatch):
    project.write("child.yaml", PAYING)
    monkeypatch.setattr("loopkit._remote.cache.MAX_COPY_BYTES", 100)
    assert (await project.run(NEAR)).status == "success"
    near.edit_bundle = on_another_machine
    assert "prune --cache" in (await project.run(NEAR)).error


async def test_an_update_keeps_a_childs_other_steps_and_records(project, far_folder):
    project.write("child.yaml", PAYING)
    await project.run(NEAR)
    take_paid(far_folder)
    project.write("child.yaml", PAYING.replace("v1", "v2"))
    for words in (["v2-1", "v2-2", "v2-3"], []):
        result = await project.resume(update=True)
        assert (take_paid(far_folder), column(result, "output")) == (words, [1, 1, 1])
    assert len([*project.state.rglob("part")]) == 3


async def test_an_update_on_a_worker_keeps_nothing_that_it_cannot_vouch_for(project):
    project.write("jobs.py", "MANY = [*range(200_000)]\ndef f(): return MANY[1]")
    child = """
        steps:
          - {action: sql.execute, params: {query: "create table if not exists t as select 5 as n"}}
          - {name: q, action: sql.query, params: {query: "select n from t"}}
          - {name: f, action: python.call, params: {function: "jobs:f"}}
        output: "{{ [steps.q.data[0].n, steps.f.data] }}"
    """
    project.write("child.yaml", child)
    await project.run(NEAR)
    project.write("jobs.py", "MANY = [*range(10, 200_000)]\ndef f(): return MANY[1]")
    project.write("child.yaml", child.replace("select n", "select n + 1 as n"))
    assert column(await project.resume(update=True), "output") == [[6, 11]] * 3


REFUSING = """
    import asyncio
    import loopkit

    @loopkit.action("ask")
    async def ask(ctx, n: int, wait: float):
        ctx.print(round(asyncio.get_running_loop().time()))
        await asyncio.sleep(1)
        if n == 1 and ctx.attempt == 1:
            raise loopkit.ActionError("busy", retry_after=wait)
"""


def refusing(project, wait):
    project.write("loopkit.toml", 'plugins = ["ask.py"]\n[limits.a]\nparallel = 1')
    project.write("ask.py", REFUSING)
    project.write("child.yaml", f"steps: [{{action: ask, params: {{n__ref: n, wait: {wait}}}}}]")


async def test_a_limit_and_pushback_hold_all_the_children(project, clock):
    refusing(project, 10)
    result = await project.run(NEAR + "    parallel: 3\n    limit: a\n    retries: 1")
    assert (result.status, project.printed) == ("success", ["0", "11", "12", "13"])


async def test_a_long_wait_on_a_worker_suspends_the_run(project, near, clock):
    refusing(project, 7200)
    result = await project.run(NEAR)
    assert (result.status, "held back for 2 h" in result.error) == ("suspended", True)
    assert len(near.jobs) == 1


@pytest.mark.parametrize("backend", ["near", "\"{{ 'near' }}\""])
async def test_a_limit_within_a_child_is_refused(project, backend):
    project.write("loopkit.toml", "[limits.a]")
    project.write("child.yaml", "steps: [{params: {output: ran}, limit: a}]")
    found = project.problems(LOOP % backend) or (await project.run(LOOP % backend)).error
    assert ("each worker would have all of it" in found, project.printed) == (True, [])
