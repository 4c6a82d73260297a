"""The worker processes of `python.call`. A pool lives for one run, and grows on demand."""

import io
import os
import pickle
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from operator import attrgetter
from pathlib import Path
from subprocess import PIPE
from types import ModuleType
from typing import Any

import anyio

import loopkit
from loopkit._builtin.processes import Process, Processes, describe_end
from loopkit._builtin.python.worker import LENGTH, Failure, pack

# A fresh interpreter: forking a parent that has threads can deadlock, and multiprocessing's own
# start would import the host's __main__ again. It takes the parent's sys.path to find loopkit.
_PROGRAM = """\
import sys
project, lifeline, *sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from loopkit._builtin.python.worker import serve
serve(project, int(lifeline))
"""
_SECONDS_TO_EXIT = 2


class Pool:
    """Gives each call a worker to itself, so that a crash or a kill harms no other."""

    def __init__(self, processes: Processes, project: Path, lifeline: int) -> None:
        self._processes = processes
        self._project = project
        self._lifeline = lifeline
        self._idle: list[Process] = []

    async def call(self, ctx: loopkit.Context, reference: str, args: Mapping[str, Any]) -> Any:
        """Give the function's result, or raise what stands for its exception."""
        request = await loopkit.to_thread(pack, (reference, args), "'args'")
        async with self._processes.slots:
            worker = await self._processes.when_possible(self._take_worker)
            try:
                reply = await _exchange(worker, request, reference)
            except BaseException:
                worker.kill()
                raise
            self._idle.append(worker)
        result = await loopkit.to_thread(_Unpickler(reply, ctx.import_module).load)
        if isinstance(result, Failure):
            raise result.exception()
        return result

    async def dismiss(self) -> None:
        """Give the idle workers a moment to flush their files and run their exit handlers."""
        for worker in self._idle:
            worker.close_input()
        with anyio.move_on_after(_SECONDS_TO_EXIT):
            for worker in self._idle:
                await worker.wait()

    def _take_worker(self) -> Process:
        while self._idle:
            worker = self._idle.pop()
            if worker.exit_code is None:
                return worker
            worker.kill()
        path = [str(Path(entry).absolute()) for entry in sys.path]
        return self._processes.start(
            [sys.executable, "-c", _PROGRAM, str(self._project), str(self._lifeline), *path],
            stdin=PIPE,
            stdout=PIPE,
            pass_fds=[self._lifeline],
        )


@asynccontextmanager
async def open_pool(project: Path) -> AsyncIterator[Pool]:
    """Give a pool whose workers end with the block, or with this process."""
    lifeline, held_end = os.pipe()
    try:
        async with Processes() as processes:
            pool = Pool(processes, project, lifeline)
            yield pool
            await pool.dismiss()
    finally:
        os.close(lifeline)
        os.close(held_end)


async def _exchange(worker: Process, request: bytes, reference: str) -> bytes:
    received = worker.stdout

    def answered() -> bool:
        size = len(received) - LENGTH.size
        return size >= 0 and size >= int(LENGTH.unpack_from(received)[0])

    worker.send(request)
    await worker.wait(until=answered)
    if not answered():
        assert worker.exit_code is not None
        raise loopkit.ActionError(
            f"the process that ran {reference} {describe_end(worker.exit_code)} before the "
            "function returned."
        )
    reply = bytes(memoryview(received)[LENGTH.size :])
    received.clear()
    return reply


class _Unpickler(pickle.Unpickler):
    """Finds a result's classes as functions are found: in the project first."""

    def __init__(self, data: bytes, import_module: Callable[[str], ModuleType]) -> None:
        super().__init__(io.BytesIO(data))
        self._import_module = import_module

    def find_class(self, module: str, name: str) -> Any:
        return attrgetter(name)(sys.modules.get(module) or self._import_module(module))
