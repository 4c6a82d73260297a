"""Long readings of a journal, of which each request does a slice.

So any run gets an answer within a moment, and nothing is read while nobody is looking.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Generic, TypeVar

from loopkit._language.errors import describe
from loopkit._store.database import FILE_NAME, log_size
from loopkit._store.history import StoredRun
from loopkit._store.state import is_held

_Value = TypeVar("_Value")

SLICE = 0.35
"""The seconds for which one request works."""

# A live run's journal is read again after this many times as long as the last reading took.
_REST = 20
_MOST_JOBS = 128

Start = Callable[[StoredRun], tuple[_Value, Iterator[object]]]
"""Returns a value, and the steps that fill it."""


def stamp_of(folder: Path) -> str:
    """Return a text that changes whenever a run does."""
    file, parts = folder / FILE_NAME, [int(is_held(folder))]
    for path in [file, file.with_name(f"{FILE_NAME}-wal")][: 1 + bool(log_size(file))]:
        with suppress(OSError):
            status = path.stat()
            parts += status.st_ino, status.st_size, status.st_mtime_ns
    return "-".join(map(str, parts))


@contextmanager
def reading(folder: Path) -> Iterator[StoredRun]:
    """Damage can take any form, and must cost only its own run. So it raises `PipelineError`."""
    with closing(StoredRun(folder)) as run, run.explaining_damage():
        try:
            yield run
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise run.database.damaged(describe(error)) from None


class Job(Generic[_Value]):
    def __init__(self, folder: Path, version: object, start: Start[_Value]) -> None:
        self.is_finished = False
        self._stamp = stamp_of(folder), version
        self._spent = self._last_work = 0.0
        with reading(folder) as self._run:
            self.value, self._steps = start(self._run)

    def work(self, may_stop: Callable[[_Value], bool]) -> None:
        began = monotonic()
        with self._opened():
            for _ in self._steps:
                if may_stop(self.value) or monotonic() > began + SLICE:
                    break
            else:
                self.is_finished = True
        self._last_work = monotonic()
        self._spent += self._last_work - began

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """A reader that stayed would keep a run that ends from merging its log into its journal."""
        with closing(self._run):
            self._run.database.open_to_read()
            yield

    def is_due(self, version: object) -> bool:
        """Say whether it is time to start over."""
        folder = self._run.folder
        if self._run.is_live and is_held(folder) and version == self._stamp[1]:
            return monotonic() > self._last_work + _REST * self._spent
        return (stamp_of(folder), version) != self._stamp


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    #: The latest that had enough to show, and the one that is to replace it.
    ready: Job[Any] | None = None
    coming: Job[Any] | None = None


class Jobs:
    def __init__(self) -> None:
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def advance(
        self,
        folder: Path,
        key: Hashable,
        start: Start[_Value],
        is_enough: Callable[[_Value], bool] = lambda _: False,
        version: object = None,
    ) -> tuple[Job[_Value], bool]:
        """Work for a slice. Returns the job to show, and whether work is left to do.

        A job is done again when the run or `version` has changed.
        """
        slot = self._slot((folder, key))
        with slot.lock:
            # An error ends a job's steps, so it is taken out, and put back only if none comes.
            job, slot.coming = slot.coming, None
            if job is None and slot.ready and not slot.ready.is_due(version):
                job, slot.ready = slot.ready, None
            job = job or Job(folder, version, start)
            if not (job.is_finished or is_enough(job.value)):
                job.work(is_enough)
            if job.is_finished or is_enough(job.value):
                slot.ready = job
            else:
                slot.coming = job
            return slot.ready or job, slot.coming is not None

    def _slot(self, key: Hashable) -> _Slot:
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
            if len(self._slots) > _MOST_JOBS:
                self._slots.popitem(last=False)
            return slot
