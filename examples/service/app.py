"""A web service that translates its tenants' batches of texts through one paid API."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import httpx
from fastapi import Body, Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import loopkit

API_URL = os.environ.get("API_URL", "http://127.0.0.1:8752")
CALLS_AT_ONCE = 4
CODES = {loopkit.NotFoundError: 404, loopkit.BusyError: 409, loopkit.InvalidError: 422}


def connect() -> httpx.AsyncClient:
    return httpx.AsyncClient(base_url=API_URL, timeout=20)


async def translate(text: str, ctx: loopkit.Context) -> str:
    client = await ctx.resource(connect, scope="runtime")
    # A call that is in flight at a crash is made again, and the key lets the API see that.
    headers = {"Idempotency-Key": ctx.idempotency_key}
    response = await client.post("/translate", content=text, headers=headers)
    if response.status_code == 429:
        wait = response.headers.get("Retry-After")
        raise loopkit.ActionError(response.text, throttled=True, retry_after=wait)
    if response.is_error:
        raise loopkit.ActionError(response.text, retry=response.is_server_error)
    return response.text


def log(event: loopkit.Logged) -> None:
    level = getattr(logging, event.level.upper())
    logging.getLogger("batches").log(level, "%s: %s", event.run_id, event.message)


logging.basicConfig()
logging.getLogger("batches").setLevel(logging.INFO)

tracing = TracerProvider()
exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
tracing.add_span_processor(BatchSpanProcessor(exporter))
trace.set_tracer_provider(tracing)

runtime = loopkit.Runtime(
    state_dir=Path(__file__).parent / ".loopkit",
    limits={"api": {"parallel": CALLS_AT_ONCE}},
    grace=25,
    on_event={loopkit.Logged: log},
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with runtime:
        await runtime.recover(functions=[translate])
        yield
    # After SIGTERM, uvicorn runs no exit handlers, so the last spans would be lost.
    tracing.shutdown()


app = FastAPI(title="Batches", lifespan=lifespan)


@app.exception_handler(loopkit.PipelineError)
async def refuse(_: Request, error: loopkit.PipelineError) -> JSONResponse:
    return JSONResponse({"detail": error.problems}, CODES.get(type(error), 500))


async def find(run_id: str) -> loopkit.RunHandle:
    return runtime.handle(run_id)


Run = Annotated[loopkit.RunHandle, Depends(find)]


@app.post("/batches", status_code=202)
async def start(tenant: str, texts: Annotated[list[str], Body(max_length=10_000)]) -> dict:
    run = await runtime.start(
        translate,
        items=texts,
        labels={"tenant": tenant},
        # A limit only holds calls back. Without `parallel`, a batch makes one at a time.
        parallel=CALLS_AT_ONCE,
        limit="api",
        retries=3,
        on_error="finish",
    )
    return {"id": run.id}


@app.get("/batches")
async def batches(tenant: str) -> list[dict[str, str]]:
    found = await runtime.runs(labels={"tenant": tenant}, limit=100)
    return [{"id": run.id, "status": run.status} for run in found]


@app.get("/batches/{run_id}")
async def look_up(run: Run) -> dict[str, Any]:
    now = await runtime.result(run.id)
    rows = now.steps["map"].data if "map" in now.steps else None
    results = [{key: row[key] for key in ("item", "output", "error")} for row in rows or ()]
    return {"status": now.status, "progress": run.progress, "results": results}


@app.get("/batches/{run_id}/progress", response_class=EventSourceResponse)
async def follow(run: Run) -> AsyncIterator[ServerSentEvent]:
    async for event in run.events():
        if isinstance(event, loopkit.LoopStarted | loopkit.IterationFinished):
            yield ServerSentEvent(event="progress", data=run.progress)
        elif isinstance(event, loopkit.RunFinished):
            yield ServerSentEvent(event="end", data={"status": event.status})


@app.post("/batches/{run_id}/cancel")
async def cancel(run: Run) -> dict[str, str]:
    return {"status": (await run.cancel()).status}


@app.post("/batches/{run_id}/resume", status_code=202)
async def resume(run: Run) -> dict[str, str]:
    await runtime.start(translate, run_id=run.id)
    return {"id": run.id}
