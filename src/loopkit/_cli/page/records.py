"""The records that a page lists for a run or a child."""

import os
from collections import deque
from typing import NamedTuple

from loopkit._store.history import StoredRun

_FOLDERS_FOR_A_RECORD = 5


class Record(NamedTuple):
    """A page asks for it by `key`, since its `name` may hold a secret."""

    name: str
    size: int
    key: str


def list_records(run: StoredRun, path: str, most: int) -> tuple[list[Record], bool]:
    """Return some, nearest first, and whether there are more. A huge folder is not read whole."""
    top, files = run.records(path), list[Record]()
    folders, folders_left, has_more = deque([""]), most * _FOLDERS_FOR_A_RECORD, False
    while folders:
        folder = folders.popleft()
        try:
            with os.scandir(top / folder) as listing:
                for found in listing:
                    is_folder, name = found.is_dir(follow_symlinks=False), folder + found.name
                    if len(files) == most or (is_folder and not folders_left):
                        has_more = True
                        break
                    if is_folder:
                        folders.append(f"{name}/")
                        folders_left -= 1
                    elif not found.name.startswith(".loopkit-"):  # Still being written.
                        size = found.stat(follow_symlinks=False).st_size
                        files.append(Record(name, size, run.codec.secrets.hash(name)[:12]))
        except FileNotFoundError:
            continue  # Folders are made on first use, and a live run deletes those of a retry.
        except OSError:
            has_more = True
    return files, has_more
