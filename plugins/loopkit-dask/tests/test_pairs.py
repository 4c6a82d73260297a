"""Children on a cluster, with each feature that decides which calls are paid for.

The caller is this process, which spares each run the import of Dask.
"""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

import loopkit
from loopkit._runtime.request import Request
from loopkit._store.redo import Redo
from loopkit._work.options import Options

RELEASED = Path(__file__).parents[3] / "tests/resume/formats/1-features"
SECRET, NEW_SECRET = "s3cr3t-t0ken", "s3cr3t-later"

CHILD = """
vars: {n: 0, model: a, budget: 1, token: {secret: true, env: API_TOKEN}}
steps:
  - {name: fetch, action: shell.run, params: {command: "echo fetch{{ n }} >> paid"}}
  - name: ask
    action: shell.run
    params:
      command: |
        echo ask{{ n }} >> paid; echo {{ token }} >&2
        test ! -e halt{{ n }}; echo {{ model }}
  - {action: file.write, params: {record: answer.txt, text: "{{ model }}{{ n }} "}}
output: "{{ model }}{{ n }}"
"""
MAIN = """
vars: {model: a, budget: 1}
steps:
  - name: rows
    action: loop.range
    as: n
    backend: dask
    on_error: stop
    params: {start: 1, end: 2, pipeline: child}
  - {action: records.merge, params: {step: rows, name: answer.txt, filename: merged.txt}}
"""
ALL = "fetch1 ask1 fetch2 ask2"
UPDATE = {"updates": True}


class Try(NamedTuple):
    """A run, or a resume of the one before. Each edit is a file, a text and its replacement."""

    paid: str
    status: str = "success"
    options: dict = {}  # noqa: RUF012
    edits: tuple = ()
    remove: str = ""
    token: str = SECRET
    is_new: bool = False


def on_ask(keys):
    return "child.yaml", "name: ask\n", f"name: ask\n    {keys}\n"


def on_loop(keys):
    return "p.yaml", "as: n\n", f"as: n\n    {keys}\n"


HALT = ("halt2", "", "")
CREATES = on_ask("creates: out{{ n }}"), ("child.yaml", "model }}\n", "model }} > {{ target }}\n")
INNER = """
  - {loop: [1, 2], pause: 0, suspend_when: item > budget, action: vars.set, params: {a: 1}}
output:"""
STORIES = {
    "cache": [
        Try(ALL, edits=[on_ask("cache: true")]),
        Try("fetch1 fetch2", is_new=True),
    ],
    "creates": [
        Try("fetch1 fetch2 ask2", edits=[*CREATES, ("out1", "", "there")]),
        Try("ask1", options=UPDATE, remove="out1"),
    ],
    "--limit and --update": [
        Try("fetch1 ask1", "suspended", {"limit": 1, "vars": {"model": "b"}}),
        Try("ask1 fetch2 ask2", options=UPDATE | {"vars": {"model": "a"}}),
    ],
    "--redo --failed": [
        Try(ALL, "failure", edits=[HALT]),
        Try("ask2", options={"redo": Redo("ask", failed=True)}, remove="halt2"),
    ],
    "suspend_when, and a new secret": [
        Try("fetch1 ask1", "suspended", edits=[on_loop("suspend_when: n > budget")]),
        Try("fetch2 ask2", options={"vars": {"budget": 2}}, token=NEW_SECRET),
    ],
    "--update with a new secret": [
        Try(ALL, edits=[("child.yaml", "echo {{ token }} >&2", "true {{ token }}")]),
        Try("", options=UPDATE, token=NEW_SECRET),
    ],
    "--redo with a new secret": [
        Try(ALL),
        Try("ask1 ask2", options={"redo": Redo("ask")}, token=NEW_SECRET),
    ],
    "--update after a step is renamed": [
        Try(ALL),
        Try("", options=UPDATE, edits=[("child.yaml", "name: fetch", "name: get")]),
    ],
    "a new secret after an output that held the old one": [
        Try("fetch1 ask1", "suspended", {"limit": 1}, [("child.yaml", '}"\n', '} {{ token }}"\n')]),
        Try("fetch2 ask2", token=NEW_SECRET),
    ],
    "a budget": [
        Try("fetch1 ask1", "suspended", {"budget": 5}, [on_ask("spend: 5")]),
        Try("fetch2 ask2", options={"budget": 10}),
        Try("ask1", "suspended", {"budget": 11, "redo": Redo("ask")}),
        Try("ask2", options={"budget": 16}),
    ],
    "suspend_when within the child": [
        Try("fetch1 ask1", "suspended", edits=[("child.yaml", "\noutput:", INNER)]),
        Try("fetch2 ask2", options={"vars": {"budget": 2}}),
    ],
}


async def run(project, run_id, source=None, vars=None, **options):
    """Give the status, the calls that were paid for, and the outputs in the table."""
    root, events = project.path, []
    request = Request(
        source and root,
        source and root / source,
        run_id=run_id,
        vars=vars or {},
        export=root / "table.csv",
        options=Options(**options),
    )
    limits = {"llm": {"parallel": 1, "cost": "20/s"}}
    async with loopkit.Runtime(root, state_dir=root / ".loopkit", limits=limits) as runtime:
        result = await runtime._host.start(request, events.append).result()
    stored = [it.read_bytes() for it in (root / ".loopkit").rglob("*") if it.is_file()]
    assert "s3cr3t" not in str([stored, events, project.lines("table.csv")])
    paid = " ".join(project.lines("paid"))
    project.write("paid", "")
    rows = csv.DictReader(project.lines("table.csv"))
    return result.status, paid, [row["output"].partition(" ")[0] for row in rows]


def edit(project, name, old, new):
    text = (project.path / name).read_text() if old else ""
    assert old in text
    project.write(name, text.replace(old, new))


@pytest.fixture(autouse=True)
def files(project, cluster, monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    project.write("p.yaml", MAIN)
    project.write("child.yaml", CHILD)


@pytest.mark.parametrize("name", STORIES)
async def test_each_call_is_paid_for_as_often_as_locally(project, monkeypatch, name):
    run_id = None
    for number, it in enumerate(STORIES[name]):
        monkeypatch.setenv("API_TOKEN", it.token)
        for change in it.edits:
            edit(project, *change)
        if it.remove:
            (project.path / it.remove).unlink()
        if source := "p.yaml" if it.is_new or not number else None:
            run_id = f"run{number}"
        status, paid, outputs = await run(project, run_id, source, **it.options)
        assert (status, paid) == (it.status, it.paid)
    assert outputs == (project.path / "merged.txt").read_text().split() == ["a1", "a2"]


async def test_a_limit_on_the_loop_holds_for_all_workers(project):
    edit(project, *on_loop("parallel: 2\n    limit: llm\n    cost: 3 - n"))
    assert await run(project, "r", "p.yaml") == ("success", ALL, ["a1", "a2"])


@pytest.mark.parametrize(
    ("state", "options", "paid"),
    [
        ("killed", {}, "fetch2 ask2 fetch3 ask3"),  # An unfinished child starts again on a worker.
        ("finished", {"redo": Redo("ask", keys=("2",))}, "ask2"),
    ],
    ids=["resume", "--redo"],
)
async def test_a_run_that_0_1_stored_goes_on_on_a_cluster(
    project, monkeypatch, state, options, paid
):
    monkeypatch.setenv("API_TOKEN", "hunter2-token")
    for name in ("child.yaml", "one.yaml", "rows.csv", "jobs.py"):
        shutil.copy(RELEASED / name, project.path)
    (folder := project.path / ".loopkit/runs/old").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "journal.db")) as journal:
        journal.executescript((RELEASED / f"journals/child-{state}.sql").read_text())
    edit(project, "child.yaml", "key: row.n", "key: row.n\n    backend: dask")
    edit(project, "jobs.py", '"paid"', json.dumps(str(project.path / "paid")))
    assert await run(project, "old", **options) == ("success", paid, ["a", "b", "c"])
