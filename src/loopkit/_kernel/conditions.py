"""Asks a loop's `stop_when`, `where` and `until` of an item."""

from loopkit._calls.dry_run import evaluate_condition
from loopkit._items.items import ItemAttempt
from loopkit._kernel.reuse import read_deferred
from loopkit._kernel.steps import BoundBody
from loopkit._language.errors import (
    ActionError,
    InputError,
)
from loopkit._language.plan import Loop
from loopkit._store.loop_entry import LoopEntry


async def ends_before(loop: Loop, loop_entry: LoopEntry, attempt: ItemAttempt) -> bool:
    """Ask `stop_when` and then `where`, unless the item had started before a resume."""
    entry, scope = attempt.entry, attempt.scope
    is_new = not entry.row.number and not isinstance(attempt.verdict, InputError)
    if loop.stop_when and is_new and await evaluate_condition(loop.stop_when, scope):
        return True
    is_answered = entry.is_chosen and not loop_entry.has_new_where
    if loop.where and not attempt.verdict and not is_answered:
        try:
            attempt.verdict = not await evaluate_condition(loop.where, scope)
        except InputError as error:
            attempt.verdict = error
    return False


async def ends_after(loop: Loop, body: BoundBody | None, attempt: ItemAttempt) -> bool:
    """Ask `until`. A batch's last item has the answer for all, so that a resume ends there too."""
    members, scope = attempt.members or (attempt,), attempt.scope
    entry = members[-1].entry
    attempt.item.number = attempt.entry.row.number
    if loop.until and entry.until is None:
        if entry.is_done and not entry.before:
            scope.values.update(entry.restore(body.body if body else None))
            if body:
                await body.restore(attempt)
                await read_deferred(body.body.uses, attempt)
        try:
            answers = []
            for member in members:
                asked = scope.fork(scope.values | {"output": member.entry.result()["output"]})
                answers.append(await evaluate_condition(loop.until, asked))
            for member in members:
                member.entry.answer_until(member.entry is entry and any(answers))
        except ActionError as error:
            raise InputError(entry.redact(str(error))) from None
    return bool(entry.until)
