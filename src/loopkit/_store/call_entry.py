"""The entry of one call of a function that is marked as a step.

Its row is a step's, in the frame of the item that makes it. Any other caller has the frame that
its child would have.
"""

from time import time
from typing import Any

from loopkit._events import StepFinished, StepStarted
from loopkit._language.errors import InputError
from loopkit._store.entry import Entry
from loopkit._store.fingerprint import hash_of
from loopkit._store.rows import CALL, LAYOUTS, IterationRow, Resume, StepRow

_FIND = f"{LAYOUTS[StepRow].select} WHERE frame = ? AND token = ?"
_HASH = 20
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
        #: For each token, the highest number among equal calls, and the numbers that are free.
        self._counts: dict[str, int] = {}
        self._free: dict[str, set[int]] = {}
        self._row = None
        if is_kept and not caller.is_item:
            caller.save()
            if not has_child:
                self._row = IterationRow(caller.path, 0, 0, started=time(), attempts=1)
                caller.journal.save(self._row)

    def token_of(self, name: str, arguments: str) -> str:
        return f"{name}{CALL}{hash_of(arguments, self.caller.journal.head.salt)[:_HASH]}"

    def take_number(self, token: str) -> int:
        if free := self._free.get(token):
            free.remove(number := min(free))
            return number
        number = self._counts[token] = self._counts.get(token, 0) + 1
        return number

    def give_back(self, token: str, number: int) -> None:
        """A call that has failed leaves its place to the next, which a resume then meets first."""
        self._free.setdefault(token, set()).add(number)

    def end(self, status: str) -> None:
        if row := self._row:
            row.status, row.ended = status, time()
            self.caller.journal.save(row)


class CallEntry(Entry):
    """`request` is what the kernel needs to make the call."""

    __slots__ = ("request",)
    parent: Entry
    row: StepRow

    def __init__(self, frame: CallFrame, name: str, token: str, code: str, request: Any) -> None:
        parent = self.parent = frame.caller
        journal = self.journal = parent.journal
        frame.position += 1
        row = self.row = StepRow(frame.path, token, name, frame.position, "", time())
        row.resume, row.attempts, row.version, row.ran_on = (
            Resume.CONTINUE,
            1,
            journal.version,
            code,
        )
        self.view, self.frame, self.watches = frame.view, frame.path, parent.watches
        self.resumes = self.is_checking = False
        self.plan = self._saw = None
        self.why, self.request = "", request

    def earlier_result(self, updated: int) -> str | None:
        """Return the packed result of this call, if an earlier attempt or process has left one.

        One from before the process that began the last update is kept only if its code is.
        """
        row = self.row
        if not self.view.is_kept:
            return self._unkept().get(row.path)
        if not (found := self.journal.database.committed(_FIND, row.frame, row.token)):
            return None
        old = StepRow(*found[0])
        if old.resume == Resume.REDO:
            self.renew("", past_cache=True)
        is_current = old.version >= updated or (old.ran_on == row.ran_on != "")
        is_kept = old.resume == Resume.REUSE and old.started >= self.renewed(past_cache=True)
        return old.data if is_kept and is_current else None

    def _unkept(self) -> dict[str, str]:
        holder = self.item or self.parent
        while isinstance(holder, CallEntry):
            holder = holder.parent
        if not hasattr(holder, "unkept_calls"):
            holder.unkept_calls = {}
        return holder.unkept_calls

    def begin(self) -> None:
        if StepStarted in self.journal.events.wants:
            self.announce(StepStarted, self.row.name)

    def succeed(self, packed: str, may_be_retried: bool) -> None:
        self.row.data, self.row.resume = packed, Resume.REUSE
        if may_be_retried and not self.view.is_kept:
            self._unkept()[self.path] = packed
        self.finish(None)

    def finish(self, error: BaseException | None) -> None:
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
