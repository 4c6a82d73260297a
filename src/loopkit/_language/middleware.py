"""What a plugin can put round each call of an action or a step."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs


@attrs.frozen
class Attempt:
    """One call of an action or a step, as middleware sees it."""

    #: The id of the run, or the child, that makes the call.
    run_id: str
    #: Leads from the top-level run to the step or the item, as an event's does.
    path: str
    step: str
    #: The action's name, or `module:name` for a function that is marked as a step.
    action: str
    #: From 1, as `ctx.attempt`.
    number: int
    _mask: Callable[[str], str] = attrs.field(repr=False, eq=False)

    def mask(self, text: str) -> str:
        """Return the text with `***` for each secret. An exception may hold some."""
        return self._mask(text)


CallNext = Callable[[Attempt], Awaitable[Any]]
Middleware = Callable[[Attempt, CallNext], Awaitable[Any]]
