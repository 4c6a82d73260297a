"""The executor against a plain sequential model of it."""

import gc
import math
import warnings
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

ITEMS = st.lists(
    st.fixed_dictionaries(
        {
            "fails": st.sampled_from([0, 0, 0, 1, 2, 9]),
            "seconds": st.sampled_from([0, 1, 3, 7]),
            "wanted": st.sampled_from([True, True, True, False]),
        }
    ),
    max_size=12,
)
KEYS = st.fixed_dictionaries(
    {
        "retries": st.integers(0, 2),
        "on_error": st.sampled_from(["stop", "finish", "ignore"]),
        "tolerate": st.sampled_from([0, 0, 1, 3, "25%", "50%"]),
        "parallel": st.sampled_from([1, 1, 2, 5]),
        "timeout": st.sampled_from([None, 5]),
        "rate": st.sampled_from([None, "2/s", "20/m"]),
        "pause": st.sampled_from([0, 2]),
    }
)


def outcome(item, keys):
    if not item["wanted"]:
        return "skipped", 0
    times_out = keys["timeout"] and item["seconds"] > keys["timeout"]
    if times_out or item["fails"] > keys["retries"]:
        return "failure", keys["retries"] + 1
    return "success", item["fails"] + 1


def is_beyond_allowance(rows, total, tolerate):
    statuses = [status for status, _ in rows]
    if isinstance(tolerate, str):
        tolerate = math.floor(int(tolerate[:-1]) * (total - statuses.count("skipped")) / 100)
    return statuses.count("failure") > tolerate


def model(items, keys):
    rows = []
    for item in items:
        rows.append(outcome(item, keys))
        if keys["on_error"] == "stop" and is_beyond_allowance(rows, len(items), keys["tolerate"]):
            break
    return rows, is_beyond_allowance(rows, len(items), keys["tolerate"])


@pytest.fixture(autouse=True)
def _without_the_garbage_of_other_tests():
    with warnings.catch_warnings(action="ignore"):
        gc.collect()


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(items=ITEMS, keys=KEYS)
async def test_rows_and_counts_agree_with_the_model(project, probe, items, keys):
    probe.__init__()
    params = {"fails__ref": "item.fails", "seconds__ref": "item.seconds"}
    step = {"name": "l", "action": "probe", "params": params, "loop": items, "where": "item.wanted"}
    async with project.runtime() as runtime:
        result = await runtime.run({"steps": [step | keys]})
    found = result.steps["l"]
    rows = [(row["status"], row["attempts"]) for row in found.data]
    expected, fails = model(items, keys)

    if keys["parallel"] == 1 or keys["on_error"] != "stop" or not fails:
        assert rows == expected
    # Which items a parallel loop reaches before it stops is a matter of timing.
    assert rows == [outcome(items[row["index"] - 1], keys) for row in found.data]
    statuses = [status for status, _ in rows]
    assert found.counts == {
        "total": len(items),
        "started": len(rows) - statuses.count("skipped"),
        "succeeded": statuses.count("success"),
        "failed": statuses.count("failure"),
        "skipped": statuses.count("skipped"),
    }
    assert found.status == ("failure" if fails else "success")
    assert result.status == ("failure" if fails and keys["on_error"] != "ignore" else "success")
    assert len(probe.calls) == sum(attempts for _, attempts in rows)
    assert probe.most <= keys["parallel"]
    least = {None: 0, "2/s": 0.5, "20/m": 3}[keys["rate"]]
    assert all(later - earlier >= least - 1e-5 for earlier, later in pairwise(probe.times))
