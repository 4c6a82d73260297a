"""The run's tree. A step has one node, however many iterations ran it."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import attrs

from loopkit._cli.report.cells import NAME_WIDTH, cut
from loopkit._store.history import StoredRun
from loopkit._store.scan import Route, Scan, StepFacts

MOST_NODES = 500
MOST_LOOPS = 50

_MOST_TRACKED = 20_000
_MOST_PIPELINES = 4
_ERROR_WIDTH = 200


@attrs.define(eq=False)
class Node:
    """`items` is the number that its loops were given, and is None unless it is a loop."""

    route: Route
    first: StepFacts
    statuses: Counter[str] = attrs.Factory(Counter)
    seconds: float = 0
    error: str = ""
    items: int | None = None
    has_failures: bool = False
    pipelines: set[str] = attrs.Factory(set)

    @property
    def name(self) -> str:
        return cut(self.first.name, NAME_WIDTH)

    def add(self, rows: list[StepFacts]) -> None:
        self.statuses.update(row.status for row in rows)
        self.seconds += sum(row.ended - row.started for row in rows if row.ended)
        self.error = self.error or next((row.error for row in rows if row.error), "")
        self.has_failures |= "failure" in self.statuses
        for counts in (json.loads(row.counts) for row in rows if row.counts):
            self.items = (self.items or 0) + (counts["total"] or 0)
            self.has_failures |= counts["failed"] > 0

    def add_pipelines(self, names: set[str]) -> None:
        """One name more than is shown is kept, to tell that there are others."""
        self.pipelines = set(sorted(self.pipelines | names - {""})[: _MOST_PIPELINES + 1])

    def describe(self, run: StoredRun) -> dict[str, Any]:
        names = [cut(name, NAME_WIDTH) for name in sorted(self.pipelines)]
        if len(names) > _MOST_PIPELINES:
            names[-1] = "…"
        return {
            "name": self.name,
            "depth": len(self.route) - 1,
            "statuses": {run.status(status): n for status, n in self.statuses.items()},
            "seconds": self.seconds,
            "error": cut(self.error, _ERROR_WIDTH),
            "items": self.items,
            "pipelines": names,
        }


class Tree:
    """`nodes` are those to show, in the order of their files, and `loops` those to chart.

    Where not all fit, failures come first, then what is nearest to the top.
    """

    def __init__(self, scan: Scan) -> None:
        found: dict[Route, Node] = {}
        self.is_counted = True
        for route, rows in scan.steps():
            if route not in found:
                if len(found) >= _MOST_TRACKED or (len(route) > 1 and route[:-1] not in found):
                    self.is_counted = False
                    continue
                found[route] = Node(route, rows[0])
            found[route].add(rows)
        urgent = sorted(found.values(), key=_urgency)
        loops = [node for node in urgent if node.items is not None]
        shown = _with_ancestors([*loops[:MOST_LOOPS], *urgent])

        def place(route: Route) -> list[tuple[int, str]]:
            return [(found[route[:n]].first.position, token) for n, token in enumerate(route, 1)]

        self.nodes = {route: found[route] for route in sorted(shown, key=place)}
        self.loops = {node.route for node in loops[:MOST_LOOPS]} & shown
        self.steps_left_out = len(found) - len(shown)
        self.loops_left_out = len(loops) - len(self.loops)


def _urgency(node: Node) -> tuple[bool, int, int]:
    return not node.has_failures, len(node.route), node.first.position


def _with_ancestors(nodes: Iterable[Node]) -> set[Route]:
    routes: set[Route] = set()
    for node in nodes:
        for length in range(1, len(node.route) + 1):
            if len(routes) == MOST_NODES:
                return routes
            routes.add(node.route[:length])
    return routes
