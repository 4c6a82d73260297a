"""The loop over hours, days, weeks or months."""

from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Literal

import loopkit
from loopkit import ActionError, Iteration

_Unit = Literal["hour", "day", "week", "month"]
_HOUR = timedelta(hours=1)


@loopkit.loop_action("loop.dates", defaults={"on_error": "finish"})
async def loop_dates(
    ctx: loopkit.Context,
    start: Any,
    end: Any = None,
    unit: _Unit = "day",
    step: int = 1,
    zone: str = "UTC",
) -> loopkit.Source:
    """Run once for each period of `step` units, from the one that holds `start`, in `zone`.

    The last holds `end`; by default it is the last that had ended when the run started. The item
    is a period's first date, or its datetime for hours. The variables `period_start` and
    `period_end` bound it, the end excluded. A week starts on Monday.
    """
    if step < 1:
        raise ActionError(f"step must be 1 or more, not {step}.", retry=False)
    clock, twin = _zone(zone), _zone(zone)
    first = _moment("start", start, clock, is_end=False)
    last = _moment("end", end, clock, is_end=True) if end is not None else ctx.started
    if end is not None and last.timestamp() < first.timestamp():
        raise ActionError(f"end ({end}) is before start ({start}).", retry=False)
    ended = _units_between(first, last.astimezone(clock), unit)
    units = ended + 1 if end is not None else max(ended - ended % step, 0)
    if _bound(first, unit, 0) <= ctx.started < _bound(first, unit, units):
        ctx.warn_once(
            f"end ({end}) takes in a period that has not ended, so what is made for it may lack "
            "data. To stop at the last one that has, leave out end."
        )

    def period(number: int) -> Iteration:
        begins, ends = (_bound(first, unit, min(n, units)) for n in (number, number + step))
        # Python compares and subtracts by the wall clock if both sides have the very same zone.
        bounds = {"period_start": begins.astimezone(clock), "period_end": ends.astimezone(twin)}
        return Iteration(begins if unit == "hour" else begins.date(), bounds)

    return loopkit.Source(map(period, starts := range(0, units, step)), total=len(starts))


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return UTC if name == "UTC" else ZoneInfo.no_cache(name)
    except (KeyError, ValueError, OSError):
        raise ActionError(
            f"the zone '{name}' is unknown. Name one such as Europe/Paris.", retry=False
        ) from None


def _moment(param: str, value: Any, clock: tzinfo, is_end: bool) -> datetime:
    """An end takes in all of a date, and both of the hours that have one name in autumn."""
    try:
        moment = loopkit.convert(value, datetime)
    except ValueError as error:
        relative = "For a day that moves, write {{ run.today | add_days(-1) }}."
        raise ActionError(f"{param}: '{value}' {error}. {relative}", retry=False) from None
    if is_end and moment.time() == time() and ":" not in str(value):
        moment = datetime.combine(moment, time.max)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=clock, fold=is_end)
    return moment.astimezone(UTC).astimezone(clock)


def _units_between(first: datetime, last: datetime, unit: _Unit) -> int:
    if unit == "hour":
        return (last.astimezone(UTC) - _bound(first, unit, 0)) // _HOUR
    if unit == "month":
        return (last.year - first.year) * 12 + last.month - first.month
    return (last.date() - _bound(first, unit, 0).date()).days // (7 if unit == "week" else 1)


def _bound(first: datetime, unit: _Unit, units: int) -> datetime:
    """Return the start of the unit that is so many after that of `first`, at a fixed offset."""
    if unit == "hour":
        moment = first.replace(minute=0, second=0, microsecond=0).astimezone(UTC) + units * _HOUR
    elif unit == "month":
        years, month = divmod(first.month - 1 + units, 12)
        moment = datetime(first.year + years, month + 1, 1, tzinfo=first.tzinfo)
    else:
        days = 7 * units - first.weekday() if unit == "week" else units
        moment = datetime.combine(first.date() + timedelta(days), time(), first.tzinfo)
    local = moment.astimezone(UTC).astimezone(first.tzinfo)
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()), fold=0)
