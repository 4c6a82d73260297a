"""The example jobs, from a copy: as their READMEs run them, and broken half-way and resumed."""

import csv
import json
import os
import re
import runpy
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import openpyxl
import pytest
from postgres import postgres, postgres_url  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS = sorted(
    {folder.name for folder in EXAMPLES.glob("[a-z]*/")} - {"demo", "loop-plugin", "service"}
)


class Api(runpy.run_path(EXAMPLES / "stand_in_api.py")["Api"]):
    """Notes its requests. It can refuse some, or act on them and hold back the answer."""

    def __init__(self):
        super().__init__(0)
        self.requests = []
        self.refuses = lambda request: False
        self.answers_left = float("inf")
        self.held = threading.Semaphore(0)
        self.released = threading.Event()

    def answer(self, path, query, headers):
        request = " ".join([path, *query.values()])
        with self.lock:
            self.requests.append(request)
            self.answers_left -= 1
            is_held = self.answers_left < 0
        answer = (403, {}) if self.refuses(request) else super().answer(path, query, headers)
        if is_held:
            self.held.release()
            self.released.wait()
        return answer

    def crash(self, start, *, after, in_flight):
        """Kill the process that `start` gives, once it has had some answers and waits for more."""
        self.answers_left = after
        with killed(start()):
            assert all(self.held.acquire(timeout=60) for _ in range(in_flight))
        self.answers_left = float("inf")
        self.released.set()

    def take(self):
        """Give the requests since the last time."""
        requests, self.requests = self.requests, []
        return requests


@pytest.fixture
def api(monkeypatch):
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("API_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def copy(project, monkeypatch):
    """Gives a function that makes the working directory a copy of an example."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("LOOPKIT_STATE_DIR", raising=False)
    ignored = shutil.ignore_patterns(".loopkit", "out")
    return lambda job: shutil.copytree(
        EXAMPLES / job, project.path, ignore=ignored, dirs_exist_ok=True
    )


@contextmanager
def killed(process):
    with process:
        try:
            yield
        finally:
            process.kill()


def shell(command, code=0):
    strict = ["bash", "-eo", "pipefail", "-c", command]
    done = subprocess.run(strict, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, f"{command}\n{done.stdout}{done.stderr}"
    return done


def rows(file):
    return list(csv.reader(Path(file).read_text(encoding="utf-8").splitlines()))[1:]


def query(file, sql):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(sql).fetchall()


def versions(pattern):
    """What changes if a file is written again."""
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in Path().glob(pattern)}


@pytest.mark.parametrize("job", JOBS)
def test_each_command_prints_what_the_readme_shows(job, copy, api, monkeypatch):
    copy(job)
    monkeypatch.setenv("SALES_DB", "out/sales.db")
    [block] = re.findall(r"```console\n(.*?)```", Path("README.md").read_text(), re.S)
    commands = re.findall(r"^\$ (.*)", block, re.M)
    script = "".join(f"cat <<'END'\n$ {command}\nEND\n{command}\n" for command in commands)
    assert shell(script).stdout == block


def test_the_index_lists_every_example():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", (EXAMPLES / "README.md").read_text(), re.M)
    assert set(listed) == {folder.name for folder in EXAMPLES.glob("[a-z]*/")}


def test_a_killed_backfill_resumes_with_the_days_left(postgres, copy, project, monkeypatch):  # noqa: F811
    copy("backfill")
    monkeypatch.setenv("SALES_DB", postgres.location)
    shell("loopkit run seed.yaml && loopkit run main.yaml --var-set last_week")
    # A query for any of the later 200 days waits for a lock that the test can hold.
    postgres.look("""
        alter table example_sales rename to sales;
        create function gate(day date, units integer) returns integer language sql as $$
            select pg_advisory_xact_lock_shared(hashtext(current_schema))
            where day > (select max(day) - 200 from sales);
            select units
        $$;
        create view example_sales as select day, shop, gate(day, units) as units from sales
    """)
    waiting = """select count(*) from pg_stat_activity
        where wait_event = 'advisory' and application_name = current_schema"""
    with closing(postgres.connect()) as gate:
        gate.execute("select pg_advisory_lock(hashtext(current_schema))")
        with killed(project.start("run", "main.yaml")):
            deadline = time.monotonic() + 60
            while postgres.look(waiting) != [(8,)]:
                assert time.monotonic() < deadline
                time.sleep(0.05)
    before = versions("out/*.csv")
    assert len(before) == 200 + 7

    assert shell("loopkit resume").stdout == "Extracted 393 of the last 400 days\n"
    after = versions("out/*.csv")
    assert len(after) == 400 and before.items() <= after.items()
    sales = postgres.look("select day::text, shop, units::text from sales order by 1, 2")
    assert [tuple(row) for file in sorted(after) for row in rows(file)] == sales


def test_a_draft_takes_the_place_of_the_published_child(copy, project):
    copy("backfill")
    project.write("drafts/extract_day.yaml", "steps: [{params: {output: draft}}]")
    printed = shell("SALES_DB=out/sales.db loopkit run main.yaml --set days=1").stdout
    assert printed == "draft\nExtracted 1 of the last 1 days\n"


def test_a_killed_export_resumes_and_keeps_its_token_off_the_disk(copy, api, project, monkeypatch):
    copy("export-tenants")
    monkeypatch.setenv("API_TOKEN", "example-token")
    api.crash(lambda: project.start("run", "main.yaml"), after=20, in_flight=8)
    finished = api.take()[:20]

    assert shell("loopkit resume").stdout.startswith("Exported 49 tenants; 1 to mend")
    assert len({*finished, *api.requests}) == 50 and len(api.take()) == 30
    assert rows("out/failed.csv") == [["TO37", "Rowan Dental", "yes"]]

    workbook = openpyxl.load_workbook("tenants.xlsx")
    workbook.active["A40"] = "T037"
    workbook.save("tenants.xlsx")
    shell("loopkit resume --retry-failed")
    assert (api.take(), rows("out/failed.csv")) == (["/tenants/T037"], [])
    exported = {file.stem: json.loads(file.read_text()) for file in Path("out/tenants").glob("T*")}
    active = {f"T{n:03}": n for n in range(1, 53) if n not in (9, 44)}
    assert exported == {name: {"tenant": name, "users": n * 3} for name, n in active.items()}
    stored = b"".join(file.read_bytes() for file in project.state.rglob("*") if file.is_file())
    assert b"T037" in stored and b"example-token" not in stored


def test_an_export_with_a_wrong_token_stops_early_and_resumes_with_the_right_one(copy, api):
    copy("export-tenants")
    assert "401" in shell("API_TOKEN=stale loopkit run main.yaml", code=1).stderr
    assert len(rows("out/failed.csv")) == len(api.take()) < 20
    resumed = shell("API_TOKEN=example-token loopkit resume")
    assert resumed.stdout.startswith("Exported 49 tenants; 1 to mend")


def test_paging_goes_on_from_its_cursor_after_a_failure_and_after_a_kill(copy, api, project):
    copy("sync-orders")
    api.refuses = lambda request: request == "/orders after-80"
    assert shell("loopkit run main.yaml", code=1).stdout == "The sync broke off after 4 pages\n"
    assert query("out/warehouse.db", "select count(*) from orders") == [(80,)]
    api.take()

    api.refuses = lambda request: False
    api.crash(lambda: project.start("resume"), after=3, in_flight=1)
    assert api.take() == [f"/orders after-{n}" for n in (80, 100, 120, 140)]

    assert shell("loopkit resume").stdout == "Loaded 12 pages, and totalled 12 months\n"
    assert api.take() == [f"/orders after-{n}" for n in range(140, 240, 20)]
    totals = [(month + 1, 25 * sum(range(month, 240, 12))) for month in range(12)]
    assert query("out/warehouse.db", "select * from totals order by month") == totals


def test_a_file_that_fails_to_convert_is_not_taken_for_done(copy):
    copy("convert-files")
    shell("python make_inbox.py 20")
    Path("out/inbox/note 00010.txt").write_bytes(b"No such letter: \x81")
    assert "note 00010.txt" in shell("loopkit run main.yaml", code=1).stderr
    before = versions("out/utf8/*.txt")
    assert len(before) == 19

    shell("python make_inbox.py 20 && loopkit resume")
    assert before.items() <= versions("out/utf8/*").items()
    converted = [file.read_text(encoding="utf-8") for file in sorted(Path("out/utf8").iterdir())]
    assert converted == [f"Café order {n}: {n} €\n" for n in range(1, 21)]


def test_a_firm_that_does_not_balance_stays_open_until_it_is_mended(copy):
    copy("month-close")
    closed = "select firm, euro_cents from closed where account = 'cash' order by firm"
    broken = shell("loopkit run seed.yaml && loopkit run main.yaml --run-id june", code=1)
    assert "(Birch Ltd) failed: its entries are out by 5000 cents" in broken.stderr
    assert query("out/ledger.db", closed) == [("Alder GmbH", 120000), ("Cedar AG", 42000)]
    assert not Path("out/group_2025-06.csv").exists()

    shell("loopkit run post.yaml --set 'firm=Birch Ltd' --set account=cash --set cents=-5000")
    assert shell("loopkit resume june").stdout == "Birch Ltd is closed\n"
    assert rows("out/group_2025-06.csv") == [["cash", "252000"], ["sales", "-252000"]]


def test_no_region_is_published_until_all_have_loaded(copy):
    copy("load-regions")
    shell("loopkit run main.yaml")
    staged = versions("out/staged/*")
    assert len(staged) == 2 and not Path("out/published").exists()

    shell("echo Truro,9 >> feeds/west.csv && loopkit resume --retry-failed")
    assert staged.items() <= versions("out/staged/*").items()
    for region in "north", "south", "west":
        assert rows(f"out/published/{region}.csv") == rows(f"feeds/{region}.csv")


def test_polling_asks_again_only_the_shops_that_gave_no_answer(copy, api):
    copy("poll-stock")
    api.refuses = lambda request: request == "/stock/leeds"
    assert shell("loopkit run main.yaml").stdout == "bath: 14\nyork: 31\n"
    api.take()
    api.refuses = lambda request: False
    assert shell("loopkit resume --retry-failed").stdout == "leeds: sold out\n"
    assert api.take() == ["/stock/hull", "/stock/leeds"]


def test_a_killed_script_pays_once_for_each_address(copy, api):
    copy("geocode")
    addresses = Path("addresses.txt").read_text().splitlines()
    api.crash(lambda: subprocess.Popen([sys.executable, "geocode.py"]), after=10, in_flight=4)
    finished = api.take()[:10]

    shell("python geocode.py")
    assert sorted(finished + api.take()) == sorted(f"/geocode {it}" for it in addresses)
    assert api.charges == len(addresses)
    places = [[it, *map(str, api.geocode(it, None)[1].values())] for it in addresses]
    assert rows("out/places.csv") == places
