"""Finds plugins, and gathers their actions and hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from inspect import iscoroutinefunction
from typing import Any

import attrs
import pluggy

from loopkit._kernel.events import Event, Listener
from loopkit._kernel.failures import describe
from loopkit._kernel.importer import Importer
from loopkit._language.actions import Action, action_of
from loopkit._language.project import Project
from loopkit._language.toolbox import Toolbox

GROUP = "loopkit"

hookimpl = pluggy.HookimplMarker(GROUP)
"""Marks a plugin's `loopkit_event`, `loopkit_filters` or `loopkit_backends`."""

_hookspec = pluggy.HookspecMarker(GROUP)


class _Hooks:
    @_hookspec
    def loopkit_event(self, event: Event) -> None:
        """Hear an event, on the event loop's thread."""

    @_hookspec
    def loopkit_filters(self) -> Mapping[str, Callable[..., Any]] | None:
        """Give filters for expressions, by name."""

    @_hookspec
    def loopkit_backends(self) -> Mapping[str, Any] | None:
        """Give a `Backend` for each name that the step key `backend` may have."""


@attrs.frozen(eq=False, repr=False)
class Registry:
    """All that one project can use. `warnings` tells of the plugins that could not be loaded."""

    toolbox: Toolbox
    importer: Importer
    listeners: list[Listener]
    warnings: list[str]


def load_plugins(project: Project, importer: Importer, given: Iterable[Any]) -> Registry:
    """Load the installed plugins, then the project's, then `given`. A later kind wins a name."""
    manager = pluggy.PluginManager(GROUP)
    manager.add_hookspecs(_Hooks)
    actions: dict[str, Action] = {}
    owners: dict[str, list[str]] = {}
    filters: dict[str, Any] = {}
    backends: dict[str, Any] = {}
    warnings = []
    # Not pluggy's own loader, which stops at the first plugin that is broken.
    installed: list[Any] = [*entry_points(group=GROUP)]
    entry: Any
    for number, entry in enumerate([*installed, *project.plugins, *given]):
        is_installed = number < len(installed)
        name = entry.name if is_installed else str(getattr(entry, "__name__", entry))
        try:
            plugin = entry.load() if is_installed else _load(importer, entry)
            found = list(_actions_in(plugin))
        except (Exception, SystemExit) as error:
            warnings.append(
                f"the plugin '{name}' was left out, as it failed to load: {describe(error)}"
            )
            continue
        for action in found:
            is_rival = is_installed and action != actions.get(action.name)
            owners[action.name] = [*owners.get(action.name, []), name] if is_rival else [name]
            actions[action.name] = action
        try:
            _register(manager, plugin, filters, backends)
        except Exception as error:
            warnings.append(f"the hooks of the plugin '{name}' were left out: {describe(error)}")
    clashes = {name: plugins for name, plugins in owners.items() if len(plugins) > 1}
    hears = manager.hook.loopkit_event.get_hookimpls()
    listeners = [
        hook.function if hook.argnames else _deaf(hook.function) for hook in reversed(hears)
    ]
    return Registry(
        Toolbox(project, actions, clashes, filters, backends), importer, listeners, warnings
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
    members = [plugin, *(getattr(plugin, name, None) for name in dir(plugin))]
    found = [action for member in members if (action := action_of(member))]
    # What a module defines comes last, and so wins over what it has only imported.
    module = getattr(plugin, "__name__", None)
    return iter(
        {a.name: a for a in sorted(found, key=lambda a: a.function.__module__ == module)}.values()
    )


def _register(
    manager: pluggy.PluginManager, plugin: Any, filters: dict[str, Any], backends: dict[str, Any]
) -> None:
    if manager.is_registered(plugin):
        return
    try:
        manager.register(plugin, name=str(id(plugin)))
        manager.check_pending()
        if any(
            iscoroutinefunction(it.function) for it in manager.hook.loopkit_event.get_hookimpls()
        ):
            raise TypeError("loopkit_event must be a plain function. Let it fill a queue.")
        others = manager.get_plugins() - {plugin}
        for hook, found in (("loopkit_filters", filters), ("loopkit_backends", backends)):
            for given in manager.subset_hook_caller(hook, others)():
                found.update(given)
    except Exception:
        manager.unregister(plugin)
        raise
