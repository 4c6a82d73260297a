"""The files that a run has written: which item each belongs to, and whether it is still whole."""

import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from loopkit._language.errors import InputError
from loopkit._store import queries
from loopkit._store.codec import Codec
from loopkit._store.database import Database
from loopkit._store.journal import Journal
from loopkit._store.records import stored_path
from loopkit._store.redo import reopening
from loopkit._store.rows import GONE, FileRow, Resume, within


def claim(database: Database, file: FileRow, is_checking: bool) -> None:
    """Note that an item writes a file. Raises `InputError` if another item has done so.

    While items are checked, that holds only for one that has been kept already.
    """
    with database.lock:
        for earlier in database.rows(FileRow, "hash = ?", file.hash):
            is_open = is_checking and earlier.version < file.version
            if not is_open and (rival := _rival(database, earlier.owner, file.owner)):
                raise InputError(
                    f"{file.name} is also the file of {rival}, whose data would be lost. Give each "
                    "item a file of its own, or the step overwrite: true to keep the last."
                )
        database.write({FileRow: [file]})


def are_nested(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _rival(database: Database, owner: str, asker: str) -> str | None:
    """Name the item at `owner`, unless it is around or within `asker`, or has left its loop."""
    if are_nested(owner, asker):
        return None
    name = None
    for theirs, ours in zip_longest(_iterations(owner), _iterations(asker), fillvalue=""):
        row = None if theirs == ours else queries.iteration_at(database, theirs)
        if row and row.number:
            if row.position == GONE:
                return None
            name = name or f"item {row.position} of '{queries.step_name(database, row.loop)}'"
    return name or "another item"


def _iterations(path: str) -> list[str]:
    """Return the path of each iteration on the way to one, and its own."""
    parts = path.split(".")
    return [".".join(parts[:end]) for end in range(3, len(parts) + 1, 2)]


def release(journal: Journal, path: str) -> None:
    """Let other items write the files that those below a step have written."""
    journal.execute([(f"DELETE FROM files WHERE {within('owner')}", [path])])


def note_written(journal: Journal, file: FileRow, path: Path, writer: str) -> None:
    """Store enough of a file to see, after a power cut, that its bytes never reached the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
        file.ends_in_zero = int(_ends_in_zero(descriptor, status.st_size))
    finally:
        os.close(descriptor)
    name = stored_path(path, journal.folder)
    file.is_record = int(not name.startswith("/"))
    file.path = journal.codec.pack(name if file.is_record else stored_path(path, journal.project))
    file.writer, file.size, file.modified = writer, status.st_size, status.st_mtime
    journal.save_from_any_thread(file)


def _ends_in_zero(descriptor: int, size: int) -> bool:
    return os.pread(descriptor, 1, max(size - 1, 0)) == b"\0"


def records_below(journal: Journal, path: str) -> Iterator[Path]:
    """Yield the records that an item has written, in whichever folder."""
    for file in journal.database.rows(FileRow, f"{within('owner')} AND is_record", path):
        if journal.codec.can_unpack(file.path):
            yield journal.folder / journal.codec.unpack(file.path)


def find_incomplete(codec: Codec, folder: Path, project: Path) -> list[tuple[FileRow, Path]]:
    """Return the written files that lack their bytes. One that was moved or edited does not."""
    found, last_work = [], None
    for file in queries.written_files(codec.database):
        if not codec.can_unpack(file.path):
            continue
        path = (folder if file.is_record else project) / codec.unpack(file.path)
        if modified := _time_if_cut_short(file, path):
            last_work = last_work or queries.last_work(codec.database)
            is_by_later_step = file.modified < modified <= last_work
            if not is_by_later_step:
                found.append((file, path))
    return found


def _time_if_cut_short(file: FileRow, path: Path) -> float | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            ends_in_zero = _ends_in_zero(descriptor, status.st_size)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    # A person or a later step may have made it shorter. An empty file holds nothing to lose.
    is_untouched = file.is_record or status.st_mtime <= file.modified
    is_short = status.st_size < file.size and (is_untouched or not status.st_size)
    has_zeros = ends_in_zero and not file.ends_in_zero and status.st_size <= file.size
    return status.st_mtime if is_short or has_zeros else None


def reopen_writer(journal: Journal, file: FileRow) -> None:
    """Make the step or the item that wrote a file unfinished, and all that is around it."""
    journal.execute(reopening(journal.database, file.writer, Resume.CONTINUE))
