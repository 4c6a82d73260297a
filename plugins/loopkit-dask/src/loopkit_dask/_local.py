"""A cluster on loopback for one run, in processes of its own.

Started in the caller's process, a cluster would import the caller's `__main__` again in each
worker, write its log on the caller's stderr, and have no chance to clean up after `kill -9`.
"""

import asyncio
import json
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any, TextIO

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


@asynccontextmanager
async def local_cluster() -> AsyncIterator[dict[str, Any]]:
    """Start the cluster, and yield its `address` and its `tls` keys, which come through a pipe."""
    # In a session of its own, Ctrl-C reaches only the caller, which then closes it in order.
    # Workers inherit -P, without which a project's random.py would replace Python's as they start.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-u", "-c", _PROGRAM, *map(str, sys.path)),
        stdin=PIPE,
        stdout=PIPE,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    try:
        line = (await process.stdout.readline()).decode().strip()
        if not line.startswith("{"):
            raise loopkit.ActionError(
                f"the local Dask cluster did not start: {line or 'its process ended'}. Mend that, "
                "or give a scheduler's address under [plugin.dask] in loopkit.toml."
            )
        yield json.loads(line)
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
    """Print how to reach the cluster, and keep it until stdin ends, as when the caller dies."""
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
    from loopkit_dask import _nodes

    async with _nodes.start(scratch) as access:
        print(json.dumps(access), file=report)
        await asyncio.to_thread(os.read, 0, 1)
