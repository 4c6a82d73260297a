"""Where a run's records are, and which paths a value may lead to."""

import os
import stat
from pathlib import Path

from loopkit._language.errors import InputError
from loopkit._language.template import Template
from loopkit._language.values import as_text, brief
from loopkit._store import queries
from loopkit._store.database import Database


def stored_path(path: Path, folder: Path) -> str:
    """Spell a path from a folder if it lies inside, so that the two can move together."""
    text, start = str(path), str(folder)
    return text.removeprefix(f"{start}/") if text != start else "."


def child_folder(parent_folder: Path, parent_path: str, name: str, path: str) -> Path:
    """Return the records folder of the child `name`, which runs at `path` in the journal."""
    return parent_folder.joinpath(name, path[len(parent_path) + 1 :])


def descendant_folder(database: Database, folder: Path, start: str, path: str) -> Path:
    """Return the records folder of the run at `path`, from that of its ancestor at `start`."""
    parts, at = path[len(start) :].split(".")[1:], start
    for token, number in zip(parts[::2], parts[1::2], strict=False):
        at = f"{at}.{token}.{number}"
        if (row := queries.iteration_at(database, at)) and row.child:
            folder, start = child_folder(folder, start, row.child, at), at
    return folder


def owner(database: Database, start: str, relative: Path) -> str:
    """Return the path of the run that owns a record. `relative` is from the one at `start`."""
    folders = relative.parent.parts
    for name, inner in zip(folders[::2], folders[1::2], strict=False):
        row = queries.iteration_at(database, f"{start}.{inner}")
        if row is None or row.child != name:
            break
        start = row.path
    return start


def resolve(folder: Path, template: Template) -> Path:
    """Join a path. Refuses a value that would make it another folder than the author named."""
    texts = [part if isinstance(part, str) else as_text(part.value) for part in template.parts]
    whole = "".join(texts)
    if not whole or "\0" in whole:
        raise InputError(f"{brief(whole)} is not a path.")
    for index, part in enumerate(template.parts):
        if isinstance(part, str):
            continue
        before = "".join(texts[:index])
        reached = before + texts[index] + "".join(texts[index + 1 :]).partition("/")[0]
        named = before[: before.rfind("/") + 1]
        if reached == named and not texts[index]:
            raise InputError(
                f"an empty value stands for a whole part of the path {brief(whole)}, which would "
                "then lead elsewhere. Mend the value, or mark it | trusted if that is meant."
            )
        if before and not _is_inside(folder / named, folder / reached):
            raise InputError(
                f"the value {brief(texts[index])} leads out of the folder '{named or './'}'. "
                "Mend the value, or mark it | trusted if that is meant."
            )
    return folder / whole


def _is_inside(folder: Path, path: Path) -> bool:
    return Path(os.path.normpath(path)).is_relative_to(os.path.normpath(folder))


def real_path(path: Path, folder: Path, real_folder: str) -> str:
    """As `os.path.realpath`, but a path within `folder` takes a look only at what lies below."""
    relative, real = stored_path(path, folder), real_folder
    if relative.startswith("/") or ".." in relative or relative == ".":
        return os.path.realpath(path)
    for part in relative.split("/"):
        try:
            if stat.S_ISLNK(os.lstat(real := f"{real}/{part}").st_mode):
                return os.path.realpath(path)
        except OSError:
            break
    return f"{real_folder}/{relative}"


def refuse_outside(folder: Path, path: Path, real: str, name: Template) -> None:
    """Refuse a record that is not inside its folder. `real` is `path` with its links resolved."""
    # Resolving a path takes a call to the system for each of its parts.
    inside = str(folder) if real == str(path) else os.path.realpath(folder)
    if not real.startswith(f"{inside}/"):
        raise InputError(
            f"the record {brief(str(name))} is not inside the records folder. "
            "Give a name such as part.csv, or use filename for a file elsewhere."
        )
