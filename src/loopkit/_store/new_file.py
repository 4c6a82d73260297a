"""The file that a step `creates`, which is there whole or not at all, also after `kill -9`."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from loopkit._language.errors import ActionError
from loopkit._store.fingerprint import fingerprint
from loopkit._store.inputs import stamp_of
from loopkit._store.output_file import OutputFile
from loopkit._store.state import try_lock, unlock

_POLL = 0.05


class NewFile:
    """The file is made in a hidden folder beside it, which is locked meanwhile.

    An action that writes the file itself leaves a note there, by which a later run knows that
    the file may be half written.
    """

    def __init__(self, output: OutputFile) -> None:
        self._output, self._path = output, Path(output._real or output.path)
        self._folder = self._path.with_name(f".loopkit-{fingerprint(self._path.name)[:12]}.tmp")
        self._note = self._folder / "before"
        # A command that has outlived its run may still be writing to an earlier one.
        self.target = self._folder / os.urandom(4).hex() / output.path.name
        self._before = ""
        #: Whether a thread that cannot be stopped may yet write the file, so that the note stays.
        self.is_in_doubt = False

    def is_whole(self, since: float) -> bool:
        """Say whether the file is there, and was not made before that time."""
        try:
            return self._path.stat().st_mtime >= since and not self._note.exists()
        except OSError:
            return False

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Wait for any other maker of the file, and clear away what a dead one has left."""
        try:
            descriptor = await self._lock()
            try:
                if self._note.exists():
                    self._before = self._note.read_text()
                    self.discard()
                    self._note.unlink()
                yield
            finally:
                if not (self.is_in_doubt and self._note.exists()):
                    shutil.rmtree(self._folder, ignore_errors=True)
                unlock(descriptor)
        except OSError as error:
            raise ActionError(f"{self._output.name} cannot be made: {error.strerror}.") from None

    async def _lock(self) -> int:
        while True:
            self._folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # Its holder has just removed it.
                descriptor = os.open(self._folder, os.O_RDONLY)
                with suppress(FileNotFoundError):
                    status = os.fstat(descriptor)
                    if try_lock(descriptor) and os.path.samestat(status, self._folder.stat()):
                        return descriptor
                os.close(descriptor)
            await asyncio.sleep(_POLL)

    def begin(self, is_written_in_place: bool) -> None:
        self._before = stamp_of(self._path)
        self.target.parent.mkdir()
        if is_written_in_place:
            self._note.write_text(self._before)

    def finish(self) -> None:
        """Raises `ActionError` if the action has made neither the file nor its `target`."""
        if os.path.lexists(self.target):
            if self.target.is_dir() and self._path.is_dir():
                self._path.rename(self._folder / "replaced")
            self.target.replace(self._path)
        elif stamp_of(self._path) in ("", self._before):
            raise ActionError(
                f"the step has not made {self._output.name}, which its creates names. Have it "
                "write to {{ target }}."
            )
        if self._path.is_file():
            self._output._on_written()

    def discard(self) -> None:
        """Remove what the action has written in place. A folder that was there before stays."""
        if stamp_of(self._path) not in ("", self._before):
            if not self._path.is_dir():
                self._path.unlink()
            elif not self._before:
                shutil.rmtree(self._path)
