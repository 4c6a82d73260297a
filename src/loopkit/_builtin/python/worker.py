"""The program of a worker process, and the messages that it exchanges with its pool.

A message is a pickle after its length. Pickles only cross this pipe, and are never stored.
"""

import asyncio
import importlib
import inspect
import io
import os
import pickle
import struct
import sys
import traceback
from collections.abc import Awaitable
from typing import Any, NamedTuple, Self

from loopkit import ActionError, Table
from loopkit._builtin.python import function as python_function

LENGTH = struct.Struct("!Q")


class Failure(NamedTuple):
    """An exception as text, since many cannot be pickled or rebuilt."""

    kind: str
    message: str
    traceback: str
    steering: tuple[bool, float | None] | None  # An ActionError's `retry` and `retry_after`.

    @classmethod
    def of(cls, error: BaseException) -> Self:
        steering = (error.retry, error.retry_after) if isinstance(error, ActionError) else None
        shown = error.__cause__ if steering else error
        lines = traceback.format_exception(shown) if shown else []
        return cls(type(error).__name__, str(error), "".join(lines).rstrip(), steering)

    def exception(self) -> Exception:
        """Make an exception that reads like the original, and steers the retry as it did."""
        error: Exception = (
            ActionError(self.message, *self.steering)
            if self.steering
            else type(self.kind, (Exception,), {"__module__": "builtins"})(self.message)
        )
        if self.traceback:
            error.__cause__ = InWorkerProcess(f"\n{self.traceback}")
        return error


class InWorkerProcess(Exception):
    """Carries a worker's traceback into the log."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A table reads from files and journals that the other process does not have open.
        return (list, (), None, iter(value)) if isinstance(value, Table) else NotImplemented


def pack(value: Any, what: str) -> bytes:
    """Make a message. `what` names the value in the error, if it cannot be pickled."""
    stream = io.BytesIO()
    try:
        _Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise ActionError(
            f"{what} cannot cross between processes: {error}. Use plain data, or dataclasses "
            "from the top level of a module.",
            retry=False,
        ) from None
    return LENGTH.pack(stream.tell()) + stream.getbuffer()


def serve(project: str, lifeline: int) -> None:
    """Answer the calls that come on stdin, one at a time, until it ends."""
    # The lifeline ends when the parent does, even by kill -9. A thread could not watch it while
    # the function holds the interpreter's lock, so a shell does, and then kills this group.
    os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", "read line; kill -s KILL 0"],
        {},
        file_actions=[(os.POSIX_SPAWN_DUP2, lifeline, 0), (os.POSIX_SPAWN_CLOSE, 1)],
    )
    os.close(lifeline)
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(1), "wb") as replies:
        # The function must not read or write the pool's pipes.
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        sys.path.insert(0, project)
        while length := calls.read(LENGTH.size):
            replies.write(_answer(calls.read(*LENGTH.unpack(length)), project))
            sys.stderr.flush()
            replies.flush()


def _answer(request: bytes, project: str) -> bytes:
    worker = os.getpid()
    try:
        os.chdir(project)
        reference, args = pickle.loads(request)
        function = python_function.find(reference, importlib.import_module, project)
        result = python_function.call(reference, function, args)
        if inspect.isawaitable(result):
            with python_function.exit_as_failure(reference):
                result = asyncio.run(_awaited(result))
        return pack(result, f"the result of {reference}")
    except BaseException as error:
        return pack(Failure.of(error), "the error")
    finally:
        if os.getpid() != worker:  # The function forked, and only one of the two may answer.
            os._exit(0)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result
