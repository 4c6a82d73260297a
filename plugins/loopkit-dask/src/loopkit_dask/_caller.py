"""The caller's end: joins a cluster, and makes one Dask task of each job."""

import asyncio
import io
import logging
import operator
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import dask
from dask.task_spec import Task
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, get_worker

from loopkit import ActionError, RunFailed
from loopkit_dask import _cluster, _isolation
from loopkit_dask._tls import Security

cloudpickle.register_pickle_by_value(_cluster)
cloudpickle.register_pickle_by_value(_isolation)

_SECONDS_TO_LEAVE = 15
_WAIT_FOR_EACH_JOB = 0.0005
_LONGEST_WAIT = 0.03
_MOST_UNEXPLAINED_LOSSES = 3
# Jobs that are sent together may be large, and the user can do nothing about it.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}


@asynccontextmanager
async def connect(
    bundle: bytes, address: str, tls: dict[str, str] | None = None
) -> AsyncIterator[Callable[..., Awaitable[bytes]]]:
    """Return the bundle to the cluster's workers, and yield the function that runs a job."""
    name = f"loopkit-{uuid.uuid4().hex}"
    async with AsyncExitStack() as exits:
        exits.enter_context(_without_dask_log())
        client = await _join(address, tls, exits)
        await _check_python(client)
        await client.register_plugin(_cluster.Janitor(name, client.id), name=name)
        exits.push_async_callback(_leave, client, name)
        try:
            await client.register_plugin(_cluster.Runner(bundle), name=name)
        except RuntimeError as error:
            raise ActionError(str(error), retry=False) from None
        try:
            yield _Sender(client, name, address).send
        except RunFailed as failure:
            with suppress(Exception):  # The failure may be that the cluster has gone.
                told = client.run(_cluster.note_failure, name, str(failure), on_error="ignore")
                await asyncio.wait_for(told, _SECONDS_TO_LEAVE)
            raise


@contextmanager
def _without_dask_log() -> Iterator[None]:
    """Mute the handlers that Dask adds for stderr, which it does unless the host has its own."""

    def mute(_: logging.LogRecord) -> bool:
        return False

    handlers = list(logging.getLogger("distributed").handlers)
    for handler in handlers:
        handler.addFilter(mute)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(mute)


async def _join(address: str, tls: dict[str, str] | None, exits: AsyncExitStack) -> Any:
    # Only the user's own setting: Dask's default of 30 s is long to wait for news of a typo.
    setting = dask.config.get("distributed.comm.timeouts.connect", 10, dask.config.collect())
    seconds = parse_timedelta(setting)
    try:
        security = Security(require_encryption=True, **tls) if tls else None  # type: ignore[no-untyped-call]
        client: Any = Client(  # type: ignore[no-untyped-call]
            address, timeout=seconds, security=security, asynchronous=True, set_as_default=False
        )
        exits.push_async_callback(client.close)
        # Dask's own timeout does not cover a server that accepts the connection and says nothing.
        async with asyncio.timeout(seconds + 2):
            await client
    except Exception as error:
        cause = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".") or "no answer"
        raise ActionError(
            f"cannot reach the Dask scheduler at {address}: {cause}. Start it, or mend address "
            "under [plugin.dask] in loopkit.toml."
        ) from None
    try:
        await client.wait_for_workers(1, timeout=3 * seconds)
    except TimeoutError:
        raise ActionError(
            f"the Dask scheduler at {address} had no worker for {3 * seconds:g} s. "
            f"Start one with: dask worker {address}"
        ) from None
    return client


async def _check_python(client: Any) -> None:
    """Code that is pickled by value can crash another release of Python."""
    versions, own = await client.get_versions(), "{}.{}".format(*sys.version_info)
    places = {f"worker {address}": it for address, it in versions["workers"].items()}
    for place, found in {"scheduler": versions["scheduler"], **places}.items():
        if (other := ".".join(found["host"]["python"].split(".")[:2])) != own:
            raise ActionError(
                f"the Dask {place} has Python {other}, and the caller has {own}. "
                "Use the same on all machines.",
                retry=False,
            )


async def _leave(client: Any, name: str) -> None:
    """Wait for the workers to clean up. If that fails, the `Janitor` still asks them to."""
    if client.status == "running":
        with suppress(Exception):
            await asyncio.wait_for(client.unregister_worker_plugin(name), _SECONDS_TO_LEAVE)


class _Job(NamedTuple):
    content: bytes
    isolate: bool


class _Sender:
    """Each job is a task of its own, so that none waits for another.

    Most of a task's cost is in the requests that submit and fetch it, and jobs share those.
    """

    def __init__(self, client: Any, name: str, address: str) -> None:
        self._client = client
        self._address = address
        self._unsent: list[tuple[_Job, asyncio.Future[Any]]] = []
        self._in_flight = 0
        self._crashes = 0
        self._next_fetch: asyncio.Event | None = None
        # This is `get_worker().plugins[name]`, in words that any scheduler can unpickle.
        plugins = Task(None, getattr, Task(None, get_worker), "plugins")
        self._runner = Task(None, operator.getitem, plugins, name)

    async def send(self, job: bytes) -> bytes:
        try:
            return await self._run(_Job(job, isolate=False))
        except KilledWorker:
            # Dask blames a worker's death on all of its tasks.
            return await self._run_isolated(job)

    async def _run_isolated(self, job: bytes) -> bytes:
        """Run a job in a process of its own, which shows whether it is the one that crashes."""
        # It still dies with its worker. Each child that is found to crash explains one such loss.
        losses, earlier_crashes = 0, self._crashes
        while losses < _MOST_UNEXPLAINED_LOSSES + self._crashes - earlier_crashes:
            try:
                return await self._run(_Job(job, isolate=True))
            except KilledWorker:
                losses += 1
            except ChildProcessError as error:
                self._crashes += 1
                raise ActionError(
                    f"this child killed its Dask worker, and then a process of its own ({error}). "
                    "It may crash Python, or use up the memory: try it without the backend."
                ) from None
        raise ActionError(
            "Dask workers kept dying while they ran this child, even in a process of its own. "
            "See their logs: their machines may be out of memory."
        )

    async def _run(self, job: _Job) -> bytes:
        try:
            answer = await self._answer(await self._submit(job))
        except CancelledError:
            raise ActionError(
                f"the connection to the Dask scheduler at {self._address} was lost. "
                "Resume the run when it is back.",
                retry=False,
            ) from None
        if isinstance(answer, str):
            raise ActionError(answer)
        return answer

    def _submit(self, job: _Job) -> asyncio.Future[Any]:
        """Return Dask's future for a job. All those of one turn of the event loop go together."""
        loop = asyncio.get_running_loop()
        if not self._unsent:
            loop.call_soon(self._submit_unsent)
        self._unsent.append((job, submitted := loop.create_future()))
        return submitted

    def _submit_unsent(self) -> None:
        unsent = [entry for entry in self._unsent if not entry[1].cancelled()]
        self._unsent = []
        try:
            futures = self._map([job for job, _ in unsent]) if unsent else []
        except Exception as error:
            for _, submitted in unsent:
                submitted.set_exception(error)
        else:
            for (_, submitted), future in zip(unsent, futures, strict=True):
                submitted.set_result(future)

    def _map(self, jobs: list[_Job]) -> Any:
        if self._client.status != "running":
            raise CancelledError
        keyed = {f"loopkit-{uuid.uuid4().hex}": job for job in jobs}
        # Dask logs the arguments of a task that raises, and bare bytes would show their secrets.
        calls = [
            Task(None, operator.call, self._runner, key, io.BytesIO(content), isolate)
            for key, (content, isolate) in keyed.items()
        ]
        with dask.config.set(_NO_SIZE_WARNING):
            # Dask awaits a task only if its outermost function is async, as `wait_for` is.
            return self._client.map(
                asyncio.wait_for, calls, [None] * len(calls), key=[*keyed], pure=False
            )

    async def _answer(self, future: Any) -> bytes | str:
        self._in_flight += 1
        try:
            await future.exception()
            await self._fetch_time().wait()
            # Dask makes one request of these fetches, which a cancelled wait would cancel for all.
            [answer] = await asyncio.shield(asyncio.gather(future, return_exceptions=True))
        finally:
            self._in_flight -= 1
            future.release()
        if isinstance(answer, BaseException):
            raise answer
        return answer  # type: ignore[no-any-return]

    def _fetch_time(self) -> asyncio.Event:
        """Let finished jobs gather, for longer the more there are that may join them."""
        if self._next_fetch is None or self._next_fetch.is_set():
            self._next_fetch = asyncio.Event()
            seconds = min(self._in_flight * _WAIT_FOR_EACH_JOB, _LONGEST_WAIT)
            asyncio.get_running_loop().call_later(seconds, self._next_fetch.set)
        return self._next_fetch
