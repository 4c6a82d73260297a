"""The default database's file in the run's folder, and what a resume keeps of it."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from loopkit import ActionError

if TYPE_CHECKING:
    from loopkit._builtin.sql.default_session import DefaultSession, Settings

_Result = TypeVar("_Result")

_NEEDS_NO_RERUN = (
    "the default database still holds what was written before this resume, so a step that fills "
    "it needs no rerun"
)


class DefaultFile:
    """The file is kept once a step has written to it that a resume would not run again.

    Until then each process starts it empty, since the steps with `rerun` will fill it again.
    The state is saved before such a step returns. So a crash that comes between its commit and the
    saving discards only the work of a step that has not finished, and that will run again.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "default.db"
        self._state_file = folder / "default.json"
        state = json.loads(self._state_file.read_bytes()) if self._state_file.exists() else {}
        self._is_kept: bool = state.get("is_kept", False)
        #: What the steps without `rerun` have set and attached.
        self._pragmas: dict[str, int] = state.get("pragmas", {})
        self._attached: dict[str, str] = state.get("attached", {})
        self._needs_settings = bool(self._pragmas or self._attached)
        self._has_old_data = self._is_kept
        if self._is_kept and not (self.path.exists() and self.path.stat().st_size):
            raise ActionError(
                f"{self.path} is missing or empty, and held what finished steps wrote to the "
                "default database. Restore it from a copy, or start a new run.",
                retry=False,
            )
        self.delete_unless_kept()

    @property
    def is_blank(self) -> bool:
        """Whether any empty database would answer a query as this one does."""
        return not (self._is_kept or self._needs_settings or self.path.exists())

    def delete_unless_kept(self) -> None:
        if not self._is_kept:
            for suffix in ("-wal", "-journal", ""):
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def run(
        self,
        work: Callable[[DefaultSession], _Result],
        session: DefaultSession,
        *,
        writes: bool,
        always_reruns: bool,
    ) -> _Result:
        """Do a step's work, and save what a resume needs to know of it."""
        if always_reruns:
            return self._rerun(work, session) if self._has_old_data else work(session)
        # Not before the steps with `rerun`, which a later PRAGMA such as query_only would break.
        if self._needs_settings:
            self._restore_settings(session)
        with session.on_write(self._keep) if writes and not self._is_kept else nullcontext():
            result = work(session)
        if (before := session.earlier_settings) and (after := session.settings()) != before:
            self._save_settings(before, after)
        return result

    def _rerun(self, work: Callable[[DefaultSession], _Result], session: DefaultSession) -> _Result:
        warning = f"was changed by a step with rerun, maybe for a second time: {_NEEDS_NO_RERUN}."
        try:
            with session.on_write(lambda: session.warn(warning)):
                return work(session)
        except Exception as error:
            if "already exists" in str(error):
                error.add_note(f"{_NEEDS_NO_RERUN}: ")
            raise

    def _keep(self) -> None:
        self._is_kept = True
        self._save()

    def _restore_settings(self, session: DefaultSession) -> None:
        from loopkit._builtin.sql.default_session import Settings

        # ATTACH would make an empty database in place of one that is gone.
        attached = {name: file for name, file in self._attached.items() if Path(file).is_file()}
        session.apply(Settings(self._pragmas, attached))
        self._needs_settings = False

    def _save_settings(self, before: Settings, after: Settings) -> None:
        self._pragmas |= after.pragmas.items() - before.pragmas.items()
        self._attached |= after.attached.items() - before.attached.items()
        for name in self._attached.keys() - after.attached.keys():
            del self._attached[name]
        self._save()

    def _save(self) -> None:
        state = {"is_kept": self._is_kept, "pragmas": self._pragmas, "attached": self._attached}
        draft = self._state_file.with_suffix(".tmp")
        draft.write_text(json.dumps(state), encoding="ascii")
        draft.replace(self._state_file)
