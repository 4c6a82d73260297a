"""Lets a function that runs in another process call steps.

The action's process has the entry and the chain of each call. The other one has the function, its
arguments and its exceptions, so only plain data crosses.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import count
from typing import Any

import attrs

from loopkit._calls.caller import CALLER, Caller
from loopkit._concurrency.crossing import Outcome, outcome_of, result_of
from loopkit._kernel.nested import Marked, StepCall
from loopkit._language.errors import ActionError, as_failure, describe, is_retried
from loopkit._runtime.step import current_calls
from loopkit._store.exact import Speller

Post = Callable[[Any], None]
# From the other process: a new call, how an attempt has ended, and that its caller has gone.
_CALL, _RAN, _CANCEL = "call", "ran", "cancel"
# To it: make an attempt, give one up, and how the call has ended.
_RUN, _STOP, _END = "run", "stop", "end"
_AROUND: contextvars.ContextVar[int] = contextvars.ContextVar("the step around", default=0)
_NUMBERS, _STARTING = count(1), threading.Lock()


class StepRelay:
    """Each end is a block that takes a function to send a message, and gives one to receive one.

    A message can be pickled. Deliver them in order.
    """

    @staticmethod
    def in_action(send: Post) -> AbstractContextManager[Post]:
        """Take the other end's calls as this action's own. Use it on the event loop."""
        return _in_action(send)

    @staticmethod
    def in_process(send: Post) -> AbstractContextManager[Post]:
        """Pass on the steps that are called in the block. Both functions work on any thread."""
        return _in_process(send)


class _FarFailure(ActionError):
    """Stands for an exception that has stayed in the other process."""


class _NearEnd:
    def __init__(self, send: Post) -> None:
        self.send, self.tasks = send, dict[int, asyncio.Task[None]]()
        self._contexts = {0: contextvars.copy_context()}
        self._attempts: dict[int, asyncio.Future[Any]] = {}

    def receive(self, message: Any) -> None:
        kind, number, *rest = message
        if kind == _CALL:
            context = self._contexts.get(rest[0], self._contexts[0]).copy()
            self.tasks[number] = asyncio.create_task(self._call(number, rest[1]), context=context)
        elif kind == _CANCEL and number in self.tasks:
            self.tasks[number].cancel()
        elif kind == _RAN and (ran := self._attempts.pop(number, None)) and not ran.done():
            ran.set_result(rest)

    async def _call(self, number: int, request: StepCall) -> None:
        request.work, calls = lambda: self._attempt(number), current_calls()
        value, error = await outcome_of(calls.call(request) if calls else self._attempt(number))
        self._contexts.pop(number, None)
        if self.tasks.pop(number, None):
            self.send((_END, number, value, _portable(error), isinstance(error, _FarFailure)))

    async def _attempt(self, number: int) -> Any:
        self._contexts[number] = contextvars.copy_context()
        ran = self._attempts[own := next(_NUMBERS)] = asyncio.get_running_loop().create_future()
        self.send((_RUN, number, own))
        try:
            value, failure = await ran
        except asyncio.CancelledError:
            if number in self.tasks:
                self.send((_STOP, number))
            raise
        if failure:
            raise _FarFailure(*failure)
        return value


def _portable(error: BaseException | None) -> BaseException | None:
    """Middleware may raise what cannot be pickled."""
    if error is None or type(error).__module__.startswith(("builtins", "asyncio", "loopkit.")):
        return error
    return ActionError(describe(error))


@contextmanager
def _in_action(send: Post) -> Iterator[Post]:
    end = _NearEnd(send)
    try:
        yield end.receive
    finally:
        while end.tasks:
            end.tasks.popitem()[1].cancel()


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="loopkit", daemon=True).start()
    return loop


class _FarEnd:
    speller = Speller()  # A worker serves one run.
    thread = None  # No function runs on that of its loop.

    def __init__(self, send: Post) -> None:
        self.send, self.inboxes = send, dict[int, asyncio.Queue[Any]]()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with _STARTING:
            return _own_loop()

    def receive(self, message: Any) -> None:
        if inbox := self.inboxes.get(message[1]):
            self.loop.call_soon_threadsafe(inbox.put_nowait, message)

    async def call(self, request: StepCall) -> Any:
        inbox = self.inboxes[number := next(_NUMBERS)] = asyncio.Queue()
        sent = attrs.evolve(request, marked=_without_types(request.marked), work=None)  # type: ignore[arg-type]
        self.send((_CALL, number, _AROUND.get(), sent))
        attempt: asyncio.Task[Outcome] | None = None
        try:
            while (message := await inbox.get())[0] != _END:
                if message[0] == _RUN:
                    attempt = asyncio.create_task(self._attempt(request, *message[1:]))
                elif attempt:
                    attempt.cancel()
        except asyncio.CancelledError:
            self.send((_CANCEL, number))
            raise
        finally:
            del self.inboxes[number]
            if attempt:
                attempt.cancel()
        *_, value, error, is_own = message
        return result_of(attempt.result() if is_own and attempt else (value, error))

    async def _attempt(self, request: StepCall, number: int, own: int) -> Outcome:
        _AROUND.set(number)
        value, error = await outcome_of(request.work())  # type: ignore[arg-type]
        failure = None
        if error is not None:
            failed = as_failure(error)
            may_retry = is_retried(failed, dict(request.marked.keys).get("retry_on"))
            failure = str(failed), may_retry, failed.retry_after, failed.throttled
        self.send((_RAN, own, value, failure))
        return value, error


def _without_types(marked: Marked) -> Marked:
    """The other process need not import the exceptions of `retry_on`. It judges only timeouts."""
    keys = dict(marked.keys)
    if "retry_on" in keys:
        keys["retry_on"] = (
            _FarFailure,
            *[TimeoutError] * issubclass(TimeoutError, keys["retry_on"]),
        )
    return marked._replace(keys=(*keys.items(),))


@contextmanager
def _in_process(send: Post) -> Iterator[Post]:
    token = CALLER.set(caller := Caller(None, end := _FarEnd(send)))
    try:
        yield end.receive
    finally:
        CALLER.reset(token)
        caller.has_returned, end.send = True, lambda _: None
        for number in end.inboxes.copy():
            end.receive((_END, number, None, asyncio.CancelledError(), False))
