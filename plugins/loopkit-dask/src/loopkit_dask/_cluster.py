"""What runs on the scheduler and the workers.

This module is pickled by value and imports loopkit late, so the scheduler needs only Dask, and a
worker without loopkit can say so.
"""

import asyncio
import io
from contextlib import AsyncExitStack
from typing import Any

from distributed import Reschedule, Scheduler, SchedulerPlugin, Worker, WorkerPlugin
from distributed.worker_state_machine import SecedeEvent

from loopkit_dask._isolation import run_isolated

_SECONDS_IN_A_SLOT = 0.003
_MOST_ISOLATED = 16


class Runner(WorkerPlugin):
    """Holds one run's `loopkit.Worker`. Dask gives it to each worker, also to one that is late."""

    def __init__(self, bundle: bytes) -> None:
        self._bundle = bundle

    async def setup(self, worker: Worker) -> None:
        self._dask = worker
        self._running: dict[Any, asyncio.Task[bytes]] = {}
        self._exits = AsyncExitStack()
        self._processes = asyncio.Semaphore(_MOST_ISOLATED)
        self._is_closed = False
        self.failure: Exception | None = None
        self._problem = await self._open()
        if self._problem:
            self._problem = f"the Dask worker {worker.address} cannot be used: {self._problem}"
            raise RuntimeError(self._problem)

    async def _open(self) -> str | None:
        try:
            from loopkit import PipelineError, Worker
        except ImportError as error:
            return f"it cannot import loopkit ({error}). Install loopkit-runtime on every worker."
        try:
            self._worker = await self._exits.enter_async_context(Worker(self._bundle))
        except (PipelineError, OSError) as error:
            return str(error)
        return None

    async def __call__(self, key: str, job: io.BytesIO, isolate: bool) -> bytes | str:
        """Be the task of one child, and return its answer, or why this worker is of no use."""
        if self._problem:
            return self._problem
        if self._is_closed or self._dask.state.tasks[key].state == "cancelled":
            raise Reschedule
        run = self._run_isolated if isolate else self._worker.run
        self._running[key] = child = asyncio.create_task(run(job.getvalue()))
        timer = asyncio.get_running_loop().call_later(_SECONDS_IN_A_SLOT, self._secede, key)
        try:
            await asyncio.wait([child])
        finally:
            timer.cancel()
        del self._running[key]
        if child.cancelled():  # If anyone still wants it, it is the worker that is leaving.
            raise Reschedule
        return child.result()

    async def _run_isolated(self, job: bytes) -> bytes:
        async with self._processes:
            return await run_isolated(self._bundle, job, self._dask.memory_manager.memory_limit)

    def _secede(self, key: str) -> None:
        """Do for an async task what `distributed.secede` does: let the next one start.

        The loop's `parallel` says how many children run at once. One that waited for a free
        thread of the worker would use up its `timeout` there.
        """
        event = SecedeEvent(key=key, compute_duration=_SECONDS_IN_A_SLOT, stimulus_id=key)
        self._dask.handle_stimulus(event)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        """Stop a child that its caller has let go of. Dask would let it run to its end."""
        if finish == "released" and key in self._running:
            self._running[key].cancel()

    async def teardown(self, worker: Worker) -> None:
        self._is_closed = True
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)
        await self._exits.__aexit__(
            type(self.failure) if self.failure else None, self.failure, None
        )


def note_failure(name: str, cause: str, dask_worker: Worker) -> None:
    """Let the resources of a run's children learn that it has failed."""
    runner: Any = dask_worker.plugins[name]
    runner.failure = RuntimeError(cause)


class Janitor(SchedulerPlugin):
    """Removes the `Runner` of the same name when its client is gone, as after `kill -9`."""

    def __init__(self, name: str, client: str) -> None:
        self.name = name
        self._client = client

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)
