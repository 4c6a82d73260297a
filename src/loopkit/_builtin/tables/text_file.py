"""A text file that is read many times over, and must be the same each time."""

import io
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loopkit import ActionError
from loopkit._builtin.tables.expansion import refuse_expansion

CELL_LIMIT = 16 * 2**20
CELL_TOO_LONG = "a cell is larger than the limit of 16 MB. Keep such content in a file of its own."
_LINE_LIMIT = 4 * CELL_LIMIT
_NOT_TEXT = (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".tar", ".tgz", ".xlsx", ".parquet")


def content_error(place: str, message: str) -> ActionError:
    """Make the error for content that a person has to mend."""
    return ActionError(f"{place}: {message}", retry=False)


def option(param: str, value: object = None) -> str:
    """Spell a reader's param for a remedy, both as a pipeline and as `--each` takes it."""
    flag = f"--{param.replace('_', '-')}"
    if value is None:
        return f"`{param}` (with --each: {flag})"
    return f"`{param}: {value}` (with --each: {flag} {value})"


@contextmanager
def explain_read_errors(name: str) -> Iterator[None]:
    """Report the system's refusals by the name that the user gave the file."""
    try:
        yield
    except FileNotFoundError:
        raise ActionError(
            f"{name}: no such file. Check the name; a relative one starts from the project."
        ) from None
    except OSError as error:
        raise ActionError(f"{name}: cannot be read: {error.strerror or error}.") from None


def read_bytes(path: Path, name: str) -> bytes:
    """Return the whole content of an ordinary file."""
    _require_file(path, name)
    with explain_read_errors(name):
        return path.read_bytes()


def _require_file(path: Path, name: str) -> None:
    with explain_read_errors(name):
        if not stat.S_ISREG(path.stat().st_mode):
            raise content_error(
                name, "this is a folder, a pipe or a device. Name an ordinary file."
            )


class UnchangingFile:
    """The file as it is now. A later pass over it fails as soon as the file is seen to differ."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        self._path = path
        _require_file(path, name)
        self._version = self._current_version()

    @contextmanager
    def open(self) -> Iterator[Any]:
        with (
            explain_read_errors(self.name),
            io.BufferedReader(_WatchedFile(self._path, self._refuse_if_changed)) as stream,
        ):
            yield stream
        self._refuse_if_changed()

    def _current_version(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _refuse_if_changed(self) -> None:
        if self._current_version() != self._version:
            raise ActionError(
                f"{self.name}: the file changed while its rows were being read. "
                "Leave it alone until they are done, or read a copy."
            )


class TextFile:
    """`suffix` is that of its format. One that ends in `.gz` is unpacked as it is read."""

    def __init__(self, path: Path, name: str, encoding: str = "utf-8", suffix: str = "") -> None:
        self.name, self.suffix = name, suffix
        self._file, self._encoding = UnchangingFile(path, name), encoding
        if suffix.endswith(".gz"):
            # Unpacking is a hundred times as quick as parsing, so a bomb is found first.
            with self._open() as stream:
                if not (size := path.stat().st_size):
                    raise EOFError("it is empty")
                while stream.read(2**20):
                    refuse_expansion(name, size, stream.tell())

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._file.open() as stream:
            if not self.suffix.endswith(".gz"):
                yield stream
                return
            import gzip
            import zlib

            try:
                yield gzip.GzipFile(fileobj=stream)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise content_error(
                    self.name,
                    f"this is not a whole gzip file ({error}). If it is cut off, get it again. If "
                    "it is not compressed, take .gz off its name.",
                ) from None

    def text(self) -> str:
        """Return the whole text, with its line ends as they are and without a byte-order mark."""
        with self._open() as stream:
            content: bytes = stream.read()
        try:
            return content.decode(self._encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._misencoded(error, 1) from None

    def lines(self) -> Iterator[str]:
        """Stream the lines of `text`."""
        number = 0
        with self._open() as raw, io.TextIOWrapper(raw, self._encoding, newline="") as stream:
            try:
                while line := stream.readline(_LINE_LIMIT):
                    number += 1
                    if len(line) == _LINE_LIMIT:
                        raise content_error(
                            f"{self.name}:{number}",
                            "the line is longer than 64 MB, and the limit for a cell is "
                            "16 MB. Keep such content in a file of its own.",
                        )
                    yield line if number > 1 else self._first(line)
            except UnicodeError as error:
                raise self._misencoded(error, number + 1) from None

    def _first(self, line: str) -> str:
        # UTF-16 without its mark can be valid UTF-8, with a NUL beside every letter.
        if "\0" in line:
            raise self._misencoded(UnicodeError(), 1)
        return line.removeprefix("\ufeff")

    def _misencoded(self, error: UnicodeError, line: int) -> ActionError:
        if self.name.lower().removesuffix(".gz" * self.suffix.endswith(".gz")).endswith(_NOT_TEXT):
            return content_error(
                self.name,
                "this is not text. Unpack it; or read a .gz, .xlsx or .parquet with table.read.",
            )
        if isinstance(error, UnicodeDecodeError):
            # Text is decoded a block at a time, so the bad byte can lie some lines ahead.
            line += len(error.object[: error.start + 1].splitlines()) - 1
        # The last letter of a file in another encoding can look like the start of a longer one.
        is_cut = isinstance(error, UnicodeDecodeError) and error.reason == "unexpected end of data"
        return content_error(
            f"{self.name}:{line}",
            f"{'the file is cut off, or ' if is_cut else ''}this is not text in the encoding "
            f"{self._encoding}. Save the file as UTF-8, or give its {option('encoding')}, such as "
            "cp1252 or utf-16.",
        )


class _WatchedFile(io.FileIO):
    """Calls `check` after each block is read, before any of it can be used."""

    def __init__(self, path: Path, check: Callable[[], None]) -> None:
        check()
        super().__init__(path)
        self._check = check

    def readinto(self, buffer: Any, /) -> int | None:
        size = super().readinto(buffer)
        self._check()
        return size
