"""The worker processes of `python.call`. A pool lives for one run, and grows on demand."""

import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self

import anyio

import loopkit
from loopkit._builtin.processes.process import Process
from loopkit._builtin.processes.supervisor import Supervisor
from loopkit._builtin.python.function import Importer
from loopkit._builtin.python.messages import (
    RELAYED,
    Relayed,
    RemoteException,
    is_whole,
    pack,
    take,
    unpack,
)
from loopkit._builtin.python.output import Output
from loopkit._builtin.python.script import Script

# A fresh interpreter: forking a parent that has threads can deadlock, and multiprocessing's own
# start would import the host's __main__ again. It takes the parent's sys.path to find loopkit.
_PROGRAM = """\
import sys
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from loopkit._builtin.python.worker import serve
serve()
"""
_SECONDS_TO_EXIT = 2


class Pool:
    """Worker processes. Each call has one to itself, so that a crash or a kill harms no other."""

    def __init__(self, supervisor: Supervisor, import_module: Importer, project: Path) -> None:
        self._supervisor = supervisor
        self._import_module = import_module
        self._settings = pickle.dumps((import_module, project, Script.current()))
        self._idle: dict[Process, Output] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Wait a moment for the workers to flush their files, before the supervisor ends them."""
        for worker in self._idle:
            worker.close_input()
        with anyio.move_on_after(_SECONDS_TO_EXIT):
            for worker in self._idle:
                await worker.wait()
        for output in self._idle.values():
            output.flush()

    async def call(
        self, reference: str, args: Mapping[str, Any], mask: Callable[[str], str]
    ) -> Any:
        """Return the function's result, or raise what stands for its exception."""
        request = await loopkit.to_thread(pack, (reference, args), "'args'")
        async with self._supervisor.use(self._take_worker) as worker:
            if worker not in self._idle:  # It is new.
                request = self._settings + request
            output = self._idle.pop(worker, None) or Output(mask)
            output.mask, worker.on_stderr = mask, output.write
            try:
                worker.send(request)
                result = await self._reply(worker, reference)
            finally:
                worker.receive_waiting()
                output.flush()
            self._idle[worker] = output
        if isinstance(result, RemoteException):
            raise await loopkit.to_thread(result.exception, self._import_module)
        return result

    async def _reply(self, worker: Process, reference: str) -> Any:
        """Serve the steps that the function calls, until it has ended."""

        def send(content: Any) -> None:
            worker.send(RELAYED + pack(content, "a step's result"))

        with loopkit.StepRelay.in_action(send) as receive:
            while True:
                await worker.wait(until=lambda: is_whole(worker.stdout))
                if not is_whole(worker.stdout):
                    raise loopkit.ActionError(
                        f"the process that ran {reference} {worker.describe_end()} before the "
                        "function returned."
                    )
                reply = await loopkit.to_thread(unpack, take(worker.stdout), self._import_module)
                if not isinstance(reply, Relayed):
                    return reply
                receive(reply.content)

    def _take_worker(self) -> Process:
        while self._idle:
            worker = next(reversed(self._idle))
            if worker.exit_code is None:
                return worker
            self._idle.pop(worker).flush()
        arguments = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        return self._supervisor.start(arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE)
