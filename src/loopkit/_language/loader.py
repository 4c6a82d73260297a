"""Finds pipeline files, and plans each once for a run."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from loopkit._language.backends import ON_A_BACKEND, remote_steps
from loopkit._language.catalog import Catalog
from loopkit._language.document import MAX_BYTES, Node, Problems, read_mapping, read_yaml
from loopkit._language.errors import InputError, PipelineError, Place, nearest
from loopkit._language.plan import Pipeline, Step
from loopkit._language.planner import Planner
from loopkit._language.project import shown_path
from loopkit._language.rules import suspend_problems

SUFFIXES = (".yaml", ".yml")
WRAPPED = "/pinned"  # Stored runs hold this text.
_REMEMBERED_NAMES = 10_000

Known = Mapping[Any, Pipeline | None]
"""The pipelines to look through, by their files."""


class PipelineLoader:
    """The pipelines of one run. A child is never taken from outside the project, or from `state`.

    `on_load` hears of each pipeline that is planned after it is set. `copy` is a folder that stands
    in for the project, on a machine that has only a copy of its pipelines.
    """

    def __init__(self, catalog: Catalog, state: Path | None, copy: Path | None = None) -> None:
        self.catalog = catalog
        self.pipelines: dict[Path, Pipeline] = {}
        #: Whether any of them, or one given as a mapping, has `cache` or `creates`.
        self.has_reuse = False
        self.on_load: Callable[[Pipeline], None] = lambda _: None
        self.state = state.resolve() if state else None
        self._root = copy or catalog.project.root
        self._shown = partial(os.path.relpath, start=copy) if copy else shown_path
        self._found: dict[tuple[Pipeline, str], Pipeline | str] = {}
        self._wrapped: dict[str, Pipeline] = {}

    def load(self, source: Path | Mapping[str, Any], name: str = "pipeline") -> Pipeline:
        """Check a pipeline and each child that it names by a literal. Raises `PipelineError`."""
        problems, planned = Problems(), dict[Path | None, Pipeline | None]()
        waiting = [source]
        for next_source in waiting:
            file = next_source if isinstance(next_source, Path) else None
            if file in planned or file in self.pipelines:
                continue
            node = (
                _read(file, self._shown(file), problems)
                if file
                else read_mapping(source, f"<{name}>", problems)
            )
            planned[file] = None
            if node is None:
                continue
            planner = Planner(self.catalog, problems)
            pipeline = planned[file] = planner.pipeline(node, file.stem if file else name, file)
            for child, place in planner.children:
                try:
                    if child not in self._wrapped:
                        waiting.append(self.locate(child, pipeline.folder))
                except InputError as error:
                    problems.add(place, str(error))
        self._check_across_files({**self.pipelines, **planned}, problems)
        problems.raise_any()
        for file, found in planned.items():
            self.has_reuse |= bool(found and any(it.reuses for it in found.body.walk()))
            if file and found:
                self.pipelines[file] = found
                self.on_load(found)
        return self.pipelines[source] if isinstance(source, Path) else planned[None]  # type: ignore[return-value]

    def _check_across_files(self, known: Known, problems: Problems) -> None:
        for _, step in self.remote_steps(known):
            if "limit" in step.policy:
                problems.add(step.place, ON_A_BACKEND)
        for caller in filter(None, known.values()):
            for step in caller.body.walk():
                if step.loop and step.loop.suspend_names and step.child and step.child.name:
                    child = self._find(known, step.child.name, caller)
                    for problem in suspend_problems(step.loop, child.variables if child else {}):
                        problems.add(step.place, problem)

    def _find(self, known: Known, name: str, caller: Pipeline) -> Pipeline | None:
        with suppress(InputError):
            return self._wrapped.get(name) or known.get(self.locate(name, caller.folder))
        return None

    def remote_steps(self, known: Known) -> Iterator[tuple[Step, Step]]:
        return remote_steps(filter(None, known.values()), partial(self._find, known))

    def steps(self) -> Iterator[Step]:
        """Yield the steps of all the files that have been loaded, at any depth."""
        return (step for pipeline in self.pipelines.values() for step in pipeline.body.walk())

    def set_wrapped(self, pipeline: Pipeline) -> None:
        """Make the name `WRAPPED` lead to exactly this pipeline, wherever it came from."""
        self._wrapped[WRAPPED] = pipeline

    def child(self, name: str, caller: Pipeline) -> Pipeline:
        """Raises `InputError` for a child that is missing or invalid."""
        found = self._wrapped.get(name) or self._found.get((caller, name))
        if found is None:
            try:
                found = self.load(self.locate(name, caller.folder))
            except (InputError, PipelineError) as error:
                found = str(error)
            if len(self._found) < _REMEMBERED_NAMES:
                self._found[caller, name] = found
        if isinstance(found, str):
            raise InputError(found)
        return found

    def locate(self, name: str, caller_folder: Path) -> Path:
        folders = [self._root / folder for folder in self.catalog.project.pipeline_path]
        folders = [*dict.fromkeys([*folders, *[self._root] * ("/" in name), caller_folder])]
        endings = ("",) if name.endswith(SUFFIXES) else SUFFIXES
        for folder in folders:
            for ending in endings:
                if self._may_use(file := folder / f"{name}{ending}"):
                    return file.parent.resolve() / file.name
        places = ", ".join(f"{self._shown(folder)}/" for folder in folders)
        close = nearest(name.removesuffix(".yaml").removesuffix(".yml"), self._names(folders))
        hint = f"Did you mean '{close}'?" if close else "A child must lie inside the project."
        raise InputError(f"Pipeline not found: '{name}'. Searched in {places}. {hint}")

    def _may_use(self, file: Path) -> bool:
        # Unlike `Path.is_file`, this is false for a name that is too long or holds a null.
        if not os.path.isfile(file):  # noqa: PTH113
            return False
        real = file.resolve()
        in_state = self.state is not None and real.is_relative_to(self.state)
        return real.is_relative_to(self._root) and not in_state

    def _names(self, folders: list[Path]) -> Iterator[str]:
        for folder in folders:
            for file in (*folder.glob("*.y*ml"), *folder.glob("*/*.y*ml")):
                if file.suffix in SUFFIXES and self._may_use(file):
                    yield str(file.relative_to(folder).with_suffix(""))


def _read(file: Path, shown: str, problems: Problems) -> Node | None:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) <= MAX_BYTES:
            return read_yaml(content.decode("utf-8-sig"), shown, problems)
        cause = f"this file passes the limit of {MAX_BYTES >> 20} MB."
        problems.add(Place(shown), f"{cause} Keep large data in a file, and read it with a step.")
    except OSError as error:
        problems.add(Place(shown), f"this file cannot be read: {error.strerror}.")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        problems.add(Place(shown, line, 1), "this is not UTF-8 text. Save the file as UTF-8.")
    return None
