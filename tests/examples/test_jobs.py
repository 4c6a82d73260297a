"""The smaller examples, from a copy: as their READMEs run them, and broken and resumed."""

import re
import runpy
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from example_jobs import EXAMPLES, follow_readme, killed, rows, shell, versions
from postgres import postgres, postgres_url  # noqa: F401

JOBS = ["backfill", "load-regions", "month-close", "poll-stock", "sync-orders"]


class Api(runpy.run_path(EXAMPLES / "stand_in_api.py")["Api"]):
    """Notes its requests. It can refuse some, or act on them and hold back the answer."""

    def __init__(self):
        super().__init__(0)
        self.requests = []
        self.refuses = lambda request: False
        self.answers_left = float("inf")
        self.held = threading.Semaphore(0)
        self.released = threading.Event()

    def answer(self, path, query):
        request = " ".join([path, *query.values()])
        with self.lock:
            self.requests.append(request)
            self.answers_left -= 1
            is_held = self.answers_left < 0
        answer = (403, {}) if self.refuses(request) else super().answer(path, query)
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


def query(file, sql):
    with closing(sqlite3.connect(file)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize("job", JOBS)
def test_each_command_prints_what_the_readme_shows(job, copy, api, monkeypatch):
    copy(job)
    monkeypatch.setenv("SALES_DB", "out/sales.db")
    follow_readme()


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
            where day > (select max(day) - 201 from sales);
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
    ended = "day < (select max(day) from sales)"
    sales = postgres.look(
        f"select day::text, shop, units::text from sales where {ended} order by 1, 2"
    )
    assert [tuple(row) for file in sorted(after) for row in rows(file)] == sales


def test_a_draft_takes_the_place_of_the_published_child(copy, project):
    copy("backfill")
    project.write("drafts/extract_day.yaml", "steps: [{params: {output: draft}}]")
    printed = shell("SALES_DB=out/sales.db loopkit run main.yaml --set days=1").stdout
    assert printed == "draft\nExtracted 1 of the last 1 days\n"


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
