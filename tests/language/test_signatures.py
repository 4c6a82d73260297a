import enum
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import attrs
import pytest

import loopkit
from loopkit.testing import call


class Colour(enum.Enum):
    RED = "r"


@dataclass
class Line:
    price: Decimal
    count: int = 1
    parts: "list[Line]" = field(default_factory=list)

    def __post_init__(self):
        if self.count < 0:
            raise ValueError("a count is 0 or more")


@attrs.define
class Login:
    _user: str


class Options(TypedDict):
    size: int
    day: NotRequired[date]


async def received(annotation, value):
    got = []

    @loopkit.action("take")
    async def take(it: annotation):
        got.append(it)

    await call(take, it=value)
    return got[0]


@pytest.mark.parametrize(
    ("annotation", "given", "value"),
    [
        (int, "2", 2),
        (float, 2, 2.0),
        (bool, "false", False),
        (str, 12, "12"),
        (bytes, "é", b"\xc3\xa9"),
        (Decimal, "1.10", Decimal("1.10")),
        (date, "4 Mar 2025", date(2025, 3, 4)),
        (time, "09:30", time(9, 30)),
        (timedelta, 90, timedelta(seconds=90)),
        (UUID, "0" * 32, UUID(int=0)),
        (re.Pattern, "a+", re.compile("a+")),
        (re.Pattern[str], "a+", re.compile("a+")),
        (Colour, "r", Colour.RED),
        (Colour, "RED", Colour.RED),
        (Literal[1, 2], "2", 2),
        (Annotated[int, "a note"], "2", 2),
        (NewType("Id", int), "2", 2),
        (TypeVar("T"), "2", "2"),
        (Any, "2", "2"),
        (object, "2", "2"),
        (Callable[[Any], int], len, len),
        (int | None, None, None),
        (int | str, "007", "007"),
        (int | float, "1.5", 1.5),
        (date | datetime, "2025-03-04T10:00", datetime(2025, 3, 4, 10)),
        (str | list[str], [1], ["1"]),
        (Literal["auto"] | int, "3", 3),
        (list, ["1"], ["1"]),
        (Sequence[int], ["1"], [1]),
        (Iterable[int], ["1"], [1]),
        (set[int], ["1", 1], {1}),
        (tuple[int, ...], ["1", 2], (1, 2)),
        (tuple[int, str], ["1", 2], (1, "2")),
        (dict[str, int], {1: "2"}, {"1": 2}),
        (Mapping[str, list[bool]], {"a": ["no"]}, {"a": [False]}),
        (MutableMapping[str, int], {"a": "2"}, {"a": 2}),
        (Line, {"price": 1, "parts": [{"price": "2"}]}, Line(Decimal(1), 1, [Line(Decimal(2))])),
        (Line | None, {"price": 1}, Line(Decimal(1))),
        (Login, {"user": 7}, Login("7")),
        (Options, {"size": "2"}, {"size": 2}),
    ],
    ids=str,
)
async def test_a_value_is_converted_to_what_it_spells(project, annotation, given, value):
    assert repr(await received(annotation, given)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "given", "cause"),
    [
        (int, 1.5, "1.5 is not a whole number."),
        (int, True, "true is not a number."),
        (int, None, "null is not a number."),
        (str, None, "null is not text."),
        (str, [1], "[1] is not text."),
        (bool, 2, "2 is not a boolean."),
        (Path, "", "'' is not a path."),
        (UUID, "x", "'x' is not a UUID"),
        (re.Pattern, "(", "'(' does not fit: missing )"),
        (Literal["day", "week"], "weak", "is not one of day, week. Did you mean 'week'?"),
        (int | None, "x", "'x' is not a number."),
        (list[str], "abc", "'abc' is not a list or a table."),
        (list[int], [1, "x"], "holds 'x', which is not a number."),
        (tuple[int, int], [1], "[1] is not a list of 2."),
        (dict[str, int], {"a": "x"}, "holds 'x' as 'a', which is not a number."),
        (dict, [["a", 1]], "is not a mapping."),
        (Line, {"price": 1, "count": "x"}, "holds 'x' as 'count', which is not a number."),
        (Line, {"price": 1, "cuont": 1}, "has the unknown key 'cuont'. Did you mean 'count'?"),
        (Line, {"count": 1}, "needs the key 'price'."),
        (Line, {"price": 1, "count": -1}, "is refused: a count is 0 or more."),
        (Options, {"size": 1, "day": "x"}, "holds 'x' as 'day', which is not a date."),
        (Options, {}, "needs the key 'size'."),
    ],
    ids=str,
)
async def test_nothing_is_coerced_and_the_bad_part_is_named(project, annotation, given, cause):
    with pytest.raises(loopkit.PipelineError) as refusal:
        await received(annotation, given)
    assert "it: " in str(refusal.value) and cause in str(refusal.value)


async def test_a_path_starts_from_the_project(project):
    assert await received(Path, "in/a.csv") == project.path / "in/a.csv"


class Actions:
    @loopkit.action("shapes")
    def shapes(self, run: "loopkit.Context", in_: "int", *, size: int = None, **others: bool):  # noqa: RUF013
        return [run.attempt, in_, size, others]

    @loopkit.action("use_up")
    def use_up(self, numbers: Iterator[int], seen: list[int]):
        seen.extend(numbers)
        return seen

    @loopkit.action("unknown_type")
    def unknown_type(self, it: "Absent"):  # noqa: F821
        pass

    @loopkit.action("by_position")
    def by_position(self, it, /):
        pass


async def test_each_kind_of_argument_is_a_param_but_the_context(project):
    project.plugins.append(Actions())
    result = await project.run("steps: [{action: shapes, params: {in: '2', size: null, x: no}}]")
    assert result.steps["step_1"].data == [1, 2, None, {"x": False}]


async def test_a_literal_is_whole_again_for_each_item(project):
    project.plugins.append(Actions())
    result = await project.run("""
        steps: [{action: use_up, params: {numbers: [1, 2], seen: []}, loop: [a, b], pause: 0}]
        """)
    assert [row["output"] for row in result.steps["step_1"].data] == [[1, 2], [1, 2]]


async def test_an_expressions_misfit_names_its_place(project):
    result = await project.run("""
        steps: [{action: sleep, params: {seconds: "{{ 'soon' }}"}}]
        """)
    assert result.error == "p.yaml:1:43: seconds: 'soon' is not a number."


@pytest.mark.parametrize(
    ("action", "cause"),
    [("unknown_type", "the annotation of 'it' is unusable"), ("by_position", "Remove the /.")],
)
def test_a_signature_that_cannot_work_is_refused_by_the_check(project, action, cause):
    project.plugins.append(Actions())
    assert cause in project.problems(f"steps: [{{action: {action}, params: {{it: 1}}}}]")
