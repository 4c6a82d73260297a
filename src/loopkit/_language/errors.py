"""The errors that users see, and the pieces that their messages are made of."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

_LONGEST_MEANT_WAIT = 1e9
_PASSWORD = re.compile(r"""(://[^\s:/@]{0,200}:)[^\s"']{1,500}(?=@)|([?&]password=)[^\s&"']+""")

# Each costs a comparison, and a look-up in a large mapping may fail for every item.
_MOST_CANDIDATES = 1000


class ActionError(Exception):
    """Fail the current attempt with a message for the user.

    With `retry=False` the step's `retries` are not used. `throttled` says that a service has
    refused the call as one too many, which slows the other calls too. `retry_after` says the same,
    and how long to wait: in seconds, as a `timedelta`, or as the text of a `Retry-After` header.
    """

    retry, throttled = True, False
    retry_after: float | None = None
    #: What some Python code has raised, if the failure began with that.
    _raised: BaseException | None = None

    def __init__(
        self,
        message: str,
        retry: bool = True,
        retry_after: float | timedelta | str | None = None,
        throttled: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.retry_after = None if retry_after is None else _seconds_to_wait(retry_after)
        self.throttled = throttled or self.retry_after is not None


def raised_by(error: ActionError) -> BaseException:
    """Return the exception that a failure began with."""
    return error if error._raised is None else error._raised


def standing_for(error: BaseException, failure: ActionError) -> ActionError:
    """Return `failure`, as one that began where `error` did."""
    failure._raised = error._raised if isinstance(error, ActionError) else error
    return failure


def as_failure(error: BaseException) -> ActionError:
    """Return the failure for an exception from a user's code."""
    if not isinstance(error, ActionError):
        return standing_for(error, ActionError(describe(error)))
    error._raised = raised_by(error)
    return error


RetryOn = tuple[type[BaseException], ...]


def to_retry_on(given: Any) -> RetryOn:
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(it, type) and issubclass(it, BaseException) for it in kinds):
        raise TypeError(f"retry_on takes a tuple of exception types, not {given!r}.")
    return kinds


def is_retried(error: ActionError, retry_on: RetryOn | None) -> bool:
    """`retry_on` has no say in a service's pushback, or in a failure that is no exception."""
    raised = error._raised
    if retry_on is None or raised is None or error.throttled or not error.retry:
        return error.retry
    if isinstance(raised, BaseExceptionGroup):
        return raised.subgroup(retry_on) is not None
    return isinstance(raised, retry_on)


def _seconds_to_wait(given: Any) -> float | None:
    """A moment in the past gives 0. Nonsense gives None, which leaves the wait to `retry_delay`."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        given = parsedate_to_datetime(given) if isinstance(given, str) else given
    if isinstance(given, datetime):
        given = max(given.replace(tzinfo=given.tzinfo or UTC) - datetime.now(UTC), timedelta())
    with suppress(ValueError, TypeError, OverflowError):
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
        return seconds if 0 <= seconds < _LONGEST_MEANT_WAIT else None
    return None


class PipelineError(Exception):
    """A run was refused before anything ran. `problems` holds one message for each cause."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class NotFoundError(PipelineError):
    """There is no such run or pipeline."""


class BusyError(PipelineError):
    """The run, or its pipeline's lock, is held. The same call may work later."""


class InvalidError(PipelineError):
    """The pipeline, or what it was given, is wrong."""


class RunFailed(Exception):
    """The loop of a `map` failed. `run_id` resumes it, and `__cause__` is the first exception."""

    def __init__(self, message: str, run_id: str = "") -> None:
        super().__init__(message)
        self.run_id = run_id


class InputError(ActionError):
    """A mistake in the pipeline or in a value.

    Another attempt would only repeat it, unless it is marked `retry`: that is for a value which
    may come out otherwise next time, as a service's answer may.
    """

    def __init__(self, message: str, retry: bool = False) -> None:
        super().__init__(message, retry)


class Mismatch(InputError):
    """Names that do not fit a pipeline's variables. All items have them, so the loop ends."""


class RunStopped(Exception):
    """Ends the whole run as a failure, whatever `on_error` and `run_on` say."""


class ResumeRefused(RunStopped):
    """Going on would give a wrong result. The run is left as it was, if nothing has run yet."""


class Suspended(BaseException):
    """Leaves the work around it unfinished, for a resume to go on with.

    Like a cancellation, it passes an action's `except Exception`.
    """


class Drained(Suspended):
    """Does the same in a run that is being cancelled, or a loop that has failed."""


class Place(NamedTuple):
    """A position in a pipeline file. A pipeline that was given as a mapping has no lines."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


def without_passwords(text: str) -> str:
    """Hide the password in each URL, for text that is shown before any action has met it."""
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


def nearest(name: object, known: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Find the known name that `name` is most likely a misspelling of."""
    import difflib

    by_lower = {str(candidate).lower(): str(candidate) for candidate in known}
    close = difflib.get_close_matches(str(name).lower()[:200], by_lower, n=1, cutoff=cutoff)
    return by_lower[close[0]] if close else None


def suggest(name: object, known: Iterable[object]) -> str:
    """Return what leads from an unknown name to a known one, such as " Did you mean 'x'?".

    It starts with a space, to follow a sentence, and is empty if there is nothing to say.
    """
    names = sorted(map(str, islice(known, _MOST_CANDIDATES)))
    if close := nearest(name, names):
        return f" Did you mean '{close}'?"
    return f" Choose from: {', '.join(names)}." if 0 < len(names) <= 30 else ""


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ActionError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def traceback_of(error: BaseException) -> str | None:
    """Return the traceback for the log, unless the error is a message and no more."""
    import traceback

    cause = error.__cause__ if isinstance(error, ActionError) else error
    return None if cause is None else "".join(traceback.format_exception(cause)).rstrip()
