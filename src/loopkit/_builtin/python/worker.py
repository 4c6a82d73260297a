"""The program of a worker process."""

import asyncio
import importlib
import inspect
import os
import sys
from pathlib import Path

from loopkit._builtin.python.function import Function
from loopkit._builtin.python.messages import LENGTH, Failure, pack, unpack


def serve(project: str) -> None:
    """Answer the calls that come on stdin, one at a time, until it ends."""
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(1), "wb") as replies:
        # The function must not read or write the pool's pipes.
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        sys.path.insert(0, project)
        while length := calls.read(LENGTH.size):
            reply = _answer(length + calls.read(*LENGTH.unpack(length)), Path(project))
            sys.stderr.flush()
            replies.write(reply)
            replies.flush()


def _answer(request: bytes, project: Path) -> bytes:
    worker = os.getpid()
    try:
        reference, args = unpack(request, importlib.import_module)
        function = Function.find(reference, importlib.import_module, project)
        result = function.call(args)
        if inspect.isawaitable(result):
            result = asyncio.run(function.finish(result))
        return pack(result, f"the result of {reference}")
    except BaseException as error:
        return pack(Failure.of(error), "the error")
    finally:
        if os.getpid() != worker:  # The function forked, and only one of the two may answer.
            os._exit(0)
