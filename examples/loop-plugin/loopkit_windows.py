"""A loop for sources that give only so many days at a time."""

from datetime import date, timedelta

import loopkit


@loopkit.loop_action("loop.windows", defaults={"as": "window", "on_error": "finish"})
def windows(first: date, last: date, days: int = 7) -> list[dict[str, date]]:
    """Run once for each window of `days` days from `first` to `last`, both included.

    A window has a `start` and an `end`. The last one may be shorter.
    """
    if days < 1:
        raise loopkit.ActionError(f"days must be 1 or more, not {days}.", retry=False)
    if last < first:
        raise loopkit.ActionError(f"last ({last}) is before first ({first}).", retry=False)
    span = (last - first).days
    return [
        {"start": first + timedelta(day), "end": first + timedelta(min(day + days - 1, span))}
        for day in range(0, span + 1, days)
    ]
