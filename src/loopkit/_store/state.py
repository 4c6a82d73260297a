"""The state folder: where runs live, what they may be called, and who holds each."""

import fcntl
import os
import re
import time
from pathlib import Path

from loopkit._language.errors import PipelineError
from loopkit._language.project import find_root
from loopkit._language.values import brief

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_LOCK_TRIES = 10


def default_state() -> Path:
    """Give the state folder of the command line."""
    return Path(os.environ.get("LOOPKIT_STATE_DIR") or find_root(Path.cwd()) / ".loopkit")


def new_run_id() -> str:
    return os.urandom(6).hex()


def is_run_id(text: object) -> bool:
    return isinstance(text, str) and _RUN_ID.fullmatch(text) is not None


def run_folder(state: Path, run_id: str) -> Path:
    if not is_run_id(run_id):
        raise PipelineError(
            f"{brief(run_id)} cannot name a run. Start with a letter or a digit, and go on with "
            "up to 199 of those, dots, hyphens and underscores."
        )
    return state / "runs" / run_id


class Hold:
    """The right to write to a run. The system takes it back when its process dies."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        # `is_held` takes the lock for an instant, so one refusal proves nothing.
        for _ in range(_LOCK_TRIES):
            if _try_lock(self._descriptor, fcntl.LOCK_EX):
                return
            time.sleep(0.01)
        os.close(self._descriptor)
        raise PipelineError(
            f"the run {folder.name} is running, and one process at a time may hold it. "
            "Wait for it to end, or stop it first."
        )

    def release(self) -> None:
        # Closing alone would leave the lock with any process that an action has forked.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)


def is_held(folder: Path) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
