import asyncio
import os
import ssl
import subprocess
import textwrap

import pytest
from aiohttp import web

import loopkit


class Server:
    """A real server on loopback. It answers `{}` until a test gives it something else to do."""

    def __init__(self):
        self.requests = []
        self.bodies = []
        self.handler = None

    def answers(self, *answers):
        """Give these answers in turn. Each is a response or a handler."""
        remaining = list(answers)

        async def handler(request):
            answer = remaining.pop(0)
            return answer if isinstance(answer, web.StreamResponse) else await answer(request)

        self.handler = handler

    @property
    def paths(self):
        return [request.raw_path for request in self.requests]

    async def handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.read())
        return await self.handler(request) if self.handler else web.json_response({})


@pytest.fixture(autouse=True)
def without_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def tls(tmp_path):
    """A server's context. Its self-signed certificate is the file `cert` in the project."""
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert"
    command = [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    return context


@pytest.fixture
async def serve():
    runners = []

    async def start(tls=None):
        server = Server()
        runner = web.ServerRunner(web.Server(server.handle, handler_cancellation=True))
        runners.append(runner)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048, ssl_context=tls).start()
        server.port = runner.addresses[0][1]
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
        return server

    yield start
    await asyncio.gather(*(runner.cleanup() for runner in runners))


@pytest.fixture
async def server(serve):
    return await serve()


@pytest.fixture
def log():
    return []


@pytest.fixture
def run(tmp_path, server, log):
    """Run a pipeline's text, or its mapping. The project gives it the server as `base`."""
    (tmp_path / "loopkit.toml").write_text(f'[vars]\nbase = "{server.url}"\nport = {server.port}')
    hears = {loopkit.Logged: lambda event: log.append(event.message)}

    async def run_pipeline(pipeline, **variables):
        if isinstance(pipeline, str):
            (tmp_path / "p.yaml").write_text(textwrap.dedent(pipeline))
            pipeline = "p"
        async with loopkit.Runtime(tmp_path, state_dir=tmp_path / "state", on_event=hears) as it:
            return await it.run(pipeline, vars=variables)

    return run_pipeline


@pytest.fixture
def send(run):
    """Run one step, and give its result. `value` and the secret `token` are its variables."""

    async def run_step(url="{{ base }}/", *, value=None, token=None, keys=(), **params):
        step = {"name": "it", "action": "http.request", "params": {"url": url, **params}}
        pipeline = {
            "vars": {"value": None, "token": {"secret": True}},
            "steps": [step | {"retry_delay": 0} | dict(keys)],
        }
        return (await run(pipeline, value=value, token=token)).steps["it"]

    return run_step
