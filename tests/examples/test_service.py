"""The example service, as a real process on loopback."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples/service"
README = (EXAMPLE / "README.md").read_text()

# Its second item waits for a file, so a test decides when the run can end.
GATED = """
    vars: {name: nobody}
    steps:
      - name: items
        action: shell.run
        params:
          command: echo {{ item }} >> seen; until test {{ item }} = 1 -o -e open; do sleep 0.1; done
        loop: [1, 2, 3]
        pause: 0
    output: "{{ steps.items.counts.succeeded }} for {{ name }}"
"""


@pytest.fixture
def serve(project):
    """Starts the service as its README does, and gives its process and a client."""
    ignored = shutil.ignore_patterns(".loopkit")
    shutil.copytree(EXAMPLE, project.path, ignore=ignored, dirs_exist_ok=True)
    project.write("pipelines/gated.yaml", GATED)
    shown = re.search(r"^uvicorn .*", README, re.M)[0].split()
    command = [sys.executable, "-m", *shown, "--port=0", "--no-access-log"]
    with ExitStack() as exits:
        # A command outlives a service that is killed.
        exits.callback(project.write, "pipelines/open", "")

        def start():
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            exits.enter_context(process)
            exits.callback(process.kill)
            url = next(it[0] for line in process.stderr if (it := re.search(r"http://\S+", line)))
            client = httpx.Client(base_url=url, trust_env=False, timeout=60)
            return process, exits.enter_context(client)

        yield start


def start(client, pipeline, tenant="acme", **variables):
    answer = client.post(f"/pipelines/{pipeline}", params={"tenant": tenant}, json=variables)
    assert answer.status_code == 202, answer.text
    return answer.json()["id"]


def watch(client, run_id):
    return client.get(f"/runs/{run_id}").json()


def ended(client, run_id):
    return until(lambda: (run := watch(client, run_id))["status"] != "running" and run)


def seen(project):
    file = project.path / "pipelines/seen"
    return file.read_text().split() if file.exists() else []


def start_gated(client, project):
    before = len(seen(project))
    run_id = start(client, "gated", name="Ada")
    until(lambda: len(seen(project)) == before + 2)
    loop = watch(client, run_id)["loop"]
    assert (loop["started"], loop["succeeded"], loop["total"]) == (2, 1, 3)
    return run_id


def events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            kind = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield kind, json.loads(line.removeprefix("data: "))


def test_each_command_prints_what_the_readme_shows(serve, monkeypatch):
    _, client = serve()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    [block] = re.findall(r"```console\n(.*?)```", README, re.S)
    block = block.replace("127.0.0.1:8000", client.base_url.netloc.decode())
    commands = re.findall(r"^\$ (.*)", block, re.M)
    script = "".join(f"cat <<'END'\n$ {command}\nEND\n{command}\n" for command in commands)
    strict = ["bash", "-eo", "pipefail", "-c", script]
    assert subprocess.check_output(strict, text=True, timeout=120) == block


def test_runs_end_with_their_output_or_error_and_are_listed_by_tenant(serve):
    _, client = serve()
    good = start(client, "squares", count=3, seconds=0)
    other = start(client, "squares", "globex", count=0)
    bad = start(client, "squares", count=1, seconds=-1)
    run = ended(client, good)
    assert (run["status"], run["output"], run["loop"]["succeeded"]) == ("success", 14, 3)
    assert "seconds must be 0 or more" in ended(client, bad)["error"]
    assert client.get("/runs?tenant=acme").json() == [
        {"id": bad, "pipeline": "squares", "status": "failure"},
        {"id": good, "pipeline": "squares", "status": "success"},
    ]
    assert [run["id"] for run in client.get("/runs?tenant=globex").json()] == [other]


def test_a_bad_request_starts_nothing(serve, project):
    _, client = serve()
    refused = client.post("/pipelines/squares?tenant=acme", json={"cuont": 3})
    assert refused.status_code == 422
    assert "Did you mean 'count'?" in refused.json()["detail"][0]
    # As a path, this would be found in the service's working directory.
    project.write("outside.yaml", "steps: []")
    for name in "outside.yaml", "outside", "squares.yaml", "..%2Foutside":
        assert client.post(f"/pipelines/{name}?tenant=acme").status_code == 404
    for path in "/runs/none/cancel", "/runs/none/resume":
        assert client.post(path).status_code == 404
    for path in "/runs/none", "/runs/none/events":
        assert client.get(path).status_code == 404
    run_id = start(client, "squares", count=0)
    assert [run.name for run in project.state.glob("runs/*")] == [run_id]


def test_events_come_while_the_run_goes_on_and_end_with_it(serve, project):
    _, client = serve()
    run_id = start_gated(client, project)
    with client.stream("GET", f"/runs/{run_id}/events") as response:
        stream = events(response)
        assert next(it["index"] for kind, it in stream if kind == "IterationFinished") == 1
        project.write("pipelines/open", "")
        *rest, (kind, last) = stream
    assert [it["index"] for kind, it in rest if kind == "IterationFinished"] == [2, 3]
    assert (kind, last["status"]) == ("RunFinished", "success")


def test_cancelling_ends_one_run_and_a_resume_goes_on_with_it(serve, project):
    _, client = serve()
    cancelled, neighbour = start_gated(client, project), start_gated(client, project)
    assert client.post(f"/runs/{cancelled}/cancel").json() == {"status": "cancelled"}
    assert client.post(f"/runs/{neighbour}/resume").status_code == 409
    project.write("pipelines/open", "")
    assert ended(client, neighbour)["output"] == "3 for Ada"
    assert seen(project) == ["1", "2", "1", "2", "3"]
    assert client.post(f"/runs/{cancelled}/resume").status_code == 202
    assert ended(client, cancelled)["output"] == "3 for Ada"
    assert seen(project)[5:] == ["2", "3"]
    assert [run["status"] for run in client.get("/runs?tenant=acme").json()] == ["success"] * 2


async def test_a_restart_goes_on_with_a_run_though_a_client_was_following_it(serve, project):
    process, client = serve()
    run_id = start_gated(client, project)
    with client.stream("GET", f"/runs/{run_id}/events"):
        process.terminate()
        assert any("Waiting for application shutdown" in line for line in process.stderr)
        project.write("pipelines/open", "")
        process.wait(60)
    async with project.runtime() as runtime:
        assert (await runtime.result(run_id)).status == "suspended"
    _, client = serve()
    assert ended(client, run_id)["output"] == "3 for Ada"
    assert seen(project) == ["1", "2", "3"]
