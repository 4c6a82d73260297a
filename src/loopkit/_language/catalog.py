"""What a project's pipelines can use: its settings, and all that its plugins gave."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loopkit._language.actions import Action
from loopkit._language.converters import strict_converter
from loopkit._language.errors import nearest, suggest
from loopkit._language.expressions import Compiler
from loopkit._language.filters import standard_filters
from loopkit._language.formats import Format, Formats
from loopkit._language.middleware import Middleware
from loopkit._language.project import Project
from loopkit._language.signature import Signature, read_signature


class Catalog:
    """`clashes` names the plugins behind each action name that more than one has claimed."""

    def __init__(
        self,
        project: Project,
        actions: Mapping[str, Action],
        clashes: Mapping[str, list[str]],
        filters: Mapping[str, Callable[..., Any]],
        backends: Mapping[str, Any],
        formats: Mapping[str, Format],
        middleware: Sequence[Middleware] = (),
    ) -> None:
        self.project = project
        self.actions = actions
        self.clashes = clashes
        self.backends = backends
        #: The outermost first.
        self.middleware = middleware
        self.formats = Formats(formats)
        self.compiler = Compiler(standard_filters(project.root), filters)
        self._converter = strict_converter(project.root)
        self._signatures: dict[str, Signature] = {}

    def action(self, name: str) -> Action:
        """Raises `ValueError` for a name that is unknown, or claimed twice."""
        if name in self.clashes:
            plugins = " and ".join(self.clashes[name])
            raise ValueError(
                f"the action '{name}' is claimed by the plugins {plugins}. "
                "Uninstall one, or name the one to use under plugins in loopkit.toml."
            )
        if name not in self.actions:
            close = nearest(name, self.actions)
            hint = f"Did you mean '{close}'? If not, install" if close else "Install"
            raise ValueError(f"unknown action '{name}'. {hint} the plugin that has it.")
        return self.actions[name]

    def backend(self, name: Any) -> str | None:
        """Accept the name of an installed backend, as a converter does."""
        if name is None or name == "local":
            return None
        if not isinstance(name, str) or name not in self.backends:
            hint = suggest(name, [*self.backends, "local"])
            raise ValueError(f"is not installed. Install its plugin, loopkit-{name}.{hint}")
        return name

    def limit(self, name: Any) -> str | None:
        """Accept the name of a limit, as a converter does."""
        return None if name is None else self.project.limit(name).name

    def signature(self, action: Action) -> Signature:
        """Raises `ValueError` if the action's annotations cannot be used."""
        if self.actions.get(action.name) is not action:
            return read_signature(action.function, self._converter)
        if action.name not in self._signatures:
            self._signatures[action.name] = read_signature(action.function, self._converter)
        return self._signatures[action.name]
