"""What a run tells its listeners. No event holds a secret."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """`run_id` is that of the run, or the child, in which it happened."""

    run_id: str


@dataclass(frozen=True)
class RunStarted(Event):
    """A run or a child starts, or resumes."""

    pipeline: str
    parent_id: str | None


@dataclass(frozen=True)
class RunFinished(Event):
    """`ignored` counts the failures that were ignored or tolerated, at any depth."""

    pipeline: str
    parent_id: str | None
    status: str
    error: str | None
    ignored: int


@dataclass(frozen=True)
class StepStarted(Event):
    step: str


@dataclass(frozen=True)
class StepFinished(Event):
    """A step has ended or was skipped. There is no event for one that a resume leaves as it is."""

    step: str
    status: str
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
    status: str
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


class EventBus:
    """Who hears which events. Making an event takes microseconds, so ask `hears` first."""

    def __init__(self, listeners: Iterable[tuple[type[Event], Listener]]) -> None:
        self.hears: dict[type[Event], list[Listener]] = {}
        self._has_failed: set[int] = set()
        for wanted, listener in listeners:
            for kind in EVENT_TYPES:
                if issubclass(kind, wanted):
                    self.hears.setdefault(kind, []).append(listener)

    def tell(self, event: Event) -> list[str]:
        """Return a warning for each listener that raises for the first time."""
        warnings = []
        for listener in self.hears.get(type(event), ()):
            try:
                listener(event)
            except Exception as error:
                if id(listener) not in self._has_failed:
                    self._has_failed.add(id(listener))
                    name = getattr(listener, "__qualname__", listener)
                    cause = f"{type(error).__name__}: {error}"
                    warnings.append(f"the listener {name} raised {cause}. The run goes on.")
        return warnings
