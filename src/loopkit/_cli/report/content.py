"""Gathers all that a report holds, within a fixed number of bytes."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

from loopkit._cli.page import html
from loopkit._cli.page.entries import NARROW, ROOM, Entries, Entry
from loopkit._cli.page.html import to_json
from loopkit._cli.page.summary import Summary
from loopkit._cli.page.view import describe_run
from loopkit._store.history import StoredRun
from loopkit._store.rows import IterationRow
from loopkit._store.scan import Route, route_of
from loopkit._store.search import HAS_FAILURES_BELOW, Search, has_status

MOST_BYTES = 9_500_000
"""For the data. The style and the script take less than the rest of 10 MB."""

MOST_ROWS = 20_000

_BYTES_KEPT_FOR_DETAILS = 300_000
_SAMPLE = 20
_LEAST_GAIN, _MOST_ROOM = 20, 200_000
_UNFINISHED = ("running", "suspended", "cancelled")


def render(run: StoredRun, root: str) -> bytes:
    """Return the report of the run at a path."""
    # One view of a live run for all the queries, so that the figures agree with each other.
    with run.database.snapshot():
        summary = Summary(run, root)
        for _ in summary.read():
            pass
        view = describe_run(run, root, summary)
        view_json = to_json(view)
        rows = _Rows(run, root, summary, MOST_BYTES - len(view_json))
        rows.fill([node["step"] for node in view["tree"] if node["step"]])
    title = f"{view['run']['pipeline']} · {view['run']['status']} · {run.id}{root}"
    return html.render(title, html.REPORT, rows.as_json(view_json))


class _Rows:
    """First each row gets in, then its long cells get more room, and then it gets its details."""

    def __init__(self, run: StoredRun, root: str, summary: Summary, room: int) -> None:
        self._run, self._root, self._loops = run, root, summary.loops
        self._entries = Entries(run, root)
        self._rows: dict[str, bytes] = {}
        self._details: dict[str, bytes] = {}
        #: The characters that each row has had no room for.
        self._lacking: dict[str, int] = {}
        self._bytes_left = room

    def as_json(self, view: bytes) -> bytes:
        rows, details = b",".join(self._rows.values()), b",".join(self._details.values())
        return b'{"view":%b,"rows":[%b],"details":[%b]}' % (view, rows, details)

    def fill(self, steps_of_the_tree: list[Entry]) -> None:
        self._bytes_left -= _BYTES_KEPT_FOR_DETAILS
        for path in self._in_order_of_interest():
            if path not in self._rows and (len(self._rows) == MOST_ROWS or not self._add(path)):
                break
        # Those that lack the least come first, and leave the rest of their share to the others.
        waiting = sorted(self._lacking, key=self._lacking.__getitem__)
        for place, path in enumerate(waiting):
            share = self._bytes_left // (len(waiting) - place)
            more = min(share, _MOST_ROOM)
            while more > _LEAST_GAIN and not self._add(path, ROOM + more, share):
                more //= 2  # A character may take several bytes.
        self._bytes_left += _BYTES_KEPT_FOR_DETAILS
        self._add_details([*_children(steps_of_the_tree), *self._rows])

    def _add(self, path: str, room: int = ROOM, most_bytes: int = MOST_BYTES) -> bool:
        """Add a row, or put it in again with more room. False means that it does not fit."""
        entry = self._entries.row(self._read(path), room)
        if entry["status"] == "failure" and (loop := self._loops.get(route_of(path, self._root))):
            entry["cause"] = loop.cause_of(path)
        text = to_json(entry)
        size = len(text) + 1 - len(self._rows.get(path, b""))
        if size > min(self._bytes_left, most_bytes):
            return False
        self._rows[path], self._bytes_left = text, self._bytes_left - size
        if "lacks" in entry:
            self._lacking[path] = entry["lacks"]
        return True

    def _add_details(self, paths: list[str]) -> None:
        """The child of a plain step has no row in any table, so it comes in with its details."""
        waiting = paths[::-1]
        while waiting:
            if (path := waiting.pop()) in self._details:
                continue
            details = self._entries.details(self._read(path), NARROW)
            text = to_json([path, details])
            self._bytes_left -= len(text) + 1
            if self._bytes_left < 0 or not (path in self._rows or self._add(path)):
                return
            self._details[path] = text
            waiting += _children(details.get("steps", []))

    def _read(self, path: str) -> IterationRow:
        row = self._entries.read(path)
        assert row is not None
        return row

    def _in_order_of_interest(self) -> Iterator[str]:
        """Loops take turns, so that a long one does not crowd out the others."""
        routes, statuses = self._loops, ("failure", *_UNFINISHED, "success", "skipped")
        yield from _in_turns(loop.highlights(_SAMPLE) for loop in routes.values())
        # A few of each status, so that a flood of failures leaves something to compare.
        for status in statuses:
            yield from _in_turns(islice(self._with(it, status), _SAMPLE) for it in routes)
        for status in statuses:
            if status == "success":
                searches = (self._search(it).in_order(HAS_FAILURES_BELOW) for it in routes)
                yield from _in_turns(map(chain.from_iterable, searches))
            yield from _in_turns(self._with(route, status) for route in routes)

    def _with(self, route: Route, status: str) -> Iterator[str]:
        paths = chain.from_iterable(self._search(route).in_order(has_status(status)))
        return islice(paths, self._loops[route].statuses[status])

    def _search(self, route: Route) -> Search:
        return Search(self._run.database, self._root, route)


def _children(steps: list[Entry]) -> list[str]:
    return [f"{step['path']}.0" for step in steps if "child" in step or "hasCalls" in step]


def _in_turns(sources: Iterable[Iterator[str]]) -> Iterator[str]:
    yield from filter(None, chain.from_iterable(zip_longest(*sources)))
