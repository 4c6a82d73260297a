"""OpenTelemetry spans for runs and attempts.

Every start of loopkit imports this module, so it leaves OpenTelemetry for the application to load.
"""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

import loopkit

_TRACE_API = "opentelemetry.trace"


@loopkit.hookimpl
def loopkit_listeners() -> dict[type[loopkit.Event], Callable[[Any], None]] | None:
    if _TRACE_API not in sys.modules:
        return None
    from loopkit_otel._spans import end_run, start_run

    return {loopkit.RunStarted: start_run, loopkit.RunFinished: end_run}


@loopkit.hookimpl
def loopkit_middleware() -> Callable[..., Awaitable[Any]] | None:
    if _TRACE_API not in sys.modules:
        return None
    from loopkit_otel._spans import trace_attempt

    return trace_attempt
