"""Answers what the page of one run asks: its view, the rows of a loop, and a row's details."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from loopkit._cli.page.cells import NAME_WIDTH, cut
from loopkit._cli.page.entries import WIDE, Entries, Entry
from loopkit._cli.page.summary import Summary
from loopkit._cli.page.view import describe_run
from loopkit._cli.ui.jobs import Jobs
from loopkit._cli.ui.pulses import LoopPulse, Pulses
from loopkit._language.errors import NotFoundError
from loopkit._store import search
from loopkit._store.batch import leader_of
from loopkit._store.history import StoredRun
from loopkit._store.rows import GONE
from loopkit._store.scan import route_of
from loopkit._store.search import Paths, Search

_ROOM_OF_AN_OPEN_ROW = 1_000_000
_MOST_WORKERS = 100
# Looking a little past the page tells most searches their total.
_ROWS_AHEAD = 200


class Query(NamedTuple):
    """Some rows of the loop at a route below the path `at`."""

    at: str
    route: str
    status: str
    cause: str
    text: str
    order: str


class RunPage:
    """`root` is the path of the run that is shown."""

    def __init__(self, run: StoredRun, root: str, jobs: Jobs) -> None:
        self._run, self._root, self._jobs = run, root, jobs
        self._entries = Entries(run, root)

    def _summary(self) -> tuple[Summary | None, bool]:
        """Return the last that was finished, and whether another is being made."""

        def start(own: StoredRun) -> tuple[Summary, Iterator[None]]:
            return (summary := Summary(own, self._root)), summary.read()

        job, is_busy = self._jobs.advance(self._run.folder, self._root, start)
        return job.value if job.is_finished else None, is_busy

    def view(self, pulses: Pulses) -> dict[str, Any]:
        run, (summary, is_busy) = self._run, self._summary()
        pulse = pulses.take([(run.folder, run.starts)])[0] if run.is_live else None
        view = describe_run(run, self._root, summary)
        loops = pulse.loops if pulse else {}
        for node in view["tree"]:
            if "loop" in node and node["step"] and (own := loops.get(node["step"]["path"])):
                self._add_pulse(node, own)
        return view | {"isBusy": is_busy, "notes": pulse.notes if pulse else []}

    def _add_pulse(self, node: dict[str, Any], pulse: LoopPulse) -> None:
        path, parallel, rate, numbers = pulse.snapshot
        paths = (f"{path}.{it}" for it in sorted(numbers)[:_MOST_WORKERS])
        # A resume counts the work that it keeps only as it gets there.
        loop, node["items"] = node["loop"], pulse.total or 0
        is_behind = sum(pulse.statuses.values()) < sum((loop["statuses"] or {}).values())
        loop["statuses"] = loop["statuses"] if is_behind else pulse.statuses
        loop["live"] = pulse.figures | {
            "isCatchingUp": is_behind and self._run.starts > 1,
            "parallel": parallel,
            "limit": rate and str(rate),
            "busy": len(numbers),
            "workers": [*filter(None, map(self._worker, paths))],
        }

    def _worker(self, path: str) -> Entry | None:
        if (row := self._entries.read(path)) is None:
            return None
        steps = self._run.steps_with_those_left(leader_of(row)) if row.status == "running" else []
        names = [cut(step.name, NAME_WIDTH) for step in steps if step.status == "running"]
        return self._entries.label(row) | {"started": row.started, "steps": names[:3]}

    def rows(self, query: Query, start: int, count: int) -> dict[str, Any]:
        summary = self._summary()[0] if query.cause else None
        if query.cause and summary is None:
            return {"rows": [], "found": 0, "isWhole": False, "isBusy": True}

        def has_cause(path: str) -> bool:
            loop = summary and summary.loops.get(route_of(path, self._root))
            return bool(loop and loop.cause_of(path) == query.cause)

        def begin(own: StoredRun) -> tuple[dict[str, None], Iterator[None]]:
            found: dict[str, None] = {}
            pages = (filter(has_cause, it) if query.cause else it for it in _find(own, query))
            return found, (found.update(dict.fromkeys(paths)) for paths in pages)

        job, is_busy = self._jobs.advance(
            self._run.folder,
            (self._root, query),
            begin,
            lambda found: len(found) > start + count + _ROWS_AHEAD,
            version=summary and summary.made,
        )
        found = job.value.copy()  # Another request may add to it.
        rows = (self._entries.read(path) for path in islice(found, start, start + count))
        entries = [self._entries.row(row) for row in rows if row and row.position != GONE]
        return {
            "rows": [it for it in entries if query.status in ("", "ignored", it["status"])],
            "found": len(found),
            "isWhole": job.is_finished,
            "isBusy": is_busy,
        }

    def details(self, path: str) -> Entry:
        row = self._entries.read(path) if path.startswith(f"{self._root}.") else None
        if row is None or (row.number and row.position == GONE):
            raise NotFoundError("The run no longer has this item.")
        details = self._entries.details(row, WIDE)
        return self._entries.row(row, _ROOM_OF_AN_OPEN_ROW) | {"details": details}


def _find(run: StoredRun, query: Query) -> Paths:
    """Yield the rows that hold the text themselves, and then those whose steps or log do."""
    route, is_reversed = tuple(query.route.split(".")), query.order == "last"
    found = Search(run.database, query.at, route, query.text, is_reversed)
    yield from _in_order(found, query)
    if found.go_deeper():
        yield from _in_order(found, query)


def _in_order(found: Search, query: Query) -> Paths:
    status = "failure" if query.cause else query.status.replace("interrupted", "running")
    where = search.HAS_FAILURES_BELOW if status == "ignored" else search.has_status(status)
    if query.order == "time":
        yield from found.slowest_first(where)
    elif query.order == "status" and not status:
        problems = (search.has_status(it) for it in ("failure", "cancelled", "suspended"))
        yield from chain(*map(found.in_order, problems), found.last_running())
        yield from found.in_order(search.HAS_FAILURES_BELOW)
    yield from found.in_order(where)
