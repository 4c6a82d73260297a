"""Files that are written whole or not at all."""

import os
import re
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


def is_stream(path: Path) -> bool:
    """Say whether a path is a pipe or a device, which is written into and not replaced."""
    is_special = os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110
    return is_special or _DESCRIPTOR.fullmatch(str(path)) is not None


def _way_to_write(path: Path, real: str | None) -> AbstractContextManager[Path]:
    if named := _DESCRIPTOR.fullmatch(str(path)):
        return _copied_to(int(named[2] or {"out": 1, "err": 2}[named[1]]))
    # A link stays a link, as it does for a plain write.
    return nullcontext(path) if is_stream(path) else _replacing(Path(real or path.resolve()))


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    temporary = target.with_name(f".loopkit-{os.urandom(6).hex()}.tmp")
    mode = target.stat().st_mode & 0o777 if target.exists() else None
    if mode is None:
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if mode is not None:
            temporary.touch(0o600)
            temporary.chmod(mode | 0o200)
        yield temporary
        if mode is not None:
            temporary.chmod(mode)
        temporary.replace(target)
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
