"""Run a pipeline once per row, day, tenant or number, and resume after any crash."""

from loopkit._language.actions import Iteration, Source, StepCheck, action, loop_action
from loopkit._language.errors import ActionError, PipelineError, RunFailed
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import as_text, find_column, is_true
