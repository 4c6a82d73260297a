"""What is piped to the command line. It is copied to the run's folder, and read from there."""

import asyncio
import codecs
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from loopkit._concurrency.threads import to_thread
from loopkit._events import LoopStarted, Progress
from loopkit._language.errors import InputError
from loopkit._language.table import Table
from loopkit._store.secret_forms import holds_password

# The copy has one of these names. The last is an empty file, for a copy that was not kept.
_PART, _WHOLE, _SECRET = "input.part", "input", "input.secret"
_BLOCK, _LONGEST_URL = 2**16, 1000
_MOST_AHEAD = 128 * 2**20
_LONGEST_LINE = 16 * 2**20
# Ctrl-C also ends the pipe's writer. That must not be taken for the end of its input.
_SECONDS_FOR_A_SIGNAL = 0.02
_SECONDS_FOR_A_QUICK_PIPE = 0.05
_SECONDS_BEFORE_A_WORD = 1


class Piped:
    """The pipelines behind the command line read `path` or `lines`.

    `source` is a descriptor, or None on a resume. `file` is where a table lies for this process.
    """

    def __init__(self, source: int | None = None, file: Path | None = None) -> None:
        self.is_kept, self.is_whole = True, False
        self._source, self._file = source, file
        self._copy: IO[bytes] | None = None
        self._is_reading = self._is_paused = False
        #: Whether the run has ended, and waits only for the rest of its pipe.
        self.is_awaited = False
        self._written = self._taken = 0
        self._separator, self._last_bytes = b"\n", b""
        self._changed = asyncio.Event()
        self._error: OSError | None = None
        self._progress: Progress | None = None

    async def open(self, folder: Path, is_dry: bool, exits: ExitStack) -> None:
        """Begin the copy, in place of any earlier one. That of a file is made at once."""
        self._folder, self._is_dry, self._loop = folder, is_dry, asyncio.get_running_loop()
        try:
            if self._source is None:
                self.is_kept, self.is_whole = (
                    not (folder / _SECRET).exists(),
                    (folder / _WHOLE).exists(),
                )
                with suppress(FileNotFoundError):
                    self._copy = exits.enter_context(
                        (folder / (_WHOLE if self.is_whole else _PART)).open("rb")
                    )
                return
            self._copy = exits.enter_context(self._new_copy())
            kind = os.fstat(self._source).st_mode
            if stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind):
                self._is_reading = self._is_paused = True
                exits.callback(self.stop)
                self._go_on()
                # One that has ended has a total from the start, and is matched faster on a repeat.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_there_is(), _SECONDS_FOR_A_QUICK_PIPE)
            elif await to_thread(self._copy_file, os.fstat(self._source).st_size):
                self._make_whole()
        except OSError as error:
            self._error = error

    def _new_copy(self) -> IO[bytes]:
        if self._is_dry:
            import tempfile

            return tempfile.TemporaryFile()
        for name in (_WHOLE, _SECRET):
            (self._folder / name).unlink(missing_ok=True)
        copy = (self._folder / _PART).open("w+b")
        if not self.is_kept:
            self._do_not_keep()
        return copy

    def _do_not_keep(self) -> None:
        """Without a name, the copy lasts only as long as this process."""
        self.is_kept = False
        if not self._is_dry:
            (self._folder / _SECRET).touch()
            (self._folder / _PART).unlink()

    def _copy_file(self, size: int) -> bool:
        while self._written <= size + _MOST_AHEAD:  # A device may have no end.
            if not self._copy_block():
                return True
        return False

    def _copy_block(self) -> bool:
        assert self._source is not None and self._copy is not None
        block = os.read(self._source, _BLOCK)
        self._last_bytes = self._last_bytes[-_LONGEST_URL:] + block
        if self.is_kept and holds_password(self._last_bytes.decode("latin-1")):
            self._do_not_keep()
        self._copy.write(block)
        self._copy.flush()
        self._written += len(block)
        return bool(block)

    def _receive(self) -> None:
        try:
            if not self._copy_block():
                self._stop_watching()
                self._loop.call_later(_SECONDS_FOR_A_SIGNAL, self._end)
            elif self._written - self._taken > _MOST_AHEAD:
                self._stop_watching()
                self._is_paused = True
        except OSError as error:
            self._error = error
            self.stop()
        self._changed.set()

    def _go_on(self) -> None:
        assert self._source is not None
        if self._is_paused and self._written - self._taken <= _MOST_AHEAD:
            self._loop.add_reader(self._source, self._receive)
            self._is_paused = False

    def _stop_watching(self) -> None:
        assert self._source is not None
        self._loop.remove_reader(self._source)

    def _end(self) -> None:
        if self._is_reading:
            self.stop()
            self._make_whole()
            if self._progress and self.is_whole:
                self._counting = asyncio.ensure_future(self._count(self._progress))

    def _make_whole(self) -> None:
        assert self._copy is not None
        try:
            if self.is_kept and not self._is_dry:
                os.fsync(self._copy)  # After a power cut, an empty file would pass for all of it.
                (self._folder / _PART).rename(self._folder / _WHOLE)
            self.is_whole = True
        except OSError as error:
            self._error = error

    def stop(self) -> None:
        """Read no more. What has not ended by now is cut short."""
        if self._is_reading:
            self._stop_watching()
            self._is_reading = self._is_paused = False
            self._changed.set()

    async def _wait_while(self, holds: Callable[[], bool]) -> None:
        while self._is_reading and holds():
            self._changed.clear()
            await self._changed.wait()

    async def _all_there_is(self) -> None:
        await self._wait_while(lambda: not self._is_paused)

    async def keep_the_rest(self, say: Callable[[str], None]) -> None:
        """Wait for the end of a pipe that the loop has left, as far as it may be read ahead."""
        if self.is_kept:
            text = "the rest of the input is being kept for a resume. To do without, press Ctrl-C."
            word = self._loop.call_later(_SECONDS_BEFORE_A_WORD, say, text)
            self.is_awaited = self._is_reading
            await self._all_there_is()
            self.is_awaited = False
            word.cancel()

    def follow(self, event: LoopStarted) -> None:
        """Give the loop its total as soon as the pipe has ended."""
        self._progress = event.progress

    async def _count(self, progress: Progress) -> None:
        with suppress(InputError, OSError, ValueError):  # The loop tells of it, or has ended.
            total = await to_thread(lambda: sum(len(items) for items, _ in self._batches()))
            progress.total = total if progress.total is None else progress.total

    @property
    def path(self) -> str:
        self._require_whole()
        is_in_folder = self.is_kept and not self._is_dry
        return str(self._folder / _WHOLE if is_in_folder or not self._file else self._file)

    def _require_whole(self) -> None:
        if self.is_whole:
            return
        cause = "was cut short, before its pipe had ended"
        if self._error:
            cause = f"was cut short: {self._error.strerror}"
        elif not self.is_kept:
            cause = "holds a secret, and was not kept"
        raise InputError(
            f"the input {cause}, so the job is not complete. For the rest, repeat the whole "
            f"command with --run-id {self._folder.name}. What has succeeded is kept."
        )

    def lines(self, separator: str) -> Table | AsyncIterator[str]:
        """Return the items, without the blank ones. They stream while the pipe is open."""
        self._separator = separator.encode()
        if self.is_whole:
            return Table(lambda: (item for items, _ in self._batches() for item in items))
        return self._stream()

    async def _stream(self) -> AsyncIterator[str]:
        for items, taken in self._batches():
            self._taken = taken
            for item in items:
                yield item
            if self._is_reading:
                self._go_on()
                await self._wait_while(lambda: self._taken >= self._written)
        self._require_whole()

    def _batches(self) -> Iterator[tuple[list[str], int]]:
        """Yield the items of each block, and its end. A last one may be cut off, unless whole."""
        rest, at = b"", 0
        while self._copy and (
            (block := os.pread(self._copy.fileno(), _BLOCK, at)) or self._is_reading
        ):
            if self._separator != b"\0" and b"\0" in block:
                raise InputError(
                    "the input holds NUL bytes. If they end its items, as with find -print0, start "
                    "again and give -0. If it is UTF-16, pass it through iconv -f UTF-16 -t UTF-8."
                )
            *lines, rest = (rest + (block if at else block.removeprefix(codecs.BOM_UTF8))).split(
                self._separator
            )
            if len(rest) > _LONGEST_LINE:
                raise InputError("an item of the input is longer than the limit of 16 MB.")
            at += len(block)
            yield self._items(lines), at
        if self.is_whole:
            yield self._items([rest]), at

    def _items(self, lines: list[bytes]) -> list[str]:
        if self._separator == b"\0":
            return [os.fsdecode(line) for line in lines if line]
        return [os.fsdecode(it) for line in lines for it in line.split(b"\r") if it.strip()]
