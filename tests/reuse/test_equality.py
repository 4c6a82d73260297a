"""Two calls are equal only if nothing can tell them apart, and then in every process."""

import collections
import dataclasses
import enum
import itertools
import os
import pickle
import subprocess
import sys
import textwrap
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import ModuleType
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopkit import Table, Template
from loopkit._store.code import code_fingerprint
from loopkit._store.exact import Incomparable, Speller

# Few values, so that two that are drawn are often alike, or nearly so.
LEAVES = st.sampled_from(
    [
        *(
            0,
            1,
            1.0,
            0.0,
            -0.0,
            True,
            False,
            None,
            "1",
            "",
            "True",
            "None",
            "1,1",
            "'",
            "[1]",
            b"1",
        ),
        *(Decimal(1), Decimal("1.0"), Path("1"), datetime(2024, 1, 1), datetime(2024, 1, 1).date()),
    ]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=2),
        st.lists(inner, max_size=2).map(tuple),
        st.sets(LEAVES, max_size=3),
        st.dictionaries(LEAVES, inner, max_size=3),
    ),
    max_leaves=5,
)


def typed(value):
    """Return what is equal for two values only if they and all their parts have the same types."""
    if isinstance(value, dict):
        return dict, frozenset((typed(key), typed(it)) for key, it in value.items())
    if isinstance(value, list | tuple | set):
        return type(value), (frozenset if isinstance(value, set) else tuple)(map(typed, value))
    return type(value), repr(value)


def backwards(value):
    if isinstance(value, dict):
        return {key: backwards(it) for key, it in reversed(value.items())}
    return type(value)(map(backwards, value)) if isinstance(value, list | tuple | set) else value


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=15, max_size=30))
def test_values_are_spelt_alike_just_if_they_are_alike(values):
    pairs = {(typed(it), Speller().spell(it)) for it in values + backwards(values)}
    assert len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def in_other_processes(program, folder, stdin=b""):
    def run(seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", textwrap.dedent(program)]
        return subprocess.check_output(command, input=stdin, env=env, cwd=folder).decode()

    return {run(seed) for seed in ("1", "2", "3")}


def test_other_hash_seeds_spell_values_alike(tmp_path):
    values = []
    settings(max_examples=200)(given(VALUES)(lambda value: values.append(value)))()
    program = """
        import pickle, sys
        from loopkit._store.exact import Speller
        print(Speller().spell(pickle.load(sys.stdin.buffer)))
    """
    spelt = in_other_processes(program, tmp_path, pickle.dumps(values))
    assert spelt == {Speller().spell(values) + "\n"}


def test_other_hash_seeds_know_code_alike(tmp_path):
    program = """
        import dataclasses, enum, functools, logging, re, threading, attrs, pydantic
        from loopkit._store.code import code_fingerprint
        @attrs.frozen
        class Point:
            x: int
        @dataclasses.dataclass(frozen=True)
        class Line:
            ends: frozenset
        class Colour(enum.Enum):
            RED, BLUE, GREEN = "red", "blue", "green"
        colours = set(Colour)
        class Label(pydantic.BaseModel):
            name: str = pydantic.Field(description="Its name")
        words, lock, log = {"a", "b", "c", "d"}, threading.Lock(), logging.getLogger("x")
        line, word = Line(frozenset([Point(1), Point(2), "e", "f"])), re.compile("a")
        @functools.cache
        def job(text):
            with lock:
                log.info(text in {"x", "y", "z"}, words, line, colours, Label, word, object())
        print(code_fingerprint(job))
    """
    assert len(in_other_processes(program, tmp_path)) == 1


@dataclasses.dataclass
class Metres:
    value: int


@dataclasses.dataclass
class Feet:
    value: int


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def test_an_object_is_told_from_its_look_alikes():
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    numbers = np.zeros(2000)
    values = [
        *(Metres(1), Feet(1), Metres(2), {"value": 1}, collections.OrderedDict(value=1)),
        *(1, enum.IntEnum("A", "X").X, enum.IntEnum("B", "X").X, np.int64(1), np.int32(1)),
        *(Login(password="x").model_construct(password=it) for it in "ab"),
        *(noon, noon.astimezone(ZoneInfo("Europe/London")), pd.Timestamp(noon)),
        *(numbers, numbers.reshape(2, -1), np.insert(numbers[1:], 1000, 1), numbers.tolist()),
        *(pd.DataFrame({"a": [1]}), pd.DataFrame({"a": [1]}, index=[5]), pd.DataFrame({"b": [1]})),
        *(pd.Series([1, "a"]), pd.Series(["1", "a"]), [{"a": 1}], Table(lambda: [{"a": 1}])),
        *(Table(list, columns=[name]) for name in "ab"),
        *(Template(("a b",)), Template((Template.Value("a b"),)), "a b"),
        *(collections.defaultdict(int), collections.defaultdict(list)),
    ]
    assert len({Speller().spell(it) for it in values}) == len(values)


@pytest.mark.parametrize("value", [object(), iter([]), [sys.stdout], 10**5000], ids=range(4))
def test_what_cannot_be_compared_is_said_to_be(value):
    with pytest.raises(Incomparable):
        Speller().spell(value)


TALLY = "class A:\n def g(self): self.n += 1\na = A()"
MODEL = "from typing import *\nfrom pydantic import *\nf = lambda: A\nclass A(BaseModel):\n n: "


def known(source):
    module = sys.modules["notebook"] = ModuleType("notebook")
    try:
        exec(source, vars(module))
        return code_fingerprint(module.f)
    finally:
        del sys.modules["notebook"]


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("def f(a):\n if a:\n  g()\n %sh()\n k()", "", " "),
        ("def f(a):\n for x in a:\n  g()\n %sh()", "", " "),
        ("def f():\n try:\n  g()\n%s", "  h()\n except E: pass", " except E: pass\n else: h()"),
        ("def f(): return g(%s=1)", "top", "bottom"),
        ("def f(%s): return a - b", "a, b", "b, a"),
        ("def f(a=%s): return a", "1", "True"),
        ("def f(*, a=%s): return a", "[1]", "[1.0]"),
        ("def f(a): return [x %s 1 for x in a]", "+", "-"),
        ("def f(a): return f'{a!%s}'", "r", "s"),
        ("config = {'model': %s}\ndef f(): return config['model']", "1", "2"),
        ("def g(): return %s\ntable = {'a': [g]}\ndef f(): return table['a'][0]()", "1", "2"),
        ("def make(n): return lambda: n\nf = make(%s)", "[1]", "[2]"),
        ("import functools\nf = functools.partial(round, ndigits=%s)", "1", "2"),
        ("import argparse\nargs = argparse.Namespace(n=%s)\ndef f(): return args.n", "1", "2"),
        ("import string\nt = string.Template('%s')\ndef f(): return t.substitute()", "a", "b"),
        ("import jinja2\nt = jinja2.Template('%s')\ndef f(): return t.render()", "a", "b"),
        ("import operator\nf = operator.itemgetter(%s)", "0", "1"),
        ("f = '%s {}'.format", "a", "b"),
        ("class A:\n n = %s\nclass B(A): pass\ndef f(): return B().n", "1", "2"),
        ("class A:\n @staticmethod\n def g(): return %s\ndef f(): return A.g()", "1", "2"),
        ("class A:\n @property\n def g(self): return %s\ndef f(): return A().g", "1", "2"),
        ("class A:\n def g(self): return self.n\na = A()\na.n = [%s]\nf = a.g", "1", "2"),
        ("class A:\n def add(self): return %s\na = A()\ndef f(): return a.add()", "1", "2"),
        ("import functools\n@functools.cache\ndef g(): return %s\ndef f(): return g()", "1", "2"),
        ("def g(): '%s'\ndef f(): return g.__doc__", "a", "b"),
        ("def g(): return %s\ndef f(name): return globals()[name]()", "1", "2"),
        ("rules = {%s}\ndef f(): return [*rules]", "1: 0, 2: 0", "2: 0, 1: 0"),
        ("import typing\nL = typing.Literal[%s]\ndef f(): return L", "1", "2"),
        ("class A:\n n = %s\nclass B:\n a: 'list[A]'\ndef f(): return B", "1", "2"),
        ("class A:\n '%s'\ndef f(): return A", "a", "b"),
        ("class A: pass\nclass B(A): n = %s\ndef f(): return A.__subclasses__()", "1", "2"),
        ("import pandas\ns = pandas.Series([%s])\ndef f(n): return s.add(n)", "1", "2"),
        ("p = [%s]\ndef f(q):\n global p\n p = q or p\n return p", "1", "2"),
        (f"{TALLY}\na.n = %s\ndef f(): return a.g(), a.n", "1", "2"),
        (f"{MODEL}Annotated[int, AfterValidator(lambda n: %s)]", "1", "2"),
        (f"{MODEL}list = Field(default_factory=lambda: [%s])", "1", "2"),
        (f"{MODEL}int = %s\nT = TypeAdapter(list[A])\ndef f(): return T", "1", "2"),
        ("from pydantic import *\n@validate_call\ndef f(n: %s): return n", "int", "float"),
        (
            "import functools\nf = functools.singledispatch(id)\nf.register(int, lambda: %s)",
            "1",
            "2",
        ),
        (
            "from jinja2 import *\ne = Environment(loader=DictLoader({1: %s}))\nf = lambda: e",
            "1",
            "2",
        ),
        (
            "import configparser\nc = configparser.ConfigParser({'n': '%s'})\nf = lambda: c",
            "1",
            "2",
        ),
        ("said = ['%s']\ndef f(x):\n said.append(x)\n return ask(said)", "a", "b"),
        (f"{MODEL}%s", "int", "str"),
    ],
)
def test_an_edit_that_can_change_a_result_changes_the_code(source, one, other):
    assert known(source % one) == known(source % one) != known(source % other)


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("def f(a):%s\n return g(a,%s 1)", ("", ""), ("\n 'Its doc.'\n # Why", "\n\n")),
        ("def f(a):\n if a:%sreturn 1\n return 2", " ", "\n  "),
        ("def g(): return %s\ndef f(): return 1", "1", "2"),
        ("calls = %s\ndef f(x): calls.append(x)", "[]", "[1]"),
        ("counts = %s\ndef f(x): counts[x] += 1", "{}", "{1: 1}"),
        (f"{TALLY}\na.n = %s\ndef f(): return a.g()", "1", "2"),
        ("a = []\na.append(a)\ndef f(): return a%s", "", " "),
        ("n = %s\ndef f():\n global n\n n += 1", "0", "1"),
        ("c = %s\ndef f():\n global c\n c = c or object()\n return c.get()", "None", "object()"),
    ],
)
def test_layout_neighbours_and_tallies_do_not(source, one, other):
    assert known(source % one) == known(source % other) != None  # noqa: E711


def test_code_with_a_value_that_cannot_be_spelt_is_unknown():
    source = "a = 10**5000\ndef f(): return a"
    assert known(source) is None


def test_much_data_is_gone_through_only_on_demand_and_a_table_never():
    def job(rows=[*range(200_000)], table=Table(itertools.count)):  # noqa: B006, B008
        return rows, table

    assert (code_fingerprint(job), bool(code_fingerprint(job, is_whole=True))) == (None, True)


@pytest.mark.parametrize(
    "source",
    [
        "import words\nf = lambda: words.ONE",
        "import words\nf = lambda: render(words)",
        "def f():\n import words as w\n return w",
        "def f():\n from words import ONE\n return ONE",
        "import importlib\nf = lambda: importlib.import_module('words')",
    ],
)
def test_a_module_of_ones_own_counts_however_it_is_reached(source, tmp_path, monkeypatch):
    def with_value(value):
        (tmp_path / "words.py").write_text(f"ONE = {value}")
        monkeypatch.syspath_prepend(tmp_path)
        try:
            return known(source)
        finally:
            del sys.modules["words"]

    assert with_value(1) == with_value(1) != with_value(2)
