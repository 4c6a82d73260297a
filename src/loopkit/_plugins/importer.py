"""Imports a project's own Python code, and leaves the process as it found it."""

import hashlib
import importlib
import importlib.util
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class Importer:
    """The project is on `sys.path` from its first module until `close`, for their own imports.

    It comes last there, so that a project's `csv.py` cannot replace the standard one. A module
    whose name is taken is imported into a package of the project's own.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._package = f"_loopkit_project_{hashlib.sha256(bytes(root)).hexdigest()[:8]}"
        self._added: list[str] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Importer"], tuple[Path]]:
        return Importer, (self._root,)

    def module(self, name: str) -> ModuleType:
        name = name.removeprefix(f"{self._package}.")
        top = name.partition(".")[0]
        importlib.invalidate_caches()
        own = PathFinder.find_spec(top, [str(self._root)])
        if own:
            self._add(self._root)
        if own and own.origin and _origin(top) != own.origin:
            if self._package not in sys.modules:
                package = ModuleSpec(self._package, None, is_package=True)
                package.submodule_search_locations = [str(self._root)]
                sys.modules[self._package] = importlib.util.module_from_spec(package)
            name = f"{self._package}.{name}"
        return importlib.import_module(name)

    def file(self, name: str | Path) -> ModuleType:
        """Run a file as a new module, and write no cache beside it."""
        path = self._root / name
        self._add(self._root)
        self._add(path.parent)
        module = ModuleType(f"{self._package}_{path.stem}")
        module.__file__ = str(path)
        sys.modules[module.__name__] = module
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module

    def _add(self, folder: Path) -> None:
        with self._lock:
            if str(folder) not in self._added:
                self._added.append(str(folder))
                sys.path.append(str(folder))

    def close(self) -> None:
        """Forget the project's modules, so that another project can have the same names."""
        for folder in self._added:
            if folder in sys.path:
                sys.path.reverse()
                sys.path.remove(folder)
                sys.path.reverse()
        reachable = {str(Path(entry).resolve()) for entry in sys.path}
        folders = [folder for folder in self._added if folder not in reachable]
        for name, module in list(sys.modules.items()) if self._added else ():
            file, top = (
                getattr(module, "__dict__", {}).get("__file__") or "",
                name.partition(".")[0],
            )
            is_own = file.startswith(tuple(f"{f}/{top}{end}" for f in folders for end in "./"))
            if is_own or name.startswith(self._package):
                del sys.modules[name]
        self._added.clear()


def _origin(name: str) -> str | None:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # A module that is loaded and has no spec, such as `__main__`.
        return None
    return str(Path(spec.origin).resolve()) if spec and spec.origin else None
