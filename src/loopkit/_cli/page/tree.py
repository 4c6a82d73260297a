"""The run's tree. A step has one node, however many iterations ran it."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from loopkit._cli.page.cells import NAME_WIDTH, cut, cut_message
from loopkit._cli.page.entries import shown_status
from loopkit._display.causes import without_frames
from loopkit._store.history import StoredRun
from loopkit._store.rows import StepRow
from loopkit._store.scan import Route, Steps

MOST_NODES = 500
MOST_LOOPS = 50
MOST_PIPELINES = 4

_ERROR_WIDTH = 300


@attrs.define(eq=False)
class Node:
    """`items` is the number that its loops were given, and is None unless it is a loop."""

    route: Route
    first: Steps
    #: Orders it among its siblings.
    place: int
    statuses: Counter[str] = attrs.Factory(Counter)
    seconds: float = 0
    error: str = ""
    items: int | None = None
    has_failures: bool = False

    def add(self, steps: Steps) -> None:
        self.statuses[steps.status] += steps.times
        self.seconds += steps.seconds
        self.error = self.error or steps.error
        self.has_failures |= steps.status == "failure" or steps.failed_items > 0
        if steps.items is not None:
            self.items = (self.items or 0) + steps.items

    def describe(self, run: StoredRun, pipelines: Iterable[str]) -> dict[str, Any]:
        names = [cut(name, NAME_WIDTH) for name in sorted(pipelines)]
        if len(names) > MOST_PIPELINES:
            names[MOST_PIPELINES:] = "…"
        return {
            "route": ".".join(self.route),
            "name": cut(self.first.name, NAME_WIDTH),
            "depth": len(self.route) - 1,
            "statuses": {shown_status(run, status): n for status, n in self.statuses.items()},
            "seconds": self.seconds,
            "error": cut_message(without_frames(self.error), _ERROR_WIDTH),
            "items": self.items,
            "pipelines": names,
        }


def as_steps(row: StepRow) -> Steps:
    counts = json.loads(row.counts) if row.counts else {}
    seconds = row.ended - row.started if row.ended and row.started else 0
    items = (counts["total"] or 0) if counts else None
    facts = row.frame, row.token, row.name, row.position, row.status
    return Steps(*facts, 1, seconds, row.error, items, counts.get("failed", 0))


class Tree:
    """`nodes` are those to show, in the order of their files, and `loops` those to chart.

    Where not all fit, failures come first, then what is nearest to the top.
    """

    def __init__(self, all_nodes: Mapping[Route, Node]) -> None:
        # A live run may have written a step after its parent was looked for.
        found: dict[Route, Node] = {}
        for route in sorted(all_nodes, key=len):
            if len(route) == 1 or route[:-1] in found:
                found[route] = all_nodes[route]
        urgent = sorted(found.values(), key=_urgency)
        loops = [node for node in urgent if node.items is not None]
        shown = _with_ancestors([*loops[:MOST_LOOPS], *urgent])

        def place(route: Route) -> list[tuple[int, str]]:
            return [(found[route[:n]].place, token) for n, token in enumerate(route, 1)]

        self.nodes = {route: found[route] for route in sorted(shown, key=place)}
        self.loops = {node.route for node in loops[:MOST_LOOPS]} & shown
        self.steps_left_out = len(found) - len(shown)
        self.loops_left_out = len(loops) - len(self.loops)


def _urgency(node: Node) -> tuple[bool, int, int]:
    return not node.has_failures, len(node.route), node.place


def _with_ancestors(nodes: Iterable[Node]) -> set[Route]:
    routes: set[Route] = set()
    for node in nodes:
        for length in range(1, len(node.route) + 1):
            if len(routes) == MOST_NODES:
                return routes
            routes.add(node.route[:length])
    return routes
