"""The scheduler and the workers of a local cluster, which only the holder of its key can reach."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, SpecCluster, Worker

from loopkit_dask._tls import Security

_SETTINGS = {
    # A daemon could not use multiprocessing, which a project's functions may do.
    "distributed.worker.daemon": False,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class _WithoutHttp:
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Dask has no setting that keeps this port closed."""


class _Scheduler(_WithoutHttp, Scheduler):
    pass


class _Worker(_WithoutHttp, Worker):
    pass


@asynccontextmanager
async def start(scratch: str) -> AsyncIterator[dict[str, Any]]:
    """Start a worker for each processor, and yield what a client needs: `address` and `tls`."""
    dask.config.set({**_SETTINGS, "temporary-directory": scratch})
    security = Security.temporary()  # type: ignore[no-untyped-call]
    # With any other host, Dask probes an outside address to learn its own.
    place = {"host": "127.0.0.1", "protocol": "tls://", "port": 0, "security": security}
    # Each death repeats all of a worker's children, so they are set apart after two, not four.
    allowed = dask.config.get("distributed.scheduler.allowed-failures", 1, dask.config.collect())
    scheduler = {"dashboard": False, "allowed_failures": allowed}
    worker = {"worker_class": _Worker, "nthreads": 1, "memory_limit": 0}
    async with SpecCluster(  # type: ignore[no-untyped-call]
        scheduler={"cls": _Scheduler, "options": place | scheduler},
        workers={n: {"cls": Nanny, "options": place | worker} for n in range(CPU_COUNT)},
        security=security,
        asynchronous=True,
    ) as cluster:
        names = ("tls_ca_file", "tls_client_cert", "tls_client_key")
        tls = {name: getattr(security, name) for name in names}
        yield {"address": cluster.scheduler_address, "tls": tls}
