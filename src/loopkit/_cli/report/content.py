"""Gathers all that the page holds, within a fixed number of bytes."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from time import time
from typing import Any

from loopkit._cli.report import entries
from loopkit._cli.report.loops import Candidates, LoopSummary
from loopkit._cli.report.tree import Tree
from loopkit._store import previews
from loopkit._store.history import StoredRun
from loopkit._store.scan import Route, Scan

MOST_BYTES = 5_000_000
"""For the entries. The limits on the tree and the charts keep all else under 4 MB."""

MOST_ENTRIES = 20_000

_MOST_CANDIDATES = 100_000


def to_json(value: Any) -> bytes:
    """Return JSON that is safe inside a `script` element, since it has no `<`."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    # Half of a character, as a file name may hold, becomes the JSON escape for itself.
    return text.replace("<", "\\u003c").encode(errors="backslashreplace")


class Content:
    """`root` is the path of the run that the report is about."""

    def __init__(self, run: StoredRun, root: str) -> None:
        self._run, self._root, self._now = run, root, time()
        # One view of a live run for all the queries, so that the figures agree with each other.
        previews.begin_snapshot(run.database)
        self._scan = Scan(run.database, root)
        self._tree = Tree(self._scan)
        self._loops = {
            route: LoopSummary(run) for route in self._tree.nodes if route in self._tree.loops
        }
        self._candidates = self._summarise()
        self._loop_numbers = {route: number for number, route in enumerate(self._loops)}
        self._causes = {
            route: [it.pattern for it in loop.causes()] for route, loop in self._loops.items()
        }
        self.top = entries.top_entry(run, root)
        self._entries = [to_json(self.top)]
        self._ids = {root: 0}
        self._bytes_left = MOST_BYTES - len(self._entries[0])
        for path in self._in_order_of_interest():
            if not self._include(path):
                break

    def as_json(self) -> bytes:
        run, tree = self._run, self._tree
        summary = {
            "topId": run.id,
            "parentId": run.info(self._root).parent_id,
            "written": self._now,
            "hits": 0 if self._root else run.head.hits,
            "tree": [self._describe_node(route) for route in tree.nodes],
            "loops": [loop.describe(self._ids) for loop in self._loops.values()],
            "stepsLeftOut": tree.steps_left_out,
            "loopsLeftOut": tree.loops_left_out,
            "isCounted": tree.is_counted,
        }
        return b'{"summary":%b,"entries":[%b]}' % (to_json(summary), b",".join(self._entries))

    def _describe_node(self, route: Route) -> dict[str, Any]:
        node = self._tree.nodes[route]
        described = node.describe(self._run) | {"loop": self._loop_numbers.get(route)}
        if node.statuses.total() == 1:
            first = node.first
            described |= {"entry": self._ids.get(first.frame), "token": first.token}
        return described

    def _summarise(self) -> list[Candidates]:
        nodes = self._tree.nodes
        routes = self._loops.keys() | {route[:-1] for route in nodes if len(route) > 1}
        most = min(MOST_ENTRIES, _MOST_CANDIDATES // max(len(routes), 1))
        candidates = {route: Candidates(most) for route in nodes if route in routes}
        for route, rows in self._scan.iterations(self._now if self._run.is_live else 0):
            if route in candidates:
                candidates[route].add(rows)
                nodes[route].add_pipelines({row.child for row in rows})
            if route in self._loops:
                self._loops[route].add([row for row in rows if row.number])
        return list(candidates.values())

    def _in_order_of_interest(self) -> Iterator[str]:
        """Loops take turns, so that a long one does not crowd out the others."""
        return chain(
            _round_robin(loop.highlights() for loop in self._loops.values()),
            _round_robin(some.sample() for some in self._candidates),
            _round_robin(some.with_status("failure") for some in self._candidates),
            _round_robin(
                some.with_status("running", "suspended", "cancelled") for some in self._candidates
            ),
            _round_robin(some.with_status("success", "skipped") for some in self._candidates),
        )

    def _include(self, path: str) -> bool:
        """Add an iteration, after those that it is inside. False means that the page is full."""
        missing = []
        while path not in self._ids:
            missing.append(path)
            path = path.rsplit(".", 2)[0]
        for path in reversed(missing):
            text = to_json(self._entry(path))
            self._bytes_left -= len(text)
            if self._bytes_left < 0 or len(self._entries) > MOST_ENTRIES:
                return False
            self._ids[path] = len(self._entries)
            self._entries.append(text)
        return True

    def _entry(self, path: str) -> dict[str, Any]:
        row, route = entries.read_iteration(self._run, path), self._scan.route(path)
        entry = entries.iteration_entry(self._run, row)
        if row.number and route in self._loops:
            entry["loop"] = self._loop_numbers[route]
            if row.status == "failure":
                pattern = self._loops[route].pattern(row)
                if pattern in self._causes[route]:
                    entry["cause"] = self._causes[route].index(pattern)
        return entry


def _round_robin(sources: Iterable[Iterator[str]]) -> Iterator[str]:
    yield from filter(None, chain.from_iterable(zip_longest(*sources)))
