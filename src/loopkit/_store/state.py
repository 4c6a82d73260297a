"""The state folder: where runs live, what they may be called, and who holds each."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopkit._language.errors import BusyError, InvalidError
from loopkit._language.project import SETTINGS_FILE, find_root
from loopkit._language.values import brief, kind_of

STATE_FOLDER = ".loopkit"

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_LOCK_TRIES = 10
_LATEST = "latest-run"


def default_state(pipeline: Path | None = None, folder: Path | None = None) -> Path:
    """Return the state folder of the command line, in `folder` or the working directory.

    That of a pipeline's own project comes first, so that a named run is the same from anywhere.
    """
    root = find_root(pipeline.parent) if pipeline else None
    if root is None or not (root / SETTINGS_FILE).is_file():
        root = find_root(folder.resolve() if folder else Path.cwd())
    return Path(os.environ.get("LOOPKIT_STATE_DIR") or root / STATE_FOLDER)


def make_run_folder(folder: Path) -> None:
    make_state_folder(folder.parent.parent)
    folder.mkdir(exist_ok=True)


def make_state_folder(state: Path) -> None:
    """Runs hold their data, so a new state folder is closed to other users and to git."""
    runs = state / "runs"
    if not runs.is_dir():
        state.mkdir(0o700, parents=True, exist_ok=True)
        # A folder that was there already may hold other things, which are not loopkit's to hide.
        is_open, is_empty = state.stat().st_mode & 0o077, not any(state.iterdir())
        runs.mkdir(0o700 if is_open else 0o777, exist_ok=True)
        ((state if is_empty else runs) / ".gitignore").write_text("*\n")


def note_latest(folder: Path) -> None:
    """Note which run has started last, so that it is found without a look at the others."""
    with suppress(OSError):
        (folder.parent.parent / _LATEST).write_text(f"{folder.name}\n")


def noted_latest(state: Path) -> Path | None:
    """Returns None if a run has come or gone since the note was made, as by a copy."""
    with suppress(OSError, ValueError):
        note, runs = state / _LATEST, state / "runs"
        name = note.read_text().partition("\n")[0]
        if is_run_id(name) and runs.stat().st_mtime_ns <= note.stat().st_mtime_ns:
            return runs / name
    return None


@contextmanager
def state_lock(state: Path) -> Iterator[None]:
    """Wait until no other process is in such a block."""
    descriptor = os.open(state, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        unlock(descriptor)


def new_run_id() -> str:
    return os.urandom(6).hex()


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and _RUN_ID.fullmatch(text) is not None


def run_folder(state: Path, run_id: str) -> Path:
    if not isinstance(run_id, str):
        raise InvalidError(f"a run's id must be text or a UUID, not {kind_of(run_id)}.")
    if not is_run_id(run_id):
        raise InvalidError(
            f"{brief(run_id)} cannot name a run. Start with a letter or a digit, and go on with "
            "up to 199 of those, dots, hyphens and underscores."
        )
    return state / "runs" / run_id


class RunLock:
    """The right to write to a run. The system takes it back when its process dies."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        # `is_held` takes the lock for an instant, so one refusal proves nothing.
        for _ in range(_LOCK_TRIES):
            if try_lock(self._descriptor):
                return
            time.sleep(0.01)
        os.close(self._descriptor)
        raise BusyError(
            f"the run {folder.name} is running, and one process at a time may hold it. "
            "Wait for it to end, or stop it first."
        )

    def release(self) -> None:
        unlock(self._descriptor)


def is_held(folder: Path) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def unlock(descriptor: int) -> None:
    # Closing alone would leave the lock with any process that an action has forked.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
