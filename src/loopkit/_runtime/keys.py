"""The keyword arguments of `step` and `map`, as type checkers know them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from loopkit._events import OnEvent
from loopkit._runtime.arguments import Labels, RunId

_Path = str | PathLike[str]
_Test = str | bool | Callable[[Any], object] | None

CacheKeys = TypedDict(
    "CacheKeys",
    {
        "for": str,
        "for_": str,
        "files": _Path | Sequence[_Path] | Callable[..., _Path | Sequence[_Path]],
        "version": object,
        "ignore": str | Sequence[str],
    },
    total=False,
)


class _CallKeys(TypedDict, total=False):
    retries: int | str | None
    retry_delay: float | str | None
    retry_on: type[BaseException] | tuple[type[BaseException], ...] | None
    timeout: float | str | None
    rate: str | None
    limit: str | Callable[..., str | None] | None
    cost: float | str | Callable[..., float] | None
    cache: bool | CacheKeys | None


class StepKeys(_CallKeys, total=False):
    ignore: str | Iterable[str]


class WholeKeys(_CallKeys, total=False):
    """Those with which each item that is reached has an output, or the loop fails."""

    parallel: int | Literal["auto"] | None
    pause: float | str | None
    max_iterations: int | None
    record_values: bool | None
    verbosity: Literal["silent", "normal", "children"] | None
    silent: bool | None
    backend: str | None
    stop_when: _Test
    suspend_when: _Test
    until: _Test
    fail_when: _Test
    spend: float | str | Callable[[Any], float] | None
    key: str | Callable[[Any], object] | None
    as_: str | None
    in_: Literal["thread", "process"] | None
    rerun: bool | None
    creates: str | Callable[[Any], _Path] | None


class GapKeys(TypedDict, total=False):
    """Those that can leave an item without an output."""

    on_error: Literal["stop", "finish", "ignore"] | None
    tolerate: int | str | None
    where: _Test


class RunKeys(TypedDict, total=False):
    vars: Mapping[str, Any] | None
    run_id: "RunId | None"
    max_parallel: int | None
    budget: float | None
    refresh: bool
    update: bool
    labels: Labels | None
    on_event: OnEvent


class ItemKeys(WholeKeys, GapKeys, RunKeys, total=False):
    pass


class LoopKeys(ItemKeys, total=False):
    batch: int | None
