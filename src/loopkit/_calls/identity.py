"""What makes two calls the same. The cache and the journal both go by it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import InputError
from loopkit._language.expressions import IDEMPOTENCY_KEY
from loopkit._language.plan import Call
from loopkit._language.reuse import TARGET
from loopkit._language.sandbox import Unknowable
from loopkit._language.table import Table
from loopkit._store import records
from loopkit._store.codec import StoredTable
from loopkit._store.fingerprint import SIMPLE, fingerprint
from loopkit._store.inputs import InputKind, Needs, content_of_file, content_of_tree, stamp_of
from loopkit._work.attempt import Attempt, Invocation

# No param can have these names.
_FILES, _VERSION, _CREATES = "\0files", "\0version", "\0creates"


async def describe(attempt: Attempt) -> Invocation:
    """Evaluate all that counts of a call with `cache` or `creates`."""
    step, scope, call, output = attempt.step, attempt.scope, attempt.step.work, None
    assert isinstance(call, Call)
    counted: dict[str, Any] = {}
    files: dict[Path, str | None] = {}
    stamps: dict[Path, str] = {}
    if step.creates:
        output = attempt.entry.output_file(step.creates(scope), False, step.overwrite)
        counted[_CREATES] = output.name
        # The params are evaluated again for the real target, and must see the same values then.
        scope = scope.fork(scope.variables() | {TARGET: output.name})
    arguments = call.arguments(scope)
    counted |= arguments
    if "iteration" in call.uses.names and IDEMPOTENCY_KEY in scope.owner.pipeline.keys:
        # Each run has other keys, so no call would ever be equal to an earlier one.
        counted |= call.arguments(attrs.evolve(scope, entry=None))
    if cache := step.cache:
        for path in cache.ignored:
            counted = _without(counted, path)
        for name, value in counted.items():
            if type(value) not in SIMPLE and isinstance(value, Iterator):
                counted[name] = rows = list(value)
                arguments[name] = iter(rows)
        if cache.version:
            counted[_VERSION] = cache.version(scope)
        for template in [it for paths in cache.files for it in paths(attempt.scope)]:
            file = records.resolve(attempt.run.project.root, template)
            stamps[file] = stamp_of(file)
            files[file] = await _content_of(file, str(template), attempt)
        if files:
            counted[_FILES] = [*files.values()]
    return Invocation(scope, arguments, counted, files, stamps, output, [])


def _without(mapping: Any, path: tuple[str, ...]) -> Any:
    if not isinstance(mapping, dict) or path[0] not in mapping:
        return mapping
    if len(path) > 1:
        return mapping | {path[0]: _without(mapping[path[0]], path[1:])}
    return {key: it for key, it in mapping.items() if key != path[0]}


async def _content_of(file: Path, name: str, attempt: Attempt) -> str:
    if content := await to_thread(content_of_tree, file):
        return content
    if attempt.run.options.is_dry and attempt.run.would_run:  # One of those may make it.
        raise Unknowable
    cause = "cannot be read" if file.exists() else "is missing"
    remedy = "Name each file or folder from the project's, without a pattern."
    raise InputError(f"{name}, under the cache's files, {cause}. {remedy}")


def stamp(attempt: Attempt, counted: Mapping[str, Any] | None) -> str:
    """Params that are not given, or are large, count by their text and the variables in it."""
    call, stamps, scope = attempt.step.work, attempt.run.stamps, attempt.scope
    assert isinstance(call, Call)
    if counted is not None and (exact := stamps.of_params(call, counted)):
        return exact
    values, names = scope.variables(), call.uses.names
    if scope.item and call.is_given:
        names |= {scope.item.loop.item_name}
    if counted is None and (batched := attempt.step.for_batches):
        # An item is judged without its batch, so these keys cannot be evaluated.
        names, counted = names | batched.names, {_VERSION: batched.digest}
    used = values if "vars" in names else {it: values[it] for it in names & values.keys()}
    used |= {it: counted[it] for it in (_FILES, _VERSION, _CREATES) if counted and it in counted}
    if "iteration" in names and scope.item:
        used["iteration"] = scope.item.index
    return stamps.of_sources(call, used)


def note_call(attempt: Attempt, stamp: str, needs: Needs) -> None:
    """Have the journal hold what a call has run on."""
    call, entry = attempt.step.work, attempt.entry
    assert isinstance(call, Call)
    if needs and call.action.read_only and any(kind == InputKind.PATH for kind, _ in needs):
        needs = needs | {(InputKind.DATA, ""): None}
    if needs and not call.action.read_only and "filename" not in call.signature.params:
        # Only the cache learns what these held, and an update goes by the same files.
        read = ((key, it) for key, it in needs.items() if key[0] == InputKind.PATH and it)
        needs = needs | {(InputKind.FILE, name): it for (_, name), it in read}
    entry.ran_on(stamp + attempt.run.stamps.of_needs(needs, entry.redact) if needs else stamp)


async def note_data(attempt: Attempt, data: Any) -> None:
    """Add to the stamp of a step with `reread` what it has read, since its data is not stored."""
    work, paths = attempt.step.work, attempt.paths
    is_of_files = isinstance(work, Call) and work.action.reread and paths
    # A pass over a plugin's own table may cost anything.
    is_own = isinstance(data, StoredTable) or (isinstance(work, Call) and work.action.is_builtin)

    def content() -> str:
        if is_of_files:
            return fingerprint([*map(content_of_file, paths)])
        return os.urandom(16).hex() if isinstance(data, Table) and not is_own else fingerprint(data)

    try:
        needs: Needs = {(InputKind.DATA, ""): await to_thread(content)}
    except Exception as error:  # A table's rows come from a plugin's code.
        raise attempt.failure(error) from None
    stamp = attempt.entry.row.ran_on.partition("[")[0]
    attempt.entry.ran_on(stamp and stamp + attempt.run.stamps.of_needs(needs, str))
