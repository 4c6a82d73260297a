"""The formats of tables, each known by the suffix of a file's name."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from loopkit._language.errors import ActionError, InputError, describe, suggest
from loopkit._language.table import Table


@attrs.frozen
class TableFile:
    """A file that a format reads or writes. `name` is what a message calls it.

    `suffix` is that of its format, such as `.csv.gz`, whatever `path` ends in. `warn` tells the
    user of something that is no failure.
    """

    path: Path
    name: str
    suffix: str
    warn: Callable[[str], None]


@attrs.frozen
class Format:
    """How to read and write the tables with some suffix. Either may be left out.

    `read(file)` returns the rows, as a `Table` if they are to stream. `write(file, rows)` is given
    a `Table` of mappings, whose `columns` are those of all its rows. Further arguments are options.
    """

    read: Callable[..., Iterable[Any]] | None = None
    write: Callable[..., object] | None = None


class Formats:
    """All that a project's plugins have given. Each method but `suffix_of` may block."""

    def __init__(self, by_suffix: Mapping[str, Format]) -> None:
        self._by_suffix = {_dotted(suffix): it for suffix, it in by_suffix.items()}

    def suffix_of(self, name: str) -> str:
        """Return the longest known suffix that a name ends in, in any letter case, or nothing."""
        return max(filter(name.lower().endswith, self._by_suffix), key=len, default="")

    def file(
        self, path: Path, name: str, warn: Callable[[str], None], format: str | None = None
    ) -> TableFile:
        """Describe a file. `format`, such as `csv`, stands for the suffix of its name."""
        if format and _dotted(format) not in self._by_suffix:
            names = (suffix[1:] for suffix in self._by_suffix)
            raise InputError(f"there is no format '{format}'.{suggest(format, names)}")
        return TableFile(path, name, _dotted(format) if format else self.suffix_of(name), warn)

    def read(self, file: TableFile, **options: Any) -> Table:
        """A file whose suffix is unknown is read as CSV. An option that is None is not given."""
        if not file.suffix:
            is_packed = file.name.lower().endswith(".gz")
            file = attrs.evolve(file, suffix=".csv.gz" if is_packed else ".csv")
        try:
            rows = self._call("read", file, options)
            if isinstance(rows, Table):
                return rows
            listed = list(rows)
        except ActionError:
            raise
        except Exception as error:
            raise ActionError(f"{file.name} cannot be read: {describe(error)}") from error
        return Table(lambda: listed, length=len(listed))

    def write(self, file: TableFile, rows: Table, **options: Any) -> None:
        self._call("write", file, options, rows)

    def check_writing(self, name: str, format: str | None = None) -> None:
        """Raise `ActionError` if no table could be written under a name, by trying an empty one."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="loopkit-") as folder:
            file = self.file(Path(folder, "trial"), name, lambda _: None, format)
            self.write(file, Table(tuple, length=0, columns=["item"]))

    def options_of(self, suffix: str) -> list[str]:
        """Return those that a format's reader takes."""
        read = self._by_suffix[suffix or ".csv"].read
        return [*inspect.signature(read).parameters][1:] if read else []

    def _call(self, verb: str, file: TableFile, options: dict[str, Any], *rows: Table) -> Any:
        if not (function := getattr(self._by_suffix.get(file.suffix), verb, None)):
            known = ", ".join(name for name, it in self._by_suffix.items() if getattr(it, verb))
            raise InputError(
                f"{file.name}: loopkit cannot {verb} a table with this suffix. It knows {known}."
            )
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() - inspect.signature(function).parameters.keys():
            raise InputError(f"{name} does not apply to a file such as {file.name}.")
        return function(file, *rows, **given)


def _dotted(suffix: str) -> str:
    return f".{suffix.lower().removeprefix('.')}"
