"""Run a pipeline once per row, day, tenant or number, and resume after any crash."""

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
from loopkit._kernel.context import Context
from loopkit._language.actions import Iteration, Source, StepCheck, action, loop_action
from loopkit._language.coerce import convert, exact_number
from loopkit._language.errors import ActionError, PipelineError, RunFailed, suggest
from loopkit._language.formats import Format, Formats, TableFile
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text, find_column, is_true
from loopkit._plugins.registry import hookimpl
from loopkit._remote.worker import Worker
from loopkit._runtime.runtime import Runtime, run
from loopkit._store.history import RunInfo, RunResult, StepResult
from loopkit._store.output_file import OutputFile

__all__ = [
    "ActionError",
    "Context",
    "Event",
    "Format",
    "Formats",
    "Iteration",
    "IterationFinished",
    "Logged",
    "LoopStarted",
    "OutputFile",
    "PipelineError",
    "Progress",
    "RunFailed",
    "RunFinished",
    "RunInfo",
    "RunResult",
    "RunStarted",
    "Runtime",
    "Source",
    "StepCheck",
    "StepFinished",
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
    "run",
    "suggest",
    "to_thread",
]
