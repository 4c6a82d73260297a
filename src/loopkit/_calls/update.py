"""Decides whether a finished call is still up to date."""

from loopkit._calls import identity
from loopkit._calls.layers import judge
from loopkit._language.errors import ActionError
from loopkit._language.expressions import ANY_STEP
from loopkit._language.plan import Call
from loopkit._language.sandbox import Unknowable
from loopkit._store.batch_items import has_lost_its_file
from loopkit._store.inputs import InputKind, name_of_input
from loopkit._store.item_entry import ItemEntry
from loopkit._store.staleness import Finished, changed_steps, follows_rerun, keep_files
from loopkit._store.stamps import UNKNOWN_CODE, Stamp
from loopkit._work.attempt import Attempt

_COMPARED = (InputKind.FILE, InputKind.FUNCTION, InputKind.SETTING, InputKind.VARIABLE)
_REFUSED = "fail_when refuses its result"
_USES_RESULT = "it uses the result of a step that would run"


async def is_current(attempt: Attempt, old: Finished) -> bool:
    """If not, the entry learns why. Raises `ActionError` if the call cannot be evaluated."""
    step, entry, call = attempt.step, attempt.entry, attempt.step.work
    assert isinstance(call, Call)
    was, run = Stamp.read(old.ran_on), attempt.run
    # These cost nothing, and only their results can tell whether anything has changed.
    lacks_secret = call.action.read_only and not entry.journal.codec.can_unpack(old.data)
    is_read_anew = was.names(InputKind.DATA) or (step.reread and not step.loop)
    if is_read_anew or lacks_secret or call.only_sets:
        return False
    folders = {it for kind, _, it in was.needs if kind == InputKind.RUN_FOLDER}
    if folders and run.options.is_dry:
        raise Unknowable
    if folders and run.stamps.short(run.files.name) not in folders:  # An update has emptied it.
        return False
    try:
        why = await _why_stale(attempt, old, was)
    except Unknowable:
        why = _USES_RESULT
    if why:
        entry.renew(why)
        if not await _may_keep_calls(attempt, was, why):
            entry.journal.delete_calls(entry.path)
        run.would_write.update(was.names(InputKind.WRITTEN) if run.options.is_dry else ())
    return not why


async def is_item_current(attempt: Attempt, entry: ItemEntry) -> bool:
    """An item with steps cannot be judged from outside: it runs, and they are judged in turn."""
    if (old := entry.finished) is None:
        return False
    try:
        is_kept = await is_current(attempt, old)
    except ActionError:  # Its attempt will tell what is wrong.
        return False
    if is_kept:
        entry.confirm()
    return is_kept


async def _why_stale(attempt: Attempt, old: Finished, was: Stamp) -> str | None:
    step, run, call = attempt.step, attempt.run, attempt.step.work
    assert isinstance(call, Call)
    if old.has_failed and run.options.retries_failed:
        return "it has failed"
    if step.runs_always and follows_rerun(attempt.entry):
        return "it cleans up after a step with rerun"
    by_context = was.names(InputKind.STEP)
    takes_whole, read = not was.is_exact or bool(by_context), call.uses.steps.union(by_context)
    for name in changed_steps(attempt.entry, old.version, takes_whole) if read else ():
        if name in read or ANY_STEP in read:
            return f"it uses the result of '{name}'"
    if not was.code:  # It failed before its call.
        return None if old.has_same_text else "its text has changed"
    if attempt.policy.batch:
        invocation, counted = None, None
    else:
        invocation = await identity.describe(attempt) if step.cache or step.creates else None
        counted = invocation.counted if invocation else call.arguments(attempt.scope)
    now = Stamp.read(identity.stamp(attempt, counted))
    if old.version < run.options.updated and _has_unknown_code(attempt, was):
        return "its code names too much data to be compared"
    if now.code != was.code:
        return "its code has changed"
    if now.values != was.values:
        return "its params have changed"
    for kind, name, content in was.needs:
        if kind in _COMPARED and await _has_changed(attempt, kind, name, content):
            return f"{name_of_input(kind, name)} has changed"
    if not (step.overwrite or keep_files(attempt.entry, was.names(InputKind.WRITTEN))):
        return "another item has written its file"
    if old.has_failed:
        return None
    if isinstance(attempt.entry, ItemEntry) and attempt.policy.batch:
        return _why_batch_is_stale(attempt, attempt.entry, old)
    if invocation and invocation.output and not invocation.output.path.exists():
        return "its file is missing"
    try:
        if step.fail_when and not step.creates:
            await judge(attempt.entry.unpack(old.data), attempt, attempt.scope)
    except ActionError:
        return _REFUSED
    return None


def _why_batch_is_stale(attempt: Attempt, item: ItemEntry, old: Finished) -> str | None:
    if (
        attempt.step.creates
        and not (attempt.run.project.root / item.unpack(old.data)["path"]).exists()
    ):
        return "its file is missing"
    return "its batch writes its file again" if has_lost_its_file(item) else None


async def _may_keep_calls(attempt: Attempt, was: Stamp, why: str) -> bool:
    """The steps that an action calls are known by their code and arguments, and by no more."""
    step = attempt.step
    if why == _REFUSED or step.creates or (step.cache and step.cache.files):
        return False
    for kind, name, content in was.needs:
        is_code = kind == InputKind.FUNCTION or (kind == InputKind.FILE and name.endswith(".py"))
        if kind in _COMPARED and not is_code and await _has_changed(attempt, kind, name, content):
            return False
    return True


def _has_unknown_code(attempt: Attempt, was: Stamp) -> bool:
    nothing = attempt.run.stamps.short(None)
    functions = (it for kind, _, it in was.needs if kind == InputKind.FUNCTION)
    return was.code == UNKNOWN_CODE or nothing in functions


async def _has_changed(attempt: Attempt, kind: str, name: str, content: str) -> bool:
    """A file that is gone, as one that the run has archived is, has not."""
    inputs, stamps = attempt.run.inputs, attempt.run.stamps
    if kind == InputKind.VARIABLE:
        now: str | None = stamps.of_variable(name, attempt.scope.variables().get(name))
    else:
        now = await inputs.read(kind, name)
    return stamps.short(now) != content and (now is not None or kind != InputKind.FILE)
