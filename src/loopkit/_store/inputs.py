"""What finished work has used from outside the run: files, functions, plugins and settings."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache, reduce
from pathlib import Path
from time import time
from types import ModuleType
from typing import Any, NamedTuple

from loopkit._concurrency.threads import to_thread
from loopkit._language.errors import ActionError, without_passwords
from loopkit._language.plan import Call, Pipeline, Step
from loopkit._language.project import SETTINGS_FILE, Project
from loopkit._store import queries
from loopkit._store.exact import Speller
from loopkit._store.fingerprint import file_fingerprint, fingerprint
from loopkit._store.journal import Journal
from loopkit._store.own_code import source_file
from loopkit._store.records import stored_path
from loopkit._store.rows import InputRow

_TICK = 0.05


class InputKind(StrEnum):
    #: Named by its path from the project.
    FILE = "file"
    PLUGIN = "plugin"
    #: Named as `module:name`.
    FUNCTION = "function"
    #: A function with all the data that it names, however much that is.
    CODE = "code"
    #: Named by its section of `loopkit.toml` and its key, as in `vars.region`.
    SETTING = "setting"
    #: A file that an action has named, to read it, write it or list what matches it.
    PATH = "path"
    #: A file or a folder that a step creates.
    OUTPUT = "output"
    #: A record that a call has written, by its name; and any other file, by its hash.
    RECORD = "record"
    WRITTEN = "written"
    #: These three have no name, and are the same for all of a run.
    TODAY = "today"
    PROJECT = "project"
    RUN_FOLDER = "run folder"
    #: What an action has read through its context.
    VARIABLE = "variable"
    STEP = "step"
    #: What a step that is asked anew has given.
    DATA = "data"


Needs = dict[tuple[str, str], str | None]
"""What a call has used beside its params: the content of each input, by its kind and name."""


def name_of_input(kind: str, name: str) -> str:
    names = {
        InputKind.FUNCTION: "the function {}",
        InputKind.PLUGIN: "the plugin {}",
        InputKind.SETTING: f"the setting {{}} in {SETTINGS_FILE}",
        InputKind.VARIABLE: "the variable '{}'",
    }
    return names.get(InputKind(kind), "{}").format(name)


class Change(NamedTuple):
    """An input that has been edited, and the finished items and other steps that have used it."""

    kind: str
    name: str
    items: int
    steps: int


class Inputs:
    """`functions` holds those that no import can find, by name.

    `place` tells the project from others.
    """

    def __init__(
        self,
        journal: Journal,
        project: Project,
        import_module: Callable[[str], ModuleType],
        place: str,
        environ: Mapping[str, str],
    ) -> None:
        self.functions: dict[str, Any] = {}
        self._journal, self._project, self._import_module = journal, project, import_module
        self._noted: set[tuple[str, str, object]] = set()
        self.speller, self._environ = Speller(), environ
        #: Functions and settings count as they first were in this process.
        self._contents: Needs = {
            (InputKind.TODAY, ""): journal.head.today,
            (InputKind.PROJECT, ""): place,
        }

    def note(self, step: Step, kind: InputKind, source: str | Path) -> None:
        """Note, from any thread, that a step uses an input as it now is."""
        if (key := (step.token, kind, source)) not in self._noted:
            self._noted.add(key)
            name = self.name_of(source)
            is_fit = self._journal.secrets.redact_text(name) == name
            if is_fit and (now := self.fingerprint(kind, name)):
                row = InputRow(step.token, kind.value, name, now, "", step.token)
                self._journal.save_from_any_thread(row)

    def note_plan(self, pipeline: Pipeline, supplied: Collection[str]) -> None:
        """Note the plugins and the settings that a pipeline's steps are known to use."""
        own = {name for name, it in pipeline.variables.items() if it.from_project}
        settings, steps = own.difference(supplied), list(pipeline.body.walk())
        # What only `output` or a default uses counts for each step of the pipeline's own list.
        names = pipeline.names.difference(*(step.uses.names for step in steps))
        uses = [(it, names, pipeline.body.uses.filters) for it in pipeline.body]
        for step, names, filters in uses + [(it, it.uses.names, it.uses.filters) for it in steps]:
            parts = step.work, step.loop and step.loop.source
            actions = (part.action.function for part in parts if isinstance(part, Call))
            for file in filter(None, map(source_file, (*actions, *filters))):
                self.note(step, InputKind.PLUGIN, file)
            for name in settings & names:
                self.note(step, InputKind.SETTING, f"vars.{name}")
            if step.child and step.child.var_set:
                self.note(step, InputKind.SETTING, "var_sets")

    def name_of(self, source: str | Path) -> str:
        return stored_path(source, self._project.root) if isinstance(source, Path) else source

    def fingerprint(self, kind: str, name: str) -> str | None:
        content = self.content(kind, name)
        return content and self._journal.fingerprint(content)

    async def read(self, kind: str, name: str) -> str | None:
        """As `content`, but on a thread where that takes a read or an import."""
        if (kind, name) in self._contents:
            return self._contents[kind, name]
        return await to_thread(self.content, kind, name)

    def content(self, kind: str, name: str) -> str | None:
        """Return an input's fingerprint, without a salt. None for one that is not there."""
        if kind == InputKind.PATH:
            return content_of_file(self._project.root / name)
        if kind in (InputKind.FILE, InputKind.PLUGIN, InputKind.OUTPUT):
            return content_of_tree(self._project.root / name)
        if (kind, name) not in self._contents:
            is_setting, is_whole = kind == InputKind.SETTING, kind == InputKind.CODE
            self._contents[kind, name] = (
                self._setting(name) if is_setting else self._function(name, is_whole)
            )
        return self._contents[kind, name]

    def _setting(self, name: str) -> str:
        section, _, key = name.partition(".")
        value = getattr(self._project, section)
        value = value.get(key) if key else value
        if section == "databases" and isinstance(value, dict):
            value = self._environ.get(value["env"])
        is_url = section == "databases" and isinstance(value, str)
        return fingerprint(without_passwords(value) if is_url else value)

    def _function(self, name: str, is_whole: bool) -> str | None:
        module, _, path = name.partition(":")
        with suppress(Exception, SystemExit):  # The step that needs it says what is wrong.
            function = self.functions.get(name)
            function = function or reduce(getattr, path.split("."), self._import_module(module))
            return self.speller.code(function, is_whole)
        return None

    def changes(self) -> list[Change]:
        """Return the inputs that are no longer as they were noted. This blocks: use a thread."""
        database, root = self._journal.database, self._project.root
        found: dict[tuple[str, str], Change] = {}
        for row in queries.inputs(database):
            is_untouched = row.copy or (row.stamp and row.stamp == stamp_of(root / row.name))
            if is_untouched or self.fingerprint(row.kind, row.name) in (None, row.fingerprint):
                continue
            items, steps = queries.count_users(database, row)
            known = found.get((row.kind, row.name), Change(row.kind, row.name, 0, 0))
            # Several steps of one item may use it, while each item notes its own files.
            items = known.items + items if row.stamp else max(known.items, items)
            found[row.kind, row.name] = known._replace(items=items, steps=known.steps + steps)
        return [*found.values()]


def note_file(
    journal: Journal,
    path: Path,
    owner: str,
    frame: str,
    users: list[str],
    redact: Callable[[str], str],
) -> InputRow | None:
    """Note that the entry at `owner` has read a file, for the steps with the tokens `users`."""
    name, stamp = stored_path(path, journal.project), stamp_of(path)
    content = content_of_file(path)
    if content is None or redact(name) != name:
        return None
    salted = journal.fingerprint(content)
    row = InputRow(owner, InputKind.FILE.value, name, salted, frame, " ".join(users), stamp)
    journal.save_from_any_thread(row)
    return row


def stamp_of(path: Path) -> str:
    """Return what shows, without a read, that a file has not been touched. Empty if it is gone."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def content_of_file(path: Path) -> str | None:
    """Hash a file once, however many items read it. A pipe could be read only once."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := path.stat()).st_mode):
            # A second write within one tick of the system's clock would leave the same times.
            if time() - status.st_ctime < _TICK:
                return file_fingerprint(path)
            return _hashed_once(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return None


def content_of_tree(path: Path) -> str | None:
    """Hash a file, or the names and the content of all files below a folder."""
    if not os.path.isdir(path):  # noqa: PTH112
        return content_of_file(path)
    return fingerprint({str(it.relative_to(path)): content_of_file(it) for it in path.rglob("*")})


@lru_cache(maxsize=64)
def _hashed_once(path: Path, *_: int) -> str:
    return file_fingerprint(path)


def drop_copies(journal: Journal, edited_after: float | None = None) -> None:
    """Erase the copies of what some files held: of all, or of those that have been edited."""

    def edit_time(row: InputRow) -> float:
        with suppress(OSError):
            return (journal.project / row.name).stat().st_mtime
        return 0

    rows = journal.database.rows(InputRow, "copy != ''")
    if rows := [it for it in rows if edited_after is None or edit_time(it) > edited_after]:
        journal.execute([("PRAGMA secure_delete = 1", ()), *_erasing(rows)])


def _erasing(rows: Iterable[InputRow]) -> Iterator[tuple[str, list[str]]]:
    for row in rows:
        yield "DELETE FROM chunks WHERE instr(?, owner)", [row.copy]
        yield "DELETE FROM inputs WHERE owner = ? AND name = ?", [row.owner, row.name]


class FileWatch:
    """What a step has read from a file. It is stored only if the run itself changes that file.

    A resume could not read it again then, as with a cursor that the run has advanced.
    """

    def __init__(self, journal: Journal, row: InputRow, path: Path, data: Any) -> None:
        self._journal, self._row, self._path, self._data = journal, row, path, data

    def keep_if_changed(self) -> None:
        if self._data is not None and stamp_of(self._path) not in (self._row.stamp, ""):
            self._keep()

    def keep_if_at(self, target: Path) -> None:
        """Call this, from any thread, before a file is written."""
        with suppress(OSError):
            if self._data is not None and target.samefile(self._path):
                self._keep()

    def _keep(self) -> None:
        data, self._data = self._data, None
        # A table that streams from the file went with it. That is no failure of the step at hand.
        with suppress(ActionError, OSError):
            self._row.copy = self._journal.codec.pack(data)
            self._journal.database.write({InputRow: [self._row]})
