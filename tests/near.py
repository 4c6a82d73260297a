"""A backend that runs its worker in this process."""

import io
import json
import zipfile
from contextlib import AsyncExitStack, asynccontextmanager

import loopkit

LOOP = """
steps:
  - name: l
    action: loop.range
    as: n
    backend: %s
    params: {start: 1, end: 3, pipeline: child}
"""
NEAR = LOOP % "near"
IDLE = "steps: [{action: vars.set, params: {a: 1}}]\n"


class Near:
    """Its worker cannot see the project's folder, as on another machine."""

    def __init__(self, project):
        self.history, self.jobs, self.answers = [], [], []
        self.edit_bundle = lambda bundle: bundle
        self._project = project

    @loopkit.hookimpl
    def loopkit_backends(self):
        return {"near": self.open}

    @asynccontextmanager
    async def open(self, config, bundle):
        self.history.append(("opened", dict(config)))
        self.names = set(zipfile.ZipFile(io.BytesIO(bundle)).namelist())
        bundle = with_manifest(self.edit_bundle(bundle), root=str(self._project / "absent"))
        async with AsyncExitStack() as exits:
            exits.callback(self.history.append, "closed")
            worker = await exits.enter_async_context(loopkit.Worker(bundle))

            async def send(job):
                self.jobs.append(job)
                self.answers.append(await worker.run(job))
                return self.answers[-1]

            yield send


def with_manifest(bundle, **changes):
    old, content = zipfile.ZipFile(io.BytesIO(bundle)), io.BytesIO()
    with zipfile.ZipFile(content, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            is_manifest = name == ".loopkit.json"
            new.writestr(name, json.dumps(json.loads(data) | changes) if is_manifest else data)
    return content.getvalue()


def column(result, name):
    return [row[name] for row in result.steps["l"].data]
