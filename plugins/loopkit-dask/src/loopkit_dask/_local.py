"""A cluster on loopback for one run, in processes of its own.

Started in the caller's process, a cluster would import the caller's `__main__` again in each
worker, write its log on the caller's stderr, and have no chance to clean up after `kill -9`.
"""

import asyncio
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import TextIO

import loopkit

# It takes the caller's sys.path, so that workers can import whatever the caller can.
_PROGRAM = """\
import sys
sys.path[:] = sys.argv[1:]
del sys.argv[1:]
from loopkit_dask._local import serve
serve()
"""
_SECONDS_TO_CLOSE = 10
_SETTINGS = {
    # A daemon could not use multiprocessing, which a project's functions may do.
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    # Dask always listens for HTTP. It then has nothing to serve.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@asynccontextmanager
async def local_cluster() -> AsyncIterator[str]:
    """Start a worker for each processor, and give the address of their scheduler."""
    # In a session of its own, Ctrl-C reaches only the caller, which then closes it in order.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-u", "-c", _PROGRAM, *map(str, sys.path)),
        stdin=PIPE,
        stdout=PIPE,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        line = (await process.stdout.readline()).decode().strip()
        if not line.startswith("tcp://"):
            raise loopkit.ActionError(
                f"the local Dask cluster did not start: {line or 'its process ended'}. Mend that, "
                "or give a scheduler's address under [plugin.dask] in loopkit.toml."
            )
        yield line
    finally:
        process.stdin.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _SECONDS_TO_CLOSE)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def serve() -> None:
    """Print the cluster's address, and keep it until stdin ends, as it does if the caller dies."""
    with os.fdopen(os.dup(1), "w", buffering=1) as report:
        # What a project's functions print goes to the caller's stderr, and Dask's log nowhere.
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            with tempfile.TemporaryDirectory(prefix="loopkit-dask-") as scratch:
                asyncio.run(_serve(report, scratch))
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            print(*f"{type(cause).__name__}: {cause}".rstrip(".").split(), file=report)


async def _serve(report: TextIO, scratch: str) -> None:
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    dask.config.set({**_SETTINGS, "temporary-directory": scratch})
    # With any other host or protocol, Dask probes an outside address to learn its own.
    async with LocalCluster(  # type: ignore[no-untyped-call]
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        n_workers=CPU_COUNT,
        threads_per_worker=1,
        memory_limit=0,
        asynchronous=True,
    ) as cluster:
        print(cluster.scheduler_address, file=report)
        await asyncio.to_thread(os.read, 0, 1)
