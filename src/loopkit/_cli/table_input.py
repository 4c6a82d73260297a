"""The table of `run --each` and `each --from`: a file, or what a pipe brings."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import click

from loopkit._cli.loop_options import Declared, refuse_given
from loopkit._language.errors import ActionError, PipelineError, suggest
from loopkit._language.formats import Formats
from loopkit._language.values import find_column
from loopkit._runtime.each import PIPE, over_table, quoted
from loopkit._runtime.export import refuse_input_as_target
from loopkit._runtime.piped import Piped
from loopkit._store.records import stored_path

STDIN = Path("/dev/stdin")

READER: Declared = {
    "--format format": {"metavar": "SUFFIX", "help": "The table's format, such as jsonl."},
    "--encoding encoding": {"metavar": "NAME", "help": "Its encoding, such as cp1252."},
    "--delimiter delimiter": {"metavar": "CHAR", "help": "What separates its cells, or tab."},
    "--columns columns": {"metavar": "A,B", "help": "Its names, if it has no header."},
    "--skip-rows skip_rows": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "Rows to ignore on top.",
    },
    "--all-rows all_rows": {"is_flag": True, "default": None, "help": "Keep its totals and notes."},
    "--sheet sheet": {"metavar": "NAME", "help": "Its sheet, by name or position."},
}
TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def require_piped_stdin(remedy: str, export: Path | None) -> None:
    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError(f"nothing is piped to stdin. {remedy}")
    if export:
        refuse_input_as_target(export, [STDIN])


class TableInput:
    """A pipe is read to its end, and checked, before there is a run."""

    def __init__(
        self, path: Path, options: dict[str, Any], formats: Formats, export: Path | None
    ) -> None:
        self._formats, self._options, self._path = formats, dict(options), path
        format = self._options.pop("format", None)
        if "columns" in options:
            self._options["columns"] = [name.strip() for name in options["columns"].split(",")]
        is_stdin = path in (Path(PIPE), STDIN)
        try:
            name = "stdin" if is_stdin else str(path)
            self._file = formats.file(path, name, lambda _: None, format)
        except ActionError as error:
            raise click.BadParameter(str(error), param_hint="--format") from None
        known = formats.options_of(self._file.suffix)
        unfit = {name: it for name, it in self._options.items() if name not in known}
        refuse_given(unfit, f"does not apply to a file such as {Path(name).name}")
        self._format = format
        self.piped: Piped | None = None
        # What a descriptor such as /dev/fd/63 leads to is gone by the time of a resume.
        if is_stdin or not path.is_file() or str(path).startswith(("/dev/fd/", "/proc/")):
            if is_stdin:
                require_piped_stdin("Pipe a table to it, or name a file.", export)
            self._copy(STDIN if is_stdin else path, click.get_current_context().with_resource)
            self.columns  # noqa: B018

    def _copy(self, source: Path, enter: Callable[[Any], Any]) -> None:
        copy = enter(tempfile.NamedTemporaryFile(prefix="loopkit-"))  # noqa: SIM115
        shutil.copyfileobj(sys.stdin.buffer if source == STDIN else enter(source.open("rb")), copy)
        copy.flush()
        self._format = self._file.suffix or None
        self._file = self._formats.file(
            Path(copy.name), self._file.name, self._file.warn, self._format
        )
        self.piped = Piped(enter(Path(copy.name).open("rb")).fileno(), self._file.path)  # noqa: SIM115

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """Raises `PipelineError` for a table that cannot be read."""
        try:
            return self._formats.read(self._file, **self._options).columns
        except ActionError as error:
            raise PipelineError(str(error)) from None

    def column(self, name: str, option: str) -> str:
        """Return the expression for a row's cell. Refuses a column that the table lacks."""
        try:
            if self.columns and find_column(name, self.columns) is None:
                raise ActionError(f"the table has no column '{name}'.{suggest(name, self.columns)}")
        except ActionError as error:
            raise click.BadParameter(str(error), param_hint=option) from None
        return f"row[{quoted(name)}]"

    def pipeline(self, root: Path, keys: Mapping[str, Any], **params: str) -> dict[str, Any]:
        path = self._path
        file = PIPE if self.piped else stored_path(path.parent.resolve() / path.name, root)
        options = self._options | ({"format": self._format} if self._format else {})
        return over_table(file, options, keys, **params)
