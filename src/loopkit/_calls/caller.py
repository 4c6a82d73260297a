"""The call of an action or a step that the running code is part of."""

import os
from contextvars import ContextVar
from typing import Any

import attrs


@attrs.define(eq=False, repr=False)
class Caller:
    attempt: Any
    #: Takes its calls of functions that are marked as steps. It is made at the first of them.
    steps: Any = None
    #: A task or a thread that it has started may outlive it.
    has_returned: bool = False
    has_failed: bool = False


CALLER: ContextVar[Caller | None] = ContextVar("the call around", default=None)
# A forked process has no event loop that could serve its steps.
os.register_at_fork(after_in_child=lambda: CALLER.set(None))
