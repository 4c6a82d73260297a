"""Finds plugins, and gathers their actions and hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from inspect import getattr_static, iscoroutinefunction
from pathlib import PurePath
from typing import Any

import attrs
import pluggy

from loopkit._events import Event, Listener, OnEvent, listeners_in
from loopkit._language.actions import Action, action_of, may_mention
from loopkit._language.catalog import Catalog
from loopkit._language.errors import describe, nearest
from loopkit._language.formats import Format
from loopkit._language.middleware import Middleware
from loopkit._language.project import SETTINGS_FILE, Project, shown_path
from loopkit._plugins.importer import Importer

GROUP = "loopkit"

hookimpl = pluggy.HookimplMarker(GROUP)
"""Marks a plugin's hook, such as `loopkit_filters`."""

_hookspec = pluggy.HookspecMarker(GROUP)


class _Hooks:
    @_hookspec
    def loopkit_event(self, event: Event) -> None:
        """Hear an event, on the event loop's thread."""

    @_hookspec
    def loopkit_listeners(self) -> OnEvent:
        """Return a function for each type of event to hear."""

    @_hookspec
    def loopkit_middleware(self) -> Middleware | None:
        """Return an async function that stands round each call of an action or a step."""

    @_hookspec
    def loopkit_filters(self) -> Mapping[str, Callable[..., Any]] | None:
        """Return filters for expressions, by name."""

    @_hookspec
    def loopkit_backends(self) -> Mapping[str, Any] | None:
        """Return a `Backend` for each name that the step key `backend` may have."""

    @_hookspec
    def loopkit_formats(self) -> Mapping[str, Format] | None:
        """Return a `Format` for each suffix that a table's file may have."""


@attrs.frozen(eq=False, repr=False)
class Registry:
    """All that one project can use. `warnings` tells of the plugins that could not be loaded.

    `stray_settings` has a message for each `[plugin.NAME]` that is for no plugin.
    """

    catalog: Catalog
    importer: Importer
    listeners: list[tuple[type[Event], Listener]]
    warnings: list[str]
    stray_settings: list[str]


class _Added:
    """What the hooks have given. `by_name` has that of each `loopkit_NAME` that gives a mapping."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {"filters": {}, "backends": {}, "formats": {}}
        self.listeners: list[tuple[type[Event], Listener]] = []
        self.middleware: list[Middleware] = []


def load_plugins(project: Project, importer: Importer, given: Iterable[Any]) -> Registry:
    """Load the installed plugins, then the project's, then `given`. A later kind wins a name."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    actions: dict[str, Action] = {}
    owners: dict[str, list[str]] = {}
    added = _Added()
    warnings, names, plugins = [], [], []
    # Not pluggy's own loader, which stops at the first plugin that is broken.
    installed: list[Any] = [*entry_points(group=GROUP)]
    entry: Any
    for number, entry in enumerate([*installed, *project.plugins, *given]):
        is_installed = number < len(installed)
        name = entry.name if is_installed else str(getattr(entry, "__name__", entry))
        names.append(name)
        try:
            plugin = entry.load() if is_installed else _load(importer, entry)
            found = [attrs.evolve(it, is_installed=is_installed) for it in _actions_in(plugin)]
        except (Exception, SystemExit) as error:
            warnings.append(
                f"the plugin '{name}' was left out, as it failed to load: {describe(error)}"
            )
            continue
        plugins.append((name, plugin))
        for action in found:
            is_rival = is_installed and action != actions.get(action.name)
            owners[action.name] = [*owners.get(action.name, []), name] if is_rival else [name]
            actions[action.name] = action
    # Only now, as what a hook gives may depend on what a later plugin sets up.
    for name, plugin in plugins:
        try:
            _register(manager, plugin, added)
        except Exception as error:
            warnings.append(f"the hooks of the plugin '{name}' were left out: {describe(error)}")
    clashes = {name: rivals for name, rivals in owners.items() if len(rivals) > 1}
    for hook in reversed(manager.hook.loopkit_event.get_hookimpls()):
        added.listeners.append((Event, hook.function if hook.argnames else _deaf(hook.function)))
    catalog = Catalog(project, actions, clashes, **added.by_name, middleware=added.middleware)
    stray = (
        list(_stray_settings(catalog, names, [it for _, it in plugins])) if project.plugin else []
    )
    return Registry(catalog, importer, added.listeners, warnings, stray)


def _stray_settings(catalog: Catalog, names: list[str], plugins: list[Any]) -> Iterator[str]:
    """Settings are named after a plugin, its actions or its backend, or else in its code."""
    known = {PurePath(name.removesuffix(".py")).name.removeprefix("loopkit_") for name in names}
    known |= {name.partition(".")[0] for name in catalog.actions} | {*catalog.backends}
    code = [*plugins, *(action.function for action in catalog.actions.values())]
    for name in sorted(catalog.project.plugin.keys() - known):
        if not any(may_mention(it, f'"{name}"', f"'{name}'") for it in code):
            close = nearest(name, known, cutoff=0.75)
            hint = f"Did you mean [plugin.{close}]? If not, add" if close else "Add"
            yield (
                f"{shown_path(catalog.project.root / SETTINGS_FILE)}: [plugin.{name}] is for no "
                f"plugin that is installed or listed. {hint} that plugin, or remove its settings."
            )


def _deaf(function: Callable[..., object]) -> Listener:
    return lambda _: function()


def _load(importer: Importer, plugin: Any) -> Any:
    if not isinstance(plugin, str) and not hasattr(plugin, "__fspath__"):
        return plugin
    if str(plugin).endswith(".py"):
        return importer.file(plugin)
    return importer.module(str(plugin))


def _actions_in(plugin: Any) -> Iterator[Action]:
    """A plugin is a module, an object with marked methods, or one marked function."""
    if action := action_of(plugin):
        return iter([action])
    # A property is not read, since that runs the application's code.
    names = [name for name in dir(plugin) if _is_routine(getattr_static(plugin, name, None))]
    found = [action for name in names if (action := action_of(getattr(plugin, name)))]
    # What a module defines comes last, and so wins over what it has only imported.
    module = getattr(plugin, "__name__", None)
    return iter(
        {a.name: a for a in sorted(found, key=lambda a: a.function.__module__ == module)}.values()
    )


def _is_routine(member: Any) -> bool:
    return callable(member) or isinstance(member, classmethod)


def _register(manager: pluggy.PluginManager, plugin: Any, added: _Added) -> None:
    if manager.is_registered(plugin):
        return

    def ask(name: str) -> list[Any]:
        others = manager.get_plugins() - {plugin}
        return manager.subset_hook_caller(f"loopkit_{name}", others)()  # type: ignore[no-any-return]

    try:
        manager.register(plugin, name=str(id(plugin)))
        manager.check_pending()
        _refuse_unusable_listeners(manager)
        listeners = [it for given in ask("listeners") for it in listeners_in(given)]
        if not all(map(callable, middleware := ask("middleware"))):
            raise TypeError("loopkit_middleware must return an async function, or None.")
        for name, found in added.by_name.items():
            for given in ask(name):
                if name == "formats" and not all(type(it) is Format for it in given.values()):
                    raise TypeError("loopkit_formats must map each suffix to a loopkit.Format.")
                found.update(given)
    except Exception:
        manager.unregister(plugin)
        raise
    added.listeners += listeners
    added.middleware += middleware


def _refuse_unusable_listeners(manager: pluggy.PluginManager) -> None:
    """They are called directly, since a call through pluggy takes microseconds."""
    for hook in manager.hook.loopkit_event.get_hookimpls():
        if iscoroutinefunction(hook.function) or hook.wrapper or hook.hookwrapper:
            raise TypeError("loopkit_event must be a plain function. Let it fill a queue.")
