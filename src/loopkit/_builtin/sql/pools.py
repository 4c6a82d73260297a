"""A run's connections: who waits for one, which stay open, and how a cancelled step lets go."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Generic, Self, TypeVar

import anyio

import loopkit
from loopkit import ActionError
from loopkit._builtin.sql.address import Address
from loopkit._builtin.sql.default_file import DefaultFile

if TYPE_CHECKING:
    from sqlalchemy import Engine

    from loopkit._builtin.sql.session import Session

_Result = TypeVar("_Result")

# A third of what a PostgreSQL server allows by default.
CONNECTIONS_PER_DATABASE = 32
# A loop over a thousand tenants must not keep a thousand databases open.
IDLE_DATABASES = 8
_SECONDS_TO_STOP = 5


class _ConnectionPool:
    """Steps wait here on the event loop, in order, so that waiting takes no thread."""

    def __init__(self, address: Address) -> None:
        self.address = address
        # The default database has one connection, so that its settings hold for all steps.
        self._size = 1 if address.is_default else CONNECTIONS_PER_DATABASE
        self.slots = anyio.Semaphore(self._size)
        self.write_lock = nullcontext() if address.url else anyio.Lock()
        self.users = 0
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def engine(self, kind: type[Session]) -> Engine:
        from sqlalchemy import QueuePool

        with self._opening:
            self._engine = self._engine or kind.engine(
                self.address,
                isolation_level="AUTOCOMMIT",
                poolclass=QueuePool,
                pool_size=self._size,
                max_overflow=0,
                pool_timeout=None,
                pool_use_lifo=True,
                pool_reset_on_return=None,
            )
            return self._engine

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()


class ConnectionPools:
    """The resource that holds a pool for each database in use."""

    def __init__(self) -> None:
        self._pools: dict[Address, _ConnectionPool] = {}
        self._default_file: DefaultFile | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await _close(list(self._pools.values()))
        if self._default_file:
            self._default_file.delete_unless_kept()

    def default_file(self, ctx: loopkit.Context) -> DefaultFile:
        folder = ctx.run_folder  # Asked each time, which is how a run knows who uses it.
        self._default_file = self._default_file or DefaultFile(folder.resolve())
        return self._default_file

    async def run(
        self,
        address: Address,
        work: Callable[[Session], _Result],
        *,
        writes: bool,
        label: str,
        warn: Callable[[str], None],
    ) -> _Result:
        """Call `work` on a thread. Cancelling ends its statement, and undoes its transaction."""
        # Putting it back last keeps the pools in the order of their use.
        pool = self._pools.pop(address) if address in self._pools else _ConnectionPool(address)
        self._pools[address] = pool
        pool.users += 1
        job = _Job(pool, work, label, warn)
        try:
            await _close(self._evict_idle())
            async with pool.write_lock if writes else nullcontext(), pool.slots:
                try:
                    return await loopkit.to_thread(job.run)
                except anyio.get_cancelled_exc_class():
                    job.stopped.set()
                    with anyio.CancelScope(shield=True):
                        await loopkit.to_thread(job.interrupt)
                    raise
        finally:
            pool.users -= 1

    def _evict_idle(self) -> list[_ConnectionPool]:
        idle = [at for at, pool in self._pools.items() if not pool.users and not at.is_default]
        return [self._pools.pop(address) for address in idle[:-IDLE_DATABASES]]


async def _close(pools: list[_ConnectionPool]) -> None:
    with anyio.CancelScope(shield=True):
        for pool in pools:
            await loopkit.to_thread(pool.close)


class _Job(Generic[_Result]):
    """Work that one thread does, and that another can stop."""

    def __init__(
        self,
        pool: _ConnectionPool,
        work: Callable[[Session], _Result],
        label: str,
        warn: Callable[[str], None],
    ) -> None:
        self.stopped = threading.Event()
        self._pool = pool
        self._work = work
        self._label = label
        self._warn = warn
        self._finished = threading.Event()
        self._has_connected = False
        # The lock keeps an interrupt from reaching a connection that has gone on to other work.
        self._session: Session | None = None
        self._session_lock = threading.Lock()

    def run(self) -> _Result:
        kind = _session_class(self._pool.address)
        try:
            return self._run(kind)
        except Exception as error:
            cause = _explain(kind, error)
            if cause is None:
                raise
            for password in self._pool.address.passwords:
                cause = cause.replace(password, "***")
            raise ActionError(f"{self._label}: {cause}") from None
        finally:
            self._finished.set()

    def interrupt(self) -> None:
        """Wait for a stopped job to end. One that is still connecting will run nothing."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        # An interrupt that arrives just before its statement is lost, so it is repeated.
        while self._has_connected and time.monotonic() < deadline:
            with self._session_lock:
                if self._session:
                    self._session.interrupt()
            if self._finished.wait(0.05):
                return

    def _run(self, kind: type[Session]) -> _Result:
        with self._pool.engine(kind).connect() as connection:
            session = kind(connection, self.stopped, lambda it: self._warn(f"{self._label} {it}"))
            self._session, self._has_connected = session, True
            try:
                return self._work(session)
            finally:
                with self._session_lock:
                    self._session = None
                needs_cleanup = self.stopped.is_set() or session.needs_cleanup
                try:
                    session.reset()
                except Exception:  # It is broken; the step's own error says how.
                    needs_cleanup = True
                if needs_cleanup and not self._pool.address.is_default:
                    connection.invalidate()


def _session_class(address: Address) -> type[Session]:
    if address.is_default:
        from loopkit._builtin.sql.default_session import DefaultSession

        return DefaultSession
    if not address.url:
        from loopkit._builtin.sql.sqlite import SQLiteSession

        return SQLiteSession
    try:
        from loopkit._builtin.sql.postgres import PostgresSession
    except ImportError as error:
        raise ActionError(
            "PostgreSQL needs the driver psycopg 3. Install it with: pip install "
            f"'loopkit-runtime[postgres]' ({str(error).splitlines()[0]})",
            retry=False,
        ) from None
    return PostgresSession


def _explain(kind: type[Session], error: Exception) -> str | None:
    """SQLAlchemy's own message would show the values, so the driver's is used."""
    from sqlalchemy.exc import ArgumentError

    inner = getattr(error, "orig", None) or error
    cause: str | None
    if isinstance(inner, UnicodeEncodeError):
        cause = f"{inner.object[inner.start]!a} is only half of a character, and cannot be sent."
    elif isinstance(inner, ArgumentError | OSError):
        cause = str(inner)
    else:
        cause = kind.explain(inner)
    return cause and "".join([*getattr(error, "__notes__", ()), cause])
