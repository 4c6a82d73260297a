import asyncio
from datetime import date

import pytest
from loopkit_windows import windows

import loopkit
import loopkit.testing


def call(**params):
    return asyncio.run(loopkit.testing.call(windows, **params))


def test_windows_cover_each_day_once_and_the_last_is_shorter():
    assert call(first="2024-02-26", last="2024-03-01", days=4) == [
        {"start": date(2024, 2, 26), "end": date(2024, 2, 29)},
        {"start": date(2024, 3, 1), "end": date(2024, 3, 1)},
    ]


@pytest.mark.parametrize(
    ("params", "cause"), [({"last": "2024-01-01"}, "before first"), ({"days": 0}, "1 or more")]
)
def test_an_impossible_range_fails_for_good(params, cause):
    with pytest.raises(loopkit.ActionError, match=cause) as caught:
        call(**{"first": "2024-02-01", "last": "2024-03-01", **params})
    assert not caught.value.retry


def test_a_param_that_is_no_date_is_refused():
    with pytest.raises(loopkit.PipelineError, match="first"):
        call(first="soon", last="2024-03-01")
