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

NOT_YET = {
    "--update after cache is added",
    "--update after limit is added",
    "--update with --set",
    "--update after a default is edited",
    "--update after a cell is edited",
    "--update after a resume of an edit",
    "--update with --limit",
    "--update of a step that uses a file",
    "--update after an item is added to an action's loop",
    "--update of a map",
    "--update before a merge",
    "--update before a variable",
    "--redo before a merge",
    "--redo before a variable",
    "--update after a record is renamed",
}

STORED = Path(__file__).parent / "formats/1-features"
TOKEN = "hunter2-token"
FILES = {"inline": ("inline.yaml",) * 2, "child": ("child.yaml", "one.yaml")}
FILES["each"] = (None, "one.yaml")
UPDATE = {"updates": True}


def cases(table):
    return [pytest.param(*row, id=name) for name, row in table.items() if name not in NOT_YET]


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
    "--update": Pair(LEFT, options=UPDATE),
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
            f"{name} {shape} finished": (shape, "finished", pair)
            for name, pair in {
                "--update": Pair("", options=UPDATE),
                "--item": Pair("ask2", options={"redo": Redo("ask", keys=("2",))}),
            }.items()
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
    "--update of a map": ("finished", {"update": True}, ""),
}


@pytest.mark.parametrize(("state", "keys", "paid"), cases(MAPS))
async def test_a_map_takes_new_keys(project, restore, clock, state, keys, paid):
    run, ask = restore("map", state), runpy.run_path("jobs.py", run_name="jobs")["ask"]
    items = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    async with project.runtime() as runtime, runtime.map(ask, items, run_id="old", **keys) as rows:
        outputs = sorted([row["output"] async for row in rows])
    assert (outputs, run.paid(), round(clock())) == (["a", "b", "c"], paid, "cost" in keys)


ASKED = "ask1 ask2 ask3"
EDITED = ("one.yaml", '"{{ model }}"', "X")
KEYED = "  - name: ask\n", r"\g<0>    "
ADDED = ("action.yaml", "}]", '}, {n: "3", text: c}]')
# The stored run, an edit, the options of each resume, all their calls, and the outputs.
UPDATES = {
    "--update after a step is edited": ("each", EDITED, [UPDATE], ASKED, "Xa Xb Xc"),
    "--update after rows come and go": (
        "inline", ("rows.csv", "1,a", "4,d"), [UPDATE], "fetch4 ask4", "d b c",
    ),
    "--update after cache is added": (
        "child", ("one.yaml", KEYED[0], KEYED[1] + "cache: true\n"), [UPDATE], "", "a b c",
    ),
    "--update after limit is added": (
        "child", ("one.yaml", KEYED[0], KEYED[1] + "limit: llm\n"), [UPDATE], "", "a b c",
    ),
    "--update with --set": ("each", (), [UPDATE | {"vars": {"model": "X"}}], ASKED, "Xa Xb Xc"),
    "--update after a default is edited": (
        "inline", ("inline.yaml", 'model: ""', "model: X"), [UPDATE], ASKED, "Xa Xb Xc",
    ),
    "--update after a cell is edited": (
        "each", ("rows.csv", "2,b", "2,B"), [UPDATE], "fetch2 ask2", "a B c",
    ),
    "--update after a resume of an edit": (
        "action", ("action.yaml", "what: ask,", "what: ask, model: X,"),
        [{"redo": Redo("ask", keys=("2",))}, UPDATE], "ask2 ask1", "Xa Xb",
    ),
    "--update with --limit": (
        "action", ("action.yaml", "what: ask,", "what: ask, model: X,"),
        [UPDATE | {"limit": 1}, {}], "ask1 ask2", "Xa Xb",
    ),
    "--update of a step that uses a file": ("prompted", (), [UPDATE], "", "pa"),
    "--update after that file is edited": (
        "prompted", ("prompt.txt", "p", "q"), [UPDATE], "ask1", "qa",
    ),
    "--update after an item is added to an action's loop": (
        "action", ADDED, [UPDATE], "ask3", "a b c",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("shape", "edit", "resumes", "paid", "outputs"), cases(UPDATES))
async def test_an_update_pays_for_what_is_stale(restore, shape, edit, resumes, paid, outputs):
    run = restore(shape)
    if edit:
        run.edit(*edit)
    calls = [await run.resume(**options) for options in resumes]
    assert (" ".join(calls), run.column()) == (paid, outputs)


REDO = {"redo": Redo("ask", keys=("2",))}
NEW_ROW = ("rows.csv", "3,c", "3,c\n4,d")
LATER = {
    "--update before a merge": (NEW_ROW, UPDATE, "merged.txt", "a b c d!"),
    "--update before a variable": (NEW_ROW, UPDATE, "sent.txt", "a b c d!"),
    "--redo before a merge": ((), REDO, "merged.txt", "a b! c"),
    "--redo before a variable": ((), REDO, "sent.txt", "a b! c"),
    "--redo of a record": ((), REDO, "**/answer.txt", "a b! c"),
    "--update after a row has gone": (
        ("rows.csv", "2,b\n", ""), UPDATE, "**/old/records/*/*/*", "a c",
    ),
    "--update after a record is renamed": (
        ("noted.yaml", "answer.txt", "new.txt"), UPDATE | {"limit": 1}, "**/rows.1/*", "a",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("edit", "options", "pattern", "words"), cases(LATER))
async def test_files_and_records_follow(project, restore, edit, options, pattern, words):
    run = restore("summed")
    for number, answer in enumerate("abc", 1):
        project.write(f".loopkit/runs/old/records/noted/rows.{number}/answer.txt", f"{answer}\n")
    for name, text in {"merged.txt": "a\nb\nc\n", "sent.txt": "a b c", "edition": "!"}.items():
        project.write(name, text)
    if edit:
        run.edit(*edit)
    await run.resume(**options)
    files = sorted(project.path.glob(pattern))
    assert [word for file in files for word in file.read_text().split()] == words.split()
