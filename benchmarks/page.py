"""Times `loopkit ui` in Chromium on a large run, and what watching costs a run."""

import os
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, contextmanager

from compare import RUN
from measuring import LOOPKIT, SETTINGS, measure, workspace
from playwright.sync_api import sync_playwright

CITIES = ("Zürich", "Paris", "Москва", "Oslo", "Lisboa")
QUIET = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")
ROWS = "document.querySelector('table[aria-busy=false] > tbody > .row')?.textContent"
# While the page does not watch, its requests wait.
GATE = """() => {
  const send = fetch;
  let gate, open;
  window.watch = (is) => (is ? (gate = open?.()) : (gate ??= new Promise((it) => (open = it))), 0);
  window.fetch = async (...request) => (await gate, send(...request));
}"""


def page(rounds, shrink):
    if not (program := shutil.which("chromium")):
        print("The page is not measured, since chromium is not on the PATH.")
        return
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        large = max(1_000_000 // shrink, 10_000)
        small, big = (_browse(browser, rows, rounds) for rows in (large // 10, large))
        print(
            f"| On {large:,} rows | Time, s | Over that on a tenth as many |\n" + "| --- " * 3 + "|"
        )
        for title, seconds in big.items():
            print(f"| {title} | {seconds:.2f} | {seconds / small[title]:.1f} |")
        _watch(browser, rounds, max(2 / shrink, 0.1))


@contextmanager
def _served(browser, folder):
    """Give a new tab and the address of a new server, which has read nothing yet."""
    command, env = shlex.split(f"{LOOPKIT}/loopkit ui --no-browser"), os.environ | SETTINGS
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with (
        subprocess.Popen(command, cwd=folder, env=env, **pipes) as server,
        browser.new_page() as tab,
    ):
        try:
            tab.set_default_timeout(300_000)
            tab.goto(address := server.stdout.readline().strip())
            yield tab, address
        finally:
            server.terminate()


def _browse(browser, rows, rounds):
    with workspace() as folder:
        with (folder / "rows.csv").open("w") as file:
            file.write("id,name,city,amount,plan,team,since,code,note,visits\n")
            file.writelines(
                f"{n},name-{n},{CITIES[n % 5]},{n % 97}.5,basic,team {n % 13},"
                f"2025-01-{n % 28 + 1:02},x{n},a few more words,{n % 700}\n"
                for n in range(rows)
            )
        each = f"{RUN} customer.yaml --each rows.csv -j 64 --on-error finish --run-id big"
        measure(each, folder, exit_code=1, says=f"{rows // 1000:,} failed")
        samples = [_visit(browser, folder, rows) for _ in range(rounds)]
    return {title: statistics.median(it[title] for it in samples) for title in samples[0]}


def _visit(browser, folder, rows):
    times = {}

    def timed(title, act, first_row_has):
        start = time.perf_counter()
        act()
        tab.wait_for_function(f"(text) => {ROWS}?.includes(text)", arg=first_row_has, polling=10)
        times[title] = time.perf_counter() - start

    def press(name):
        return lambda: tab.get_by_role("button", name=name).first.dispatch_event("click")

    with _served(browser, folder) as (tab, address):
        opened = time.perf_counter()
        timed("The first view", lambda: tab.goto(f"{address}#run=big"), "name-7 ")
        timed("The rows that succeeded, while it still counts", press("succeeded"), "name-0 ")
        timed("The next page", press("Next"), "name-26 ")
        tab.locator(".cause").wait_for()
        times["The charts and causes"] = time.perf_counter() - opened
        late = f"name-{rows - 5}"
        search = tab.get_by_role("searchbox").fill
        timed("A search that finds one of the last rows", lambda: search(f"zurich {late}"), late)
    return times


def _watch(browser, rounds, seconds):
    """A machine's speed drifts by more than watching costs, so short turns alternate in one run."""
    with workspace() as folder, _served(browser, folder) as (tab, address):
        command = f"{RUN} children.yaml -q --set wide=64 --set n=100000000 --run-id watched"
        with subprocess.Popen(shlex.split(command), cwd=folder, env=os.environ | SETTINGS) as run:
            try:
                tab.goto(f"{address}#run=watched")
                tab.locator(".worker").first.wait_for()
                tab.evaluate(GATE)
                ratios = [_turns(tab, folder, seconds) for _ in range(rounds)]
            finally:
                run.kill()
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"\nWatched, a child takes {ratio:.2f} of the time ({spread}).")


def _turns(tab, folder, seconds):
    def done():
        journal = f"file:{folder}/.loopkit/runs/watched/journal.db?mode=ro"
        with closing(sqlite3.connect(journal, uri=True)) as reader:
            sql = "SELECT max(number) FROM iterations WHERE loop = '.all'"
            return reader.execute(sql).fetchone()[0]

    rates = {False: 0, True: 0}
    for is_watched in (False, True, True, False) * 4:
        tab.evaluate("(is) => watch(is)", is_watched)
        before, start = done(), time.perf_counter()
        time.sleep(seconds)
        rates[is_watched] += (done() - before) / (time.perf_counter() - start)
    return rates[False] / rates[True]
