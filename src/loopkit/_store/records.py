"""Where a run's records are, which paths a value may lead to, and files that are written whole."""

import os
from collections.abc import AsyncIterable
from pathlib import Path
from types import TracebackType

from loopkit._language.actions import StepCheck
from loopkit._language.errors import ActionError, Fault
from loopkit._language.template import Template
from loopkit._language.values import as_text, brief
from loopkit._store import reading
from loopkit._store.database import Database

ONE_TARGET = "give exactly one of record and filename, to say where the file goes."


def child_folder(parent_folder: Path, parent_path: str, name: str, path: str) -> Path:
    """Give the records folder of the child `name`, which runs at `path` in the journal."""
    return parent_folder / name / path[len(parent_path) + 1 :]


def descendant_folder(database: Database, folder: Path, start: str, path: str) -> Path:
    """Give the records folder of the run at `path`, from that of its ancestor at `start`."""
    parts, at = path[len(start) :].split(".")[1:], start
    for token, number in zip(parts[::2], parts[1::2], strict=False):
        at = f"{at}.{token}.{number}"
        if (row := reading.iteration_at(database, at)) and row.child:
            folder, start = child_folder(folder, start, row.child, at), at
    return folder


def owner(database: Database, start: str, relative: Path) -> str:
    """Give the path of the run that a record belongs to. `relative` is from the one at `start`."""
    folders = relative.parent.parts
    for name, inner in zip(folders[::2], folders[1::2], strict=False):
        row = reading.iteration_at(database, f"{start}.{inner}")
        if row is None or row.child != name:
            break
        start = row.path
    return start


def resolve(folder: Path, template: Template) -> Path:
    """Join a path. Refuses a value that leads out of the folder that the text before it names."""
    texts = [part if isinstance(part, str) else as_text(part.value) for part in template.parts]
    whole = "".join(texts)
    if not whole or "\0" in whole:
        raise Fault(f"{brief(whole)} is not a path.")
    for index, part in enumerate(template.parts):
        if not isinstance(part, str) and (before := "".join(texts[:index])):
            reached = before + texts[index] + "".join(texts[index + 1 :]).partition("/")[0]
            named = before[: before.rfind("/") + 1]
            if not _is_inside(folder / named, folder / reached):
                raise Fault(
                    f"the value {brief(texts[index])} leads out of the folder '{named or './'}'. "
                    "Mend the value, or mark it | trusted if that is meant."
                )
    return folder / whole


def _is_inside(folder: Path, path: Path) -> bool:
    return Path(os.path.normpath(path)).is_relative_to(os.path.normpath(folder))


def resolve_record(folder: Path, template: Template) -> Path:
    path = resolve(folder, template)
    if folder.resolve() not in path.resolve().parents:
        raise Fault(
            f"the record {brief(str(template))} is not inside the records folder. "
            "Give a name such as part.csv, or use filename for a file elsewhere."
        )
    return path


class OutputFile:
    """A file that is written whole or not at all. `name` is its path as a pipeline would write it.

    `with output as temporary:` gives a path to write to, which takes the place of `path` if the
    block succeeds.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name

    @staticmethod
    def check(step: StepCheck) -> None:
        """Refuse a step that gives both or neither of the params `record` and `filename`."""
        given = [step.params.get(name) is not None for name in ("record", "filename")]
        if given[0] == given[1]:
            step.refuse(ONE_TARGET)

    def __enter__(self) -> Path:
        # A link stays a link, as it does for a plain write.
        self._target = self.path.resolve()
        self._temporary = self._target.with_name(f".loopkit-{os.urandom(6).hex()}.tmp")
        try:
            self._target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._failure(error) from None
        return self._temporary

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if error is None:
                if self._target.exists():
                    self._temporary.chmod(self._target.stat().st_mode & 0o777)
                self._temporary.replace(self._target)
                return
        except OSError as failure:
            error = failure
        self._temporary.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise self._failure(error) from None

    async def write_stream(self, chunks: AsyncIterable[bytes]) -> None:
        """Write the whole file from a stream, without holding up the event loop."""
        import aiofiles

        with self as temporary:
            async with aiofiles.open(temporary, "wb") as file:
                async for chunk in chunks:
                    await file.write(chunk)

    def _failure(self, error: OSError) -> ActionError:
        return ActionError(f"{self.name} cannot be written: {error.strerror}.")
