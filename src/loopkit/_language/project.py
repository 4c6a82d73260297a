"""A project: its folder, and the settings in its `loopkit.toml`."""

import os
import re
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import attrs

from loopkit._language.document import paste_hint
from loopkit._language.errors import InputError, InvalidError, suggest
from loopkit._language.limits import Limit, read_limit
from loopkit._language.values import brief
from loopkit._language.variables import RESERVED

SETTINGS_FILE = "loopkit.toml"
DEEPEST = 100

STARTING_FOLDER = ContextVar("starting folder", default=os.curdir)
"""Where the user stands, once the command line has moved to the project's folder."""


@attrs.frozen(eq=False, repr=False)
class Project:
    root: Path
    pipeline_path: list[str] = attrs.Factory(list)
    plugins: list[str] = attrs.Factory(list)
    vars: dict[str, Any] = attrs.Factory(dict)
    var_sets: dict[str, dict[str, Any]] = attrs.Factory(dict)
    databases: dict[str, str | dict[str, str]] = attrs.Factory(dict)
    plugin: dict[str, dict[str, Any]] = attrs.Factory(dict)
    limits: dict[str, Limit] = attrs.Factory(dict)
    max_parallel: int | None = None
    max_depth: int = 50

    def var_set(self, name: Any) -> dict[str, Any]:
        """Return a named set of variables. Raises `ValueError`, as a converter does."""
        if isinstance(name, str) and name in self.var_sets:
            return self.var_sets[name]
        hint = suggest(name, self.var_sets) or f" Add [var_sets.{name}] to it."
        raise ValueError(f"is not a set of variables in {SETTINGS_FILE}.{hint}")

    def limit(self, name: Any) -> Limit:
        """Raises `ValueError`, as a converter does."""
        if isinstance(name, str) and name in self.limits:
            return self.limits[name]
        if str(name).isdecimal():
            raise ValueError(
                "is not the name of a limit. For calls at once, use parallel. To try a few items, "
                "use --limit, or in Python give only those."
            )
        hint = suggest(name, self.limits) or (
            " Declare one there as [limits.NAME], or give it to the Runtime, and write its name."
        )
        raise ValueError(f"is not a limit in {SETTINGS_FILE}.{hint}")

    def database_url(self, name: str, environ: Mapping[str, str]) -> str:
        if isinstance(entry := self.databases[name], str):
            return entry
        if not environ.get(entry["env"]):
            raise InputError(
                f"the database '{name}' needs its URL in the variable {entry['env']}. Set it."
            )
        return environ[entry["env"]]


def find_root(folder: Path) -> Path:
    """Return the nearest folder at or above this one that holds `loopkit.toml`, else this one."""
    folder = folder.resolve()
    return next((f for f in (folder, *folder.parents) if (f / SETTINGS_FILE).is_file()), folder)


def shown_path(path: Path) -> str:
    """Spell a path for a message, from where the user stands if that is shorter."""
    relative = os.path.relpath(path, STARTING_FOLDER.get())
    # From the root, as under cron, that would only lose the slash.
    return min(str(path), relative, key=len) if f"/{relative}" != str(path) else str(path)


def _each(kind: Any, fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda all_: (
        type(all_) is kind and all(map(fits, all_.values() if kind is dict else all_))
    )


def _is_database(entry: Any) -> bool:
    is_env = isinstance(entry, dict) and list(entry) == ["env"]
    return isinstance(entry["env"] if is_env else entry, str)


_TEXTS = _each(list, lambda entry: isinstance(entry, str))
_TABLES = _each(dict, lambda entry: isinstance(entry, dict))
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "pipeline_path": (_TEXTS, 'a list of folders, such as ["drafts", "published"]'),
    "plugins": (_TEXTS, 'a list of files or modules, such as ["actions.py"]'),
    "vars": (lambda value: isinstance(value, dict), "a table: [vars]"),
    "var_sets": (_TABLES, "tables: [var_sets.NAME]"),
    "databases": (_each(dict, _is_database), 'a table of NAME = "URL" or NAME = {env = "NAME"}'),
    "plugin": (_TABLES, "tables: [plugin.NAME]"),
    "limits": (_TABLES, "tables: [limits.NAME]"),
    "max_parallel": (lambda n: type(n) is int and n >= 1, "a whole number, 1 or more"),
    "max_depth": (lambda n: type(n) is int and 1 <= n <= DEEPEST, f"from 1 to {DEEPEST}"),
}


def load_project(root: Path) -> Project:
    """Read a project's settings, if it has any. Raises `PipelineError`."""
    file = root / SETTINGS_FILE
    try:
        text = file.read_text(encoding="utf-8-sig")
        import tomllib  # Slow to import, and many projects have no settings.

        settings = tomllib.loads(text)
    except FileNotFoundError:
        return Project(root)
    except (OSError, ValueError, RecursionError) as error:
        cause, *at = re.split(r" \(at line (\d+), column (\d+)\)$", str(error))
        place = ":".join([shown_path(file), *at[:2]])
        hint = paste_hint(text.split("\n")[int(at[0]) - 1]) if at else ""
        raise InvalidError(f"{place}: this is not readable TOML: {cause}.{hint}") from None
    problems = []
    for key, value in settings.items():
        place = _place_of(file, text, key)
        if key not in _SETTINGS:
            problems.append(f"{place}: unknown key '{key}'.{suggest(key, _SETTINGS)}")
        elif not _SETTINGS[key][0](value):
            found = "" if isinstance(value, dict) or key == "databases" else f", not {brief(value)}"
            problems.append(f"{place}: {key} must be {_SETTINGS[key][1]}{found}.")
        elif key == "var_sets":
            problems += [
                f"{place}: var_sets.{name}: '{reserved}' is a reserved name. Choose another."
                for name, values in value.items()
                for reserved in RESERVED.intersection(values)
            ]
        elif key == "limits":
            for name, given in value.items():
                try:
                    value[name] = read_limit(name, given)
                except ValueError as error:
                    problems.append(f"{_place_of(file, text, f'limits.{name}', key)}: {error}")
    if problems:
        raise InvalidError(*problems)
    return Project(root, **settings)


def _place_of(file: Path, text: str, *keys: str) -> str:
    """Return where the first of these keys stands that can be found."""
    starts = (re.search(rf"^[\[ \t]*{re.escape(key)}\b", text, re.MULTILINE) for key in keys)
    line = text.count("\n", 0, next((it.start() for it in starts if it), 0)) + 1
    return f"{shown_path(file)}:{line}:1"
