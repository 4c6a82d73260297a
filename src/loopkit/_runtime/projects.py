"""The projects that a runtime has loaded, each with its plugins."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from loopkit._language.backends import caveats
from loopkit._language.errors import InputError, InvalidError, NotFoundError, PipelineError
from loopkit._language.limits import Limit
from loopkit._language.loader import SUFFIXES, PipelineLoader
from loopkit._language.project import SETTINGS_FILE, find_root, load_project
from loopkit._limits.limiter import Limiter
from loopkit._plugins.importer import Importer
from loopkit._plugins.registry import Registry, load_plugins


class Projects:
    """`folder` is where names are looked up, and `state` holds no pipeline.

    `limits` are those of every project, and beat its own.
    """

    def __init__(
        self,
        folder: Path | None,
        plugins: Iterable[Any],
        state: Path | None,
        warn: Callable[[str], None],
        limits: Iterable[Limit] = (),
    ) -> None:
        self.limiter, self._limits = Limiter(), {it.name: it for it in limits}
        self._folder = folder.resolve() if folder else None
        self._plugins, self._state, self._warn = list(plugins), state, warn
        self._registries: dict[Path, Registry] = {}
        #: These take the place of each project's `[plugin.NAME]`.
        self.settings: dict[str, Any] = {}

    @property
    def root(self) -> Path:
        """The project of a pipeline that is given by name or as a mapping."""
        if self._folder and not self._folder.is_dir():
            raise NotFoundError(f"the project {self._folder} is not a folder.")
        return find_root(self._folder or Path.cwd())

    def registry(self, root: Path) -> Registry:
        if root not in self._registries:
            home = find_root(root)  # `loopkit each` has the folder in which the user stands.
            project = load_project(home)
            limits, settings = project.limits | self._limits, project.plugin | self.settings
            project = attrs.evolve(project, root=root, limits=limits, plugin=settings)
            registry = load_plugins(project, Importer(home), self._plugins)
            self._registries[root] = registry
            for message in registry.warnings:
                self._warn(message)
        return self._registries[root]

    def loader(self, root: Path) -> PipelineLoader:
        return PipelineLoader(self.registry(root).catalog, self._state)

    def locate(self, pipeline: str | Path) -> tuple[Path, Path]:
        """Return the project and the file of a pipeline, from its path or its name."""
        root, path = self.root, Path(pipeline)
        is_path = isinstance(pipeline, Path) or path.suffix in SUFFIXES or not self._folder
        places = [self._folder / path] if self._folder else []
        for file in [*places, path] if is_path else places:
            if file.is_file():
                file = file.parent.resolve() / file.name
                own = find_root(file.parent)
                is_within = self._folder and file.is_relative_to(root)
                return (root if is_within and not (own / SETTINGS_FILE).is_file() else own), file
        try:
            return root, self.loader(root).locate(str(pipeline), self._folder or Path.cwd())
        except InputError as error:
            raise NotFoundError(str(error)) from None

    def check(
        self, root: Path, source: Path | Mapping[str, Any], warn: Callable[[str], None]
    ) -> None:
        """Raises `InvalidError` with all that is wrong in a pipeline and its children."""
        problems, loader = [*self.registry(root).stray_settings], self.loader(root)
        try:
            loader.load(source)
        except PipelineError as error:
            problems += error.problems
        if problems:
            raise InvalidError(*problems)
        has_cap = loader.catalog.project.max_parallel is not None
        for caveat in caveats(loader.remote_steps(loader.pipelines), has_cap):
            warn(caveat)

    def close(self) -> None:
        for registry in self._registries.values():
            registry.importer.close()
        self._registries.clear()
