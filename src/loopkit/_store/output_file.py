"""Files that are written whole or not at all."""

import os
import re
import stat
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import TracebackType

from loopkit._language.actions import StepCheck
from loopkit._language.errors import ActionError, InputError

ONE_TARGET = "give exactly one of record and filename, to say where the file goes."

# Opening one of these anew would empty the file that it leads to, as after `>> log`.
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|(?:/dev|/proc/self)/fd/(\d+)")


class HalfCharacter(InputError):
    """Text that UTF-8 cannot hold, such as a file's name in another encoding."""


class OutputFile:
    """A file that is written whole or not at all. `name` is its path as a pipeline would write it.

    `with output as temporary:` gives a path to write to, which takes the place of `path` if the
    block succeeds. A pipe or a device is written into instead.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self._real: str | None = None
        #: What the journal knows it by.
        self._hash = ""
        self._on_written: Callable[[], object] = object

    @staticmethod
    def check(step: StepCheck) -> None:
        """Refuse a step that gives both or neither of the params `record` and `filename`."""
        given = [step.params.get(name) is not None for name in ("record", "filename")]
        if given[0] == given[1]:
            step.refuse(ONE_TARGET)

    def __enter__(self) -> Path:
        try:
            self._writing = _way_to_write(self.path, self._real)
            return self._writing.__enter__()
        except OSError as error:
            raise self._failure(error) from None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._writing.__exit__(kind, error, traceback)
            if kind is None:
                self._on_written()
        except OSError as failure:
            error = failure
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise self._failure(error) from None
        if isinstance(error, UnicodeEncodeError) and error.encoding == "utf-8":
            raise HalfCharacter(
                f"{self.name}: the text holds {error.object[error.start]!a}, which is only half of "
                "a character and cannot be written. Mend the text where it comes from."
            ) from None
        if kind is None and error:
            raise error

    async def write_stream(self, chunks: AsyncIterable[bytes]) -> None:
        """Write the whole file from a stream, without holding up the event loop."""
        import aiofiles

        with self as temporary:
            async with aiofiles.open(temporary, "wb") as file:
                async for chunk in chunks:
                    await file.write(chunk)

    def _failure(self, error: OSError) -> ActionError:
        return ActionError(f"{self.name} cannot be written: {error.strerror}.")


def mode_of(path: Path) -> int:
    """Return the type and the permissions of a file, or 0 if there is none to be seen."""
    try:
        return path.stat().st_mode
    except (OSError, ValueError):
        return 0


def is_stream(path: Path, mode: int | None = None) -> bool:
    """Say whether a path is a pipe or a device, which is written into and not replaced."""
    mode = mode_of(path) if mode is None else mode
    is_special = mode != 0 and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return is_special or _DESCRIPTOR.fullmatch(str(path)) is not None


def _way_to_write(path: Path, real: str | None) -> AbstractContextManager[Path]:
    if named := _DESCRIPTOR.fullmatch(str(path)):
        return _copied_to(int(named[2] or {"out": 1, "err": 2}[named[1]]))
    if is_stream(path, mode := mode_of(path)):
        return nullcontext(path)
    # A link stays a link, as it does for a plain write.
    target = path if real == str(path) else Path(real or path.resolve())
    return _replacing(target, mode & 0o777 if mode else None)


@contextmanager
def _replacing(target: Path, mode: int | None) -> Iterator[Path]:
    temporary = target.with_name(f".loopkit-{os.urandom(6).hex()}.tmp")
    if mode is None:
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if mode is not None:
            temporary.touch(0o600)
            temporary.chmod(mode | 0o200)
        yield temporary
        if mode is not None:
            temporary.chmod(mode)
        os.replace(temporary, target)  # noqa: PTH105
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise


@contextmanager
def _copied_to(descriptor: int) -> Iterator[Path]:
    import shutil
    import tempfile

    with tempfile.NamedTemporaryFile() as temporary:
        yield Path(temporary.name)
        with open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(temporary, stream)
