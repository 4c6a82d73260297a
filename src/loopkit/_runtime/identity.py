"""Refuses another job under a known run id, which would get the first one's results."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from loopkit._language.errors import InvalidError
from loopkit._language.project import shown_path
from loopkit._runtime.each import TABLE_STEP, table_of
from loopkit._runtime.map import MAP_STEP
from loopkit._runtime.request import Request, stored_definitions
from loopkit._store import queries
from loopkit._store.code import code_fingerprint, outline_fingerprint
from loopkit._store.fingerprint import file_fingerprint, fingerprint
from loopkit._store.history import StoredRun, labels_of
from loopkit._store.secrets import MASK


def refuse_another_job(request: Request, state: Path, run: StoredRun) -> None:
    for label, value in labels_of(run.head).items():  # As when two tenants choose one id.
        if request.labels.get(label, value) != value and MASK not in str(value):
            _refuse(run, f"{run.head.pipeline} with another value of the label '{label}'")
    if request.source is None or request.root is None:
        return
    stored, head, target = json.loads(run.head.request), run.head, request.inner or request.source
    root, source, inner = stored_definitions(stored, run.codec, state)
    name = target.stem if isinstance(target, Path) else request.name
    was_wrapped, is_wrapped = inner is not None, request.inner is not None
    # Nothing is stored of a mapping that only Python can give, so that may have been wrapped.
    if name != head.pipeline or (was_wrapped != is_wrapped and (was_wrapped or source)):
        _refuse(run, f"{head.pipeline}{' for each row' * was_wrapped}")
    file = inner or source
    if isinstance(file, Path) and isinstance(target, Path) and _is_another_file(file, target):
        _refuse(run, shown_path(file))
    was, now = table_of(source), table_of(request.source)
    if was and now and _is_another_table(was, root, now, request.root, run):
        sheet = f", sheet {was[1]}" if was[1] else ""
        _refuse(run, f"{head.pipeline} for each row of {shown_path(root / was[0])}{sheet}")
    if request.printing and request.body != stored.get("body"):
        _refuse(run, "another command")
    if request.printing and root != request.root and root.exists():
        _refuse(run, f"this command in another folder, {shown_path(root)}")
    if request.function and _is_another_function(request, stored, run):
        _refuse(run, f"another function, {stored['body']}")


def _refuse(run: StoredRun, job: str) -> NoReturn:
    raise InvalidError(
        f"the run {run.id} is a run of {job}. Resume it as that, or choose another id."
    )


def _is_another_file(first: Path, now: Path) -> bool:
    """One that is no longer there has moved, and a copy is as good."""
    with suppress(OSError):
        return first != now and first.read_bytes() != now.read_bytes()
    return False


def _is_another_table(
    was: tuple[str, Any], old_root: Path, now: tuple[str, Any], root: Path, run: StoredRun
) -> bool:
    """The project may have moved with its table, and a copy is as good."""
    first, file = old_root / was[0], root / now[0]
    if was[1] != now[1] or first == file or (was == now and not first.exists()):
        return bool(was[1] != now[1])
    with suppress(OSError):
        content = fingerprint(file_fingerprint(file), run.head.salt)
        return content not in queries.input_fingerprints(run.database, f".{TABLE_STEP}")
    return True


def _is_another_function(request: Request, stored: dict[str, Any], run: StoredRun) -> bool:
    """One with the same name has been edited, unless the name tells nothing."""
    first, function, salt = stored.get("body"), request.function, run.head.salt
    known = queries.input_fingerprints(run.database, MAP_STEP)
    if not first or fingerprint(code_fingerprint(function), salt) in known:
        return False
    are_lambdas = all(str(it).endswith("<lambda>") for it in (first, request.body))
    if first != request.body and not are_lambdas:
        return True
    # A run that has failed may get a mended one.
    is_final = run.head.status == "success" and not request.options.updates
    return is_final and stored["outline"] != fingerprint(outline_fingerprint(function), salt)
