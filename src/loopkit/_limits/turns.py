"""What puts an item off: its turn in its loop, and `--limit`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import attrs

from loopkit._language.errors import Suspended
from loopkit._language.policy import Rate
from loopkit._limits.allowance import Allowance


class Waits(set[asyncio.Future[None]]):
    """Some waits that end together, with an `interruption`, as does each that begins after it."""

    interruption: Suspended | None = None

    def interrupt(self, interruption: Suspended) -> None:
        self.interruption = interruption
        for wait in self:
            if not wait.done():
                wait.set_exception(interruption)


@attrs.define(eq=False, repr=False)
class Turn:
    """What an item's first call must wait for: its loop's `pause` and `rate`."""

    #: That of the item around it.
    outer: "Turn | None"
    #: Its loop's. A stop leaves out the items that wait for their first call.
    waits: Waits
    pause: Callable[[Any], Awaitable[None]] | None
    rates: dict[Allowance, Rate | None]
    is_taken: bool = False
    lock: asyncio.Lock = attrs.Factory(asyncio.Lock)


class Quota:
    """How many more items a loop may start. One that is checked and kept gives its place back."""

    def __init__(self, size: int) -> None:
        self.left, self._checking, self._checked = size, 0, asyncio.Event()

    async def take(self) -> bool:
        while self.left <= 0 and self._checking:
            self._checked.clear()
            await self._checked.wait()
        self.left -= (has_room := self.left > 0)
        return has_room

    def begin_check(self) -> None:
        self._checking += 1

    def end_check(self, kept: int) -> None:
        self._checking, self.left = self._checking - 1, self.left + kept
        self._checked.set()
