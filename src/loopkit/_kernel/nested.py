"""The layer `record` for a function that is marked as a step, which an action calls."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from loopkit._calls.actions import call_action
from loopkit._calls.caller import Caller
from loopkit._concurrency.tasks import next_turn
from loopkit._kernel.bind import bind_chain
from loopkit._language.actions import Action
from loopkit._language.errors import ActionError, Place, RunStopped, Suspended, raised_by
from loopkit._language.plan import Caching, Call, Step
from loopkit._language.policy import Policy
from loopkit._language.reader import Uses, literal
from loopkit._language.reuse import TARGET
from loopkit._language.signature import Signature
from loopkit._language.table import Table
from loopkit._language.template import Template
from loopkit._language.values import SCALARS
from loopkit._store.call_entry import CallEntry, CallFrame
from loopkit._store.entry import status_after
from loopkit._store.exact import Incomparable
from loopkit._work.attempt import Attempt, Handler
from loopkit._work.run import Run
from loopkit._work.scope import Scope


class Marked(NamedTuple):
    """What `step` has said of a function. A run binds it to a chain once."""

    name: str
    #: As `module:name`.
    reference: str
    place: Place
    #: The fields of its policy.
    keys: tuple[tuple[str, Any], ...]
    is_cached: bool
    max_age: float | None


@attrs.define(eq=False, repr=False)
class StepCall:
    """One call of a marked function. All but `work` can be sent to another process."""

    marked: Marked
    #: What tells it from other calls in a journal.
    arguments: str
    #: The fingerprint of the function. Without one, an update keeps no earlier result.
    code: str
    #: Calls the function, and gives its result as plain data.
    work: Callable[[], Awaitable[Any]]
    #: The fields of its policy that depend on its arguments.
    keys: Mapping[str, Any] | None = None
    #: What tells it from other calls in the cache. None if that cannot be known.
    exact: str | None = None
    files: Sequence[str] = ()
    holds_event_loop: bool = False
    calls: "NestedCalls | None" = None


class _CallAttempt(Attempt):
    __slots__ = ()
    entry: CallEntry

    @property
    def holds_event_loop(self) -> bool:
        return self.entry.request.holds_event_loop  # type: ignore[no-any-return]

    def failure(self, error: BaseException) -> BaseException:
        """The caller may cancel it, as it may any coroutine."""
        return error if isinstance(error, asyncio.CancelledError) else super().failure(error)


class _Bound(NamedTuple):
    step: Step
    handler: Handler
    policy: Policy


class NestedCalls:
    """Those of one attempt of an action or a step. Only the constructor works on any thread."""

    def __init__(self, caller: Caller) -> None:
        attempt: Attempt = caller.attempt
        run = attempt.run
        self.loop, self.thread, self.speller = run.loop, run.journal.thread, run.inputs.speller
        # Not the caller itself, which would make a cycle for the garbage collector.
        self.has_failed, self._attempt = caller.has_failed, attempt
        self._scope, self._deadline = attempt.scope, attempt.deadline
        self._frame: CallFrame | None = None
        self._in_flight = 0
        self._are_done: asyncio.Future[None] | None = None
        self._interruption: BaseException | None = None

    async def call(self, request: StepCall) -> Any:
        """Return the call's result as plain data, or raise its last exception."""
        if self.has_failed:
            raise asyncio.CancelledError
        outer, marked, scope = self._attempt, request.marked, self._scope
        run, frame, request.calls = outer.run, self._frame or self._open(), self
        step, handler, policy = run.bound.get(marked) or _bind(marked, run)
        entry = CallEntry(frame, step, request.arguments, request.code, request)
        if request.keys:
            policy = attrs.evolve(policy, **request.keys)
        if marked.is_cached:
            scope = attrs.evolve(scope, entry=entry)
        attempt = _CallAttempt(run, scope, entry, self._deadline, outer.depth, step, policy)
        self._in_flight += 1
        if self._deadline and self._in_flight == 1:  # Its steps count for it, and may wait.
            self._deadline.count(waiting=0, running=-1)
        try:
            if run.may_repeat and (packed := self._earlier(entry)):
                await attempt.give_way()
                outer.needs.update(entry.needs())
                return entry.unpack(packed)
            entry.begin()
            value = await handler(attempt)
            is_long = type(value) not in SCALARS and isinstance(value, Table)
            if is_long and entry.view.is_kept and not request.holds_event_loop:
                value = entry.unpack(await attempt.pack(value))
            if attempt.needs or request.files:
                # Its caller has used these too, and may be cached, or be updated.
                outer.needs.update(entry.keep_needs(attempt.all_needs()))
            entry.succeed(value, scope.is_retried or bool(run.middleware))
            if request.holds_event_loop:
                run.journal.flush()
            elif run.checkpoint():
                await next_turn()
            return value
        except BaseException as error:
            entry.fail(error)
            if isinstance(error, Suspended | RunStopped):
                self._interruption = error
            if not isinstance(error, ActionError):
                raise
            raised = raised_by(error)
        finally:
            self._in_flight -= 1
            if not self._in_flight and (self._deadline or self._are_done):
                self._end_waiting()
        await attempt.give_way()  # Its caller may try again and again.
        raise raised  # Outside the handler, which would become its context.

    def _open(self) -> CallFrame:
        entry, step = self._attempt.entry, self._attempt.step
        is_kept = entry.view.is_kept and (entry.is_item or not step.reread)
        self._frame = CallFrame(entry, is_kept, step.child is not None)
        return self._frame

    def _earlier(self, entry: CallEntry) -> str | None:
        """What was written to the target of `creates` has gone with the attempt that failed."""
        target = self._scope.values.get(TARGET) if self._attempt.step.creates else None
        if target is not None and ascii(target)[1:-1] in entry.request.arguments:
            return None
        return entry.earlier_result(self._attempt.run.options.updated)

    def _end_waiting(self) -> None:
        if self._deadline:
            self._deadline.count(waiting=0, running=1)
        if self._are_done and not self._are_done.done():
            self._are_done.set_result(None)

    async def settle(self, error: BaseException | None) -> None:
        """End the caller's attempt.

        `gather` leaves the other steps running when one fails, and a retry would pay for them
        again. And it, or a task group, may have hidden that the run is to stop.
        """
        self.has_failed = error is not None
        try:
            if self._in_flight and not isinstance(error, asyncio.CancelledError):
                self._are_done = self.loop.create_future()
                await self._are_done
        finally:
            if self._in_flight and self._deadline:
                self._deadline.count(waiting=0, running=1)
            self._deadline = None
            if self._frame:
                self._frame.end(_status(self._interruption or error))
        if self._interruption and not isinstance(error, asyncio.CancelledError):
            raise self._interruption


def _status(error: BaseException | None) -> str:
    return "failure" if isinstance(error, Exception) else status_after(error)


def _bind(marked: Marked, run: Run) -> _Bound:
    action = Action(marked.reference, _work, is_installed=True)
    signature = Signature({}, None, None, is_async=True, is_generator=False)
    call = Call(action, signature, {}, {}, is_nested=True)
    age = None if marked.max_age is None else literal(marked.max_age).evaluate
    caching = Caching(age, (_files,), _exact)  # type: ignore[arg-type]
    step = Step(
        name=marked.name,
        token=re.sub(r"\W", "_", marked.name, flags=re.ASCII),
        is_named=True,
        digest="",
        meaning="",
        place=marked.place,
        order=0,
        rank=0,
        work=call,
        loop=None,
        policy={key: literal(value) for key, value in marked.keys},
        condition=None,
        fail_when=None,
        run_on="success",
        reread=False,
        rerun=False,
        overwrite=False,
        uses=Uses(),
        cache=caching if marked.is_cached else None,
    )

    def call_function(attempt: Attempt) -> Awaitable[Any]:
        return call_action(call, None, attempt, {"entry": attempt.entry})

    handler = bind_chain(call_function, step, run, frozenset())
    bound = run.bound[marked] = _Bound(step, handler, Policy(**dict(marked.keys)))
    return bound


def _work(entry: CallEntry) -> Awaitable[Any]:
    if entry.request.calls.has_failed:  # It has waited for a limit or a retry meanwhile.
        raise asyncio.CancelledError
    return entry.request.work()  # type: ignore[no-any-return]


def _files(scope: Scope) -> list[Template]:
    return [Template((it,)) for it in scope.entry.request.files]


def _exact(scope: Scope) -> str:
    if (exact := scope.entry.request.exact) is None:
        raise Incomparable("function")
    return exact  # type: ignore[no-any-return]
