"""Drives `loopkit ui` in Chromium, on real runs. Every test also fails on a request elsewhere."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from waiting import until

sync_api = pytest.importorskip("playwright.sync_api", reason="the page's tests need Playwright")
expect = sync_api.expect

# An item waits for the file `go-ITEM`, notes its call, and fails while `bad-ITEM` exists.
WORK = """
    import asyncio
    import loopkit

    @loopkit.action("work")
    async def work(ctx: loopkit.Context, item: str):
        while not any((ctx.project / f"go-{it}").exists() for it in (item, "all")):
            await asyncio.sleep(0.01)
        with (ctx.project / "calls").open("a") as calls:
            calls.write(f"{item}\\n")
        if (ctx.project / f"bad-{item}").exists():
            raise loopkit.ActionError(f"no route to {item}")
        return item.upper()
"""
PIPELINE = """
    steps:
      - name: each
        loop: [a, b, c, d, e, f]
        parallel: 2
        on_error: ignore
        steps:
          - {name: fetch, action: work, params: {item__ref: item}}
          - {name: save, action: file.write, params: {record: "{{ item }}.txt", text__ref: item}}
        output: "{{ steps.fetch.data }}"
      - {name: notify}
"""


@pytest.fixture
def visit(browser, serve):
    """Start a server, and open a page of it. The page has its `server`."""
    problems, pages = [], []
    expect.set_options(timeout=60_000)

    def open_page(place="", env=None, **options):
        server = serve(env=env)
        pages.append(page := browser.new_page(**options))
        page.server = server
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda it: it.url.startswith(server.address) or problems.append(it.url))
        page.goto(f"{server.address}#{place}")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


class Job:
    def __init__(self, project):
        self.project, self.processes = project, []
        project.write("loopkit.toml", 'plugins = ["work.py"]')
        project.write("work.py", WORK)
        project.write("p.yaml", PIPELINE)

    def touch(self, *names):
        for name in names:
            self.project.write(name, "")

    def start(self, *options):
        process = self.project.start("run", "p.yaml", "--run-id", "r", *options)
        self.processes.append(process)
        return process

    def run(self, *options):
        self.touch("go-all")
        self.start(*options).wait(60)

    @property
    def calls(self):
        return "".join(sorted((self.project.path / "calls").read_text().split()))

    @property
    def status(self):
        return json.loads(self.project.cli("show", "r", "--json").stdout)["status"]


@pytest.fixture
def job(project):
    yield (made := Job(project))
    made.touch("go-all")
    for process in made.processes:
        process.kill()
        process.communicate()


def status(page):
    return page.locator(".headline .badge .word")


def rows(page):
    return page.locator(".explorer > * > table > * > .row .opener")


def ask(page, action):
    page.get_by_role("button", name=action).click()
    return page.get_by_role("dialog")


def confirm(page, action, says):
    expect(dialog := ask(page, action)).to_contain_text(says)
    dialog.get_by_role("button", name=action).click()
    expect(dialog).to_have_count(0)


def test_with_no_runs_it_gives_a_command_that_makes_one(project, visit):
    page = visit()
    command = page.locator(".empty .command").first.inner_text()
    line = command.replace("100", "4").replace("loopkit", f"{sys.executable} -m loopkit")
    subprocess.run(line, shell=True, check=True, cwd=project.path, capture_output=True)
    expect(page.locator(".run")).to_contain_text(re.compile("succeeded.*each.*4 items"))


def test_the_list_shows_progress_and_is_filtered_by_its_address(project, job, visit):
    project.write("zürich.yaml", "steps: [{action: fail, params: {message: no way}}]")
    job.touch("go-a", "go-b", "bad-b")
    job.start()
    project.cli("run", "zürich.yaml")
    page = visit()
    runs = page.locator(".run")
    expect(runs).to_have_text(
        [re.compile("running.*2 of 6 · 1 failed"), re.compile("failed.*no way")]
    )
    page.get_by_role("searchbox").fill("zurich")
    expect(runs).to_have_text([re.compile("no way")])
    page.get_by_role("button", name="failed 1").click()
    page.reload()
    expect(page.get_by_role("button", name="failed 1")).to_have_attribute("aria-pressed", "true")
    runs.click()
    expect(page.locator("header")).to_contain_text("no way")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("zurich")


def test_a_run_is_followed_and_updates_keep_scroll_selection_and_focus(job, visit):
    job.touch("go-a")
    job.start()
    page = visit("run=r", viewport={"width": 900, "height": 500})
    expect(page.locator(".worker")).to_have_text(
        [re.compile(f"{it}fetch") for it in ("#2 b", "#3 c")]
    )
    expect(page.locator(".tree .about").last).to_have_text("not reached")
    page.get_by_role("button", name="running 2").click()
    expect(rows(page)).to_have_text(["2", "3"])
    rows(page).first.click()
    page.locator(".opened pre").evaluate("text => getSelection().selectAllChildren(text)")
    place = "[String(getSelection()), document.activeElement.textContent, "
    place += "Math.round(document.activeElement.getBoundingClientRect().top)]"
    before = page.evaluate(place)
    job.touch("bad-b", "go-b", "go-c")
    expect(page.locator(".cause .text")).to_have_text("no route to b")
    expect(rows(page)).to_have_text(["2", "4", "5"])
    expect(page.locator(".opened")).to_contain_text("no route to b")
    expect(page.locator(".pace")).to_contain_text(re.compile(r"3/6 \(50%\).*/(s|min).* left"))
    assert page.evaluate(place) == ["b", "2", pytest.approx(before[2], abs=1)] and before[0] == "b"
    page.reload()
    expect(page.locator(".opened")).to_contain_text("no route to b")
    job.touch("go-all")
    expect(page.locator("header")).to_contain_text(re.compile("succeeded.*Ignored1 failure"))


def test_it_suspends_and_resumes_in_a_process_that_outlives_the_page(job, visit):
    process = job.start()
    page = visit("run=r")
    expect(page.locator(".worker")).to_have_count(2)
    ask(page, "Suspend").get_by_role("button", name="Go back").click()
    expect(page.get_by_role("button", name="Suspend")).to_be_focused()
    assert "asked to suspend" not in job.project.cli("logs").stdout
    confirm(page, "Suspend", "loopkit suspend r")
    expect(page.locator(".notices")).to_contain_text("Suspending: 2 calls in flight")
    job.touch("go-a", "go-b")
    assert (process.wait(60), job.calls) == (3, "ab")
    expect(status(page)).to_have_text("suspended")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    confirm(page, "Resume", "What has succeeded is kept")
    expect(page.locator("header")).to_contain_text(re.compile("running.*Resumedonce"))
    page.server.terminate()
    expect(page.get_by_role("alert")).to_contain_text("The server has gone away")
    expect(page.locator("h1")).to_have_text("p")
    job.touch("go-all")
    until(lambda: job.status == "success")
    assert job.calls == "abcdef"


def test_it_cancels_and_a_second_time_stops_at_once(job, visit):
    process = job.start("--grace", "600")
    page = visit("run=r")
    expect(page.locator(".worker")).to_have_count(2)
    expect(stale := ask(visit("run=r"), "Cancel run")).to_contain_text("grace")
    confirm(page, "Cancel run", "grace")
    expect(page.locator(".notices")).to_contain_text("Draining")
    stale.get_by_role("button", name="Cancel run").click()
    expect(stale).to_contain_text(re.compile("at once.*nothing was done"))
    assert process.poll() is None
    stale.get_by_role("button", name="Cancel run").click()
    assert process.wait(60) == 143
    expect(status(page)).to_have_text("cancelled")


def test_it_changes_the_pace_by_keyboard_and_says_what_is_wrong_with_one(job, visit):
    job.start()
    page = visit("run=r")
    page.get_by_role("button", name="Change pace").focus()
    page.keyboard.press("Enter")
    expect(dialog := page.get_by_role("dialog")).to_contain_text("loopkit adjust r")
    page.keyboard.type("4")
    page.keyboard.press("Tab")
    page.keyboard.type("fast\n")
    expect(dialog.get_by_role("alert")).to_contain_text("'fast'")
    page.keyboard.press("Control+a")
    page.keyboard.type("50/s\n")
    expect(page.locator(".worker")).to_have_count(4)
    expect(page.locator(".pace")).to_contain_text("4 of 4 at onceat most 50/s")
    expect(dialog).to_be_hidden()
    expect(page.get_by_role("button", name="Change pace")).to_be_focused()


def test_it_retries_the_failed_and_redoes_one_item(project, job, visit):
    job.touch("bad-b")
    job.run()
    (project.path / "bad-b").unlink()
    page = visit("run=r&loop=each&row=.each.1")
    expect(ask(page, "Redo item")).to_contain_text("also if they were ignored")
    page.keyboard.press("Escape")
    page.locator('[data-row=".each.1"] .opener').click()
    confirm(page, "Retry failed", "loopkit resume r --retry-failed")
    expect(page.locator(".figures li")).to_have_text(["6 succeeded"])
    expect(status(page)).to_have_text("succeeded")
    assert job.calls == "abbcdef"
    page.locator('[data-row=".each.4"] .opener').click()
    confirm(page, "Redo item", "loopkit resume r --redo=each --item=r.each.4")
    expect(page.locator("header")).to_contain_text(re.compile("succeeded.*Resumed2 times"))
    assert job.calls == "abbcddef"


@pytest.mark.parametrize(("row", "calls"), [(".each.2", "aaabbb"), (".each.2.each.1", "aaabb")])
def test_a_redo_takes_one_item_though_others_share_its_key(project, job, visit, row, calls):
    step = "{name: each, loop: [a, b], pause: 0, action: work, params: {item__ref: item}}"
    project.write("child.yaml", f"steps: [{step}]")
    loop = "{name: each, action: loop.rows, params: {rows: [{n: 1}, {n: 1}], pipeline: child}}"
    project.write("p.yaml", f"steps: [{loop}]")
    job.run()
    page = visit(f"run=r&loop={'.'.join(row.split('.')[1::2])}&row={row}")
    confirm(page, "Redo item", f"--item=r{row}")
    expect(page.locator("header")).to_contain_text(re.compile("succeeded.*Resumedonce"))
    assert job.calls == calls


def test_a_resume_shows_the_work_that_it_has_not_reached_and_keeps_a_cause(project, job, visit):
    job.touch("bad-a", "bad-b", "bad-c", "bad-d")
    job.run()
    for name in "go-all", "bad-a":
        (project.path / name).unlink()
    job.touch("go-a")
    page = visit("run=r")
    page.locator(".cause").click()
    confirm(page, "Retry failed", "also if it was ignored")
    expect(page.locator(".figures li")).to_have_text(["1 failed", "2 running", "3 succeeded"])
    expect(page.locator(".pace")).to_contain_text("This resume is at 1/6")
    expect(rows(page)).to_have_text(["4"])
    job.touch("go-all")
    expect(status(page)).to_have_text("succeeded")


def test_a_held_run_and_a_missing_secret_get_the_reason_and_the_command(project, job, visit):
    project.write("p.yaml", f"{PIPELINE}    vars: {{token: {{secret: true}}}}\n")
    process = job.start("--set", "token=hunter2-key")
    page = visit("run=r")
    rows(page).first.click()
    expect(dialog := ask(page, "Redo item")).to_contain_text(re.compile("one process.*--redo=each"))
    expect(dialog.get_by_role("button")).to_have_text(["Close"])
    page.keyboard.press("Escape")
    process.kill()
    expect(ask(page, "Resume")).to_contain_text(re.compile("'token'.*loopkit resume r --set token"))
    job.touch("go-all")
    confirm(page := visit("run=r", env={"TOKEN": "hunter2-key"}), "Resume", "loopkit resume r")
    expect(status(page)).to_have_text("succeeded")


def test_the_map_of_another_program_and_a_broken_file_are_not_resumed(project, job, visit):
    program = "import loopkit; list(loopkit.map(lambda n: 1 / n, [1, 0], run_id='m'))"
    subprocess.run([sys.executable, "-c", program], cwd=project.path, capture_output=True)
    page = visit("run=m")
    expect(ask(page, "Resume")).to_contain_text("make the same call with run_id='m'")
    job.run("--limit", "1")
    project.write("p.yaml", PIPELINE.replace("action: work", "action: wrok"))
    page.goto(f"{page.server.address}#run=r")
    confirm(page, "Resume", "loopkit resume r")
    expect(page.locator(".notices")).to_contain_text(re.compile("loopkit resume r.*wrok", re.S))


def test_what_a_resumed_each_prints_is_kept(project, visit):
    project.write("lines", "a\nb\n")
    with (project.path / "lines").open() as lines:
        project.cli("each", "--run-id", "r", "--limit", "1", "echo", "{}", stdin=lines)
    confirm(page := visit("run=r"), "Resume", "resumed.out")
    expect(status(page)).to_have_text("succeeded")
    assert (project.state / "runs/r/resumed.out").read_text() == "b\n"


def test_a_record_and_the_table_are_downloaded(project, job, visit):
    job.touch("bad-b")
    job.run()
    page = visit("run=r")

    def download(role, name):
        with page.expect_download() as event:
            page.get_by_role(role, name=name).click()
        return event.value.suggested_filename, event.value.path().read_bytes()

    assert download("link", "c.txt") == ("c.txt", b"c")
    assert download("button", "Download all")[0] == "records-r.zip"
    project.cli("show", "--step", "each", "-o", "out.csv")
    assert download("button", ".csv") == ("r-each.csv", (project.path / "out.csv").read_bytes())
    page.get_by_role("button", name="failed 1").click()
    assert json.loads(download("button", ".jsonl")[1])["item"] == "b"


def test_users_text_stays_text_and_a_narrow_dark_page_fits(project, visit):
    text = "<img src=x onerror=alert(1)>" + "w" * 60
    child = [{"action": "file.write", "params": {"record": text, "text": "x"}}]
    child.append({"name": text, "action": "fail", "params": {"message": text}})
    loop = {
        "name": text,
        "action": "loop.rows",
        "params": {"rows": [{text: text}], "pipeline": "c"},
    }
    project.write("c.yaml", json.dumps({"steps": child}))
    project.write(f"{text}.yaml", json.dumps({"steps": [loop]}))
    project.cli("run", f"{text}.yaml", "--run-id", "r")
    page = visit(viewport={"width": 390, "height": 800}, color_scheme="dark")

    def check(place):
        expect(page.locator(place, has_text=text[:40]).first).to_be_visible()
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    check(".run .why")
    page.locator(".run").click()
    rows(page).click()
    check(".opened .records")
    ask(page, "Redo item")
    check("dialog")
    page.keyboard.press("Escape")
    page.locator(".opened .link").first.click()
    expect(page.locator("header")).to_contain_text("Child ofr")
    check("header .error")
    shutil.rmtree(project.state / "runs/r")
    expect(page.get_by_role("alert")).to_contain_text("may have been pruned")
