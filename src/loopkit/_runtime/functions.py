"""The functions that `map` and `start` can call, as type checkers know them."""

from collections.abc import AsyncIterable, Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from loopkit._calls.context import Context

Item = TypeVar("Item")
Output = TypeVar("Output")
ItemsOf = Iterable[Item] | AsyncIterable[Item]

if TYPE_CHECKING:
    from mypy_extensions import NamedArg

    # Not protocols with `__call__`: once one has matched, mypy takes it to match any function.
    Function: TypeAlias = (
        Callable[[Item], Output]
        | Callable[[Item, NamedArg(Context, "ctx")], Output]
        | Callable[[Item, NamedArg(Path, "target")], Output]
        | Callable[[Context, Item], Output]
        | Callable[[Context, Item, NamedArg(Path, "target")], Output]
        | Callable[[Item, NamedArg(Context, "ctx"), NamedArg(Path, "target")], Output]
    )
else:
    Function = Callable[[Item], Output]


class Frame(Protocol):
    """A DataFrame, whose items are its rows."""

    @property
    def columns(self) -> Any: ...
    @property
    def dtypes(self) -> Any: ...
