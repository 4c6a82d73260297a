"""Runs that 0.1 stored go on with each feature that it did not have.

0.1 wrote `formats/1-features/journals/SHAPE-STATE.sql` from the files beside that folder. Each of
three rows is fetched and then asked about. A failed or killed run stopped as it asked about row 2.
"""

import csv
import re
import runpy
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

STORED = Path(__file__).parent / "formats/1-features"
TOKEN = "hunter2-token"
FILES = {"inline": ("inline.yaml",) * 2, "child": ("child.yaml", "one.yaml")}
FILES["each"] = (None, "one.yaml")


def cases(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


class OldRun:
    def __init__(self, project, shape, state):
        self.project, self.shape = project, shape
        shutil.copytree(
            STORED, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("journals")
        )
        project.write("loopkit.toml", '[limits.llm]\ncost = "2/s"\n')
        with closing(sqlite3.connect(project.write(".loopkit/runs/old/journal.db", b""))) as file:
            file.execute("pragma synchronous = off")
            file.executescript((STORED / f"journals/{shape}-{state}.sql").read_text())

    def edit(self, name, old, new):
        text, count = re.subn(old, new, Path(name).read_text())
        assert count
        Path(name).write_text(text)

    def add_keys(self, step, *keys):
        name = FILES[self.shape][step == "ask"]
        self.edit(
            name, f"( *)- name: {step}\n", "".join([r"\g<0>", *(rf"\1  {k}\n" for k in keys)])
        )

    def paid(self):
        (file := Path("paid")).touch()
        calls = " ".join(file.read_text().split())
        file.unlink()
        return calls

    async def resume(self, vars=None, **options):
        """Give the calls that were paid for."""
        table = self.project.path / "table.csv"
        request = Request(
            None, None, run_id="old", vars=vars or {}, export=table, options=Options(**options)
        )
        async with self.project.runtime() as runtime:
            self.status = (await runtime._host.start(request).result()).status
        stored = (it.read_bytes() for it in self.project.state.rglob("*") if it.is_file())
        assert "hunter" not in str([*stored, table.read_text(), self.project.logged()])
        return self.paid()

    def column(self, name="output"):
        assert self.status == "success"
        rows = csv.DictReader(Path("table.csv").read_text().splitlines())
        return " ".join(row[name] for row in rows)


@pytest.fixture
def restore(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    return lambda shape, state="finished": OldRun(project, shape, state)


LEFT = "ask2 fetch3 ask3"


class Pair(NamedTuple):
    """The calls of the first resume, and of a second that ends the run."""

    paid: str
    then: str | None = None
    options: dict = {}  # noqa: RUF012
    keys: tuple = ()


UNFINISHED = {
    "batch": Pair("fetch2+3 ask2+3", keys=("rows", "batch: 2")),
    "--limit": Pair("ask2", "fetch3 ask3", {"limit": 1}),
    "suspend_when": Pair("ask2", "fetch3 ask3", keys=("rows", "suspend_when: n > budget")),
    "--redo": Pair(f"ask1 {LEFT}", options={"redo": Redo("ask")}),
    "--item": Pair(f"fetch1 ask1 {LEFT}", options={"redo": Redo("fetch", keys=("1",))}),
    "a new secret": Pair(LEFT, options={"vars": {"token": "hunter3-token"}}),
}
# Each feature meets each shape and each way to stop, though not each of their combinations.
STOPPED = [("inline", "killed"), ("child", "failed"), ("each", "killed")]
OTHERWISE = [("inline", "failed"), ("child", "killed"), ("each", "failed")]


@pytest.mark.parametrize(
    ("shape", "state", "pair"),
    cases(
        {
            f"{name} {shape} {state}": (shape, state, pair)
            for number, (name, pair) in enumerate(UNFINISHED.items())
            for shape, state in (STOPPED, OTHERWISE)[number % 2]
            if not (pair.keys and shape == "each")  # Its loop is in no file.
        }
        | {
            f"--failed {shape}": (
                shape,
                "failed",
                Pair(f"fetch2 {LEFT}", options={"redo": Redo("fetch", failed=True)}),
            )
            for shape in FILES
        }
        | {
            f"--item {shape} finished": (
                shape,
                "finished",
                Pair("ask2", options={"redo": Redo("ask", keys=("2",))}),
            )
            for shape in FILES
        }
    ),
)
async def test_only_what_is_left_or_asked_for_is_paid(restore, shape, state, pair):
    run = restore(shape, state)
    if pair.keys:
        run.add_keys(*pair.keys)
    assert await run.resume(**pair.options) == pair.paid
    if pair.then:
        assert run.status == "suspended"
        assert await run.resume({"budget": 3} if pair.keys else {}) == pair.then
    assert run.column() == "a b c"


@pytest.mark.parametrize(("shape", "state"), STOPPED)
async def test_what_a_resume_pays_for_is_cached(project, restore, shape, state):
    (run := restore(shape, state)).add_keys("ask", "cache: true")
    assert (await run.resume(), run.column()) == (LEFT, "a b c")
    await project.run("inline" if shape == "inline" else "child")
    assert run.paid() == "fetch1 ask1 fetch2 fetch3"


@pytest.mark.parametrize(("shape", "state"), OTHERWISE)
async def test_a_file_that_is_there_is_not_made_again(project, restore, shape, state):
    (run := restore(shape, state)).add_keys("ask", "creates: out/{{ row.n }}")
    run.edit(FILES[shape][1], "what: ask,", 'what: ask, target: "{{ target }}",')
    project.write("out/3", "there")
    assert (await run.resume(), run.column("path")) == ("ask2 fetch3", " out/2 out/3")
    assert {it.name: it.read_text() for it in Path("out").iterdir()} == {"2": "b", "3": "there"}


@pytest.mark.parametrize(("shape", "state"), STOPPED)
async def test_only_the_calls_that_are_left_draw_on_a_limit(restore, clock, shape, state):
    (run := restore(shape, state)).add_keys("ask", "limit: llm", "cost: 2")
    assert (await run.resume(), run.column(), round(clock())) == (LEFT, "a b c", 1)


async def test_a_resumed_run_is_suspended_on_request(project, restore):
    run = restore("child", "killed")

    def suspend(event):
        if isinstance(event, loopkit.StepFinished) and event.path.endswith("3.fetch"):
            live.suspend()

    async with project.runtime() as runtime:
        live = runtime._host.start(Request(None, None, run_id="old"), suspend)
        assert ((await live.result()).status, run.paid()) == ("suspended", "ask2 fetch3")
    assert (await run.resume(), run.column()) == ("ask3", "a b c")


MAPS = {
    "cache on a map": ("failed", {"cache": True}, "ask2 ask3"),
    "batch on a map": ("killed", {"batch": 2}, "ask2+3"),
    "limit on a map": ("killed", {"limit": "llm", "cost": lambda row: 2}, "ask2 ask3"),
    "keys on a finished map": ("finished", {"cache": True, "batch": 2, "limit": "llm"}, ""),
}


@pytest.mark.parametrize(("state", "keys", "paid"), cases(MAPS))
async def test_a_map_takes_new_keys(project, restore, clock, state, keys, paid):
    run, ask = restore("map", state), runpy.run_path("jobs.py", run_name="jobs")["ask"]
    items = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    async with project.runtime() as runtime, runtime.map(ask, items, run_id="old", **keys) as rows:
        outputs = sorted([row["output"] async for row in rows])
    assert (outputs, run.paid(), round(clock())) == (["a", "b", "c"], paid, "cost" in keys)


@pytest.mark.parametrize(
    ("shape", "state"), [*STOPPED, ("child", "finished"), ("action", "finished")]
)
async def test_an_update_is_refused_also_once_the_run_has_been_resumed(restore, shape, state):
    run = restore(shape, state)
    for _ in range(2):
        with pytest.raises(loopkit.InvalidError, match=r"--update cannot tell .* loopkit 0\.1"):
            await run.resume(updates=True)
        assert run.paid() == ""
        await run.resume()
        assert run.status == "success"


async def test_a_redo_that_could_leave_later_steps_stale_is_refused(project, restore):
    run = restore("summed")
    project.write("edition", "!")
    with pytest.raises(loopkit.InvalidError, match=r"--redo: loopkit 0\.1 did not store what"):
        await run.resume(redo=Redo("ask", keys=("2",)))
    await run.resume(redo=Redo("rows"))
    assert Path("merged.txt").read_text().split() == Path("sent.txt").read_text().split()
    assert Path("merged.txt").read_text().split() == ["a!", "b!", "c!"]
