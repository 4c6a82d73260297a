"""The figures of a run, for which all of its journal must be read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from time import time

from loopkit._cli.page.entries import Entries
from loopkit._cli.page.loops import LoopSummary
from loopkit._cli.page.tree import MOST_PIPELINES, Node, Tree, as_steps
from loopkit._store.batch import leader_of
from loopkit._store.history import StoredRun
from loopkit._store.outline import NOT_REACHED
from loopkit._store.scan import Route, Scan, Spans, Steps, route_of

_MOST_TRACKED = 20_000
_ENDED = frozenset({"success", "failure", "skipped"})


class Summary:
    """It is filled by `read`. `root` is the path of the run that it is about."""

    def __init__(self, run: StoredRun, root: str) -> None:
        self.made = time()
        #: The steps below the run's own.
        self.nodes: dict[Route, Node] = {}
        self.loops: dict[Route, LoopSummary] = {}
        self.pipelines: defaultdict[Route, set[str]] = defaultdict(set)
        #: False if there were too many different steps to count them.
        self.is_counted = True
        self._run, self._root, self._entries = run, root, Entries(run, root)
        self._places = lru_cache(maxsize=64)(run.places)

    def read(self) -> Iterator[None]:
        """Yield after each small part of the work."""
        run, scan = self._run, Scan(self._run.database, self._root)
        for steps in scan.steps():
            self._add_steps(steps)
            yield
        tree = Tree(own_nodes(run, self._root) | self.nodes)
        self.loops = {route: LoopSummary(run) for route in tree.nodes if route in tree.loops}
        unfinished: list[str] = []
        for page in scan.iterations(self.made if run.is_live else 0):
            for route, spans in page.items():
                if route in tree.nodes:
                    unfinished += self._add_iterations(route, spans)
            yield
        for path in unfinished:
            self._add_steps(self._steps_without_rows(path))
            yield
        for loop in self.loops.values():
            loop.finish(self._entries)
            yield

    def _add_steps(self, found: Iterable[tuple[Route, Steps]]) -> None:
        for route, steps in found:
            if route not in self.nodes and len(self.nodes) < _MOST_TRACKED:
                place = self._places(steps.frame).get(steps.token, steps.position)
                self.nodes[route] = Node(route, steps, place)
            if route in self.nodes:
                self.nodes[route].add(steps)
            else:
                self.is_counted = False

    def _add_iterations(self, route: Route, spans: Spans) -> list[str]:
        """Returns those whose steps may lack rows: all that are running, and one that stopped."""
        # One name more than is shown tells that there are others.
        if len(self.pipelines[route]) <= MOST_PIPELINES:
            self.pipelines[route].update(set(spans.child) - {""})
        if route in self.loops:
            self.loops[route].add(spans.where(spans.number))
        rows = [] if _ENDED.issuperset(spans.status) else [*spans.rows()]
        stopped = [row.path for row in rows if row.status in ("cancelled", "suspended")]
        return [row.path for row in rows if row.status == "running"] + stopped[:1]

    def _steps_without_rows(self, path: str) -> Iterator[tuple[Route, Steps]]:
        """A step that is not reached is named, but not counted."""
        if (row := self._entries.read(path)) and leader_of(row) == path:
            for step in self._run.steps_with_those_left(path):
                if not step.started and step.status in ("running", NOT_REACHED):
                    times = int(step.status == "running")
                    yield route_of(step.path, self._root), as_steps(step)._replace(times=times)


def own_nodes(run: StoredRun, root: str) -> dict[Route, Node]:
    """Return the nodes of the steps that a run has itself, which are quick to read."""
    nodes: dict[Route, Node] = {}
    for place, step in enumerate(run.steps_with_those_left(root)):
        route, steps = route_of(step.path, root), as_steps(step)
        nodes.setdefault(route, Node(route, steps, place)).add(steps)
    return nodes
