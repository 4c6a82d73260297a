"""The program of a worker process."""

import asyncio
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType

from loopkit._builtin.python.function import Function, Importer
from loopkit._builtin.python.messages import LENGTH, RemoteException, pack, unpack
from loopkit._builtin.python.script import Script


def serve() -> None:
    """Read the settings from stdin, and answer the calls that follow, one at a time."""
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(1), "wb") as replies:
        # The function must not read or write the pool's pipes.
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        import_from_project, project, script = pickle.load(calls)
        import_module = partial(_import, import_from_project, script)
        find = cache(partial(Function.find, import_module=import_module, project=project))
        while length := calls.read(LENGTH.size):
            reply = _answer(length + calls.read(*LENGTH.unpack(length)), find, import_module)
            sys.stderr.flush()
            replies.write(reply)
            replies.flush()


def _import(import_from_project: Importer, script: Script, name: str) -> ModuleType:
    return script.load() if name == "__main__" else import_from_project(name)


def _answer(request: bytes, find: Callable[[str], Function], import_module: Importer) -> bytes:
    worker = os.getpid()
    try:
        reference, args = unpack(request, import_module)
        function = find(reference)
        result = function.call(args)
        if inspect.isawaitable(result):
            result = asyncio.run(function.finish(result))
        return pack(result, f"the result of {reference}")
    except BaseException as error:
        return pack(RemoteException.of(error), "the error")
    finally:
        if os.getpid() != worker:  # The function forked, and only one of the two may answer.
            os._exit(0)
