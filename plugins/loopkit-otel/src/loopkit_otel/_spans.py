"""Makes the spans. Each is current while its work goes on, and so the parent of all within it."""

import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from opentelemetry import context, trace

import loopkit


class _Run(NamedTuple):
    id: str
    tracer: trace.Tracer
    span: trace.Span
    token: Any
    outer: "_Run | None"


# Not a mapping by id, since two runtimes may each have a run of the same id.
_RUN: ContextVar[_Run | None] = ContextVar("the traced run", default=None)


def start_run(event: loopkit.RunStarted) -> None:
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return
    attributes = {
        "loopkit.run_id": event.run_id,
        "loopkit.path": event.path,
        "loopkit.pipeline": event.pipeline,
        **{f"loopkit.label.{name}": value for name, value in event.labels.items()},
    }
    tracer = provider.get_tracer("loopkit_otel")
    span = tracer.start_span(f"run {event.pipeline}", attributes=attributes)
    token = context.attach(trace.set_span_in_context(span))
    _RUN.set(_Run(event.run_id, tracer, span, token, _RUN.get()))


def end_run(event: loopkit.RunFinished) -> None:
    # The garbage collector ends an abandoned child in whichever context is current.
    if (run := _RUN.get()) is None or run.id != event.run_id:
        return
    _RUN.set(run.outer)
    context.detach(run.token)
    run.span.set_attribute("loopkit.status", event.status)
    if event.status == "failure":
        _fail(run.span, event.error or "", {})
    run.span.end()


async def trace_attempt(
    attempt: loopkit.Attempt, call_next: Callable[[loopkit.Attempt], Awaitable[Any]]
) -> Any:
    if (run := _RUN.get()) is None:
        return await call_next(attempt)
    attributes: dict[str, str | int] = {
        "loopkit.run_id": attempt.run_id,
        "loopkit.path": attempt.path,
        "loopkit.step": attempt.step,
        "loopkit.action": attempt.action,
        "loopkit.attempt": attempt.number,
    }
    # Not `start_as_current_span`, whose record of an exception would hold its secrets.
    span = run.tracer.start_span(f"attempt {attempt.step}", attributes=attributes)
    token, status = context.attach(trace.set_span_in_context(span)), "stopped"
    try:
        result, status = await call_next(attempt), "success"
        return result
    except (Exception, SystemExit) as error:
        status = "failure"
        if span.is_recording():
            _record(span, error, attempt.mask)
        raise
    finally:
        # The garbage collector closes an abandoned attempt in a context that is not the token's.
        if trace.get_current_span() is span:
            context.detach(token)
        span.set_attribute("loopkit.status", status)
        span.end()


def _record(span: trace.Span, error: BaseException, mask: Callable[[str], str]) -> None:
    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    stack = mask("".join(traceback.format_exception(error)))
    span.set_attribute("error.type", kind)
    _fail(span, mask(str(error)), {"exception.type": kind, "exception.stacktrace": stack})


def _fail(span: trace.Span, message: str, details: dict[str, str]) -> None:
    span.set_status(trace.Status(trace.StatusCode.ERROR, message))
    span.add_event("exception", {"exception.message": message, **details})
