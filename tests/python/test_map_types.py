"""The results of `map` come back as the types that its function names."""

import collections
import dataclasses
import enum
import functools
import threading
import uuid
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

import attrs
import numpy
import pandas
import pydantic
import pytest

import loopkit

T = TypeVar("T")
pytestmark = pytest.mark.usefixtures("project")


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    colour: Colour


@dataclasses.dataclass(frozen=True)
class Price:
    cents: int
    day: date | None = None
    label: str = dataclasses.field(init=False, default="")

    def __post_init__(self):
        object.__setattr__(self, "cents", self.cents * 100)
        object.__setattr__(self, "label", f"{self.cents} cents")


@attrs.define
class Tree:
    _size: int = attrs.field(converter=lambda it: it + 1)
    branches: "list[Tree]" = attrs.Factory(list)


class Invoice(pydantic.BaseModel):
    total: Decimal = pydantic.Field(alias="Total")
    colours: set[Colour] = set()


@dataclasses.dataclass
class Page(Generic[T]):
    entries: list[T]


class Boxed(TypedDict):
    point: Point


@dataclasses.dataclass
class Cat:
    kind: Literal["cat"]


@dataclasses.dataclass
class Dog:
    kind: Literal["dog"]


@dataclasses.dataclass
class Kitten(Cat):
    pass


class Scaled(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]


class Prices(Page[Price]):
    pass


class Answer(pydantic.BaseModel, strict=True, extra="forbid"):
    label: str | None = None
    link: pydantic.HttpUrl | None = None
    colours: tuple[Colour, ...] = ()

    @pydantic.computed_field
    def is_labelled(self) -> bool:
        return self.label is not None


class Stamped(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    score: float = float("nan")


class Hiding(pydantic.BaseModel):
    raw: str = pydantic.Field("", exclude=True)


@dataclasses.dataclass
class Loose:
    def __post_init__(self):
        self.id = uuid.uuid4().hex


@dataclasses.dataclass
class Derived:
    text: str

    def __post_init__(self):
        self.words, self.lock = self.text.split(), threading.Lock()
        self.size = len(self.words)

    @functools.cached_property
    def id(self):
        return uuid.uuid4().hex


def derived_with(**attributes):
    vars(result := Derived("a b")).update(attributes)
    return result


def returning(kind, value):
    def work(_):
        return value

    work.__annotations__["return"] = kind
    return work


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Price, Price(2, date(2025, 1, 1))),
        ("Tree", Tree(1, [Tree(2)])),
        (Invoice, Invoice(Total=Decimal("1.10"), colours={Colour.RED})),
        (dict[Colour, list[Point | None]], {Colour.RED: [Point(1, Colour.RED), None]}),
        (Page[Price], Page([Price(1)])),
        (Boxed, {"point": Point(1, Colour.RED)}),
        (Sequence[Cat | Dog | str], [Dog("dog"), "fish", Cat("cat")]),
        (tuple[Path, frozenset[int], tuple[int, ...]], (Path("a"), frozenset({1}), (1, 2))),
        (NewType("Id", Colour), Colour.RED),
        (list[Price], [None]),
        (Prices, Prices([Price(1)])),
        (Answer, Answer(link=pydantic.HttpUrl("https://example.com"), colours=(Colour.RED,))),
        (list[Stamped], [Stamped(id=uuid.UUID(int=1))]),
        (Stamped | dict[str, str], {"error": "quota"}),
        (list[str] | set[str], ["a", "a"]),
        (list[Colour | str], [Colour.RED, "blue"]),
        (collections.Counter[str], collections.Counter("aab")),
        (int, "7"),
        ("OnlyForTypeCheckers", {"a": 1}),
    ],
)
def test_a_result_comes_back_as_it_was_from_a_journal_and_a_cache(kind, value):
    work = returning(kind, value)
    for keys in ({"run_id": "r"}, {"run_id": "r"}, {"cache": True}, {"cache": True}):
        assert repr(loopkit.map(work, [1], **keys)) == repr([value])


def test_a_model_keeps_its_unset_fields_and_its_defaults_that_are_made_anew():
    [answer], stamped = loopkit.map(returning(Answer, Answer()), [1], run_id="a"), Stamped()
    assert answer.model_fields_set == set()
    assert loopkit.map(returning(Stamped, stamped), [1], run_id="b")[0].id == stamped.id


@pytest.mark.parametrize("kind", [numpy.array, pandas.Series, iter])
@pytest.mark.parametrize("run_id", [None, "r"])
def test_an_array_is_split_among_the_items_of_its_batch(kind, run_id):
    assert loopkit.map(kind, [5, 6, 7], batch=2, run_id=run_id) == [5, 6, 7]


def test_a_batch_and_a_condition_get_rebuilt_outputs():
    def work(numbers) -> list[Price]:
        return [*map(Price, numbers)]

    keys = {"fail_when": lambda prices: not prices[0].cents, "until": lambda it: it.cents > 200}
    found = loopkit.map(work, range(1, 9), batch=2, run_id="r", **keys)
    assert found == [*map(Price, range(1, 5))]


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (Cat, Kitten("cat"), "a Kitten would come back as a Cat"),
        (Scaled, Scaled(n=1), "would come back with other values"),
        (Hiding, Hiding(raw="text"), "would come back with other values"),
        (Cat | dict, {"kind": "cat"}, "a dict would come back as a Cat"),
        (Price, 5, "int is not Price"),
        (Loose, Loose(), "'id' is no field of Loose"),
        (Derived, derived_with(words=["c"]), "'words' is no field of Derived"),
        (Derived, derived_with(size=2.0), "'size' is no field of Derived"),
        (Derived, derived_with(tags={"a": [1]}), "'tags' is no field of Derived"),
        (Derived, derived_with(vector=numpy.zeros(2)), "'vector' is no field of Derived"),
        (Derived, derived_with(lock=object()), "'lock' is no field of Derived"),
        (Any, threading.Lock(), "is not plain data"),
    ],
)
def test_a_result_that_would_come_back_changed_is_refused(kind, value, cause):
    with pytest.raises(loopkit.RunFailed, match=f"the result of the function .*{cause}"):
        loopkit.map(returning(kind, value), [1], run_id="r")


@pytest.mark.parametrize("kind", [pandas.DataFrame, Iterator[int], list[collections.deque]])
def test_an_annotation_that_no_result_could_keep_is_refused_before_the_run(project, kind):
    with pytest.raises(loopkit.InvalidError, match="cannot be kept"):
        loopkit.map(returning(kind, None), [1], run_id="r")
    assert not project.state.exists()


def test_attributes_that_a_class_makes_itself_are_made_anew():
    result = Derived("a b")
    assert result.id
    (found,) = loopkit.map(returning(Derived, result), [1], run_id="r")
    assert found is not result and found.words == ["a", "b"]
