"""Runs a child in a process of its own, beside a worker, so that its crash harms no other.

This module is pickled by value, as `_cluster` is.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress

import cloudpickle  # type: ignore[import-untyped]
import psutil  # type: ignore[import-untyped]

_PROGRAM = """\
import pickle, socket, sys
channel = socket.socket(fileno=int(sys.argv[1]))
sys.path[:] = sys.argv[2:]
del sys.argv[1:]
serve, bundle, job = pickle.load(channel.makefile("rb"))
serve(channel, bundle, job)
"""
_SECONDS_TO_STOP = 10
_SECONDS_BETWEEN_MEMORY_CHECKS = 0.1


async def run_isolated(bundle: bytes, job: bytes, memory_limit: int | None) -> bytes:
    """Return the job's answer, or raise `ChildProcessError` with how its process ended."""
    near, far = socket.socketpair()
    with far:
        reader, writer = await asyncio.open_connection(sock=near)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-c", _PROGRAM, str(far.fileno()), *map(str, sys.path)),
            stdin=asyncio.subprocess.DEVNULL,
            pass_fds=[far.fileno()],
        )
    writer.write(cloudpickle.dumps((_serve, bundle, job)))
    # The process is awaited first, since one that it forked may hold the channel open.
    read_task = asyncio.create_task(reader.read())
    try:
        if (code := await _wait(process, memory_limit)) < 0:
            raise ChildProcessError(signal.strsignal(-code))
        if code or not (answer := await read_task):
            raise ChildProcessError(f"exit code {code}")
        return answer
    finally:
        read_task.cancel()
        writer.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _SECONDS_TO_STOP)
        finally:
            with suppress(ProcessLookupError):
                process.kill()


async def _wait(process: asyncio.subprocess.Process, memory_limit: int | None) -> int:
    """Hold the process to the worker's limit, since Dask watches only the worker itself."""
    while memory_limit and process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(process.pid).memory_info().rss > memory_limit:
                process.kill()
                raise ChildProcessError("it passed the worker's memory limit")
        await asyncio.sleep(_SECONDS_BETWEEN_MEMORY_CHECKS)
    return await process.wait()


def _serve(channel: socket.socket, bundle: bytes, job: bytes) -> None:
    """Be the process. It stops its child if the channel closes, as it does when the worker dies."""
    from loopkit import Worker

    async def run() -> bytes:
        async with Worker(bundle) as worker:
            loop, child = asyncio.get_running_loop(), asyncio.create_task(worker.run(job))

            def stop() -> None:
                loop.remove_reader(channel)
                child.cancel()

            loop.add_reader(channel, stop)
            return await child

    channel.set_inheritable(False)
    with suppress(asyncio.CancelledError, ConnectionError):
        channel.sendall(asyncio.run(run()))
        channel.shutdown(socket.SHUT_WR)
    # A thread that the child has left behind must not hold up its answer.
    os._exit(0)
