"""`-o`: a loop's items and their outputs, as one table in a file."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from loopkit._language.errors import ActionError, PipelineError, describe
from loopkit._language.flat import FlatTable, Outcome
from loopkit._language.formats import Formats
from loopkit._language.project import shown_path
from loopkit._language.table import Table
from loopkit._store import queries
from loopkit._store.database import Database
from loopkit._store.history import StoredRun
from loopkit._store.inputs import InputKind
from loopkit._store.output_file import HalfCharacter, OutputFile, is_stream
from loopkit._store.rows import StepRow

STDOUT = Path("/dev/stdout")


def check_target(target: Path, formats: Formats, inputs: Iterable[Path] = ()) -> None:
    """Raise `PipelineError` unless the table could be written. This blocks, and changes nothing."""
    name = shown_path(target)
    try:
        formats.check_writing(name, _format_of(target, formats))
        if is_stream(target):
            return
        if target.is_dir():
            raise ActionError(f"{name} is a folder. Name a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise ActionError(f"{name} is read-only. Name another file.")
        folder = next(it for it in target.resolve().parents if it.exists())
        (trial := folder / f".loopkit-{os.urandom(6).hex()}.tmp").touch()
        trial.unlink()
    except OSError as error:
        raise PipelineError(f"-o: {name} cannot be written: {error.strerror}.") from None
    except Exception as error:
        raise PipelineError(f"-o: {describe(error)}") from None
    refuse_input_as_target(target, inputs)


def files_read(database: Database, root: Path) -> Iterator[Path]:
    """Yield the files that a run's steps are known to have read."""
    with database.explaining_damage():
        yield from (root / it.name for it in queries.inputs(database) if it.kind == InputKind.FILE)


def refuse_input_as_target(target: Path, inputs: Iterable[Path]) -> None:
    for file in inputs if os.path.isfile(target) else ():  # noqa: PTH113
        with suppress(OSError):
            if target.samefile(file):
                cause = f"{shown_path(target)} is also the input, which would be lost."
                raise PipelineError(f"-o: {cause} Name another file.")


def _format_of(target: Path, formats: Formats) -> str | None:
    return "csv" if is_stream(target) and not formats.suffix_of(target.name) else None


def export(
    run: StoredRun,
    loops: Callable[[], Iterable[StepRow]],
    target: Path,
    formats: Formats,
    warn: Callable[[str], None],
    status: str | None = None,
) -> int:
    """Write the rows of some runs of a loop, and return their number. Raises `ActionError`."""
    output, is_escaped = OutputFile(target, shown_path(target)), False
    warn = cache(warn)  # A second try would repeat them.

    def outcomes() -> Iterator[Outcome]:
        return chain.from_iterable(run.outcomes(loop, status) for loop in loops())

    def write(rows: Table) -> None:
        with output as temporary:
            formats.write(
                formats.file(temporary, output.name, warn, _format_of(target, formats)), rows
            )

    # A live run would have other rows in each pass.
    with run.database.snapshot():
        table = FlatTable(outcomes)
        try:
            try:
                write(table)
            except HalfCharacter:
                is_escaped = True
                write(Table(lambda: map(_escaped, table), length=len(table), columns=table.columns))
        except ActionError:
            raise
        except Exception as error:  # A plugin's format may raise anything.
            raise ActionError(f"{output.name} cannot be written: {describe(error)}") from None
        if is_escaped or bytes in table.output_types:
            warn(
                f"{output.name}: some values are not UTF-8. In text, such a byte is spelt as \\xff."
            )
        return len(table)


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _escaped(cell) for name, cell in value.items()}
    if isinstance(value, str | Path):
        try:
            return os.fsencode(value).decode(errors="backslashreplace")
        except UnicodeEncodeError:
            return str(value).encode(errors="backslashreplace").decode()
    return [*map(_escaped, value)] if isinstance(value, list) else value
