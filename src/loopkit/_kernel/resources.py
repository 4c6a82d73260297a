"""What actions share for the length of a run, such as connection pools."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

Factory = Callable[..., AbstractAsyncContextManager[Any]]


def _key(factory: Factory, arguments: tuple[Any, ...]) -> object:
    """Settings and other mappings have no hash, and are known by what they hold."""
    return factory, *[repr(it) if isinstance(it, Mapping | list) else it for it in arguments]


class Resources:
    """Each is held by a task of its own, so that no step's timeout can close it for the others."""

    def __init__(self) -> None:
        self._values: dict[object, Any] = {}
        self._opening: dict[object, tuple[asyncio.Task[None], asyncio.Future[Any]]] = {}
        self._open: list[tuple[asyncio.Task[Any], asyncio.Event]] = []

    async def get(self, factory: Factory, arguments: tuple[Any, ...]) -> Any:
        key = _key(factory, arguments)
        if key in self._values:
            return self._values[key]
        if key not in self._opening:
            opened = asyncio.get_running_loop().create_future()
            self._opening[key] = asyncio.create_task(self._hold(factory, arguments, opened)), opened
        if error := await asyncio.shield(self._opening[key][1]):
            raise error
        return self._values[key]

    async def _hold(
        self, factory: Factory, arguments: tuple[Any, ...], opened: asyncio.Future[Any]
    ) -> None:
        key, release = _key(factory, arguments), asyncio.Event()
        try:
            async with factory(*arguments) as value:
                self._values[key] = value
                self._open.append((self._opening.pop(key)[0], release))
                opened.set_result(None)
                await release.wait()
        except Exception as error:
            if opened.done():
                raise
            # Forgotten, so that the next attempt opens it anew.
            del self._opening[key]
            opened.set_result(error)

    async def close(self) -> list[BaseException]:
        """Leave each, the last opened first. Gives the errors that this raised."""
        if unopened := [task for task, _ in self._opening.values()]:
            for task in unopened:
                task.cancel()
            await asyncio.wait(unopened)
        errors = []
        while self._open:
            task, release = self._open.pop()
            release.set()
            await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                errors.append(error)
        return errors
