"""The example service, as a real process on loopback."""

import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/service"

# Its second item waits for a file, so a test decides when the run can end.
GATED = """
    steps:
      - name: items
        action: shell.run
        params:
          command: echo {{ item }} >> seen; until test {{ item }} = 1 -o -e open; do sleep 0.1; done
        loop: [1, 2, 3]
        pause: 0
    output: "{{ steps.items.counts.succeeded }}"
"""


@pytest.fixture
def serve(project):
    """Starts the service, and gives its process and a client."""
    ignored = shutil.ignore_patterns(".loopkit")
    shutil.copytree(EXAMPLE, project.path, ignore=ignored, dirs_exist_ok=True)
    project.write("pipelines/gated.yaml", GATED)
    command = [sys.executable, "-m", "uvicorn", "app:app", "--port=0", "--no-access-log"]
    with ExitStack() as exits:

        def start():
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            exits.enter_context(process)
            exits.callback(process.kill)
            url = next(it[0] for line in process.stderr if (it := re.search(r"http://\S+", line)))
            client = httpx.Client(base_url=url, trust_env=False, timeout=60)
            return process, exits.enter_context(client)

        yield start


def watch(client, run_id, until):
    for _ in range(20_000):
        if until(run := client.get(f"/runs/{run_id}").json()):
            return run
    pytest.fail(f"the run stayed at {run}")


def has_ended(run):
    return run["status"] != "running"


def start_gated(client):
    run_id = client.post("/pipelines/gated").json()["id"]
    run = watch(client, run_id, lambda run: run["loops"].get("items", {}).get("started") == 2)
    assert (run["loops"]["items"]["succeeded"], run["loops"]["items"]["total"]) == (1, 3)
    return run_id


def test_a_run_starts_with_its_variables_and_ends_with_its_output_or_error(serve):
    _, client = serve()
    good = client.post("/pipelines/squares", json={"count": 3, "seconds": 0})
    bad = client.post("/pipelines/squares", json={"count": 1, "seconds": -1})
    assert (good.status_code, bad.status_code) == (202, 202)
    assert watch(client, good.json()["id"], has_ended) == {"status": "success", "output": 14}
    assert "seconds must be 0 or more" in watch(client, bad.json()["id"], has_ended)["error"]


def test_a_bad_request_starts_nothing(serve, project):
    _, client = serve()
    refused = client.post("/pipelines/squares", json={"cuont": 3})
    assert refused.status_code == 422
    assert "Did you mean 'count'?" in refused.json()["detail"][0]
    for path in "/pipelines/squares.yaml", "/runs/none/cancel", "/runs/none/resume":
        assert client.post(path).status_code == 404
    run_id = client.post("/pipelines/squares", json={"count": 0}).json()["id"]
    watch(client, run_id, has_ended)
    assert [run.name for run in project.state.glob("runs/*")] == [run_id]


def test_cancelling_ends_one_run_and_leaves_its_neighbour(serve, project):
    _, client = serve()
    cancelled, neighbour = start_gated(client), start_gated(client)
    assert client.post(f"/runs/{cancelled}/cancel").json()["status"] == "cancelled"
    assert client.post(f"/runs/{neighbour}/resume").status_code == 409
    project.write("pipelines/open", "")
    assert watch(client, neighbour, has_ended) == {"status": "success", "output": 3}
    assert (project.path / "pipelines/seen").read_text().count("3") == 1


@pytest.mark.parametrize(("end", "status"), [("terminate", "cancelled"), ("kill", "interrupted")])
def test_a_run_outlives_the_service_and_resumes(serve, project, end, status):
    process, client = serve()
    run_id = start_gated(client)
    getattr(process, end)()
    process.wait()
    _, client = serve()
    assert client.get(f"/runs/{run_id}").json()["status"] == status
    project.write("pipelines/open", "")
    assert client.post(f"/runs/{run_id}/resume").status_code == 202
    assert watch(client, run_id, has_ended) == {"status": "success", "output": 3}
    assert (project.path / "pipelines/seen").read_text().count("1") == 1
