"""A web service that starts, watches, cancels and resumes the pipelines in `pipelines/`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

import loopkit

HERE = Path(__file__).parent
PIPELINES = HERE / "pipelines"
CODES = {loopkit.NotFoundError: 404, loopkit.BusyError: 409, loopkit.InvalidError: 422}

runtime = loopkit.Runtime(PIPELINES, state_dir=HERE / ".loopkit", grace=25)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        await runtime.recover()
        yield


app = FastAPI(title="Pipelines", lifespan=lifespan)


@app.exception_handler(loopkit.PipelineError)
async def refuse(_: Request, error: loopkit.PipelineError) -> JSONResponse:
    return JSONResponse({"detail": error.problems}, CODES.get(type(error), 500))


async def find(run_id: str) -> loopkit.RunHandle:
    return runtime.handle(run_id)


Run = Annotated[loopkit.RunHandle, Depends(find)]


@app.post("/pipelines/{name}", status_code=202)
async def start(name: str, tenant: str, variables: dict[str, Any] | None = None) -> dict[str, str]:
    # `runtime.start` also takes a path, which a client must not choose.
    if name not in [file.stem for file in PIPELINES.glob("*.yaml")]:
        raise loopkit.NotFoundError(f"there is no pipeline '{name}'.")
    run = await runtime.start(name, vars=variables, labels={"tenant": tenant})
    return {"id": run.id}


@app.get("/runs")
async def runs(tenant: str) -> list[dict[str, str]]:
    found = await runtime.runs(labels={"tenant": tenant}, limit=100)
    return [{"id": it.id, "pipeline": it.pipeline, "status": it.status} for it in found]


@app.get("/runs/{run_id}")
async def watch(run: Run) -> dict[str, Any]:
    now = await runtime.result(run.id)
    return {"status": now.status, "output": now.output, "error": now.error, "loop": run.progress}


@app.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def events(run: Run) -> AsyncIterator[ServerSentEvent]:
    async for event in run.events():
        yield ServerSentEvent(event=type(event).__name__, data=event)


@app.post("/runs/{run_id}/cancel")
async def cancel(run: Run) -> dict[str, str]:
    return {"status": (await run.cancel()).status}


@app.post("/runs/{run_id}/resume", status_code=202)
async def resume(run: Run) -> dict[str, str]:
    await runtime.start(run_id=run.id)
    return {"id": run.id}
