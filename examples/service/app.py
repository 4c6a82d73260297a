"""A web service that starts, watches, cancels and resumes the pipelines in `pipelines/`."""

import asyncio
import dataclasses
import uuid
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException

import loopkit

HERE = Path(__file__).parent
PIPELINES = HERE / "pipelines"


class Job:
    """A run that is under way in this process."""

    task: asyncio.Task[loopkit.RunResult]

    def __init__(self) -> None:
        self.has_started = asyncio.Event()
        self.loops: dict[str, loopkit.Progress] = {}

    def hear(self, event: loopkit.Event) -> None:
        if isinstance(event, loopkit.RunStarted):
            self.has_started.set()
        elif isinstance(event, loopkit.LoopStarted) and not event.nested:
            self.loops[event.step] = event.progress


runtime = loopkit.Runtime(PIPELINES, state_dir=HERE / ".loopkit")
jobs: dict[str, Job] = {}


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        yield


app = FastAPI(title="Pipelines", lifespan=lifespan)


@app.post("/pipelines/{name}", status_code=202)
async def start(name: str, variables: dict[str, Any] | None = None) -> dict[str, str]:
    # `run` also takes a path, which a client must not choose.
    if name not in [file.stem for file in PIPELINES.glob("*.yaml")]:
        raise HTTPException(404, f"there is no pipeline '{name}'")
    run_id, job = uuid.uuid4().hex, Job()
    await launch(run_id, job, runtime.run(name, vars=variables, run_id=run_id, on_event=job.hear))
    return {"id": run_id}


@app.get("/runs/{run_id}")
async def watch(run_id: str) -> dict[str, Any]:
    if job := jobs.get(run_id):
        loops = {step: dataclasses.asdict(progress) for step, progress in job.loops.items()}
        return {"status": "running", "loops": loops}
    run = await find(run_id)
    if run.status == "success":
        return {"status": run.status, "output": run.output}
    return {"status": run.status, "error": run.error}


@app.post("/runs/{run_id}/cancel")
async def cancel(run_id: str) -> dict[str, Any]:
    if job := jobs.get(run_id):
        job.task.cancel()
        await asyncio.wait([job.task])
    return await watch(run_id)


@app.post("/runs/{run_id}/resume", status_code=202)
async def resume(run_id: str) -> dict[str, str]:
    await find(run_id)
    if run_id in jobs:
        raise HTTPException(409, "the run is under way")
    job = Job()
    await launch(run_id, job, runtime.resume(run_id, on_event=job.hear))
    return {"id": run_id}


async def find(run_id: str) -> loopkit.RunResult:
    with suppress(loopkit.PipelineError):
        if (run := await runtime.result(run_id)).id == run_id:
            return run
    raise HTTPException(404, f"there is no run '{run_id}'")


async def launch(run_id: str, job: Job, run: Coroutine[Any, Any, loopkit.RunResult]) -> None:
    """Leave a run going in the background, once it is past the checks that could refuse it."""
    jobs[run_id] = job
    job.task = asyncio.create_task(run)
    job.task.add_done_callback(lambda _: jobs.pop(run_id))
    job.task.add_done_callback(lambda _: job.has_started.set())
    await job.has_started.wait()
    if job.task.done() and not job.task.cancelled():
        try:
            job.task.result()
        except loopkit.PipelineError as error:
            raise HTTPException(422, error.problems) from None
