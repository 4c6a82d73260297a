"""The files that the page hands out: a record, all records, and a loop's table."""

import os
import secrets
import zipfile
from collections import Counter
from pathlib import Path

import anyio

from loopkit._cli.history import files_in
from loopkit._cli.page.entries import WIDE
from loopkit._cli.page.records import list_records
from loopkit._cli.ui.launches import command_line, last_words
from loopkit._language.errors import InvalidError, NotFoundError
from loopkit._store.history import StoredRun

TABLE_FORMATS = ("csv", "xlsx", "jsonl")


def find_record(run: StoredRun, path: str, key: str) -> tuple[Path, str]:
    """Return a record that the page lists, and its name. No part of its path is from a request."""
    for record in list_records(run, path, WIDE.records)[0]:
        if record.key == key and _is_inside(run, file := run.records(path) / record.name):
            return file, _shown_name(run, record.name).rpartition("/")[2]
    raise NotFoundError("The run has no such record, or it is a link that leads elsewhere.")


def _is_inside(run: StoredRun, file: Path) -> bool:
    real = Path(os.path.realpath(file))
    return real.is_file() and real.is_relative_to(run.folder.resolve() / "records")


def _shown_name(run: StoredRun, name: str) -> str:
    return os.fsencode(run.mask_name(name)).decode(errors="replace")


class Downloads:
    """Files are made first and fetched then, so that the page can tell why one cannot be made."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._made: dict[str, tuple[Path, str]] = {}

    def take(self, key: str) -> tuple[Path, str]:
        """Return a file, which the caller deletes, and its name."""
        if key not in self._made:
            raise NotFoundError("This download has been fetched already.")
        return self._made.pop(key)

    def _new_file(self, suffix: str) -> Path:
        return self._folder / f"{secrets.token_hex(8)}.{suffix}"

    def _offer(self, file: Path, name: str) -> str:
        self._made[file.stem] = file, f"{name}{file.suffix}"
        return file.stem

    def all_records(self, run: StoredRun, path: str) -> str:
        folder, file, names = run.records(path), self._new_file("zip"), Counter[str]()
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for record in files_in(folder):
                if _is_inside(run, folder / record):
                    # Two names that differ only in a secret are shown alike.
                    names[name := _shown_name(run, str(record))] += 1
                    archive.write(folder / record, f"{name}.{names[name]}".removesuffix(".1"))
        return self._offer(file, f"records-{run.id}{path}")

    async def table(self, folder: Path, path: str, step: str, suffix: str, status: str) -> str:
        """Have `loopkit show -o` write it, which knows the project's formats."""
        if suffix not in TABLE_FORMATS:
            raise InvalidError(f"A table comes as one of {', '.join(TABLE_FORMATS)}.")
        file, only = self._new_file(suffix), [f"--status={status}"] if status else []
        words = ["show", folder.name + path, f"--step={step}", f"--output={file}", *only]
        done = await anyio.run_process(command_line(words, folder), check=False)
        if done.returncode:
            raise InvalidError(last_words(done.stderr))
        return self._offer(file, "-".join(filter(None, [folder.name + path, step, status])))
