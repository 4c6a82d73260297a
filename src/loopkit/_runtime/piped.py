"""What is piped to the command line. It is copied to the run's folder, and read from there."""

import asyncio
import codecs
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from loopkit._concurrency.threads import to_thread
from loopkit._events import LoopStarted, Progress
from loopkit._language.errors import InputError
from loopkit._language.table import Table

_WHOLE, _PART = "input", "input.part"
_BLOCK = 2**16
_MOST_AHEAD = 128 * 2**20
_LONGEST_LINE = 16 * 2**20
# Ctrl-C also ends the pipe's writer. That must not be taken for the end of its input.
_SECONDS_FOR_A_SIGNAL = 0.02
_SECONDS_BEFORE_A_WORD = 1


class Piped:
    """`descriptor` is None on a resume, which has only the copy. `is_kept` is false for secrets.

    The pipelines behind the command line read `path` or `lines`.
    """

    def __init__(self, descriptor: int | None = None, is_kept: bool = True) -> None:
        self.descriptor, self.is_kept = descriptor, is_kept
        self._is_reading = self._is_paused = self._is_stopped = False
        self._written = self._taken = 0
        self._changed = asyncio.Event()
        self._error: OSError | None = None
        self._progress: Progress | None = None
        self._separator = b"\n"

    async def open(self, folder: Path, is_dry: bool, exits: ExitStack) -> None:
        """Begin the copy, in place of any earlier one. That of a file is made at once."""
        self._run_id, self._folder = folder.name, folder
        if (source := self.descriptor) is None:
            return
        if is_dry or not self.is_kept:
            import tempfile

            self._folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        try:
            (self._folder / _WHOLE).unlink(missing_ok=True)
            self._copy = exits.enter_context((self._folder / _PART).open("wb"))
            kind = os.fstat(source).st_mode
            if stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind):
                self._is_reading = self._is_paused = True
                self._go_on()
                exits.callback(self.stop)
            elif await to_thread(self._copy_file):
                self._end()
        except OSError as error:
            self._error = error

    def _copy_file(self) -> bool:
        most = os.fstat(self.descriptor or 0).st_size + _MOST_AHEAD  # A device may have no end.
        while self._written <= most:
            if not self._copy_block():
                return True
        return False

    def _copy_block(self) -> bool:
        block = os.read(self.descriptor or 0, _BLOCK)
        self._copy.write(block)
        self._copy.flush()
        self._written += len(block)
        return bool(block)

    def _receive(self) -> None:
        try:
            if not self._copy_block():
                asyncio.get_running_loop().remove_reader(self.descriptor or 0)
                asyncio.get_running_loop().call_later(_SECONDS_FOR_A_SIGNAL, self._end)
            elif self._written - self._taken > _MOST_AHEAD:
                self._is_paused = asyncio.get_running_loop().remove_reader(self.descriptor or 0)
        except OSError as error:
            self._error = error
            self.stop()
        self._changed.set()

    def _go_on(self) -> None:
        if self._is_reading and self._is_paused and self._written - self._taken <= _MOST_AHEAD:
            asyncio.get_running_loop().add_reader(self.descriptor or 0, self._receive)
            self._is_paused = False

    def _end(self) -> None:
        if not self._is_stopped:
            try:
                os.fsync(self._copy)
                (self._folder / _PART).rename(self._folder / _WHOLE)
            except OSError as error:
                self._error = error
        self._is_reading = False
        self._changed.set()
        if self._progress and self.is_whole:
            self._counting = asyncio.ensure_future(self._count(self._progress))

    def stop(self) -> None:
        """Read no more. What has not ended by now is cut short."""
        if self._is_reading:
            asyncio.get_running_loop().remove_reader(self.descriptor or 0)
            self._is_reading, self._is_stopped = False, True
            self._changed.set()

    async def keep_the_rest(self, say: Callable[[str], None]) -> None:
        """Wait for the end of a pipe that the loop has left, as far as it may be read ahead."""
        text = "the rest of the input is being kept for a resume. To do without it, press Ctrl-C."
        word = asyncio.get_running_loop().call_later(_SECONDS_BEFORE_A_WORD, say, text)
        while self._is_reading and not self._is_paused:
            self._changed.clear()
            await self._changed.wait()
        word.cancel()

    def follow(self, event: LoopStarted) -> None:
        """Give the loop its total as soon as the pipe has ended."""
        self._progress = self._progress or event.progress

    async def _count(self, progress: Progress) -> None:
        total = await to_thread(lambda: sum(map(len, self._batches(is_checked=False))))
        progress.total = total if progress.total is None else progress.total

    @property
    def is_whole(self) -> bool:
        return (self._folder / _WHOLE).exists()

    @property
    def path(self) -> str:
        self._require_whole()
        return str(self._folder / _WHOLE)

    def _require_whole(self) -> None:
        if not self.is_whole:
            cause = f": {self._error.strerror}" if self._error else ", before its pipe had ended"
            raise InputError(
                f"the input was cut short{cause}, so the job is not complete. For the rest, repeat "
                f"the whole command with --run-id {self._run_id}. What has succeeded is kept."
            )

    def lines(self, separator: str) -> Table | AsyncIterator[str]:
        """Return the items, without the blank ones. They stream while the pipe is open."""
        self._separator = separator.encode()
        if self.is_whole:
            return Table(lambda: (line for batch in self._batches() for line in batch))
        return self._stream()

    async def _stream(self) -> AsyncIterator[str]:
        for batch in self._batches():
            for line in batch:
                yield line
            self._go_on()
            while self._is_reading and self._taken >= self._written:
                self._changed.clear()
                await self._changed.wait()
        self._require_whole()

    def _batches(self, is_checked: bool = True) -> Iterator[list[str]]:
        """Yield the items of each block. A last one without its separator may be cut off."""
        file = self._folder / (_WHOLE if self.is_whole else _PART)
        if not file.exists():
            return
        with file.open("rb", buffering=0) as stream:
            rest, is_first = b"", True
            while (block := stream.read(_BLOCK)) or self._is_reading:
                *lines, rest = (rest + block).split(self._separator)
                if is_first and lines:
                    lines[0], is_first = lines[0].removeprefix(codecs.BOM_UTF8), False
                if is_checked:
                    self._taken = stream.tell()
                    self._check(block, rest)
                yield self._items(lines)
            if self.is_whole:
                yield self._items([rest.removeprefix(codecs.BOM_UTF8 * is_first)])

    def _check(self, block: bytes, unended: bytes) -> None:
        if self._separator != b"\0" and b"\0" in block:
            raise InputError(
                "the input holds NUL bytes. If they end its items, as with find -print0, give -0. "
                "If it is UTF-16, pass it through iconv -f UTF-16 -t UTF-8."
            )
        if len(unended) > _LONGEST_LINE:
            raise InputError("an item of the input is longer than the limit of 16 MB.")

    def _items(self, lines: list[bytes]) -> list[str]:
        if self._separator == b"\0":
            return [os.fsdecode(line) for line in lines if line]
        return [os.fsdecode(line.removesuffix(b"\r")) for line in lines if line.strip()]
