"""Run something once per row, file, day or tenant, and resume after any crash."""

from loopkit._loading import without_collections as _without_collections

with _without_collections():
    from loopkit._blocking.map import map
    from loopkit._blocking.run import run
    from loopkit._calls.context import Context
    from loopkit._concurrency.channel import Row
    from loopkit._concurrency.threads import to_thread
    from loopkit._events import (
        Event,
        IterationFinished,
        Logged,
        LoopStarted,
        Progress,
        RunFinished,
        RunStarted,
        StepFinished,
        StepStarted,
    )
    from loopkit._language.actions import Iteration, Source, StepCheck, action, loop_action
    from loopkit._language.coerce import convert, exact_number
    from loopkit._language.errors import (
        ActionError,
        BusyError,
        InvalidError,
        NotFoundError,
        PipelineError,
        RunFailed,
        suggest,
    )
    from loopkit._language.formats import Format, Formats, TableFile
    from loopkit._language.middleware import Attempt
    from loopkit._language.table import Table
    from loopkit._language.template import Template
    from loopkit._language.values import as_text, find_column, is_true
    from loopkit._plugins.registry import hookimpl
    from loopkit._remote.worker import Worker
    from loopkit._runtime.handle import RunHandle
    from loopkit._runtime.relay import StepRelay
    from loopkit._runtime.runtime import Runtime
    from loopkit._runtime.step import step
    from loopkit._store.history import RunInfo, RunResult, StepResult
    from loopkit._store.output_file import OutputFile

__all__ = [
    "ActionError",
    "Attempt",
    "BusyError",
    "Context",
    "Event",
    "Format",
    "Formats",
    "InvalidError",
    "Iteration",
    "IterationFinished",
    "Logged",
    "LoopStarted",
    "NotFoundError",
    "OutputFile",
    "PipelineError",
    "Progress",
    "Row",
    "RunFailed",
    "RunFinished",
    "RunHandle",
    "RunInfo",
    "RunResult",
    "RunStarted",
    "Runtime",
    "Source",
    "StepCheck",
    "StepFinished",
    "StepRelay",
    "StepResult",
    "StepStarted",
    "Table",
    "TableFile",
    "Template",
    "Worker",
    "action",
    "as_text",
    "convert",
    "exact_number",
    "find_column",
    "hookimpl",
    "is_true",
    "loop_action",
    "map",
    "run",
    "step",
    "suggest",
    "to_thread",
]
