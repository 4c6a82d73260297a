"""Whether a loop's failures are within its `tolerate`, and its error if they are not."""

import math
from fractions import Fraction

from loopkit._events import Progress
from loopkit._language.errors import ActionError, standing_for
from loopkit._language.policy import Policy


def is_tolerable(progress: Progress, policy: Policy) -> bool:
    """Say whether the failures so far can still be within `tolerate`."""
    most = policy.tolerate
    if isinstance(most, Fraction):
        if progress.total is None:
            return True
        most = math.floor(most * (progress.total - progress.skipped))
    return progress.failed <= most


def loop_failure(progress: Progress, policy: Policy, first: ActionError) -> ActionError:
    more = f"{progress.failed:,} of {progress.started:,} items failed"
    more += ", which is more than tolerate allows" if policy.tolerate else ""
    if (untried := (progress.total or 0) - progress.started - progress.skipped) > 0:
        more += f", and {untried:,} were not tried"
    more += ". First, "
    message = f"{more if progress.failed > 1 else ''}{first}"
    return standing_for(first, ActionError(message, first.retry))
