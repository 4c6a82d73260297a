"""The program of a worker process."""

import asyncio
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from types import ModuleType
from typing import IO, Any

from loopkit import StepRelay
from loopkit._builtin.python.function import Function, Importer
from loopkit._builtin.python.messages import LENGTH, RELAYED, Relayed, RemoteException, pack, unpack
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
        pipes = _Pipes(calls, replies, import_module)
        while request := pipes.next_call():
            with StepRelay.in_process(pipes.relay) as pipes.receive:
                reply = _answer(request, find, import_module)
            sys.stderr.flush()
            pipes.write(reply)


class _Pipes:
    """From the first step on, a thread reads, as its answers come while the function runs."""

    receive: Callable[[Any], None]

    def __init__(self, calls: IO[bytes], replies: IO[bytes], import_module: Importer) -> None:
        self._calls, self._replies, self._import_module = calls, replies, import_module
        self._lock = threading.Lock()
        self._read: SimpleQueue[bytes] | None = None

    def next_call(self) -> bytes:
        """Returns nothing at the end."""
        return self._read.get() if self._read else self._next_message()

    def _next_message(self) -> bytes:
        length = self._calls.read(LENGTH.size)
        return length and length + self._calls.read(*LENGTH.unpack(length))

    def write(self, message: bytes) -> None:
        with self._lock:
            self._replies.write(message)
            self._replies.flush()

    def relay(self, content: Any) -> None:
        if self._read is None:
            self._read = SimpleQueue()
            threading.Thread(target=self._keep_reading, args=(self._read,), daemon=True).start()
        self.write(pack(Relayed(content), "a step's result"))

    def _keep_reading(self, calls: SimpleQueue[bytes]) -> None:
        while message := self._next_message():
            if message == RELAYED:
                self.receive(unpack(self._next_message(), self._import_module))
            else:
                calls.put(message)
        calls.put(b"")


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
