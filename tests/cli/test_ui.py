"""The server of `loopkit ui`, over HTTP. test_ui_browser.py drives its page."""

import http.client
import io
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from waiting import until

from loopkit._cli.ui import jobs

pytest.importorskip("starlette")

FORMATS = Path(__file__).parents[1] / "resume/formats"
ROWS = """
    vars: {n: 3}
    steps:
      - name: each
        action: loop.range
        params: {start: 1, end: "{{ n }}"}
        max_iterations: null
        on_error: finish
        parallel: 20
        steps:
          - {action: fail, condition: item % 100 == 0,
             params: {message: "{{ 'no route' if item % 200 else 'too late' }}"}}
        output: "Straße {{ item }}."
"""


class Client:
    def __init__(self, server):
        self.address = urlsplit(server.address)

    def send(self, path, method="GET", **headers):
        with closing(http.client.HTTPConnection(self.address.netloc, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            answer = connection.getresponse()
            answer.body = answer.read()
            return answer

    def fetch(self, name, method="GET", **fields):
        return self.send(f"{self.address.path}{name}?{urlencode(fields)}", method)

    def ask(self, name, method="GET", **fields):
        """Ask as the page does, until no work is left."""
        while (found := json.loads(self.fetch(name, method, **fields).body)).get("isBusy"):
            pass
        return found


@pytest.fixture
def client(serve):
    return Client(serve())


def test_only_the_token_from_its_own_host_and_origin_gets_in(client):
    own, port = client.address.path, client.address.port
    assert client.address.hostname == "127.0.0.1"
    assert client.send(own).status == client.send(own, Host=f"localhost:{port + 1}").status == 200
    assert client.send(f"{own}runs", Origin=f"http://127.0.0.1:{port}").status == 200
    assert client.send(own.rstrip("/")).headers["Location"] == own
    refused = [client.send(path) for path in ("/", "//", "/runs", f"{own[:-2]}/runs", "/%C3%A9/")]
    refused += [client.send(own, Host=it) for it in ("example.com", "127.0.0.1.example.com", "")]
    origins = "http://example.com", "null", f"http://127.0.0.1:{port + 1}"
    refused += [client.send(f"{own}act", "POST", Origin=origin) for origin in origins]
    assert {answer.status for answer in refused} == {403}
    assert not any(own.strip("/").encode() in answer.body for answer in refused)
    assert [client.fetch(name).status for name in ("act", "zip", "table")] == [405] * 3


def test_the_browser_gets_a_ticket_that_works_once_and_not_the_token(project, serve):
    opener = project.write("opener", '#!/bin/sh\necho "$1" > part && mv part opened\n')
    opener.chmod(0o755)
    client = Client(serve("--port", 0, env={"BROWSER": str(opener)}))
    until((project.path / "opened").exists)
    ticket = urlsplit((project.path / "opened").read_text().strip()).path
    assert ticket != client.address.path
    assert client.send(ticket).headers["Location"] == client.address.path
    assert client.send(ticket).status == 403


def test_a_port_in_use_and_a_missing_extra_get_a_remedy(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("ui", "--no-browser", "--port", taken.getsockname()[1])
    assert done.returncode == 2 and "already in use. Give --port another" in done.stderr
    program = (
        "import sys; sys.modules['uvicorn'] = None; from loopkit._cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, "ui"], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install 'loopkit-runtime[ui]'" in done.stderr


def test_filters_search_and_pages_cover_all_rows_and_change_no_file(project, client):
    project.write("p.yaml", ROWS)
    project.cli("run", "p.yaml", "--set", "n=4500", "--run-id", "big")
    folder = project.state / "runs/big"
    before = {file: file.read_bytes() for file in folder.iterdir()}

    def places(count=3, **fields):
        found = client.ask("rows", run="big", route="each", count=count, **fields)
        return [row["place"][0] for row in found["rows"]]

    view = client.ask("view", run="big")
    late = next(it for it in view["tree"][0]["loop"]["causes"] if it["text"] == "too late")
    assert places(99, cause=late["id"]) == [*range(200, 4500, 200)]
    assert places(order="status", start=44) == [4500, 1, 2]
    assert places(order="status", start=4498) == [4498, 4499]
    assert places(order="last", status="success") == [4499, 4498, 4497]
    assert places(text="STRASSE 4321.") == places(text="#4,321") == [4321]
    assert len(set(places(200, order="time", start=4400))) == 100
    assert client.fetch("view", run="big", stamp=view["stamp"]).body == b"null"
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_damaged_pruned_or_old_run_costs_only_its_own_row(project, client):
    project.write("p.yaml", ROWS)
    for name in "good", "junk", "odd", "newer", "pruned":
        project.cli("run", "p.yaml", "--run-id", name)
    runs = project.state / "runs"
    assert len(client.ask("runs")["runs"]) == 5
    (runs / "junk/journal.db").write_text("junk" * 100)
    shutil.rmtree(runs / "pruned")
    (runs / "empty").mkdir()
    (runs / "old").mkdir()
    scripts = {
        "odd": "UPDATE steps SET counts = '[]'",
        "newer": "PRAGMA user_version = 99",
        "old": (FORMATS / "1-killed/journal.sql").read_text(),
    }
    for name, script in scripts.items():
        with closing(sqlite3.connect(runs / name / "journal.db")) as journal:
            journal.executescript(script)
    listed = {run["id"]: run for run in client.ask("runs")["runs"]}
    assert {name: run["status"] for name, run in listed.items()} == {
        **dict.fromkeys(("junk", "odd", "newer", "empty"), "unreadable"),
        "good": "success",
        "old": "interrupted",
    }
    assert "newer release" in listed["newer"]["error"]
    for name, cause in {"junk": "damaged", "odd": "damaged", "pruned": "pruned"}.items():
        assert cause in client.ask("view", run=name)["problem"]
    loop = next(node for node in client.ask("view", run="old")["tree"] if "loop" in node)
    rows = client.ask("rows", run="old", route=loop["route"], order="status")["rows"]
    assert len(rows) == sum(loop["loop"]["statuses"].values()) > 0
    assert client.ask("details", run="old", path=rows[0]["path"])["details"]["steps"]


@pytest.mark.parametrize(
    "field", ["run", "child", "at", "route", "path", "status", "text", "start"]
)
def test_no_address_gets_a_traceback(project, client, field):
    project.write("p.yaml", ROWS)
    project.cli("run", "p.yaml", "--run-id", "r")
    for value in (
        "../..",
        "'; --",
        "\0",
        "é.1",
        ".each.99999999999999999999",
        "#99999999999999999999",
    ):
        for name in "runs", "view", "rows", "details", "plan", "record":
            fields = {"run": "r", "route": "each", "action": "redo", field: value}
            assert client.fetch(name, **fields).status in (200, 404, 409)


def test_a_record_is_a_download_and_no_path_or_link_leaves_the_records(project, client):
    project.write(
        "p.yaml",
        """
        vars: {token: {secret: true}}
        steps: [{action: file.write, params: {record: "a/{{ token }} é.html", text: <b>mine</b>}}]
        """,
    )
    project.cli("run", "p.yaml", "--run-id", "r", "--set", "token=hunter2-key")
    (project.state / "runs/r/records/link").symlink_to(project.path / "p.yaml")
    os.mkfifo(project.state / "runs/r/records/pipe")
    keys = {name: key for name, _, key in client.ask("view", run="r")["run"]["details"]["records"]}
    answer = client.fetch("record", run="r", key=keys.pop("a/*** é.html"))
    assert (answer.body, answer.headers["Content-Type"]) == (
        b"<b>mine</b>",
        "application/octet-stream",
    )
    assert answer.headers["Content-Disposition"].startswith("attachment;")
    assert "hunter2" not in str(answer.headers)
    for key in *keys.values(), "../journal.db", "a/hunter2-key é.html":
        assert client.fetch("record", run="r", key=key).status == 404
    made = client.ask("zip", "POST", run="r")
    archive = zipfile.ZipFile(io.BytesIO(client.fetch("file", **made).body))
    assert archive.namelist() == ["a/*** é.html"]
    assert client.fetch("file", **made).status == 404


def test_a_stopped_process_holds_up_nothing_and_is_said_not_to_answer(project, gate, client):
    project.write(
        "p.yaml", "steps: [{params: {output: up}}, {name: each, loop: [1], action: wait}]"
    )
    with project.start("run", "p.yaml", "--run-id", "r") as process:
        try:
            process.stdout.readline()
            until(lambda: "live" in client.ask("view", run="r")["tree"][1].get("loop", {}))
            process.send_signal(signal.SIGSTOP)
            assert client.ask("runs")["runs"][0]["status"] == "running"
            assert "does not answer" in until(lambda: client.ask("view", run="r")["notes"])[0]
        finally:
            process.kill()


def test_a_source_of_unknown_length_gets_no_total(project, client):
    with project.start("each", "echo", "{}", stdin=subprocess.PIPE) as process:
        print("a", file=process.stdin, flush=True)
        run = until(
            lambda: [it for it in client.ask("runs")["runs"] if it["statuses"].get("success")]
        )
        assert (run[0]["total"], run[0]["figures"]["done"]) == (None, "1 done")


async def test_a_long_job_goes_on_in_slices_and_the_last_result_stands_in(project, monkeypatch):
    monkeypatch.setattr(jobs, "SLICE", 0)
    folder = project.state / "runs" / (await project.run(ROWS)).id
    pool = jobs.Jobs()

    def advance(version):
        def start(run):
            found = []
            return found, (found.append(version) for _ in range(2))

        job, is_busy = pool.advance(folder, "key", start, version=version)
        return job.value.copy(), is_busy

    assert [advance(1) for _ in range(4)] == [([1], True), ([1, 1], True), *[([1, 1], False)] * 2]
    assert [advance(2) for _ in range(3)] == [*[([1, 1], True)] * 2, ([2, 2], False)]
