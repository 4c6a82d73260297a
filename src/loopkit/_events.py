"""What a run tells its listeners. No event holds a secret."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from loopkit._language.statuses import Status


@dataclass(frozen=True)
class Event:
    """`run_id` is that of the run, or the child, in which it happened.

    `path` leads from the top-level run to the step, item or child, as in `.days.17.load`.
    """

    run_id: str
    path: str = field(default="", kw_only=True, compare=False)
    time: datetime = field(default_factory=partial(datetime.now, UTC), kw_only=True, compare=False)


@dataclass(frozen=True)
class RunStarted(Event):
    """A run or a child starts, or resumes. A child has no `labels`."""

    pipeline: str
    parent_id: str | None
    labels: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)


@dataclass(frozen=True)
class RunFinished(Event):
    """`ignored` counts the failures that were ignored or tolerated, at any depth."""

    pipeline: str
    parent_id: str | None
    status: Status
    error: str | None
    ignored: int


@dataclass(frozen=True)
class StepStarted(Event):
    step: str


@dataclass(frozen=True)
class StepFinished(Event):
    """A step has ended or was skipped. There is no event for one that a resume leaves as it is."""

    step: str
    status: Status
    error: str | None


@dataclass(slots=True, eq=False)
class Progress:
    """A loop's counts, which go on changing until it is `finished`.

    `total` is None while the source has no length. `kept` of the successes are from before a
    resume, and `retrying` items are waiting for their next attempt.
    """

    total: int | None = None
    started: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    kept: int = 0
    retrying: int = 0
    finished: bool = False
    failures_in_a_row: int = 0


@dataclass(frozen=True)
class LoopStarted(Event):
    """`nested` says that it runs within an iteration of another loop."""

    step: str
    progress: Progress
    nested: bool
    verbosity: str


@dataclass(frozen=True)
class IterationFinished(Event):
    step: str
    index: int
    status: Status
    error: str | None


@dataclass(frozen=True)
class Logged(Event):
    """A line of the log. `level` is `debug`, `info`, `warning` or `error`.

    A console can leave out what is `quiet`, and sum up the lines that have the same `cause`.
    """

    level: str
    message: str
    quiet: bool = False
    cause: str | None = None


Listener = Callable[[Event], object]
EVENT_TYPES = tuple(Event.__subclasses__())
OnEvent = Listener | Mapping[type[Any], Any] | None


def listeners_in(on_event: OnEvent) -> list[tuple[type[Event], Listener]]:
    """Return each function in a caller's `on_event`, with the type of event that it wants."""
    found = [*on_event.items()] if isinstance(on_event, Mapping) else [(Event, on_event)]
    listeners = [(kind, listener) for kind, listener in found if listener is not None]
    for kind, listener in listeners:
        if kind not in (Event, *EVENT_TYPES) or not callable(listener):
            raise TypeError("on_event takes a function, or maps types of event to functions.")
        if iscoroutinefunction(listener):
            raise TypeError("on_event takes a plain function. For async work, let it fill a queue.")
    return listeners


class EventBus:
    """Sends events to their listeners. Making an event takes microseconds, so ask `wants` first."""

    def __init__(self, listeners: Iterable[tuple[type[Event], Listener]]) -> None:
        self.wants: dict[type[Event], list[Listener]] = {}
        self._has_failed: set[int] = set()
        for wanted, listener in listeners:
            self.add(wanted, listener)

    def add(self, wanted: type[Event], listener: Callable[[Any], object]) -> None:
        for kind in EVENT_TYPES:
            if issubclass(kind, wanted):
                self.wants.setdefault(kind, []).append(listener)

    def emit(self, event: Event) -> list[str]:
        """Returns a warning for each listener that raises for the first time."""
        warnings = []
        for listener in self.wants.get(type(event), ()):
            try:
                listener(event)
            except Exception as error:
                if id(listener) not in self._has_failed:
                    self._has_failed.add(id(listener))
                    name = getattr(listener, "__qualname__", listener)
                    cause = f"{type(error).__name__}: {error}"
                    warnings.append(f"the listener {name} raised {cause}. The run goes on.")
        return warnings
