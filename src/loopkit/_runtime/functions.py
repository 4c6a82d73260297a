"""The functions that `map` and `start` can call, as type checkers know them."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from loopkit._kernel.context import Context

Item = TypeVar("Item")
Output = TypeVar("Output")
_Taken = TypeVar("_Taken", contravariant=True)
_Given = TypeVar("_Given", covariant=True)


class _WithContext(Protocol[_Taken, _Given]):
    def __call__(self, item: _Taken, /, *, ctx: Context) -> Awaitable[_Given] | _Given: ...


class _WithTarget(Protocol[_Taken, _Given]):
    def __call__(self, item: _Taken, /, *, target: Path) -> Awaitable[_Given] | _Given: ...


class _WithBoth(Protocol[_Taken, _Given]):
    def __call__(
        self, item: _Taken, /, *, ctx: Context, target: Path
    ) -> Awaitable[_Given] | _Given: ...


Function: TypeAlias = (
    Callable[[Item], Awaitable[Output] | Output]
    | _WithContext[Item, Output]
    | _WithTarget[Item, Output]
    | _WithBoth[Item, Output]
)


class Frame(Protocol):
    """A DataFrame, whose items are its rows."""

    @property
    def columns(self) -> Any: ...
    @property
    def dtypes(self) -> Any: ...
