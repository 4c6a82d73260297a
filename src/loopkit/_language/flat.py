"""A loop's results as one table: each item's columns, its output's keys, `status` and `error`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from loopkit._language.errors import InputError
from loopkit._language.table import Table
from loopkit._language.values import as_text

_MAPPING = (dict, Mapping)  # The first spares most rows the slow test for the second.

Outcome = tuple[Any, Any, str, str | None]
"""An item, its output, its status and its error."""


def flat(results: Iterable[Any]) -> Table:
    """Take the result rows of a loop. Its items may each ask, and then share one table."""
    if not isinstance(results, Table):
        return _flat(list(results) if isinstance(results, Iterator) else results)
    if results._flat is None:
        results._flat = _flat(results)
    return results._flat


def _flat(rows: Iterable[Any]) -> Table:
    def outcomes() -> Iterator[Outcome]:
        for row in rows:
            try:
                yield row["item"], row["output"], row["status"], row["error"]
            except (KeyError, TypeError):
                raise InputError("flat takes the results of a loop: steps.NAME.data.") from None

    return FlatTable(outcomes)


class _Layout(NamedTuple):
    """The column for each key of the outputs, those for the parts without keys, and the length."""

    all: tuple[Any, ...]
    rows: int
    keys: dict[Any, Any]
    item: str | None
    output: str | None
    status: str
    error: str


class FlatTable(Table):
    """Its columns cost a pass, which is made when it is first used."""

    def __init__(self, outcomes: Callable[[], Iterable[Outcome]]) -> None:
        super().__init__(self._flat_rows)
        self._outcomes = outcomes
        #: Those of the outputs that are neither mappings nor null, once that pass is made.
        self.output_types: set[type] = set()

    @property
    def columns(self) -> tuple[str, ...]:
        return self._layout.all

    def __len__(self) -> int:
        return self._layout.rows

    @cached_property
    def _layout(self) -> _Layout:
        items: dict[Any, Any] = {}
        outputs: dict[Any, Any] = {}
        has_bare_item = False
        rows = 0
        for item, output, _, _ in self._outcomes():
            rows += 1
            if isinstance(item, _MAPPING):
                items.update(item)
            else:
                has_bare_item = True
            if isinstance(output, _MAPPING):
                outputs.update(output)
            elif output is not None:
                self.output_types.add(type(output))
        taken = {*map(as_text, items)}

        def free(own: Any, prefix: str) -> Any:
            name = own
            # A name that moves aside must not take that of a later key.
            while as_text(name) in taken or (name is not own and name in outputs):
                name = f"{prefix}{as_text(name)}"
            taken.add(as_text(name))
            return name

        item = free("item", "loopkit_") if has_bare_item or not items else None
        keys = {key: free(key, "output_") for key in outputs}
        output = free("output", "output_") if self.output_types or not outputs else None
        status, error = free("status", "loopkit_"), free("error", "loopkit_")
        every = (*items, *filter(None, [item]), *keys.values(), *filter(None, [output]))
        return _Layout((*every, status, error), rows, keys, item, output, status, error)

    def _flat_rows(self) -> Iterator[dict[Any, Any]]:
        names = self._layout
        empty, renames = dict.fromkeys(names.all), [*names.keys] != [*names.keys.values()]
        for item, output, status, error in self._outcomes():
            row = empty.copy()
            if isinstance(item, _MAPPING):
                row.update(item)
            else:
                row[names.item] = item
            if isinstance(output, _MAPPING):
                row.update({names.keys[k]: it for k, it in output.items()} if renames else output)
            elif output is not None:
                row[names.output] = output
            row[names.status], row[names.error] = status, error and error.replace("\n", " ")
            yield row
