"""A service that is stopped, killed and doubled mid-run, as real processes on loopback."""

import asyncio
import os
import re
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx
import pytest
from waiting import until

APP = """
    import asyncio
    import os
    import sys
    from contextlib import asynccontextmanager
    from pathlib import Path

    from starlette.applications import Starlette
    from starlette.responses import JSONResponse, StreamingResponse
    from starlette.routing import Route

    import loopkit

    async def gate(name):
        while not Path(name).exists():
            await asyncio.sleep(0.01)

    @loopkit.action("pay")
    async def pay(call: str, is_held: bool):
        with open("paid", "a") as file:
            file.write(f"{os.getpid()} {call}\\n")
        if is_held:
            await gate("open")

    @loopkit.step
    async def read(name: str, page: int) -> str:
        await pay(f"{name} read {page}", page == 3)
        return f"page {page}"

    @loopkit.step
    async def summarise(name: str, text: str) -> str:
        await pay(f"{name} summarise {text[-1]}", text == "page 4")
        return text.upper()

    async def digest(item: dict) -> str:
        return await summarise(item["name"], await read(item["name"], item["page"]))

    async def idle(number: int) -> None:
        await gate("open")

    def log(event):
        print(event.run_id, event.level, event.message, file=sys.stderr, flush=True)

    runtime = loopkit.Runtime(
        ".",
        plugins=[pay],
        state_dir=".loopkit",
        grace=float(os.environ["GRACE"]),
        on_event={loopkit.Logged: log},
    )
    state = {"recovered": [], "streams": 0}

    @asynccontextmanager
    async def lifespan(app):
        async with runtime:
            print("about to recover", file=sys.stderr, flush=True)
            await gate(os.environ["RECOVER_AFTER"])
            state["recovered"] = [run.id for run in await runtime.recover(functions=[digest])]
            yield

    async def start(request):
        name = request.path_params["id"]
        if name.startswith("function"):
            items = ({"name": name, "page": page} for page in range(1, 7))
            await runtime.start(digest, items=items, parallel=2, run_id=name)
        elif name.startswith("pipeline"):
            await runtime.start("bill", vars={"name": name}, run_id=name)
        else:
            await runtime.start(idle, items=range(15_000), parallel=50, run_id=name)
        return JSONResponse(name)

    async def result(request):
        run = await runtime.handle(request.path_params["id"]).result()
        outputs = [row["output"] for step in run.steps.values() for row in step.data or ()]
        return JSONResponse([run.status, outputs[:6]])

    async def cancel(request):
        run = await runtime.handle(request.path_params["id"]).cancel()
        return JSONResponse(run.status)

    async def events(request):
        async def lines():
            state["streams"] += 1
            try:
                async for event in runtime.handle(request.path_params["id"]).events():
                    # Long lines soon fill the buffers of a socket that is not read.
                    yield f"{event!r:8000}\\n"
            finally:
                state["streams"] -= 1

        return StreamingResponse(lines())

    routes = [
        Route(f"/{it.__name__}/{{id}}", it, methods=["GET", "POST"])
        for it in (start, result, cancel, events)
    ]
    app = Starlette(routes=[*routes, Route("/", lambda _: JSONResponse(state))], lifespan=lifespan)
"""
BILL = """
    vars: {name: ""}
    steps:
      - loop: [1, 2, 3, 4, 5, 6]
        parallel: 2
        steps:
          - {action: pay, params: {call: "{{ name }} bill {{ item }}", is_held: "{{ item > 2 }}"}}
        output: "PAGE {{ item }}"
"""
BOTH = ["function", "pipeline"]
SUCCESS = ["success", [f"PAGE {page}" for page in range(1, 7)]]


def all_calls(*names):
    """What these runs pay for if nothing disturbs them."""
    steps = {name: ["bill"] if "pipeline" in name else ["read", "summarise"] for name in names}
    return Counter(f"{it} {step} {n}" for it in names for step in steps[it] for n in range(1, 7))


def held_calls(*names):
    """Those that stay in flight until the file `open` exists."""
    held = {"pipeline": ["bill 3", "bill 4"], "function": ["read 3", "summarise 4"]}
    return Counter(f"{name} {call}" for name in names for call in held[name.partition("-")[0]])


def paid(by=None):
    lines = (line.split(" ", 1) for line in Path("paid").read_text().splitlines())
    return Counter(call for pid, call in lines if by is None or int(pid) == by.process.pid)


async def statuses(project):
    async with project.runtime() as runtime:
        return {run.id: run.status for run in await runtime.runs()}


class Server:
    def __init__(self, exits, log, grace=600, recover_after="."):
        self._log = log
        command = [sys.executable, "-m", "uvicorn", "app:app", "--port=0", "--no-access-log"]
        env = os.environ | {"GRACE": str(grace), "RECOVER_AFTER": recover_after}
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*command, "--timeout-graceful-shutdown=0"], stderr=file, env=env
            )
        exits.enter_context(self.process)
        exits.callback(self.process.kill)
        self.client = exits.enter_context(httpx.Client(trust_env=False, timeout=60))

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        until(lambda: self.process.poll() is not None or re.search(pattern, self.log))
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    @property
    def port(self):
        return int(self.wait_for(r"http://127.0.0.1:(\d+) ")[1])

    def url(self, path):
        return f"http://127.0.0.1:{self.port}{path}"

    def get(self, path):
        return self.client.get(self.url(path)).raise_for_status().json()

    def post(self, path):
        return self.client.post(self.url(path)).raise_for_status().json()

    def start_and_hold(self, *names):
        """Start some runs, and return once each has done two items and waits within two more."""
        for name in names:
            self.post(f"/start/{name}")
        until(lambda: held_calls(*names) <= paid())

    def stop(self):
        self.process.terminate()
        self.wait_for("Application shutdown complete")
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait(60)


@pytest.fixture
def serve(project):
    project.write("app.py", APP)
    project.write("bill.yaml", BILL)
    project.write("paid", "")
    logs = (project.path / f"{number}.log" for number in count())
    with ExitStack() as exits:
        yield lambda **options: Server(exits, next(logs), **options)


async def test_sigterm_suspends_and_the_next_process_pays_for_nothing_twice(serve, project):
    old = serve()
    old.start_and_hold(*BOTH)
    old.process.terminate()
    for name in BOTH:
        old.wait_for(f"{name} info asked to suspend")
    project.write("open", "")
    old.process.wait(60)
    assert await statuses(project) == dict.fromkeys(BOTH, "suspended")
    assert not [call for call in paid() if call.endswith(("5", "6"))]
    new = serve()
    assert new.get("/")["recovered"] == BOTH
    assert [new.get(f"/result/{name}") for name in BOTH] == [SUCCESS] * 2
    assert paid() == all_calls(*BOTH)


async def test_an_action_that_outlasts_the_grace_still_leaves_its_run_suspended(serve, project):
    old = serve(grace=0.1)
    old.start_and_hold(*BOTH)
    old.stop()
    assert await statuses(project) == dict.fromkeys(BOTH, "suspended")
    project.write("open", "")
    new = serve()
    assert [new.get(f"/result/{name}") for name in BOTH] == [SUCCESS] * 2
    assert paid() == all_calls(*BOTH) + held_calls(*BOTH)


async def test_after_a_kill_only_what_was_in_flight_is_paid_for_again(serve, project):
    old = serve()
    old.start_and_hold(*BOTH)
    old.kill()
    assert await statuses(project) == dict.fromkeys(BOTH, "interrupted")
    project.write("open", "")
    new = serve()
    assert [new.get(f"/result/{name}") for name in BOTH] == [SUCCESS] * 2
    assert paid() == all_calls(*BOTH) + held_calls(*BOTH)


async def test_a_run_that_a_user_cancelled_is_not_revived(serve, project):
    old = serve()
    old.start_and_hold(*BOTH, "function-orphan", "function-wanted")
    assert [old.post(f"/cancel/{name}") for name in BOTH] == ["cancelled"] * 2
    old.kill()
    async with project.runtime() as runtime:
        assert (await runtime.handle("function-orphan").cancel()).status == "cancelled"
    project.write("open", "")
    new = serve()
    assert new.get("/")["recovered"] == ["function-wanted"]
    assert new.get("/result/function-wanted") == SUCCESS
    assert {call.split()[0] for call in paid(by=new)} == {"function-wanted"}
    assert Counter((await statuses(project)).values()) == {"cancelled": 3, "success": 1}


def test_two_processes_that_recover_at_once_take_each_run_once(serve, project):
    names = [f"{kind}-{number}" for kind in BOTH for number in range(4)]
    old, *pair = serve(grace=0), serve(recover_after="go"), serve(recover_after="go")
    old.start_and_hold(*names)
    old.stop()
    for each in pair:
        each.wait_for("about to recover")
    project.write("go", "")
    taken = [each.get("/")["recovered"] for each in pair]
    assert sorted(taken[0] + taken[1]) == names
    project.write("open", "")
    for each, own in zip(pair, taken, strict=True):
        assert [each.get(f"/result/{name}") for name in names] == [SUCCESS] * len(names)
        assert {call.split()[0] for call in paid(by=each)} == set(own)
        assert "warning" not in each.log.lower()
    assert paid() == all_calls(*names) + held_calls(*names)


def test_a_run_is_cancelled_through_a_process_that_does_not_hold_it(serve, project):
    holder, other = serve(), serve()
    assert other.get("/")["recovered"] == []
    holder.start_and_hold(*BOTH)
    assert other.post("/cancel/function") == "cancelled"
    project.write("open", "")
    assert holder.get("/result/function")[0] == "cancelled"
    assert other.get("/result/pipeline") == SUCCESS
    assert "function read 5" not in paid() and not paid(by=other)


async def test_a_cancel_from_elsewhere_gives_no_grace_unless_it_is_asked_to(serve, project):
    holder = serve()
    holder.start_and_hold("pipeline")
    async with project.runtime() as runtime:
        cancelling = asyncio.create_task(runtime.handle("pipeline").cancel(grace=0))
        await asyncio.to_thread(until, lambda: cancelling.done() or "waiting up to" in holder.log)
        project.write("open", "")
        assert (await cancelling).status == "cancelled"
    assert "waiting up to" not in holder.log


def test_a_reader_that_stalls_or_vanishes_holds_up_neither_a_run_nor_a_deploy(serve, project):
    server = serve()
    server.post("/start/long")
    with ExitStack() as exits:

        def open_stream():
            connection = exits.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(b"GET /events/long HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            return connection

        slow = exits.enter_context(server.client.stream("GET", server.url("/events/long")))
        open_stream()
        vanishing = open_stream()
        until(lambda: server.get("/")["streams"] == 3)
        vanishing.close()
        until(lambda: server.get("/")["streams"] == 2)
        project.write("open", "")
        assert server.get("/result/long")[0] == "success"
        assert server.get("/")["streams"] == 2
        assert any("their reader fell behind" in line for line in slow.iter_lines())
        server.stop()
