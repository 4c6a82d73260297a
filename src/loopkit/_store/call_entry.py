"""The entry of one call of a function that is marked as a step.

Its row is a step's, in the frame of the item that makes it. Any other caller has the frame that
its child would have.
"""

import heapq
from hashlib import blake2b
from time import time
from typing import Any

from loopkit._events import StepFinished, StepStarted
from loopkit._language.errors import InputError
from loopkit._language.plan import Step
from loopkit._store.entry import Entry
from loopkit._store.inputs import Needs
from loopkit._store.rows import CALL, LAYOUTS, NULL, IterationRow, Resume, StepRow

_FIND = f"{LAYOUTS[StepRow].select} WHERE frame = ? AND token = ?"
_HASH_BYTES = 10
_NO_WRITES = (
    "a step cannot set variables, since a resume gets back only its result. Return the values, "
    "and set them in its caller."
)


class CallFrame:
    """The calls that one attempt of an action, or of a step, makes.

    `is_kept` says that they go to the journal, and `has_child` that the frame has a row already.
    """

    def __init__(self, caller: Entry, is_kept: bool, has_child: bool) -> None:
        self.caller, self.position = caller, 0
        self.view = caller.view if is_kept else caller.view._replace(is_kept=False)
        self.path = caller.frame if caller.is_item else f"{caller.path}.0"
        #: For the token of some equal calls: how many places they have, and the free ones.
        self.counts: dict[str, int] = {}
        self.free: dict[str, list[int]] = {}
        self._row = None
        if is_kept and not caller.is_item:
            caller.save()
            if not has_child:
                self._row = IterationRow(caller.path, 0, 0, started=time(), attempts=1)
                caller.journal.save(self._row)

    def end(self, status: str) -> None:
        if row := self._row:
            row.status, row.ended = status, time()
            self.caller.journal.save(row)


class CallEntry(Entry):
    """`request` is what the kernel needs to make the call."""

    __slots__ = ("_calls", "_has_begun", "_number", "_token", "request")
    parent: Entry
    row: StepRow

    def __init__(
        self, calls: CallFrame, step: Step, arguments: str, code: str, request: Any
    ) -> None:
        parent = self.parent = calls.caller
        journal = self.journal = parent.journal
        # SHA-256 would take three times as long for text as short as most is.
        digest = blake2b(f"{journal.head.salt}{arguments}".encode(), digest_size=_HASH_BYTES)
        token = self._token = f"{step.token}{CALL}{digest.hexdigest()}"
        if calls.free and calls.free.get(token):
            number = heapq.heappop(calls.free[token])
        else:
            number = calls.counts[token] = calls.counts.get(token, 0) + 1
        calls.position += 1
        token = token if number == 1 else f"{token}-{number}"
        row = self.row = StepRow(calls.path, token, step.name, calls.position, "", time())
        row.resume, row.attempts = Resume.CONTINUE, 1
        row.version, row.ran_on = journal.version, code
        self.view, self.frame, self.watches = calls.view, calls.path, parent.watches
        self.resumes = self.is_checking = self._has_begun = False
        self.plan = self._saw = None
        self._calls, self._number, self.why, self.request = calls, number, "", request

    def earlier_result(self, updated: int) -> str | None:
        """Return the packed result of this call, if an earlier attempt or process has left one.

        One from before the process that began the last update is kept only if its code is.
        """
        row = self.row
        if not self.view.is_kept:
            data, row.saw = self._unkept().get(row.path, (None, ""))
            return data
        if not (found := self.journal.database.committed(_FIND, row.frame, row.token)):
            return None
        old = StepRow(*found[0])
        if old.resume == Resume.REDO:
            self.renew("", past_cache=True)
        is_current = old.version >= updated or (old.ran_on == row.ran_on != "")
        is_kept = old.resume == Resume.REUSE and old.started >= self.renewed(past_cache=True)
        if not (is_kept and is_current):
            return None
        if not self.journal.codec.can_unpack(f"[{old.data},{old.saw or NULL}]"):
            cause = (
                f"'{row.name}' is called again, as its result held a secret, which is not stored."
            )
            self.log("info", cause, cause=cause)
            return None
        row.saw = old.saw
        return old.data

    def needs(self) -> Needs:
        """Return what the earlier call has used beside its arguments."""
        stored = self.unpack(self.row.saw)["needs"] if self.row.saw else ()
        return {(kind, name): content for kind, name, content in stored}

    def keep_needs(self, needs: Needs) -> Needs:
        listed = [[str(kind), name, content] for (kind, name), content in needs.items()]
        self.row.saw = self.journal.codec.pack({"needs": listed})
        return needs

    def _unkept(self) -> dict[str, tuple[str, str]]:
        holder = self.item or self.parent
        while isinstance(holder, CallEntry):
            holder = holder.parent
        if not hasattr(holder, "unkept_calls"):
            holder.unkept_calls = {}
        return holder.unkept_calls

    def begin(self) -> None:
        self._has_begun = True
        if self.view.is_kept:  # One that ends in this turn of the event loop is written once.
            self.journal.save(self.row)
        if StepStarted in self.journal.events.wants:
            self.announce(StepStarted, self.row.name)

    def succeed(self, value: Any, may_be_retried: bool) -> None:
        row = self.row
        if self.view.is_kept:
            row.data = self.journal.codec.pack(value)
        elif may_be_retried:
            self._unkept()[row.path] = self.journal.codec.pack(value), row.saw
        row.resume = Resume.REUSE
        self._finish(None)

    def fail(self, error: BaseException) -> None:
        """It leaves its place to the next equal call, which a resume then meets first."""
        heapq.heappush(self._calls.free.setdefault(self._token, []), self._number)
        if self._has_begun:
            self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        self._has_begun = False
        self.close(error)
        if StepFinished in self.journal.events.wants:
            self.announce(StepFinished, self.row.name, self.row.status, self.row.error or None)

    async def start_again(self) -> None:
        self.row.attempts += 1

    def ran_on(self, stamp: str) -> None:
        """Its token stands for its arguments, and its row has its code."""

    def note_writes(self, copied: Any) -> None:
        raise InputError(_NO_WRITES)

    def write_shared(self, values: Any) -> None:
        raise InputError(_NO_WRITES)
