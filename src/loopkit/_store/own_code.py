"""Tells the user's own code from that which is installed."""

import importlib
import importlib.util
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

_STDLIB = str(Path(re.__file__).parent.parent)


def source_file(code: Any) -> Path | None:
    """Return the file of a function, class or module, if it is the user's own and not installed."""
    file = getattr(_module_of(code), "__file__", None)
    return Path(file) if file and is_own(code) else None


def is_own(code: Any) -> bool:
    """Say whether code is the user's own. That of a notebook is, though it has no file."""
    module = _module_of(code)
    return not is_installed(getattr(module, "__name__", ""), getattr(module, "__file__", None))


def is_installed(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names and (not file or file.startswith((_STDLIB, "<"))):
        return True
    return package == "loopkit" or re.search(r"/(site|dist)-packages/", file or "") is not None


def _module_of(code: Any) -> ModuleType | None:
    if isinstance(code, ModuleType):
        return code
    return sys.modules.get(getattr(code, "__module__", None) or "")


def import_own(name: str, package: str | None) -> ModuleType | None:
    """Import a module that a function imports in its body, unless it is installed."""
    with suppress(Exception, SystemExit):  # The function meets the same, if it gets that far.
        name = importlib.util.resolve_name(name, package)
        spec = importlib.util.find_spec(top := name.partition(".")[0])
        folders = spec and spec.submodule_search_locations
        if spec and not is_installed(top, spec.origin or next(iter(folders or ()), None)):
            return importlib.import_module(name)
    return None
