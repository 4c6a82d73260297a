"""What actions share for the length of a run, such as connection pools."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, closing
from contextvars import copy_context
from functools import partial
from typing import Any

from loopkit._concurrency.threads import Thread
from loopkit._language.errors import describe

Factory = Callable[..., AbstractAsyncContextManager[Any] | AbstractContextManager[Any]]


class _Unhashable:
    """Lets a value without a hash be a key, which is found by equality alone."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return hash(type(self._value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashable) and (
            self._value is other._value or (self._value == other._value) is True
        )


def _key(value: Any) -> object:
    """Return what is equal only for equal values of one type."""
    if isinstance(value, Mapping):
        return frozenset((_key(name), _key(entry)) for name, entry in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    try:
        hash(value)
    except TypeError:
        return _Unhashable(value)
    return type(value), value


class _Resource:
    """It is held by a task of its own, so that no step's timeout can close it for the others.

    It adds itself to `opened` once it is open.
    """

    def __init__(
        self, manager: Callable[[], Any], opened: list["_Resource"], warn: Callable[[str], None]
    ) -> None:
        loop = asyncio.get_running_loop()
        self.value: Any = None
        self.is_open, self.warn = False, warn
        #: Resolves to None, or to what opening raised.
        self.opened: asyncio.Future[BaseException | None] = loop.create_future()
        #: Resolves to None, or to the exception with which to leave the block.
        self.released: asyncio.Future[Exception | None] = loop.create_future()
        self.task = asyncio.create_task(self._hold(manager, opened, warn))

    async def _hold(
        self, manager: Callable[[], Any], opened: list["_Resource"], warn: Callable[[str], None]
    ) -> BaseException | None:
        """Return what leaving the block raised, unless that was the run's own failure."""
        failure = None
        try:
            async with manager() as self.value:
                self.is_open = True
                opened.append(self)
                self.opened.set_result(None)
                try:
                    failure = await self.released
                finally:
                    self.is_open = False
                if failure:
                    raise failure
        except (Exception, asyncio.CancelledError) as error:
            if not self.opened.done():
                self.opened.set_result(error)
            elif self.released.cancelled():
                warn(
                    f"a resource closed by itself, and is opened anew if needed: {describe(error)}"
                )
            elif not _is_only(failure, error):
                return error
        return None

    @property
    def is_usable(self) -> bool:
        """Most clients and connections say in one of these two ways that they have closed."""
        says = getattr(self.value, "closed", None) or getattr(self.value, "is_closed", None)
        return self.is_open and says is not True

    @property
    def has_closed_well(self) -> bool:
        return self.task.done() and (self.task.cancelled() or not self.task.result())

    def release(self, failure: Exception | None) -> None:
        if not self.released.done():
            self.released.set_result(failure)


def _entered(factory: Factory, arguments: tuple[Any, ...]) -> AbstractAsyncContextManager[Any]:
    manager = factory(*arguments)
    return manager if hasattr(manager, "__aenter__") else _OnThread(manager)  # type: ignore[return-value]


class _OnThread:
    """Enters and leaves a plain context manager on one thread, since both may block."""

    def __init__(self, manager: Any) -> None:
        if not hasattr(manager, "__enter__"):
            raise TypeError(f"a resource must be a context manager, not a {type(manager).__name__}")
        self._manager, self._thread, self._context = manager, Thread(), copy_context()

    async def __aenter__(self) -> Any:
        try:
            return await self._thread.call(partial(self._context.run, self._manager.__enter__))
        except BaseException:
            self._thread.close()
            raise

    async def __aexit__(self, *ending: Any) -> Any:
        leave = partial(self._context.run, self._manager.__exit__, *ending)
        with closing(self._thread):
            return await self._thread.call(leave)


def _is_only(failure: Exception | None, error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(_is_only(failure, inner) for inner in error.exceptions)
    return error is failure


class Resources:
    """Opens each resource at its first use, and again if it has closed.

    If they outlast runs, `warn` hears of each that fails as it is closed.
    """

    def __init__(self, warn: Callable[[str], None] | None = None) -> None:
        self.warn = warn
        self._by_key: dict[object, _Resource] = {}
        self._opened: list[_Resource] = []

    def warn_masked(self, mask: Callable[[str], str], message: str) -> None:
        """Warn of a resource that may have the secrets of a run which has ended."""
        if self.warn:
            self.warn(mask(message))

    async def get(
        self, factory: Factory, arguments: tuple[Any, ...], warn: Callable[[str], None]
    ) -> Any:
        key = (factory, _key(arguments)) if arguments else factory
        resource = self._by_key.get(key)
        if resource and resource.is_usable:
            return resource.value
        if resource is None or resource.opened.done():
            if resource:
                resource.release(None)
                self._opened[:] = [it for it in self._opened if not it.has_closed_well]
            resource = self._by_key[key] = _Resource(
                lambda: _entered(factory, arguments), self._opened, warn
            )
        if error := await asyncio.shield(resource.opened):
            raise error
        return resource.value

    async def close(self, failure: Exception | None) -> list[BaseException]:
        """Leave each, the last opened first, as a `with` block that ends in `failure`.

        Returns the errors that this raised. The resources that are still open learn of those too.
        """
        if opening := [it.task for it in self._by_key.values() if not it.opened.done()]:
            for task in opening:
                task.cancel()
            await asyncio.wait(opening)
        errors: list[BaseException] = []
        while self._opened:
            resource = self._opened.pop()
            resource.release(failure)
            await asyncio.wait([resource.task])
            if not resource.task.cancelled() and (error := resource.task.result()):
                errors.append(error)
                if self.warn:
                    resource.warn(f"a resource failed as it was closed: {describe(error)}")
                failure = failure or (error if isinstance(error, Exception) else None)
        return errors
