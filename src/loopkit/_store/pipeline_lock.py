"""The lock of a pipeline with the key `lock`. The system takes it back when its process dies."""

import os
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from loopkit._language.errors import PipelineError
from loopkit._language.plan import Pipeline
from loopkit._language.project import find_root, shown_path
from loopkit._store.fingerprint import fingerprint
from loopkit._store.records import stored_path
from loopkit._store.state import STATE_FOLDER, make_state_folder, state_lock, try_lock, unlock


class Holder(NamedTuple):
    run_id: str
    since: datetime


class PipelineLocks:
    """Those that one run holds.

    They lie in the project, so that runs with different state folders meet there too.
    """

    def __init__(self, run_id: str, state: Path) -> None:
        self._run_id, self._state = run_id, state
        self._held: dict[str, int] = {}

    def take(self, pipeline: Pipeline, root: Path) -> Holder | None:
        """Return the run that holds a pipeline's lock, or None if this one now does."""
        file = pipeline.file and pipeline.file.resolve()
        root = find_root(file.parent) if file else root
        name = fingerprint(stored_path(file, root) if file else pipeline.digest)
        if name in self._held:
            return None
        state = root / STATE_FOLDER
        state = state if os.access(state if state.exists() else root, os.W_OK) else self._state
        try:
            make_state_folder(state)
            (folder := state / "locks").mkdir(exist_ok=True)
            with state_lock(folder):  # Nobody sees the lock without the name of its holder.
                descriptor = os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666)
                if not try_lock(descriptor):
                    os.close(descriptor)
                    since = datetime.fromtimestamp((folder / name).stat().st_mtime).astimezone()
                    return Holder((folder / name).read_text(), since)
                self._held[name] = descriptor
                (folder / name).write_text(self._run_id)
        except OSError as error:
            raise PipelineError(
                f"the lock of {pipeline.name} cannot be made in {shown_path(state)}: "
                f"{error.strerror}. Make room, or mend its access."
            ) from None
        return None

    def release(self) -> None:
        while self._held:
            unlock(self._held.popitem()[1])
