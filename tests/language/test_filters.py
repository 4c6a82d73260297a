"""The filters for lists, mappings, patterns and paths."""

import hashlib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("[1, [2, ['ab', none]], {'a': [1]}] | flatten", [1, 2, "ab", None, {"a": [1]}]),
        ("[1, [2, [3]]] | flatten(1)", [1, 2, [3]]),
        ("{'a': {'x': 1}} | combine({'a': {'y': 2}}, {'b': 3})", {"a": {"y": 2}, "b": 3}),
        ("[{'a': {'x': 1}}, {'a': {'y': 2}}] | combine(recursive=true)", {"a": {"x": 1, "y": 2}}),
        (r"'no 12-34' | regex_search('\\d+')", "12"),
        (r"'no' | regex_search('\\d+')", None),
        (r"'12-34' | regex_search('(\\d+)-(?P<b>\\d+)', '\\1', 'b', 2)", ["12", "34", "34"]),
        (r"'Ab' | regex_search('^a', ignorecase=true)", "A"),
        (r"'a-b a-b' | regex_replace('(a)-(b)', '\\2\\1', count=1)", "ba a-b"),
        (r"'a-b ca-b' | regex_replace('\b(a)-(b)', '\2\1')", "ba ca-b"),
        (r"'a\x01b' | regex_replace('\x01', ',')", "a,b"),
        ("'é' | hash", hashlib.sha256("é".encode()).hexdigest()),
        ("12 | hash('md5')", hashlib.md5(b"12").hexdigest()),
        ("{'a': 1, 'b': 2} | hash == {'b': 2, 'a': 1} | hash", True),
        ("'é:1' | b64encode", "w6k6MQ=="),
        ("['a/b.c', 'b', 'a/b/', '/', '/b'] | map('basename')", ["b.c", "b", "b", "/", "b"]),
        ("['./a/b.c', 'b', 'a/b/', '/', '/b'] | map('dirname')", ["./a", ".", "a", "/", "/"]),
        ("'2025-01-31' | add_hours(25.5)", datetime(2025, 2, 1, 1, 30)),
    ],
)
async def test_a_filter_gives(evaluate, written, value):
    assert await evaluate(f"{{{{ {written} }}}}") == value


async def test_hours_are_added_across_a_change_of_the_clocks(evaluate):
    before = datetime(2025, 3, 30, 1, tzinfo=ZoneInfo("Europe/Paris"))
    assert await evaluate("at {{ t | add_hours(2) }}", t=before) == "at 2025-03-30T04:00:00+02:00"


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("'ab' | flatten", "takes a list, not text"),
        ("{} | combine(1)", "takes mappings"),
        ("'a' | regex_search('(')", "is not a regular expression"),
        ("'a' | regex_search('a', 1)", "has no group"),
        (r"'a' | regex_replace('a', '\\3')", "cannot be the replacement"),
        ("'a' | hash('sha265')", "Did you mean 'sha256'"),
        ("[1] | flat | list", "takes the results of a loop"),
        *(
            (f"nope | {name}", "unknown name 'nope'")
            for name in (
                "hash",
                "basename",
                "b64encode",
                "flatten",
                "combine",
                "regex_replace('a')",
            )
        ),
    ],
)
async def test_a_filter_fails_with_its_cause(evaluate, written, cause):
    assert cause in await evaluate(f"{{{{ {written} }}}}")


async def test_a_wrong_argument_names_the_filter(project):
    result = await project.run("output: \"{{ '1' | from_json(default=0) }}\"")
    assert "from_json() got an unexpected keyword argument 'default'" in result.error
