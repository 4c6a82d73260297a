from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopkit import ActionError
from loopkit._builtin.loops.dates import loop_dates

PARIS = {"zone": "Europe/Paris"}


async def periods(now="2030-01-01T00:00Z", **params):
    ctx = type("Context", (), {"started": datetime.fromisoformat(now)})
    source = await loop_dates(ctx, **params)
    found = [(it.item, it.vars["period_start"], it.vars["period_end"]) for it in source.items]
    assert len(found) == source.total
    return found


@pytest.mark.parametrize(
    ("params", "items", "end"),
    [
        (
            {"start": "2024-02-28", "end": "1 March 2024"},
            "2024-02-28 2024-02-29 2024-03-01",
            "2024-03-02",
        ),
        (
            {"start": "2023-12-31", "end": "2024-02-29", "unit": "month"},
            "2023-12-01 2024-01-01 2024-02-01",
            "2024-03-01",
        ),
        (
            {"start": "2021-01-03", "end": "2021-01-04", "unit": "week"},
            "2020-12-28 2021-01-04",
            "2021-01-11",
        ),
        ({"start": "2025-01-01", "end": "2025-01-05", "unit": "week"}, "2024-12-30", "2025-01-06"),
        (
            {"start": "2025-01-01", "end": "2025-01-10", "step": 7},
            "2025-01-01 2025-01-08",
            "2025-01-11",
        ),
        ({"start": "2024-12-31T23:30Z", "end": "2025-01-01", **PARIS}, "2025-01-01", "2025-01-02"),
        ({"start": "2029-12-30"}, "2029-12-30 2029-12-31", "2030-01-01"),
        ({"start": "2029-12-30", "zone": "America/Lima"}, "2029-12-30", "2029-12-31"),
        (
            {"start": "2029-08-15", "unit": "month", "step": 2},
            "2029-08-01 2029-10-01",
            "2029-12-01",
        ),
    ],
)
async def test_the_periods(params, items, end):
    found = await periods(**params)
    assert (" ".join(str(it[0]) for it in found), str(found[-1][2].date())) == (items, end)


@pytest.mark.parametrize(
    ("day", "zone", "hours"),
    [
        ("2025-03-30", "Europe/Paris", 23),
        ("2025-10-26", "Europe/Paris", 25),
        ("2025-09-07", "America/Santiago", 23),  # It has no midnight.
        ("2025-04-05", "America/Santiago", 25),
        ("2025-11-02", "America/Havana", 25),  # It has two.
        ("2025-06-01", "Asia/Kathmandu", 24),
    ],
)
async def test_a_day_has_the_hours_of_its_zone(day, zone, hours):
    [(item, begins, ends)] = await periods(start=day, end=day, zone=zone)
    assert (item, ends - begins) == (date.fromisoformat(day), timedelta(hours=hours))
    each = await periods(start=day, end=day, zone=zone, unit="hour")
    assert len({it[0] for it in each}) == hours
    assert (str(each[0][1]), str(each[-1][2])) == (str(begins), str(ends))
    assert begins.tzinfo.key == ends.tzinfo.key == zone


@given(
    st.datetimes(datetime(2020, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)),
    st.integers(0, 2000),
    st.sampled_from(["hour", "day", "week", "month"]),
    st.integers(1, 5),
    st.sampled_from(["UTC", "Europe/Paris", "America/Santiago", "Asia/Kolkata"]),
)
async def test_periods_cover_their_span_without_a_gap(start, hours, unit, step, zone):
    end = start + timedelta(hours=hours)
    found = await periods(start=start, end=end, unit=unit, step=step, zone=zone)
    found = [(item, *(it.astimezone(UTC) for it in bounds)) for item, *bounds in found]
    assert found[0][1] <= start < found[0][2] and found[-1][1] <= end < found[-1][2]
    assert all(one[2] == other[1] for one, other in pairwise(found))


async def test_no_period_has_ended_yet():
    assert await periods(now="2030-01-01T10:59Z", start="2030-01-01T10:00", unit="hour") == []


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"start": "03/04/2025"}, "could be 2025-03-04 or 2025-04-03"),
        ({"start": "2025-01-02", "end": "2025-01-01"}, "is before start"),
        ({"start": "2025-01-02", "step": 0}, "1 or more"),
        ({"start": "2025-01-02", "zone": "Paris"}, "the zone 'Paris' is unknown"),
    ],
)
async def test_what_is_unclear_is_refused(params, cause):
    with pytest.raises(ActionError, match=cause):
        await periods(**params)


async def test_a_resume_knows_the_two_hours_of_one_name_apart(project, probe):
    probe.failing = {"2025-10-26 02:00:00+01:00"}
    await project.run("""
        steps:
          - action: loop.dates
            params: {start: 2025-10-26 01:00, end: 2025-10-26 02:00, unit: hour, zone: Europe/Paris}
            steps: [{action: probe, params: {value__ref: period_start}}]
    """)
    assert len(probe.take()) == 3
    probe.failing = set()
    assert (await project.resume()).status == "success"
    assert [*map(str, probe.take())] == ["2025-10-26 02:00:00+01:00"]


@pytest.mark.parametrize(
    ("first", "last", "warns"), [(-2, -1, False), (-2, 0, True), (2, 3, False)]
)
async def test_an_end_that_takes_in_the_period_under_way_draws_a_warning(
    project, first, last, warns
):
    start, end = (f"{{{{ run.started | add_days({it}) }}}}" for it in (first, last))
    params = f"{{start: '{start}', end: '{end}'}}"
    await project.run(f"steps: [{{action: loop.dates, params: {params}, steps: []}}]")
    assert ["has not ended" in it for it in project.warnings] == [True] * warns
