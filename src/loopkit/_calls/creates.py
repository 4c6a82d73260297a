"""The layer `creates`: runs an action only if its file is not there, and leaves no half of one."""

from pathlib import Path
from time import time
from typing import Any

from loopkit._calls import identity
from loopkit._concurrency.threads import Abandoned
from loopkit._language.plan import Call
from loopkit._language.reuse import TARGET
from loopkit._language.sandbox import Unknowable
from loopkit._store.cache import Stored
from loopkit._store.fingerprint import fingerprint
from loopkit._store.inputs import InputKind
from loopkit._store.new_file import NewFile
from loopkit._work.attempt import Attempt, Handler


async def creates(inner: Handler, attempt: Attempt) -> Any:
    step, run, scope = attempt.step, attempt.run, attempt.scope
    try:
        call = attempt.invocation if step.cache else await identity.describe(attempt)
    except Unknowable:
        call = None
    if call is None or call.output is None:
        return await inner(attempt)
    assert isinstance(step.work, Call)
    file, data = NewFile(call.output), {"path": call.output.name}
    since = max(run.options.refreshed, attempt.entry.renewed(past_cache=False))
    maker = _Maker(attempt, call.output.path)

    def is_there() -> bool:
        """Behind a cache that has missed, a file is from some other call."""
        if found := not step.cache and file.is_whole(since) and not maker.is_another():
            run.files_found += 1
            identity.note_call(attempt, identity.stamp(attempt, call.counted), {})
        return found

    if is_there():
        await attempt.give_way()
        return data
    attempt.invocation, attempt.scope = call, call.scope
    try:
        if run.options.is_dry:
            return await inner(attempt)
        async with file.locked():
            if is_there():
                return data
            maker.note(is_done=False)
            file.begin(is_written_in_place=TARGET not in step.work.uses.names)
            attempt.scope = call.scope.fork(call.scope.values | {TARGET: str(file.target)})
            attempt.invocation = call._replace(arguments=step.work.arguments(attempt.scope))
            try:
                with Abandoned() as threads:
                    value = await inner(attempt)
            except BaseException:
                file.discard()
                file.is_in_doubt = bool(threads)
                raise
            file.finish()
            maker.note(is_done=True)
    finally:
        for name, it in attempt.scope.values.items():
            if name != TARGET and it is not call.scope.values.get(name):  # The action has set it.
                scope.values[name] = it
        attempt.scope = scope
    attempt.needs.pop((InputKind.PATH, run.inputs.name_of(file.target)), None)
    attempt.needs[InputKind.OUTPUT, run.inputs.name_of(call.output.path)] = None
    value = _renamed(value, str(file.target), call.output.name)
    if value is None or isinstance(value, dict):
        return (value or {}) | data
    return data | {"value": value}


class _Maker:
    """The cache notes which batch has made a file, as its name may not say which items it holds."""

    def __init__(self, attempt: Attempt, path: Path) -> None:
        self._cache, self._warn, self._key = attempt.run.cache, attempt.warn_once, None
        item, entry = attempt.scope.item, attempt.entry.item
        if item and entry and entry.row.batch and not attempt.step.cache:
            self._cache.open(self._warn, create=not attempt.run.options.is_dry)
            name = [attempt.run.options.place, attempt.run.inputs.name_of(path)]
            self._key, self._items = (
                fingerprint(it, self._cache.salt) for it in (name, item.value)
            )

    def is_another(self) -> bool:
        notes = self._cache.find(self._key, self._warn) if self._key else ()
        return any(it.content != self._items for it in notes)

    def note(self, is_done: bool) -> None:
        if self._key:
            self._cache.store(Stored(self._key, "", time(), self._items * is_done), self._warn)


def _renamed(value: Any, target: str, name: str) -> Any:
    """Put the file's name where a result has that of its target, which is gone."""
    if type(value) is dict:
        return {key: _renamed(it, target, name) for key, it in value.items()}
    if type(value) is list:
        return [_renamed(it, target, name) for it in value]
    return (
        type(value)(str(value).replace(target, name))
        if isinstance(value, Path) or type(value) is str
        else value
    )
