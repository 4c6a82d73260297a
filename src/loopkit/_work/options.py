"""How one process is to run a top-level run."""

import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from loopkit._concurrency.channel import Channel
from loopkit._concurrency.resources import Resources
from loopkit._store.redo import Redo

DEFAULT_GRACE = 5


def _print_line(text: str) -> None:
    # One write, so that lines from several processes do not mix.
    print(f"{text}\n", end="", flush=True)


def _write_streams(stdout: bytes, stderr: bytes) -> None:
    for stream, content in ((sys.stdout, stdout), (sys.stderr, stderr)):
        # Progress bars and notebooks take only text.
        if content and (stream.isatty() or not hasattr(stream, "buffer")):
            stream.write(content.decode(errors="backslashreplace"))
            stream.flush()
        elif content:
            stream.flush()
            rest = memoryview(content)
            while rest:  # An unbuffered stream takes only a part, if a signal comes.
                rest = rest[stream.buffer.write(rest) :]
            stream.buffer.flush()


@attrs.frozen(eq=False, repr=False)
class Options:
    max_parallel: int | None = None
    verbosity: str = "normal"
    environ: Mapping[str, str] = os.environ
    print: Callable[[str], None] = _print_line
    write: Callable[[bytes, bytes], None] = _write_streams
    is_dry: bool = False
    #: False for a `map` that has no journal.
    is_kept: bool = True
    is_resumed: bool = False
    retries_failed: bool = False
    #: Whether the top-level loop looks for new items, though it has finished.
    reopens: bool = False
    updates: bool = False
    #: The number of the process that began the last update.
    updated: int = 0
    redo: Redo | None = None
    #: The most items that each top-level loop may start.
    limit: int | None = None
    #: No call with `spend` starts once the run has spent this much.
    budget: float | None = None
    #: The seconds that the actions in flight get, when the run is cancelled from outside.
    grace: float = DEFAULT_GRACE
    #: A result or a file from before this time is not reused.
    refreshed: float = 0
    #: The project's folder, from where its state folder is, so that the two can move together.
    place: str = ""
    #: Receives the rows of the top-level loop, as they finish.
    results: Channel | None = None
    #: Those that last as long as the runtime. A worker has only those of its run.
    resources: Resources | None = None
    #: For a `map` within an item of another run: what takes that item's calls of steps.
    around: Any = None
    #: What was piped to the command line, which the pipelines behind it know as `run.input`.
    input: Any = None
    #: Opens a backend by its name, and returns what runs a child on it. A worker has none.
    connect: Callable[[str, Any], Awaitable[Any]] | None = None
