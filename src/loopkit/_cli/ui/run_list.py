"""The list of runs. A run is read again only when it has changed."""

import json
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time
from typing import Any

from loopkit._cli.history import command_of
from loopkit._cli.page.cells import NAME_WIDTH, cut, cut_message
from loopkit._cli.page.view import statuses_of
from loopkit._cli.ui.jobs import SLICE, reading, stamp_of
from loopkit._cli.ui.pulses import Pulses
from loopkit._display.causes import without_frames
from loopkit._language.errors import PipelineError
from loopkit._language.project import shown_path
from loopkit._store.database import Unstarted
from loopkit._store.history import StoredRun, labels_of, run_names
from loopkit._store.search import fold
from loopkit._store.state import is_held

_TEXT_WIDTH = 200


@dataclass
class _Listed:
    stamp: str
    entry: dict[str, Any]
    starts: int = 0
    #: The total and the statuses of each of its loops, by path.
    loops: dict[str, tuple[int | None, dict[str, int]]] = field(default_factory=dict)
    #: Its process has died in a loop, whose rows take a while to count.
    is_uncounted: bool = False


class RunList:
    def __init__(self, state: Path, pulses: Pulses) -> None:
        self._state, self._pulses = state, pulses
        self._runs: dict[str, _Listed] = {}
        self._lock = threading.Lock()

    def describe(self, status: str, text: str, start: int, count: int) -> dict[str, Any]:
        """Those that are running come first, and then the newest."""
        with self._lock:
            is_busy, runs = self._read_changes(), [*self._runs.values()]
        words = fold(text).split()
        runs = [it for it in runs if _holds(it.entry, words)]
        found = [it for it in runs if status in ("", it.entry["status"])]
        found.sort(key=lambda it: (it.entry["status"] != "running", -it.entry["started"]))
        shown = found[start : start + count]
        live = [it for it in shown if it.entry["status"] == "running"]
        pulses = self._pulses.take((self._folder(it.entry["id"]), it.starts) for it in live)
        entries = {it.entry["id"]: it.entry | _progress(it.loops.values()) for it in shown}
        for run, pulse in zip(live, pulses, strict=True):
            loops = run.loops | {path: (it.total, it.statuses) for path, it in pulse.loops.items()}
            figures = next((it.figures for it in pulse.loops.values()), None)
            entries[run.entry["id"]] |= _progress(loops.values()) | {"figures": figures}
        return {
            "folder": shown_path(self._state),
            "now": time(),
            "runs": [*entries.values()],
            "found": len(found),
            "statuses": Counter(it.entry["status"] for it in runs),
            "isBusy": is_busy,
        }

    def _folder(self, name: str) -> Path:
        return self._state / "runs" / name

    def _read_changes(self) -> bool:
        """Work for a slice, and say whether work is left."""
        end, is_first = monotonic() + SLICE, not self._runs
        stamps = {name: stamp_of(self._folder(name)) for name in run_names(self._state)}
        self._runs = runs = {name: it for name, it in self._runs.items() if name in stamps}
        changed = [name for name in stamps if name not in runs or runs[name].stamp != stamps[name]]
        changed.sort(key=lambda name: _changed_at(self._folder(name)), reverse=True)
        end = max(end, monotonic() + SLICE / 2)
        while changed and monotonic() < end:
            name = changed.pop(0)
            runs[name] = _read(self._folder(name), stamps[name], counts_rows=False)
        for name in [name for name, it in runs.items() if it.is_uncounted]:
            if is_first or changed or monotonic() > end:
                return True
            runs[name] = _read(self._folder(name), stamps[name], counts_rows=True)
        return bool(changed)


def _read(folder: Path, stamp: str, counts_rows: bool) -> _Listed:
    try:
        with reading(folder) as run:
            listed = _Listed(stamp, _entry(run), run.starts)
            for step in run.steps(""):
                is_open = step.status == "running"
                if step.counts and (counts_rows or not is_open):
                    counts = run.counts(step) or {}
                    rest = run.status(step.status) if is_open else "cancelled"
                    total = json.loads(step.counts)["total"]
                    listed.loops[step.path] = total, statuses_of(counts, rest)
                elif step.counts:
                    listed.is_uncounted = not run.is_live
            return listed
    except (PipelineError, OSError) as error:
        is_starting = isinstance(error, Unstarted) and is_held(folder)
        entry = {"id": folder.name, "started": _changed_at(folder), "status": "running"}
        if not is_starting:
            entry |= {"status": "unreadable", "error": cut_message(str(error), 2 * _TEXT_WIDTH)}
        return _Listed(stamp, entry)


def _entry(run: StoredRun) -> dict[str, Any]:
    head = run.head
    labels = " ".join(f"{name}={value}" for name, value in labels_of(head).items())
    return {
        "id": run.id,
        "pipeline": cut(head.pipeline, NAME_WIDTH),
        "about": cut(command_of(run) or labels, _TEXT_WIDTH),
        "status": run.status(head.status),
        "started": float(head.started),
        "seconds": head.ended and head.status != "running" and head.ended - head.started,
        "error": cut_message(without_frames(head.error), _TEXT_WIDTH),
        "ignored": head.ignored,
    }


def _changed_at(folder: Path) -> float:
    with suppress(OSError):
        return folder.stat().st_mtime
    return 0


def _holds(entry: dict[str, Any], words: list[str]) -> bool:
    names = ("id", "pipeline", "about", "error")
    text = fold(" ".join(entry.get(name, "") for name in names)) if words else ""
    return all(word in text for word in words)


def _progress(loops: Iterable[tuple[int | None, dict[str, int]]]) -> dict[str, Any]:
    """There is no total while a source has no known end."""
    total: int | None = 0
    statuses = Counter[str]()
    for own_total, own in loops:
        total = None if total is None or own_total is None else total + own_total
        statuses.update(own)
    return {"total": total, "statuses": statuses}
