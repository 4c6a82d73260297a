"""Steps that the actions of a pipeline call, here and in a worker process."""

import json
import re

import pytest

JOBS = """
    import asyncio, dataclasses, os, time
    from pathlib import Path
    import loopkit

    def pay(what):
        print(what, file=open("paid", "a"), flush=True)

    class Unsendable(Exception):
        def __init__(self, *, code):
            super().__init__(f"code {code}")

    @dataclasses.dataclass
    class Text:
        words: tuple[str, ...]

    @loopkit.step
    async def ocr(page: int) -> Text:
        pay(f"ocr {page}")
        return Text((f"page{page}",))

    @loopkit.step
    async def label(text: Text) -> str:
        pay(f"label {text.words[0]}")
        return text.words[0].upper()

    @loopkit.step
    async def both(page: int) -> str:
        return await label(await ocr(page))

    async def digest(page):
        texts = await asyncio.gather(both(page), both(page + 10))
        if os.path.exists("broken"):
            if Path("broken").read_text() == "once":
                os.remove("broken")
            raise RuntimeError("the line dropped")
        return " ".join(texts)

    @loopkit.step(retries=3, retry_delay=0, retry_on=Unsendable)
    def flaky(tries):
        pay("flaky")
        if len(Path("paid").read_text().split()) < tries:
            raise Unsendable(code=7)
        raise KeyError("price")

    @loopkit.step(timeout=0.05)
    def stuck():
        time.sleep(600)

    def catches(tries):
        caught = []
        for call in (lambda: flaky(tries), stuck):
            try:
                call()
            except Exception as error:
                caught.append(type(error).__name__)
        return caught

    @loopkit.step
    async def dies():
        for _ in range(2):  # Its row is committed as the event loop's turn ends.
            await asyncio.sleep(0)
        os._exit(3)
"""
FOUR = ["label page1", "label page11", "ocr 1", "ocr 11"]


@pytest.fixture(autouse=True)
def jobs(project):
    project.write("jobs.py", JOBS)
    project.write("child.yaml", f"steps: [{call()}]")


def call(place="thread", more=""):
    params = f"{{function: 'jobs:digest', args: {{page: 1}}, in: {place}}}"
    return f"{{name: digest, action: python.call, params: {params}, {more}}}"


def paid(project):
    file = project.path / "paid"
    lines = file.read_text().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return sorted(lines)


RETRIED = "retries: 1, retry_delay: 0"
PLACES = {
    "a step": lambda more: call(more=more),
    "a process": lambda more: call("process", more),
    "an item": lambda more: call(more=f"loop: [1], {more}"),
    "a group": lambda more: f"{{name: g, steps: [{call()}], {more}}}",
    "a body": lambda more: f"{{name: l, loop: [1], steps: [{call(more='loop: [1]')}], {more}}}",
    "a child": lambda more: (
        f"{{name: l, action: loop.rows, params: {{rows: [{{}}], pipeline: child}}, {more}}}"
    ),
}


@pytest.mark.parametrize("place", PLACES)
async def test_a_resume_pays_for_no_step_again(project, place):
    project.write("broken", "")
    assert (await project.run(f"steps: [{PLACES[place]('')}]")).status == "failure"
    (project.path / "broken").unlink()
    assert ((await project.resume()).status, paid(project)) == ("success", FOUR)


@pytest.mark.parametrize("place", PLACES)
async def test_a_retry_pays_for_no_step_again(project, place):
    project.write("broken", "once")
    result = await project.run(f"steps: [{PLACES[place](RETRIED)}]")
    assert (result.status, paid(project)) == ("success", FOUR)


async def test_an_action_with_rerun_makes_its_calls_again(project):
    await project.run(f"steps: [{call(more='rerun: true')}, {{action: fail}}]")
    assert paid(project) == FOUR
    await project.resume()
    assert paid(project) == FOUR


@pytest.mark.parametrize("place", ["a step", "an item", "a process", "a child"])
def test_an_update_and_a_redo_pay_only_for_what_they_must(project, place):
    project.write("p.yaml", f"steps: [{PLACES[place]('')}]")
    assert (project.cli("run", "p.yaml").returncode, paid(project)) == (0, FOUR)
    project.write("jobs.py", JOBS.replace(".upper()", ".title() + ''"))
    assert project.cli("resume", "--update").returncode == 0
    # What lies within a step is kept under it, and so outlives an edit of that step too.
    assert paid(project) == FOUR[:2]
    assert (project.cli("resume", "--redo", "ocr").returncode, paid(project)) == (0, FOUR[2:])
    assert (project.cli("resume", "--redo", "digest").returncode, paid(project)) == (0, FOUR)


async def test_an_update_for_an_edited_file_keeps_no_step(project):
    plugin = """
        import loopkit

        @loopkit.step
        async def read(path):
            return path.read_text()

        @loopkit.action("load")
        async def load(ctx):
            ctx.depends_on(path := ctx.project / "a.txt")
            return await read(path)
    """
    project.plugins.append(project.write("plugin.py", plugin))
    project.write("a.txt", "one")
    assert (await project.run("steps: [{name: s, action: load}]")).steps["s"].data == "one"
    project.write("a.txt", "two")
    assert (await project.resume(update=True)).steps["s"].data == "two"


async def test_what_a_step_wrote_to_a_discarded_target_is_written_again(project):
    plugin = """
        import loopkit

        @loopkit.step
        async def head(target):
            open(target, "w").write("head ")

        @loopkit.action("make")
        async def make(ctx, target: str):
            await head(target)
            if ctx.attempt == 1:
                raise RuntimeError
            open(target, "a").write("tail")
    """
    project.plugins.append(project.write("plugin.py", plugin))
    params = "params: {target: '{{ target }}'}"
    await project.run(f"steps: [{{action: make, {params}, creates: out.txt, {RETRIED}}}]")
    assert (project.path / "out.txt").read_text() == "head tail"


@pytest.mark.parametrize(("tries", "kind", "calls"), [(2, "KeyError", 2), (9, "Unsendable", 4)])
async def test_a_process_has_retries_timeouts_and_its_own_exceptions(project, tries, kind, calls):
    params = f"{{function: 'jobs:catches', args: {{tries: {tries}}}, in: process}}"
    result = await project.run(f"steps: [{{name: s, action: python.call, params: {params}}}]")
    assert (result.steps["s"].data, paid(project)) == ([kind, "TimeoutError"], ["flaky"] * calls)


async def test_a_process_that_dies_in_a_step_fails_its_action(project):
    params = "{function: 'jobs:dies', in: process}"
    result = await project.run(f"steps: [{{action: python.call, params: {params}}}]")
    assert "ended with exit code 3" in result.error


def test_steps_are_in_show_and_have_one_node_each_in_the_report(project):
    loop = call(more="loop: [1, 2], pause: 0")
    project.write("p.yaml", f"steps: [{loop}]")
    project.cli("run", "p.yaml")
    names = re.findall(r"─ (\w+) +success", project.cli("show").stdout)
    assert names == ["digest", *["both", "ocr", "label"] * 2]
    project.cli("report", "-o", "r.html")
    page = (project.path / "r.html").read_text()
    view = json.JSONDecoder().raw_decode(page[page.index('{"view":') :])[0]["view"]
    nodes = [(it["name"], it["depth"], it["statuses"]) for it in view["tree"][1:]]
    four = {"success": 4}
    assert nodes == [("both", 1, four), ("ocr", 2, four), ("label", 2, four)]


def test_show_has_the_step_that_was_in_flight_at_a_crash(project):
    project.write("p.yaml", "steps: [{action: python.call, params: {function: 'jobs:dies'}}]")
    project.cli("run", "p.yaml")
    assert re.search("dies +interrupted", project.cli("show").stdout)
