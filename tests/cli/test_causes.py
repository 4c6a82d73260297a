"""Which failures count as one cause, in the terminal and on the page."""

import pytest

from loopkit._display.causes import Causes

PROSE = "it was a long day and there is much to say of it"
PYTHON = """Traceback (most recent call last):
  File "job.py", line {}, in <module>
    {}()
    ^^^^
{}"""


def grouped(errors, items=("acme", "big-shop")):
    causes = Causes()
    for error, item in zip(errors, items, strict=True):
        causes.add(error, "", lambda item=item: item)
    return {cause.message: cause.count for cause in causes.commonest(10)}


@pytest.mark.parametrize(
    ("errors", "cause"),
    [
        (["order 17 is late", "order 4a is late"], "order … is late"),
        (["no file 'a b'", 'no file "c"'], "no file …"),
        (["host 10.0.0.1 is down", "host 10.0.0.22 is down"], "host … is down"),
        (["acme has no plan", "big-shop has no plan"], "… has no plan"),
        (["ACME has no plan", "Big_Shop has no plan"], "… has no plan"),
        (["GET /acme answered 404", "GET /Z%C3%BCrich answered 404"], "GET /… answered 404"),
        (["timed out after 30 s"] * 2, "timed out after 30 s"),
        (["item 3 of 'a': full", "2 of 9 items failed. First, item 1 of 'b': full"], "full"),
        (
            [PYTHON.format(1, "a", "KeyError: 7"), PYTHON.format(2, "b", "KeyError: 8")],
            "KeyError: …",
        ),
        (["Error: no\n    at a (a.js:1)", "Error: no\n    at b (b.js:2)\n    at c"], "Error: no"),
        ([f"error '404 Not Found' for '/{n}'" for n in "ab"], "error 404 Not Found for …"),
    ],
)
def test_values_and_an_items_words_make_no_difference(errors, cause):
    assert grouped(errors) == {cause: 2}


@pytest.mark.parametrize(
    "wording",
    [
        "the command ended with exit code {}.",
        "Command 'x' returned non-zero exit status {}.",
        "GET /x answered {}",
        "HTTP Error {}: sorry",
        "HTTP/1.1 {}",
        "Error code: {} - sorry",
        "failed with status_code={}",
        "{} Client Error: sorry",
        "ClientResponseError: {}, message='sorry'",
        "curl: (22) The requested URL returned error: {}",
        "[Errno {}] sorry",
        "API returned {}",
        "<Response [{}]>",
        "server responded with {}",
        "request failed ({})",
        "{{'code': {}}}",
        "{}",
    ],
)
def test_a_code_always_makes_one_even_if_the_item_has_it(wording):
    assert len(grouped([wording.format(code) for code in (404, 503)], ["404", "503"])) == 2


@pytest.mark.parametrize(
    ("errors", "items", "count"),
    [
        (["KeyError: bad", "OSError: bad"], ["KeyError", "OSError"], 2),
        (["acme", "big-shop"], ["acme", "big-shop"], 2),
        (["the disk is full", "the disk is gone"], ["acme", "big-shop"], 2),
        (["sorry, code 7", "sorry, code 8"], ["acme", "big-shop"], 2),
        (["sorry, status 1062", "sorry, status 1213"], ["acme", "big-shop"], 2),
        (["no rate for code 7", "no rate for code 8"], ["7", "8"], 1),
        (["acme: the plan is gone", "beta: the plan is gone"], ["acme the best", "beta is it"], 1),
        (["KeyError: acme", "KeyError: beta"], ["acme", "beta"], 1),
        (["OSError: not found", "OSError: denied"], [f"{PROSE} not found", f"{PROSE} denied"], 2),
        ([f"bad: {PROSE} a", f"bad: {PROSE} b c"], [f"{PROSE} a", f"{PROSE} b c"], 1),
        (['{"error": "slow down", "id": "a"}', '{"error": "bad key", "id": "b"}'], ["", ""], 2),
        (['{"error": "slow down", "id": "a"}', '{"error": "slow down", "id": "b"}'], ["", ""], 1),
        (["客户北京不存在", "客户上海不存在"], ["北京", "上海"], 1),
    ],
)
def test_what_else_an_item_holds_neither_splits_nor_merges_causes(errors, items, count):
    assert len(grouped(errors, items)) == count
