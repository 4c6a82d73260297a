"""Finds the cells that will be used as secrets, so that they are known before they are stored."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from loopkit._language.errors import InputError
from loopkit._language.loader import PipelineLoader
from loopkit._language.origins import KeyPath
from loopkit._language.plan import Body, Child, Pipeline, Step
from loopkit._language.values import PositionalRow, loose


class SecretCells:
    """Follows values from a row, through each `set`, to a secret variable or a URL's password."""

    def __init__(self, loader: PipelineLoader) -> None:
        self._loader = loader
        self._handed: dict[Pipeline, set[KeyPath]] = {}
        self.in_item = lru_cache(maxsize=1024)(self._in_item)
        self.in_rows = cache(self._in_rows)

    def in_variables(self, pipeline: Pipeline) -> set[KeyPath]:
        """Return the paths, from a pipeline's variables, to what it or a child makes secret."""
        if pipeline not in self._handed:
            self._handed[pipeline] = set()  # A pipeline may run itself.
            self._handed[pipeline] = {*self._in_body(pipeline.body, pipeline), *pipeline.passwords}
        return self._handed[pipeline]

    def _in_item(self, step: Step, caller: Pipeline, child: str | None = None) -> set[KeyPath]:
        """Return the paths from a loop's item. `child` is one that only the item could name."""
        assert step.loop is not None
        name = step.loop.item_name.known
        # It is not known which of a file's loops a password belongs to, so none is a whole item.
        paths = {*self._in_work(step, caller, child), *(caller.passwords - {(name,)})}
        return {path[1:] if path[0] == name else path for path in paths}

    def _in_rows(self, step: Step, pipeline: Pipeline) -> set[KeyPath]:
        """Return the paths from each row of a step's data, for the loops that run over it."""
        loops = (it for it in pipeline.body.walk() if it.loop and step.name in it.loop.uses.steps)
        return {path for loop in loops for path in self.in_item(loop, pipeline)}

    def _in_body(self, body: Body, caller: Pipeline) -> Iterator[KeyPath]:
        for step in body:
            own = step.loop.item_name.known if step.loop else None
            yield from (path for path in self._in_work(step, caller) if path[0] != own)

    def _in_work(self, step: Step, caller: Pipeline, name: str | None = None) -> Iterator[KeyPath]:
        if isinstance(step.work, Body):
            yield from self._in_body(step.work, caller)
        elif child := step.child:
            with suppress(InputError):  # The step itself reports a child that cannot be loaded.
                if name := name or child.name:
                    yield from self._in_child(child, self._loader.child(name, caller))

    def _in_child(self, child: Child, pipeline: Pipeline) -> Iterator[KeyPath]:
        passed_on = self.in_variables(pipeline)
        secrets = [(name,) for name, variable in pipeline.variables.items() if variable.secret]
        given = {loose(name): paths for name, paths in child.sources.items()}
        yield from (path for path in passed_on if loose(path[0]) not in given)
        for name, *rest in (*secrets, *passed_on):
            yield from ((*start, *rest) for start in given.get(loose(name), ()))
            yield from ((*start, name, *rest) for start in child.mappings)


def cells_at(paths: Iterable[KeyPath], row: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each cell of a row that a path leads to."""
    for path in paths:
        value = row
        for depth, key in enumerate(path):
            if depth and isinstance(value, str):  # The rest names a method, as `trim` does.
                break
            cells = value | value.aliases() if isinstance(value, PositionalRow) else value
            names = cells if isinstance(cells, Mapping) else ()
            value = next((cells[name] for name in names if loose(name) == loose(key)), None)
        yield ".".join(path) or "item", value
