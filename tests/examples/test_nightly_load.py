"""The nightly load, from a copy: as its README runs it, and as cron does."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import UTC
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from example_jobs import follow_readme, killed
from postgres import postgres, postgres_url  # noqa: F401
from waiting import until

ALERT = "The nightly load did not finish: "


class Cron:
    """Runs the README's crontab lines: from another folder, with no terminal and few variables."""

    def __init__(self, database):
        self.database = database
        lines = re.findall(r"^30 \S+ \S+ \S+ \S+ (.*)", Path("README.md").read_text(), re.M)
        self.load, self.prune = (it.replace("/srv/nightly-load", str(Path.cwd())) for it in lines)
        self.load = self.load.replace(" -q", " -q --set hours=6")

    def start(self, line):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        return subprocess.Popen(
            ["/bin/sh", "-c", line],
            cwd="/",
            env={"PATH": path, "SHOP_DB": self.database.location},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def mail(self, line):
        with killed(process := self.start(line)):
            return process.communicate(timeout=60)[0]

    @contextmanager
    def table_locked(self):
        with closing(self.database.connect()) as connection, connection.transaction():
            connection.execute("lock table example_orders")
            yield

    def signalled(self, number, meanwhile=lambda: None):
        """Signal loopkit, but not cron's shell, while a query waits. Give the mail."""
        noted = """sh -c 'echo $$ > pid; exec "$@"' - loopkit run --grace 0"""
        waits = "select 1 from pg_locks where relation = 'example_orders'::regclass and not granted"
        with (
            self.table_locked(),
            killed(job := self.start(self.load.replace("loopkit run", noted))),
        ):
            until(lambda: self.database.look(waits))
            meanwhile()
            os.kill(int(Path("pid").read_text()), number)
            return job.communicate(timeout=60)[0]


@pytest.fixture
def cron(postgres, copy):  # noqa: F811
    copy("nightly-load")
    postgres.look(yaml.safe_load(Path("seed.yaml").read_text())["steps"][0]["params"]["query"])
    return Cron(postgres)


def test_the_readme_gives_a_folder_that_reads_as_one_table(postgres, copy, monkeypatch):  # noqa: F811
    copy("nightly-load")
    monkeypatch.setenv("SHOP_DB", postgres.location)
    follow_readme()
    files = list(Path("out").iterdir())
    assert len(files) == 72 and len({pq.read_schema(file) for file in files}) == 1
    loaded = [tuple(row.values()) for row in pq.read_table("out").sort_by("id").to_pylist()]
    assert loaded == postgres.look("select * from example_orders order by id")


def test_a_killed_night_is_reported_and_the_next_does_what_is_missing(cron):
    def overlap():
        assert "holds the lock of main, so this one is skipped" in cron.mail(cron.load)

    assert cron.signalled(signal.SIGKILL, overlap).endswith("The load ended with code 137\n")

    [(placed,)] = cron.database.look("select placed from example_orders where id = 3")
    done = Path(f"out/{placed.astimezone(UTC):%Y-%m-%dT%H}.parquet")
    old = Path("out/2020-01-01T00.parquet")
    done.parent.mkdir(exist_ok=True)
    done.touch()
    old.touch()
    os.utime(old, (0, 0))
    assert cron.mail(cron.load) == ""
    assert len(list(Path("out").iterdir())) == 6 and not old.exists() and not done.read_bytes()

    assert cron.mail(cron.prune.replace("30d", "0s")) == ""
    assert not list(Path(".loopkit/runs").iterdir())


def test_a_night_that_hangs_gives_an_alert(cron):
    with cron.table_locked():
        mail = cron.mail(cron.load.replace(" -q", " -q --set time_allowed=0.2"))
    assert f"{ALERT}timed out" in mail and mail.endswith("code 1\n")


def test_a_night_that_is_stopped_gives_an_alert(cron):
    mail = cron.signalled(signal.SIGTERM)
    assert f"{ALERT}cancelled" in mail and mail.endswith("code 143\n")
