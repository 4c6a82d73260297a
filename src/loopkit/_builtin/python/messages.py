"""What a pool and its workers send each other.

A message is a pickle after its length. Pickles only cross this pipe, and are never stored.
"""

import io
import pickle
import struct
import sys
import traceback
from collections.abc import KeysView, ValuesView
from contextlib import suppress
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from loopkit import ActionError, Table
from loopkit._builtin.python.function import Importer
from loopkit._builtin.python.script import NAME_IN_WORKER

LENGTH = struct.Struct("!Q")
RELAYED = LENGTH.pack(0)
"""Tells a worker that the next message is about a step. To unpack a call may take an import."""


class InWorkerProcess(Exception):
    """Carries a worker's traceback into the log."""


class Relayed(NamedTuple):
    """A message about a step that the function calls."""

    content: Any


class RemoteException(NamedTuple):
    """An exception as text too, since many cannot be pickled or rebuilt."""

    message: str
    traceback: str
    retry: bool = True
    retry_after: float | None = None
    throttled: bool = False
    pickled: bytes = b""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, ActionError):
            retrying = error.retry, error.retry_after, error.throttled
            return cls(str(error), _traceback(error.__cause__), *retrying)
        pickled = b""
        with suppress(Exception):
            pickled = pack(error, "") if isinstance(error, Exception) else b""
        return cls(_message(error), _traceback(error), pickled=pickled)

    def exception(self, import_module: Importer) -> Exception:
        """This may import a module."""
        error: Exception = ActionError(self.message, self.retry, self.retry_after, self.throttled)
        with suppress(Exception):
            if (
                self.pickled
                and _message(own := unpack(self.pickled, import_module)) == self.message
            ):
                error = own
        error.__cause__ = InWorkerProcess(f"\n{self.traceback}") if self.traceback else None
        return error


def _message(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _traceback(error: BaseException | None) -> str:
    return "".join(traceback.format_exception(error)).rstrip() if error else ""


def pack(value: Any, what: str) -> bytes:
    """Make a message. `what` names the value in the error, if it cannot be pickled."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            # A table reads from files and journals that the other process does not have open,
            # and pickle takes no view of a dict.
            if isinstance(value, Table | KeysView | ValuesView):
                return list, (), None, iter(value)
            if isinstance(value, MappingProxyType):
                return dict, (dict(value),)
            return NotImplemented

    stream = io.BytesIO()
    try:
        Pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise ActionError(
            f"{what} cannot cross between processes: {error}. Use plain data, or dataclasses "
            "from the top level of a module.",
            retry=False,
        ) from None
    return LENGTH.pack(stream.tell()) + stream.getbuffer()


def is_whole(received: bytearray) -> bool:
    size = len(received) - LENGTH.size
    return size >= 0 and size >= int(LENGTH.unpack_from(received)[0])


def take(received: bytearray) -> bytes:
    """Remove the first message, which must be whole, and return it."""
    end = LENGTH.size + LENGTH.unpack_from(received)[0]
    message = bytes(memoryview(received)[:end])
    del received[:end]
    return message


def unpack(message: bytes, import_module: Importer) -> Any:
    """Read a message. Its classes are found as functions are: in the project first."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module in ("__main__", NAME_IN_WORKER):
                return attrgetter(name)(import_module("__main__"))
            return attrgetter(name)(sys.modules.get(module) or import_module(module))

    return Unpickler(io.BytesIO(message[LENGTH.size :])).load()
