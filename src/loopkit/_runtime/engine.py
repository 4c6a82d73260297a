"""What outlives single runs: loaded projects, the state folder, and the runs that are under way."""

import asyncio
import shutil
import warnings
import weakref
from collections.abc import Iterable, Mapping
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any

import attrs

from loopkit._concurrency.tasks import wait_shielded
from loopkit._concurrency.threads import to_thread
from loopkit._events import EVENT_TYPES, Event, EventBus, Listener, Logged
from loopkit._kernel.run import Options
from loopkit._language.errors import InputError, PipelineError
from loopkit._language.loader import SUFFIXES, PipelineLoader
from loopkit._language.project import SETTINGS_FILE, find_root, load_project
from loopkit._plugins.importer import Importer
from loopkit._plugins.registry import Registry, load_plugins
from loopkit._runtime.launch import Launch
from loopkit._runtime.request import Request
from loopkit._store.database import Database
from loopkit._store.history import RunResult

OnEvent = Listener | Mapping[type[Any], Any] | None


class Engine:
    """Without `state`, runs are kept in a temporary folder until `close`."""

    def __init__(
        self, project: Path | None, plugins: Iterable[Any], state: Path | None, on_event: OnEvent
    ) -> None:
        self.is_durable = state is not None
        self._project = project.resolve() if project else None
        self._plugins = list(plugins)
        self._state = state.absolute() if state else None
        self._listeners = _listeners(on_event)
        self._registries: dict[Path, Registry] = {}
        self._active: dict[Launch, asyncio.Task[RunResult]] = {}
        self._still_read: weakref.WeakSet[Database] = weakref.WeakSet()

    @property
    def state(self) -> Path:
        if self._state is None:
            import tempfile

            self._state = Path(tempfile.mkdtemp(prefix="loopkit-"))
        return self._state

    @property
    def root(self) -> Path:
        """The project of a pipeline that is given by name or as a mapping."""
        if self._project and not self._project.is_dir():
            raise PipelineError(f"the project {self._project} is not a folder.")
        return find_root(self._project or Path.cwd())

    def registry(self, root: Path) -> Registry:
        if root not in self._registries:
            registry = load_plugins(load_project(root), Importer(root), self._plugins)
            self._registries[root] = registry
            for message in registry.warnings:
                self.warn(message)
        return self._registries[root]

    def warn(self, message: str) -> None:
        """Tell of a problem that belongs to no run."""
        audience = EventBus(self._listeners)
        if Logged in audience.hears:
            audience.tell(Logged("", "warning", message))
        else:
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def locate(self, pipeline: str | Path) -> tuple[Path, Path]:
        """Return the project and the file of a pipeline, from its path or its name."""
        root, path = self.root, Path(pipeline)
        is_path = isinstance(pipeline, Path) or path.suffix in SUFFIXES or not self._project
        places = [self._project / path] if self._project else []
        for file in [*places, path] if is_path else places:
            if file.is_file():
                file = file.parent.resolve() / file.name
                own = find_root(file.parent)
                is_within = self._project and file.is_relative_to(root)
                return (root if is_within and not (own / SETTINGS_FILE).is_file() else own), file
        try:
            loader = PipelineLoader(self.registry(root).catalog, self._state)
            return root, loader.locate(str(pipeline), self._project or Path.cwd())
        except InputError as error:
            raise PipelineError(str(error)) from None

    def start(self, request: Request, on_event: OnEvent = None) -> Launch:
        launch = Launch(request, self.state, self.registry, self._listeners + _listeners(on_event))
        self._active[launch] = asyncio.create_task(launch.run())
        return launch

    def peek(self, root: Path, step: Mapping[str, Any]) -> Any:
        """Block, and return the data of a step that only reads, or None. Nobody hears of it."""
        registry = attrs.evolve(self.registry(root), listeners=[])
        request = Request(root, {"steps": [step]}, options=Options(is_dry=True))
        result = asyncio.run(Launch(request, self.state, lambda _: registry, []).run())
        return result.steps[step["name"]].data

    def task(self, launch: Launch) -> asyncio.Task[RunResult]:
        return self._active[launch]

    async def finish(self, launch: Launch) -> RunResult:
        """Wait for a run. If the wait is cancelled, so is the run, and the wait ends with it."""
        try:
            return await wait_shielded(self._active[launch], launch.cancel)
        finally:
            del self._active[launch]
            if launch.database:
                self.keep_readable(launch.database)

    def keep_readable(self, database: Database) -> None:
        """Let the tables of a result outlive a temporary state folder, if they are still in use."""
        self._still_read.add(database)

    async def close(self) -> None:
        await wait_shielded(asyncio.create_task(self._close()))

    async def _close(self) -> None:
        for launch in self._active:
            launch.cancel()
        if self._active:
            await asyncio.wait(self._active.values())
        for registry in self._registries.values():
            registry.importer.close()
        self._registries.clear()
        if self._state and not self.is_durable:
            await to_thread(self._delete_state, self._state, list(self._still_read))
            self._state = None

    @staticmethod
    def _delete_state(state: Path, still_read: list[Database]) -> None:
        try:
            for database in still_read:
                database.detach()
        finally:
            shutil.rmtree(state, ignore_errors=True)


def _listeners(on_event: OnEvent) -> list[tuple[type[Event], Listener]]:
    found = [*on_event.items()] if isinstance(on_event, Mapping) else [(Event, on_event)]
    listeners = [(kind, listener) for kind, listener in found if listener is not None]
    for kind, listener in listeners:
        if kind not in (Event, *EVENT_TYPES) or not callable(listener):
            raise TypeError("on_event takes a function, or maps types of event to functions.")
        if iscoroutinefunction(listener):
            raise TypeError("on_event takes a plain function. For async work, let it fill a queue.")
    return listeners
