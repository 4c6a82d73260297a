"""The layer `cache`: gives the result of an equal call again, and stores those of new calls."""

import asyncio
import math
from time import time
from typing import Any

from loopkit._calls import gate, identity
from loopkit._calls.layers import judge
from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import ActionError, InputError
from loopkit._language.plain import plain
from loopkit._language.plan import Call
from loopkit._language.reuse import HIDDEN_ITEMS
from loopkit._language.sandbox import MISSING, UNKNOWN, Unknowable
from loopkit._language.table import Table
from loopkit._language.values import SCALARS
from loopkit._store.cache import Stored
from loopkit._store.exact import Incomparable
from loopkit._store.fingerprint import SIMPLE, fingerprint, hash_of
from loopkit._store.inputs import InputKind, Needs, stamp_of
from loopkit._work.attempt import Attempt, Handler, Invocation

_NOTED = (InputKind.FUNCTION, InputKind.SETTING)


async def cache(inner: Handler, attempt: Attempt) -> Any:
    run, store = attempt.run, attempt.run.cache
    if attempt.entry.view.hidden is not None:
        raise InputError(HIDDEN_ITEMS)
    store.open(attempt.warn_once, create=not run.options.is_dry)
    attempt.invocation = None
    try:
        call = attempt.invocation = await identity.describe(attempt)
        key = await _key(attempt, call)
    except Unknowable:
        return await inner(attempt)
    except Incomparable as error:
        attempt.warn_once(
            f"'{attempt.step.name}' is not cached, as it has a value of type {error}, which "
            "cannot be compared. Give it plain data, or name that param under the cache's ignore."
        )
        return await inner(attempt)
    while key in store.in_flight:
        store.in_flight[key] = ended = store.in_flight[key] or asyncio.Event()
        with gate.off_the_clock(attempt):  # That call may be waiting for a limit.
            await ended.wait()
    store.in_flight[key] = None
    try:
        if (value := await _find(attempt, call, key)) is MISSING:
            if run.options.is_dry:
                is_made = run.is_first(key) or attempt.step.only_reads
                return await inner(attempt) if is_made else UNKNOWN
            return await _keep(attempt, call, key, await inner(attempt))
    finally:
        if ended_now := store.in_flight.pop(key):
            ended_now.set()
    run.count_hits(1)
    if attempt.scope.attempt > 1 and not (attempt.step.fail_when or attempt.policy.retries):
        attempt.warn_once(
            f"a retry gets the cached result of '{attempt.step.name}' again. If that result is "
            "what fails, refuse it with fail_when on that step."
        )
    await attempt.give_way()
    return value


async def _key(attempt: Attempt, invocation: Invocation) -> str:
    call, run, counted = attempt.step.work, attempt.run, invocation.counted
    assert isinstance(call, Call)
    if defaults := call.signature.defaults:
        counted = {k: it for k, it in counted.items() if not _is_same(it, defaults.get(k, MISSING))}
    spell, kinds = run.inputs.speller.spell, {*map(type, counted.values())}
    is_long = not kinds <= SIMPLE and any(issubclass(kind, Table) for kind in kinds)
    text = await to_thread(spell, counted) if is_long else spell(counted)
    if (code := run.stamps.code(call.action, is_whole=True)) is None:
        raise Incomparable("function")
    return hash_of(f"{code!a}{text}", run.cache.salt)


def _is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and type(value) in SIMPLE and repr(value) == repr(default)


async def _find(attempt: Attempt, call: Invocation, key: str) -> Any:
    """Return the newest result that is still right, or `MISSING`."""
    run, step = attempt.run, attempt.step
    assert step.cache is not None
    max_age = step.cache.max_age(attempt.scope) if step.cache.max_age else math.inf
    if not (found := run.cache.find(key, attempt.warn_once)):
        return MISSING
    now, since = time(), max(run.options.refreshed, attempt.entry.renewed(past_cache=True))
    for stored in found:
        # One from the future, by a clock that has been put back, may be of any age.
        age = now - stored.stored if now >= stored.stored else math.inf
        if age > min(max_age, now - since if since else math.inf):
            continue
        try:
            inputs, value, *written = run.portable.unpack(stored.content)
            needs = await _contents(attempt, dict.fromkeys(map(tuple, inputs))) if inputs else {}
            if needs and _variant(attempt, needs) != stored.variant:
                continue
            if step.fail_when or attempt.policy.batch:
                await judge(value, attempt, call.scope)
        except ActionError:
            continue
        for kind, name in needs:
            if kind in _NOTED:
                run.inputs.note(step, InputKind(kind), name)
        if attempt.entry.view.is_kept:
            identity.note_call(attempt, identity.stamp(attempt, call.counted), needs)
        attempt.needs = needs
        for stdout, stderr in zip(written[::2], written[1::2], strict=True):
            attempt.write(stdout, stderr)
        return value
    return MISSING


async def _keep(attempt: Attempt, call: Invocation, key: str, value: Any) -> Any:
    """Store a result, and return it as a hit would."""
    run, value = attempt.run, value if type(value) in SCALARS else plain(value)
    if (attempt.needs or call.stamps) and (doubt := _doubt(attempt, call)):
        attempt.warn_once(f"a result of '{attempt.step.name}' is not cached, as {doubt}.")
        return value
    needs = {key: it for key, it in attempt.needs.items() if key[0] != InputKind.WRITTEN}
    if needs:
        attempt.needs |= (needs := await _contents(attempt, needs))
        if attempt.entry.view.is_kept:
            identity.note_call(attempt, identity.stamp(attempt, call.counted), attempt.needs)
    try:
        both = [[[str(kind), name] for kind, name in needs], value, *call.written]
        pack = run.portable.pack
        content = await to_thread(pack, both) if isinstance(value, Table) else pack(both)
    except InputError as error:
        attempt.warn_once(f"a result of '{attempt.step.name}' is not cached, as {error}.")
    except Exception as error:  # A table's rows come from a plugin's code.
        raise attempt.failure(error) from None
    else:
        variant = _variant(attempt, needs) if needs else ""
        run.cache.store(Stored(key, variant, time(), content), attempt.warn_once)
    return value


def _doubt(attempt: Attempt, call: Invocation) -> str | None:
    """Say why it cannot be known what a call has run on."""
    assert isinstance(attempt.step.work, Call)
    if any(kind == InputKind.CODE and it is None for (kind, _), it in attempt.needs.items()):
        return "its function names a value that cannot be compared"
    for file, stamp in call.stamps.items():
        if stamp and not file.is_dir() and stamp_of(file) not in (stamp, ""):
            return "a file that it uses has changed during the call"
        if attempt.step.work.action.read_only and not file.is_file() and file not in call.files:
            return "it lists files"
    return None


async def _contents(attempt: Attempt, needs: Needs) -> Needs:
    """Fill in what the inputs hold now, where that is not known yet."""
    read = attempt.run.inputs.read
    return {key: await read(*key) if it is None else it for key, it in needs.items()}


def _variant(attempt: Attempt, needs: Needs) -> str:
    return fingerprint([*needs.values()], attempt.run.cache.salt)
