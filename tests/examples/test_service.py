"""The example service, as a real process on loopback."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples/service"
README = (EXAMPLE / "README.md").read_text()


class Upstream(runpy.run_path(EXAMPLE / "upstream.py")["Upstream"]):
    """It answers only as many calls as a test allows, oldest first, and at once."""

    def __init__(self):
        super().__init__(0)
        self.texts, self.refusals = [], {}
        self._allowed, self._gate = 0, threading.Condition()

    def translate(self, text):
        with self._gate:
            self.texts.append(text)
            number = len(self.texts)
            self._gate.wait_for(lambda: number <= self._allowed)
        return self.refusals.pop(text, (200, text.upper()))

    def allow(self, calls=1000):
        with self._gate:
            self._allowed += calls
            self._gate.notify_all()

    def wait_for(self, calls):
        until(lambda: len(self.texts) >= calls)


class Service:
    """Started as the README says, but it cuts open streams at once."""

    def __init__(self, exits, upstream):
        shown = re.search(r"^(uvicorn .*--timeout-graceful-shutdown) 1 (.*) >>", README, re.M)
        command = [sys.executable, "-m", *shown[1].split(), "0", *shown[2].split(), "--port=0"]
        env = os.environ | {"API_URL": f"http://127.0.0.1:{upstream.server_port}"}
        with Path("spans.jsonl").open("w") as spans, Path("log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=spans, stderr=log, env=env)
        exits.enter_context(self.process)
        exits.callback(self.process.kill)
        url = self.wait_for(r"(http://\S+) ")[1]
        self.client = exits.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

    def wait_for(self, pattern):
        log = Path("log").read_text
        until(lambda: self.process.poll() is not None or re.search(pattern, log()))
        found = re.search(pattern, log())
        assert found, log()
        return found

    def start(self, tenant, texts):
        answer = self.client.post("/batches", params={"tenant": tenant}, json=texts)
        return answer.raise_for_status().json()["id"]

    def look_up(self, batch):
        return self.client.get(f"/batches/{batch}").raise_for_status().json()

    def follow(self, batch):
        with self.client.stream("GET", f"/batches/{batch}/progress") as response:
            for line in response.iter_lines():
                if line.startswith("data: "):
                    yield json.loads(line.removeprefix("data: "))

    def outputs(self, batch, status="success"):
        assert list(self.follow(batch))[-1] == {"status": status}
        return [row["error"] or row["output"] for row in self.look_up(batch)["results"]]

    def spans(self):
        self.process.wait(60)
        return [json.loads(line) for line in Path("spans.jsonl").read_text().splitlines()]


@pytest.fixture
def upstream():
    with Upstream() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.allow()
        server.shutdown()


@pytest.fixture
def serve(project, upstream, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.copy(EXAMPLE / "app.py", project.path)
    with ExitStack() as exits:
        yield lambda: Service(exits, upstream)


def texts(word, count):
    return [f"{word} {number}" for number in range(count)]


def calls_of(batch, spans):
    """The span of the batch's run, and how many attempts stand under it."""
    own = [span for span in spans if span["attributes"].get("loopkit.run_id") == batch]
    [run] = [span for span in own if span["name"] == "run map"]
    return run, sum(span["parent_id"] == run["context"]["span_id"] for span in own)


def test_each_command_prints_what_the_readme_shows(serve, upstream):
    upstream.allow()
    address = serve().client.base_url.netloc.decode()
    [block] = re.findall(r"```console\n(.*?)```", README, re.S)
    block = block.replace("127.0.0.1:8000", address)
    commands = re.findall(r"^\$ (.*)", block, re.M)
    script = "".join(f"cat <<'END'\n$ {command}\nEND\n{command}\n" for command in commands)
    strict = ["bash", "-eo", "pipefail", "-c", script]
    assert subprocess.check_output(strict, text=True, timeout=120) == block


def test_tenants_take_turns_at_one_limit_and_one_client_and_see_their_progress(serve, upstream):
    service = serve()
    large = service.start("acme", texts("large", 40))
    upstream.wait_for(4)
    small = service.start("globex", texts("small", 2))
    until(lambda: service.look_up(small)["progress"]["total"] == 2)
    stream = service.follow(large)
    assert next(stream).items() >= {"total": 40, "succeeded": 0}.items()
    for done in range(1, 5):
        upstream.allow(1)
        upstream.wait_for(4 + done)
        assert next(stream)["succeeded"] == done
    assert set(texts("small", 2)) <= set(upstream.texts)
    upstream.allow()
    *_, last, end = stream
    assert (last["succeeded"], end) == (40, {"status": "success"})
    assert service.outputs(small) == texts("SMALL", 2)
    assert service.outputs(large) == texts("LARGE", 40)
    assert upstream.counts == {"calls": 42, "paid": 42, "connections": 4, "most_at_once": 4}
    listed = service.client.get("/batches?tenant=globex").json()
    assert listed == [{"id": small, "status": "success"}]


def test_a_resume_does_the_rest_of_a_batch_that_failed_or_was_cancelled(serve, upstream):
    service = serve()
    post = service.client.post
    assert post("/batches?tenant=acme", json={"text": "a"}).status_code == 422
    assert post("/batches/none/resume").status_code == 404
    assert service.client.get("/batches/none/progress").status_code == 404
    cancelled = service.start("acme", ["held"])
    upstream.wait_for(1)
    assert post(f"/batches/{cancelled}/resume").status_code == 409
    assert post(f"/batches/{cancelled}/cancel").json() == {"status": "cancelled"}
    upstream.allow()
    upstream.refusals["bad"] = 422, "not a word"
    failed = service.start("acme", ["bad", "good"])
    assert service.outputs(failed, "failure") == ["not a word", "GOOD"]
    for batch, outputs in (cancelled, ["HELD"]), (failed, ["BAD", "GOOD"]):
        assert post(f"/batches/{batch}/resume").status_code == 202
        assert service.outputs(batch) == outputs
    assert Counter(upstream.texts) == {"held": 2, "bad": 2, "good": 1}


def test_a_batch_outlives_a_deploy_and_a_kill_and_is_traced(serve, upstream):
    first = serve()
    batch = first.start("acme", texts("text", 20))
    upstream.wait_for(4)
    stream = first.follow(batch)
    next(stream)
    first.process.terminate()
    first.wait_for("asked to suspend")
    upstream.allow(4)
    spans = first.spans()
    stream.close()
    run, calls = calls_of(batch, spans)
    assert (run["attributes"]["loopkit.status"], calls) == ("suspended", 4)
    assert run["attributes"]["loopkit.label.tenant"] == "acme"
    [request] = [span for span in spans if span["name"] == "POST /batches"]
    assert run["context"]["trace_id"] == request["context"]["trace_id"]

    second = serve()
    upstream.wait_for(8)
    assert sorted(upstream.texts) == texts("text", 8)
    assert second.look_up(batch)["progress"]["kept"] == 4
    second.process.kill()
    second.process.wait(60)

    upstream.allow()
    third = serve()
    assert third.outputs(batch) == texts("TEXT", 20)
    assert Counter(upstream.texts) == Counter(texts("text", 20) + texts("text", 8)[4:])
    assert upstream.counts["paid"] == 20
    third.process.terminate()
    run, calls = calls_of(batch, third.spans())
    assert (run["attributes"]["loopkit.status"], calls) == ("success", 16)
