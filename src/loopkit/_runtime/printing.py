"""Prints what each item of `loopkit each` has written, whole, as it ends."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopkit._events import IterationFinished
from loopkit._language.values import as_text
from loopkit._work.run import Run
from loopkit._work.scope import Item

_LENGTH_BYTES = 8


class Printing(NamedTuple):
    keeps_order: bool = False
    tags: bool = False


class Printer:
    """What must wait, or could not be written, lies in the run's folder for a resume to print."""

    def __init__(self, printing: Printing, run: Run) -> None:
        self._printing, self._run = printing, run
        self._folder = run.journal.folder / "unprinted"
        self._keeps_order = printing.keeps_order and not run.options.is_dry
        #: The two streams of each running item's latest attempt, by its index.
        self._written: dict[int, tuple[bytes, bytes]] = {}
        self._next, self._is_broken = 1, False
        self._ended: set[int] = set()
        self._has_waiting = self._folder.exists() and not run.options.is_dry

    def write(self, item: Item, stdout: bytes, stderr: bytes) -> None:
        if self._printing.tags:
            stdout, stderr = (_tagged(item.value, it) for it in (stdout, stderr))
        self._written[item.index] = stdout, stderr

    def hear(self, event: IterationFinished) -> None:
        written = self._written.pop(event.index, None)
        if self._keeps_order and event.index > self._next:
            self._ended.add(event.index)
            if written:
                self._put_aside(event.index, *written)
            return
        self._print(event.index, written)
        self._next += 1
        while self._next in self._ended:
            self._ended.remove(self._next)
            self._print(self._next, None)
            self._next += 1

    def close(self) -> None:
        """Print what waits for an item that will not end now."""
        if self._has_waiting and not self._is_broken:
            with suppress(OSError):
                for index in sorted(int(file.name) for file in self._folder.iterdir()):
                    self._print(index, None)
                self._folder.rmdir()

    def _file(self, index: int) -> Path:
        return self._folder / str(index)

    def _put_aside(self, index: int, stdout: bytes, stderr: bytes) -> None:
        if self._run.options.is_dry:
            return
        try:
            if not self._has_waiting:
                self._folder.mkdir(exist_ok=True)
                self._has_waiting = True
            self._file(index).write_bytes(len(stdout).to_bytes(_LENGTH_BYTES) + stdout + stderr)
        except OSError as error:
            self._run.stop("failure", f"{self._folder} cannot be written: {error.strerror}.")

    def _print(self, index: int, written: tuple[bytes, bytes] | None) -> None:
        if written is None and self._has_waiting:
            with suppress(FileNotFoundError):
                content = self._file(index).read_bytes()
                end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])
                written = content[_LENGTH_BYTES:end], content[end:]
        if written and (self._is_broken or not self._run.write(*written)):
            self._is_broken = True
            self._put_aside(index, *written)
        elif self._has_waiting:
            self._file(index).unlink(missing_ok=True)


def _tagged(item: object, content: bytes) -> bytes:
    """A line that lacks its end gets one, or the next item's tag would stand in it."""
    entries = item if isinstance(item, list) else [item]
    cells = (cell for it in entries for cell in (it.values() if isinstance(it, dict) else [it]))
    tag = os.fsencode(" ".join(map(as_text, cells)))
    lines = content.removesuffix(b"\n").split(b"\n") if content else []
    return b"".join(b"%s\t%s\n" % (tag, line) for line in lines)
